import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import quincunx as qx
from tests.least_squares.cases import START, Reading, X, Y, by_scipy, decay, readings

both_loops = pytest.mark.parametrize("solver", ["auto", "qr"])


def rosenbrock(p):
    return 10 * (p[1] - p[0] ** 2), 1 - p[0]


def powell(p):
    a, b, c, d = p
    return a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2


def brown_and_dennis(p, t=np.arange(1, 21) / 5):  # noqa: B008
    return (p[0] + t * p[1] - np.exp(t)) ** 2 + (p[2] + p[3] * np.sin(t) - np.cos(t)) ** 2


def badly_scaled(p):
    return p[0] - 1e6, p[1] - 2e-6, p[0] * p[1] - 2


# The sums of squares at their minima are from Moré, Garbow and Hillstrom's collection.
@pytest.mark.parametrize(
    ("function", "start", "squares"),
    [
        (rosenbrock, [-1.2, 1], 0),
        (badly_scaled, [1, 1], 0),
        (powell, [3, -1, 0, 1], 0),
        (brown_and_dennis, [25, 5, -5, -1], 85822.2),
    ],
)
@pytest.mark.filterwarnings("ignore::quincunx.RankWarning")  # Powell's is singular by design.
def test_hard_minima(function, start, squares):
    solution = qx.least_squares(function, start)
    assert solution.converged
    assert 2 * solution.cost == pytest.approx(squares, rel=1e-6, abs=1e-25)


def test_a_perfect_fit_at_zero_converges():
    solution = qx.least_squares(lambda p: jnp.exp(p[0] * X + X) + p[1] - np.exp(X), [0.1, 0.1])
    assert solution.converged and np.abs(solution.value).max() < 1e-13


def test_a_minimum_where_a_column_vanishes():
    """A square keeps the level from going negative, as these data would have it."""
    solution = qx.least_squares(lambda p: decay((p[0], p[1], p[2] ** 2), Y - 1, jnp), np.ones(3))
    expected = by_scipy(lambda p: decay((*p, 0), Y - 1), np.ones(2))
    assert solution.converged and solution.cost == pytest.approx(expected.cost, rel=1e-12)


def test_qr_takes_over_from_the_normal_equations():
    powers = np.vander(np.linspace(1, 2, 30), 9)
    solution = qx.least_squares(lambda p: powers @ p - powers.sum(axis=1), np.zeros(9))
    assert np.linalg.cond(powers) > 1e9
    assert solution.converged and "QR" in solution.solver
    assert_allclose(solution.value, 1, atol=1e-5)


@both_loops
def test_nan_at_a_trial_point_shrinks_the_step(solver):
    solution = qx.least_squares(lambda p: jnp.log(p) - np.log([1e-3, 2]), [50, 1], solver=solver)
    assert solution.converged
    assert_allclose(solution.value, [1e-3, 2], rtol=1e-12)


@both_loops
def test_the_limit_of_iterations_is_not_convergence(solver):
    with pytest.warns(qx.ConvergenceWarning, match="limit of 2 iterations"):
        solution = qx.least_squares(readings(), START, max_iterations=2, solver=solver)
    assert not solution.converged and solution.iterations == 2
    assert str(solution).startswith("NOT CONVERGED")
    with pytest.raises(qx.ModelError, match="Only a minimum"):
        solution.covariance()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: jnp.where(p > 0.5, p, np.nan), "No step lowers"),
        (lambda p: jax.lax.stop_gradient(2 * p) - p, "No step lowers"),
        (lambda p: (p[0] - 1) * (p[1] - 1) - 1, "Every derivative is zero"),
    ],
)
def test_being_stuck_is_not_convergence(function, message):
    with pytest.warns(qx.ConvergenceWarning, match=message):
        assert not qx.least_squares(function, np.ones(2)).converged


def test_nan_at_the_start_names_the_record():
    y = np.where(np.arange(40) == 17, np.nan, Y)
    with pytest.raises(
        qx.ModelError, match=r"residuals\[18\], Reading\(x=2.17.*y=nan\).*gives nan"
    ):
        qx.least_squares([lambda p: p[0], *readings(y)], START)
    with pytest.raises(qx.ModelError, match="row 17 of residuals, Reading"):
        qx.least_squares(Reading(X, y), START)


def test_a_nan_derivative_at_the_start_names_the_record():
    @qx.record
    class Range:
        beacon: jax.Array

        def residual(self, params):
            return jnp.linalg.norm(params["at"] - self.beacon) - 1

    ranges = [Range(np.ones(2)), Range(np.zeros(2))]
    with pytest.raises(qx.ModelError, match=r"residuals\[1\], Range.*derivative.*\['at'\]\[0\]"):
        qx.least_squares(ranges, {"at": np.zeros(2)})


@both_loops
def test_bounds(solver):
    bounds = ([0, 0, -np.inf], [2.2, np.inf, 0.4])
    solution = qx.least_squares(readings(), START, bounds=bounds, solver=solver)
    assert solution.converged and "At a bound: params[0], params[2]." in str(solution)
    assert_allclose(solution.value, by_scipy(decay, START, bounds=bounds).x, rtol=1e-7)
    assert solution.value[[0, 2]].tolist() == [2.2, 0.4]


@pytest.mark.parametrize("size", [12, 60])
def test_many_active_bounds(size):
    rng = np.random.default_rng(size)
    matrix, target = rng.normal(0.5, 1, (2 * size, size)), rng.normal(size=2 * size)
    solution = qx.least_squares(lambda p: matrix @ p - target, np.ones(size), bounds=(0, None))
    assert solution.converged and solution.iterations < 2 * size
    assert_allclose(solution.value, optimize.nnls(matrix, target)[0], atol=1e-9)
