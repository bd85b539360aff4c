"""Transforms of whole vectors."""

import math
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, append_axes, broadcast_up
from quincunx.probability.constraints import Constraint
from quincunx.probability.transforms.base import Transform
from quincunx.probability.transforms.scalars import SigmoidTransform
from quincunx.probability.triangular import Scale
from quincunx.records import record, static


class _Resizing(Transform):
    """Lengthens each axis of an event by `_growth`."""

    _growth: ClassVar[int] = 0

    def forward_shape(self, shape: Shape) -> Shape:
        return self._resized(shape, self._growth)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._resized(shape, -self._growth)

    def _resized(self, shape: Shape, growth: int) -> Shape:
        batch, event = self._split_event(shape, self.codomain.event_dim)
        return (*batch, *(size + growth for size in event))


@record
class OrderedTransform(_Resizing):
    """The first element, then the logarithms of the gaps."""

    @property
    def codomain(self) -> Constraint:
        return constraints.ordered_vector

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_gaps = x[..., 1:]
        steps = jnp.concatenate([x[..., :1], jnp.exp(log_gaps)], axis=-1)
        return jnp.cumsum(steps, axis=-1), jnp.sum(log_gaps, axis=-1)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_gaps = jnp.log(jnp.diff(y))
        return jnp.concatenate([y[..., :1], log_gaps], axis=-1), -jnp.sum(log_gaps, axis=-1)


@record
class PositiveOrderedTransform(_Resizing):
    """The logarithms of the gaps, the first of them from zero."""

    @property
    def codomain(self) -> Constraint:
        return constraints.positive_ordered_vector

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return jnp.cumsum(jnp.exp(x), axis=-1), jnp.sum(x, axis=-1)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = jnp.log(jnp.diff(y, prepend=0.0))
        return x, -jnp.sum(x, axis=-1)


