"""How each primitive without control flow becomes nodes.

A rule takes the type of the first result, then the operands, then JAX's parameters by name.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from jax.lax import GatherScatterMode, RoundingMethod

from quincunx.compiler.graph import control, exponentials, views
from quincunx.compiler.graph.nodes import Along, Node, Shape
from quincunx.compiler.graph.operations import (
    BOOL,
    INDEX,
    apply,
    concatenate,
    convert,
    gather,
    is_narrow_table,
    reduce,
    write,
)
from quincunx.compiler.graph.views import broadcast, constant, keep_axes, narrow, pick, view
from quincunx.compiler.jaxpr.types import Type, UnsupportedError
from quincunx.compiler.lowering.arithmetic import FUNCTIONS

Rule = Callable[..., Node | Sequence[Node]]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}


def translates(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


# Elementwise


def _elementwise(name: str, out: Type, *args: Node, **_: Any) -> Node:
    # `pow` and `mul` take operands of other types than their result's.
    return apply(name, *(x if out.dtype == BOOL else convert(x, out.dtype) for x in args))


RULES |= {name: partial(_elementwise, name) for name in FUNCTIONS}
RULES["exp"] = lambda out, x, **_: exponentials.exp(x)
RULES["logistic"] = lambda out, x, **_: exponentials.logistic(x)
RULES["add_any"] = RULES["add"]


@translates(
    *("copy", "device_put", "name", "optimization_barrier", "random_clone"),
    *("sharding_constraint", "stage", "stop_gradient"),
)
def _unchanged(out: Type, *args: Node, **_: Any) -> Sequence[Node]:
    return args


@translates("convert_element_type")
def _convert(out: Type, x: Node, **_: Any) -> Node:
    return convert(x, out.dtype)


@translates("bitcast_convert_type")
def _bitcast(out: Type, x: Node, **_: Any) -> Node:
    if x.dtype.itemsize != out.dtype.itemsize:
        raise UnsupportedError("between types of different sizes")
    return apply("bitcast", x, dtype=out.dtype)


@translates("reduce_precision")
def _reduce_precision(out: Type, x: Node, *, exponent_bits: int, mantissa_bits: int) -> Node:
    """JAX also uses this, with the type's own precision, to keep XLA from merging two nodes."""
    if exponent_bits < np.finfo(x.dtype).nexp or mantissa_bits < np.finfo(x.dtype).nmant:
        raise UnsupportedError
    return x


@translates("round")
def _round(out: Type, x: Node, *, rounding_method: RoundingMethod) -> Node:
    away = rounding_method == RoundingMethod.AWAY_FROM_ZERO
    return apply("round_away" if away else "round_even", x)


@translates("select_n")
def _select(out: Type, which: Node, *cases: Node) -> Node:
    result = cases[0]
    for position, case in enumerate(cases[1:], 1):
        chosen = which if which.dtype == BOOL else apply("ge", which, position)
        result = apply("select", chosen, case, result)
    return result


@translates("clamp")
def _clamp(out: Type, low: Node, x: Node, high: Node) -> Node:
    return apply("min", apply("max", x, low), high)


@translates("square")
def _square(out: Type, x: Node) -> Node:
    return apply("mul", x, x)


@translates("one_minus_square")
def _one_minus_square(out: Type, x: Node) -> Node:
    return apply("mul", apply("add", 1, x), apply("sub", 1, x))


@translates("integer_pow")
def _integer_power(out: Type, x: Node, *, y: int) -> Node:
    result, x = constant(1, *out), apply("div", 1, x) if y < 0 else x
    for bit in bin(abs(y))[2:]:
        result = apply("mul", result, result)
        result = apply("mul", result, x) if bit == "1" else result
    return result


@translates("fmuladd")
def _multiply_add(out: Type, a: Node, b: Node, c: Node) -> Node:
    return apply("add", apply("mul", a, b), c)


@translates("polynomial")
def _polynomial(out: Type, x: Node, *coefficients: Node, **_: Any) -> Node:
    horner = fold(lambda total, c: _multiply_add(out, total, x, c), reversed(coefficients))
    return broadcast(horner, out.shape)


# Shapes


@translates("empty", "empty2")
def _zeros(out: Type, **_: Any) -> Node:
    return constant(0, *out)


@translates("iota")
def _iota(out: Type, *, dimension: int, **_: Any) -> Node:
    return views.iota(*out, dimension)


