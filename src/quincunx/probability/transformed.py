"""The distribution of a bijection's output."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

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
    broadcast_up,
    gated,
    is_traced,
    split_shape,
    sum_last_axes,
)
from quincunx.probability.combinators.supports import has_atoms
from quincunx.probability.constraints import Constraint, bounds, independent, widen
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.log_gamma import exact_logarithm
from quincunx.probability.families.terms import float_type, strictly_between
from quincunx.probability.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    Transform,
)
from quincunx.probability.transforms.base import ParameterChange, with_spare_axes
from quincunx.probability.transforms.images import choose, enclosing_interval, is_same_kind
from quincunx.probability.validation import faults_in, require
from quincunx.probability.wrappers import ExpandedDistribution, Independent
from quincunx.records import record


@record
class TransformedDistribution(Distribution):
    """Draws of `base_distribution` passed through one transform, or several in order.

    Once it is built, `transforms` holds their elementary steps, and any batch axes that those act
    along have joined the base's event. A Gamma base also takes over a first step that is a log.
    """

    base_distribution: Distribution
    transforms: Transform | Sequence[Transform]
    _always_scores_parts = True

    def _prepare(self) -> None:
        base, given = self.base_distribution, self.transforms
        if not isinstance(base, Distribution):
            raise ModelError(f"TransformedDistribution needs a distribution, not {base!r}.")
        if has_atoms(base.support):
            raise ModelError(
                f"Only continuous distributions can be transformed, not {base.family}, in which "
                "single values have probabilities of their own."
            )
        transform = ComposeTransform(given if isinstance(given, Sequence) else [given])
        base, steps = _with_whole_events(base, transform), transform.steps
        if steps and isinstance(steps[0].inv, ExpTransform) and (logs := exact_logarithm(base)):
            base, steps = logs, steps[1:]
        vars(self).update(base_distribution=base, transforms=steps)
        for step, source in self._steps_and_sources():
            _check_domain(step, source, base.family)

    @property
    def base_dist(self) -> Distribution:
        return self.base_distribution

    @property
    def support(self) -> Constraint:
        support = self._transform.forward_domain(self.base_dist.support)
        if constraints.is_unconstrained(support):
            return widen(constraints.TransformedReal(), support.event_dim)
        return support

    @property
    def batch_shape(self) -> Shape:
        return self._shapes[0]

    @property
    def event_shape(self) -> Shape:
        return self._shapes[1]

    @property
    def can_sample(self) -> bool:
        return self.base_dist.can_sample

    def validated(self, where: Numeric = True, *, for_density: bool = False) -> Self:
        if self.validate_args is False or self._is_validated:
            return self

        def check(owner: str, name: str, value: Numeric, constraint: Constraint) -> Numeric:
            new = require(constraint, value, subject=f"{owner}'s {name}", name=name, where=where)
            faults.extend(faults_in(new, value, constraint, where))
            return new

        faults: list[Array] = []
        valid = super().validated(where, for_density=for_density)._with_step_parameters(check)
        steps: list[Transform] = []
        for step, source in valid._steps_and_sources():
            steps += [*_require_within_domain(step, source, where), step]
        return valid._with(transforms=tuple(steps), _faults=tuple(faults))

    def _log_density(self, value: Array) -> Numeric:
        log_dets = []
        for step, spare_axes in reversed(self._steps_and_spare_axes):
            value, log_det = _pull_back(step, value)
            log_dets.append(sum_last_axes(log_det, spare_axes))
        log_density = self.base_dist._score(_onto_closed_ends(value, self.base_dist.support))
        log_det = sum(log_dets)
        return jnp.where(log_det == -math.inf, -math.inf, log_density + log_det)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        draws = self._transform(self.base_dist._simulate(key, batch_shape))
        draws = draws.astype(float_type(self))
        elements = enclosing_interval(self.support)
        if isinstance(elements, constraints.Real):
            return draws
        largest = float(np.finfo(draws.dtype).max)
        return strictly_between(jnp.clip(draws, -largest, largest), *bounds(elements))

    def _moments(self) -> tuple[Numeric, Numeric]:
        base = self.base_dist
        mean, variance = (broadcast_up(m, base.shape()) for m in base._mean_and_variance())
        is_uncorrelated = _has_independent_elements(base)
        for step in self._steps:
            if step.domain.event_dim:
                if not is_uncorrelated:
                    raise NotImplementedError(
                        f"There is no formula for the moments of correlated values after "
                        f"{step.name}."
                    )
                is_uncorrelated = False
            mean, variance = step(mean), step.forward_variance(variance)
        return mean, variance

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        rises = self._is_increasing
        lower, upper = self.base_dist._tails(self._transform.inv(value))
        return choose(rises, lower, upper), choose(rises, upper, lower)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        rises = self._is_increasing
        tails = choose(rises, log_cdf, log_sf), choose(rises, log_sf, log_cdf)
        return self._transform(self.base_dist._invert(*tails))

    @property
    def _bijection(self) -> Transform:
        return ComposeTransform([self.base_dist._bijection, self._transform])

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        source = self.base_dist._bijection(x)
        return self.base_dist._as_latent(x)._score(source) - self._transform.forward(source)[1]

    def _gated(self, mask: Numeric) -> Self:
        def gate(_owner: str, _name: str, value: Numeric, constraint: Constraint) -> Numeric:
            return gated(mask, value, constraint.event_dim)

        return super()._gated(mask)._with_step_parameters(gate)

    @property
    def _steps(self) -> Sequence[Transform]:
        assert not isinstance(self.transforms, Transform)
        return self.transforms

    @property
    def _steps_and_spare_axes(self) -> list[tuple[Transform, int]]:
        return with_spare_axes(self._steps, self.base_dist.event_dim)

    @property
    def _transform(self) -> Transform:
        """All the steps, on whole events."""
        whole = ComposeTransform(self._steps)
        return IndependentTransform(whole, self.base_dist.event_dim - whole.domain.event_dim)

    @property
    def _shapes(self) -> tuple[Shape, Shape]:
        growth = sum(step.codomain.event_dim - step.domain.event_dim for step in self._steps)
        shape = self._transform.forward_shape(self.base_dist.shape())
        return split_shape(shape, self.base_dist.event_dim + growth)

    @property
    def _is_increasing(self) -> Numeric:
        rises: Numeric = True
        for step in self._steps:
            if step.is_increasing is None:
                raise NotImplementedError(f"A CDF cannot follow {step.name}: it has no direction.")
            rises = step.is_increasing == rises
        return rises

    def _steps_and_sources(self) -> Iterator[tuple[Transform, Constraint]]:
        """Each step, with the set of the values that reach it."""
        source = self.base_dist.support
        for step in self._steps:
            yield step, source
            source = step.forward_domain(source)

    def _with_step_parameters(self, change: ParameterChange) -> Self:
        """`change` is given constraints on whole events, so that a mask lines up with them."""

        def changed(step: Transform, spare_axes: int) -> Transform:
            return step.with_parameters(
                lambda owner, name, value, part: change(
                    owner, name, value, independent(part, spare_axes)
                )
            )

        return self._with(transforms=tuple(changed(*pair) for pair in self._steps_and_spare_axes))


def _with_whole_events(base: Distribution, transform: Transform) -> Distribution:
    """`base`, with the axes that the transform acts along moved into its event."""
    try:
        source = transform.inverse_shape(transform.forward_shape(base.shape()))
    except ValueError:
        raise ModelError(
            f"The transform's parameters do not fit a {base.family} of shape {base.shape()}."
        ) from None
    event = split_shape(source, max(base.event_dim, transform.domain.event_dim))[1]
    moved, kept = split_shape(event, base.event_dim)
    if kept != base.event_shape:
        raise ModelError(
            f"The transform broadcasts a {base.family} of shape {base.shape()} to events of "
            f"shape {event}, which is not a bijection. Expand the {base.family}."
        )
    return base.expand(np.broadcast_shapes(base.batch_shape, moved)).to_event(len(moved))


def _check_domain(step: Transform, source: Constraint, family: str) -> None:
    """Refuses what no mask or run-time value could put right."""
    if not is_same_kind(source, step.domain):
        needed = step.domain.describe() if step.domain.event_dim else "free in every element"
        raise ModelError(
            f"{step.name} needs values that are {needed}, but {family} gives it values that are "
            f"{source.describe()}. Its Jacobian does not apply to those."
        )
    for end, allowed in _ends_to_check(step, source):
        if isinstance(end, float) and not math.isnan(end) and not allowed.check(end):
            raise ModelError(
                f"{step.name} needs values that are {step.domain.describe()}, but {family} gives "
                f"it values that reach {end:.15g}. Truncate the {family}, or choose another base."
            )


def _require_within_domain(step: Transform, source: Constraint, where: Numeric) -> list[Transform]:
    """Checks the bounds that are arrays or traced.

    A run-time check is dead code unless its result is used, so each comes back as a step that adds
    zero, or NaN once the check has failed.
    """
    carriers: list[Transform] = []
    for end, allowed in _ends_to_check(step, source):
        subject = f"The bounds of the values that reach {step.name}"
        allowed = independent(allowed, source.event_dim)
        checked = require(allowed, end, subject=subject, name="bound", where=where)
        if is_traced(checked):
            has_failed = jnp.any(jnp.isnan(checked) & append_axes(where, source.event_dim))
            carriers.append(AffineTransform(jnp.where(has_failed, math.nan, 0.0), 1.0))
    return carriers


def _ends_to_check(step: Transform, source: Constraint) -> list[tuple[Numeric, Constraint]]:
    """The ends of `source` on the sides where the step's domain is bounded, and their range."""
    edges = bounds(constraints.without_independence(step.domain))
    ends, allowed = bounds(enclosing_interval(source)), constraints.interval(*edges)
    return [
        (end, allowed)
        for end, edge in zip(ends, edges)
        if is_traced(edge) or np.isfinite(edge).any()
    ]


