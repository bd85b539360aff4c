"""Turning a list of like items into one item whose numbers have a row for each.

It works a field at a time, so that the passes over the items are made by Python's built-ins.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.tree_util import keystr

from quincunx import records
from quincunx.compiler.jaxpr.types import is_key
from quincunx.errors import ModelError, user_location
from quincunx.garbage import collection_paused
from quincunx.records import record, static

_NUMBERS = (int, float, complex, np.number, np.bool_)
_ARRAYS = (*_NUMBERS, np.ndarray, jax.Array, Tracer)
_SAME_FIELDS = "All items must have the same fields, of the same types."
_SAME_SHAPES = "All items must have the same shapes. Pad the shorter ones, and see qx.prefix."
_SAME_VALUES = "What is not a number must be the same in all items. Use numbers, or leave it out."


@record
class Constant:
    """A value that is not a number and that all items share, hidden from JAX."""

    value: Any = static()


class _Place(NamedTuple):
    """Of a column: `name[i]` and then `path` is its value for item i."""

    name: str
    path: str = ""

    def within(self, step: str) -> "_Place":
        return _Place(self.name, self.path + step)

    def of(self, index: int) -> str:
        return f"{self.name}[{index}]{self.path}"


def packed(items: list[Any], name: str) -> Any:
    """`items` is not empty, and `name` is what an error calls it."""
    return _packed(items, _Place(name))


def packed_array(array: np.ndarray, name: str) -> Any:
    """The same for the rows of an array. Named fields become a dictionary."""
    if fields := array.dtype.names:
        return {field: packed_array(array[field], f"{name}[{field!r}]") for field in fields}
    return _checked(array, _Place(name))


def _packed(column: list[Any], place: _Place) -> Any:
    first, kinds = column[0], set(map(type, column))
    if _all_are(kinds, _ARRAYS) or _are_nested_numbers(column, kinds):
        return _array(column, kinds, place)
    if first is not None and all(map(records.is_static_type, kinds)):
        return Constant(_shared(column, place))
    if len(kinds) > 1:
        _require_alike(column, place, _describe_type, _SAME_FIELDS)
    if first is None:
        return None
    if layout := records.layout_of(type(first)):
        return _record(column, layout, place)
    if type(first) is dict:
        return _dictionary(column, place)
    if isinstance(first, tuple) and hasattr(first, "_fields"):
        return tuple.__new__(type(first), _by_position(column, place, first._fields))
    if type(first) in (tuple, list):
        if len(set(map(len, column))) > 1:
            _require_alike(column, place, lambda x: f"has length {len(x)}", _SAME_SHAPES)
        return type(first)(_by_position(column, place))
    return _other_pytree(column, place)


def _field(items: list[Any], get: Callable[[Any], Any], place: _Place) -> Any:
    if isinstance(get(items[0]), float):
        with suppress(TypeError):  # `conjugate` is the identity, and refuses any other type.
            return np.fromiter(map(float.conjugate, map(get, items)), float, len(items))
    return _packed(list(map(get, items)), place)


def _record(column: list[Any], layout: records.Layout, place: _Place) -> Any:
    first, states = layout.state(column[0]), column
    getter: Callable[[str], Callable[[Any], Any]] = attrgetter
    if hasattr(column[0], "__dict__"):
        states, getter = _states(column, layout), itemgetter
        _require_same_names(states, place, ".{}".format, by_count=True)

    def field(name: str) -> Any:
        get, within = getter(name), place.within(f".{name}")
        if name in layout.static:
            return _shared(list(map(get, states)), within)
        return _field(states, get, within)

    try:
        return layout.build((name, field(name)) for name in first)
    except (AttributeError, KeyError):
        _require_same_names(list(map(layout.state, column)), place, ".{}".format)
        raise


def _states(column: list[Any], layout: records.Layout) -> list[dict[str, Any]]:
    """The instances' own dictionaries, unless they hold more or less than their state."""
    # Python makes these on demand, and so many new objects would set off full collections.
    with collection_paused():
        found: list[Any] = list(map(vars, column))
    names = layout.state(column[0]).keys()
    is_plain = found[0].keys() == names and set(map(len, found)) == {len(names)}
    return found if is_plain else list(map(layout.state, column))


def _dictionary(column: list[Any], place: _Place) -> dict[Any, Any]:
    step = "[{!r}]".format
    _require_same_names(column, place, step, by_count=True)
    try:
        return {key: _field(column, itemgetter(key), place.within(step(key))) for key in column[0]}
    except KeyError:
        _require_same_names(column, place, step)
        raise


def _by_position(column: list[Any], place: _Place, names: Sequence[str] = ()) -> list[Any]:
    steps = [f".{name}" for name in names] or [f"[{at}]" for at in range(len(column[0]))]
    return [_field(column, itemgetter(at), place.within(step)) for at, step in enumerate(steps)]


