"""Saying why the sampler rejected some points.

The compiled density only turns a failed check into NaN, which costs the sampler next to nothing.
The reason is found afterwards, by running the model on those points with checks that raise.
"""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from quincunx.compiler.jit import jit
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import CompiledDensity, Vector
from quincunx.errors import ValidationError

_OVERFLOW = "The sum of the sites' log densities overflows."
_ELSEWHERE = "Some row of a process other than the first has no density."


def explain_rejections(
    flat: FlatModel, points: Sequence[Vector], compiled: CompiledDensity
) -> list[str]:
    """One example for each site, or line of the model, at which a point has no density."""
    if not points:
        return []
    # Sharded rows may not fit on one device.
    terms = jit(flat.checked_terms, backend="auto" if compiled.is_sharded else compiled.backend)
    by_place: dict[str, str] = {}
    try:
        with jax.enable_x64(True):
            for point in points:
                reason = _reason(terms, point) or (_ELSEWHERE if flat.other_rows else _OVERFLOW)
                by_place.setdefault(reason.partition(": ")[0], reason)
    except Exception as error:  # The draws are worth more than this note on them.
        return [f"The model could not be run again to find the cause: {error!r}."]
    return list(by_place.values())


def _reason(terms: Callable[[Vector], Mapping[str, float]], point: Vector) -> str:
    try:
        spoilt = {place: term for place, term in terms(point).items() if not np.isfinite(term)}
    except ValidationError as error:
        return str(error)
    reasons = (f"{place}: Its log density is {term}." for place, term in spoilt.items())
    return next(reasons, "")
