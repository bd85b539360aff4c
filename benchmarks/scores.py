"""Turns one setting's fits into the benchmark's figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.engines import Fit, cores_in_use
from benchmarks.posteriors import POSTERIORS

# In Monte Carlo standard errors. A run makes thousands of comparisons, so the bound is wide.
TOLERANCE = 5.0


@dataclass(frozen=True)
class Score:
    microseconds_per_step: float
    ess_per_second: float | None = None
    mismatch: str | None = None  # How the draws disagree with the reference, if they do.


def score(posterior: str, fits: list[Fit], reference: dict | None) -> Score:
    parameters = POSTERIORS[posterior].parameters
    return Score(
        microseconds_per_step(fits),
        median(_smallest_ess(fit, parameters) / fit.seconds for fit in fits),
        _mismatch(fits, reference) if reference else None,
    )


def microseconds_per_step(fits: list[Fit]) -> float:
    return median(1e6 * fit.seconds * cores_in_use() / fit.steps for fit in fits)


def load_reference(posterior: str, folder: Path) -> dict | None:
    """Each site's reference moments. A plain clone of posteriordb has none."""
    path = folder / "reference" / f"{POSTERIORS[posterior].same_as or posterior}.json"
    return json.loads(path.read_text())["sites"] if path.exists() else None


def _smallest_ess(fit: Fit, parameters: tuple[str, ...]) -> float:
    draws = np.concatenate([_flattened(fit.draws[site]) for site in parameters], axis=-1)
    return float(array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk").min())


def _mismatch(fits: list[Fit], reference: dict) -> str | None:
    for site, moments in reference.items():
        draws = _flattened(np.concatenate([fit.draws[site] for fit in fits]))
        means = draws.mean(axis=(0, 1))
        error = array_stats.mcse(draws, chain_axis=0, draw_axis=1, method="mean")
        distances = np.abs(means - moments["mean"]) / np.hypot(error, moments["mcse_mean"])
        worst = np.argmax(distances)  # A NaN counts as the worst.
        if not distances[worst] <= TOLERANCE:
            return (
                f"{site}[{worst}] has mean {means[worst]:.4g}, not {moments['mean'][worst]:.4g}: "
                f"{distances[worst]:.1f} standard errors away, where the limit is {TOLERANCE:g}."
            )
    return None


def _flattened(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(*draws.shape[:2], -1)
