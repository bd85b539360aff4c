"""The result of `calibrate`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.results.calibration.ranks import LOG_LIKELIHOOD, Arrays, Ranks
from quincunx.results.calibration.uniformity import uniformity
from quincunx.results.rows import Floats, Labels, Rows
from quincunx.results.tables import Cells, as_html, as_text

_BINS = 10
_BARS = "▁▂▃▄▅▆▇█"


class Calibration:
    """Where the true values ranked among the draws, and whether that was uniform.

    `ranks` has each site's, and the "log likelihood"'s, with shape (replication, ...), between 0
    and 1. `p_values` has one for each scalar, by its name, adjusted for all that were tested.
    `simulated` has every site's true values, and `seeds` every fit's seed. `failures` and
    `warnings` are those of the fits, by replication. One that failed, or that Ctrl-C stopped, has
    no row in `ranks`.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        found: Sequence[Ranks],
        *,
        labels: Labels,
        level: float,
        simulated: Arrays,
        seeds: Sequence[int],
        failures: Mapping[Any, Exception],
        warnings: Mapping[Any, Sequence[Warning]],
    ) -> None:
        self.level, self.simulated, self.seeds = level, simulated, seeds
        self.failures, self.warnings = failures, warnings
        ranks, self._draws, varies = map(np.stack, zip(*found))
        parts = np.split(ranks, np.cumsum([math.prod(x) for x in shapes.values()])[:-1], axis=1)
        self.ranks: dict[str, NDArray[np.float64]] = {
            name: x.reshape(len(x), *shape) for (name, shape), x in zip(shapes.items(), parts)
        }
        self._ranks, self._tests = ranks, uniformity(ranks)
        self._rows = rows = Rows({name: x[None] for name, x in self.ranks.items()}, labels)
        is_tested = np.asarray(varies.any(axis=0))
        by_site = {site: rows.of_sites([site]) for site in shapes}
        self._tested = {site: x[is_tested[x]] for site, x in by_site.items() if is_tested[x].any()}
        # Bonferroni's bound holds however the scalars depend on each other. Sites share the risk
        # equally, so that a long one does not excuse a scalar beside it.
        self._p_values = np.full(len(rows), np.nan)
        for own in self._tested.values():
            tries = len(self._tests.p_values) * len(self._tested) * len(own)
            self._p_values[own] = np.minimum(tries * self._tests.p_values[:, own].min(axis=0), 1.0)
        named = zip(rows.names(), self._p_values.tolist(), is_tested)
        self.p_values = {name: p for name, p, tested in named if tested}

    @property
    def p_value(self) -> float:
        """Of all ranks together. If the fits are right, it is below any x at most x of the time."""
        return min(self.p_values.values(), default=1.0)

    @property
    def passed(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems()

    def problems(self) -> list[str]:
        """In plain words: each site whose ranks are not uniform at the `level`, and failed fits."""
        problems = []
        for own, worst in zip(self._tested.values(), self._worst):
            if count := int((self._p_values[own] < self.level).sum()):
                others = f" In all, {count:,} of its site's scalars are not." if count > 1 else ""
                problems.append(
                    f"{self._rows.name(worst)} is not calibrated (p = {self._p_values[worst]:.2g}):"
                    f" {self._fault(worst)}.{others}"
                )
        if self.failures:
            number, error = next(iter(self.failures.items()))
            problems.append(
                f"{len(self.failures):,} of the fits failed, and have no ranks. The first was "
                f"replication {number}: {type(error).__name__}: {error}"
            )
        if not self._tested:
            problems.append("Nothing varied by more than rounding, so nothing was tested.")
        return problems

    def __repr__(self) -> str:
        remarks = (textwrap.fill(x, 100, break_on_hyphens=False) for x in self._remarks())
        return "\n\n".join([self._heading(), as_text(self._cells()), *remarks])

    def _repr_html_(self) -> str:
        return as_html(self._cells(), [self._heading()], self._remarks())

    @property
    def _worst(self) -> list[int]:
        """The least uniform scalar of each site."""
        least = self._tests.p_values.min(axis=0)
        return [int(own[np.argmin(least[own])]) for own in self._tested.values()]

    def _fault(self, row: int) -> str:
        bias, error = self._tests.bias[row], self._tests.error[row]
        faults = [
            f"its draws are too {'high' if bias > 0 else 'low'}, by about {abs(bias):.2f} sd",
            f"its draws are too {'narrow' if error > 1 else 'wide'}, since the truth is "
            f"{error:.2f} times as far off as they say",
            "its draws have the wrong shape",
        ]
        return faults[int(np.argmin(self._tests.p_values[:, row]))]

    def _heading(self) -> str:
        return (
            f"{'Passed' if self.passed else 'FAILED'} at level {self.level:.2g}: p = "
            f"{self.p_value:.2g} for {len(self.p_values):,} quantities in {len(self._ranks):,} "
            "replications"
        )

    def _cells(self) -> Cells:
        lines = [
            [
                self._rows.name(row) + (f", worst of {len(own):,}" if len(own) > 1 else ""),
                _histogram(self._ranks[:, row]),
                f"{self._tests.bias[row]:+.2f}",
                f"{self._tests.error[row]:.2f}",
                f"{np.median(self._draws[:, row]):.0f}",
                f"{self._p_values[row]:.2g}",
            ]
            for own, row in zip(self._tested.values(), self._worst)
        ]
        return [["", "ranks", "bias", "error", "draws", "p"], *lines]

    def _remarks(self) -> list[str]:
        remarks = self.problems()
        if constants := [site for site in self.ranks if site not in self._tested]:
            remarks.append(f"Constant, and so not tested: {', '.join(constants)}.")
        if LOG_LIKELIHOOD not in self.ranks:
            remarks.append("The model has no observed site, so only its prior was checked.")
        if unfinished := len(self.seeds) - len(self.failures) - len(self._ranks):
            remarks.append(f"It was interrupted, so {unfinished:,} replications were not fitted.")
        if self.warnings:
            remarks.append(
                f"{len(self.warnings):,} of the fits gave warnings: see .warnings. They are "
                "ranked with the rest."
            )
        return remarks


def _histogram(ranks: Floats) -> str:
    """Uniform ranks reach half way up."""
    heights = np.histogram(ranks, _BINS, (0.0, 1.0))[0] * _BINS / len(ranks)
    steps = np.rint(heights * len(_BARS) / 2).clip(1, len(_BARS)).astype(int)
    return "".join(_BARS[step - 1] for step in steps)
