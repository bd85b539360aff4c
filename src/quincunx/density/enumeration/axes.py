"""Which axes an operation runs along in parallel.

An input's axis *follows through* to an output's if position i on the second depends on no other
position than i on the first. Nothing follows through a primitive that is not known here.
"""

import math
from collections.abc import Sequence
from typing import Any

from jax.extend.core import Literal

from quincunx.compiler.jaxpr.operands import opened, scan_operands, while_operands
from quincunx.dataflow import ELEMENTWISE, Step
from quincunx.density.enumeration.graph import body_of
from quincunx.probability.arrays import Shape

REDUCTIONS = frozenset(
    {"argmax", "argmin", *(f"reduce_{x}" for x in ("and", "max", "min", "or", "prod", "sum"))}
)
_CUMULATIVE = ("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum")
_ON_MATRICES = ("cholesky", "eigh", "lu", "triangular_solve")
_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call", "reversible_while")

MIXED = -1
# For each of some arrays: the axis being followed, MIXED, or None if it has not reached the array.
Marks = list[int | None]


def followed(step: Step, position: int, axis: int, output: int = 0) -> int:
    """The output's axis that an axis of the input at `position` follows through to, or MIXED."""
    if axis < (depth := step.depth):
        return axis
    shapes = [x.shape[depth:] for x in step.args]
    results = [x.shape[depth:] for x in step.results]
    marks: Marks = [axis - depth if at == position else None for at in range(len(shapes))]
    mark = _through(step.name, step.params, shapes, results, marks)[output]
    return MIXED if mark is None or mark == MIXED else mark + depth


def _through(
    name: str, params: dict[str, Any], shapes: list[Shape], results: list[Shape], marks: Marks
) -> Marks:
    if name in _CALLS:
        return _through_jaxpr(body_of(params)[0], marks)
    if name == "scan":
        return _through_scan(params, marks)
    if name == "while":
        return _through_while(params, marks)
    if name == "cond" and marks[0] is None:
        branches = (_through_jaxpr(opened(x)[0], marks[1:]) for x in params["branches"])
        return [_agreed(options) for options in zip(*branches)]
    reached = [
        _axis_map(name, params, shapes, results[0], position).get(mark, MIXED)
        for position, mark in enumerate(marks)
        if mark is not None
    ]
    return [_agreed(reached)] * len(results)


def _agreed(marks: Sequence[int | None]) -> int | None:
    distinct = set(marks) - {None}
    return MIXED if len(distinct) > 1 else next(iter(distinct), None)


def _through_jaxpr(jaxpr: Any, marks: Marks) -> Marks:
    known = dict(zip(jaxpr.invars, marks))

    def read(atoms: Sequence[Any]) -> Marks:
        return [None if isinstance(atom, Literal) else known.get(atom) for atom in atoms]

    for eqn in jaxpr.eqns:
        if any(mark is not None for mark in read(eqn.invars)):
            shapes, results = ([x.aval.shape for x in atoms] for atoms in (eqn.invars, eqn.outvars))
            found = _through(eqn.primitive.name, eqn.params, shapes, results, read(eqn.invars))
            known.update(zip(eqn.outvars, found))
    return read(jaxpr.outvars)


def _settled(body: Any, before: Marks, carries: Marks, after: Marks) -> tuple[Marks, Marks]:
    """The marks of a loop's carries after any number of steps, and of its body's other results."""
    while True:
        results = _through_jaxpr(opened(body)[0], before + carries + after)
        updated = [_agreed(pair) for pair in zip(carries, results)]
        if updated == carries:
            return carries, results[len(carries) :]
        carries = updated


def _through_scan(params: dict[str, Any], marks: Marks) -> Marks:
    constants, carries, stacks = scan_operands(params, marks)
    rows = [mark if mark is None else max(mark - 1, MIXED) for mark in stacks]
    carries, outputs = _settled(params["jaxpr"], constants, carries, rows)
    return carries + [mark if mark is None or mark == MIXED else mark + 1 for mark in outputs]


