"""Monotone transforms of each element."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, broadcast_up, namespace
from quincunx.probability.constraints import Constraint, nonzero, real
from quincunx.probability.transforms.base import Transform
from quincunx.records import record
from quincunx.special import log1mexp


class _Increasing(Transform):
    @property
    def is_increasing(self) -> Numeric:
        return True


@record
@dataclass(frozen=True, eq=False)
class ExpTransform(_Increasing):
    """`exp(x)`."""

    def __init__(self, domain: Constraint = real) -> None:
        """NumPyro needs `domain` to find a support. Here that follows from the base's."""

    @property
    def codomain(self) -> Constraint:
        return constraints.positive

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return jnp.exp(x), x

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = jnp.log(y)
        return x, -x

    def forward_bound(self, x: Numeric) -> Numeric:
        return namespace(x).exp(x)

    def inverse_bound(self, y: Numeric) -> Numeric:
        return namespace(y).log(y)


@record
class SigmoidTransform(_Increasing):
    """`1 / (1 + exp(-x))`."""

    @property
    def codomain(self) -> Constraint:
        return constraints.unit_interval

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        magnitude = jnp.abs(x)
        return jax.nn.sigmoid(x), -magnitude - 2.0 * jnp.log1p(jnp.exp(-magnitude))

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_y, log_complement = jnp.log(y), jnp.log1p(-y)
        return log_y - log_complement, -log_y - log_complement

    def forward_bound(self, x: Numeric) -> Numeric:
        xp = namespace(x)
        return xp.exp(-xp.logaddexp(0.0, xp.negative(x)))

    def inverse_bound(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        return xp.log(y) - xp.log1p(xp.negative(y))


@record
class SoftplusTransform(_Increasing):
    """`log(1 + exp(x))`."""

    @property
    def codomain(self) -> Constraint:
        return constraints.positive

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return jax.nn.softplus(x), jax.nn.log_sigmoid(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_slope = log1mexp(-y)
        return y + log_slope, -log_slope

    def forward_bound(self, x: Numeric) -> Numeric:
        return namespace(x).logaddexp(0.0, x)

    def inverse_bound(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        return xp.add(y, xp.log(-xp.expm1(xp.negative(y))))


@record
@dataclass(frozen=True, eq=False)
class AffineTransform(Transform):
    """`loc + scale * x`, for a scale of either sign."""

    loc: Numeric
    scale: Numeric
    parameter_constraints: ClassVar[Mapping[str, Constraint]] = {"loc": real, "scale": nonzero}

    def __init__(self, loc: Numeric, scale: Numeric, domain: Constraint = real) -> None:
        """NumPyro needs `domain` to find a support. Here that follows from the base's."""
        vars(self).update(loc=loc, scale=scale)
        self.__post_init__()

    @property
    def codomain(self) -> Constraint:
        return real

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = self.loc + jnp.multiply(self.scale, x)
        return y, broadcast_up(jnp.log(jnp.abs(self.scale)), y.shape)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = jnp.subtract(y, self.loc) / self.scale
        return x, broadcast_up(-jnp.log(jnp.abs(self.scale)), x.shape)

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.loc), np.shape(self.scale))

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)

    def forward_variance(self, variance: Numeric) -> Numeric:
        return jnp.square(self.scale) * variance

    @property
    def is_increasing(self) -> Numeric:
        return namespace(self.scale).greater(self.scale, 0.0)

    def forward_bound(self, x: Numeric) -> Numeric:
        xp = namespace(self, x)
        return xp.add(self.loc, xp.multiply(self.scale, x))

    def inverse_bound(self, y: Numeric) -> Numeric:
        xp = namespace(self, y)
        return xp.divide(xp.subtract(y, self.loc), self.scale)


@record
class PowerTransform(Transform):
    """`x ** exponent` for positive x, and an exponent of either sign."""

    exponent: Numeric
    parameter_constraints: ClassVar[Mapping[str, Constraint]] = {"exponent": nonzero}

    @property
    def domain(self) -> Constraint:
        return constraints.positive

    @property
    def codomain(self) -> Constraint:
        return constraints.positive

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return _power(x, jnp.asarray(self.exponent))

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return _power(y, 1.0 / jnp.asarray(self.exponent))

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.exponent))

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)

    @property
    def is_increasing(self) -> Numeric:
        return namespace(self.exponent).greater(self.exponent, 0.0)

    def forward_bound(self, x: Numeric) -> Numeric:
        return namespace(self, x).power(x, self.exponent)

    def inverse_bound(self, y: Numeric) -> Numeric:
        xp = namespace(self, y)
        return xp.power(y, xp.reciprocal(self.exponent))


def _power(x: Numeric, exponent: Numeric) -> tuple[Numeric, Numeric]:
    return jnp.power(x, exponent), jnp.log(jnp.abs(exponent)) + (exponent - 1.0) * jnp.log(x)
