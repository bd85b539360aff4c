"""Reasons to distrust a fit, each with its evidence and a remedy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import ConvergenceWarning, warn_user
from quincunx.results.diagnostics import FEWEST_DRAWS
from quincunx.results.divergences import whereabouts
from quincunx.results.mixing import HIGHEST_R_HAT, LEAST_ESS_PER_CHAIN, seems_mixed, worst_mixing
from quincunx.results.nested import LONG_CHAIN, least_ess_wanted, nested_mixing
from quincunx.results.rows import Indices, Rows
from quincunx.variational.importance import HIGHEST_RELIABLE_K

if TYPE_CHECKING:
    from quincunx.results.posterior import Posterior

_LEAST_BFMI = 0.3  # Betancourt (2016).
_FEWEST_DRAWS_FOR_BFMI = 50
_HOPELESS_R_HAT = 1.1  # Past which more draws seldom help a long chain.
_HARMLESS_SHARE_OF_DEEP_TREES = 0.05
_MOST_SITES_NAMED = 8
_MOST_NESTED_SUSPECTS = 8


def warn_of_problems(fit: "Posterior") -> None:
    """End a fit by telling the user, in one warning, why its draws should not be trusted."""
    if _seems_good(fit):
        return
    # Whoever pressed Ctrl-C is not kept waiting for diagnostics.
    if problems := list(_of_the_run(fit)) if fit.interrupted else fit.problems():
        listed = "".join(f"\n- {problem}" for problem in problems)
        warn_user(ConvergenceWarning(f"This fit may not be reliable.{listed}"))


def find_problems(fit: "Posterior") -> Iterator[str]:
    rows = Rows(fit.draws, fit.labels)
    yield from _of_the_run(fit)
    yield from _of_trajectories(fit, rows)
    yield from _of_energies(fit)
    yield from _of_values(fit, rows)
    if fit.superchains:
        yield from _of_superchains(rows, fit.superchains)
    elif fit.is_of_chains:
        yield from _of_mixing(rows)


def _seems_good(fit: "Posterior") -> bool:
    """Every fit pays for this. A few deep trees, or a NaN in a branch not taken, do not count."""
    if any(_of_the_run(fit)):
        return False
    if not fit.is_of_chains:
        return True
    rejected, diverging, deep = (
        int(np.count_nonzero(fit.stats[name])) if name in fit.stats else 0
        for name in ("rejected", "diverging", "reached_max_treedepth")
    )
    rows = Rows(fit.draws, fit.labels)
    if rejected or diverging or deep > _HARMLESS_SHARE_OF_DEEP_TREES * rows.chains * rows.length:
        return False
    if any(_of_energies(fit)):
        return False
    if fit.superchains:
        return not any(_of_superchains(rows, fit.superchains, most=_MOST_NESTED_SUSPECTS))
    return seems_mixed(rows, fit.parameters)


def _of_the_run(fit: "Posterior") -> Iterator[str]:
    if fit.interrupted:
        yield (
            f"The run was interrupted, so it has only the draws that were finished: "
            f"{fit.size[1]:,} in each chain. Run it to the end before you rely on it."
        )
    if fit.pareto_k is not None and not fit.pareto_k <= HIGHEST_RELIABLE_K:
        yield (
            f"Pareto k is {fit.pareto_k:.2f}, and should be at most {HIGHEST_RELIABLE_K}. The "
            "approximation misses part of the posterior, so its estimates may be far off, and its "
            "intervals are probably too narrow. Use qx.mcmc, or take these as a first look only."
        )
    yield from fit.notes


def _of_trajectories(fit: "Posterior", rows: Rows) -> Iterator[str]:
    rejected = np.asarray(fit.stats.get("rejected", False))
    if rejected.any():
        yield (
            f"{_share(rejected)} followed a proposal that had no density, and was rejected. "
            f"{' '.join(fit.rejections)} The draws avoid such points, and may be biased near "
            "them. Give the parameters priors whose supports rule them out."
        )
    if (diverging := fit.stats.get("diverging", np.False_) & ~rejected).any():
        places = whereabouts(rows, fit.parameters, diverging)
        where = (
            f"They happen {_listed(places)}." if places else "No one parameter stands out there."
        )
        yield (
            f"{_share(diverging)} followed a divergence. {where} The sampler could not enter part "
            "of the posterior, so the estimates may be biased. Pass target_accept=0.99, or give "
            "priors that rule that part out. If a scale governs other parameters, write them as "
            "mean + scale * z."
        )
    if np.any(deep := fit.stats.get("reached_max_treedepth", np.False_)):
        yield (
            f"{_share(deep)} stopped at the maximum tree depth. That makes sampling slow, but not "
            "biased. Look for strongly correlated or barely identified parameters, or raise "
            "max_tree_depth."
        )


def _of_energies(fit: "Posterior") -> Iterator[str]:
    energy = fit.stats.get("energy")
    if energy is None or energy.shape[1] < _FEWEST_DRAWS_FOR_BFMI:
        return
    if fit.superchains:  # Of hundreds of chains, some would look bad by chance.
        energy = energy.reshape(1, -1)
    steps, shifted = energy[:, 1:] - energy[:, :-1], energy - energy[:, :1]
    sums = np.vecdot(steps, steps), np.vecdot(shifted, shifted), np.add.reduce(shifted, axis=1)
    lows = [
        jumps / spread
        for jumps, squares, total in zip(*(x.tolist() for x in sums))
        if jumps < _LEAST_BFMI * (spread := squares - total * total / energy.shape[1])
    ]
    if lows:
        where = "all chains together" if fit.superchains else f"{len(lows)} of {len(energy)} chains"
        yield (
            f"E-BFMI is below {_LEAST_BFMI} in {where}, and as low as "
            f"{min(lows):.2g}. The sampler moves slowly between the bulk and the tails, "
            "and may not have reached them. Give heavy-tailed parameters tighter priors, and write "
            "those that a scale governs as mean + scale * z."
        )


def _of_values(fit: "Posterior", rows: Rows) -> Iterator[str]:
    with np.errstate(all="ignore"):
        flags = [~np.isfinite(values.sum(axis=(0, 1))).ravel() for values in fit.draws.values()]
    if (is_bad := np.concatenate([np.zeros(0, bool), *flags])).any():
        yield (
            f"Some draws are NaN or infinite for {_share(is_bad, 'quantities')}, first "
            f"{rows.name(int(np.argmax(is_bad)))}. That is as it should be for a site in a branch "
            "that is not always taken. Otherwise, check how the model computes it."
        )
    draws = fit.draws.values()
    if len(rows) and rows.length >= FEWEST_DRAWS and all((x == x[0, 0]).all() for x in draws):
        yield "Every draw is the same: the sampler never moved. Do not use these results."


def _of_mixing(rows: Rows) -> Iterator[str]:
    if rows.length < FEWEST_DRAWS:
        yield (
            f"Convergence cannot be judged from {rows.length} per chain: R-hat and ESS need at "
            f"least {FEWEST_DRAWS} draws, and hundreds to be reliable."
        )
        return
    mixing = worst_mixing(rows)
    indices, r_hat, ess = mixing.indices, mixing.r_hat, mixing.ess

    def count(flags: NDArray[np.bool_]) -> str:
        at_least = "at least " if len(indices) < len(rows) else ""
        return f"{at_least}{np.count_nonzero(flags):,} of {len(rows):,} quantities"

    is_hopeless = rows.length >= LONG_CHAIN and (r_hat > _HOPELESS_R_HAT).any()
    if mixing.is_unmixed.any():
        worst = np.nanargmax(r_hat)
        causes = "several modes, a funnel, or parameters that the data cannot tell apart"
        yield (
            f"{'The chains' if rows.chains > 1 else 'The parts of the chain'} have not mixed for "
            f"{_sites(rows, indices[mixing.is_unmixed])}, so the estimates are unreliable. R-hat "
            f"is above {HIGHEST_R_HAT} for {count(r_hat > HIGHEST_R_HAT)}, and worst for "
            f"{rows.name(indices[worst])} at {r_hat[worst]:.4g}. "
        ) + (
            f"Look in fit.plot_trace() for {causes}. Tighter priors may help."
            if is_hopeless
            else f"Take more draws, and if that does not help, look for {causes}."
        )
    if mixing.is_imprecise.any():
        worst, least = np.nanargmin(ess), LEAST_ESS_PER_CHAIN * rows.chains
        yield (
            f"Means and intervals are imprecise for {_sites(rows, indices[mixing.is_imprecise])}. "
            f"The effective sample size is below {least:,} for {count(ess < least)}, and lowest "
            f"for {rows.name(indices[worst])} at {int(ess[worst]):,}. Take more draws"
            f"{', once the chains mix' if is_hopeless else ''}."
        )


def _of_superchains(rows: Rows, superchains: int, **limits: int) -> Iterator[str]:
    mixing = nested_mixing(rows, superchains, **limits)
    indices, r_hat, ess = mixing.indices, mixing.r_hat, mixing.ess
    if mixing.is_unmixed.any():
        worst = np.nanargmax(r_hat)
        yield (
            f"The chains have not forgotten their starts for "
            f"{_sites(rows, indices[mixing.is_unmixed])}, so the estimates are unreliable. Nested "
            f"R-hat is above {HIGHEST_R_HAT} by more than chance, and worst for "
            f"{rows.name(indices[worst])} at {r_hat[worst]:.4g}. Give a longer warmup, and if that "
            "does not help, look for several modes, a funnel, or parameters that the data cannot "
            "tell apart."
        )
    if mixing.is_imprecise.any():
        worst = np.nanargmin(ess)
        causes = (
            ", and look for modes that chains cannot leave" if rows.length >= LONG_CHAIN else ""
        )
        yield (
            f"Means and intervals are imprecise for {_sites(rows, indices[mixing.is_imprecise])}. "
            f"The effective sample size is below {least_ess_wanted(rows):,}, and lowest for "
            f"{rows.name(indices[worst])} at {int(ess[worst]):,}. Take more draws{causes}."
        )


def _sites(rows: Rows, indices: Indices) -> str:
    """The sites of these rows, or the row itself where it is the only one of its site."""
    numbers, firsts, counts = np.unique(rows.site_numbers(indices), True, return_counts=True)
    names = [
        rows.name(indices[first]) if count == 1 else rows.sites[number]
        for number, first, count in zip(numbers, firsts, counts)
    ]
    if (rest := len(names) - _MOST_SITES_NAMED) > 1:
        names[_MOST_SITES_NAMED:] = [f"{rest:,} other sites"]
    return _listed(names)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _share(flags: NDArray[Any] | np.bool_, noun: str = "draws") -> str:
    return f"{np.count_nonzero(flags):,} of {flags.size:,} {noun}"
