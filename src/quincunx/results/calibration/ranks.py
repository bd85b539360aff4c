"""Where the values that made a data set rank among the draws of its fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import ModelError
from quincunx.results.diagnostics import diagnostics
from quincunx.results.likelihood import pointwise_log_likelihood
from quincunx.results.posterior import Posterior
from quincunx.results.rows import Floats, Rows
from quincunx.wording import quoted

Arrays = Mapping[str, NDArray[Any]]

LOG_LIKELIHOOD = "log likelihood"

_MOST_DRAWS = 1000  # Of all chains. More would add time, and next to no power.
_SPACING = 2.0  # Autocorrelation times between the draws that count.
_ROUNDING = 1e-13
_HUGE = 1e300


class Ranks(NamedTuple):
    """For each scalar of some draws."""

    ranks: Floats  # Uniform on (0, 1), if the truth is distributed as the draws are.
    draws: Floats  # That it was ranked among.
    varies: Floats  # Or else it is a constant, whose rank is only noise.


def ranks_in_fit(
    fit: Posterior, truth: Arrays, generator: np.random.Generator
) -> tuple[dict[str, tuple[int, ...]], Ranks]:
    """The shapes of the sites that both have, and of the log likelihood, and their ranks."""
    _check_sites(fit, truth)
    chains, length = fit.size
    step = max(min(chains * length // _MOST_DRAWS, length), 1)
    # The truth goes in front of each chain, so that the same code gives its log likelihood.
    values = {
        name: np.concatenate([np.broadcast_to(truth[name], x[:, :1].shape), x[:, ::step]], axis=1)
        for name, x in fit.draws.items()
        if name in truth
    }
    assert fit.flat is not None
    if terms := pointwise_log_likelihood(fit.flat, values).values():
        values[LOG_LIKELIHOOD] = np.sum([x.sum(tuple(range(2, x.ndim))) for x in terms], axis=0)
    return {name: x.shape[2:] for name, x in values.items()}, ranks_of(values, generator)


def ranks_of(values: Arrays, generator: np.random.Generator) -> Ranks:
    """Each chain has the truth and then its draws. Noise breaks ties, and fills the gaps."""
    rows = Rows(values, {})
    noise = generator.random(len(rows))
    below, tied, draws, varies = rows.map(_counts, np.arange(len(rows)))
    return Ranks((below + noise * (tied + 1)) / (draws + 1), draws, varies)


def _counts(values: Floats) -> Floats:
    """Of draws that are far enough apart to be independent: below the truth, equal to it, and all.

    `values` has shape (row, chain, 1 + draw). NaN, as in an idle branch, is the least value.
    """
    values = np.nan_to_num(values, nan=-_HUGE).clip(-_HUGE, _HUGE)
    # A simulation and a fit may round a constant, such as a correlation's diagonal, differently.
    varies = np.ptp(values, (1, 2)) > _ROUNDING * np.maximum(np.abs(values).max((1, 2)), 1.0)
    values[~varies] = 0.0
    truth, chains = values[:, 0, :1], np.ascontiguousarray(values[:, :, 1:])
    pooled = chains.reshape(len(chains), -1)
    total = pooled.shape[1]
    effective = np.fmin(diagnostics(chains)[1:].min(axis=0), total)
    count = np.maximum(effective // _SPACING, 1.0)[:, None]
    is_kept = np.diff((np.arange(total + 1) * count) // total) > 0
    below, tied = ((x & is_kept).sum(axis=1) for x in (pooled < truth, pooled == truth))
    return np.stack([below, tied, count[:, 0], varies])


def _check_sites(fit: Posterior, truth: Arrays) -> None:
    assert fit.flat is not None
    if lacking := [name for name in fit.flat.latent_names if name not in truth]:
        raise ModelError(
            f"The model has the latent {quoted(lacking)}, but the simulator has only "
            f"{quoted(truth)}. Add what is lacking to it, with sample or deterministic."
        )
    for name, draws in fit.draws.items():
        if name in truth and truth[name].shape != draws.shape[2:]:
            raise ModelError(
                f"Site {name!r} has shape {draws.shape[2:]} in the fit, but {truth[name].shape} "
                "in the simulation."
            )
