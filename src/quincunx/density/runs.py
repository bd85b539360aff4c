"""Running a model on its data, with the missing observations left out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quincunx.compiler.jit import jit
from quincunx.density.blame import DataGaps, blaming_gaps
from quincunx.density.data import Arguments
from quincunx.density.gaps.comparisons import check_comparisons
from quincunx.density.gaps.outcomes import Gaps, LeavingOut
from quincunx.density.gaps.probes import points
from quincunx.density.latents import Latent, LatentTrace
from quincunx.density.terms import Terms
from quincunx.density.tracer_errors import explaining_tracer_errors
from quincunx.errors import ModelError, ValidationError
from quincunx.model.site import Site
from quincunx.model.stack import isolated
from quincunx.probability.arrays import Numeric, widening
from quincunx.probability.validation import element, first_index


class Runs:
    """The constructor makes the first run, and a second if gaps were hidden in traced values."""

    terms: Terms
    gaps: Gaps

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self._hidden: Gaps = {}
        self._first = LeavingOut({})
        self.terms = Terms(self._first_run, self._first.gaps)
        if self.terms.hidden_gaps:
            self._hidden = self.terms.hidden_gaps
            self._first = LeavingOut(self._hidden)
            self.terms = Terms(self._first_run)
        self.gaps = self._first.gaps

    @classmethod
    def checked(cls, arguments: Arguments) -> "Runs":
        """With errors that name the cell at fault."""
        runs = blaming_gaps(arguments, cls)
        if runs.gaps and (runs._first.invalid_at or any(x.all() for x in runs.gaps.values())):
            runs._check_gaps_are_the_datas()
        runs._check_comparisons()
        runs._first.values.clear()
        return runs

    def choosing(self, choose: Callable[[Latent], Numeric]) -> dict[str, Site]:
        return self.under(LatentTrace(choose, self.arguments.forgotten))

    def under(self, run: LatentTrace, leaving_out: LeavingOut | None = None) -> dict[str, Site]:
        leaving_out = leaving_out or LeavingOut(self._hidden)
        with isolated(), widening(), explaining_tracer_errors(), run as sites, leaving_out:
            self.arguments.run()
        return sites

    def _first_run(self, choose: Callable[[Latent], Numeric]) -> dict[str, Site]:
        return self.under(LatentTrace(choose, self.arguments.forgotten), self._first)

    def _check_comparisons(self) -> None:
        masks = (x.counted for x in self.terms.observed.values() if x.counted is not None)
        skipped = [*self.gaps.values(), *(~np.asarray(x) for x in masks)]
        check_comparisons(self.arguments, self.terms.recording, skipped, Runs, _at_a_point)

    def _check_gaps_are_the_datas(self) -> None:
        """A NaN that stays when the data are filled is computed, or else from a closure."""
        data = DataGaps(self.arguments)
        complete = Runs(data.keeping({}))
        for name, gaps in self.gaps.items():
            place, left = self.terms.places[name], complete.gaps.get(name)
            if left is None:
                if gaps.size > 1 and gaps.all() and not any(x.all() for x in data.masks.values()):
                    raise ModelError(
                        f"{place}: Every observation is NaN, though no column of the data is. One "
                        "gap spreads to all through a mean or a sum: use np.nanmean and the like."
                    )
                continue
            is_given = np.may_share_memory(
                self._first.values.get(name, ()), complete._first.values.get(name, ())
            )
            if (lines := complete._first.invalid_at) and not is_given:
                raise ValidationError(
                    f"{place}: {element(name, first_index(left))} is NaN, but not because the data "
                    f"are missing: NumPy made NaN out of numbers at {lines[0]}, "
                    "as the log of a negative one does. Correct the data, or mark them as missing "
                    "with NaN."
                )


def _at_a_point(arguments: Arguments) -> Any:
    """The terms of the log density and the sites' values, at one ordinary point."""
    terms = Runs(arguments).terms
    point = dict(zip(terms.pieces, next(points(list(terms.pieces.values())))))
    return jit(lambda x: (terms.replay(x, terms.results.terms), terms.values(x)))(point)
