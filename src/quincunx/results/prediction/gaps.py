"""Rows that lack a predictor as well as their outcome, for which nothing can be predicted."""

from collections.abc import Callable

import numpy as np

from quincunx.density.blame import DataGaps
from quincunx.density.data import Arguments
from quincunx.density.gaps.comparisons import check_comparisons, compared_gaps, in_rows
from quincunx.errors import warn_user
from quincunx.probability.arrays import append_axes
from quincunx.results.prediction.fitted import Draws
from quincunx.results.prediction.simulation import Simulation

_TRIAL_DRAWS = 200  # Enough for a change in a probability to show in the draws.


def leave_unpredictable_rows(
    draws: Draws,
    simulation: Simulation,
    arguments: Arguments,
    run: Callable[[Arguments], Simulation],
    posterior: Draws,
) -> bool:
    """Put NaN where a comparison hid such a gap, and warn of any such rows. Are there any?"""
    recording, data = simulation.recording, DataGaps(arguments)
    if not data.masks:
        return False

    def evaluate(changed: Arguments) -> Draws:
        return run(changed).run(posterior, _TRIAL_DRAWS, np.random.default_rng(0))

    skipped = [*simulation.gaps.values(), *simulation.masked]
    check_comparisons(arguments, recording, skipped, run, evaluate)
    compared = [data.masks[path] for path in compared_gaps(data, data.masks, recording, run)]
    are_any = False
    for name in (name for name in simulation.observed if name in draws):
        if (rows := simulation.gaps.get(name)) is not None:
            for gaps in (in_rows(x, rows) for x in compared):
                hidden = gaps.any(tuple(range(rows.ndim, gaps.ndim)))
                if hidden.any():
                    hidden = append_axes(hidden, draws[name].ndim - 2 - hidden.ndim)
                    draws[name] = np.where(hidden, np.nan, draws[name])
        if count := np.isnan(draws[name][0, 0]).sum():
            are_any = True
            warn_user(
                UserWarning(
                    f"{count:,} of the {draws[name][0, 0].size:,} predictions of {name!r} are NaN, "
                    "since their rows lack a predictor."
                )
            )
    return are_any
