"""PyMC's own densities and transforms, behind the interfaces of ours."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx import checks
from quincunx.density.importers.pymc.evaluation import Evaluation
from quincunx.density.importers.pymc.graphs import stabilised
from quincunx.density.importers.pymc.reading import Bijection, Score
from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    broadcast_up,
    namespace,
    split_shape,
)
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import Transform
from quincunx.probability.validation import require
from quincunx.records import record, static

_MOST_REJECTIONS = 100_000


@record
class Scored(Distribution):
    """A random variable that is scored by PyMC's logp, and drawn as its own graph says."""

    score: Score = static()
    scope: Evaluation = static()
    whole_shape: Shape = static()

    @property
    def batch_shape(self) -> Shape:
        return self.whole_shape[: self._batch_rank]

    @property
    def event_shape(self) -> Shape:
        return self.whole_shape[self._batch_rank :]

    @property
    def _batch_rank(self) -> int:
        return int(self.score.log_density.ndim)

    @property
    def family(self) -> str:
        return "PyMC distribution"

    @property
    def can_sample(self) -> bool:
        """A fit does without draws that call Python, which would move all of it to XLA."""
        try:
            draw = jax.make_jaxpr(lambda: self._draw(jax.random.key(0), self.batch_shape))()
        except ModelError:
            return False
        return bool(checks.raising.value) or "pure_callback" not in str(draw)

    @property
    def support(self) -> Constraint:
        """It may be less than this, which the density then says."""
        is_discrete = not self.score.value.dtype.startswith("float")
        elements = constraints.integer if is_discrete else constraints.real
        return constraints.independent(elements, self.event_dim)

    def _score(self, value: Numeric) -> Numeric:
        return self._log_density(value)  # Known data stay known, and so do PyMC's tests of them.

    def _log_density(self, value: Array) -> Numeric:
        return self.scope.given({self.score.value: value})[self.score.log_density]

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        tag = self.score.generator.tag
        if not hasattr(tag, "stabilised"):
            tag.stabilised = stabilised(self.score.generator)

        def draw(key: Array) -> Numeric:
            return self.scope.given({}, key)[tag.stabilised]

        if batch_shape == self.batch_shape:
            return draw(key)
        copies = split_shape(batch_shape, len(self.batch_shape))[0]
        draws = lax.map(draw, jax.random.split(key, int(np.prod(copies))))
        return draws.reshape(batch_shape + self.event_shape)


@record
class PymcTransform(Transform):
    bijection: Bijection = static()
    scope: Evaluation = static()

    @property
    def codomain(self) -> Constraint:
        return _Reach(self)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        scope = self.scope.given({self.bijection.free: x})
        return scope[self.bijection.constrained], scope[self.bijection.log_jacobian]

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self.unconstrained(y)
        return x, -self.forward(x)[1]

    def unconstrained(self, y: Numeric) -> Numeric:
        return self.scope.given({self.bijection.value: y})[self.bijection.unconstrained]

    def inverse_shape(self, shape: Shape) -> Shape:
        return np.shape(self.unconstrained(np.ones(shape)))


@record
class _Reach(Constraint):
    """The values that a transform can give."""

    transform: PymcTransform

    @property
    def event_dim(self) -> int:
        bijection = self.transform.bijection
        return int(bijection.value.ndim - bijection.log_jacobian.ndim)

    def check(self, value: Numeric) -> Numeric:
        x = self.transform.unconstrained(value)
        rank = np.ndim(value) - self.event_dim
        return namespace(x).isfinite(x).all(tuple(range(rank, np.ndim(x))))

    def describe(self) -> str:
        return "within the range of its transform"

    def feasible_like(self, value: Numeric) -> Numeric:
        zeros = np.zeros(self.transform.inverse_shape(np.shape(value)))
        return lax.stop_gradient(self.transform.forward(zeros)[0])


@record
class Confined(Distribution):
    """A free variable that takes only the values that its transform can give.

    As in PyMC its density is not scaled up to make up for the rest. So where the part that is
    left out depends on other variables, no forward draw follows the model's prior.
    """

    base_dist: Distribution
    transform: PymcTransform
    _always_scores_parts = True

    @property
    def batch_shape(self) -> Shape:
        return split_shape(self.base_dist.shape(), self._event_rank)[0]

    @property
    def event_shape(self) -> Shape:
        return split_shape(self.base_dist.shape(), self._event_rank)[1]

    @property
    def _event_rank(self) -> int:
        return max(self.base_dist.event_dim, self.support.event_dim)

    @property
    def support(self) -> Constraint:
        return self.transform.codomain

    @property
    def family(self) -> str:
        return self.base_dist.family

    @property
    def can_sample(self) -> bool:
        return self.transform.bijection.cuts_fixed_share and self.base_dist.can_sample

    @property
    def _bijection(self) -> Transform:
        return self.transform

    def _score(self, value: Numeric) -> Numeric:
        return self._log_density(value)

    def _log_density(self, value: Array) -> Numeric:
        terms = broadcast_up(self.base_dist._score(value), self.base_dist.batch_shape)
        return jnp.sum(terms, tuple(range(self.base_dist.event_dim - self.event_dim, 0)))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        if not self.transform.bijection.cuts_fixed_share:
            raise ModelError(
                "Its transform leaves out part of its distribution, and how much depends on other "
                "variables, so it cannot be drawn from its prior. Draw with mcmc instead."
            )
        propose = partial(self._proposal, batch_shape=batch_shape)
        if not self.transform.bijection.narrows_support:
            return propose(key)

        def retry(state: Any) -> Any:
            attempt, value, _ = state
            inside = append_axes(self.support.check(value), self.support.event_dim)
            value = jnp.where(inside, value, propose(jax.random.fold_in(key, attempt)))
            return attempt + 1, value, jnp.all(self.support.check(value))

        start = 0, jnp.full(batch_shape + self.event_shape, np.nan), False
        _, value, _ = lax.while_loop(lambda x: (x[0] < _MOST_REJECTIONS) & ~x[2], retry, start)
        subject = f"One of {_MOST_REJECTIONS:,} draws from its distribution"
        return require(self.support, value, subject=subject, name="the last")

    def _proposal(self, key: Array, batch_shape: Shape) -> Numeric:
        shape = split_shape(batch_shape + self.event_shape, self.base_dist.event_dim)[0]
        value, order = self.base_dist._simulate(key, shape), self.transform.bijection.order
        return jnp.sort(value)[..., ::order] if order else value
