"""Predictions from data with missing values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist

NAN = np.nan
POINT = {"b": 2.0, "a": np.array([1.0, -1.0])}


def regression(family, feature):
    def model(x, g, y=None):
        with qx.plate("g", g):
            a = qx.sample("a", dist.Normal())
        qx.sample("y", family(a[g] + qx.sample("b", dist.Normal()) * feature(x)), obs=y)

    return model


@pytest.mark.parametrize(
    ("family", "feature", "means"),
    [
        (dist.Normal, lambda x: x - np.nanmean(x), [1.0, 1.0]),
        (lambda x: dist.Poisson(2.0**x), lambda x: x, [8.0, 8.0]),
        (dist.Normal, lambda x: x > 1, [1.0, 1.0]),
    ],
)
def test_rows_without_predictor_or_outcome_stay_missing(family, feature, means):
    frame = pd.DataFrame(
        {"x": [1.0, NAN, 2.0, 0.0], "g": ["u", "u", "v", None], "y": [1.0, NAN, NAN, NAN]}
    )
    model = regression(family, feature)
    with pytest.warns(UserWarning, match="2 of the 4 predictions of 'y' are NaN"):
        y = qx.predict(model, frame, POINT, seed=0)["y"][0]
    assert np.isnan(y[:, [1, 3]]).all()
    assert np.all(abs(y[:, [0, 2]].mean(0) - means) < 4.5 * stats.sem(y[:, [0, 2]]))


@pytest.mark.parametrize("feature", [lambda x: x, lambda x: x > 1])
@pytest.mark.parametrize("outcome", [{}, {"y": [NAN, 1.0, 2.0]}])
def test_other_missing_predictors_are_named(feature, outcome):
    data = {"x": [1.0, NAN, 2.0], "g": list("uvu"), **outcome}
    with pytest.raises(qx.ModelError, match="Column 'x' has a missing value in row 1,"):
        qx.predict(regression(dist.Normal, feature), data, POINT)


@pytest.mark.parametrize("df", [None, 3.0])
def test_part_of_an_event_is_imputed_given_the_rest(df):
    matrix = np.array([[2.0, 1.2, -0.5], [1.2, 1.0, -0.2], [-0.5, -0.2, 1.5]])
    loc, y = np.array([1.0, 0.0, -1.0]), np.array([[4.0, NAN, 0.5], [NAN, NAN, NAN]])

    def model(y):
        mean, factor = qx.sample("b", dist.Normal()) * loc, np.linalg.cholesky(matrix)
        if df is None:
            qx.sample("y", dist.MultivariateNormal(mean, scale_tril=factor), obs=y)
        else:
            qx.sample("y", dist.MultivariateStudentT(df, mean, factor), obs=y)

    draws = qx.predict(model, {"y": y}, {"b": 1.0}, draws=4000, seed=0)["y"][0]
    residual, block = (y[0] - loc)[::2], matrix[::2, ::2]
    weights = np.linalg.solve(block, matrix[1, ::2])
    sd, squares = (1 - weights @ matrix[1, ::2]) ** 0.5, residual @ np.linalg.solve(block, residual)
    if df is None:
        given, alone = stats.norm(weights @ residual, sd), stats.norm()
    else:
        given = stats.t(df + 2, weights @ residual, sd * ((df + squares) / (df + 2)) ** 0.5)
        alone = stats.t(df)
    assert stats.kstest(draws[:, 0, 1], given.cdf).pvalue > 1e-4
    assert stats.kstest(draws[:, 1, 1], alone.cdf).pvalue > 1e-4
    assert stats.kstest((draws[:, 0, 0] - 1) / 2**0.5, alone.cdf).pvalue > 1e-4
