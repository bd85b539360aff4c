"""Bijections, and the choice of one that maps unconstrained space onto a constraint."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, as_float, broadcast_up, sum_last_axes
from quincunx.probability.constraints import Constraint, is_constant
from quincunx.records import record, static


class Transform(ABC):
    """A bijection from `domain` to `codomain`.

    Both directions return the result and the log of the absolute Jacobian determinant of that
    direction, one for each event.
    """

    @property
    def event_dim(self) -> int:
        """How many trailing axes are transformed together."""
        return self.codomain.event_dim

    @property
    def domain(self) -> Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    @property
    @abstractmethod
    def codomain(self) -> Constraint: ...

    @abstractmethod
    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]: ...

    @abstractmethod
    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]: ...

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def forward_domain(self, constraint: Constraint) -> Constraint:
        """The set onto which `constraint` is mapped."""
        if constraints.is_unconstrained(constraint):
            return _widen(self.codomain, constraint.event_dim)
        return Image(_widen(constraint, self.event_dim), self)

    def __call__(self, x: Numeric) -> Numeric:
        return self.forward(x)[0]

    def inv(self, y: Numeric) -> Numeric:
        return self.inverse(y)[0]


@record
class IdentityTransform(Transform):
    @property
    def codomain(self) -> Constraint:
        return constraints.real

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return x, jnp.zeros_like(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return y, jnp.zeros_like(y)


@record
class ExpTransform(Transform):
    @property
    def codomain(self) -> Constraint:
        return constraints.positive

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return jnp.exp(x), x

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = jnp.log(y)
        return x, -x


@record
class AffineTransform(Transform):
    """`loc + scale * x`, for a scale of either sign."""

    loc: Numeric
    scale: Numeric

    def __post_init__(self) -> None:
        object.__setattr__(self, "loc", as_float(self.loc, "AffineTransform's loc"))
        object.__setattr__(self, "scale", as_float(self.scale, "AffineTransform's scale"))

    @property
    def codomain(self) -> Constraint:
        return constraints.real

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = self.loc + jnp.multiply(self.scale, x)
        return y, broadcast_up(jnp.log(jnp.abs(self.scale)), y.shape)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = jnp.subtract(y, self.loc) / self.scale
        return x, broadcast_up(-jnp.log(jnp.abs(self.scale)), x.shape)

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.loc), np.shape(self.scale))


@record
class SigmoidTransform(Transform):
    @property
    def codomain(self) -> Constraint:
        return constraints.unit_interval

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        magnitude = jnp.abs(x)
        return jax.nn.sigmoid(x), -magnitude - 2.0 * jnp.log1p(jnp.exp(-magnitude))

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_y, log_complement = jnp.log(y), jnp.log1p(-y)
        return log_y - log_complement, -log_y - log_complement


@record
class OrderedTransform(Transform):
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
class PositiveOrderedTransform(Transform):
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
class SimplexTransform(Transform):
    """The softmax of an isometry from K - 1 numbers onto the K-vectors that sum to zero.

    Unlike stick-breaking, this gives every component the same geometry. The determinant is that
    of the map onto the first K - 1 components.
    """

    @property
    def codomain(self) -> Constraint:
        return constraints.simplex

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        size = x.shape[-1] + 1
        # Reflect (x, 0) in the plane that swaps the last axis with the diagonal. Softmax ignores
        # the shift that is common to all components, which leaves only the last to compute.
        last = jnp.sum(x, axis=-1, keepdims=True) * (-1.0 / (math.sqrt(size) + 1.0))
        log_y = jax.nn.log_softmax(jnp.concatenate([x, last], axis=-1))
        return jnp.exp(log_y), jnp.sum(log_y, axis=-1) + 0.5 * math.log(size)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        size = y.shape[-1]
        log_y = jnp.log(y)
        centred = log_y - jnp.mean(log_y, axis=-1, keepdims=True)
        x = centred[..., :-1] - centred[..., -1:] / (math.sqrt(size) + 1.0)
        return x, -jnp.sum(log_y, axis=-1) - 0.5 * math.log(size)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


@record
class ComposeTransform(Transform):
    """Applies its parts from first to last."""

    parts: Sequence[Transform]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts) or (IdentityTransform(),))

    @property
    def event_dim(self) -> int:
        return max(part.event_dim for part in self.parts)

    @property
    def codomain(self) -> Constraint:
        return self.forward_domain(self.domain)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_dets = []
        for part in self.parts:
            x, log_det = part.forward(x)
            log_dets.append(sum_last_axes(log_det, self.event_dim - part.event_dim))
        return x, sum(log_dets[1:], start=log_dets[0])

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_dets = []
        for part in reversed(self.parts):
            y, log_det = part.inverse(y)
            log_dets.append(sum_last_axes(log_det, self.event_dim - part.event_dim))
        return y, sum(log_dets[1:], start=log_dets[0])

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def forward_domain(self, constraint: Constraint) -> Constraint:
        for part in self.parts:
            constraint = part.forward_domain(constraint)
        return constraint


@record
class IndependentTransform(Transform):
    """Another transform, with its log-determinant summed over more trailing axes."""

    base_transform: Transform
    reinterpreted_batch_ndims: int = static()

    @property
    def codomain(self) -> Constraint:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y, log_det = self.base_transform.forward(x)
        return y, sum_last_axes(log_det, self.reinterpreted_batch_ndims)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x, log_det = self.base_transform.inverse(y)
        return x, sum_last_axes(log_det, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


@record
class Image(Constraint):
    """The values that a transform gives to the members of another set."""

    source: Constraint
    transform: Transform

    @property
    def event_dim(self) -> int:
        return self.source.event_dim

    def check(self, value: Numeric) -> Numeric:
        reachable = _widen(self.transform.codomain, self.event_dim).check(value)
        return jnp.logical_and(reachable, self.source.check(self.transform.inv(value)))

    def describe(self) -> str:
        return f"{type(self.transform).__name__} of a value that is {self.source.describe()}"

    def feasible_like(self, value: Numeric) -> Numeric:
        like = jnp.zeros(self.transform.inverse_shape(np.shape(value)), jnp.result_type(value))
        return self.transform(like + self.source.feasible_like(like))


def biject_to(constraint: Constraint) -> Transform:
    """A transform from unconstrained space onto the interior of `constraint`."""
    match constraint:
        case constraints.Real():
            return IdentityTransform()
        case constraints.GreaterThan(lower) if is_constant(lower, 0.0):
            return ExpTransform()
        case constraints.GreaterThan(lower):
            return ComposeTransform([ExpTransform(), AffineTransform(lower, 1.0)])
        case constraints.LessThan(upper):
            return ComposeTransform([ExpTransform(), AffineTransform(upper, -1.0)])
        case constraints.Interval(low, high) if is_constant(low, 0.0) and is_constant(high, 1.0):
            return SigmoidTransform()
        case constraints.Interval(low, high):
            return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])
        case constraints.Simplex():
            return SimplexTransform()
        case constraints.OrderedVector(is_positive):
            return PositiveOrderedTransform() if is_positive else OrderedTransform()
        case constraints.Independent(base, axes):
            return IndependentTransform(biject_to(base), axes)
        case Image(source, transform):
            return ComposeTransform([biject_to(source), transform])
    raise ModelError(f"There is no bijection onto the values that are {constraint.describe()}.")


def _widen(constraint: Constraint, event_dim: int) -> Constraint:
    return constraints.independent(constraint, max(event_dim - constraint.event_dim, 0))
