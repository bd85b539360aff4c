"""Sums of squares, against the unreduced sum and against exact arithmetic."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from quincunx import distributions as dist
from tests.density.reduction.harness import Pair

N = 1000
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, N, 3))
x, y = rng.normal(size=(2, N))
w = rng.uniform(0.5, 2.0, N)
group, other = rng.integers(0, 6, N), rng.integers(0, 3, N)
is_seen = rng.random(N) < 0.7


def normal(loc, scale, value=y):
    return dist.Normal(loc, scale).log_prob(value).sum()


def multivariate(p):
    lower = jnp.tril(p[:9].reshape(3, 3), -1) + jnp.diag(jnp.exp(p[9:]))
    return dist.MultivariateNormal(X @ p[:9].reshape(3, 3), scale_tril=lower).log_prob(Y).sum()


def masked(p):
    observed = dist.Normal(p[group] + p[6] * x, jnp.exp(p[7])).mask(is_seen)
    return (w * observed.log_prob(np.where(is_seen, y, np.nan))).sum()


def twice_written(p):
    slope = p[0]
    return jnp.sum(-0.5 * w * (y - slope * x) * (y - slope * x))


SPELLINGS = {
    "matrix": lambda p: normal(p[0] + X @ p[1:4], jnp.exp(p[4])),
    "columns": lambda p: normal(3 + p[0] * x - p[1] * x**2 + p[2] * is_seen + p[3] * group, w),
    "summed axis": lambda p: jnp.mean((y / p[3] - (X * p[:3]).sum(-1) / p[3]) ** 2.0),
    "inner product": lambda p: (lambda r: r @ r)(y - p[:3] @ X.T),
    "twice written": twice_written,
    "log-normal": lambda p: dist.LogNormal(p[0], jnp.exp(p[1])).log_prob(np.exp(y)).sum(),
    "weighted scale": lambda p: normal(X @ p[:3], w * jnp.exp(p[3])),
    "weighted variance": lambda p: normal(X @ p[:3], jnp.sqrt(jnp.exp(p[3]) / w)),
    "autoregression": lambda p: normal(p[0] + p[1] * (y[:-1] - p[0]), 1.0, y[1:]),
    "standardised in JAX": lambda p: normal((X - jnp.mean(X, 0)) / jnp.std(X, 0) @ p[:3], 1.0),
    "masked": masked,
    "two regimes": lambda p: normal(jnp.where(x > 0, p[0] + p[1] * x, p[2]), jnp.exp(p[3])),
    "empty groups": lambda p: normal(p[6] + p[2 * other] + X @ p[8:11], jnp.exp(p[11])),
    "crossed groups": lambda p: normal(p[group] + p[6:9][other] + p[9] * x, jnp.exp(p[11])),
    "varying slopes": lambda p: normal(jnp.einsum("nk,nk->n", X, p.reshape(4, 3)[other]), 1.0),
    "group scales": lambda p: normal(X @ p[:3], jnp.exp(p[3:6])[other]),
    "many outcomes": lambda p: normal(X @ p[:9].reshape(3, 3), jnp.exp(p[9:]), Y),
    "panel": lambda p: normal((p[:10, None] + p[10] * x.reshape(10, -1)).ravel(), 1.0),
    "multivariate": multivariate,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    pair = Pair(SPELLINGS[name], 12)
    assert pair.saving > 15
    pair.assert_agree()


def test_cost_goes_by_groups_and_not_by_rows():
    def cost(rows, groups):
        index, column = np.arange(rows) % groups, np.sin(np.arange(rows))
        pair = Pair(lambda p: normal(p[1:][index] + p[0] * column, 1.0, column**2), groups + 1)
        return pair.operations(pair.short)

    assert cost(2000, 100) == cost(20_000, 100)
    assert cost(20_000, 1000) < 11 * cost(20_000, 100)


def regression(design, index, outcome):
    """Half the squares, with the groups' intercepts first among the coefficients."""
    groups = index.max() + 1

    def function(p):
        intercepts = p[:groups][index] if groups > 1 else p[0]
        return 0.5 * jnp.sum(jnp.square(outcome - (intercepts + design @ p[groups:])))

    return Pair(function, groups + design.shape[1])


def errors(pair, design, index, outcome, p):
    """For each form, the relative errors of the value and of the gradient in scaled coordinates."""
    full = np.hstack([np.eye(index.max() + 1)[index], design])
    matrix, values, point = (np.vectorize(Fraction)(a) for a in (full, outcome, p))
    residuals = matrix @ point - values
    value, gradient = float(residuals @ residuals / 2), (residuals @ matrix).astype(float)
    norms = np.linalg.norm(full, axis=0) * np.sqrt(2 * value)
    return [(abs(r[0] / value - 1), np.abs((r[1:] - gradient) / norms).max()) for r in pair(p)]


