"""What every transform can do, and the transforms that are made of others."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

import jax.numpy as jnp

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, as_float, sum_last_axes
from quincunx.probability.constraints import Constraint, independent, widen
from quincunx.probability.transforms.images import image
from quincunx.records import record, static

# Takes the transform's name, and a parameter's name, value and constraint. Gives a new value.
ParameterChange = Callable[[str, str, Numeric, Constraint], Numeric]


class Transform(ABC):
    """A bijection from `domain` to `codomain`, whose events may differ in size and in rank.

    Both directions return the result and the log of the absolute Jacobian determinant of that
    direction, one for each event.
    """

    # The fields that a TransformedDistribution checks, and shields from masked entries.
    parameter_constraints: ClassVar[Mapping[str, Constraint]] = {}

    def __post_init__(self) -> None:
        for name in self.parameter_constraints:
            object.__setattr__(self, name, as_float(getattr(self, name), f"{self.name}'s {name}"))

    @property
    def domain(self) -> Constraint:
        """The set that it maps from, by default all real values."""
        return independent(constraints.real, self.codomain.event_dim)

    @property
    @abstractmethod
    def codomain(self) -> Constraint:
        """The set that it maps onto."""

    @abstractmethod
    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        """The transform of `x`, and the log-determinant."""

    @abstractmethod
    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        """The value whose transform is `y`, and that direction's log-determinant."""

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result, given that of the argument."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the argument, given that of the result."""
        return shape

    def forward_domain(self, constraint: Constraint) -> Constraint:
        """The set onto which `constraint`, a part of the domain, is mapped."""
        return image(self, constraint)

    def forward_variance(self, variance: Numeric) -> Numeric:
        """For an affine transform, each element's variance, given those of uncorrelated inputs."""
        raise NotImplementedError(f"There is no formula for the moments after {self.name}.")

    def __call__(self, x: Numeric) -> Numeric:
        return self.forward(jnp.asarray(as_float(x, f"{self.name}'s argument")))[0]

    def log_abs_det_jacobian(self, x: Numeric, y: Numeric, intermediates: None = None) -> Numeric:
        """That of the forward direction, where `y` is the transform of `x`."""
        return self.forward(jnp.asarray(as_float(x, f"{self.name}'s argument")))[1]

    @property
    def inv(self) -> "Transform":
        """The inverse, which is a transform too."""
        return InverseTransform(self)

    @property
    def name(self) -> str:
        """The name that messages use."""
        return type(self).__name__

    @property
    def steps(self) -> tuple["Transform", ...]:
        """The elementary transforms, or inverses of them, that this one applies in order."""
        return (self,)

    def with_parameters(self, change: ParameterChange) -> Self:
        """A copy of a step, with each parameter changed."""
        changes = {
            name: change(self.name, name, getattr(self, name), constraint)
            for name, constraint in self.parameter_constraints.items()
        }
        return dataclasses.replace(self, **changes) if changes else self  # type: ignore[type-var]

    # What a monotone step on scalars adds, so that bounds and tails can follow it

    @property
    def is_increasing(self) -> Numeric | None:
        """Which elements rise, or None if this is not a monotone step."""
        return None

    def forward_bound(self, x: Numeric) -> Numeric:
        """The transform of a point inside the domain, by NumPy if nothing is traced."""
        return self(x)

    def inverse_bound(self, y: Numeric) -> Numeric:
        return self.inv(y)

    def _split_event(self, shape: Shape, event_dim: int) -> tuple[Shape, Shape]:
        if len(shape) < event_dim:
            kind = {1: "vectors", 2: "matrices"}.get(event_dim, f"arrays of {event_dim} axes")
            raise ModelError(f"{self.name} needs {kind}, but is given shape {shape}.")
        return tuple(shape[: len(shape) - event_dim]), tuple(shape[len(shape) - event_dim :])