@translates("iota_2x32_shape")
def _iota_in_two_words(out: Type, **_: Any) -> Sequence[Node]:
    counts = views.reshape(views.iota(np.uint64, (math.prod(out.shape),), 0), out.shape)
    return [convert(x, np.uint32) for x in (apply("shift_right_logical", counts, 32), counts)]


@translates("platform_index")
def _platform(out: Type, *, platforms: Sequence[Sequence[str] | None]) -> Node:
    return constant(next(i for i, x in enumerate(platforms) if x is None or "cpu" in x), out.dtype)


@translates("broadcast_in_dim")
def _broadcast(out: Type, x: Node, *, broadcast_dimensions: Shape, **_: Any) -> Node:
    return broadcast(x, out.shape, broadcast_dimensions)


@translates("reshape")
def _reshape(out: Type, x: Node, *, dimensions: Shape | None, **_: Any) -> Node:
    return views.reshape(x if dimensions is None else keep_axes(x, dimensions), out.shape)


@translates("squeeze")
def _squeeze(out: Type, x: Node, **_: Any) -> Node:
    return views.reshape(x, out.shape)


@translates("transpose")
def _transpose(out: Type, x: Node, *, permutation: Shape) -> Node:
    return keep_axes(x, permutation)


@translates("rev")
def _reverse(out: Type, x: Node, *, dimensions: Shape) -> Node:
    return views.flip(x, dimensions)


@translates("slice")
def _slice(out: Type, x: Node, *, start_indices: Shape, strides: Shape | None, **_: Any) -> Node:
    steps = strides or (1,) * x.ndim
    return view(x, out.shape, list(map(Along, range(x.ndim), start_indices, steps)))


@translates("split")
def _split(out: Type, x: Node, *, sizes: Shape, axis: int) -> Sequence[Node]:
    starts = accumulate(sizes, initial=0)
    return [narrow(x, axis, int(start), int(size)) for start, size in zip(starts, sizes)]


@translates("unstack")
def _unstack(out: Type, x: Node, *, axis: int) -> Sequence[Node]:
    return [pick(x, axis, position) for position in range(x.shape[axis])]


@translates("concatenate")
def _concatenate(out: Type, *pieces: Node, dimension: int) -> Node:
    return concatenate(pieces, dimension)


@translates("stack")
def _stack(out: Type, *pieces: Node, axis: int) -> Node:
    shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
    return concatenate([views.reshape(piece, shape) for piece in pieces], axis)


@translates("tile")
def _tile(out: Type, x: Node, *, reps: Shape) -> Node:
    repeated = tuple(size for pair in zip(reps, x.shape) for size in pair)
    return views.reshape(broadcast(x, repeated, range(1, 2 * x.ndim, 2)), out.shape)


@translates("pad")
def pad(out: Type, x: Node, fill: Node, *, padding_config: Sequence[Shape]) -> Node:
    if is_narrow_table(out.shape):
        turned, config = Type(out.dtype, out.shape[::-1]), padding_config[::-1]
        return views.transposed(pad(turned, views.transposed(x), fill, padding_config=config))
    along = []
    for axis, (before, _, between) in enumerate(padding_config):
        # Negative padding cuts elements off.
        positions = range(before, before + x.shape[axis] * (between + 1), between + 1)
        first = len(range(before, 0, positions.step))
        kept = positions[first : len(range(before, out.shape[axis], positions.step))]
        x = narrow(x, axis, first, len(kept))
        along.append(Along(axis, kept.start, kept.step))
    return write(broadcast(fill, out.shape), x, along)


# Reductions


def _reduce(combiner: str, out: Type, x: Node, *, axes: Shape, **_: Any) -> Node:
    return reduce(combiner, x, axes)


RULES |= {f"reduce_{name}": partial(_reduce, name) for name in ("max", "min", "and", "or", "xor")}
RULES |= {"reduce_sum": partial(_reduce, "add"), "reduce_prod": partial(_reduce, "mul")}


def _position_of(combiner: str, out: Type, x: Node, *, axes: Shape, **_: Any) -> Node:
    """The first NaN if there is one, else the first extreme."""
    (axis,) = axes
    others = [other for other in range(x.ndim) if other != axis]
    extreme = broadcast(reduce(combiner, x, axes), x.shape, others)
    found = apply("or", apply("eq", x, extreme), apply("ne", x, x))
    positions = apply("select", found, views.iota(out.dtype, x.shape, axis), x.shape[axis] - 1)
    return reduce("min", positions, axes)


RULES |= {"argmax": partial(_position_of, "max"), "argmin": partial(_position_of, "min")}


