"""Superchains: runs of neighbouring chains that share a start (Margossian and others, 2110.13017).

A superchain's mean is precise even if its chains are short. So these means differ by more than
chance only while the chains remember where they began.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MANY_CHAINS = 64
_FEWEST_MEMBERS = 8
_MOST_SUPERCHAINS = 16


def usual_superchains(chains: int) -> int | None:
    return min(chains // _FEWEST_MEMBERS, _MOST_SUPERCHAINS) if chains >= MANY_CHAINS else None


def membership(chains: int, superchains: int) -> NDArray[np.intp]:
    """Each chain's superchain. Their sizes differ by at most one."""
    return np.arange(chains) * superchains // chains


def superchain_means(values: Floats, superchains: int) -> Floats:
    """Over the chains of each, which are along the last axis."""
    sizes = np.bincount(membership(values.shape[-1], superchains))
    means: Floats = np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=-1) / sizes
    return means


class Variances(NamedTuple):
    of_superchains: Floats  # Of their means.
    of_chains: Floats  # Of their means, within a superchain.
    of_draws: Floats  # Within a chain.

    @staticmethod
    def of(draws: Floats, superchains: int) -> "Variances":
        """From an array of shape (row, chain, draw)."""
        _, chains, length = draws.shape
        means = draws.mean(axis=2)
        centres = superchain_means(means, superchains)
        offsets = means - centres[:, membership(chains, superchains)]
        return Variances(
            centres.var(axis=1, ddof=1),
            np.vecdot(offsets, offsets) / (chains - superchains),
            draws.var(axis=2, ddof=min(length - 1, 1)).mean(axis=1),
        )

    @property
    def excess(self) -> Floats:
        """Nested R-hat squared, less one."""
        return self.of_superchains / (self.of_chains + self.of_draws)

    @property
    def share_of_chains(self) -> Floats:
        """Of the variance within a superchain. It is near one over a chain's ESS."""
        return self.of_chains / (self.of_chains + self.of_draws)

    @staticmethod
    def by_chance(share_of_chains: Floats, chains: int, superchains: int, log_tries: Any) -> Floats:
        """The excess that converged chains reach once in a hundred times so many tries.

        It goes as a chi-squared variable, whose tail Laurent and Massart (2000) bound.
        """
        rarity = (log_tries + math.log(100.0)) / (superchains - 1)
        usual = share_of_chains * superchains / chains
        limit: Floats = usual * (1.0 + 2.0 * np.sqrt(rarity) + 2.0 * rarity)
        return limit