@record
class IdentityTransform(Transform):
    """Leaves its argument as it is."""

    @property
    def codomain(self) -> Constraint:
        return constraints.real

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return x, jnp.zeros_like(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return y, jnp.zeros_like(y)

    def forward_domain(self, constraint: Constraint) -> Constraint:
        return constraint

    @property
    def steps(self) -> tuple[Transform, ...]:
        return ()


@record
class InverseTransform(Transform):
    """What `inv` returns."""

    base_transform: Transform

    @property
    def domain(self) -> Constraint:
        return self.base_transform.codomain

    @property
    def codomain(self) -> Constraint:
        return self.base_transform.domain

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return self.base_transform.inverse(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return self.base_transform.forward(y)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def forward_domain(self, constraint: Constraint) -> Constraint:
        constraint = widen(constraint, self.domain.event_dim)
        for step in self.steps:
            constraint = image(step, constraint)
        return constraint

    def forward_variance(self, variance: Numeric) -> Numeric:
        if self.is_increasing is None:
            return super().forward_variance(variance)
        return variance / self.base_transform.forward_variance(1.0)

    def log_abs_det_jacobian(self, x: Numeric, y: Numeric, intermediates: None = None) -> Numeric:
        return -self.base_transform.log_abs_det_jacobian(y, x)  # x may have rounded to a bound.

    @property
    def inv(self) -> Transform:
        return self.base_transform

    @property
    def name(self) -> str:
        return f"{self.base_transform.name}.inv"

    @property
    def steps(self) -> tuple[Transform, ...]:
        return tuple(step.inv for step in reversed(self.base_transform.steps))

    def with_parameters(self, change: ParameterChange) -> Self:
        return type(self)(self.base_transform.with_parameters(change))

    @property
    def is_increasing(self) -> Numeric | None:
        return self.base_transform.is_increasing

    def forward_bound(self, x: Numeric) -> Numeric:
        return self.base_transform.inverse_bound(x)

    def inverse_bound(self, y: Numeric) -> Numeric:
        return self.base_transform.forward_bound(y)


@record
class ComposeTransform(Transform):
    """Applies its parts from first to last."""

    parts: Sequence[Transform]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts) or (IdentityTransform(),))
        for part in self.parts:
            if not isinstance(part, Transform):
                raise ModelError(f"A transform, such as ExpTransform(), is needed, not {part!r}.")

    @property
    def domain(self) -> Constraint:
        event_dim = 0  # The least that leaves every later part enough axes.
        for part in reversed(self.parts):
            event_dim = max(event_dim - part.codomain.event_dim, 0) + part.domain.event_dim
        return widen(self.parts[0].domain, event_dim)

    @property
    def codomain(self) -> Constraint:
        return self.forward_domain(self.domain)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_dets = []
        for part, spare_axes in self._with_spare_axes():
            x, log_det = part.forward(x)
            log_dets.append(sum_last_axes(log_det, spare_axes))
        return x, sum(log_dets[1:], start=log_dets[0])

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_dets = []
        for part, spare_axes in reversed(self._with_spare_axes()):
            y, log_det = part.inverse(y)
            log_dets.append(sum_last_axes(log_det, spare_axes))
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

    @property
    def steps(self) -> tuple[Transform, ...]:
        return tuple(step for part in self.parts for step in part.steps)

    def _with_spare_axes(self) -> list[tuple[Transform, int]]:
        return with_spare_axes(self.parts, self.domain.event_dim)


@record
class IndependentTransform(Transform):
    """Another transform, with its log-determinant summed over more trailing axes."""

    base_transform: Transform
    reinterpreted_batch_ndims: int = static()

    @property
    def domain(self) -> Constraint:
        return independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @property
    def codomain(self) -> Constraint:
        return independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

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

    def forward_domain(self, constraint: Constraint) -> Constraint:
        return self.base_transform.forward_domain(widen(constraint, self.domain.event_dim))

    @property
    def steps(self) -> tuple[Transform, ...]:
        return self.base_transform.steps


def with_spare_axes(parts: Sequence[Transform], event_dim: int) -> list[tuple[Transform, int]]:
    """Each part, and how many axes of the events that reach it are beyond those it acts on."""
    paired = []
    for part in parts:
        spare_axes = event_dim - part.domain.event_dim
        paired.append((part, spare_axes))
        event_dim = spare_axes + part.codomain.event_dim
    return paired
