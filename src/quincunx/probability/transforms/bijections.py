"""The transform from unconstrained space onto each constraint."""

import jax.numpy as jnp
import numpy as np

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, is_constant
from quincunx.probability.constraints.scalars import Circular
from quincunx.probability.transforms.base import (
    ComposeTransform,
    IdentityTransform,
    IndependentTransform,
    Transform,
)
from quincunx.probability.transforms.images import Image
from quincunx.probability.transforms.matrices import (
    CholeskyTransform,
    CorrCholeskyTransform,
    CorrMatrixCholeskyTransform,
    GramTransform,
    LowerCholeskyTransform,
)
from quincunx.probability.transforms.ring import RingTransform
from quincunx.probability.transforms.scalars import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
)
from quincunx.probability.transforms.vectors import (
    OrderedTransform,
    PositiveOrderedTransform,
    SimplexTransform,
    ZeroSumTransform,
)
from quincunx.records import record


def sampling_transform(support: Constraint) -> Transform:
    """From where a latent site is sampled: `biject_to`, unless that would cut a circle."""
    if isinstance(constraints.without_independence(support), Circular):
        return IndependentTransform(RingTransform(), support.event_dim)
    return biject_to(support)


def biject_to(constraint: Constraint) -> Transform:
    """A transform from unconstrained space onto the interior of `constraint`."""
    match constraint:
        case constraints.Real():
            return IdentityTransform()
        case constraints.SoftplusPositive():
            return SoftplusTransform()
        case constraints.GreaterThan(lower) if is_constant(lower, 0.0):
            return ExpTransform()
        case constraints.GreaterThan(lower):
            return ComposeTransform([ExpTransform(), AffineTransform(lower, 1.0)])
        case constraints.LessThan(upper):
            return ComposeTransform([ExpTransform(), AffineTransform(upper, -1.0)])
        case constraints.ExtendedInterval():
            return _ExtendedIntervalTransform(constraint)
        case constraints.Interval(low, high) if is_constant(low, 0.0) and is_constant(high, 1.0):
            return SigmoidTransform()
        case constraints.Interval(low, high):
            return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])
        case constraints.Simplex():
            return SimplexTransform()
        case constraints.OrderedVector(is_positive):
            return PositiveOrderedTransform() if is_positive else OrderedTransform()
        case constraints.ZeroSum(axes):
            return ZeroSumTransform(axes)
        case constraints.LowerCholesky():
            return LowerCholeskyTransform()
        case constraints.CorrCholesky():
            return CorrCholeskyTransform()
        case constraints.PositiveDefinite():
            return GramTransform(LowerCholeskyTransform(), CholeskyTransform())
        case constraints.CorrMatrix():
            return GramTransform(CorrCholeskyTransform(), CorrMatrixCholeskyTransform())
        case constraints.Independent(base, axes):
            return IndependentTransform(biject_to(base), axes)
        case Image(source, transform):
            return ComposeTransform([biject_to(source), transform])
    raise ModelError(f"There is no bijection onto the values that are {constraint.describe()}.")


@record
class _ExtendedIntervalTransform(Transform):
    """For each element, the bijection that suits whichever of its bounds are finite."""

    target: constraints.ExtendedInterval

    @property
    def codomain(self) -> Constraint:
        return self.target

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y, log_det = x, jnp.zeros_like(x)
        for applies, transform in self._cases():
            other, other_log_det = transform.forward(jnp.where(applies, x, 0.0))
            y, log_det = jnp.where(applies, other, y), jnp.where(applies, other_log_det, log_det)
        return y, log_det

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x, log_det = y, jnp.zeros_like(y)
        for applies, transform in self._cases():
            other, other_log_det = transform.inverse(jnp.where(applies, y, transform(0.0)))
            x, log_det = jnp.where(applies, other, x), jnp.where(applies, other_log_det, log_det)
        return x, log_det

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, *map(np.shape, constraints.bounds(self.target)))

    def _cases(self) -> list[tuple[Numeric, Transform]]:
        """Where each applies, with harmless bounds elsewhere. The rest are unbounded."""
        lower, upper = constraints.bounds(self.target)
        has_lower, has_upper = ~jnp.isinf(lower), ~jnp.isinf(upper)
        above, below, both = has_lower & ~has_upper, has_upper & ~has_lower, has_lower & has_upper
        inside = constraints.Interval(jnp.where(both, lower, 0.0), jnp.where(both, upper, 1.0))
        return [
            (above, biject_to(constraints.GreaterThan(jnp.where(above, lower, 0.0)))),
            (below, biject_to(constraints.LessThan(jnp.where(below, upper, 0.0)))),
            (both, biject_to(inside)),
        ]
