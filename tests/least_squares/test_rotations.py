import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import quincunx as qx
from quincunx import rotations

RNG = np.random.default_rng(0)
POINT = np.array([1.0, -2.0, 3.0])
ANGLES = np.array([0, 1e-200, 1e-9, 3.1e-3, 3.2e-3, 6.3e-3, 6.4e-3, 0.1, 1, 3.14])
TURNS = Rotation.random(len(ANGLES), RNG).apply([1, 0, 0]) * ANGLES[:, None]


def test_against_scipy():
    @qx.jit
    def everything(turns):
        q = rotations.quaternion_from_angle_axis(turns)
        return (
            q,
            rotations.rotate(turns, POINT),
            rotations.quaternion_rotate(rotations.quaternion_conjugate(q), POINT),
            rotations.quaternion_multiply(q, q[-2]),
            rotations.quaternion_to_matrix(q),
            rotations.quaternion_to_angle_axis(-3 * q),
        )

    *found, back = everything(TURNS)
    r = Rotation.from_rotvec(TURNS)
    q, product = (x.as_quat(scalar_first=True) for x in (r, r * r[-2]))
    for ours, theirs in zip(
        found, (q, r.apply(POINT), r.inv().apply(POINT), product, r.as_matrix())
    ):
        assert_allclose(ours, theirs, atol=4e-15, rtol=0)
    assert_allclose(back, TURNS, rtol=4e-15)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_derivatives_at_zero(jacobian):
    def both(turn):
        back = rotations.quaternion_to_angle_axis(rotations.quaternion_from_angle_axis(turn))
        return rotations.rotate(turn, POINT), back

    turned, back = qx.jit(jacobian(both))(np.zeros(3))
    assert_allclose(turned, -np.array([[0, -3, -2], [3, 0, -1], [2, 1, 0]]))
    assert_allclose(back, np.eye(3))
