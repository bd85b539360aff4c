"""Each value of a model's data: read into NumPy, and copied for each run."""

from collections.abc import Callable
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from quincunx.compiler.storage import is_private, private_copy
from quincunx.records import layout_of
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import as_stored, read_column, widest_type
from quincunx.tables.frames import Frame, Table, column_names, snapshot
from quincunx.tables.origins import Origin

_LARGE = 2**14  # Elements.


def mapped(change: Callable[[str, Any], Any], value: Any, path: str = "") -> Any:
    """Dictionaries and tuples, with `change(path, item)` in place of all else."""
    prefix = f"{path}." if path else ""
    if type(value) is dict:
        return {key: mapped(change, item, f"{prefix}{key}") for key, item in value.items()}
    if type(value) is tuple:
        return tuple(mapped(change, item, f"{prefix}{key}") for key, item in enumerate(value))
    return change(path, value)


def read_value(value: Any, origin: Origin) -> Any:
    """Anything array-like as a NumPy array, perhaps of the same memory. The rest is kept."""
    if column_names(value) is not None:
        return snapshot(value, origin.path)
    if isinstance(value, list) and (items := _items(value)) is not None:
        return items
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, np.generic):
        return widest_type(value).type(value) if value.dtype.kind in "fiu" else value
    if not (isinstance(value, list) or hasattr(value, "__array__")):
        return value
    try:
        array = read_column(value, origin)
    except (TypeError, ValueError):  # Ragged lists, and JAX's random keys.
        array = None
    if isinstance(value, list) and (array is None or as_stored(array).dtype == object):
        return [mapped(lambda path, x: read_value(x, Origin(path)), x, origin.path) for x in value]
    return value if array is None else array


def without_stand_in(_: str, value: Any) -> Any:
    if isinstance(value, Table):
        return value.original()
    return value.decoded() if isinstance(value, Categorical) else value


def copied(value: Any, for_model: bool = True) -> Any:
    """A private copy of what has been read, with numbers in 64 bits."""
    if type(value) is dict:
        return {name: copied(item, for_model) for name, item in value.items()}
    if type(value) in (tuple, list):
        items = _items(value) if type(value) is list else None
        return type(value)(copied(item, for_model) for item in value) if items is None else items
    if isinstance(value, Frame):
        return value.table() if for_model else value
    if type(value) is not np.ndarray:
        return value
    dtype = widest_type(value)
    return private_copy(value, dtype) if dtype.kind in "biuf" else value.copy()


def is_shareable(copy: Any, original: Any) -> bool:
    if not (type(copy) is np.ndarray and copy.size >= _LARGE and is_private(copy)):
        return False
    if copy.shape != original.shape:
        return False
    differs = copy != original  # `equal_nan` over the whole of both arrays would copy them.
    return not differs.any() or np.array_equal(copy[differs], original[differs], equal_nan=True)


def _items(values: list[Any]) -> list[Any] | None:
    """A copy of a list of records, named tuples or flat dictionaries, with no call for each."""
    kinds = set(map(type, values))
    if kinds and all(layout_of(x) or hasattr(x, "_fields") for x in kinds):
        return list(values)
    if kinds == {dict}:
        fields = chain.from_iterable(map(dict.values, values))
        if set(map(type, fields)) <= {float, int, bool, str, NoneType, np.float64, np.int64}:
            return list(map(dict.copy, values))
    return None
