"""Products and factorisations, both inlined (sides up to 32) and through BLAS and LAPACK."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.compiler.agreement import (
    EQUAL,
    SUMMED,
    TARGETS,
    Tolerance,
    assert_agrees,
    assert_all_agree,
    normal,
    whole,
    with_gradient,
)

# The error of a solve is about side * condition number * epsilon, and a gradient solves again.
SOLVED = Tolerance(overall=1000)
SIDES = [(1, "float64"), (5, "float32"), (32, "float64"), (33, "float64"), (40, "float32")]
each_side = pytest.mark.parametrize(("side", "dtype"), SIDES)


def dominant(*shape, dtype="float64"):
    """Well conditioned, as are its triangles. Not symmetric, so reading the wrong one shows."""
    side = shape[-1]
    return (normal(*shape) * 0.3 / side**0.5 + 2 * np.eye(side)).astype(dtype)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [
        (1, 1, 1, "float64"),
        (3, 7, 2, "float64"),
        (300, 3, 1, "float64"),
        (2, 301, 5, "float32"),
        (32, 32, 32, "float64"),
        (33, 32, 32, "float64"),
        (11, 70, 50, "float64"),
        (12, 70, 50, "float32"),
        (33, 34, 35, "int32"),
        (70, 80, 6, "float64"),
    ],
)
def test_matrix_products_in_every_layout(rows, inner, columns, dtype):
    cases = {
        "a b": lambda a, b, at, bt: a @ b,
        "at b": lambda a, b, at, bt: jnp.einsum("ki,kj->ij", at, b),
        "a bt": lambda a, b, at, bt: jnp.einsum("ik,jk->ij", a, bt),
        "at bt": lambda a, b, at, bt: jnp.einsum("ki,jk->ij", at, bt),
        "views": lambda a, b, at, bt: at.T[::-1] @ (b + bt.T),
        "vectors": lambda a, b, at, bt: (a @ b[:, 0], a[0] @ b, a[0] @ bt[0]),
    }
    shapes = [(rows, inner), (inner, columns), (inner, rows), (columns, inner)]
    arrays = [whole(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    assert_all_agree(cases, *arrays, tolerance=EQUAL, targets=TARGETS)


@pytest.mark.parametrize("sides", [(3, 5, 7), (33, 34, 35)], ids=str)
@pytest.mark.parametrize(
    "formula", ["bij,bjk->bik", "ibj,kjb->bik", "bcij,cbjk->bcik", "ijb,bkj->ik", "bij,jck->bick"]
)
def test_products_with_batch_axes_and_their_gradients(formula, sides):
    lengths = dict(zip("bcijk", (2, 3, *sides)))
    operands = [normal(*map(lengths.get, term)) for term in formula.split("->")[0].split(",")]
    assert_agrees(with_gradient(partial(jnp.einsum, formula)), *operands, tolerance=SUMMED)


@pytest.mark.parametrize("side", [4, 40])
def test_products_of_other_types_and_of_special_values(side):
    def widened(a, narrow, wide):
        return lax.dot(a.astype(narrow), a.T.astype(narrow), preferred_element_type=wide)

    cases = {
        "floats": lambda a: widened(a, np.float32, np.float64),
        "integers": lambda a: widened(a, np.int8, np.int32),
        "booleans": lambda a: (a > 5) @ (a < -5),
        "constant factor": lambda a: (whole(50, side) @ a, a @ whole(side, 50)),
        "not finite": lambda a: a.at[0, 1].set(np.inf).at[2, 2].set(np.nan) @ a.at[1, 0].set(0),
    }
    assert_all_agree(cases, whole(side, side), tolerance=EQUAL)


@each_side
def test_cholesky(side, dtype):
    cases = {
        "gradient": with_gradient(lambda a: jnp.linalg.cholesky(a[0])),
        "batched, from the lower triangle": partial(lax.linalg.cholesky, symmetrize_input=False),
        "first pivot fails": lambda a: jnp.linalg.cholesky(a.at[0, 0, 0].set(-1)),
        "last pivot fails": lambda a: jnp.linalg.cholesky(a[0].at[-1, -1].set(-1)),
    }
    assert_all_agree(cases, dominant(2, side, side, dtype=dtype), tolerance=SOLVED)


@each_side
def test_triangular_solve_with_every_flag(side, dtype):
    def solve(flags, a, b):
        return lax.linalg.triangular_solve(a, b if flags["left_side"] else b.T, **flags)

    names = ("left_side", "lower", "transpose_a", "unit_diagonal")
    settings = [dict(zip(names, values)) for values in product([False, True], repeat=4)]
    cases = {str(flags): partial(solve, flags) for flags in settings}
    a, b = dominant(side, side, dtype=dtype), normal(side, 3, dtype=dtype)
    assert_all_agree(cases, a, b, tolerance=SOLVED)


@pytest.mark.parametrize("side", [4, 35])
def test_gradient_of_a_batched_normal_density(side):
    def log_density(covariance, x):
        factor = jnp.linalg.cholesky(covariance)
        white = jax.scipy.linalg.solve_triangular(factor, x, lower=True)
        return -0.5 * white @ white - jnp.log(jnp.diag(factor)).sum()

    function = with_gradient(jax.vmap(log_density))
    assert_agrees(function, dominant(3, side, side), normal(3, side), tolerance=SOLVED)


@pytest.mark.parametrize(("side", "dtype"), [(2, "float64"), (7, "float32"), (33, "float64")])
def test_general_solves_and_determinants(side, dtype):
    cases = {
        "solve": with_gradient(lambda a, b: jnp.linalg.solve(a[0], b)),
        "inv": lambda a, _: jnp.linalg.inv(a),
        "slogdet": with_gradient(lambda a, _: tuple(jnp.linalg.slogdet(a[1]))),
        "lu": lambda a, _: (
            lax.linalg.lu(a),
            lax.linalg.lu(a[0, :, 1:]),
            lax.linalg.lu(a[0].T[1:]),
        ),
        "pivots": lambda a, _: lax.linalg.lu_pivots_to_permutation(lax.linalg.lu(a)[1], side),
    }
    # Shuffled rows need pivoting.
    a = np.roll(dominant(2, side, side, dtype=dtype), 1, axis=1)
    assert_all_agree(cases, a, normal(side, dtype=dtype), tolerance=SOLVED)


@pytest.mark.parametrize(("side", "dtype"), [(1, "float64"), (5, "float32"), (33, "float64")])
def test_eigh(side, dtype):
    def decomposed(a, **options):
        """Each eigenvector's sign is arbitrary, so it is fixed here."""
        values, vectors = jnp.linalg.eigh(a, **options)
        return values, vectors * jnp.sign(jnp.diagonal(vectors, 0, -2, -1))[..., None, :]

    cases = {
        "gradient": with_gradient(lambda a: decomposed(a[0])),
        "lower": partial(decomposed, UPLO="L", symmetrize_input=False),
        "upper": partial(decomposed, UPLO="U", symmetrize_input=False),
    }
    # Eigenvalues about one apart.
    a = (dominant(2, side, side) + np.diag(np.arange(side))).astype(dtype)
    assert_all_agree(cases, a, tolerance=SOLVED)