def designs(rows):
    rng = np.random.default_rng(2)
    t, z = rng.random(rows), rng.normal(size=(rows, 6))
    return {
        "random": z,
        "powers": t[:, None] ** np.arange(8, 14),
        "nearly repeated": z[:, :1] + 1e-11 * z,
        "deficient": np.column_stack([z[:, :3], z[:, :2], np.ones(rows)]),
        "scales": z * 10.0 ** np.arange(-9, 9, 3),
        "timestamps": z + np.array([1e9, 0, 0, 0, 0, 0]),
    }


@pytest.mark.parametrize("groups", [1, 5])
@pytest.mark.parametrize("mean", [0.0, 1e9])
def test_is_as_accurate_as_the_rows(groups, mean):
    rng, rows = np.random.default_rng(3), 300
    index = np.arange(rows) % groups
    for name, design in designs(rows).items():
        truth = np.append(mean + rng.normal(size=groups), rng.normal(size=6))
        outcome = truth[index] + design @ truth[groups:] + 1e-3 * rng.normal(size=rows)
        pair = regression(design, index, outcome)
        # No one fit is near all the parameters that suit a deficient design.
        assert pair.saving == 1 if mean and name == "deficient" else pair.saving > 4
        for p in (truth, rng.normal(size=len(truth))):
            plain, short = errors(pair, design, index, outcome, p)
            # Up to three digits may cancel before the factors are centred.
            assert (np.array(short) <= np.maximum(plain, 1e-12)).all(), (name, plain, short)


def test_a_large_mean_costs_no_digits():
    """Here the rows' own subtractions are exact. There are enough for several chunks."""
    values = 1e9 + 1e-3 * np.random.default_rng(4).normal(size=20_000)
    index = np.arange(len(values)) % 3
    for loc, scale in ((0, 3), (index, 3), (index, 3 + index)):
        pair = Pair(lambda p, at=(loc, scale): jnp.sum(((values - p[at[0]]) / p[at[1]]) ** 2), 6)
        assert pair.saving > 100
        plain, short = pair(np.append(1e9 + np.array([1e-5, -2e-5, 0.0]), [1e-3, 2e-3, 3e-3]))
        np.testing.assert_allclose(short, plain, rtol=1e-12)


def test_differences_that_cancel_are_not_split():
    def autoregression(z):
        return Pair(lambda p: jnp.sum(((z[1:] - p[0]) - p[1] * (z[:-1] - p[0])) ** 2), 2)

    assert autoregression(y).saving > 15
    assert autoregression(1e9 + 1e-3 * y).saving == 1


def test_groups_may_have_fewer_rows_than_columns():
    index = np.append(np.zeros(N - 3, int), [1, 2, 2])
    pair = Pair(lambda p: normal(X @ p[:3] + p[3] * x, jnp.exp(p[4:])[index]), 7)
    assert pair.saving > 15
    pair.assert_agree()


def test_more_columns_than_rows_are_left_alone():
    wide = np.random.default_rng(5).normal(size=(50, 80))
    assert Pair(lambda p: normal(wide @ p, 1.0, y[:50]), 80).saving == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_data_out_of_range_are_left_alone(bad):
    spoilt = np.where(np.arange(N) == 7, bad, x)
    assert Pair(lambda p: jnp.sum((y - p[0] * spoilt) ** 2), 1).saving == 1


def test_weights_of_both_signs_are_left_alone():
    assert Pair(lambda p: jnp.sum(x * (y - X @ p) ** 2), 3).saving == 1


def test_bad_parameters_spoil_the_density_only_if_a_row_uses_them():
    index = np.where(is_seen, 2 * other, 5)

    def function(p):
        return dist.Normal(p[index] + p[6] * np.zeros(N), w * p[7]).mask(is_seen).log_prob(y).sum()

    pair = Pair(function, 8)
    assert pair.saving > 15
    for at, is_used in enumerate([True, False, True, False, True, False, True, True]):
        for bad in (np.nan, np.inf, *([-1.0, 0.0] if at == 7 else [])):
            plain, short = pair(np.where(np.arange(8) == at, bad, 0.5))
            assert (plain[0] > -np.inf) == (short[0] > -np.inf) == (not is_used)
            assert is_used or np.isfinite(short).all()
