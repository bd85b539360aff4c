"""NumPyro's own distributions, constraints and bijections, behind our interfaces."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as theirs

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, is_traced, namespace
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import Transform
from quincunx.records import record, static
from quincunx.tables.categorical import Categorical


def in_jax(tree: Any) -> Any:
    """Its NumPy arrays as JAX's, which stay concrete even inside a trace."""

    def convert(leaf: Any) -> Any:
        is_numeric = type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"
        return jax.device_put(leaf) if is_numeric else leaf

    with jax.ensure_compile_time_eval():
        return jax.tree.map(convert, tree, is_leaf=lambda x: isinstance(x, Categorical))


@record
class ForeignDistribution(Distribution):
    """Leaves density, checks and draws to NumPyro.

    The original is static, since a user's subclass seldom survives being rebuilt from its leaves.
    """

    original: Any = static()
    support: Constraint

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.original.batch_shape)

    @property
    def event_shape(self) -> Shape:
        return tuple(self.original.event_shape)

    @property
    def family(self) -> str:
        return type(self.original).__name__

    @property
    def can_sample(self) -> bool:
        original = self.original
        while isinstance(original, theirs.TransformedDistribution):
            original = original.base_dist
        return type(original).sample is not theirs.Distribution.sample

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        return value  # Censored and hand-written families score values outside their support.

    def _score(self, value: Numeric) -> Numeric:
        return self._log_density(value)

    def _log_density(self, value: Array) -> Numeric:
        if self.support.is_discrete and (is_traced(value) or not np.any(np.mod(value, 1))):
            value = namespace(value).asarray(value).astype(int)  # It may be used as an index.
        return self.original.log_prob(jnp.asarray(value))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        if not self.can_sample:
            raise ModelError(f"{self.family} cannot be sampled. Give it a sample method.")
        return self.original.expand(batch_shape).sample(key)

    @property
    def _bijection(self) -> Transform:
        if not isinstance(constraints.without_independence(self.support), ForeignConstraint):
            return super()._bijection
        try:
            return _ForeignBijection(theirs.biject_to(self.original.support), self.support)
        except NotImplementedError:
            raise ModelError(
                f"NumPyro has no bijection onto {self.original.support}, the support of "
                f"{self.family}. Wrap the model in handlers.reparam, as for NumPyro's own sampler."
            ) from None


@record
class ForeignConstraint(Constraint):
    original: Any = static()

    @property
    def event_dim(self) -> int:
        return int(self.original.event_dim)

    @property
    def is_discrete(self) -> bool:
        return bool(self.original.is_discrete)

    def check(self, value: Numeric) -> Numeric:
        return self.original(value)

    def describe(self) -> str:
        return f"in {self.original}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.original.feasible_like(value)


@record
class _ForeignBijection(Transform):
    original: Any = static()
    target: Constraint

    @property
    def domain(self) -> Constraint:
        return constraints.independent(constraints.real, self.original.domain.event_dim)

    @property
    def codomain(self) -> Constraint:
        return self.target

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = self.original(x)
        return y, self.original.log_abs_det_jacobian(x, y)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self.original.inv(y)
        return x, -self.original.log_abs_det_jacobian(x, y)

    def forward_shape(self, shape: Shape) -> Shape:
        return tuple(self.original.forward_shape(shape))

    def inverse_shape(self, shape: Shape) -> Shape:
        return tuple(self.original.inverse_shape(shape))
