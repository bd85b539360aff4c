"""Matching data to a model's parameters by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from quincunx.errors import ModelError
from quincunx.model.stack import Model
from quincunx.tables.frames import column_names, select
from quincunx.wording import quoted, suggestion

Data = Any  # A mapping from the model's parameter names to values, a data frame, or a Dataset.


def by_parameter(model: Model, data: Data) -> Mapping[str, Any]:
    """The data as a mapping. Of a frame or a Dataset, only the columns that the model names."""
    if not callable(model):
        raise ModelError(
            f"A model is a function, but this is {model!r}. Pass the function without calling it, "
            "or for a PyMC model pass qx.from_pymc(model)."
        )
    if (columns := column_names(data)) is None:
        if isinstance(data, Mapping | None):
            return data or {}
        raise ModelError(
            "data must be a dictionary from the model's parameter names to their values, or a "
            f"data frame with such columns, but it is of type {type(data).__name__}."
        )
    declared = inspect.signature(model).parameters
    for name, p in declared.items():
        if name not in columns and p.default is p.empty and p.kind is not p.VAR_KEYWORD:
            raise ModelError(
                f"The model needs {name!r}, but the data frame has no such column."
                f"{suggestion(name, map(str, columns))} Its columns are: {quoted(columns)}. To "
                f"pass the frame whole, write {{{name!r}: frame}}."
            )
    takes_any_name = any(p.kind is p.VAR_KEYWORD for p in declared.values())
    return {str(x): select(data, x) for x in columns if takes_any_name or x in declared}


def check_names(model: Model, data: Mapping[str, Any]) -> tuple[str, ...]:
    """Raise if a name is missing or misspelt. Return the parameters left at a default of None."""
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
