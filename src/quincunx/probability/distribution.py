"""The base of every distribution."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    as_float,
    broadcast_up,
    common_shape,
    gated,
    is_traced,
    namespace,
    split_shape,
)
from quincunx.probability.constraints import Constraint
from quincunx.probability.quantiles import search_quantile
from quincunx.probability.transforms import Transform
from quincunx.probability.transforms.bijections import sampling_transform
from quincunx.probability.validation import deferring_checks, errors_at, faults_in, require
from quincunx.records import record, static

_CONSTRAINT = "quincunx.constraint"
_IS_LOGGED = "quincunx.is_logged"


def parameter(
    constraint: Constraint, *, default: Any = dataclasses.MISSING, is_logged: bool = False
) -> Any:
    """Declare a family's parameter: a pytree leaf that is converted, checked and broadcast.

    Parameters whose default is None are alternatives, of which exactly one must be given.
    `is_logged` says that the density always takes this one's logarithm, so that an invalid value
    spoils it without help, and a sampler need not spend time on a check.
    """
    metadata = {_CONSTRAINT: constraint, _IS_LOGGED: is_logged}
    return dataclasses.field(default=default, metadata=metadata)


@record
class Distribution(ABC):
    """A batch of independent random events.

    A family declares its parameters and `support`, and implements the hooks `_log_density`,
    `_draw` and `_moments`, and if scalar `_log_tails` and perhaps `_quantile`. Those see parameters
    as JAX arrays of the shapes they were given in. A distribution that is made of others holds
    them in fields, and calls their `_score`, `_simulate`, `_mean_and_variance`, `_tails` and
    `_invert`, which accept any value and check nothing.
    """

    validate_args: bool | None = static(default=None, kw_only=True)

    _always_scores_parts = False  # Whether its density always includes its parts' densities.

    # Not fields: a copy that JAX rebuilds from leaves loses them.
    _is_validated = False
    _faults: ClassVar[tuple[Array, ...]] = ()  # Where its checks on traced parameters failed.
    _unconstrained = None  # Of a latent site: what `_bijection` turned into its value.

    if TYPE_CHECKING:  # At run time a property would stop subclasses from making this a field.

        @property
        def support(self) -> Constraint: ...

    def __post_init__(self) -> None:
        with errors_at():
            self._prepare()
            if not deferring_checks.get():
                vars(self).update(vars(self.validated()))

    @property
    def batch_shape(self) -> Shape:
        """The axes along which events are independent."""
        return np.broadcast_shapes(*self._parameter_batch_shapes().values())

    @property
    def event_shape(self) -> Shape:
        """The shape of one event, which has one log density."""
        return ()

    @property
    def event_dim(self) -> int:
        """The number of axes in one event."""
        return len(self.event_shape)

    @property
    def can_sample(self) -> bool:
        """False for one that has a density but no draws, such as `ImproperUniform`."""
        return True

    @property
    def family(self) -> str:
        """The name that messages use."""
        return type(self).__name__

    @property
    def mean(self) -> Array:
        """Of each element."""
        return self._checked_moments()[0]

    @property
    def variance(self) -> Array:
        """Of each element."""
        return self._checked_moments()[1]

    def shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        """The shape of `sample`'s result."""
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    @final
    def log_prob(self, value: Numeric) -> Array:
        """The log density or log mass of each event, which is -inf outside the support."""
        with errors_at():
            # On the real line no value is left unscored, so a NaN parameter always shows.
            is_always_scored = constraints.is_unconstrained(self.support)
            value, valid = self._as_events(value), self.validated(for_density=is_always_scored)
            if self.validate_args:
                value = valid.observable(value)
        return valid._spoilt(valid._score(value))

    @final
    def cdf(self, value: Numeric) -> Array:
        """The probability of at most `value`."""
        return jnp.exp(self.log_cdf(value))

    @final
    def log_cdf(self, value: Numeric) -> Array:
        """The log probability of at most `value`."""
        return self._checked_tails(value)[0]

    @final
    def log_sf(self, value: Numeric) -> Array:
        """The log probability of more than `value`."""
        return self._checked_tails(value)[1]

    @final
    def icdf(self, q: Numeric) -> Array:
        """The least value whose `cdf` is at least `q`. It is a float even for counts."""
        with errors_at():
            q, valid = self._as_scalars(q), self.validated()
            if self.validate_args is not False:
                q = require(constraints.unit_interval, q, subject="A probability", name="q")
        inner = jnp.where((q == 0.0) | (q == 1.0), 0.5, q)
        if valid.support.is_discrete:  # A `cdf` near 1 may have been rounded up past its step.
            inner = jnp.where(inner > 0.5, inner - np.finfo(inner.dtype).epsneg, inner)
        low, high = constraints.bounds(valid.support)
        quantile = valid._invert(jnp.log(inner), jnp.log1p(-inner))
        return valid._spoilt(jnp.where(q == 0.0, low, jnp.where(q == 1.0, high, quantile)))

    @final
    def sample(self, key: Array, sample_shape: Sequence[int] | int = ()) -> Array:
        """Independent draws, of shape `sample_shape + batch_shape + event_shape`."""
        with errors_at():
            return jnp.asarray(self.validated()._simulate(key, self._batch_of_draws(sample_shape)))

    def expand(self, batch_shape: Sequence[int]) -> "Distribution":
        """Independent copies that fill a larger batch."""
        from quincunx.probability import wrappers

        shape = tuple(int(size) for size in batch_shape)
        if shape == self.batch_shape:
            return self
        return wrappers.ExpandedDistribution(self, shape, validate_args=self.validate_args)

    def expand_by(self, sample_shape: Sequence[int]) -> "Distribution":
        """Independent copies along new leading batch axes."""
        return self.expand((*sample_shape, *self.batch_shape))

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> "Distribution":
        """Treat the last batch axes, by default all of them, as part of one event."""
        from quincunx.probability import wrappers

        count = reinterpreted_batch_ndims
        if count is None:
            count = len(self.batch_shape)
        return (
            wrappers.Independent(self, count, validate_args=self.validate_args) if count else self
        )

    def mask(self, mask: Numeric) -> "Distribution":
        """Give a log density of zero wherever `mask` is false, whatever the value there."""
        from quincunx.probability import wrappers

        if mask is True:
            return self
        return wrappers.MaskedDistribution(self, mask, validate_args=self.validate_args)

    def validated(self, where: Numeric = True, *, for_density: bool = False) -> Self:
        """A copy whose parameters have been through `require`, in the batch entries `where`.

        `for_density` promises that only its log density is wanted, and that a fit would notice an
        invalid parameter there without further help.
        """
        if self.validate_args is False or self._is_validated:
            return self
        inner, scores_parts = self._for_parts(where), for_density and self._always_scores_parts
        valid = self._with_parts(lambda part: part.validated(inner, for_density=scores_parts))
        is_plain_site = for_density and not (checks.raising.value or self._parts)
        faults: list[Array] = []
        for name, constraint, is_logged in self._requirements():
            value, subject = vars(valid)[name], f"{self.family}'s {name}"
            if not (is_plain_site and is_logged and is_traced(value)):
                checked = require(constraint, value, subject=subject, name=name, where=where)
                valid = valid._with(**{name: checked})
                faults += [] if is_plain_site else faults_in(checked, value, constraint, where)
        return valid._with(_is_validated=True, _faults=tuple(faults))

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        """`value`, once it is known to lie in the support in the batch entries `where`."""
        is_left_to_the_density = is_traced(self.support, value) and not checks.raising.value
        if self.validate_args is False or is_left_to_the_density:
            return value
        subject = f"{self.family}'s observations"
        return require(self.support, value, subject=subject, name=name, where=where)

    # What a family implements

    @abstractmethod
    def _log_density(self, value: Array) -> Numeric:
        """The log density of values that lie in the support."""

    @abstractmethod
    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        """Independent events, in a batch that the parameters broadcast to."""

    def _moments(self) -> tuple[Numeric, Numeric]:
        """The mean and the variance."""
        raise NotImplementedError(f"{self.family} has no formula for its mean and variance.")

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        """log P(X <= value) and log P(X > value), for a member of the support short of its ends.

        A discrete family also gets its lowest value.
        """
        raise NotImplementedError(f"{self.family} has no formula for its CDF.")

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        """The inverse of `_log_tails`. Both are finite, and the lesser is the more accurate."""
        return search_quantile(self, log_cdf, log_sf)

    @property
    def _bijection(self) -> Transform:
        """From the space in which a latent site is sampled."""
        return sampling_transform(self.support)

    def _log_density_from_unconstrained(self, x: Array) -> Numeric | None:
        """`_log_density(_bijection(x))`, for a family in which rounding that value would matter."""
        return None

    def _relations(self) -> Iterable[tuple[str, Constraint]]:
        """Further constraints on parameters, by name, which depend on the other parameters."""
        return ()

    def _for_parts(self, selected: Numeric) -> Numeric:
        """Which batch entries of the distributions in its fields count, given those of its own."""
        return selected

    def _prepare(self) -> None:
        """Convert the arguments and check their shapes."""
        declared = _declared_parameters(type(self))
        choices = [field.name for field in declared if field.default is None]
        if choices and sum(vars(self)[name] is not None for name in choices) != 1:
            raise ModelError(f"{self.family} needs exactly one of {', '.join(choices)}.")
        for field in declared:
            value = vars(self)[field.name]
            if value is not None or field.name not in choices:
                converted = as_float(value, f"{self.family}'s {field.name}")
                object.__setattr__(self, field.name, converted)
        shapes = self._parameter_batch_shapes()
        if common_shape(*shapes.values()) is None:
            found = " and ".join(f"{name} has {shape}" for name, shape in shapes.items())
            raise ModelError(f"{self.family}'s parameters have shapes that do not match: {found}.")

    # Parameters and values

    def _parameters(self) -> list[tuple[str, Numeric, Constraint]]:
        return [
            (field.name, vars(self)[field.name], field.metadata[_CONSTRAINT])
            for field in _declared_parameters(type(self))
            if vars(self)[field.name] is not None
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

    def _requirements(self) -> Iterator[tuple[str, Constraint, bool]]:
        logged = {x.name for x in _declared_parameters(type(self)) if x.metadata[_IS_LOGGED]}
        yield from ((name, allowed, name in logged) for name, _, allowed in self._parameters())
        yield from ((name, allowed, False) for name, allowed in self._relations())

    def _batch_of_draws(self, sample_shape: Sequence[int] | int) -> Shape:
        return (*np.atleast_1d(sample_shape).tolist(), *self.batch_shape)

    def _checked_tails(self, value: Numeric) -> tuple[Array, Array]:
        with errors_at():
            valid = self.validated()
            lower, upper = valid._tails(self._as_scalars(value))
        return valid._spoilt(lower), valid._spoilt(upper)

    def _checked_moments(self) -> list[Array]:
        with errors_at():
            valid = self.validated()
        return [
            valid._spoilt(jnp.broadcast_to(x, self.shape())) for x in valid._mean_and_variance()
        ]

    def _spoilt(self, value: Numeric) -> Array:
        """NaN if a check has failed. A NaN parameter is not enough: a `where` may not select it."""
        result = jnp.asarray(value)
        for fault in self._all_faults():
            fits = common_shape(np.shape(fault), result.shape) == result.shape
            result += jnp.where(fault if fits else jnp.any(fault), np.nan, -0.0)
        return result

    def _all_faults(self) -> list[Array]:
        return [*self._faults, *(fault for part in self._parts for fault in part._all_faults())]

    @property
    def _parts(self) -> list["Distribution"]:
        fields = (x if isinstance(x, tuple) else (x,) for x in vars(self).values())
        return [x for field in fields for x in field if isinstance(x, Distribution)]

    def _as_scalars(self, value: Numeric) -> Numeric:
        if self.event_shape:
            raise ModelError(
                f"Only scalar distributions have a CDF, but this {self.family} has event shape "
                f"{self.event_shape}."
            )
        return self._as_events(value)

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

    # The hooks, for any value and without checks

    def _score(self, value: Numeric) -> Numeric:
        support, family = self.support, self._with_arrays()
        if self._unconstrained is not None:
            exact = family._log_density_from_unconstrained(self._unconstrained)
            if exact is not None:
                return exact
        inside = True if constraints.is_unconstrained(support) else support.check(value)
        value = jnp.asarray(value)
        if not is_traced(inside) and np.all(inside):
            # Valid data leave no trace of the check in the compiled program.
            log_density = family._log_density(value)
        else:
            log_density = jnp.where(inside, family._log_density(self._keep(inside, value)), -np.inf)
        batch = split_shape(value.shape, self.event_dim)[0]
        return broadcast_up(log_density, np.broadcast_shapes(batch, self.batch_shape))

    def _simulate(self, key: Array, batch_shape: Shape) -> Numeric:
        return self._with_arrays()._draw(key, batch_shape)

    def _mean_and_variance(self) -> tuple[Numeric, Numeric]:
        return self._with_arrays()._moments()

    def _tails(self, value: Numeric) -> tuple[Array, Array]:
        low, high = constraints.bounds(self.support)
        is_discrete = self.support.is_discrete
        value = jnp.floor(value) if is_discrete else jnp.asarray(value)
        is_below, is_above = value < low if is_discrete else value <= low, value >= high
        lower, upper = self._with_arrays()._log_tails(self._keep(~(is_below | is_above), value))
        shape = np.broadcast_shapes(value.shape, self.batch_shape)
        return (
            jnp.broadcast_to(jnp.where(is_below, -np.inf, jnp.where(is_above, 0.0, lower)), shape),
            jnp.broadcast_to(jnp.where(is_above, -np.inf, jnp.where(is_below, 0.0, upper)), shape),
        )

    def _invert(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return broadcast_up(self._with_arrays()._quantile(log_cdf, log_sf), self.batch_shape)

    # Copies

    def _keep(self, selected: Numeric, value: Numeric) -> Numeric:
        """Swap the other events for harmless ones: an unselected log(0) poisons the gradient."""
        substitute = self.support.feasible_like(value)
        where = namespace(selected, value, substitute).where
        return where(append_axes(selected, self.event_dim), value, substitute)

    def _with_arrays(self) -> Self:
        return self._with(**{name: jnp.asarray(value) for name, value, _ in self._parameters()})

    def _with_parts(self, change: Callable[["Distribution"], "Distribution"]) -> Self:
        """A copy in which every distribution in a field, or in a tuple there, is changed."""
        changes: dict[str, object] = {}
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                changes[name] = change(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Distribution):
                changes[name] = tuple(map(change, value))
        return self._with(**changes)

    def _as_latent(self, x: Array) -> Self:
        """A copy for scoring `_bijection(x)` and nothing else."""
        return self._with(_unconstrained=x)

    def _gated(self, mask: Numeric) -> Self:
        """A copy whose parameters get no gradient from masked entries, not even 0 * NaN."""
        changes = {
            name: gated(mask, value, constraint.event_dim)
            for name, value, constraint in self._parameters()
        }
        if (x := self._unconstrained) is not None:
            changes["_unconstrained"] = gated(mask, x, self._bijection.domain.event_dim)
        return self._with_parts(lambda part: part._gated(self._for_parts(mask)))._with(**changes)

    def _with(self, **changes: object) -> Self:
        """Like `dataclasses.replace`, without converting and checking again."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


@functools.cache
def _declared_parameters(family: type[Distribution]) -> tuple[dataclasses.Field[Any], ...]:
    return tuple(field for field in dataclasses.fields(family) if _CONSTRAINT in field.metadata)
