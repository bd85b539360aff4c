"""Reading a jaxpr into a graph: calls are written out, and constant indices are worked out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.compiler.jaxpr.operands import scan_operands
from quincunx.dataflow import ELEMENTWISE, bind
from quincunx.model.custom.curves import UNARY
from quincunx.model.custom.folding import DIRECTIONS, FOLDS, MOVES, OutOfRange
from quincunx.model.custom.histories import scan_results, with_rows_as_stacks
from quincunx.model.custom.idioms import IDIOMS, argument_of, extreme_of, respelled
from quincunx.model.custom.markers import SAMPLER, Marker
from quincunx.model.custom.nodes import (
    Constant,
    Draw,
    Elementwise,
    Graph,
    Input,
    Moved,
    Node,
    Operation,
    Origin,
    Part,
    Scan,
    Wrapped,
)
from quincunx.probability.arrays import Numeric, Shape, gated, is_traced

_ELEMENTWISE = {*ELEMENTWISE, *UNARY, "pow", "bitcast_convert_type"}
_IDENTITIES = {"copy", "stage", "convert_element_type"}
_UPDATES = {"scatter-add": ("add", 0), "scatter-sub": ("sub", 0), "scatter-mul": ("mul", 1)}
_WRAPPERS = {"custom_jvp_call", "custom_vjp_call", "remat2"}


def read_jaxpr(jaxpr: Any, constants: Sequence[Any], markers: Mapping[str, Marker]) -> Graph:
    """The jaxpr's first variables are `constants`. Traced ones are inputs, as the rest are."""
    variables = [*jaxpr.constvars, *jaxpr.invars]
    nodes = [
        _input(var.aval) if value is None or is_traced(value) else _constant(value, var.aval)
        for var, value in zip_longest(variables, constants)
    ]
    return Graph([x for x in nodes if isinstance(x, Input)], _Reader(markers).read(jaxpr, nodes))


