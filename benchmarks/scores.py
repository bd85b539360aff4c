"""Turns one setting's fits into the benchmark's figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.engines import Fit, cores_in_use
from benchmarks.posteriors import POSTERIORS

# In Monte Carlo standard errors. A run makes thousands of comparisons, so the bound is wide.
TOLERANCE = 5.0

Moments = dict[str, dict[str, list[float]]]  # By site: "mean" and "mcse_mean", flattened.

_AXES = {"chain_axis": 0, "draw_axis": 1}


@dataclass(frozen=True)
class Score:
    ess: float
    ess_per_second: float
    microseconds_per_step: float
    r_hat: float
    divergences: float
    moments: Moments


def score(posterior: str, fits: list[Fit]) -> Score:
    parameters = [_joined(fit, POSTERIORS[posterior].parameters) for fit in fits]
    ess = [float(array_stats.ess(x, **_AXES, method="bulk").min()) for x in parameters]
    return Score(
        ess=median(ess),
        ess_per_second=median(size / fit.seconds for size, fit in zip(ess, fits)),
        microseconds_per_step=median(1e6 * x.seconds * cores_in_use() / x.steps for x in fits),
        r_hat=float(np.max([array_stats.rhat(x, **_AXES) for x in parameters])),
        divergences=mean(fit.divergences for fit in fits),
        moments={site: _moments(fits, site) for site in POSTERIORS[posterior].sites},
    )


def load_reference(posterior: str, folder: Path) -> Moments | None:
    """Each site's reference moments. A plain clone of posteriordb has none."""
    path = folder / "reference" / f"{POSTERIORS[posterior].same_as or posterior}.json"
    return json.loads(path.read_text())["sites"] if path.exists() else None


def mismatch(moments: Moments, reference: Moments) -> str | None:
    """How the means disagree with the reference's, if they do."""
    for site, expected in reference.items():
        found = moments[site]
        errors = np.hypot(found["mcse_mean"], expected["mcse_mean"])
        distances = np.abs(np.subtract(found["mean"], expected["mean"])) / errors
        worst = np.argmax(distances)  # A NaN counts as the worst.
        if not distances[worst] <= TOLERANCE:
            return (
                f"{site}[{worst}] has mean {found['mean'][worst]:.4g}, not "
                f"{expected['mean'][worst]:.4g}: {distances[worst]:.1f} standard errors away, "
                f"where the limit is {TOLERANCE:g}."
            )
    return None


def _moments(fits: list[Fit], site: str) -> dict[str, list[float]]:
    draws = np.concatenate([_joined(fit, (site,)) for fit in fits])
    return {
        "mean": draws.mean(axis=(0, 1)).tolist(),
        "mcse_mean": array_stats.mcse(draws, **_AXES, method="mean").tolist(),
    }


def _joined(fit: Fit, sites: tuple[str, ...]) -> np.ndarray:
    """Of shape (chain, draw, element)."""
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in map(fit.draws.get, sites)], axis=-1)
