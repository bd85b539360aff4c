"""Refusing comparisons with NaN, which turn a gap into False and leave no trace of it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.density.blame import DataGaps
from quincunx.density.data import Arguments
from quincunx.density.gaps.probes import HUGE
from quincunx.density.gaps.watches import Watch, calls_in
from quincunx.errors import ModelError, QuincunxError
from quincunx.probability.arrays import append_axes
from quincunx.probability.validation import first_index
from quincunx.recording import Recording
from quincunx.tables.columns import as_stored

Mask = NDArray[np.bool_]

_MOST_TRIALS = 12  # Of the values that the column has in other rows.


def check_comparisons(
    arguments: Arguments,
    recording: Recording,
    skipped: Iterable[Mask],
    run: Callable[[Arguments], object],
    evaluate: Callable[[Arguments], Any],
) -> None:
    """A gap must not vanish in `x > 0`, unless its row is `skipped` or the model knows of it.

    Nor is it refused if what `evaluate` gives, a pytree of arrays, is the same whatever it hides.
    """
    data = DataGaps(arguments)
    counted = dict(data.masks)
    for rows in skipped:
        counted = {path: gaps & ~in_rows(gaps, rows) for path, gaps in counted.items()}
    for path, place in compared_gaps(data, counted, recording, run).items():
        if not _matters(data, path, counted[path], evaluate):
            continue
        cell = data.origins[path].cell(first_index(counted[path]))
        raise ModelError(
            f"Column {path!r} has a missing value{cell}, which the comparison or conversion at "
            f"{place} would pass off as a known one. Drop the row, fill the value in, or deal "
            "with np.isnan of the column in the model."
        )


def compared_gaps(
    data: DataGaps,
    gaps: Mapping[str, Mask],
    recording: Recording,
    run: Callable[[Arguments], object],
) -> dict[str, str]:
    """The line that compares each column with such `gaps`, if the model never tests it for NaN."""
    paths = [x for x in gaps if gaps[x].any() and as_stored(data.columns[x]).dtype.kind == "f"]
    if not paths:
        return {}
    calls, watches = calls_in(recording), {path: Watch() for path in paths}
    for path, watch in watches.items():
        watch.follow(data.masks[path], calls)
    if untested := {path: x for path, x in watches.items() if not x.is_tested}:
        columns = {path: x.over(data.columns[path].astype(float)) for path, x in untested.items()}
        with suppress(AttributeError):  # A watched column lacks its library's methods.
            run(data.arguments.replaced(columns))
    return {path: x.compared_at for path, x in watches.items() if x.compared_at and not x.is_tested}


def _matters(data: DataGaps, path: str, gaps: Mask, evaluate: Callable[[Arguments], Any]) -> bool:
    column = as_stored(data.columns[path])
    present = np.unique(column[~data.masks[path]])
    before = jax.tree.leaves(evaluate(data.arguments))
    for value in (-HUGE, HUGE, 0.0, *present[:: len(present) // _MOST_TRIALS + 1]):
        try:
            with np.errstate(all="ignore"):
                after = evaluate(data.arguments.replaced({path: np.where(gaps, value, column)}))
            pairs = zip(before, jax.tree.leaves(after), strict=True)
            if any(((old != new) & ~np.isnan(old)).any() for old, new in pairs):
                return True
        except (QuincunxError, IndexError, ValueError):  # The value has reached a check or a shape.
            return True
    return False


def in_rows(gaps: Mask, rows: Mask) -> Mask:
    """Those of a column's gaps that are in these rows of a site, if it has the same rows."""
    if not rows.ndim or rows.shape != gaps.shape[: rows.ndim]:
        return np.zeros_like(gaps)
    return np.asarray(gaps & append_axes(rows, gaps.ndim - rows.ndim))
