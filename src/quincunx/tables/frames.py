"""Whole data frames and xarray Datasets, whose columns are read only if a model uses them."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from quincunx.compiler.storage import private, private_copy
from quincunx.errors import ModelError, user_location
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import read_column, widest_type
from quincunx.tables.origins import Origin
from quincunx.tables.series import SeriesLike

Change = Callable[[Origin, Any], Any]


def column_names(value: Any) -> list[Hashable] | None:
    """Of a frame of pandas, Polars or Arrow, or of a Dataset. None for anything else."""
    if hasattr(type(value), "data_vars"):
        return list(value.variables)
    if not (hasattr(type(value), "columns") and hasattr(type(value), "__array__")):
        return None
    return list(value.column_names if hasattr(type(value), "column_names") else value.columns)


def row_labels(value: Any) -> Any:
    """The index of a pandas Series or frame, or else None."""
    return value.index if hasattr(type(value), "iloc") else None


def select(frame: Any, name: Hashable) -> Any:
    column = frame[name]
    if column_names(column) is not None:
        raise ModelError(f"The data frame has several columns named {name!r}. Rename all but one.")
    return column


class Frame:
    """A frame that is one value of the data. Each column goes through `change` as it is read."""

    def __init__(
        self,
        source: Any,
        path: str,
        change: Change = lambda _, column: column,
        names: list[Hashable] | None = None,
    ) -> None:
        self.source, self.path, self._change = source, path, change
        self.names = names or column_names(source) or []
        self.named: list[Any] = []  # What the model has selected by name, also from its rows.
        self.taken = self.names  # The columns of its latest table.
        self.read: dict[Hashable, Any] = {}
        self.borrowed: list[str] = []  # What the model has asked of it that its library does best.

    @property
    def used_library(self) -> bool:
        columns = (x for x in self.read.values() if isinstance(x, Categorical))
        return bool(self.borrowed) or any(x.coding.is_listed for x in columns)

    @property
    def gave_labels(self) -> bool:
        """Whether the model may have seen its index, or has taken a column's labels."""
        columns = (x for x in self.read.values() if isinstance(x, Categorical))
        return bool(self.borrowed) or any(x.coding.is_decoded for x in columns)

    @property
    def is_matrix(self) -> bool:
        """Whether the model has known its columns by their positions alone."""
        return bool(self.read) and not (self.named or self.borrowed)

    def __len__(self) -> int:
        """A change may leave rows out."""
        return len(self._change(Origin(self.path), np.broadcast_to(0, len(self.source))))

    def origin(self, name: Hashable) -> Origin:
        return Origin(f"{self.path}.{name}", row_labels(self.source))

    def column(self, name: Hashable) -> Any:
        if name not in self.names:
            raise ModelError(
                f"{user_location()}: {self.path!r} has no column {name!r}. Its columns are: "
                f"{', '.join(map(repr, self.names))}."
            )
        if name not in self.read:
            origin = self.origin(name)
            self.read[name] = self._change(origin, read_column(select(self.source, name), origin))
        return self.read[name]

    def changed(self, change: Change) -> "Frame":
        def both(origin: Origin, column: Any) -> Any:
            return change(origin, self._change(origin, column))

        return Frame(self.source, self.path, both, self.names)

    def in_order(self, names: Sequence[Hashable]) -> "Frame":
        """With its columns in this order, if it has just those."""
        own = {str(name): name for name in self.names}  # As text, since a name may be NaN.
        if len(own) < len(self.names) or own.keys() != set(map(str, names)):
            return self
        return Frame(self.source, self.path, self._change, [own[str(name)] for name in names])

    def table(self, names: list[Hashable] | None = None) -> "Table":
        """What a model is given."""
        is_dataset = hasattr(type(self.source), "data_vars")
        chosen = self.names if names is None else names
        self.taken, shape = chosen, (len(self), len(chosen))
        if is_dataset or (names is None and not self._may_be_numeric()):
            matrix = np.broadcast_to(np.array(...), shape)
        else:
            matrix = _matrix(list(map(self.column, chosen)), shape)
        table = matrix.view(Table)
        table._frame, table._names = self, chosen
        return table

    def refuse_text(self, names: list[Hashable], location: str) -> None:
        """Raise if one of these columns cannot be part of a matrix."""
        for name, column in zip(names, map(self.column, names)):
            if isinstance(column, Categorical) and not column.coding.is_numeric:
                raise ModelError(f"{location}: {column.coding.refusal()}")
            if column.dtype.kind not in "biuf":
                subject = self.origin(name).subject
                raise ModelError(f"{location}: {subject} holds {column.dtype}, not numbers.")

    def _may_be_numeric(self) -> bool:
        """Judged by the first row, so that long columns of text need not be read."""
        if len(set(self.names)) < len(self.names):
            return False
        return all(_is_numeric(read_column(self.source[x][:1])) for x in self.names)


def snapshot(source: Any, path: str) -> Frame:
    """Safe from later changes to the `source`."""
    return Frame(copy.deepcopy(source), path)


