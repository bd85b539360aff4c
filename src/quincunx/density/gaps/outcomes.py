"""Leaving missing observations out of the likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import user_location
from quincunx.model.shapes import check_value_shape
from quincunx.model.site import Site
from quincunx.model.stack import Handler
from quincunx.model.steps import at_step
from quincunx.probability.arrays import as_numeric, is_traced
from quincunx.probability.marginals import without
from quincunx.probability.validation import errors_at
from quincunx.tables.columns import gaps_in

Gaps = Mapping[str, NDArray[np.bool_]]  # By site: which elements of its value are missing.


class LeavingOut(Handler):
    """Masks each observed site where its value is NaN. The value itself stays as it is.

    A traced value cannot be looked at, so `hidden` says where it will be missing, at every step.
    """

    def __init__(self, hidden: Gaps) -> None:
        super().__init__()
        self._hidden = hidden
        self.gaps = dict(hidden)
        self.values: dict[str, Any] = {}  # Of the sites whose gaps were plain to see.
        self.invalid_at: list[str] = []  # The lines at which NumPy made NaN out of numbers.

    def __enter__(self) -> Any:
        self._watch = np.errstate(
            invalid="call", call=lambda *_: self.invalid_at.append(user_location())
        )
        self._watch.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._watch.__exit__(None, None, None)

    def process(self, site: Site) -> Site:
        if site.kind != "sample" or not site.is_observed or site.distribution is None:
            return site
        with errors_at(site.place):
            site = replace(site, value=as_numeric(site.value, "Its value"))
        assert site.distribution is not None
        if not is_traced(site.value):
            if (missing := gaps_in(np.asarray(site.value))) is None or not _is_float(site.value):
                return site
            everywhere, self.values[site.name] = np.asarray(missing), site.value
            self.gaps[site.name] = np.broadcast_to(missing, site.steps + missing.shape)
        elif site.name in self._hidden:
            everywhere = self._hidden[site.name]
            missing = everywhere
            if site.steps:
                missing = at_step(site, lambda: everywhere, np.shape(site.value), bool)
        else:
            return site
        check_value_shape(site, site.distribution)
        with errors_at(site.place):
            steps = everywhere if is_traced(missing) else None
            return replace(site, distribution=without(site.distribution, missing, site.name, steps))


def _is_float(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f"