@translates("dot_general")
def _product(out: Type, left: Node, right: Node, *, dimension_numbers: Any, **_: Any) -> Node:
    """A multiplication over the result's axes and the contracted ones, then a sum."""
    contracted, batch = dimension_numbers
    domain = (*out.shape, *(left.shape[axis] for axis in contracted[0]))
    summed = range(len(out.shape), len(domain))
    free = iter(range(len(batch[0]), len(out.shape)))
    factors = []
    for side, x in enumerate((left, right)):
        fixed = dict(zip(contracted[side], summed)) | dict(zip(batch[side], range(x.ndim)))
        axes = [fixed[axis] if axis in fixed else next(free) for axis in range(x.ndim)]
        factors.append(broadcast(convert(x, out.dtype), domain, axes))
    return reduce("add", apply("mul", *factors), summed)


# Indexing


def _clamped(index: Node, largest: int) -> tuple[Node, Node]:
    """The index brought within [0, largest], and whether it was there already."""
    wide = convert(index, np.uint64 if index.dtype.kind == "u" else INDEX)
    inside = apply("min", apply("max", wide, 0), max(largest, 0))
    return convert(inside, INDEX), apply("eq", inside, wide)


def _corner(array: Node, window: Shape, starts: Sequence[Node]) -> dict[int, Node]:
    room = [size - extent for size, extent in zip(array.shape, window)]
    return {axis: _clamped(start, room[axis])[0] for axis, start in enumerate(starts) if room[axis]}


@translates("dynamic_slice")
def _dynamic_slice(out: Type, x: Node, *starts: Node, **_: Any) -> Node:
    return gather(x, out.shape, list(map(Along, range(x.ndim))), _corner(x, out.shape, starts))


@translates("dynamic_update_slice")
def _dynamic_update(out: Type, x: Node, values: Node, *starts: Node) -> Node:
    return write(x, values, list(map(Along, range(x.ndim))), _corner(x, values.shape, starts))


def _windows(
    array: Node, starts: Node, domain: Shape, numbers: Sequence[Shape]
) -> tuple[list[Along], dict[int, Node], Node]:
    """The positions that a gather or scatter visits, and which windows are wholly in bounds."""
    window_axes, collapsed, indexed, array_batch, starts_batch = numbers
    index_axes = [axis for axis in range(len(domain)) if axis not in window_axes]
    sliced = [axis for axis in range(array.ndim) if axis not in (*collapsed, *array_batch)]
    runs_along = dict(zip(sliced, window_axes))
    runs_along |= {axis: index_axes[other] for axis, other in zip(array_batch, starts_batch)}
    indices, inside = {}, constant(True, BOOL)
    for component, axis in enumerate(indexed):
        start = broadcast(pick(starts, starts.ndim - 1, component), domain, index_axes)
        extent = domain[runs_along[axis]] if axis in runs_along else 1
        indices[axis], fits = _clamped(start, array.shape[axis] - extent)
        inside = apply("and", inside, fits)
    return [Along(runs_along.get(axis)) for axis in range(array.ndim)], indices, inside


@translates("gather")
def _gather(
    out: Type,
    x: Node,
    starts: Node,
    *,
    dimension_numbers: Any,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Node:
    along, indices, inside = _windows(x, starts, out.shape, dimension_numbers)
    values = gather(x, out.shape, along, indices)
    if mode != GatherScatterMode.FILL_OR_DROP:
        return values
    if np.ndim(fill_value) or not isinstance(fill_value, int | float | np.generic | np.ndarray):
        raise UnsupportedError(f"with the fill value {fill_value!r}")
    return apply("select", inside, values, constant(fill_value, out.dtype))


def _scatter(
    combiner: str | None, out: Type, x: Node, starts: Node, y: Node, **params: Any
) -> Node:
    if combiner is None and params["update_jaxpr"] is not None:
        raise UnsupportedError("with a function to apply")
    along, indices, inside = _windows(x, starts, y.shape, params["dimension_numbers"])
    if combiner == "sub":
        combiner, y = "add", apply("neg", y)
    mask = None if params["mode"] == GatherScatterMode.CLIP else inside
    return write(x, y, along, indices, mask, combiner)


RULES["scatter"] = partial(_scatter, None)
RULES |= {
    f"scatter-{name}": partial(_scatter, name) for name in ("add", "sub", "mul", "min", "max")
}


@translates("foreign_call")
def _foreign_call(out: Type, *args: Node, symbol: str | None, written: Shape) -> Sequence[Node]:
    return control.call(symbol, list(args), written)
