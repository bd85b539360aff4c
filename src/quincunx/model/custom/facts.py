"""What is known about each array before the program runs: its bounds and its kind of randomness."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.curves import EVERYTHING, UNARY, ends
from quincunx.model.custom.nodes import (
    Constant,
    Draw,
    Elementwise,
    Graph,
    Input,
    Moved,
    Node,
    Operation,
    Part,
    Scan,
    Wrapped,
    moved_labels,
)
from quincunx.probability.arrays import Numeric
from quincunx.probability.combinators.supports import has_atoms
from quincunx.probability.constraints import without_independence
from quincunx.probability.transforms import PowerTransform, Transform

_ROUNDINGS = {"floor", "ceil", "round", "sign"}
_KEEP_WHOLE = {"add", "sub", "mul", "neg", "abs", "square", "max", "min", "cumsum", "cumprod"}
_COPIES = {"gate", "convert_element_type", "dynamic_slice", "gather", "sort", "cummax", "cummin"}


class Kind(IntEnum):
    FIXED = 0
    DISCRETE = 1
    CONTINUOUS = 2
    IRREGULAR = 3  # It may have point masses as well as density, or lie on a surface.


class Facts(NamedTuple):
    kind: Numeric = Kind.FIXED  # Of all elements, or of each.
    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False
    reaches_ends: bool = False

    @staticmethod
    def of(value: Numeric) -> "Facts":
        array = np.asarray(value, float)
        if array.size == 0 or np.isnan(array).any():
            return Facts()
        is_whole = bool(np.all(array == np.floor(array)))
        return Facts(Kind.FIXED, float(array.min()), float(array.max()), is_whole)

    @property
    def worst_kind(self) -> int:
        return int(np.max(self.kind, initial=0))


def analyse(graph: Graph, inputs: Sequence[Facts]) -> dict[Node, Facts]:
    """The facts about every node, those in the bodies of scans included."""
    facts = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if isinstance(node, Scan):
            facts.update(_analyse_scan(node, [facts[x] for x in node.operands]))
        with np.errstate(all="ignore"):
            found = facts[node] if isinstance(node, Input) else _facts_of(node, facts)
        facts[node] = found if node.dtype is None or node.is_float else _as_whole(node, found)
    return facts


def _as_whole(node: Node, found: Facts) -> Facts:
    if jnp.issubdtype(node.dtype, jax.dtypes.extended):
        return found
    if node.dtype == bool:
        return Facts(np.minimum(found.kind, Kind.DISCRETE), 0.0, 1.0, True)
    low, high = float(np.trunc(found.low)), float(np.trunc(found.high))
    return Facts(np.minimum(found.kind, Kind.DISCRETE), low, high, True)


def _facts_of(node: Node, facts: dict[Node, Facts]) -> Facts:
    operands = [facts[x] for x in node.operands]
    worst = max((x.worst_kind for x in operands), default=Kind.FIXED)
    match node:
        case Constant():
            return Facts.of(node.value)
        case Draw():
            return _of_draw(node, operands)
        case Wrapped():
            return operands[0]
        case Moved():
            return _hull(operands)._replace(kind=moved_labels(node, [x.kind for x in operands]))
        case Part(operands=(Scan() as scan,)):
            inner = facts[scan.body.outputs[node.position]]
            if node.position < scan.carry_count:
                return _hull([inner, facts[scan.split(scan.operands)[1][node.position]]])
            return inner._replace(
                kind=np.tile(inner.kind, scan.length) if np.ndim(inner.kind) else inner.kind
            )
        case Part(operands=(Operation(name="while"),)) if node.is_float and worst:
            return Facts(Kind.CONTINUOUS)  # Its draws are not in sight.
        case Part():
            return operands[0]._replace(low=-math.inf, high=math.inf, is_whole=False)
        case Elementwise():
            return _of_operation(node, operands, _elementwise_kind(node, operands))
        case Operation(name="cumsum" | "cumprod") if np.ndim(operands[0].kind):
            axis, kinds = node.params["axis"], operands[0].kind.reshape(node.shape)
            flip = (axis,) if node.params["reverse"] else ()
            running = np.flip(np.maximum.accumulate(np.flip(kinds, flip), axis), flip)
            return _of_operation(node, operands, running.reshape(-1))
        case Operation():
            return _of_operation(node, operands, worst)
    return Facts(worst)


def _of_draw(node: Draw, operands: list[Facts]) -> Facts:
    marker, support = node.marker, node.marker.blank_support
    low = marker.low.number if marker.low.operand is None else operands[marker.low.operand].low
    high = marker.high.number if marker.high.operand is None else operands[marker.high.operand].high
    if support.is_discrete:
        return Facts(Kind.DISCRETE, low, high, True)
    kind = Kind.IRREGULAR if has_atoms(support) or not support.has_volume else Kind.CONTINUOUS
    is_closed = getattr(without_independence(support), "closed", np.isfinite([low, high]).any())
    return Facts(kind, low, high, False, bool(is_closed))


def _elementwise_kind(node: Elementwise, operands: list[Facts]) -> Numeric:
    kinds = [x.kind for x in operands]
    worst = reduce(np.maximum, kinds)
    if node.name in _ROUNDINGS:
        return np.minimum(worst, Kind.DISCRETE)
    if node.name == "gate":
        return kinds[0]
    if node.name in ("max", "min"):
        least = Kind.FIXED
    elif node.name == "select_n":
        least = reduce(np.minimum, kinds[1:])
    elif node.name == "mul" and any(np.any(x.kind == Kind.DISCRETE) for x in operands):
        may_vanish = [np.where(x.low <= 0 <= x.high, x.kind, worst) for x in operands]
        least = reduce(np.minimum, may_vanish)
    else:
        return worst
    return np.where((worst >= Kind.CONTINUOUS) & (least < Kind.CONTINUOUS), Kind.IRREGULAR, worst)


def _of_operation(node: Operation, operands: list[Facts], kind: Numeric) -> Facts:
    name = node.name
    if name in _COPIES:
        return operands[0]._replace(kind=kind)
    if name == "select_n":
        return _hull(operands[1:])._replace(kind=kind)
    if name in ("scatter", "dynamic_update_slice"):
        return _hull([operands[0], operands[2 if name == "scatter" else 1]])._replace(kind=kind)
    low, high = _bounds(node, operands)
    keeps_whole = name in _KEEP_WHOLE or name == "reduce_sum" or node.params.get("y", -1) >= 0
    return Facts(
        kind,
        -math.inf if math.isnan(low) else float(low),
        math.inf if math.isnan(high) else float(high),
        name in _ROUNDINGS or (keeps_whole and all(x.is_whole for x in operands)),
        name in ("abs", "square") or any(x.reaches_ends for x in operands),
    )


def _bounds(node: Operation, operands: list[Facts]) -> tuple[Any, Any]:
    """NaN stands for no bound."""
    if not operands:
        return EVERYTHING
    x, y = operands[0], operands[-1]
    match node.name:
        case "add":
            return x.low + y.low, x.high + y.high
        case "sub":
            return x.low - y.high, x.high - y.low
        case "mul":
            return _product((x.low, x.high), (y.low, y.high))
        case "div" if y.low >= 0 or y.high < 0:
            return _product((x.low, x.high), np.reciprocal([y.high + 0.0, y.low + 0.0]))
        case "max":
            return max(x.low, y.low), max(x.high, y.high)
        case "min":
            return min(x.low, y.low), min(x.high, y.high)
        case "floor" | "ceil" | "round":
            return np.floor(x.low), np.ceil(x.high)
        case "sign" | "sin" | "cos":
            return -1.0, 1.0
        case "cumsum":
            return _product((x.low, x.high), (1, node.shape[node.params["axis"]]))
        case "reduce_sum":
            return _product((x.low, x.high), (node.operands[0].size / max(node.size, 1),))
        case "argmax" | "argmin":
            return 0.0, node.operands[0].size / max(node.size, 1) - 1
        case "cumprod" | "pow" if x.low >= 0:
            return 0.0, math.inf
        case "abs" | "square" | "integer_pow":
            return _power(x, node.params.get("y", 2 if node.name == "square" else 1), node.name)
        case name if name in UNARY and (name != "tan" or max(-x.low, x.high) <= math.pi / 2):
            return _image(UNARY[name], x.low, x.high)
    return EVERYTHING


def _power(x: Facts, exponent: int, name: str) -> tuple[Any, Any]:
    if name == "abs" or exponent % 2 == 0 or x.low >= 0:
        least, most = max(x.low, -x.high, 0.0), max(-x.low, x.high)
        return _image(PowerTransform(exponent), least, most) if exponent else (1.0, 1.0)
    return tuple(np.power([x.low, x.high], exponent)) if exponent > 0 else EVERYTHING


def _product(first: Any, second: Any) -> tuple[Any, Any]:
    corners = np.nan_to_num(np.outer(first, second), posinf=math.inf, neginf=-math.inf)
    return corners.min(), corners.max()


def _image(transform: Transform, low: float, high: float) -> tuple[Any, Any]:
    mapped = transform.forward_bound(np.clip([low, high], *ends(transform.domain)))
    return ends(transform.codomain) if np.isnan(mapped).any() else (mapped.min(), mapped.max())


def _hull(choices: Sequence[Facts]) -> Facts:
    return Facts(
        max(x.worst_kind for x in choices),
        min(x.low for x in choices),
        max(x.high for x in choices),
        all(x.is_whole for x in choices),
        any(x.reaches_ends for x in choices),
    )


def _analyse_scan(scan: Scan, operands: list[Facts]) -> dict[Node, Facts]:
    """A carry's facts are widened until a step keeps them."""
    constants, carries, stacks = scan.split([_hull([x]) for x in operands])
    is_first = True
    while True:
        facts = analyse(scan.body, [*constants, *carries, *stacks])
        wider = [_hull([x, facts[after]]) for x, after in zip(carries, scan.body.outputs)]
        if wider == carries:
            return facts
        if not is_first:
            wider = list(map(_widened, carries, wider))
        carries, is_first = wider, False


def _widened(before: Facts, after: Facts) -> Facts:
    low = after.low if after.low == before.low else 0.0 if after.low >= 0 else -math.inf
    return after._replace(low=low, high=after.high if after.high == before.high else math.inf)
