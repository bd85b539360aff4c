"""Refusing columns whose labels pair their rows in another way than their positions do."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from quincunx.errors import ModelError
from quincunx.tables.coding import Coding
from quincunx.tables.frames import row_labels


def check_alignment(values: Mapping[str, Any]) -> None:
    """`values` are as the user gave them, by path."""
    seen: dict[tuple[Hashable, int], list[tuple[str, Any]]] = {}
    for path, value in values.items():
        for dimension, index in _indexes(value):
            earlier = seen.setdefault((dimension, len(index)), [])
            for other, other_index in earlier:
                if not index.equals(other_index) and index.isin(other_index).any():
                    raise _disagreement(other, other_index, path, index, dimension)
            earlier.append((path, index))
    _check_dimension_order({p: x.dims for p, x in values.items() if _is_data_array(x)})


def indexes_of(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The labels along the axes of each value, where it has any."""
    return {path: [index for _, index in _indexes(value)] for path, value in values.items()}


def check_group_tables(indexes: Mapping[str, Sequence[Any]], columns: Iterable[Coding]) -> None:
    """A value with a row for each group of a column must have them in the order of its codes."""
    own_indexes = {
        x: [*indexes.get(x.origin.path, ()), x.origin.index] for x in columns if x.is_used
    }
    for path, index in ((path, x) for path, axes in indexes.items() for x in axes):
        clashes = [
            (column, _first_clash(index, column))
            for column in own_indexes
            if not any(map(index.equals, own_indexes[column])) and _lists_groups(index, column)
        ]
        if clashes and all(row is not None for _, row in clashes):
            column, row = clashes[0]
            assert row is not None
            raise ModelError(
                f"{path!r} seems to have a row for each group of {column.origin.subject}, but its "
                f"row {row} is {index.to_list()[row]!r} where code {row} stands for "
                f"{column.labels[row]!r}. Reindex it by the categories {list(column.labels)!r:.200}"
                ", or pass its to_numpy() if its rows are in the right order as they are."
            )


def _first_clash(index: Any, column: Coding) -> int | None:
    return next((row for row, (a, b) in enumerate(zip(index, column.labels)) if a != b), None)


def _lists_groups(index: Any, column: Coding) -> bool:
    """Other things share a few names with the groups by chance, and many of their numbers."""
    count = len(column.labels)
    if column.is_numeric:
        is_alike = index.name is not None and len(index) == count
        return bool(is_alike and index.is_unique and index.isin(column.labels).all())
    if not (index.nlevels == 1 and index.is_unique):
        return False
    return bool(2 * index.isin(column.labels).sum() > min(len(index), count))


def _is_data_array(value: Any) -> bool:
    return hasattr(type(value), "dims") and not isinstance(value, Mapping)


def _indexes(value: Any) -> Iterator[tuple[Hashable, Any]]:
    if (index := row_labels(value)) is not None:
        yield None, index
    elif _is_data_array(value):
        indexes = getattr(value, "indexes", {})
        yield from ((name, indexes[name]) for name in value.dims if name in indexes)


def _disagreement(first: str, one: Any, second: str, other: Any, dimension: Hashable) -> ModelError:
    pairs = enumerate(zip(one.to_list(), other.to_list()))
    row, (this, that) = next(
        (pair for pair in pairs if pair[1][0] != pair[1][1]), (0, (one, other))
    )
    kind = "indexes" if dimension is None else f"coordinates along {dimension!r}"
    return ModelError(
        f"The {kind} of {first!r} and {second!r} disagree: row {row} is labelled {this!r} in one "
        f"and {that!r} in the other. Whether rows pair by label or by position is ambiguous. Align "
        "them with reindex_like, or pass to_numpy() of each to pair them by position."
    )


def _check_dimension_order(dimensions: Mapping[str, tuple[Hashable, ...]]) -> None:
    for first, one in dimensions.items():
        for second, other in dimensions.items():
            if [x for x in one if x in other] != [x for x in other if x in one]:
                raise ModelError(
                    f"{first!r} has dimensions {one} and {second!r} has {other}. A model pairs "
                    "axes by position, so that is ambiguous. Transpose one to match the other."
                )
