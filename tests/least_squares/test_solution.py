import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quincunx as qx
from tests.least_squares.cases import START, Odometry, between, by_scipy, decay, readings, walk


def test_a_constant_fitted_to_three_numbers():
    solution = qx.least_squares(lambda mean: mean - np.array([0, 2, 4]), 0.0)
    assert (solution.value, solution.cost) == pytest.approx((2, 4))
    assert_allclose(solution.covariance(), [[4 / 3]])
    assert_allclose(solution.covariance(noise=1), [[1 / 3]])
    assert solution.standard_errors(noise=3) == pytest.approx(3**0.5)


def test_constants_have_no_variance_and_cost_no_freedom():
    solution = qx.least_squares(readings(), START, constant=[2])
    expected = by_scipy(lambda p: decay([*p, 0.0]), START[:2])
    covariance = np.linalg.inv(expected.jac.T @ expected.jac) * 2 * expected.cost / 38
    assert_allclose(solution.value, [*expected.x, 0], rtol=1e-7)
    assert_allclose(solution.covariance(), np.pad(covariance, (0, 1)), rtol=1e-6)


POSES, *EDGES = walk(80)


def test_blocks_of_a_sparse_problem():
    solution = qx.least_squares(Odometry(*EDGES), {"poses": POSES}, constant={"poses": 0})
    assert "sparse" in solution.solver and solution.undetermined == []
    i, j, _ = EDGES
    poses = solution.value["poses"] + 1e-20j * np.eye(240)[3:].reshape(-1, 80, 3)
    jacobian = between(poses[:, i], poses[:, j], np).imag.reshape(237, -1).T * 1e20
    whole = np.pad(np.linalg.inv(jacobian.T @ jacobian), (3, 0))
    chosen = np.r_[210:213, 0:3, 17]
    blocks = solution.covariance(("poses", 70), lambda p: p["poses"][0], ("poses", 5, 2), noise=1)
    assert_allclose(blocks, whole[np.ix_(chosen, chosen)], rtol=1e-6)
    assert_allclose(solution.standard_errors(noise=1)["poses"].ravel() ** 2, np.diag(whole), 1e-6)
    with pytest.raises(qx.ModelError, match="asks for 'points'"):
        solution.covariance("points")


def test_a_map_with_no_anchor_is_undetermined():
    with pytest.warns(qx.RankWarning):
        solution = qx.least_squares(Odometry(*EDGES), {"poses": POSES})
    assert solution.converged and len(solution.undetermined) == 240
    assert "rank deficient" in str(solution)


def test_a_large_problem_warns_of_a_parameter_that_nothing_reads():
    seen = np.delete(np.arange(3000), 17)
    with pytest.warns(qx.RankWarning, match=r"determine params\[17\]\."):
        qx.least_squares(lambda x: x[seen] - 1, np.zeros(3000))


def test_rank_deficiency_names_the_parameters():
    def residuals(p):
        return decay((p["a"] * p["b"], p["rate"], p["level"]), xp=jnp)

    with pytest.warns(qx.RankWarning, match=r"params\['a'\], params\['b'\], params\['idle'\]\."):
        solution = qx.least_squares(residuals, {"a": 1, "b": 2, "rate": 1, "level": 0, "idle": 7})
    assert solution.converged and solution.value["idle"] == 7
    assert solution.cost == pytest.approx(by_scipy(decay, START).cost)
    assert solution.undetermined == ["params['a']", "params['b']", "params['idle']"]
    with pytest.raises(qx.ModelError, match=r"rank deficient.*params\['a'\]"):
        solution.covariance()


def test_the_noise_needs_spare_residuals():
    solution = qx.least_squares(lambda x: 2 * x - 1, 0.0)
    assert_allclose(solution.covariance(noise=1), [[0.25]])
    with pytest.raises(qx.ModelError, match="noise="):
        solution.covariance()
