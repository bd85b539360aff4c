"""Which quantities have mixed worse than chance can explain."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.results.diagnostics import diagnostics
from quincunx.results.rows import Floats, Indices, Rows
from quincunx.results.screen import FEWEST_SCREENED, rough_diagnostics

# The thresholds of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for one quantity.
HIGHEST_R_HAT = 1.01
LEAST_ESS_PER_CHAIN = 100

_R_HAT_NEVER_BY_CHANCE = 1.03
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
        suspicion = _suspicion(rows, indices, rough_diagnostics(rows.by_site))
        indices = _worst(indices, suspicion, _MOST_DIAGNOSED)
    return _mixing(rows, indices)


def seems_mixed(rows: Rows, parameters: Collection[str]) -> bool:
    """A verdict that is cheap enough for every fit: most need no row diagnosed in full."""
    if rows.length < FEWEST_SCREENED or not len(rows):
        return False
    steps = [
        1 if site in parameters else 1 + size // _MOST_DERIVED
        for site, size in zip(rows.sites, rows.sizes)
    ]
    rough = rough_diagnostics([x[:, :, ::step] for x, step in zip(rows.by_site, steps)])
    excess, inverse_ess = np.maximum.reduce(rough).tolist()
    if excess == -np.inf:  # Nothing has moved.
        return False
    least_ess = LEAST_ESS_PER_CHAIN * rows.chains
    if max(_nearness(excess, inverse_ess, HIGHEST_R_HAT, least_ess)) < _SUSPICIOUS:
        return True  # Even by the strictest limits.
    indices = np.concatenate(list(map(np.arange, rows.starts, rows.starts[1:], steps)))
    suspicion = _suspicion(rows, indices, rough)
    if not (is_suspect := suspicion > _SUSPICIOUS).any():
        return True
    mixing = _mixing(rows, _worst(indices[is_suspect], suspicion[is_suspect], _MOST_SUSPECTS))
    return not (mixing.is_unmixed | mixing.is_imprecise).any()


def _mixing(rows: Rows, indices: Indices) -> Mixing:
    r_hat, bulk, tail = rows.map(diagnostics, indices)
    ess, (highest, least) = np.minimum(bulk, tail), _limits(rows, indices)
    return Mixing(indices, r_hat, ess, r_hat > highest, ess < least)


def _suspicion(rows: Rows, indices: Indices, rough: Floats) -> Floats:
    suspicion: Floats = np.maximum(*_nearness(rough[:, 0], rough[:, 1], *_limits(rows, indices)))
    return suspicion


def _nearness(excess: Any, inverse_ess: Any, highest: Any, least: Any) -> tuple[Any, Any]:
    """Of the screen's two estimates to their limits, at which each is one."""
    return excess / (highest**2 - 1), least * inverse_ess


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
