"""Matching data to a model's parameters, and converting them to NumPy."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from itertools import chain
from types import NoneType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from quincunx.compiler.storage import private_copy
from quincunx.errors import ModelError
from quincunx.model.stack import Model
from quincunx.records import layout_of

_LARGE = 2**14  # Elements.


class Arguments:
    """Each run of a model gets copies of the data, since it may change them in place.

    A large copy that an earlier run left as it was, and that is still in use, serves again.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data = dict(data)
        self._large: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()

    def for_a_run(self) -> dict[str, Any]:
        return {name: self._copy(name, value) for name, value in self._data.items()}

    def _copy(self, name: str, value: Any) -> Any:
        earlier = self._large.get(name)
        if earlier is not None and np.array_equal(earlier, value):
            return earlier
        copy = to_numpy(value)
        if type(copy) is np.ndarray and copy.size >= _LARGE:
            self._large[name] = copy
        return copy


def check_names(model: Model, data: Mapping[str, Any]) -> tuple[str, ...]:
    """Raise if a name is missing or misspelt. Return the parameters left at a default of None."""
    if not callable(model):
        raise ModelError(
            f"A model is a function, but this is {model!r}. Pass the function without calling it."
        )
    if not isinstance(data, Mapping):
        raise ModelError(
            "data must be a dictionary from the model's parameter names to their values, but it "
            f"is of type {type(data).__name__}."
        )
    declared = inspect.signature(model).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any_name = any(p.kind is p.VAR_KEYWORD for p in declared)
    names = [p.name for p in named]
    absent = [p for p in named if p.name not in data]
    required = [p.name for p in absent if p.default is p.empty]
    unknown = [name for name in data if name not in names]

    if unknown and not takes_any_name:
        candidates = [p.name for p in absent]
        hint = suggestion(unknown[0], candidates)
        if not hint and len(candidates) == 1:
            hint = f" Did you mean {candidates[0]!r}?"
        raise ModelError(
            f"The data have {unknown[0]!r}, but the model has no such parameter.{hint} "
            f"Its parameters are: {quoted(names) or 'none'}."
        )
    if required:
        raise ModelError(
            f"The model needs {quoted(required)}, missing from the data, which have: "
            f"{quoted(data) or 'nothing'}."
        )
    return tuple(p.name for p in absent if p.default is None)


def to_numpy(value: Any) -> Any:
    """A private NumPy copy of anything array-like, with floats in 64 bits. The rest is kept."""
    if type(value) is dict:
        return {name: to_numpy(item) for name, item in value.items()}
    if type(value) is tuple:
        return tuple(to_numpy(item) for item in value)
    if isinstance(value, list) and (items := _items(value)) is not None:
        return items
    is_table = hasattr(value, "columns")
    if is_table or not (isinstance(value, list) or hasattr(value, "__array__")):
        return value
    try:
        array = np.ma.array(value, copy=True) if np.ma.isMaskedArray(value) else np.asarray(value)
    except (TypeError, ValueError):  # Ragged lists, and JAX's random keys.
        array = None
    if isinstance(value, list) and (array is None or array.dtype == object):
        return [to_numpy(item) for item in value]
    if array is None:
        return value
    dtype = np.dtype(np.float64) if array.dtype.kind == "f" else array.dtype
    if type(array) is not np.ndarray or dtype.kind not in "biuf":
        return array.astype(dtype)[()] if isinstance(value, np.generic) else array.astype(dtype)
    return dtype.type(value) if isinstance(value, np.generic) else private_copy(array, dtype)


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


def suggestion(name: object, candidates: Iterable[str]) -> str:
    """A sentence, led by a space, that offers the nearest candidate; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
