"""Matching data to a model's parameters, and keeping private NumPy copies of them."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from quincunx.compiler.storage import is_private, private_copy
from quincunx.errors import ModelError
from quincunx.model.stack import Model
from quincunx.recording import Recording
from quincunx.records import layout_of

_LARGE = 2**14  # Elements.


class Arguments:
    """The data as they were at a model's first run, whatever the user does to them later.

    Each run gets copies, since it may change them in place. But a large copy that the first run
    left alone serves every run, and is the only one kept.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data = dict(data)
        self._shared: dict[str, np.ndarray] | None = None

    def pass_to(self, model: Model) -> None:
        shared = self._shared or {}
        copies = to_numpy(self._data)
        model(**copies, **shared)
        if self._shared is None:
            self._shared = {
                name: copy for name, copy in copies.items() if _is_shareable(copy, self._data[name])
            }
            self._data = to_numpy({n: x for n, x in self._data.items() if n not in self._shared})


def _is_shareable(copy: Any, original: Any) -> bool:
    if not (type(copy) is np.ndarray and copy.size >= _LARGE and is_private(copy)):
        return False
    if copy.shape != (original := np.asarray(original)).shape:
        return False
    differs = copy != original  # `equal_nan` over the whole of both arrays would copy them.
    return not differs.any() or np.array_equal(copy[differs], original[differs], equal_nan=True)


def own_constants(recording: Recording) -> None:
    """JAX does not copy the arrays that a model closes over, and the user may change them later."""
    jaxpr = recording.jaxpr
    operands = (
        x for equation in recording.equations_behind(jaxpr.outvars) for x in equation.invars
    )
    used = set(map(id, chain(jaxpr.outvars, operands)))
    recording.constants = [
        private_copy(x, x.dtype)
        if id(variable) in used and isinstance(x, np.ndarray) and not is_private(x)
        else x
        for variable, x in zip(jaxpr.constvars, recording.constants, strict=True)
    ]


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
