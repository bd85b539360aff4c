"""Diagnostics for many short chains in superchains (Margossian and others, arXiv 2110.13017).

Each such chain may be too short to mix, and yet all of them together be right.
"""

from functools import partial

import numpy as np

from quincunx.mcmc.vectorised.superchains import Variances
from quincunx.results.diagnostics import TAILS, diagnostics
from quincunx.results.mixing import HIGHEST_R_HAT, Mixing
from quincunx.results.ranks import normal_scores, quantile
from quincunx.results.rows import Floats, Rows

LEAST_ESS = 400
LONG_CHAIN = 100  # Draws, which are enough to estimate autocorrelations.
_FEW_DRAWS = 2**21  # Of all rows together. Any more are screened before they are ranked.
_SCREENED_DRAWS = 32  # Of each chain.
_HIGHEST_EXCESS = HIGHEST_R_HAT**2 - 1
_LEAST_ESS_PER_LONG_CHAIN = 3  # With less, each chain may be keeping to a mode of its own.


def nested_diagnostics(superchains: int, draws: Floats) -> Floats:
    """Nested R-hat, bulk ESS, tail ESS, and the share of variance that is between sibling chains.

    `draws` has shape (row, chain, draw). R-hat is the worse of the ranks' and the folded ranks'.
    """
    rows, chains, length = draws.shape
    pooled, table = draws.reshape(rows, chains * length), np.full((4, rows), np.nan)
    if not draws.size:
        return table
    spread = np.ptp(pooled, axis=1)
    if not (varies := np.isfinite(spread) & (spread > 0)).all():
        table[:, varies] = nested_diagnostics(superchains, draws[varies])
        return table
    scores, ordered = normal_scores(pooled)
    folded, _ = normal_scores(np.abs(pooled - quantile(ordered, 0.5)[:, None]))
    bulk, outer = (Variances.of(x.reshape(draws.shape), superchains) for x in (scores, folded))
    table[0] = np.sqrt(1.0 + np.fmax(bulk.excess, outer.excess))
    table[3] = np.fmax(bulk.share_of_chains, outer.share_of_chains)
    if length >= LONG_CHAIN:
        table[1:3] = diagnostics(draws)[1:]
    else:
        tails = (draws <= quantile(ordered, share)[:, None, None] for share in TAILS)
        table[1], table[2] = _ess(scores.reshape(draws.shape)), np.minimum(*map(_ess, tails))
    return table


def least_nested_ess(rows: Rows, superchains: int) -> float:
    """The lowest bulk or tail ESS of any scalar that varies, or zero if none has one."""
    sizes = rows.map(partial(nested_diagnostics, superchains), np.arange(len(rows)))[1:3]
    return float(np.nanmin(sizes)) if np.isfinite(sizes).any() else 0.0


def nested_mixing(rows: Rows, superchains: int, most: int = 256) -> Mixing:
    """Of every row if that is quick, or else of the `most` whose plain moments look worst."""
    indices = np.arange(len(rows))
    if len(rows) > most and len(rows) * rows.chains * rows.length > _FEW_DRAWS:
        step = -(-rows.length // _SCREENED_DRAWS)
        thinned = Rows({site: x[:, ::step] for site, x in zip(rows.sites, rows.by_site)}, {})
        unmixed, slow = np.argsort(-thinned.map(partial(_screen, superchains), indices))
        indices = np.union1d(unmixed[: most // 2], slow[: most // 2])
    r_hat, bulk, tail, share = rows.map(partial(nested_diagnostics, superchains), indices)
    by_chance = Variances.by_chance(share, rows.chains, superchains, rows.log_tries(indices))
    is_unmixed = r_hat**2 - 1 > np.maximum(_HIGHEST_EXCESS, by_chance)
    ess = np.minimum(bulk, tail)
    return Mixing(indices, r_hat, ess, is_unmixed, ess < least_ess_wanted(rows))


def least_ess_wanted(rows: Rows) -> int:
    is_long = rows.length >= LONG_CHAIN
    return max(LEAST_ESS, _LEAST_ESS_PER_LONG_CHAIN * rows.chains * is_long)


def _screen(superchains: int, draws: Floats) -> Floats:
    variances = Variances.of(draws, superchains)
    return np.stack([variances.excess, variances.share_of_chains])


def _ess(values: np.ndarray) -> Floats:
    """Independent chains show the error of a mean directly, by how their own means vary."""
    _, chains, length = values.shape
    most = chains * length * np.log10(chains * length)  # As for long chains.
    sizes = chains * values.var(axis=(1, 2), ddof=1) / values.mean(axis=2).var(axis=1, ddof=1)
    return np.asarray(np.where(np.isnan(sizes), chains * length, np.minimum(sizes, most)))
