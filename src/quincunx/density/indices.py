"""Finding indices from the data that are out of range.

JAX clamps such an index, so groups numbered from 1 would fit a wrong model without a word. The
indices are worked out with NumPy, since running a JAX operation would compile it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Literal
from jax.extend.source_info_util import summarize

from quincunx.errors import ModelError


def _broadcast(x: Any, *, shape: Sequence[int], broadcast_dimensions: Any, **_: Any) -> Any:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


# What JAX does to an index before using it, and the arithmetic that users do.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, **_: np.add(x, y),
    "sub": lambda x, y, **_: np.subtract(x, y),
    "lt": lambda x, y, **_: np.less(x, y),
    "select_n": lambda which, *cases, **_: np.choose(which, cases),
    "convert_element_type": lambda x, *, new_dtype, **_: x.astype(new_dtype),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "broadcast_in_dim": _broadcast,
}


def check_indices(jaxpr: Any, constants: Sequence[Any]) -> None:
    """Raise for an index that is known and out of range. Loops and branches are not entered."""
    known = {v: np.asarray(x) for v, x in zip(jaxpr.constvars, constants) if _is_whole(v)}

    def value(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return np.asarray(atom.val) if _is_whole(atom) else None
        return known.get(atom)

    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in _IN_NUMPY and _is_whole(result := equation.outvars[0]):
            inputs = list(map(value, equation.invars))
            if all(x is not None for x in inputs):
                known[result] = np.asarray(_IN_NUMPY[name](*inputs, **equation.params))
        elif name in ("gather", "dynamic_slice"):
            for axis, index in _indices_by_axis(equation, list(map(value, equation.invars[1:]))):
                if index is not None and equation.params["slice_sizes"][axis] == 1:
                    _check(index, equation.invars[0].aval.shape[axis], equation)


def _is_whole(atom: Any) -> bool:
    dtype = getattr(atom.aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def _indices_by_axis(equation: Any, indices: list[Any]) -> Iterator[tuple[int, Any]]:
    options = equation.params
    if equation.primitive.name == "dynamic_slice":
        yield from enumerate(indices)
    elif options["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS and indices[0] is not None:
        yield from zip(options["dimension_numbers"].start_index_map, np.moveaxis(indices[0], -1, 0))


def _check(index: Any, size: int, equation: Any) -> None:
    lowest, highest = int(np.min(index, initial=0)), int(np.max(index, initial=0))
    if lowest < 0 or highest >= size:
        written = highest if highest >= size else lowest - size  # JAX adds the size to negatives.
        place = re.search(r"[^/\\]+?:\d+(?=:\d+ )", summarize(equation.source_info))
        raise ModelError(
            f"{place[0] if place else 'The model'} takes index {written} along an axis of length "
            f"{size}. Indices start at 0, so subtract 1 from any that start at 1. To repeat the "
            "last element on purpose, write x.at[index].get(mode='clip')."
        )