def _through_while(params: dict[str, Any], marks: Marks) -> Marks:
    """Under `vmap` the test has axes, which lead every carry's. Each lane stops by itself."""
    of_test, of_body, carries = while_operands(params, marks)
    while True:
        carries, _ = _settled(params["body_jaxpr"], of_body, carries, [])
        (test,) = _through_jaxpr(opened(params["cond_jaxpr"])[0], of_test + carries)
        updated = [_agreed([mark, test]) for mark in carries]
        if updated == carries:
            return carries
        carries = updated


def _axis_map(
    name: str, params: dict[str, Any], shapes: list[Shape], result: Shape, position: int
) -> dict[int, int]:
    """For one input of a plain primitive, the result's axis that each of some axes goes to."""
    shape = shapes[position]
    axes = range(len(shape))
    if name == "dot_general":
        pairs = _product_axes(params["dimension_numbers"], shapes, position)
    elif name == "gather":
        pairs = _gather_axes(params["dimension_numbers"], len(shapes[0]), len(result), position)
    elif name == "triangular_solve" and position == 1:  # Each right-hand side is solved alone.
        pairs = {axis: axis for axis in axes if axis != axes[-2 if params["left_side"] else -1]}
    elif name == "reshape" and params["dimensions"] is None:
        starts = {(math.prod(result[:at]), size): at for at, size in enumerate(result)}
        keys = {axis: (math.prod(shape[:axis]), shape[axis]) for axis in axes}
        pairs = {axis: starts[key] for axis, key in keys.items() if key in starts}
    else:
        pairs = _simple_axes(name, params, axes) if position == 0 or name != "pad" else {}
    return {axis: to for axis, to in pairs.items() if shape[axis] == result[to]}


def _simple_axes(name: str, params: dict[str, Any], axes: range) -> dict[int, int]:
    def all_but(mixed: Sequence[int]) -> dict[int, int]:
        return {axis: axis for axis in axes if axis not in mixed}

    # An axis that a slice shortens is rejected by the caller.
    if name in ELEMENTWISE or name in ("slice", "dynamic_slice", "dynamic_update_slice"):
        return all_but([])
    if name in REDUCTIONS or name == "squeeze":
        kept = all_but(params["dimensions" if name == "squeeze" else "axes"])
        return {axis: to for to, axis in enumerate(kept)}
    if name in _CUMULATIVE or name == "split":
        return all_but([params["axis"]])
    if name in _ON_MATRICES:
        return all_but(axes[-2:])
    match name:
        case "broadcast_in_dim":
            return dict(enumerate(params["broadcast_dimensions"]))
        case "transpose":
            return {axis: to for to, axis in enumerate(params["permutation"])}
        case "concatenate" | "sort":
            return all_but([params["dimension"]])
        case "rev":
            return all_but(params["dimensions"])
        case "pad":
            return all_but([at for at, edges in enumerate(params["padding_config"]) if any(edges)])
        case "stack":
            return {axis: axis + (axis >= params["axis"]) for axis in axes}
        case "unstack":
            return {axis: to for to, axis in enumerate(all_but([params["axis"]]))}
    return {}


def _product_axes(numbers: Any, shapes: list[Shape], side: int) -> dict[int, int]:
    contracted, batch = numbers
    free = [
        [axis for axis in range(len(shape)) if axis not in (*contracted[at], *batch[at])]
        for at, shape in enumerate(shapes)
    ]
    first = len(batch[0]) + side * len(free[0])
    return {axis: to for to, axis in (*enumerate(batch[side]), *enumerate(free[side], first))}


def _gather_axes(numbers: Any, rank: int, result_rank: int, position: int) -> dict[int, int]:
    windows, collapsed, _, array_batch, index_batch = numbers
    by_index = [axis for axis in range(result_rank) if axis not in windows]
    if position == 1:
        return dict(enumerate(by_index))
    sliced = [axis for axis in range(rank) if axis not in (*collapsed, *array_batch)]
    batched = {axis: by_index[other] for axis, other in zip(array_batch, index_batch)}
    return dict(zip(sliced, windows)) | batched
