"""Where a step sends a set, as a plain constraint wherever there is one."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, is_traced, namespace
from quincunx.probability.constraints import Constraint, bounds, widen, without_independence
from quincunx.probability.constraints.scalars import is_absent
from quincunx.records import record

if TYPE_CHECKING:
    from quincunx.probability.transforms.base import Transform


@record
class Image(Constraint):
    """The values that a transform gives to the members of another set."""

    source: Constraint
    transform: "Transform"

    @property
    def event_dim(self) -> int:
        return _event_dim_after(self.transform, self.source)

    @property
    def has_volume(self) -> bool:
        return self.transform.codomain.has_volume

    def check(self, value: Numeric) -> Numeric:
        reachable = widen(self.transform.codomain, self.event_dim).check(value)
        return jnp.logical_and(reachable, self.source.check(self.transform.inv(value)))

    def describe(self) -> str:
        return f"{self.transform.name} of a value that is {self.source.describe()}"

    def feasible_like(self, value: Numeric) -> Numeric:
        like = jnp.zeros(self.transform.inverse_shape(np.shape(value)), jnp.result_type(value))
        return jax.lax.stop_gradient(self.transform(like + self.source.feasible_like(like)))


def image(step: "Transform", source: Constraint) -> Constraint:
    source = widen(source, step.domain.event_dim)
    part, event_dim = without_independence(source), _event_dim_after(step, source)
    if part == without_independence(step.domain):
        return widen(step.codomain, event_dim)
    if step.is_increasing is not None and _is_interval(part):
        return widen(_interval_image(step, part), event_dim)
    if isinstance(part, constraints.OrderedVector) and _keeps_order(step):
        elements = _interval_image(step, enclosing_interval(part))
        if elements in (constraints.real, constraints.positive):
            return widen(constraints.OrderedVector(elements == constraints.positive), event_dim)
    return Image(source, step)


def enclosing_interval(constraint: Constraint) -> Constraint:
    """A set of numbers that holds every element of every member."""
    match part := without_independence(constraint):
        case constraints.OrderedVector(is_positive=True):
            return constraints.positive
        case constraints.Simplex():
            return constraints.unit_interval
        case Image(source, step) if step.is_increasing is not None:
            return _interval_image(step, enclosing_interval(source))
        case Image(_, step):
            return enclosing_interval(step.codomain)
    return part if _is_interval(part) else constraints.real


def is_same_kind(source: Constraint, domain: Constraint) -> bool:
    """Whether a density on `source` is also one on `domain`, leaving bounds aside.

    A correlation matrix is positive definite, but has fewer free elements than others are, so
    their Jacobian would be wrong for it.
    """
    source, domain = without_independence(source), without_independence(domain)
    if domain.event_dim == 0:
        return source.has_volume
    if isinstance(source, Image):
        return is_same_kind(source.transform.codomain, domain)
    is_narrower = source == constraints.positive_ordered_vector
    return source == domain or (is_narrower and domain == constraints.ordered_vector)


def choose(condition: Numeric, if_true: Numeric, if_false: Numeric) -> Numeric:
    """`where`, decided now if the condition is known to be the same for every element."""
    if _is_always(condition):
        return if_true
    if _is_never(condition):
        return if_false
    return namespace(condition, if_true, if_false).where(condition, if_true, if_false)


class _End(NamedTuple):
    value: Numeric
    is_closed: bool
    is_limit: bool  # Whether it is known to be an end of the codomain.
    may_be_infinite: bool  # In elements that only the running program can tell.


def _interval_image(step: "Transform", source: Constraint) -> Constraint:
    ends = first, second = _end_image(step, source, 0), _end_image(step, source, 1)
    if first.is_limit and second.is_limit:
        return step.codomain
    rises, closed = step.is_increasing, first.is_closed or second.is_closed
    lower = _simplest(choose(rises, first.value, second.value))
    upper = _simplest(choose(rises, second.value, first.value))
    if any(end.may_be_infinite for end in ends):
        return constraints.ExtendedInterval(lower, upper, closed)
    return constraints.between(lower, upper, closed=closed)


def _end_image(step: "Transform", source: Constraint, side: int) -> _End:
    """Where the lower (0) or upper (1) end goes. At the domain's edge that is only a limit."""
    end, edge, limits = bounds(source)[side], bounds(step.domain)[side], bounds(step.codomain)
    limit = choose(step.is_increasing, limits[side], limits[1 - side])
    if is_traced(end) and is_absent(edge) and _has_finite_traced_bounds(source):
        at_edge = False
    else:
        xp = namespace(end, edge)
        at_edge = xp.greater_equal(end, edge) if side else xp.less_equal(end, edge)

    if _is_always(at_edge):
        value, is_closed = limit, getattr(step.codomain, "closed", False)
    else:
        inner = choose(at_edge, step.domain.feasible_like(end), end)
        with np.errstate(all="ignore"):  # Invalid parameters are reported elsewhere.
            value = choose(at_edge, limit, step.forward_bound(inner))
        is_closed = getattr(source, "closed", True)

    # A concrete infinity also hides once it is swapped, by element, with a traced other end.
    is_hidden = is_traced(value) or not (
        _is_always(step.is_increasing) or _is_never(step.is_increasing)
    )
    is_unbounded = not _is_never(at_edge) and (is_traced(limit) or bool(np.isinf(limit).any()))
    return _End(value, is_closed, _is_always(at_edge), is_hidden and is_unbounded)


def _simplest(bound: Numeric) -> Numeric:
    """A Python number if every element is known to be the same."""
    if is_traced(bound) or np.size(bound) == 0:
        return bound
    first = float(np.ravel(bound)[0]) + 0.0  # Adding zero turns -0 into 0.
    return first if np.all(np.equal(bound, first)) else bound


def _event_dim_after(step: "Transform", source: Constraint) -> int:
    return source.event_dim - step.domain.event_dim + step.codomain.event_dim


def _keeps_order(step: "Transform") -> bool:
    is_same_for_all = step.is_increasing is not None and step.forward_shape(()) == ()
    return is_same_for_all and _is_always(step.is_increasing)


def _is_interval(part: Constraint) -> bool:
    has_bound = hasattr(part, "lower_bound") or hasattr(part, "upper_bound")
    return part.event_dim == 0 and (has_bound or isinstance(part, constraints.Real))


def _has_finite_traced_bounds(source: Constraint) -> bool:
    return type(source) in (constraints.GreaterThan, constraints.LessThan, constraints.Interval)


def _is_always(condition: Numeric) -> bool:
    return not is_traced(condition) and bool(np.all(condition))


def _is_never(condition: Numeric) -> bool:
    return not is_traced(condition) and not np.any(condition)
