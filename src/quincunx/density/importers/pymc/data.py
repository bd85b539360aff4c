"""The values of a PyMC model's `Data` and dimensions, which prediction may replace."""

import keyword
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor.random.type import RandomType

from quincunx.density.importers.pymc.graphs import Expression
from quincunx.errors import ModelError
from quincunx.model.statements import plate
from quincunx.probability.arrays import as_numeric
from quincunx.tables.categorical import Categorical
from quincunx.wording import quoted, suggestion


@dataclass(frozen=True)
class Contents:
    values: dict[Expression, Any]  # Of shared variables.
    labels: dict[str, tuple[Hashable, ...] | None]  # By dimension.
    replaced: frozenset[Expression] = frozenset()


class Containers:
    """It copies what the shared variables among `inputs` hold, so `set_data` changes nothing."""

    def __init__(self, model: Any, inputs: Iterable[Expression]) -> None:
        self._data = {x.name: x for x in model.data_vars}
        self._dims = {name: model.named_vars_to_dims.get(name, ()) for name in self._data}
        self._lengths = dict(model.dim_lengths)
        shared = (x for x in inputs if isinstance(x, SharedVariable))
        values = {x: x.get_value() for x in shared if not isinstance(x.type, RandomType)}
        self._original = Contents(values, dict(model.coords))

    @property
    def signature(self) -> Signature:
        names = list(self._data | self._lengths)
        plain = [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]
        named = [Parameter(name, Parameter.KEYWORD_ONLY, default=...) for name in plain]
        others = [Parameter("_others", Parameter.VAR_KEYWORD)] if plain != names else []
        return Signature(named + others)

    def contents(self, changes: Mapping[str, Any]) -> Contents:
        """With other values for `Data`, or other labels for dimensions, by name."""
        values, labels = dict(self._original.values), dict(self._original.labels)
        lengths: dict[str, int] = {}
        for name, change in changes.items():
            if name in self._data:
                values[self._data[name]] = value = self._checked(name, change)
                lengths.update(zip(self._dims[name], value.shape))
            elif name in self._lengths:
                axis = plate(name, change)
                labels[name], lengths[name] = axis.labels, axis.size
            else:
                known = [*self._data, *self._lengths]
                raise ModelError(
                    f"The data have {name!r}, but the model has no such Data or dimension."
                    f"{suggestion(name, known)} It has: {quoted(known)}."
                )
        for name, length in lengths.items():
            if isinstance(self._lengths.get(name), SharedVariable):
                values[self._lengths[name]] = length
        replaced = frozenset(self._data[name] for name in changes if name in self._data)
        return Contents(values, labels, replaced)

    def _checked(self, name: str, change: Any) -> np.ndarray:
        x = self._data[name]
        if isinstance(change, Categorical) and not change.coding.is_numeric:
            raise ModelError(
                f"The model's Data {name!r} holds numbers, but is given labels. Pass each label's "
                "position among the coords, as for pm.set_data."
            )
        value = np.asarray(as_numeric(change, f"The Data {name!r}"))
        if value.ndim != x.ndim:
            raise ModelError(
                f"The model's Data {name!r} has {x.ndim} axes, but is given shape {value.shape}."
            )
        if not x.dtype.startswith("float") and not np.all(value % 1 == 0):
            raise ModelError(
                f"The model's Data {name!r} holds whole numbers, but is given "
                f"{value[value % 1 != 0].flat[0]}. Declare it with floats."
            )
        return value
