from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from quincunx.compiler.loops.machine import host
from quincunx.errors import ModelError
from quincunx.least_squares.linear import CONSTANT, Pattern, Structure, analyse, kernels
from tests.least_squares.linear import problems

pytestmark = pytest.mark.xdist_group("linear solvers")
every_method = pytest.mark.parametrize("method", ["qr", "cholesky", "schur"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check_steps(problem, method, rng):
    solver, (jacobian, residual) = problem.solver(method), problem.matrices()
    normal, gradient = (jacobian.T @ jacobian).toarray(), jacobian.T @ residual
    assert_allclose(solver.gradient, gradient, atol=1e-11)
    assert_allclose(solver.curvature, normal.diagonal(), rtol=1e-12, atol=1e-13)
    for share_held in (0.0, 0.3):  # The second step also follows a factorisation.
        damping = rng.uniform(0.01, 1, len(gradient))
        free = rng.random(len(gradient)) >= share_held
        expected = np.zeros(len(gradient))
        expected[free] = -np.linalg.solve(
            (normal + np.diag(damping))[free][:, free], gradient[free]
        )
        step = solver.step(np.where(free, damping, np.inf))
        assert_allclose(step, expected, atol=1e-9)
        assert not step[~free].any()


@every_method
@pytest.mark.parametrize("shape", problems.SHAPES)
def test_steps_match_a_dense_solve(shape, method, rng):
    check_steps(shape(rng), method, rng)


@every_method
def test_random_structures_match_a_dense_solve(method, rng):
    for _ in range(25):
        check_steps(problems.mixed(rng), method, rng)


def test_a_supernode_taller_than_a_band_matches_a_dense_solve(rng):
    check_steps(problems.dense_row(rng, count=310), "cholesky", rng)


@pytest.mark.parametrize("dropped", ["+avx512", "+avx"])
def test_narrower_vectors_give_the_same_steps(dropped, rng, monkeypatch):
    features = host().features.replace(dropped, "-" + dropped[1:])
    monkeypatch.setattr(kernels, "host", lambda: replace(host(), features=features))
    for method in ("qr", "cholesky"):
        for shape in (problems.grid, problems.repeated, problems.one_wide_block, problems.mixed):
            check_steps(shape(rng), method, rng)


@pytest.mark.parametrize(
    ("shape", "options", "method"),
    [
        (problems.grid, {"side": 120}, "sparse Cholesky"),
        (problems.bundle, {"cameras": 40, "points": 20_000}, "Schur complement"),
        (problems.dense_column, {"count": 100_000}, "sparse Cholesky"),
        (problems.grid, {"side": 2}, "dense QR"),
    ],
)
def test_chooses_a_method_that_copes_with_the_size(shape, options, method, rng):
    problem = shape(rng, **options)
    solver, (jacobian, residual) = problem.solver("auto"), problem.matrices()
    step = solver.step(np.full(jacobian.shape[1], 0.1))
    assert solver.method == method
    assert abs(jacobian.T @ (jacobian @ step + residual) + 0.1 * step).max() < 1e-8


def test_qr_does_not_square_the_conditioning(rng):
    problem = problems.filled(rng, [12], ([0], (12,), 700))
    problem.jacobians[0][0] = np.vander(np.linspace(0, 1, 700), 12)  # Its condition is 1e8.
    problem.residuals[0][0] = -problem.jacobians[0][0].sum(axis=1)
    assert_allclose(problem.solver("auto").step(np.zeros(12)), 1, rtol=1e-6)


@every_method
def test_a_singular_step_is_refused_and_the_next_is_sound(method, rng):
    problem = problems.disconnected(rng)  # Its last blocks are never read.
    solver, ones = problem.solver(method), np.ones(problem.structure.dim)
    expected = solver.step(ones)
    assert solver.step(0 * ones) is None
    assert_allclose(solver.step(ones), expected, rtol=1e-13)


@every_method
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_jacobian_shows_and_leaves_no_trace(method, bad, rng):
    problem = problems.grid(rng, side=4)
    solver, ones = problem.solver(method), np.ones(problem.structure.dim)
    expected, spoiled = solver.step(ones), problem.jacobians[0].copy()
    spoiled[5, 1, 4] = bad
    solver.linearise([spoiled], problem.residuals)
    assert not np.isfinite(solver.curvature).all()
    assert solver.step(ones) is None
    solver.linearise(problem.jacobians, problem.residuals)
    assert_allclose(solver.step(ones), expected, rtol=1e-13)


@every_method
def test_the_columns_of_constant_blocks_may_hold_anything(method, rng):
    problem = problems.filled(rng, [3] * 9, (problems.chain(10) + CONSTANT, (3, 3), 4))
    problem.jacobians[0][0, :, :3] = np.nan
    check_steps(problem, method, rng)


@every_method
def test_arrays_of_the_wrong_size_never_reach_machine_code(method, rng):
    problem = problems.grid(rng)
    with pytest.raises(ValueError, match="reshape"):
        analyse(problem.structure, method).linearise([np.ones((2, 3, 6))], problem.residuals)


@pytest.mark.parametrize("blocks", [[0, 2], [0, 3], [0, -2]])
def test_a_wrong_structure_never_reaches_machine_code(blocks, rng):
    with pytest.raises(AssertionError):
        problems.filled(rng, [3, 3, 2], (blocks, (3, 3), 1)).solver("cholesky")


def test_equations_beyond_any_memory_are_refused():
    with pytest.raises(ModelError, match="10,000,000 unknowns do not fit in memory"):
        analyse(Structure(np.array([10_000_000]), []), "qr")


def test_no_parameters_make_an_empty_step():
    solver = analyse(Structure(np.zeros(0, int), []), "cholesky")
    solver.linearise([], [])
    assert solver.step(np.zeros(0)).shape == (0,)


@every_method
def test_inverse_matches_a_dense_one(method, rng):
    problem = problems.bundle(rng)
    jacobian, chosen = problem.matrices()[0].toarray(), np.array([300, 3, 4, 5, 80])
    solver, expected = problem.solver(method), np.linalg.inv(jacobian.T @ jacobian)
    assert solver.undetermined().size == 0
    assert_allclose(solver.inverse(chosen), expected[chosen][:, chosen], atol=1e-12)


@every_method
def test_finds_the_parameters_of_a_gauge_freedom_whatever_their_units(method, rng):
    """Two chains of differences. The first is tied down, and the second only in one coordinate."""
    edges = np.vstack([problems.chain(30), 30 + problems.chain(30)])
    problem = problems.filled(rng, [2] * 61, (edges, (2, 2), 2), ([0, 0, 30], (2,), 1))
    differences, priors = problem.jacobians
    differences[:, :, :2] = np.eye(2) + 0.2 * differences[:, :, :2]
    differences[:, :, 2:] = -differences[:, :, :2]
    priors[2] = [1, 0]
    units = 10.0 ** rng.uniform(-6, 6, (61, 2))
    differences *= units[edges].reshape(-1, 1, 4)
    priors *= units[[0, 0, 30], None]
    assert list(problem.solver(method).undetermined()) == [*range(61, 120, 2), 120, 121]


@pytest.mark.parametrize("weight", [0.1, 0.3, 0.7])
def test_rounding_in_long_sums_does_not_hide_a_gauge_freedom(weight, rng):
    """An intercept beside an effect for every group."""
    count, groups = 300_000, 300
    blocks = np.column_stack([np.full(count, groups), rng.integers(0, groups, count)])
    problem = problems.filled(rng, [1] * (groups + 1), (blocks, (1, 1), 1))
    problem.jacobians[0][:] = weight
    assert list(problem.solver("auto").undetermined()) == list(range(groups + 1))


def test_rounding_in_millions_of_rows_does_not_hide_a_dependent_column():
    rows = 6_000_000
    jacobian = np.tile([[0.7, 0.0, 0.7], [0.7, 0.7, 0.0]], (rows // 2, 1))
    solver = analyse(Structure(np.array([3]), [Pattern(np.zeros((1, 1), int), (3,), rows)]))
    solver.linearise([jacobian], [np.zeros(rows)])
    assert list(solver.undetermined()) == [0, 1, 2]


def test_a_long_chain_is_ill_conditioned_but_determined(rng):
    count = 50_000
    problem = problems.filled(rng, [1] * count, (problems.chain(count + 1) + CONSTANT, (1, 1), 1))
    problem.jacobians[0][:] = [-1, 1]
    solver = problem.solver("auto")
    assert solver.undetermined().size == 0
    # A random walk's covariance is the number of shared steps.
    assert_allclose(solver.inverse(np.array([9, count - 1])), [[10, 10], [10, count]], rtol=1e-11)
