"""Small problems that several files solve, and SciPy's answers."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize

import quincunx as qx

X = np.linspace(0, 5, 40)
Y = np.random.default_rng(0).normal(2.5 * np.exp(-1.3 * X) + 0.5, 0.05)
START = np.array([1.0, 0.3, 0.0])


@qx.record
class Reading:
    x: float
    y: float

    def residual(self, params):
        height, rate, level = params
        return height * jnp.exp(-rate * self.x) + level - self.y


def readings(y=Y):
    return list(map(Reading, X.tolist(), y.tolist()))


def decay(params, y=Y, xp=np):
    return params[0] * xp.exp(-params[1] * X) + params[2] - y


def by_scipy(function, start, **options):
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "3-point"}
    return optimize.least_squares(function, start, **tight, **options)


def between(a, b, xp=jnp):
    cos, sin, apart = xp.cos(a[..., 2]), xp.sin(a[..., 2]), b - a
    x, y = apart[..., 0], apart[..., 1]
    return xp.stack([cos * x + sin * y, cos * y - sin * x, apart[..., 2]], -1)


@qx.record
class Odometry:
    i: int
    j: int
    measured: Array

    def residual(self, params):
        return between(params["poses"][self.i], params["poses"][self.j]) - self.measured


def walk(count):
    """A start near the true poses, and edges to each next pose and each third."""
    rng = np.random.default_rng(1)
    truth = np.cumsum(rng.normal([1, 0.5, 0], 0.3, (count, 3)), axis=0)
    i = np.r_[: count - 1, : count - 3]
    j = np.r_[1:count, 3:count]
    measured = rng.normal(between(truth[i], truth[j], np), 0.02)
    return rng.normal(truth, 0.05), i, j, measured