@pytest.mark.parametrize("side", [4, 36])
def test_factorisations_in_a_loop_leave_their_operands_intact(side):
    def step(a, _):
        factor = jnp.linalg.cholesky(a)
        solved = lax.linalg.triangular_solve(factor, factor, lower=True)
        return 0.3 * (a + factor.T @ factor) + solved, a

    assert_agrees(lambda a: lax.scan(step, a, length=3), dominant(side, side), tolerance=SOLVED)


def test_empty_matrices():
    cases = {
        "cholesky": lambda a: jnp.linalg.cholesky(a[:0, :0]),
        "empty batch": lambda a: jnp.linalg.cholesky(a[None][:0]),
        "no right-hand sides": lambda a: lax.linalg.triangular_solve(a, a[:0]),
    }
    assert_all_agree(cases, dominant(3, 3))


def test_qr_of_tall_wide_and_stacked_matrices():
    cases = {
        "tall": with_gradient(lambda a: tuple(jnp.linalg.qr(a[0]))),
        "complete": lambda a: tuple(jnp.linalg.qr(a[0], mode="complete")),
        "wide": lambda a: tuple(jnp.linalg.qr(a[0].T)),
        "stacked": lambda a: tuple(jnp.linalg.qr(a.astype(np.float32))),
    }
    assert_all_agree(cases, normal(2, 7, 4), tolerance=SUMMED)
