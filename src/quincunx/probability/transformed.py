"""The distribution of a bijection's output."""

from collections.abc import Sequence

from jax import Array

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, append_axes, split_shape, sum_last_axes
from quincunx.probability.constraints import Constraint, independent
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import ComposeTransform, Transform
from quincunx.records import record


@record
class TransformedDistribution(Distribution):
    """Draws of `base_distribution` passed through one transform, or several in order."""

    base_distribution: Distribution
    transforms: Transform | Sequence[Transform]

    def _prepare(self) -> None:
        base = self.base_distribution
        if base.support.is_discrete:
            raise ModelError(
                f"Only continuous distributions can be transformed, not {base.family}."
            )
        if len(base.shape()) < self._transform.event_dim:
            raise ModelError(
                f"The transform acts on vectors, but its {base.family} has shape {base.shape()}."
            )
        source = self._transform.inverse_shape(self.event_shape)
        if source != split_shape(base.shape(), self.event_dim)[1]:
            raise ModelError(
                f"The transform broadcasts a {base.family} of shape {base.shape()} to events of "
                f"shape {self.event_shape}, which is not a bijection. Expand the {base.family}."
            )

    @property
    def support(self) -> Constraint:
        source = independent(self.base_distribution.support, self._moved_axes)
        return self._transform.forward_domain(source)

    @property
    def event_dim(self) -> int:
        return max(self.base_distribution.event_dim, self._transform.event_dim)

    @property
    def batch_shape(self) -> Shape:
        return self._shapes[0]

    @property
    def event_shape(self) -> Shape:
        return self._shapes[1]

    @property
    def can_sample(self) -> bool:
        return self.base_distribution.can_sample

    @property
    def _transform(self) -> Transform:
        if isinstance(self.transforms, Transform):
            return self.transforms
        return ComposeTransform(self.transforms)

    @property
    def _shapes(self) -> tuple[Shape, Shape]:
        shape = self._transform.forward_shape(self.base_distribution.shape())
        return split_shape(shape, self.event_dim)

    @property
    def _moved_axes(self) -> int:
        """How many of the base's batch axes the transform joins into an event."""
        return self.event_dim - self.base_distribution.event_dim

    def _for_parts(self, selected: Numeric) -> Numeric:
        return append_axes(selected, self._moved_axes)

    def _log_density(self, value: Array) -> Numeric:
        source, log_det = self._transform.inverse(value)
        log_density = sum_last_axes(self.base_distribution._score(source), self._moved_axes)
        return log_density + sum_last_axes(log_det, self.event_dim - self._transform.event_dim)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        moved = self._transform.inverse_shape(self.event_shape)[: self._moved_axes]
        return self._transform(self.base_distribution._simulate(key, batch_shape + moved))
