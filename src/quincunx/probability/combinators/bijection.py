"""The unconstrained space of a latent site whose support was cut or joined."""

import jax.numpy as jnp

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric
from quincunx.probability.combinators.bounds import choose, finite_or, is_finite
from quincunx.probability.combinators.supports import Clipped, Union, has_atoms
from quincunx.probability.constraints import Constraint
from quincunx.probability.transforms import (
    IndependentTransform,
    Transform,
    biject_to,
)
from quincunx.records import record


def bijection_onto(support: Constraint, family: str) -> Transform:
    """Onto everything between the ends of the support, which may have gaps."""
    if has_atoms(support):
        raise ModelError(
            f"A latent {family} cannot be sampled by following gradients, because single values "
            "have probabilities of their own. Observe it with obs=, or sample the underlying "
            "distribution and compute this value from that."
        )
    part = constraints.without_independence(support)
    if not isinstance(part, Clipped | Union):
        return biject_to(support)
    transform = _RangeTransform(*constraints.bounds(part))
    return IndependentTransform(transform, support.event_dim) if support.event_dim else transform


@record
class _RangeTransform(Transform):
    """For each element, the usual bijection for whichever of its bounds are finite."""

    low: Numeric
    high: Numeric

    @property
    def codomain(self) -> Constraint:
        return Clipped(constraints.real, self.low, self.high)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y, log_det = x, jnp.zeros_like(x)
        for applies, part in self._cases():
            image, change = biject_to(part).forward(jnp.where(applies, x, 0.0))
            y, log_det = choose(applies, image, y), choose(applies, change, log_det)
        return y, log_det

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x, log_det = y, jnp.zeros_like(y)
        for applies, part in self._cases():
            source, change = biject_to(part).inverse(jnp.where(applies, y, part.feasible_like(y)))
            x, log_det = choose(applies, source, x), choose(applies, change, log_det)
        return x, log_det

    def _cases(self) -> list[tuple[Numeric, Constraint]]:
        """Where each kind of range applies, with harmless bounds elsewhere."""
        has_low, has_high = is_finite(self.low), is_finite(self.high)
        has_both = has_low & has_high
        both = choose(has_both, self.low, 0.0), choose(has_both, self.high, 1.0)
        return [
            (has_low & ~has_high, constraints.greater_than(finite_or(0.0, self.low))),
            (has_high & ~has_low, constraints.less_than(finite_or(0.0, self.high))),
            (has_both, constraints.interval(*both)),
        ]