class Column(SeriesLike):
    """A column of numbers from a `Table`. Methods that NumPy lacks are those of its library."""

    _source: Any = None  # Unless it has been computed from one.
    _library_type: Any = None
    _borrowed: list[str]  # Its frame's.

    def __array_finalize__(self, parent: Any) -> None:
        self._library_type = getattr(parent, "_library_type", None)
        self._borrowed = getattr(parent, "_borrowed", [])

    def __getitem__(self, key: Any) -> Any:
        index = row_labels(self._source)
        if index is not None and isinstance(key, int) and index[key : key + 1].to_list() != [key]:
            self._borrowed.append("row labels")
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._library_type, name):
            raise AttributeError(f"A column has no attribute {name!r}.")
        self._borrowed.append(name)
        own = self._library_type(self.to_numpy()) if self._source is None else self._source
        return getattr(own, name)


class Table(SeriesLike):
    """A frame as a model sees it: columns by name and, if all hold numbers, a matrix too.

    Methods that NumPy lacks are those of the frame itself.
    """

    _frame: Frame | None = None  # Unless it has been computed from one.
    _names: list[Hashable] = []  # noqa: RUF012
    _statistic_axis = 0

    def __array_finalize__(self, parent: Any) -> None:
        self._assigned: dict[Hashable, Any] = {}

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        def plain(values: Any) -> tuple[Any, ...]:
            return tuple(x.to_numpy() if isinstance(x, Table) else x for x in values)

        if "out" in options:
            options["out"] = plain(options["out"])
        result = getattr(ufunc, method)(*plain(args), **options)
        return result.view(Table) if np.shape(result) == self.shape else result

    @property
    def columns(self) -> list[Hashable]:
        return list(dict.fromkeys([*self._names, *self._assigned]))

    def to_numpy(self, dtype: Any = None, **_: Any) -> np.ndarray:
        if self._assigned:
            return np.asarray(self[self.columns], dtype)
        if self.dtype == object and self._frame is not None:
            self._frame.refuse_text(self._names, user_location())
            return np.asarray(self._frame.table(self._names), dtype)
        return np.asarray(self, dtype)

    def __getitem__(self, key: Any) -> Any:
        frame = self._frame
        if frame is None:
            return self.to_numpy()[key]
        key = key.tolist() if isinstance(key, Categorical) and key.ndim == 1 else key
        are_names = isinstance(key, list) and bool(key) and all(isinstance(x, str) for x in key)
        if are_names or isinstance(key, str):
            frame.named.append(key)
        if isinstance(key, str):
            return self._assigned[key] if key in self._assigned else self._column(frame, key)
        if are_names:
            if self._assigned.keys().isdisjoint(key):
                return frame.table(key)
            return _matrix([self[name] for name in key], (len(self), len(key))).view(Table)
        if self.dtype == object and not isinstance(key, tuple):
            return self._rows(frame, key)
        rows = self.to_numpy()[key]
        if not isinstance(key, tuple) and rows.ndim == 2:
            return self._rows(frame, key)
        return rows

    def __setitem__(self, key: Any, value: Any) -> None:
        self._borrow("assignment")
        if isinstance(key, str):
            self._assigned[key] = value
        else:
            super().__setitem__(key, value)

    def __iter__(self) -> Any:
        self._borrow("iteration")
        return iter(self.columns) if self._frame else super().__iter__()

    def original(self) -> Any:
        assert self._frame is not None
        return copy.deepcopy(self._frame.source)

    def _borrow(self, what: str) -> None:
        if self._frame is not None:
            self._frame.borrowed.append(what)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._frame is None:
            raise AttributeError(f"A table has no attribute {name!r}.")
        if name in self.columns:
            return self[name]
        self._borrow(name)
        source = self._frame.source
        return getattr(source if self._names is self._frame.names else source[self._names], name)

    def _column(self, frame: Frame, name: str) -> Any:
        array = frame.column(name)
        if type(array) is not np.ndarray:
            return array
        is_numeric = array.dtype.kind in "biuf"
        column = (private_copy(array, widest_type(array)) if is_numeric else array).view(Column)
        column._source = frame.source[name]
        column._library_type, column._borrowed = type(column._source), frame.borrowed
        return column

    def _rows(self, frame: Frame, key: Any) -> "Table":
        """The same columns for some of the rows, with their categories unchanged."""
        rows = np.arange(len(self))[np.asarray(key) if hasattr(key, "__array__") else key]
        source = getattr(frame.source, "iloc", frame.source)[rows]
        part = Frame(source, frame.path)
        part.borrowed, part.named = frame.borrowed, frame.named
        part.read = {name: frame.column(name)[rows] for name in self._names}
        table = part.table(self._names)
        table._assigned = {name: column[rows] for name, column in self._assigned.items()}
        return table


def _is_numeric(column: Any) -> bool:
    if isinstance(column, Categorical):
        return column.coding.is_numeric
    return bool(column.dtype.kind in "biuf" and column.ndim == 1)


def _matrix(columns: list[Any], shape: tuple[int, int]) -> np.ndarray:
    """Of objects, which nothing can compute with, unless every column holds numbers."""
    if not all(map(_is_numeric, columns)):
        return np.broadcast_to(np.array(...), shape)
    columns = [x.decoded() if isinstance(x, Categorical) else x for x in columns]
    matrix = private(shape[::-1], np.result_type(bool, *map(widest_type, columns))).T
    for position, column in enumerate(columns):
        matrix[:, position] = column
    return matrix
