"""Which quantities have mixed worse than chance can explain."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quincunx.results.diagnostics import diagnostics
from quincunx.results.rows import Floats, Indices, Rows
from quincunx.results.screen import FEWEST_SCREENED, rough_diagnostics

# The thresholds of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for one quantity.
HIGHEST_R_HAT = 1.01
LEAST_ESS_PER_CHAIN = 100

_R_HAT_NEVER_BY_CHANCE = 1.05
_HEALTHY_AUTOCORRELATION_TIME = 4.0
_MOST_DIAGNOSED = 256
_MOST_SUSPECTS = 16
_MOST_DERIVED = 8  # Rows of each site that only follows from the parameters.
_SUSPICIOUS = 0.6  # Of the way to a limit, since the screen is rough.


@dataclass(frozen=True)
class Mixing:
    """The diagnostics of some rows, and whether each is beyond its limit."""

    indices: Indices
    r_hat: Floats
    ess: Floats  # The lesser of bulk and tail.
    is_unmixed: NDArray[np.bool_]
    is_imprecise: NDArray[np.bool_]


def worst_mixing(rows: Rows) -> Mixing:
    """Of every row if they are few, or else of those that the screen likes least."""
    indices = np.arange(len(rows))
    if len(rows) > _MOST_DIAGNOSED and rows.length >= FEWEST_SCREENED:
        indices = _worst(indices, _suspicion(rows, indices), _MOST_DIAGNOSED)
    return _mixing(rows, indices)


def seems_mixed(rows: Rows, parameters: Collection[str]) -> bool:
    """A verdict that is cheap enough for every fit: most need no row diagnosed in full."""
    if rows.length < FEWEST_SCREENED:
        return False
    indices = rows.spaced([None if site in parameters else _MOST_DERIVED for site in rows.sites])
    suspicion = _suspicion(rows, indices)
    if np.isnan(suspicion).all():  # Nothing has moved.
        return False
    is_suspect = suspicion > _SUSPICIOUS
    if not is_suspect.any():
        return True
    mixing = _mixing(rows, _worst(indices[is_suspect], suspicion[is_suspect], _MOST_SUSPECTS))
    return not (mixing.is_unmixed | mixing.is_imprecise).any()


def _mixing(rows: Rows, indices: Indices) -> Mixing:
    r_hat, bulk, tail = rows.map(diagnostics, indices)
    ess, (highest, least) = np.minimum(bulk, tail), _limits(rows, indices)
    return Mixing(indices, r_hat, ess, r_hat > highest, ess < least)


def _suspicion(rows: Rows, indices: Indices) -> Floats:
    """One for a row that is roughly at a limit."""
    (r_hat, ess), (highest, least) = rough_diagnostics(rows, indices), _limits(rows, indices)
    return np.maximum((r_hat - 1) / (highest - 1), least / ess)


def _worst(indices: Indices, suspicion: Floats, most: int) -> Indices:
    return np.sort(indices[np.argsort(-suspicion)[:most]])


def _limits(rows: Rows, indices: Indices) -> tuple[Floats, Floats]:
    """The highest R-hat and least ESS that each row may have.

    Both are estimates, so the worst of many looks bad by chance. Squared R-hat less one goes as a
    chi-squared variable, whose tail Laurent and Massart (2000) bound. The allowance for ESS is
    from simulation.
    """
    log_tries, parts = rows.log_tries(indices), max(2 * rows.chains, 4)
    rarity = (log_tries + np.log(10.0)) / (parts - 1)
    excess = _HEALTHY_AUTOCORRELATION_TIME * (1 + 2 * np.sqrt(rarity) + 2 * rarity) - 1
    by_chance = np.sqrt(1 + excess * (parts / (rows.chains * rows.length)))
    highest = np.minimum(np.maximum(by_chance, HIGHEST_R_HAT), _R_HAT_NEVER_BY_CHANCE)
    return highest, LEAST_ESS_PER_CHAIN * rows.chains / (1 + 0.15 * log_tries)
