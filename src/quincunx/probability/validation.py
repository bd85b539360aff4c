"""Checks of values against constraints, and the wording of their errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx import checks
from quincunx.errors import ModelError, ValidationError, user_location
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    is_traced,
    namespace,
    split_shape,
)
from quincunx.probability.constraints import Constraint, without_independence

_LONG_ARRAY = 64

# A distribution is built before the statement that uses it. While a model runs, its parameters are
# checked at that statement instead, where the site's name and mask are known.
deferring_checks: ContextVar[bool] = ContextVar("deferring_checks", default=False)
_place: ContextVar[str | None] = ContextVar("place", default=None)
_steps: ContextVar[tuple[Numeric, ...]] = ContextVar("steps", default=())


def require(
    constraint: Constraint, value: Numeric, *, subject: str, name: str, where: Numeric = True
) -> Numeric:
    """`value`, once the events that `where` selects are known to be members of `constraint`.

    If that depends on traced values, the check runs with the code that uses the result. It raises
    there too, except in a model that is being fitted, where it makes the other events NaN.
    """
    is_known = not is_traced(constraint, value)
    if not (is_known or checks.raising.value):
        return constraint.guard(value)
    part = without_independence(constraint)
    inside = part.check(np.asarray(value) if is_known else value)
    if not is_traced(inside) and np.all(inside):
        return value
    selected = append_axes(where, constraint.event_dim - part.event_dim)
    xp = namespace(inside, selected)
    violations = xp.logical_and(xp.logical_not(inside), selected)
    if is_known and not is_traced(violations):
        _report(part, np.asarray(value), violations, subject, name)
        return value
    if not checks.raising.value:
        return constraint.guard(value)

    evidence, structure = jax.tree.flatten((part, value, violations, _steps.get()))
    place = _place.get() or user_location()

    def report(*arrays: Numeric) -> None:
        part, value, violations, steps = jax.tree.unflatten(structure, arrays)
        when = f"At step {', '.join(map(str, steps))}: " if steps else ""
        with errors_at(place):
            _report(part, value, violations, when + subject, name)

    failed = checks.check(violations.any(), report, *evidence)
    is_float = jnp.issubdtype(jnp.result_type(value), jnp.floating)

    def spoil(value: Numeric) -> Numeric:
        return jnp.where(failed, np.nan if is_float else False, value)

    if np.size(value) < _LONG_ARRAY or not is_traced(failed):
        return spoil(value)
    return lax.cond(failed, spoil, lambda value: value, value)  # Saves a pass over the array.


def faults_in(
    checked: Numeric, value: Numeric, constraint: Constraint, where: Numeric
) -> list[Numeric]:
    """Which events failed, if `require` had to leave the check of `value` to run time."""
    if checked is value:
        return []
    return [jnp.any(jnp.isnan(checked), tuple(range(-constraint.event_dim, 0))) & where]


def _report(part: Constraint, value: Numeric, violations: Numeric, subject: str, name: str) -> None:
    if not violations.any():
        return
    position = first_index(violations)
    if part.event_dim == 0:
        part = jax.tree.map(lambda bound: _bound_at(bound, position), part)
    index = _index_within(position, split_shape(value.shape, part.event_dim)[0])
    requirement = part.describe()
    if np.isinf(value[index]).any() and requirement != "finite":
        requirement += " and finite"
    raise ValidationError(
        f"{subject} must be {requirement}, but {element(name, index)} is {show(value[index])}."
    )


def first_index(flags: Numeric) -> Shape:
    """The position of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), np.shape(flags)))


def _index_within(position: Shape, shape: Shape) -> Shape:
    """The index into an array of `shape` that broadcasting sends to `position`."""
    trailing = position[len(position) - len(shape) :]
    return tuple(0 if size == 1 else i for i, size in zip(trailing, shape))


def _bound_at(bound: Numeric, position: Shape) -> Numeric:
    return np.asarray(bound)[_index_within(position, np.shape(bound))]


def element(name: str, index: Shape) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def show(value: Numeric) -> str:
    """A number with all its digits, or a short form of an array, on one line."""
    array = np.asarray(value)
    if array.ndim == 0:
        return str(array).removesuffix(".0")
    return " ".join(np.array2string(array, separator=", ", threshold=12, edgeitems=2).split())


@contextmanager
def errors_at(place: str | None = None, steps: tuple[Numeric, ...] = ()) -> Iterator[None]:
    """Start the message of any error raised inside with `place`, or else with the user's line.

    Checks that are left to run time also name the `steps` of the loops around the place.
    """
    tokens = _place.set(_place.get() or place), _steps.set(_steps.get() or steps)
    try:
        yield
    except (ModelError, ValidationError) as error:
        # An outer place, which names the site, replaces an inner one, which has only the line.
        message = vars(error).setdefault("unplaced_message", str(error))
        error.args = (f"{place or user_location()}: {message}",)
        raise
    finally:
        _place.reset(tokens[0])
        _steps.reset(tokens[1])
