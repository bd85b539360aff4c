"""Finding the shapes and types that a loop's carry keeps, or that two branches share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import valid_jaxtype
from jax.tree_util import keystr

from quincunx.errors import ModelError, user_location
from quincunx.loops.advice import explaining_body_errors
from quincunx.recording import Recording
from quincunx.records import one_level

# A part of a carry can widen from bool to an integer, to a float, to a longer one, and in shape.
_WIDENINGS_PER_PART = 4


class _Wording(NamedTuple):
    subject: str
    first: str
    second: str
    remedy: str


_CARRY = _Wording(
    "carry",
    "before a step",
    "after it",
    "A carry can only be broadcast and promoted. Start it with the structure and full size that it "
    "needs; to grow an array, fill one with x.at[i].set and read it with qx.prefix(x, i).",
)
_BRANCHES = _Wording(
    "result",
    "in the true branch",
    "in the false one",
    "The branches of cond must return one structure, and shapes that broadcast to one of the two.",
)


def settle(step: Callable[..., tuple[Any, Any]], init: Any, *others: Any) -> tuple[Any, Recording]:
    """The carry's types, and a recording of `step(carry, *others)`, whose carry comes first."""
    types = first = jax.tree.map_with_path(_type_of_start, init)
    earlier = types
    for _ in range(_WIDENINGS_PER_PART * len(jax.tree.leaves(init)) + 1):
        try:
            with explaining_body_errors():
                recording = Recording(step, types, *others)
            wider = _joined(types, recording.types[0], _CARRY)
        except Exception as error:
            if types is not first:
                error.add_note(f"The carry was widened from {_show(first)} to {_show(types)}.")
            raise
        if jax.tree.leaves(wider) == jax.tree.leaves(types):
            _refuse_shrinking(recording, types)
            jax.tree.map(_refuse_wrapping, init, types)
            return types, recording
        earlier, types = types, wider
    pairs = zip(jax.tree.leaves_with_path(earlier), jax.tree.leaves(types))
    raise _mismatch(*next((path, old, new) for (path, old), new in pairs if old != new), _CARRY)


def shared_types(if_true: Any, if_false: Any) -> Any:
    """The types to which the results of two branches widen."""
    return _joined(if_true, if_false, _BRANCHES)


def conform(values: Any, types: Any) -> Any:
    """The values, broadcast and promoted."""

    def widened(value: Any, wanted: Any) -> Any:
        given = jax.typeof(value)
        _refuse_wrapping(value, wanted)
        if given.dtype != wanted.dtype or (given.weak_type and not wanted.weak_type):
            value = lax.convert_element_type(value, wanted.dtype)
        return value if given.shape == wanted.shape else jnp.broadcast_to(value, wanted.shape)

    return jax.tree.map(widened, values, types)


def _type_of_start(path: tuple[Any, ...], value: Any) -> Any:
    if not valid_jaxtype(value):
        raise ModelError(
            f"{user_location()}: carry{keystr(path)} is of type {type(value).__name__}, but a "
            "carry holds numbers and arrays, in tuples, lists, dictionaries and classes that are "
            "decorated with @qx.record."
        )
    return jax.typeof(value)


def _joined(first: Any, second: Any, wording: _Wording, path: tuple[Any, ...] = ()) -> Any:
    (parts, structure), (others, other_structure) = one_level(first), one_level(second)
    if structure != other_structure:
        raise _mismatch(path, first, second, wording)
    if isinstance(first, jax.core.ShapedArray):
        if (widest := _widest(first, second)) is None:
            raise _mismatch(path, first, second, wording)
        return widest
    return structure.unflatten(
        _joined(part, other, wording, path + key) for (key, part), (_, other) in zip(parts, others)
    )


def _widest(first: Any, second: Any) -> Any:
    """The type that holds the values of both, or None."""
    if first == second:
        return first
    # Shapes such as (3,) and (3, 1) broadcast too, but to a table that neither side asked for.
    fits = [x.shape for x, y in ((first, second), (second, first)) if _spreads(y.shape, x.shape)]
    element = first if first.dtype == second.dtype and not first.weak_type else None
    element = element or _promoted(first, second)
    return element.update(shape=fits[0]) if fits and element else None


def _spreads(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    sizes = zip(reversed(shape), reversed(to))
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in sizes)


def _promoted(first: Any, second: Any) -> Any:
    """As in JAX's arithmetic, except that no digits of an integer are given up."""
    if not all(isinstance(x.dtype, np.dtype) for x in (first, second)):  # Random keys.
        return None
    scalars = (x.update(shape=()) for x in (first, second))
    result = jax.make_jaxpr(lambda x, y: jnp.where(True, x, y))(*scalars).out_avals[0]
    integers = [x.dtype for x in (first, second) if x.dtype.kind in "iu" and not x.weak_type]
    if len(integers) == 2:
        holds_both = all(np.can_cast(x, result.dtype) for x in integers)
        return result if holds_both and result.dtype.kind != "f" else None
    if integers and jnp.issubdtype(result.dtype, np.inexact):
        exact = jnp.promote_types(result.dtype, np.promote_types(integers[0], np.float16))
        return result.update(dtype=jax.dtypes.canonicalize_dtype(exact))
    return result


def _refuse_shrinking(recording: Recording, types: Any) -> None:
    """Broadcasting `carry.sum()` back to the carry's shape would count it again at every step."""
    inputs = recording.jaxpr.invars[len(recording.sources) :]
    parts = zip(jax.tree.leaves_with_path(types), inputs, jax.tree.leaves(recording.results[0]))
    for (path, before), argument, result in parts:
        if result.aval.size != before.size:
            equations = recording.equations_behind([result])
            if any(x is argument for equation in equations for x in equation.invars):
                raise _mismatch(path, before, result.aval, _CARRY)


def _refuse_wrapping(value: Any, wanted: Any) -> None:
    """A Python integer takes the type of any array that it meets, which may be too short."""
    if isinstance(value, int) and jnp.issubdtype(wanted.dtype, np.integer):
        limits = np.iinfo(wanted.dtype)
        if not limits.min <= value <= limits.max:
            raise ModelError(
                f"{user_location()}: The value {int(value)} has to become {wanted.dtype}, which "
                "cannot hold it. Give it a longer type, such as np.int32."
            )


def _mismatch(path: tuple[Any, ...], first: Any, second: Any, wording: _Wording) -> ModelError:
    return ModelError(
        f"{user_location()}: {wording.subject}{keystr(path)} is {_show(first)} {wording.first} and "
        f"{_show(second)} {wording.second}. {wording.remedy}"
    )


class _Text(str):
    __repr__ = str.__str__


def _show(types: Any) -> str:
    if isinstance(types, jax.core.ShapedArray):
        return f"{types.dtype} of shape {types.shape}"
    shown = jax.tree.map(lambda x: _Text(f"{x.dtype}{list(x.shape)}"), types)
    return repr(shown)