class _Reader:
    def __init__(self, markers: Mapping[str, Marker], *, finds_idioms: bool = True) -> None:
        self._markers, self._finds_idioms = markers, finds_idioms
        self._seen: set[str] = set()

    def read(
        self, jaxpr: Any, arguments: Sequence[Node], caller: Origin | None = None
    ) -> list[Node]:
        nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def node(atom: Any) -> Node:
            return _constant(atom.val, atom.aval) if isinstance(atom, Literal) else nodes[atom]

        for equation in jaxpr.eqns:
            # JAX reuses the jaxpr of a call, so the lines inside it may be another caller's.
            name = equation.params.get("name", equation.primitive.name)
            origin = caller or Origin(str(name).strip("_"), equation.source_info.traceback)
            results = self._equation(equation, [node(x) for x in equation.invars], origin, caller)
            nodes.update(zip(equation.outvars, results, strict=True))
        return [node(atom) for atom in jaxpr.outvars]

    def call(self, closed: Any, arguments: Sequence[Node], caller: Origin | None) -> list[Node]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = getattr(closed, "consts", ())
        constants = [_constant(x, var.aval) for var, x in zip(jaxpr.constvars, values)]
        return self.read(jaxpr, [*constants, *arguments], caller)

    def _equation(
        self, equation: Any, operands: list[Node], origin: Origin, caller: Origin | None
    ) -> Sequence[Node]:
        name, params = equation.primitive.name, equation.params
        avals = [var.aval for var in equation.outvars]
        self._seen.add(name)
        if name == "jit" and (marker := self._markers.get(params["name"])):
            given = tuple(operands[1:])
            return [
                Draw(avals[0].shape, avals[0].dtype, Origin(marker.place), given, marker=marker)
            ]
        plainer = respelled(equation) if name == "jit" else None
        if name == "jit" and params["name"] != SAMPLER and plainer is None:
            return self.call(params["jaxpr"], operands, origin)
        if name == "scan":
            return self._scan(params, operands, origin, caller)
        if name in _IDENTITIES and operands[0].dtype == avals[0].dtype:
            return operands
        if name == "clamp":
            low, x, high = operands
            raised = _elementwise("max", lax.max, avals[0], origin, [x, low])
            return [_elementwise("min", lax.min, avals[0], origin, [raised, high])]
        with suppress(OutOfRange):
            if found := _folded_or_moved(equation, operands, origin):
                return found
            if name in _UPDATES and isinstance(operands[1], Constant):
                return [_updated(equation, operands, origin)]
        if name in _ELEMENTWISE and all(len(x.shape) in (0, avals[0].ndim) for x in operands):
            apply = partial(equation.primitive.bind, **params)
            node = _elementwise(name, apply, avals[0], origin, operands, params)
            return [self._as_idiom(node)]

        results = _opaque(equation, operands, origin)
        if plainer is not None:
            inner = self.call(plainer, operands, origin)
        elif name in _WRAPPERS:
            inner = self.call(params.get("call_jaxpr") or params["jaxpr"], operands, origin)
        elif name == "cond" and len(params["branches"]) == 2:
            inner = self._as_selects(params["branches"], operands, origin, caller)
        else:
            return results
        wrapped: dict[Node, Node] = {}  # One value that is returned twice stays one node.
        for x, whole in zip(inner, results):
            wrapped.setdefault(x, Wrapped(x.shape, x.dtype, origin, (x, whole)))
        return [wrapped[x] for x in inner]

    def _as_selects(
        self, branches: Any, operands: list[Node], origin: Origin, caller: Origin | None
    ) -> list[Node]:
        index, *arguments = operands

        def inside(side: int, x: Node) -> Node:
            def gate(value: Array, taken: Array) -> Numeric:
                return gated(taken == side, value)

            if isinstance(x, Constant) or not x.is_float:
                return x
            return _elementwise("gate", gate, x, origin, [x, index])

        sides = [
            self.call(branch, [inside(side, x) for x in arguments], caller)
            for side, branch in enumerate(branches)
        ]
        selects = {
            pair: _elementwise("select_n", lax.select_n, pair[0], origin, [index, *pair])
            for pair in zip(*sides)
        }
        return [selects[pair] for pair in zip(*sides)]

    def _scan(
        self, params: Any, operands: list[Node], origin: Origin, caller: Origin | None
    ) -> list[Node]:
        constants, carries, _ = scan_operands(params, operands)
        inputs = [_input(aval) for aval in params["jaxpr"].in_avals]
        seen = [x if isinstance(x, Constant) else own for x, own in zip(constants, inputs)]
        outputs = self.call(params["jaxpr"], [*seen, *inputs[len(seen) :]], caller)
        scan = Scan(
            (),
            None,
            origin,
            tuple(operands),
            body=Graph(inputs, outputs),
            constant_count=len(constants),
            carry_count=len(carries),
            length=params["length"],
            reverse=params["reverse"],
        )
        return scan_results(with_rows_as_stacks(scan))

    def _as_idiom(self, node: Elementwise) -> Node:
        if self._finds_idioms and node.name == "select_n" and (name := extreme_of(node)):
            extreme = _elementwise(name, getattr(lax, name), node, node.origin, node.operands[1:])
            return Wrapped(node.shape, node.dtype, node.origin, (extreme, node))
        for idiom in IDIOMS if self._finds_idioms and node.is_float else ():
            if not self._seen.isdisjoint(idiom.signs):
                argument = argument_of(_pattern(idiom.function, node.dtype), node)
                if argument is not None:
                    return _elementwise(idiom.name, idiom.function, node, node.origin, [argument])
        return node


@cache
def _pattern(function: Callable[[Array], Array], dtype: Any) -> Node:
    closed = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((), dtype))
    (result,) = _Reader({}, finds_idioms=False).call(closed, [_input(closed.in_avals[0])], None)
    return result


def _input(aval: Any) -> Node:
    return Input(aval.shape, aval.dtype, Origin("an input"))


