import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import spsolve

from quincunx.least_squares.linear import CONSTANT, analyse, iterative
from tests.least_squares.linear import problems

pytestmark = pytest.mark.xdist_group("linear solvers")


@pytest.mark.parametrize(("cameras", "method"), [(30, "Schur complement"), (200, "conjugate")])
def test_it_is_chosen_when_many_cameras_share_points(cameras, method):
    problem = problems.bundle(np.random.default_rng(0), cameras, points=2000)
    assert analyse(problem.structure).method.startswith(method)


@pytest.mark.parametrize(("rounds", "method"), [(100, "conjugate"), (1, "Schur complement")])
def test_steps_lower_the_model_as_exact_ones_do(rounds, method, monkeypatch):
    monkeypatch.setattr(iterative, "_affordable_rounds", lambda _: rounds)
    monkeypatch.setattr(iterative, "_FEWEST_ROUNDS", 0)
    rng = np.random.default_rng(0)
    problem = problems.bundle(rng)
    problem.structure.patterns[0].blocks[::7, 0] = CONSTANT
    problem.jacobians[0][::7, :, :9] = np.nan
    solver = analyse(problem.structure)
    for _ in range(2):  # The second Jacobian must replace the first.
        problem.jacobians[0] = problem.jacobians[0] * rng.normal(size=problem.jacobians[0].shape)
        solver.linearise(problem.jacobians, problem.residuals)
        jacobian, residual = problem.matrices()
        damping = rng.uniform(0.01, 1, jacobian.shape[1])
        free = rng.random(len(damping)) > 0.2
        normal = (jacobian.T @ jacobian + sparse.diags_array(damping)).tocsr()[free][:, free]
        gradient = (jacobian.T @ residual)[free]
        exact = -spsolve(normal, gradient)

        step = solver.step(np.where(free, damping, np.inf))
        error = step[free] - exact
        assert error @ normal @ error < 1e-3 * (exact @ normal @ exact)
        assert not step[~free].any()
        assert solver.method.startswith(method)
        assert_allclose(solver.curvature, (jacobian * jacobian).sum(axis=0))
        # The iteration's predicted decrease counts on this.
        assert step[free] @ normal @ step[free] == pytest.approx(-gradient @ step[free])
    expected = np.linalg.inv((jacobian.T @ jacobian).toarray())[:2, :2]
    assert_allclose(solver.inverse(np.arange(2)), expected)
