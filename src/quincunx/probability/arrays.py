"""Values that are either concrete or traced.

Inside a trace JAX stages even operations on constants, so anything that must be decided while a
model is being traced is computed with NumPy.
"""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.compiler.storage import private_copy
from quincunx.errors import ValidationError
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import read_column

# A Python number, a NumPy array or a JAX array. Type checkers cannot follow arithmetic on a union.
Numeric: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

_is_widening = ContextVar("is_widening", default=False)


@contextmanager
def widening() -> Iterator[None]:
    """A fit is in 64 bits, whatever the type of an array that the model closes over."""
    token = _is_widening.set(True)
    try:
        yield
    finally:
        _is_widening.reset(token)


def widened(value: Any) -> Any:
    """During `widening`, a concrete array of narrow floats in 64 bits. Otherwise the same value."""
    if not _is_widening.get() or not isinstance(value, np.ndarray | np.generic | jax.Array):
        return value
    is_narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype != float
    return private_copy(np.asarray(value), float) if is_narrow and not is_traced(value) else value


def is_traced(*values: object) -> bool:
    """Whether any leaf of the values is unknown until the program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: object) -> Any:
    """`numpy` if every value is concrete, else `jax.numpy`."""
    return jnp if is_traced(*values) else np


def as_numeric(value: object, what: str) -> Numeric:
    """Convert sequences to arrays, keeping concrete values concrete. `what` is for the error."""
    if isinstance(value, bool | int | float | jax.Array):
        return value
    if np.ma.is_masked(value):
        raise ValidationError(
            f"{what} is a NumPy masked array, whose mask would be ignored. "
            "Pass its data, and give the mask to the distribution's mask method."
        )
    try:
        is_column = isinstance(value, list | Decimal) or hasattr(value, "__array__")
        is_column = is_column and not is_traced(value)
        array = read_column(value) if is_column else namespace(value).asarray(value)
        if isinstance(array, Categorical) and not isinstance(value, list):
            array = array.as_numbers()
        if array.dtype.kind in "biuf" and not isinstance(array, Categorical):
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    except (TypeError, ValueError):
        pass
    raise ValidationError(
        f"{what} must be a number or an array of numbers, but it is {reprlib.repr(value)}."
    )


def as_float(value: object, what: str) -> Numeric:
    """Like `as_numeric`, in floating point. Python numbers stay weakly typed."""
    number = as_numeric(value, what)
    if isinstance(number, bool | int | float):
        return float(number)
    if jnp.issubdtype(number.dtype, jnp.floating):
        return widened(number)
    if type(number) is np.ndarray:
        return private_copy(number, float)  # Compiled code then needs no other.
    return namespace(number).asarray(number).astype(float)


def append_axes(value: Numeric, count: int) -> Numeric:
    """Add trailing axes of size one, so that a batch of values lines up with a batch of events."""
    if count == 0 or np.ndim(value) == 0:
        return value
    return namespace(value).reshape(value, np.shape(value) + (1,) * count)


def gated(is_used: Numeric, value: Numeric, event_dim: int = 0) -> Numeric:
    """The same value, whose events take no gradient where they are not used: not even 0 * NaN."""
    if is_used is None or not is_traced(value) or not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return jnp.where(append_axes(is_used, event_dim), value, jax.lax.stop_gradient(value))


def sum_last_axes(value: Numeric, count: int) -> Numeric:
    return jnp.sum(value, axis=tuple(range(-count, 0))) if count else value


def broadcast_up(value: Numeric, shape: Shape) -> Numeric:
    """Broadcast to at least `shape`, staging nothing if the value is that large already."""
    target = np.broadcast_shapes(np.shape(value), shape)
    return value if target == np.shape(value) else jnp.broadcast_to(value, target)


def common_shape(*shapes: Shape) -> Shape | None:
    """The shape that all broadcast to, if there is one."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def split_shape(shape: Shape, event_dim: int) -> tuple[Shape, Shape]:
    """The batch part and the event part."""
    boundary = max(len(shape) - event_dim, 0)
    return shape[:boundary], shape[boundary:]
