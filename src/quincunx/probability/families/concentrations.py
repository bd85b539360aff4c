"""What the families that are built on Gamma variables share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx import checks
from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.stretches import SMALL
from quincunx.probability.validation import errors_at
from quincunx.special.elementary import LOG_SQRT_TWO_PI, log1pmx_near_zero, reciprocal
from quincunx.special.log_gamma import stirling_series

# The textbook densities have terms of size a log(a) that cancel. From here on that loses digits,
_LARGE = 32.0
# and from here on it loses enough of them in float64 to be worth a sampler's time.
_LARGE_FOR_SAMPLING = 1e6


class ConcentrationFamily(Distribution):
    """A family whose draws are made of Gamma draws, one for each of its concentrations."""

    # Noted before the parameters become JAX arrays, which hides their values from a trace.
    _noted_range: tuple[float, float] | None = None
    _is_being_fitted = False  # Whether a sampler is scoring its latent values or its data.

    @final
    def sample_log(self, key: Array, sample_shape: Sequence[int] | int = ()) -> Array:
        """The logarithms of the draws that `sample` makes, exact where those underflow."""
        with errors_at():
            return (
                self.validated()._with_arrays()._draw_log(key, self._batch_of_draws(sample_shape))
            )

    @abstractmethod
    def _draw_log(self, key: Array, batch_shape: Shape) -> Array: ...

    @property
    @abstractmethod
    def _concentrations(self) -> tuple[Numeric, ...]: ...

    @property
    def _range(self) -> tuple[float, float] | None:
        """The least and the greatest concentration, if they are known while tracing."""
        if self._noted_range is not None:
            return self._noted_range
        if is_traced(self) or is_traced(concentrations := self._concentrations):
            return None
        values = np.concatenate([np.ravel(np.asarray(a)) for a in concentrations])
        return float(np.fmin.reduce(values, initial=np.inf)), float(
            np.fmax.reduce(values, initial=0)
        )

    @property
    def _has_small(self) -> Numeric:
        """A Python boolean if that is known."""
        if (known := self._range) is not None:
            return known[0] < SMALL
        first, *others = (jnp.any(a < SMALL) for a in self._concentrations)
        return first | others[0] if others else first

    @property
    def _may_cancel(self) -> bool:
        """Whether to use `careful_log_density`, which is too slow to run in a fit just in case."""
        if (known := self._range) is None:
            return not self._is_being_fitted
        return known[1] > (_LARGE_FOR_SAMPLING if self._is_being_fitted else _LARGE)

    def _score(self, value: Numeric) -> Numeric:
        is_site = self._unconstrained is not None or not is_traced(value)
        noted = self._with(_is_being_fitted=is_site and not checks.raising.value)
        return super(ConcentrationFamily, noted)._score(value)

    def _with_arrays(self) -> Self:
        return super()._with_arrays()._with(_noted_range=self._range)


def plain_log_density(a: Array, rate: Array, x: Array, log_x: Array) -> Array:
    """Of Gamma(a, rate)."""
    return (a * jnp.log(rate) - lax.lgamma(a)) + (a - 1.0) * log_x - rate * x


@jax.jit
def careful_log_density(a: Array, rate: Array, x: Array, log_x: Array, gap: Array) -> Array:
    """Of Gamma(a, rate), given also the `gap`, rate * x - a. Large terms cancel on paper."""
    is_large = a > _LARGE
    inverse = reciprocal(jnp.where(is_large, a, _LARGE))
    is_near = is_large & (abs(gap * inverse) < 0.3)  # Further out, little is left to cancel.
    fall = a * log1pmx_near_zero(jnp.where(is_near, gap, 0.0) * inverse)
    peak = -0.5 * jnp.log(inverse) - LOG_SQRT_TWO_PI - stirling_series(inverse)
    return jnp.where(is_near, fall + peak - log_x, plain_log_density(a, rate, x, log_x))
