import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import quincunx as qx

COUNT = 1003


@qx.record
class Tangle:
    """Uses each kind of operation that is unrolled, and two kinds that are not."""

    i: int
    weights: Array

    def residual(self, params):
        pose = params["poses"][self.i]
        mixed = self.weights @ jnp.append(pose[::-1][np.array([0, 2])], params["shared"])
        return jax.nn.softplus(mixed), jnp.cumsum(pose[1:] ** 2).sum() + jnp.pad(pose[:1], (1, 0))


def test_the_gradient_vanishes_and_the_cost_is_right():
    rng = np.random.default_rng(0)
    tangle = Tangle(rng.integers(2, size=COUNT), rng.normal(size=(COUNT, 2, 3)))
    start = {"poses": Rotation.random(2, rng).as_quat(), "shared": 0.5}
    options = {"manifolds": {"poses": qx.manifolds.Quaternion()}, "loss": qx.losses.Cauchy(2.0)}
    solution = qx.least_squares(tangle, start, **options)

    def cost(poses, shared):
        pose = (poses / np.sqrt((poses**2).sum(axis=1, keepdims=True)))[tangle.i]
        inputs = np.c_[pose[:, [3, 1]], np.full(COUNT, shared)]
        mixed = np.log1p(np.exp(np.einsum("nij,nj->ni", tangle.weights, inputs)))
        total = pose[:, 1:] ** 2 @ [3, 2, 1]
        squares = (mixed**2).sum(axis=1) + total**2 + (total + pose[:, 0]) ** 2
        return 2 * np.log1p(squares / 4).sum()

    x = np.append(solution.value["poses"], solution.value["shared"])
    probes = [cost(z[:8].reshape(2, 4), z[8]) for z in x + 1e-20j * np.eye(9)]
    assert solution.converged and solution.cost == pytest.approx(probes[0].real, rel=1e-12)
    assert_allclose(np.imag(probes) * 1e20, 0, atol=1e-3)