def _constant(value: Any, aval: Any) -> Node:
    if jnp.issubdtype(aval.dtype, jax.dtypes.extended):
        return Operation(aval.shape, aval.dtype, Origin("a key"), (), lambda: value, name="key")
    return Constant(
        aval.shape, aval.dtype, Origin("a constant"), value=np.asarray(value, aval.dtype)
    )


def _elementwise(
    name: str, apply: Any, like: Any, origin: Origin, operands: Sequence[Node], params: Any = None
) -> Elementwise:
    spread = tuple(_broadcast(x, like.shape, origin) for x in operands)
    params = params or {}
    fold = partial(FOLDS[name], **params) if name in FOLDS else None
    return Elementwise(
        like.shape, like.dtype, origin, spread, apply, fold, name=name, params=params
    )


def _broadcast(node: Node, shape: Shape, origin: Origin) -> Node:
    if node.shape == shape:
        return node
    apply, fold = (partial(xp.broadcast_to, shape=shape) for xp in (jnp, np))
    if isinstance(node, Constant):
        return Constant(shape, node.dtype, origin, value=fold(node.value))
    return Moved(shape, node.dtype, origin, (node,), apply, fold)


def _folded_or_moved(equation: Any, operands: list[Node], origin: Origin) -> list[Node] | None:
    primitive, params = equation.primitive, equation.params
    if primitive.name not in FOLDS or not equation.outvars:
        return None
    avals = [var.aval for var in equation.outvars]
    in_numpy = partial(FOLDS[primitive.name], **params, result=avals[0].shape)
    values = [x.value if isinstance(x, Constant) else None for x in operands]
    if all(value is not None for value in values):
        with np.errstate(all="ignore"):
            folded = in_numpy(*values)
        return list(map(_constant, folded if primitive.multiple_results else [folded], avals))
    positions = range(len(operands))
    directions = positions[DIRECTIONS.get(primitive.name, slice(0))]
    if primitive.name not in MOVES or any(values[i] is None for i in directions):
        return None

    def move(function: Any, result: int, *data: Any) -> Any:
        supply = iter(data)
        moved = function(*(values[i] if i in directions else next(supply) for i in positions))
        return moved[result] if primitive.multiple_results else moved

    data = tuple(operands[i] for i in positions if i not in directions)
    in_jax = partial(primitive.bind, **params)
    nodes = []
    for i, x in enumerate(avals):
        apply, fold = partial(move, in_jax, i), partial(move, in_numpy, i)
        nodes.append(Moved(x.shape, x.dtype, origin, data, apply, fold, equation))
    if directions:
        nodes[0].sources  # noqa: B018  An index that is out of range must show now.
    return list(nodes)


def _updated(equation: Any, operands: list[Node], origin: Origin) -> Node:
    """`x.at[i].add(y)` as `x + zeros.at[i].set(y)`, and likewise for the others."""
    (name, neutral), x = _UPDATES[equation.primitive.name], operands[0]
    params = {**equation.params, "update_jaxpr": None, "update_consts": ()}
    setting = equation.replace(primitive=lax.scatter_p, params=params)
    blank = _constant(np.full(x.shape, neutral), x)
    placed = _folded_or_moved(setting, [blank, *operands[1:]], origin) or []
    return _elementwise(name, getattr(lax, name), x, origin, [x, *placed])


def _opaque(equation: Any, operands: list[Node], origin: Origin) -> list[Node]:
    primitive, params = equation.primitive, equation.params
    avals = [var.aval for var in equation.outvars]

    def apply(*values: Array) -> Any:
        results = bind(equation, values)
        return results if primitive.multiple_results else results[0]

    shape, dtype = ((), None) if primitive.multiple_results else (avals[0].shape, avals[0].dtype)
    node = Operation(
        shape,
        dtype,
        origin,
        tuple(operands),
        apply,
        None,
        equation,
        name=primitive.name,
        params=params,
    )
    if not primitive.multiple_results:
        return [node]
    return [Part(x.shape, x.dtype, origin, (node,), position=i) for i, x in enumerate(avals)]