def _other_pytree(column: list[Any], place: _Place) -> Any:
    """A class that is registered with JAX directly has to be opened item by item."""
    if jax.tree_util.all_leaves(column[:1]):
        raise ModelError(
            f"{user_location()}: {place.of(0)} is of type {type(column[0]).__name__}, which a loop "
            "cannot take apart. Decorate the class with @qx.record."
        )
    parts, structures = zip(*map(records.one_level, column))
    if structures.count(structures[0]) < len(structures):
        _require_alike(structures, place, "is {}".format, _SAME_VALUES, key=lambda x: x)
    return structures[0].unflatten(
        _packed([value for _, value in pairs], place.within(keystr(pairs[0][0])))
        for pairs in zip(*parts)
    )


def _shared(column: list[Any], place: _Place) -> Any:
    if column.count(column[0]) < len(column):
        _require_alike(column, place, "is {!r}".format, _SAME_VALUES, key=lambda x: x)
    return column[0]


def _array(column: list[Any], kinds: set[type], place: _Place) -> Any:
    has_jax = any(issubclass(kind, jax.Array | Tracer) for kind in kinds)
    try:
        if has_jax and any(map(_needs_jax, column)):
            return _with_traced(column)
        array = np.array(column)
    except (TypeError, ValueError):
        _require_alike(column, place, _describe_shape, _SAME_SHAPES)
        raise ModelError(f"{user_location()}: {place.of(0)} is ragged. {_SAME_SHAPES}") from None
    return _checked(array, place)


def _checked(array: np.ndarray, place: _Place) -> np.ndarray:
    if array.dtype.kind in "OSUMm":
        raise ModelError(
            f"{user_location()}: {place.of(0)} and the rest make an array of {array.dtype}, which "
            "JAX cannot compute with."
        )
    if array.dtype.kind in "iu":
        kept = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if kept is not array and (lost := np.argwhere(kept != array)).size:
            raise ModelError(
                f"{user_location()}: {place.of(lost[0, 0])} is {array[lost[0, 0]]}, which does "
                "not fit in 32 bits. Use floats, or jax.enable_x64."
            )
    return array


def _needs_jax(value: Any) -> bool:
    return isinstance(value, Tracer) or (isinstance(value, jax.Array) and is_key(value.dtype))


def _with_traced(column: list[Any]) -> Any:
    """Each distinct traced value is one operand, however many items share it."""
    traced = {id(x): x for x in column if _needs_jax(x)}
    known = [x for x in column if id(x) not in traced]
    table = jnp.stack(list(traced.values()))
    if len(traced) == len(column):
        return table
    rows = {key: row for row, key in enumerate(traced)}
    later = iter(range(len(traced), len(traced) + len(known)))
    order = np.array([rows[id(x)] if id(x) in rows else next(later) for x in column])
    return (jnp.concatenate([table, np.array(known)]) if known else table)[order]


def _all_are(kinds: set[type], bases: tuple[type, ...]) -> bool:
    return all(issubclass(kind, bases) for kind in kinds)


def _are_nested_numbers(column: list[Any], kinds: set[type]) -> bool:
    """Whether these are lists of numbers, or lists of such lists, among any NumPy values."""
    if list not in kinds or not _all_are(kinds, (list, np.ndarray, *_NUMBERS)):
        return False
    inside = list(chain.from_iterable(x for x in column if type(x) is list))
    kinds = set(map(type, inside))
    return _all_are(kinds, _NUMBERS) or _are_nested_numbers(inside, kinds)


def _describe_type(value: Any) -> str:
    if value is None:
        return "is None"
    return "is numeric" if isinstance(value, _ARRAYS) else f"is of type {type(value).__name__}"


def _describe_shape(value: Any) -> str:
    shape = np.array(value, object).shape if isinstance(value, list) else np.shape(value)
    return f"has shape {shape}"


def _require_same_names(
    column: list[dict[Any, Any]], place: _Place, step: Callable[[Any], str], by_count: bool = False
) -> None:
    """Counting is quicker, and is enough if all the first item's names are then looked up."""
    if by_count and len(set(map(len, column))) == 1:
        return
    for item in column:
        for name in (x for x in (*column[0], *item) if (x in item) != (x in column[0])):
            presence = ["is there" if name in x else "is missing" for x in column]
            _require_alike(presence, place.within(step(name)), str, _SAME_FIELDS)


def _require_alike(
    column: Sequence[Any],
    place: _Place,
    describe: Callable[[Any], str],
    remedy: str,
    key: Callable[[Any], Any] | None = None,
) -> None:
    """Raise for the first item whose `key`, or else description, is not the first item's."""
    first = (key or describe)(column[0])
    for index, found in enumerate(map(key or describe, column)):
        if found != first:
            raise ModelError(
                f"{user_location()}: {place.of(index)} {describe(column[index])}, but "
                f"{place.of(0)} {describe(column[0])}. {remedy}"
            ) from None