def _pull_back(step: Transform, y: Numeric) -> tuple[Numeric, Numeric]:
    """`step.inverse`, with a log-determinant of -inf on the boundary, which nothing maps to."""
    if constraints.is_unconstrained(step.codomain):
        return step.inverse(y)
    reached = constraints.interior(step.codomain)
    is_reached = reached.check(y)
    y = jnp.where(append_axes(is_reached, reached.event_dim), y, reached.feasible_like(y))
    x, log_det = step.inverse(y)
    return x, jnp.where(is_reached, log_det, -math.inf)


def _onto_closed_ends(x: Array, support: Constraint) -> Array:
    """Rounding must not carry a value at an end of the support past the base's own end."""
    part = constraints.without_independence(support)
    if part.event_dim or isinstance(part, constraints.Real) or not getattr(part, "closed", True):
        return x
    (low, high), fixed = jax.lax.stop_gradient(bounds(part)), jax.lax.stop_gradient(x)
    inside = jnp.clip(fixed, low, high)
    return jnp.where(inside == fixed, x, inside + (x - fixed))


def _has_independent_elements(distribution: Distribution) -> bool:
    while distribution.event_dim and isinstance(distribution, ExpandedDistribution | Independent):
        distribution = distribution.base_dist
    return distribution.event_dim == 0