@record
class ZeroSumTransform(_Resizing):
    """An isometry onto the arrays, one longer along each axis, that sum to zero along each."""

    transform_ndims: int = static(default=1)
    _growth = 1

    @property
    def codomain(self) -> Constraint:
        return constraints.zero_sum(self.transform_ndims)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        for axis in range(-self.transform_ndims, 0):
            # Reflect (x, 0) in the plane that swaps the last coordinate axis with the diagonal.
            root = math.sqrt(x.shape[axis] + 1)
            last = jnp.sum(x, axis, keepdims=True) * (-1.0 / root)
            x = jnp.concatenate([x + last * (1.0 / (root + 1.0)), last], axis)
        return x, self._zeros(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        for axis in range(-self.transform_ndims, 0):
            size = y.shape[axis]
            rest, last = jnp.split(y, [size - 1], axis)
            y = rest - last / (math.sqrt(size) + 1.0)
        return y, self._zeros(y)

    def _zeros(self, events: Array) -> Array:
        return jnp.zeros(events.shape[: -self.transform_ndims], events.dtype)


@record
class SimplexTransform(_Resizing):
    """The softmax of `ZeroSumTransform`.

    Unlike stick-breaking, this gives every component the same geometry. The determinant is that
    of the map onto the first K - 1 components.
    """

    _growth = 1

    @property
    def codomain(self) -> Constraint:
        return constraints.simplex

    def logs(self, x: Numeric) -> Array:
        """Of the components, which may underflow themselves."""
        # Softmax ignores the shift that is common to all, which leaves only the last to compute.
        last = jnp.sum(x, axis=-1, keepdims=True) * (-1.0 / (math.sqrt(x.shape[-1] + 1) + 1.0))
        return jax.nn.log_softmax(jnp.concatenate([x, last], axis=-1))

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_y = self.logs(x)
        return jnp.exp(log_y), jnp.sum(log_y, axis=-1) + 0.5 * math.log(log_y.shape[-1])

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_y = jnp.log(y)
        x, _ = ZeroSumTransform().inverse(log_y - jnp.mean(log_y, axis=-1, keepdims=True))
        return x, -jnp.sum(log_y, axis=-1) - 0.5 * math.log(y.shape[-1])


@record
class StickBreakingTransform(_Resizing):
    """Each component takes a logistic share of what is left. Zeros give the simplex's centre."""

    _growth = 1

    @property
    def codomain(self) -> Constraint:
        return constraints.simplex

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_odds = x - _log_counts_left(x)
        log_left = jnp.cumsum(jax.nn.log_sigmoid(-log_odds), axis=-1)
        log_y = _padded(jax.nn.log_sigmoid(log_odds), 0, 1) + _padded(log_left, 1, 0)
        return jnp.exp(log_y), jnp.sum(log_y, axis=-1)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_y = jnp.log(y)
        log_odds = log_y[..., :-1] - jnp.log(sums_after(y))
        return log_odds + _log_counts_left(log_odds), -jnp.sum(log_y, axis=-1)


@record
class SimplexToOrderedTransform(_Resizing):
    """The cutpoints that give these probabilities to a logistic variable about the anchor."""

    anchor_point: Numeric = 0.0
    parameter_constraints: ClassVar[Mapping[str, Constraint]] = {"anchor_point": constraints.real}
    _growth = -1

    @property
    def domain(self) -> Constraint:
        return constraints.simplex

    @property
    def codomain(self) -> Constraint:
        return constraints.ordered_vector

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_below, log_above = jnp.log(jnp.cumsum(x[..., :-1], axis=-1)), jnp.log(sums_after(x))
        y = (log_below - log_above) + append_axes(self.anchor_point, 1)
        return y, broadcast_up(-jnp.sum(log_below + log_above, axis=-1), y.shape[:-1])

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_odds = jnp.subtract(y, append_axes(self.anchor_point, 1))
        below, log_slopes = SigmoidTransform().forward(log_odds)
        above = jax.nn.sigmoid(-log_odds)
        # Differences of `below`, written so that none cancels.
        inner = below[..., 1:] * above[..., :-1] * -jnp.expm1(-jnp.diff(y))
        x = jnp.concatenate([below[..., :1], inner, above[..., -1:]], axis=-1)
        return x, jnp.sum(log_slopes, axis=-1)

    def _resized(self, shape: Shape, growth: int) -> Shape:
        return np.broadcast_shapes(
            super()._resized(shape, growth), (*np.shape(self.anchor_point), 1)
        )


@record
class LowerCholeskyAffine(Transform):
    """`loc + scale_tril @ x`."""

    loc: Numeric
    scale_tril: Numeric
    parameter_constraints: ClassVar[Mapping[str, Constraint]] = {
        "loc": constraints.real_vector,
        "scale_tril": constraints.lower_cholesky,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = np.shape(self.scale_tril)
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ModelError(f"{self.name}'s scale_tril must be square, but has shape {shape}.")

    @property
    def codomain(self) -> Constraint:
        return constraints.real_vector

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = self.loc + self._scale.colour_vectors(x)
        return y, broadcast_up(self._scale.log_determinant, y.shape[:-1])

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self._scale.whiten_vectors(jnp.subtract(y, self.loc))
        return x, broadcast_up(-self._scale.log_determinant, x.shape[:-1])

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.loc), np.shape(self.scale_tril)[:-1])

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)

    def forward_variance(self, variance: Numeric) -> Numeric:
        # Selecting, since a zero times an infinite variance would be NaN.
        terms = jnp.square(self.scale_tril) * variance[..., None, :]
        return jnp.sum(jnp.where(self.scale_tril != 0.0, terms, 0.0), axis=-1)

    @property
    def _scale(self) -> Scale:
        return Scale(jnp.asarray(self.scale_tril))


def sums_after(x: Numeric) -> Array:
    """For each element but the last, the sum of those after it. Subtracting would cancel."""
    return lax.cumsum(x[..., 1:], axis=x.ndim - 1, reverse=True)


def _log_counts_left(x: Numeric) -> Numeric:
    return np.log(np.arange(x.shape[-1], 0, -1)).astype(x.dtype)


def _padded(x: Array, before: int, after: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])
