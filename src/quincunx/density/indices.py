"""Finding indices, from the data or from labels, that are out of range.

JAX clamps or drops such an index, so groups numbered from 1 would fit a wrong model without a word.
The indices are worked out with NumPy, since running a JAX operation would compile it.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Literal
from jax.extend.source_info_util import summarize

from quincunx.compiler.jaxpr.operands import scan_operands
from quincunx.errors import ModelError
from quincunx.numpy_rules import MOVES, PLAIN_INDEXING, in_numpy

_PACKAGE = str(Path(__file__).parents[1])
_MOST_COLUMNS = 16


def check_indices(
    jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any] = (), caller: Any = None
) -> list[Any]:
    """Raise for an index that is known and out of range. Return the results that are known.

    None stands for an unknown value. Branches and while loops may guard an index, so are skipped.
    """
    given = (*zip(jaxpr.constvars, constants), *zip(jaxpr.invars, arguments))
    known = {v: np.asarray(x) for v, x in given if x is not None and _is_whole(v)}

    def value(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return np.asarray(atom.val) if _is_whole(atom) else None
        return known.get(atom)

    last_users = {id(x): user for user in jaxpr.eqns for x in user.invars}
    last_users.update(dict.fromkeys(map(id, jaxpr.outvars)))
    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(value, equation.invars))
        for x in equation.invars:  # An index may be as long as the data.
            if last_users[id(x)] is equation and not isinstance(x, Literal):
                known.pop(x, None)
        if all(x is None for x in inputs) and name not in ("jit", "scan"):
            continue
        if name in PLAIN_INDEXING and _is_whole(result := equation.outvars[0]):
            if all(x is not None for x in inputs):
                (known[result],) = in_numpy(equation, inputs)
        elif name == "jit":
            # The lines inside were recorded when JAX first traced it, perhaps for another caller.
            body = equation.params["jaxpr"]
            results = check_indices(body.jaxpr, body.consts, inputs, caller or equation)
            known.update(zip(equation.outvars, results))
        elif name == "scan":
            body = equation.params["jaxpr"]
            for step in _extreme_steps(equation.params, inputs):
                check_indices(body.jaxpr, body.consts, step, caller)
        else:
            for axis, index in _indices_by_axis(equation, inputs[1:]):
                if index is not None:
                    _check(index, equation.invars[0].aval.shape[axis], caller or equation)
            if name == "gather" and all(x is not None for x in inputs):  # As in mu[z[subject]].
                (result,) = equation.outvars
                known[result] = MOVES[name](*inputs, **equation.params, result=result.aval.shape)
    return list(map(value, jaxpr.outvars))


def line_of(equation: Any) -> str:
    """The innermost file and line of the user's that made it."""
    frames = summarize(equation.source_info, num_frames=16).splitlines()
    own = (x for x in reversed(frames) if not x.startswith(_PACKAGE))
    place = re.search(r"[^/\\]+?:\d+(?=:\d+ )", next(own, ""))
    return place[0] if place else "The model"


def _is_whole(atom: Any) -> bool:
    dtype = getattr(atom.aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def _extreme_steps(options: dict[str, Any], inputs: list[Any]) -> Iterator[list[Any]]:
    """The body's arguments at each step where some known column is least or greatest."""
    constants, carries, stacks = scan_operands(options, inputs)
    steps = {0} if options["length"] else set()
    for stack in (x.reshape(len(x), -1) for x in stacks if x is not None and x.size):
        columns = stack if stack.shape[1] <= _MOST_COLUMNS else np.sort(stack)[:, [0, -1]]
        steps.update(columns.argmin(axis=0), columns.argmax(axis=0))
    for step in sorted(steps):
        yield [*constants, *(None for _ in carries), *(x if x is None else x[step] for x in stacks)]


def _indices_by_axis(equation: Any, indices: list[Any]) -> Iterator[tuple[int, Any]]:
    """The indices that pick single elements, unless the user has said what to do beyond the end."""
    name, options = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        yield from (pair for pair in enumerate(indices) if options["slice_sizes"][pair[0]] == 1)
    if not name.startswith(("gather", "scatter")) or indices[0] is None:
        return
    numbers, columns = options["dimension_numbers"], np.moveaxis(indices[0], -1, 0)
    fill = options.get("fill_value")
    # `vmap` turns a plain index into a clipping gather too, but into one that keeps every axis.
    keeps_axes = name == "gather" and not numbers.collapsed_slice_dims
    is_clipped = options["mode"] == lax.GatherScatterMode.CLIP and not keeps_axes
    if is_clipped or not (fill is None or np.isnan(fill)):
        return
    if name == "gather":
        pairs = zip(numbers.start_index_map, columns)
        yield from (pair for pair in pairs if options["slice_sizes"][pair[0]] == 1)
    else:  # A negative segment is how `segment_sum` is told to leave a row out.
        yield from zip(numbers.scatter_dims_to_operand_dims, np.maximum(columns, 0))


def _check(index: Any, size: int, equation: Any) -> None:
    lowest, highest = int(np.min(index, initial=0)), int(np.max(index, initial=0))
    if lowest < 0 or highest >= size:
        written = highest if highest >= size else lowest - size  # JAX adds the size to negatives.
        raise ModelError(
            f"{line_of(equation)} takes index {written} along an axis of length "
            f"{size}. Indices start at 0, so subtract 1 from any that start at 1. To repeat the "
            f"last element on purpose, index by jnp.minimum(index, {size - 1})."
        )
