"""The base of every distribution, and the wrappers that `expand`, `to_event` and `mask` return."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    as_float,
    as_numeric,
    broadcast_up,
    common_shape,
    is_traced,
    namespace,
    split_shape,
    sum_last_axes,
)
from quincunx.probability.constraints import Constraint
from quincunx.probability.validation import deferring_checks, errors_at, require
from quincunx.records import record, static

_CONSTRAINT = "quincunx.constraint"


def parameter(constraint: Constraint, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a family's parameter: a pytree leaf that is converted, checked and broadcast.

    Parameters whose default is None are alternatives, of which exactly one must be given.
    """
    return dataclasses.field(default=default, metadata={_CONSTRAINT: constraint})


@record
class Distribution(ABC):
    """A batch of independent random events.

    A family declares its parameters and `support`, and implements `_log_density`, `_draw` and
    `_moments`. Those see parameters as JAX arrays of the shapes they were given in, with NaN in
    place of any traced value that is invalid.
    """

    validate_args: bool | None = static(default=None, kw_only=True)

    if TYPE_CHECKING:  # At run time a property would stop subclasses from making this a field.

        @property
        def support(self) -> Constraint: ...

    def __post_init__(self) -> None:
        with errors_at():
            self._prepare()
            if not deferring_checks.get():
                self.validate()

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(*self._parameter_batch_shapes().values())

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def event_dim(self) -> int:
        return len(self.event_shape)

    @property
    def can_sample(self) -> bool:
        return True

    @property
    def family(self) -> str:
        """The name that messages use."""
        return type(self).__name__

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self._guarded()._moments()[0], self.shape())

    @property
    def variance(self) -> Array:
        """Of each element."""
        return jnp.broadcast_to(self._guarded()._moments()[1], self.shape())

    def shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    @final
    def log_prob(self, value: Numeric) -> Array:
        """The log density or log mass of each event, which is -inf outside the support."""
        with errors_at():
            value = self._as_events(value)
            self.validate(value if self.validate_args else None)
        return jnp.asarray(self._score(value))

    @final
    def sample(self, key: Array, sample_shape: Sequence[int] | int = ()) -> Array:
        """Independent draws, of shape `sample_shape + batch_shape + event_shape`."""
        leading = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        with errors_at():
            self.validate()
            return jnp.asarray(self._guarded()._draw(key, leading + self.batch_shape))

    def expand(self, batch_shape: Sequence[int]) -> "Distribution":
        """Independent copies that fill a larger batch."""
        shape = tuple(int(size) for size in batch_shape)
        if shape == self.batch_shape:
            return self
        return ExpandedDistribution(self, shape, validate_args=self.validate_args)

    def expand_by(self, sample_shape: Sequence[int]) -> "Distribution":
        return self.expand((*sample_shape, *self.batch_shape))

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> "Distribution":
        """Treat the last batch axes, by default all of them, as part of one event."""
        count = reinterpreted_batch_ndims
        if count is None:
            count = len(self.batch_shape)
        return Independent(self, count, validate_args=self.validate_args) if count else self

    def mask(self, mask: Numeric) -> "Distribution":
        """Give a log density of zero wherever `mask` is false, whatever the value there."""
        if mask is True:
            return self
        return MaskedDistribution(self, mask, validate_args=self.validate_args)

    def validate(
        self, value: Numeric = None, *, name: str = "value", where: Numeric = True
    ) -> None:
        """Check the concrete parameters, and `value` if given, in the batch entries `where`."""
        if self.validate_args is False:
            return
        self._validate_parameters(where)
        if value is not None:
            subject = f"{self.family}'s observations"
            require(self.support, value, subject=subject, name=name, where=where)

    @abstractmethod
    def _log_density(self, value: Array) -> Numeric:
        """The log density of values that lie in the support."""

    @abstractmethod
    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        """Independent events, in a batch that the parameters broadcast to."""

    def _moments(self) -> tuple[Numeric, Numeric]:
        """The mean and the variance."""
        raise NotImplementedError(f"{self.family} has no formula for its mean and variance.")

    def _prepare(self) -> None:
        """Convert the arguments and check their shapes."""
        declared = _declared_parameters(type(self))
        choices = [field.name for field in declared if field.default is None]
        if choices and sum(getattr(self, name) is not None for name in choices) != 1:
            raise ModelError(f"{self.family} needs exactly one of {', '.join(choices)}.")
        for field in declared:
            value = getattr(self, field.name)
            if value is not None or field.name not in choices:
                converted = as_float(value, f"{self.family}'s {field.name}")
                object.__setattr__(self, field.name, converted)
        shapes = self._parameter_batch_shapes()
        if common_shape(*shapes.values()) is None:
            found = " and ".join(f"{name} has {shape}" for name, shape in shapes.items())
            raise ModelError(f"{self.family}'s parameters have shapes that do not match: {found}.")

    def _parameters(self) -> list[tuple[str, Numeric, Constraint]]:
        return [
            (field.name, getattr(self, field.name), field.metadata[_CONSTRAINT])
            for field in _declared_parameters(type(self))
            if getattr(self, field.name) is not None
        ]

    def _parameter_batch_shapes(self) -> dict[str, Shape]:
        shapes = {}
        for name, value, constraint in self._parameters():
            if np.ndim(value) < constraint.event_dim:
                kind = "vector" if constraint.event_dim == 1 else "matrix"
                raise ModelError(
                    f"{self.family}'s {name} must be a {kind}, but has shape {np.shape(value)}."
                )
            shapes[name] = split_shape(np.shape(value), constraint.event_dim)[0]
        return shapes

    def _validate_parameters(self, where: Numeric) -> None:
        for name, value, constraint in self._parameters():
            require(constraint, value, subject=f"{self.family}'s {name}", name=name, where=where)

    def _as_events(self, value: Numeric) -> Numeric:
        value = as_float(value, f"{self.family}'s value")
        if self.event_shape and np.ndim(value) == 0:
            return namespace(value).broadcast_to(value, self.event_shape)
        batch, event = split_shape(np.shape(value), self.event_dim)
        if event != self.event_shape or common_shape(batch, self.batch_shape) is None:
            raise ModelError(
                f"A value of shape {np.shape(value)} does not fit a {self.family} with batch shape "
                f"{self.batch_shape} and event shape {self.event_shape}."
            )
        return value

    def _score(self, value: Numeric) -> Numeric:
        """`log_prob` without its checks of concrete values."""
        support, guarded = self.support, self._guarded()
        inside = True if constraints.is_unconstrained(support) else support.check(value)
        value = jnp.asarray(value)
        if not is_traced(inside) and np.all(inside):
            # Valid data leave no trace of the check in the compiled program.
            log_density = guarded._log_density(value)
        else:
            log_density = jnp.where(
                inside, guarded._log_density(self._keep(inside, value)), -np.inf
            )
        batch = split_shape(value.shape, self.event_dim)[0]
        return broadcast_up(log_density, np.broadcast_shapes(batch, self.batch_shape))

    def _keep(self, selected: Numeric, value: Numeric) -> Numeric:
        """Swap the other events for harmless ones: an unselected log(0) poisons the gradient."""
        substitute = self.support.feasible_like(value)
        where = namespace(selected, value, substitute).where
        return where(append_axes(selected, self.event_dim), value, substitute)

    def _guarded(self) -> Self:
        """A copy whose parameters are JAX arrays, and NaN where they are traced and invalid."""
        checks = self.validate_args is not False
        changes = {
            name: constraint.guard(value) if checks and is_traced(value) else jnp.asarray(value)
            for name, value, constraint in self._parameters()
        }
        return self._with(**changes)

    def _gated(self, mask: Numeric) -> Self:
        """A copy whose parameters get no gradient from masked entries, not even 0 * NaN."""
        changes = {
            name: jnp.where(
                append_axes(mask, constraint.event_dim), value, jax.lax.stop_gradient(value)
            )
            for name, value, constraint in self._parameters()
            if is_traced(value)
        }
        return self._with(**changes)

    def _with(self, **changes: object) -> Self:
        """Like `dataclasses.replace`, without converting and checking again."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


@functools.cache
def _declared_parameters(family: type[Distribution]) -> tuple[dataclasses.Field[Any], ...]:
    return tuple(field for field in dataclasses.fields(family) if _CONSTRAINT in field.metadata)


@record
class _Wrapper(Distribution):
    """Passes on to `base_dist` whatever a subclass does not change."""

    base_dist: Distribution

    @property
    def support(self) -> Constraint:
        return self.base_dist.support

    @property
    def event_shape(self) -> Shape:
        return self.base_dist.event_shape

    @property
    def can_sample(self) -> bool:
        return self.base_dist.can_sample

    @property
    def family(self) -> str:
        return self.base_dist.family

    def validate(
        self, value: Numeric = None, *, name: str = "value", where: Numeric = True
    ) -> None:
        self.base_dist.validate(value, name=name, where=self._for_base(where))

    def _for_base(self, selected: Numeric) -> Numeric:
        """The entries of the base's batch that count, given those of this batch."""
        return selected

    def _score(self, value: Numeric) -> Numeric:
        return self._log_density(value)  # The base deals with the support.

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.base_dist._guarded()._draw(key, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.base_dist._guarded()._moments()

    def _gated(self, mask: Numeric) -> Self:
        return self._with(base_dist=self.base_dist._gated(self._for_base(mask)))


@record
class ExpandedDistribution(_Wrapper):
    """Widens the batch without broadcasting parameters, so work on a scalar stays scalar."""

    batch_shape: Shape = static(default=())

    def _prepare(self) -> None:
        if common_shape(self.base_dist.batch_shape, self.batch_shape) != self.batch_shape:
            raise ModelError(
                f"A {self.family} with batch shape {self.base_dist.batch_shape} cannot be "
                f"expanded to {self.batch_shape}."
            )

    def _log_density(self, value: Array) -> Numeric:
        return broadcast_up(self.base_dist._score(value), self.batch_shape)


@record
class Independent(_Wrapper):
    """Moves the last batch axes into the event, summing the log density over them."""

    reinterpreted_batch_ndims: int = static()

    def _prepare(self) -> None:
        if not 0 <= self.reinterpreted_batch_ndims <= len(self.base_dist.batch_shape):
            raise ModelError(
                f"A {self.family} with batch shape {self.base_dist.batch_shape} cannot move "
                f"{self.reinterpreted_batch_ndims} axes into its event. Call expand first."
            )

    @property
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def batch_shape(self) -> Shape:
        return split_shape(self.base_dist.batch_shape, self.reinterpreted_batch_ndims)[0]

    @property
    def event_shape(self) -> Shape:
        return self._moved_shape + self.base_dist.event_shape

    @property
    def _moved_shape(self) -> Shape:
        return split_shape(self.base_dist.batch_shape, self.reinterpreted_batch_ndims)[1]

    def _for_base(self, selected: Numeric) -> Numeric:
        return append_axes(selected, self.reinterpreted_batch_ndims)

    def _log_density(self, value: Array) -> Numeric:
        return sum_last_axes(self.base_dist._score(value), self.reinterpreted_batch_ndims)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.base_dist._guarded()._draw(key, batch_shape + self._moved_shape)


@record
class MaskedDistribution(_Wrapper):
    """Scores only the batch entries that `included` selects. Draws are unchanged."""

    included: Numeric

    def _prepare(self) -> None:
        included = as_numeric(self.included, "A mask")
        require(constraints.boolean, included, subject="A mask", name="mask")
        object.__setattr__(self, "included", namespace(included).asarray(included).astype(bool))
        if common_shape(self.included.shape, self.base_dist.batch_shape) is None:
            raise ModelError(
                f"A mask of shape {self.included.shape} does not fit a {self.family} with batch "
                f"shape {self.base_dist.batch_shape}."
            )

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base_dist.batch_shape, np.shape(self.included))

    def _for_base(self, selected: Numeric) -> Numeric:
        return namespace(selected, self.included).logical_and(selected, self.included)

    def _log_density(self, value: Array) -> Numeric:
        value = self._keep(self.included, namespace(value).asarray(value))
        return jnp.where(self.included, self.base_dist._gated(self.included)._score(value), 0.0)
