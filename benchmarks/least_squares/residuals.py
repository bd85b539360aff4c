"""The residuals of `ceres.cc`, as records."""

import jax.numpy as jnp
from jax import Array

import quincunx as qx
from quincunx.least_squares.rotations import (
    quaternion_conjugate,
    quaternion_multiply,
    quaternion_rotate,
    rotate,
    wrap_angle,
)


@qx.record
class PlanarEdge:
    i: int
    j: int
    measured: Array
    weights: Array

    def residual(self, params):
        a, b = params["poses"][self.i], params["poses"][self.j]
        c, s, (x, y, turn) = jnp.cos(a[2]), jnp.sin(a[2]), b - a
        x, y, turn = jnp.stack([c * x + s * y, c * y - s * x, turn]) - self.measured
        return self.weights @ jnp.stack([x, y, wrap_angle(turn)])


@qx.record
class SpatialEdge:
    i: int
    j: int
    measured: Array
    weights: Array

    def residual(self, params):
        a, b = params["poses"][self.i], params["poses"][self.j]
        position = quaternion_rotate(quaternion_conjugate(a[3:]), b[:3] - a[:3])
        back = quaternion_multiply(quaternion_conjugate(b[3:]), a[3:])
        turn = quaternion_multiply(self.measured[3:], back)
        return self.weights @ jnp.concatenate([position - self.measured[:3], 2 * turn[1:]])


@qx.record
class Sighting:
    camera: int
    point: int
    pixel: Array

    def residual(self, params):
        camera = params["cameras"][self.camera]
        seen = rotate(camera[:3], params["points"][self.point]) + camera[3:6]
        flat = -seen[:2] / seen[2]
        radius = flat @ flat
        return camera[6] * (1 + radius * (camera[7] + camera[8] * radius)) * flat - self.pixel


@qx.record
class Reading:
    x: float
    y: float

    def residual(self, params):
        height, rate, level = params["curve"]
        return height * jnp.exp(-rate * self.x) + level - self.y


RECORDS = {"planar": PlanarEdge, "spatial": SpatialEdge, "bundle": Sighting, "curve": Reading}

_POSE = qx.manifolds.Product(qx.manifolds.Euclidean(3), qx.manifolds.Quaternion())
OPTIONS = {
    "planar": {"constant": {"poses": 0}},
    "spatial": {"constant": {"poses": 0}, "manifolds": {"poses": _POSE}},
    "bundle": {},
    "curve": {},
}
