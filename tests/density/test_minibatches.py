import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import quincunx as qx
from quincunx import distributions as dist

ROWS, BATCH = 60, 12
_random = np.random.default_rng(0)
X, Y = _random.uniform(1, 2, (ROWS, 2)), _random.normal(size=ROWS)
GROUP, TABLE = _random.integers(3, size=ROWS), _random.normal(size=(ROWS, ROWS))
POINT = np.array([0.3, -0.7, 0.2])
PRIOR = norm.logpdf(POINT).sum()


def effects():
    return qx.sample("a", dist.Normal(np.zeros(3), 1.0))


def rows():
    return qx.plate("row", ROWS, subsample_size=BATCH)


def minibatches(model, data=None, backend="native"):
    batches = qx.log_density(model, data, backend=backend).compiled("auto").minibatches
    batches.check(POINT)
    return batches


def evaluate(batches, *indices):
    value, gradient = batches.gradient(np.concatenate([POINT, *indices]))
    return value, gradient[: len(POINT)]


def test_a_plate_has_all_its_rows_outside_advi():
    def model(y=None):
        a = effects()
        with rows() as idx:
            np.testing.assert_array_equal(idx, np.arange(ROWS))
            qx.sample("y", dist.Normal(a[0], 1.0), obs=None if y is None else y[idx])

    value, _ = qx.log_density(model, {"y": Y}).value_and_grad(POINT)
    assert value == pytest.approx(PRIOR + norm.logpdf(Y, POINT[0]).sum())
    assert qx.predict(model, {}, draws=2, seed=0)["y"].shape[-1] == ROWS


@pytest.mark.parametrize("size", [0, -1, 2.5, "10", True])
def test_a_subsample_size_must_be_a_count(size):
    with pytest.raises(qx.ModelError, match=r"plate 'row'.*subsample_size must be"):
        qx.plate("row", ROWS, subsample_size=size)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_rows_may_be_taken_in_any_way(backend):
    def model(x, frame):
        a, centred = effects(), x - x.mean(axis=0)
        with rows() as idx:
            mean = a[GROUP[idx]] + np.log(x[idx]) @ a[:2] + centred.T[1, idx] * jnp.asarray(Y)[idx]
            qx.sample("y", dist.Normal(mean, 2.0), obs=frame["y"].to_numpy()[idx])

    batches = minibatches(model, {"x": X, "frame": pd.DataFrame({"y": Y})}, backend)
    idx, design = np.arange(5, 5 + BATCH), np.eye(3)[GROUP] + np.pad(np.log(X), [(0, 0), (0, 1)])
    residuals = (Y - design @ POINT - (X[:, 1] - X[:, 1].mean()) * Y)[idx]
    value, gradient = evaluate(batches, idx)
    assert value == pytest.approx(PRIOR + ROWS / BATCH * norm.logpdf(residuals, 0, 2).sum())
    np.testing.assert_allclose(gradient, ROWS / BATCH * residuals @ design[idx] / 4 - POINT)


def test_each_site_is_scaled_by_its_own_plates():
    def model(table, y):
        a = effects()
        with rows() as j:
            qx.sample("y", dist.Normal(a[0], 1.0), obs=y[j])
            with qx.plate("column", ROWS, subsample_size=BATCH) as i:
                qx.sample("cell", dist.Normal(a[1] * y[j], 1.0), obs=table[i[:, None], j])
        with rows() as again, qx.plate("copy", 2):
            qx.factor("f", a[2] * y[again] * np.ones((2, 1)))

    batches = minibatches(model, {"table": TABLE, "y": Y})
    j, i = (np.arange(size) * 3 for _, size in batches.sizes)
    by_row = norm.logpdf(Y[j], POINT[0]) + 2 * POINT[2] * Y[j]
    by_cell = norm.logpdf(TABLE[np.ix_(i, j)], POINT[1] * Y[j])
    exact = PRIOR + ROWS * by_row.mean() + ROWS**2 * by_cell.mean()
    assert evaluate(batches, j, i)[0] == pytest.approx(exact)


@pytest.mark.parametrize("take", [np.asarray, jnp.asarray])
def test_batches_add_up_to_the_rows_that_are_not_missing(take):
    def model(x, y):
        a = effects()
        with rows() as idx:
            qx.sample("y", dist.Normal(a[0] * x[idx], 1.0), obs=take(y)[idx])

    x, y = X[:, 0].copy(), Y.copy()
    y[[7, 41]] = x[41] = np.nan
    batches = minibatches(model, {"x": x, "y": y})
    values = [evaluate(batches, idx)[0] for idx in np.arange(ROWS).reshape(-1, BATCH)]
    assert np.mean(values) == pytest.approx(PRIOR + np.nansum(norm.logpdf(y, POINT[0] * x)))


@pytest.mark.parametrize("forgotten", ["x", "y", "both"])
def test_data_that_are_not_indexed_are_an_error(forgotten):
    def model():
        a = effects()
        with rows() as idx:
            x, y = X[idx] if forgotten == "y" else X, Y[idx] if forgotten == "x" else Y
            qx.sample("y", dist.Normal(x @ a[:2], 1.0), obs=y)

    with pytest.raises(qx.ModelError, match=r"plate 'row'.*obs=y\[idx\].*test_minibatches.py"):
        qx.approximate(model, method="advi")


@pytest.mark.parametrize(
    "mean_of",
    [lambda x: x - x.mean(), lambda x: x / len(x), jnp.cumsum, np.sort],
    ids=["centred", "scaled", "running", "sorted"],
)
def test_rows_that_depend_on_each_other_are_an_error(mean_of):
    def model():
        a = effects()
        with rows() as idx:
            qx.sample("y", dist.Normal(a[0] * mean_of(X[idx, 0]), 1.0), obs=Y[idx])

    with pytest.raises(qx.ModelError, match=r"site 'y'.*differs between a minibatch"):
        minibatches(model)


def test_a_plate_with_a_latent_site_keeps_its_rows_and_says_so():
    def model():
        with rows() as idx:
            qx.sample("y", dist.Normal(qx.sample("z", dist.Normal()), 1.0), obs=Y[idx])

    with pytest.warns(UserWarning, match="every row of plate 'row'.*site 'z'"):
        fit = qx.approximate(model, method="advi", seed=0)
    np.testing.assert_allclose(fit["z"][0].mean(axis=0), Y / 2, atol=4.5 * np.sqrt(0.5 / 1000))
