"""Parts of a flat model's log density, such as that due to its changes of variables."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.density.flat import FlatModel
from quincunx.density.outlines import Outline
from quincunx.density.terms import total
from quincunx.errors import ModelError
from quincunx.recording import Recording
from quincunx.wording import quoted


def compile_log_jacobian(flat: FlatModel, compiler: Callable[..., Any]) -> Any:
    """Its value and gradient, or None if no site is transformed."""
    terms = flat.terms
    if not (wanted := terms.log_jacobians):
        return None
    if labels := [piece.name for piece in terms.behind(wanted) if piece.is_discrete]:
        raise ModelError(
            f"The bounds or the branch of a constrained site depend on {quoted(labels)}, so its "
            "Jacobian cannot be taken out of the sum over that. Pass jacobian=True."
        )
    return compile_terms(flat, wanted, compiler)


def compile_terms(flat: FlatModel, wanted: list[Any], compiler: Callable[..., Any]) -> Any:
    """The value and gradient of a sum of recorded terms, which no discrete site may bear on."""
    terms = flat.terms

    def partial_sum(*values: Array) -> Array:
        unused: dict[str, Any] = {
            name: np.zeros(x.shape, x.dtype) for name, x in terms.pieces.items()
        }
        first, *rest = map(total, terms.replay(unused | flat.named(values), wanted))
        return sum(rest, start=first)

    with jax.enable_x64(True), checks.raising(False):
        outline = Outline(Recording(partial_sum, *flat.types), is_differentiated=True)
        point = jax.ShapeDtypeStruct((flat.dim,), np.float64)
        return compiler(flat.differentiate, point, outline=outline)
