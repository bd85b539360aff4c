"""Manifolds, and the options that pick parameters."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import quincunx as qx
from quincunx.least_squares.manifolds import Angle, Euclidean, Manifold, Product, Quaternion, Sphere
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.unknowns import Unknowns

RNG = np.random.default_rng(0)


def test_poses_against_kabsch():
    @qx.record
    class Match:
        pose: int
        source: Array
        target: Array

        def residual(self, poses):
            position, turn = poses[self.pose, :3], jnp.roll(poses[self.pose, 3:], 1)
            return qx.rotations.quaternion_rotate(turn, self.source) + position - self.target

    source = RNG.normal(size=(3, 10, 3))
    source -= source.mean(axis=1, keepdims=True)
    target = RNG.normal([r.apply(x) for r, x in zip(Rotation.random(3, RNG), source)], 0.05) + 2
    matches = Match(np.repeat(range(3), 10), source.reshape(-1, 3), target.reshape(-1, 3))
    start = np.tile([0, 0, 0, 0, 0, 0, 1.0], (3, 1))
    manifold = Product(Euclidean(3), Quaternion(scalar_last=True))
    solution = qx.least_squares(matches, start, manifolds=manifold, constant=1, solver="cholesky")
    assert_allclose(solution.value[1], start[1], rtol=0)
    for at in (0, 2):
        centre = target[at].mean(axis=0)
        turn, _, sensitivity = Rotation.align_vectors(target[at] - centre, source[at], None, True)
        position, quaternion = np.split(solution.value[at], [3])
        assert_allclose(position, centre)
        assert abs(quaternion @ turn.as_quat()) == pytest.approx(1, abs=1e-13)
        tangent = solution.covariance(at, noise=1, tangent=True)
        assert_allclose(tangent[3:, 3:], sensitivity, atol=0.01)  # Theirs uses the noisy targets.
        ambient = solution.covariance(at, noise=1)[3:, 3:]
        assert_allclose(ambient @ quaternion, 0, atol=1e-14)
        assert np.trace(ambient) == pytest.approx(np.trace(tangent[3:, 3:]) / 4)


def test_sphere_angle_and_a_manifold_of_ones_own():
    class Simplex(Manifold):
        size, tangent_size = 3, 2

        def plus(self, point, step):
            return point + jnp.append(step, -step.sum())

    cloud = RNG.normal(size=(20, 3)) * [3, 1, 2]

    def residuals(p):
        return cloud @ p["normal"], qx.rotations.wrap_angle(p["angle"] + 3), p["shares"] - 1

    start = {"normal": np.array([-2.0, 0, 0]), "angle": 3.0, "shares": np.array([1.0, 0, 0])}
    manifolds = {"normal": Sphere(), "angle": Angle(), "shares": Simplex()}
    value = qx.least_squares(residuals, start, manifolds=manifolds).value
    assert abs(value["normal"] @ np.linalg.svd(cloud)[2][-1]) == pytest.approx(2, rel=1e-12)
    assert_allclose([value["angle"], *value["shares"]], [-3, 1 / 3, 1 / 3, 1 / 3])


START = {"a": 1.0, "items": [{"q": np.eye(4)[0], "t": 0.0}] * 2, "rows": np.ones((2, 2))}


def unknowns(bounds=None, constant=None, manifolds=None):
    return Unknowns(Parameters(START), bounds, constant, manifolds)


@pytest.mark.parametrize(
    ("constant", "held"),
    [
        ("a", [0]),
        (["a", "rows"], [0, 11, 12, 13, 14]),
        ({"a": False, "rows": 1}, [13, 14]),
        ({"rows": np.s_[:, 1]}, [12, 14]),
        ({"rows": np.eye(2, dtype=bool)}, [11, 14]),
        ({"items": [1]}, range(6, 11)),
        ({"items": {"t": True}}, [5, 10]),
        ({"items": {0: "t"}}, [5]),
    ],
)
def test_constants(constant, held):
    assert set(range(15)) - set(unknowns(constant=constant).positions) == set(held)


@pytest.mark.parametrize(
    "bounds", [{"rows": (0, [2, 3])}, ({"rows": 0}, {"rows": np.array([[2, 3], [2, 3]])})]
)
def test_bounds(bounds):
    found = unknowns(bounds)
    assert found.lower.tolist() == [-np.inf] * 11 + [0] * 4
    assert found.upper.tolist() == [np.inf] * 11 + [2, 3, 2, 3]


TURNS = {"items": {"q": Quaternion()}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constant": "b"}, "asks for 'b'"),
        ({"constant": {"rows": 2}}, r"constant\['rows'\] asks for 2"),
        ({"bounds": {"a": (2, 0)}}, r"bounds of params\['a'\] are 2.0 and 0.0"),
        ({"bounds": {"a": (2, 3)}}, r"params\['a'\] starts at 1.0"),
        ({"bounds": {"a": 2}}, "a pair"),
        ({"bounds": {"rows": (np.zeros(3), None)}}, r"shape \(2, 2\)"),
        ({"manifolds": {"rows": Sphere(3)}}, "points of 3 numbers"),
        ({"manifolds": {"a": Angle}}, "Give an instance"),
        ({"manifolds": TURNS, "bounds": (-5, 5)}, "has a bound"),
        ({"manifolds": TURNS, "constant": {"items": {0: {"q": 0}}}}, "whole point"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(qx.ModelError, match=message):
        qx.least_squares(lambda p: p["a"], START, **options)
