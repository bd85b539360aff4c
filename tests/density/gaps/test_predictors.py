"""A gap in a predictor is an error exactly if the density depends on it."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel

NAN = np.nan
X, Y = np.array([1.0, NAN, 2.0, 0.5]), np.array([0.5, 1.0, 2.0, -1.0])


def around(likelihood):
    def model(x, y, unused=None):
        qx.sample("y", likelihood(qx.sample("b", dist.Normal()), x), obs=y)

    return model


def line(b, x):
    return dist.Normal(qx.deterministic("mean", b * x))


@pytest.mark.parametrize(
    ("likelihood", "y", "is_zero"),
    [
        (line, [0.5, NAN, 2.0, -1.0], False),
        (lambda b, x: line(b, x).mask(~np.isnan(x)), Y, False),
        (lambda b, x: line(b, x).mask(~jnp.isnan(x)), Y, False),
        (lambda b, x: line(b, x).mask(x > 0), Y, False),
        (lambda b, x: line(b, np.nan_to_num(x)), Y, True),
        (lambda b, x: line(b, np.where(np.isfinite(x) & (x > 0), x, 0.0)), Y, True),
        (lambda b, x: line(b, jnp.where(jnp.isnan(x), 0.0, x * (x > 0))), Y, True),
        (lambda b, x: dist.Normal(jnp.where(jnp.isnan(x), 0.0, b * x)), Y, True),
        (lambda b, x: line(b, jnp.where(~np.isnan(x) & (jnp.log(x) > -9), x, 0.0)), Y, True),
        (lambda b, x: line(b, jnp.where(jnp.nan_to_num(x) > 0, x, 0.0)), Y, True),
        (lambda b, x: line(b, np.where(~np.isnan(X), x * (x > 0), 0.0)), Y, True),
        (lambda b, x: line(b, jnp.where(~np.isnan(X), jnp.mod(x, 7), 0.0)), Y, True),
        (lambda b, x: line(b, jnp.where(np.isnan(np.array(x)) | jnp.less(x, 0), 0, x)), Y, True),
        (lambda b, x: line(b, jnp.fmax(x, 0.0)), Y, True),
    ],
)
def test_a_gap_that_does_not_matter(likelihood, y, is_zero):
    density = qx.log_density(around(likelihood), {"x": X, "y": y, "unused": np.full(4, NAN)})
    rows = slice(None) if is_zero else [0, 2, 3]
    x, y = np.nan_to_num(X)[rows], Y[rows]
    value, gradient = density.value_and_grad([0.3])
    assert value == pytest.approx(stats.norm.logpdf(y, 0.3 * x).sum() + stats.norm.logpdf(0.3))
    assert gradient == pytest.approx([(y - 0.3 * x) @ x - 0.3])
    assert is_zero or np.isnan(density.constrain([0.3])["mean"]).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "likelihood",
    [
        line,
        lambda b, x: dist.Normal(b, x),
        lambda b, x: dist.Normal(b * (x - x.mean())),
        lambda b, x: dist.Normal(jnp.where(x > b, 1.0, 0.0)),
        lambda b, x: dist.Normal(jnp.where(x, b, 0.0)),
        lambda b, x: dist.Normal(b * (np.log(x) > 0)),
        lambda b, x: dist.Normal(b * np.digitize(x, [1.0])),
        lambda b, x: dist.Normal(b * jnp.digitize(x, jnp.ones(1))),
        lambda b, x: dist.Normal(b * jnp.where(x > 1, x - 1, 0.0)),
        lambda b, x: dist.Normal(jnp.logaddexp(0.0, b * (jnp.asarray(x) == 2))),
        lambda b, x: dist.Normal(b * (jnp.log(x) > 0)),
        lambda b, x: dist.Normal(b * (x > np.nanmedian(x))),
        lambda b, x: dist.Normal(b * jnp.greater(x, jnp.nanmean(x))),
        lambda b, x: dist.Normal(b * jnp.append(0, jnp.asarray(x[:-1]) > 0)),
        lambda b, x: dist.Normal(b * (jnp.asarray(x[:, None]) > jnp.arange(2)).sum(1)),
        lambda b, x: dist.Normal(b * jnp.where(x, 1.0, 0.0)),
        lambda b, x: dist.Normal(b * np.where(x, 1.0, 0.0)),
        lambda b, x: dist.Normal(b * x.astype(bool)),
        lambda b, x: dist.Normal(b * (x.astype(int) > 0)),
        lambda b, x: dist.Normal(b * np.logical_not(x)),
        lambda b, x: dist.Normal(b * np.isin(x, [2, 3])),
        lambda b, x: dist.Normal(jnp.where(b > 50, x, 0.0)),
        lambda b, x: dist.Normal(qx.map(lambda own: own * b, x)),
    ],
)
def test_a_gap_that_matters(likelihood):
    with pytest.raises(qx.ModelError, match="Column 'x' has a missing value in row 1,"):
        FlatModel(around(likelihood), {"unused": np.full(4, NAN), "y": [NAN, *Y[1:]], "x": X})


def test_a_comparison_for_a_group_that_has_no_rows():
    model = around(lambda b, x: dist.Normal((b * (jnp.asarray(x) > 1))[np.array([0, 2, 2, 3])]))
    expected = stats.norm.logpdf(Y, [0, 0.3, 0.3, 0]).sum() + stats.norm.logpdf(0.3)
    density = qx.log_density(model, {"x": X, "y": Y})
    assert density.value_and_grad([0.3])[0] == pytest.approx(expected)
    assert qx.predict(model, {"x": X, "y": Y}, {"b": 0.3}, draws=2)["y"].shape == (1, 2, 4)


def test_the_blame_skips_rows_whose_outcome_is_missing():
    data = {"x": [NAN, NAN, 1.0, NAN], "y": [NAN, NAN, 1.0, 2.0]}
    with pytest.raises(qx.ModelError, match="Column 'x' has a missing value in row 3,"):
        FlatModel(around(line), data)


def test_missing_groups():
    model = around(lambda b, g: dist.Normal(qx.deterministic("mean", (b * np.array([1, 2]))[g])))
    density = qx.log_density(model, {"x": ["b", None, "a"], "y": [1.0, NAN, 0.0]})
    assert density.value_and_grad([0.5])[0] == pytest.approx(stats.norm.logpdf([0, 0.5, 0.5]).sum())
    np.testing.assert_array_equal(density.constrain([0.5])["mean"], [1.0, NAN, 0.5])
    for groups in (["b", None, "a"], pd.Series([1, None, 0], dtype="Int64")):
        with pytest.raises(qx.ModelError, match="Column 'x' has a missing value in row 1,"):
            FlatModel(model, {"x": groups, "y": Y[:3]})


def test_nan_that_the_model_makes_names_the_site():
    with pytest.raises(qx.ModelError, match=r"site 'y' .* at \[3\] depends on a NaN"):
        FlatModel(around(lambda b, x: line(b, np.log(x))), {"x": Y, "y": Y})
