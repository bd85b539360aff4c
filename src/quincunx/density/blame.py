"""Tracing a failure back to the cell of the data that caused it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from quincunx.density.data import Arguments
from quincunx.density.retries import adapting
from quincunx.errors import ModelError, raising_location
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import as_stored, filled, gaps_in
from quincunx.tables.origins import Origin

_Result = TypeVar("_Result")


class GapError(ModelError):
    """A missing value in a column that the model computes with."""


def blaming_gaps(arguments: Arguments, attempt: Callable[[Arguments], _Result]) -> _Result:
    """Run the `attempt`. If it fails, and would not with some gap filled, the error names that."""
    try:
        return adapting(arguments, attempt)
    except Exception as error:
        if isinstance(error, TypeError) and re.search(
            r"dtype.{0,3}object|frames\.Table", str(error)
        ):
            arguments.refuse_text_in_matrices(raising_location(error))
        if (culprit := _culprit(DataGaps(arguments), attempt)) is None:
            raise
        origin, position = culprit
        raise GapError(
            f"Column {origin.path!r} has a missing value"
            f"{origin.cell(position)}, and the model computes with it. Only an observation that "
            "nothing else depends on can be left out. Drop the row, fill the value in, or make it "
            "a latent site."
        ) from error


class DataGaps:
    """The columns of the data that have gaps, by path."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.origins: dict[str, Origin] = {}
        self.masks: dict[str, NDArray[np.bool_]] = {}
        self.columns: dict[str, Any] = {}
        for origin, column in arguments.columns():
            if (gaps := gaps_in(column)) is not None:
                path = origin.path
                self.origins[path], self.masks[path], self.columns[path] = origin, gaps, column

    def keeping(self, kept: Mapping[str, NDArray[np.bool_]]) -> Arguments:
        """The data with all gaps filled but these."""
        columns: dict[str, Any] = {}
        for path, column in self.columns.items():
            values = np.where(
                kept.get(path, False), as_stored(column), filled(column, self.masks[path])
            )
            if isinstance(column, Categorical):
                columns[path] = column.with_codes(values)
            else:
                columns[path] = values
        return self.arguments.replaced(columns)


def _culprit(
    gaps: DataGaps, attempt: Callable[[Arguments], object]
) -> tuple[Origin, tuple[int, ...]] | None:
    """Bisects the rows, and then the cells of one, so that a row's gaps can excuse each other."""

    def fails(kept: Mapping[str, NDArray[np.bool_]]) -> bool:
        try:
            adapting(gaps.keeping(kept), attempt)
        except Exception:
            return True
        return False

    def up_to(row: int) -> dict[str, NDArray[np.bool_]]:
        kept = {path: np.array(mask) for path, mask in gaps.masks.items()}
        for mask in kept.values():
            np.atleast_1d(mask)[row + 1 :] = False
        return kept

    if not gaps.masks or fails({}):
        return None
    rows = np.unique(np.concatenate([np.atleast_1d(x).nonzero()[0] for x in gaps.masks.values()]))
    is_first = len(rows) == 1 or fails(up_to(rows[0]))  # As it usually is.
    found = 0 if is_first else bisect_left(rows[:-1], True, 1, key=lambda row: fails(up_to(row)))
    row = int(rows[found])
    cells = [
        (path, (row, *map(int, rest))[: mask.ndim])
        for path, mask in gaps.masks.items()
        if row < len(np.atleast_1d(mask))
        for rest in np.argwhere(np.atleast_1d(mask)[row])
    ]

    def is_cured_by(count: int) -> bool:
        kept = up_to(row)
        for path, position in cells[: count + 1]:
            kept[path][position] = False
        return not fails(kept)

    path, position = cells[bisect_left(range(len(cells) - 1), True, key=is_cured_by)]
    return gaps.origins[path], position
