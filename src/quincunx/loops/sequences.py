"""What a loop runs over, as arrays whose first axis is the step.

A list is a sequence of items. Tuples, dictionaries and records hold sequences side by side.
"""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr

from quincunx.errors import ModelError, raising_location, user_location
from quincunx.loops.packing import Constant, packed, packed_array
from quincunx.records import record, static

_LIST_OR_TUPLE = (
    "A list is a sequence of items, one for each step. To take a row from each of several arrays, "
    "put them in a tuple."
)


@record
class Packed:
    """A list after packing, so that lists inside its items are not taken for sequences."""

    columns: Any
    length: int = static()
    holds_arrays: bool = static()


def pack(items: Iterable[Any]) -> Packed:
    """A list in the form that `scan` and `map` give it: one array for each field.

    As an argument of `jit` it is a few arrays, where the list would be one for each number.
    """
    return _packed_list(list(items), "items")


def as_stacks(xs: Any, length: int | None) -> tuple[Any, int]:
    """A pytree of arrays with one row for each step, and the number of steps. It is idempotent."""
    lengths = {} if length is None else {"length is": _as_length(length)}

    def stacked(path: tuple[Any, ...], part: Any) -> Any:
        name = f"xs{keystr(path)}"
        stacks = _stacked(part, name)
        lengths[f"{name} has length"] = stacks.length if _is_packed(stacks) else len(part)
        return stacks

    stacks = jax.tree.map_with_path(stacked, xs, is_leaf=_is_sequence)
    if not lengths:
        raise ModelError(f"{user_location()}: The loop needs xs to run over, or else a length.")
    if len(set(lengths.values())) > 1:
        evidence = ", and ".join(f"{subject} {size}" for subject, size in lengths.items())
        hint = f" {_LIST_OR_TUPLE}" if _is_ambiguous(stacks) else ""
        raise ModelError(f"{user_location()}: A loop has one length, but {evidence}.{hint}")
    return stacks, next(iter(lengths.values()))


def as_item(row: Any) -> Any:
    """What the body is given, from one row of the stacks."""

    def unwrapped(part: Any) -> Any:
        if isinstance(part, Constant):
            return part.value
        return as_item(part.columns) if _is_packed(part) else part

    return jax.tree.map(unwrapped, row, is_leaf=lambda x: isinstance(x, Constant | Packed))


def has_empty_list(stacks: Any) -> bool:
    """If so, there is no item from which to learn the types that the body takes."""
    return any(part.length == 0 for part in _lists_in(stacks))


@contextmanager
def explaining_lists(stacks: Any) -> Iterator[None]:
    """JAX reads a list of arrays as it does a tuple, so a ported body may unpack an item."""
    try:
        yield
    except ValueError as error:
        if not ("values to unpack" in str(error) and _is_ambiguous(stacks)):
            raise
        raise ModelError(f"{raising_location(error)}: {error}. {_LIST_OR_TUPLE}") from error


def _as_length(length: Any) -> int:
    with suppress(TypeError):
        if (steps := operator.index(length)) >= 0:
            return steps
    raise ModelError(
        f"{user_location()}: length must be a Python integer of zero or more, but it is "
        f"{length!r}. For a traced number of steps, use qx.while_loop."
    )


def _stacked(part: Any, name: str) -> Any:
    if _is_packed(part):
        return part
    if isinstance(part, range):
        return np.arange(part.start, part.stop, part.step)
    if np.ma.is_masked(part):
        raise ModelError(
            f"{user_location()}: {name} has masked elements, which a loop cannot follow. Loop over "
            "a tuple of its filled values and its mask."
        )
    if not isinstance(part, list | jax.Array) and hasattr(part, "__array__"):
        part = np.asarray(part)
        part = part.tolist() if part.ndim and part.dtype.kind in "OSU" else part
    if isinstance(part, list):
        return _packed_list(part, name)
    if not getattr(part, "shape", ()):
        raise ModelError(
            f"{user_location()}: {name} is of type {type(part).__name__} and has no axis to loop "
            "over. Put the items in a list: a tuple or dictionary holds sequences side by side."
        )
    return packed_array(part, name) if isinstance(part, np.ndarray) else part


def _packed_list(items: list[Any], name: str) -> Packed:
    holds_arrays = bool(items) and getattr(items[0], "ndim", 0) > 0
    try:
        return Packed(packed(items, name) if items else None, len(items), holds_arrays)
    except ModelError as error:
        if not holds_arrays:
            raise
        raise ModelError(f"{error} {_LIST_OR_TUPLE}") from None


def _lists_in(stacks: Any) -> list[Packed]:
    return list(filter(_is_packed, jax.tree.leaves(stacks, is_leaf=_is_packed)))


def _is_ambiguous(stacks: Any) -> bool:
    return any(part.holds_arrays for part in _lists_in(stacks))


def _is_packed(part: Any) -> bool:
    return isinstance(part, Packed)


def _is_sequence(part: Any) -> bool:
    return isinstance(part, list | Packed | Iterator)
