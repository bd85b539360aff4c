"""Keeping private NumPy copies of a model's data, and giving them to each run."""

import copy
import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import numpy as np

from quincunx.compiler.storage import is_private, private_copy
from quincunx.density.signatures import Data, by_parameter, check_names
from quincunx.density.values import copied, is_shareable, mapped, read_value, without_stand_in
from quincunx.model.stack import Model
from quincunx.recording import Recording
from quincunx.tables.alignment import check_alignment, check_group_tables, indexes_of
from quincunx.tables.categorical import Categorical
from quincunx.tables.coding import Coding, Labels
from quincunx.tables.columns import as_categorical
from quincunx.tables.frames import Frame, row_labels
from quincunx.tables.origins import Origin
from quincunx.tables.series import Masked

_COLUMNS = "[columns]"  # After a frame's path, in place of the name of one column.


class Arguments:
    """A model's data as they were at its first run, whatever the user does to them later.

    Each run gets copies, since it may change them in place. But a large copy that the first run
    left alone serves every run, and is the only one kept. `categories` is as for `recode`.
    """

    forgotten: tuple[str, ...]  # The model's parameters that the data leave at a default of None.

    def __init__(
        self, model: Model, data: Data = None, categories: Mapping[str, Labels] | None = None
    ) -> None:
        self.model, data = model, by_parameter(model, data)
        self.forgotten = check_names(model, data)
        self._origins: dict[str, Origin] = {}
        self._is_as_given = False
        labelled: dict[str, Any] = {}
        self._masked = [
            name for name, x in data.items() if np.ma.isMaskedArray(x) and x.dtype.kind in "biuf"
        ]

        def read(path: str, value: Any) -> Any:
            if not isinstance(value, np.ndarray | list | float | int):
                labelled[path] = value
            self._origins[path] = Origin(path, row_labels(value))
            return read_value(value, self._origins[path])

        self._data: dict[str, Any] = mapped(read, dict(data))
        self._shared: Container[str] | None = None
        check_alignment(labelled)
        self._indexes = indexes_of(labelled)
        if categories:
            self.recode(categories)

    def updated(self, data: Data, categories: Mapping[str, Labels]) -> "Arguments":
        """With other data. What those leave out is kept, unless its default is None."""
        kept = mapped(lambda _, x: x.source if isinstance(x, Frame) else x, self._data)
        if data is not None:
            declared = inspect.signature(self.model).parameters
            optional = {name for name, p in declared.items() if p.default is None}
            kept = {name: x for name, x in kept.items() if name not in optional}
        return Arguments(self.model, {**kept, **by_parameter(self.model, data)}, categories)

    def run(self) -> None:
        shared = self._shared or ()
        copies = {name: x if name in shared else copied(x) for name, x in self._data.items()}
        plain = (name for name in self._masked if type(copies[name]) is np.ndarray)
        given = copies | {name: copies[name].view(Masked) for name in plain}
        self.model(**(mapped(without_stand_in, given) if self._is_as_given else given))
        if self._shared is None:
            self._shared = {name for name, x in copies.items() if is_shareable(x, self._data[name])}
            self._data = {
                name: copies[name] if name in self._shared else copied(x, for_model=False)
                for name, x in self._data.items()
            }

    @property
    def has_stand_ins(self) -> bool:
        """Whether the model is given objects of ours for frames or for text."""
        kinds = map(type, self._leaves().values())
        return not (self._is_as_given or {Frame, Categorical}.isdisjoint(kinds))

    @property
    def used_libraries(self) -> bool:
        """Whether the model has done with a frame what only the real one does exactly."""
        return not self._is_as_given and any(x.used_library for x in self._frames())

    def as_given(self) -> "Arguments":
        """With real frames, and plain arrays of labels."""
        other = self.replaced({})
        other._is_as_given = True
        return other

    def become(self, other: "Arguments") -> None:
        vars(self).update(vars(other))

    @property
    def categories(self) -> dict[str, Labels]:
        """The labels of each column of groups by its path, in the order of their codes.

        Also those of the columns of each frame that served as a matrix.
        """
        groups = {
            x.origin.path: x.labels
            for x in self.codings()
            if x.is_used or not (x.names_rows or len(x.labels) == x.codes.size)
        }
        matrices = [] if self._is_as_given else [x for x in self._frames() if x.is_matrix]
        return groups | {x.path + _COLUMNS: tuple(x.names) for x in matrices}

    def check_group_tables(self) -> None:
        """But not frames in which the model may look the labels up."""
        by_label = {x.path for x in self._frames() if x.gave_labels}
        by_position = {path: x for path, x in self._indexes.items() if path not in by_label}
        check_group_tables(by_position, self.codings())

    def codings(self) -> list[Coding]:
        return [x.coding for _, x in self.columns() if isinstance(x, Categorical)]

    def columns(self, also: Container[str] = ()) -> Iterator[tuple[Origin, Any]]:
        """Every array. Of a frame, those that the model has read, and those with these paths."""
        for path, leaf in self._leaves().items():
            if isinstance(leaf, np.ndarray | Categorical):
                yield self._origins[path], leaf
            elif path in also and np.isscalar(leaf):
                yield self._origins[path], np.asarray(leaf)
            for name in leaf.names if isinstance(leaf, Frame) else ():
                if name in leaf.read or leaf.origin(name).path in also:
                    yield leaf.origin(name), leaf.column(name)

    def refuse_text_in_matrices(self, location: str) -> None:
        """Raise if a frame was last taken as a table with a column that is not numbers."""
        for frame in self._frames():
            frame.refuse_text(frame.taken, location)

    def replaced(self, columns: Mapping[str, Any]) -> "Arguments":
        """With these arrays in place of those at their paths."""
        return self.changed(columns.get)

    def changed(self, change: Callable[[str, Any], Any]) -> "Arguments":
        """With `change(path, value)` in place of each value, and of each column of a frame."""

        def of_leaf(path: str, leaf: Any) -> Any:
            if isinstance(leaf, Frame):
                return leaf.changed(lambda origin, column: change(origin.path, column))
            return change(path, leaf)

        other = copy.copy(self)
        other._shared, other._data = None, mapped(of_leaf, self._data)
        return other

    @property
    def paths(self) -> Container[str]:
        """Of the values, but not of a frame's columns."""
        return self._origins

    def recode(self, categories: Mapping[str, Labels]) -> None:
        """Give columns these labels, by path, followed by any others that their rows have.

        Columns that are given the same labels also end with the same.
        """

        def in_order(path: str, leaf: Any) -> Any:
            names = categories.get(path + _COLUMNS)
            return leaf.in_order(names) if names and isinstance(leaf, Frame) else leaf

        self._data = mapped(in_order, self._data)
        columns = {
            origin.path: as_categorical(column, origin)
            for origin, column in self.columns(categories)
            if origin.path in categories
        }
        longer = {labels: dict.fromkeys(labels) for labels in map(tuple, categories.values())}
        for path, column in columns.items():
            longer[tuple(categories[path])] |= dict.fromkeys(column.present().tolist())
        recoded = {
            path: column.recoded(tuple(longer[tuple(categories[path])]))
            for path, column in columns.items()
        }
        self._data = self.replaced(recoded)._data

    def _frames(self) -> list[Frame]:
        return [x for x in self._leaves().values() if isinstance(x, Frame)]

    def _leaves(self) -> dict[str, Any]:
        leaves: dict[str, Any] = {}
        mapped(leaves.__setitem__, self._data)
        return leaves


def own_constants(recording: Recording) -> None:
    """JAX does not copy the arrays that a model closes over, and the user may change them later."""
    jaxpr = recording.jaxpr
    used = recording.variables_behind(jaxpr.outvars)
    recording.constants = [
        private_copy(x, x.dtype)
        if variable in used and isinstance(x, np.ndarray) and not is_private(x)
        else x
        for variable, x in zip(jaxpr.constvars, recording.constants, strict=True)
    ]
