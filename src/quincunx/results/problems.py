"""Reasons to distrust a fit, each with its evidence and a remedy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import ConvergenceWarning, warn_user
from quincunx.results.summary import FEWEST_DRAWS, Summary

if TYPE_CHECKING:
    from quincunx.results.posterior import Posterior

# The thresholds of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
_HIGHEST_R_HAT = 1.01
_LEAST_ESS_PER_CHAIN = 100


def warn_of_problems(fit: "Posterior") -> None:
    """End a fit by telling the user, in one warning, why its draws should not be trusted."""
    if problems := [*fit.notes, *sampler_problems(fit.stats, fit.rejections)]:
        warn_user(ConvergenceWarning("\n".join(problems)))


def convergence_problems(summary: Summary, chains: int, draws: int) -> Iterator[str]:
    not_finite = ~np.isfinite(summary["mean"])
    if draws and not_finite.any():
        yield (
            f"Some draws are NaN or infinite for {_share(not_finite)}, first "
            f"{summary.rows[np.argmax(not_finite)]}. That is as it should be for a site in a "
            "branch that is not always taken. Otherwise, check how the model computes it."
        )
    if draws < FEWEST_DRAWS:
        yield (
            f"Convergence cannot be judged from {draws} per chain: R-hat and ESS need at least "
            f"{FEWEST_DRAWS} draws, and hundreds to be reliable."
        )
        return
    if len(summary) and (summary["sd"] == 0.0).all():
        yield "Every draw is the same: the sampler never moved. Do not use these results."

    at_least = "at least " if summary.is_screened else ""
    unmixed = summary["r_hat"] > _HIGHEST_R_HAT
    if unmixed.any():
        worst = np.nanargmax(summary["r_hat"])
        yield (
            f"R-hat is above {_HIGHEST_R_HAT} for {at_least}{_share(unmixed)}, and worst for "
            f"{summary.rows[worst]} at {summary['r_hat'][worst]:.4g}. "
            f"{'The chains' if chains > 1 else 'The parts of the chain'} disagree, so the "
            "estimates are unreliable. Take more draws, or look for several modes or parameters "
            "that the data cannot tell apart."
        )
    ess, least = np.fmin(summary["ess_bulk"], summary["ess_tail"]), _LEAST_ESS_PER_CHAIN * chains
    if (ess < least).any():
        worst = np.nanargmin(ess)
        yield (
            f"The effective sample size is below {least:,} for {at_least}{_share(ess < least)}, "
            f"and lowest for {summary.rows[worst]} at {int(ess[worst]):,}. Means and intervals are "
            "imprecise. Take more draws."
        )


def sampler_problems(stats: Mapping[str, NDArray[Any]], rejections: Sequence[str]) -> Iterator[str]:
    rejected = np.asarray(stats.get("rejected", False))
    if rejected.any():
        yield (
            f"{_share(rejected, 'draws')} followed a proposal that had no density, and was "
            f"rejected. {' '.join(rejections)} The draws avoid such points, and may be biased near "
            "them. Give the parameters priors whose supports rule them out."
        )
    if (diverging := stats.get("diverging", np.False_) & ~rejected).any():
        yield (
            f"{_share(diverging, 'draws')} followed a divergence. The sampler could not "
            "enter part of the posterior, so the estimates may be biased. Pass target_accept=0.99, "
            "or tighten the priors, especially those of scales."
        )
    if np.any(stats.get("reached_max_treedepth", False)):
        yield (
            f"{_share(stats['reached_max_treedepth'], 'draws')} stopped at the maximum tree depth. "
            "That makes sampling slow, but not biased. Look for strongly correlated or barely "
            "identified parameters."
        )


def _share(flags: NDArray[Any], noun: str = "quantities") -> str:
    return f"{np.count_nonzero(flags):,} of {flags.size:,} {noun}"
