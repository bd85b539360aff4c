"""Rotations, with derivatives that are right at zero.

An angle-axis vector points along the axis, and its length is the angle. A quaternion is
`(w, x, y, z)`. Vectors lie along the last axis, and the other axes broadcast.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from quincunx.errors import ModelError, user_location

__all__ = [
    "quaternion_conjugate",
    "quaternion_from_angle_axis",
    "quaternion_multiply",
    "quaternion_rotate",
    "quaternion_to_angle_axis",
    "quaternion_to_matrix",
    "rotate",
    "wrap_angle",
]

# Below this square of an angle, three terms of a series are exact to rounding.
_SMALL = 1e-5


def wrap_angle(angle: ArrayLike) -> Array:
    """The same direction, in [-pi, pi)."""
    angle = jnp.asarray(angle)
    return angle - 2 * np.pi * jnp.floor((angle + np.pi) / (2 * np.pi))


def rotate(angle_axis: ArrayLike, point: ArrayLike) -> Array:
    """The point, turned about the axis by the right-hand rule."""
    return jnp.stack(_turned(_half_turn(angle_axis), _components(point, 3)), -1)


def quaternion_from_angle_axis(angle_axis: ArrayLike) -> Array:
    """The same rotation, as a quaternion of length 1."""
    return jnp.stack(_half_turn(angle_axis), -1)


def quaternion_to_angle_axis(quaternion: ArrayLike) -> Array:
    """The shorter way round, so the angle is at most pi. The quaternion may have any length."""
    w, x, y, z = _components(quaternion, 4)
    squared = x * x + y * y + z * z
    is_small = squared < _SMALL * w * w
    # Mask the inputs too: an unselected division by zero still poisons the gradient.
    sine, cosine = jnp.sqrt(jnp.where(is_small, 1.0, squared)), jnp.where(is_small, w, 1.0)
    ratio = squared / (cosine * cosine)
    series = (1 - ratio * (1 / 3 - ratio / 5)) / cosine
    sign = jnp.where(w < 0, -1.0, 1.0)
    scale = 2 * jnp.where(is_small, series, sign * jnp.arctan2(sine, sign * w) / sine)
    return jnp.stack([scale * x, scale * y, scale * z], -1)


def quaternion_multiply(left: ArrayLike, right: ArrayLike) -> Array:
    """Hamilton's product: the rotation `right`, and then `left`."""
    (a, b, c, d), (w, x, y, z) = _components(left, 4), _components(right, 4)
    product = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return jnp.stack(product, -1)


def quaternion_conjugate(quaternion: ArrayLike) -> Array:
    """The opposite rotation."""
    w, x, y, z = _components(quaternion, 4)
    return jnp.stack([w, -x, -y, -z], -1)


def quaternion_rotate(quaternion: ArrayLike, point: ArrayLike) -> Array:
    """The point, turned by a quaternion of length 1."""
    return jnp.stack(_turned(_components(quaternion, 4), _components(point, 3)), -1)


def quaternion_to_matrix(quaternion: ArrayLike) -> Array:
    """The matrix that turns a column as a quaternion of length 1 does."""
    rows = quaternion_rotate(jnp.asarray(quaternion)[..., None, :], np.eye(3))
    return jnp.swapaxes(rows, -1, -2)


def _half_turn(angle_axis: ArrayLike) -> list[Array]:
    x, y, z = _components(angle_axis, 3)
    squared = x * x + y * y + z * z
    is_small = squared < _SMALL
    angle = jnp.sqrt(jnp.where(is_small, 1.0, squared))
    w = jnp.where(is_small, 1 - squared * (1 / 8 - squared * (1 / 384)), jnp.cos(0.5 * angle))
    series = 0.5 - squared * (1 / 48 - squared * (1 / 3840))
    scale = jnp.where(is_small, series, jnp.sin(0.5 * angle) / angle)
    return [w, scale * x, scale * y, scale * z]


def _turned(quaternion: list[Array], point: list[Array]) -> list[Array]:
    w, *axis = quaternion
    across = [2 * x for x in _cross(axis, point)]
    return [p + w * a + b for p, a, b in zip(point, across, _cross(axis, across))]


def _cross(a: list[Array], b: list[Array]) -> list[Array]:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def _components(vector: ArrayLike, size: int) -> list[Array]:
    vector = jnp.asarray(vector)
    if vector.shape[-1:] != (size,):
        raise ModelError(
            f"{user_location()}: This rotation needs a last axis of length {size}, but the shape "
            f"is {vector.shape}. A quaternion has 4 elements, and a point or an angle-axis 3."
        )
    return list(jnp.unstack(vector, axis=-1))
