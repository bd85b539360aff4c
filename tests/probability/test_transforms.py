"""Constraints, their bijections, and transforms on their own."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import quincunx as qx
from quincunx.distributions import biject_to, constraints
from quincunx.distributions import transforms as t
from quincunx.errors import ModelError

LOWS, HIGHS = np.repeat([1, -np.inf, -np.inf], 2), np.tile([2, np.inf], 3)
FACTOR = np.tril(np.arange(1.0, 37.0).reshape(6, 6))


def native(function):
    return qx.jit(function, backend="native")


def is_cholesky(y):
    return (y == np.tril(y)).all() & (np.diag(y) > 0)


def is_definite(y):
    return np.allclose(y, y.T) & (np.linalg.eigvalsh(y) > 0)


def is_simplex(y):
    return (y > 0) & np.isclose(y.sum(), 1)


# Each constraint, with an independent test of membership and a value that is not a member.
SETS = {
    "real_vector": (constraints.real_vector, np.isfinite, [0, np.nan]),
    "positive": (constraints.positive, lambda y: y > 0, [0, -1]),
    "softplus_positive": (constraints.softplus_positive, lambda y: y > 0, [0, -1]),
    "greater_than": (constraints.greater_than(2), lambda y: y > 2, [2, np.inf]),
    "less_than": (constraints.less_than(-1), lambda y: y < -1, [-1, 0]),
    "less_than_eq": (constraints.less_than_eq(-1), lambda y: y < -1, [-np.inf, 0]),
    "unit_interval": (constraints.unit_interval, lambda y: (y > 0) & (y < 1), [-0.1, 1.1]),
    "open_interval": (constraints.open_interval(-3, -1), lambda y: abs(y + 2) < 1, [-3, -1]),
    "circular": (constraints.circular, lambda y: abs(y) < np.pi, [-4, 4]),
    "open_ended": (constraints.interval(4, np.inf), lambda y: y > 4, [3, np.nan]),
    "partly_open_ended": (
        constraints.interval(LOWS, HIGHS),
        lambda y: (y > LOWS) & (y < HIGHS),
        [3, 0, 3, np.inf, -np.inf, np.nan],
    ),
    "simplex": (constraints.simplex, is_simplex, [0.5, 0.6]),
    "ordered": (constraints.ordered_vector, lambda y: np.diff(y) > 0, [1, 1]),
    "positive_ordered": (
        constraints.positive_ordered_vector,
        lambda y: np.diff(y, prepend=0) > 0,
        [-1, 1],
    ),
    "independent": (constraints.independent(constraints.positive, 1), lambda y: y > 0, [1, -1]),
    "lower_cholesky": (constraints.lower_cholesky, is_cholesky, [[1, 0], [2, -1]]),
    "corr_cholesky": (
        constraints.corr_cholesky,
        lambda y: is_cholesky(y) & np.isclose((y**2).sum(axis=1), 1),
        [[1, 0], [0.6, 0.7]],
    ),
    "positive_definite": (constraints.positive_definite, is_definite, [[1, 2], [2, 1]]),
    "corr_matrix": (
        constraints.corr_matrix,
        lambda y: is_definite(y) & (np.diag(y) == 1),
        [[1, 0], [0, 2]],
    ),
}
TRANSFORMS = {name: biject_to(constraint) for name, (constraint, *_) in SETS.items()} | {
    "stick_breaking": t.StickBreakingTransform(),
    "lower_cholesky_affine": t.LowerCholeskyAffine(np.arange(6), FACTOR),
    "cutpoints": t.ComposeTransform([t.SimplexTransform(), t.SimplexToOrderedTransform(0.5)]),
    "power": t.ComposeTransform(
        [t.SoftplusTransform(), t.PowerTransform(np.linspace(-2, 3, 6) + 0.5)]
    ),
    "there_and_back": t.ComposeTransform(
        [
            t.AffineTransform(1, -0.5),
            biject_to(constraints.corr_matrix),
            t.CorrMatrixCholeskyTransform(),
            t.CorrCholeskyTransform().inv,
            t.ExpTransform(),
        ]
    ),
    "factorised": t.ComposeTransform([t.LowerCholeskyTransform(), t.CholeskyTransform().inv]),
}


def free_elements(y):
    """The six that determine the rest."""
    return y[:6] if y.ndim == 1 else y[np.tril_indices(len(y), 3 - len(y))]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_lands_inside_inverts_and_knows_its_jacobian(name):
    transform, x = TRANSFORMS[name], np.random.default_rng(0).normal(size=(2, 6))

    @native
    def evaluate(x):
        y, log_det = transform.forward(x)
        jacobian = jax.jacfwd(lambda x: free_elements(transform(x)))(x[0])
        return y, log_det, *transform.inv.forward(y), jacobian, transform.codomain.check(y)

    y, log_det, back, log_det_back, jacobian, is_inside = evaluate(x)
    assert y.shape == transform.forward_shape(x.shape) == transform.inv.inverse_shape(x.shape)
    assert x.shape == transform.inverse_shape(y.shape)
    assert log_det.shape == is_inside.shape == x.shape[: 2 - transform.domain.event_dim]
    assert is_inside.all()
    np.testing.assert_allclose(back, x, atol=1e-11)
    np.testing.assert_allclose(log_det_back, -log_det, atol=1e-11)
    np.testing.assert_allclose(log_det[0].sum(), np.linalg.slogdet(jacobian)[1], atol=1e-11)
    if name in SETS:
        constraint, is_member, outsider = SETS[name]
        assert all(is_member(event).all() for event in y)
        assert constraint(y).all() and not constraint(outsider).any()
        assert constraint(np.broadcast_to(constraint.feasible_like(y), y.shape)).all()


def exact_correlation_factor(x):
    first, second, third = map(mp.tanh, x)
    return mp.matrix(
        [
            [1, 0, 0],
            [first, mp.sech(x[0]), 0],
            [second, third * mp.sech(x[1]), mp.sech(x[1]) * mp.sech(x[2])],
        ]
    )


def exact_correlations(x):
    matrix = exact_correlation_factor(x) * exact_correlation_factor(x).T
    return [matrix[1, 0], matrix[2, 0], matrix[2, 1]]


def exact_sticks(x):
    left, pieces = 1, []
    for index, element in enumerate(x):
        pieces.append(left * mp.sigmoid(element - mp.log(3 - index)))
        left -= pieces[-1]
    return pieces


FAR_OUT = [
    (t.SigmoidTransform(), lambda x: list(map(mp.sigmoid, x))),
    (t.SoftplusTransform(), lambda x: [mp.log1p(mp.exp(element)) for element in x]),
    (t.StickBreakingTransform(), exact_sticks),
    (
        t.CorrCholeskyTransform(),
        lambda x: [exact_correlation_factor(x)[index] for index in [(1, 0), (2, 0), (2, 1)]],
    ),
    (biject_to(constraints.corr_matrix), exact_correlations),
    (
        biject_to(constraints.positive_definite),
        lambda x: [mp.exp(2 * x[1]), x[0] * mp.exp(x[1]), x[0] ** 2 + mp.exp(2 * x[2])],
    ),
]


@pytest.mark.parametrize(("transform", "exact"), FAR_OUT, ids=[pair[0].name for pair in FAR_OUT])
def test_log_determinant_and_its_derivatives_at_zero_and_far_out(transform, exact):
    def exact_log_det(x):
        """Each of these maps can be arranged to have a triangular Jacobian."""
        step = mp.mpf(10) ** -200
        moved = [exact(x + step * unit) for unit in np.eye(3)]
        rows = (np.array(moved) - exact(x)) / step
        return mp.log(abs(np.dot(rows[0], np.cross(rows[1], rows[2]))))

    def along_line(distance, x):
        return transform.log_abs_det_jacobian(x + distance * direction, None).sum()

    direction, points = (
        np.array([1, -2, 0.5]),
        np.array([[0, 0, 0], [40, -800, -30], [-1, 25, 800.0]]),
    )
    slope = jax.grad(along_line)
    found = native(jax.vmap(lambda x: [f(0.0, x) for f in (along_line, slope, jax.grad(slope))]))
    with mp.workdps(1800):
        step = mp.mpf(10) ** -30
        for x, results in zip(points, zip(*found(points))):
            low, middle, high = (exact_log_det(x + k * step * direction) for k in (-1, 0, 1))
            expected = middle, (high - low) / (2 * step), (high - 2 * middle + low) / step**2
            np.testing.assert_allclose(results, np.array(expected, float), 1e-13, 1e-13)


@pytest.mark.parametrize(
    ("transform", "x"),
    [
        (t.CorrCholeskyTransform(), [30, -100, 1e-9]),
        (t.StickBreakingTransform(), [100, -200, 50]),
        (t.SoftplusTransform(), [-700, 1e-3, 800]),
        (t.SimplexToOrderedTransform().inv, [-300, 50, 51]),
    ],
)
def test_inverse_keeps_its_digits_far_out(transform, x):
    back = native(lambda x: transform.inv(transform(x)))(np.array(x, float))
    np.testing.assert_allclose(back, x, rtol=1e-12)


def test_zero_sum_and_simplex_maps_are_isometries():
    @native
    def evaluate(units):
        y, log_det = biject_to(constraints.zero_sum(2)).forward(units.reshape(6, 2, 3))
        return y, log_det, t.ZeroSumTransform(2).inv(y), jnp.log(t.SimplexTransform()(units))

    y, log_det, back, log_simplex = evaluate(np.eye(6))
    assert y.shape == (6, 3, 4) and log_det.tolist() == [0] * 6
    assert abs(y.sum(axis=1)).max() < 1e-15 and abs(y.sum(axis=2)).max() < 1e-15
    np.testing.assert_allclose(back.reshape(6, 6), np.eye(6), atol=1e-15)
    for images in (y.reshape(6, 12), log_simplex - log_simplex.mean(axis=1, keepdims=True)):
        np.testing.assert_allclose(images @ images.T, np.eye(6), atol=1e-14)


def test_inverse_is_a_transform():
    logit = t.SigmoidTransform().inv
    assert (logit.domain, logit.codomain) == (constraints.unit_interval, constraints.real)
    assert isinstance(logit.inv, t.SigmoidTransform)
    assert logit.log_abs_det_jacobian(1.0, 50.0) == pytest.approx(50)
    shifted = t.ComposeTransform([t.ExpTransform(), t.AffineTransform(2, 1)]).inv
    assert shifted.domain == constraints.greater_than(2)
    assert shifted.forward_domain(constraints.greater_than(3)) is constraints.positive


def test_one_by_one_correlations_need_no_numbers():
    transform = biject_to(constraints.corr_matrix)
    y, log_det = native(transform.forward)(np.zeros(transform.inverse_shape((1, 1))))
    assert (y.tolist(), log_det) == ([[1]], 0)


def test_closed_bounds_are_members():
    assert constraints.less_than_eq(1)(1) and constraints.interval(-np.inf, 1)(1)
    assert constraints.integer_greater_than(2)([1, 2, 2.5, 3]).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: biject_to(constraints.boolean), "no bijection"),
        (lambda: t.CorrCholeskyTransform()(np.zeros(4)), "fill a triangle"),
        (lambda: t.LowerCholeskyTransform().inverse_shape((2, 3)), "square matrices"),
        (lambda: t.StickBreakingTransform().forward_shape(()), "needs vectors"),
        (lambda: t.LowerCholeskyAffine(0, np.ones(3)), "must be square"),
        (lambda: t.ComposeTransform([t.ExpTransform]), r"such as ExpTransform\(\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake()
