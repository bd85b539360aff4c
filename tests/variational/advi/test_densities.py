"""Fits on minibatches of a Poisson regression, whose ELBO has a closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import root
from scipy.stats import norm, poisson

import quincunx as qx
from quincunx import distributions as dist
from quincunx.optimize.target import Target
from tests.variational.advi.fits import assert_optimum, converged

ROWS = 100_000


def regression(X, y):
    beta = qx.sample("beta", dist.Normal(np.zeros(X.shape[1]), 1.0))
    with qx.plate("row", len(y), subsample_size=50) as idx:
        qx.sample("y", dist.Poisson(jnp.exp(X[idx] @ beta)), obs=y[idx])


def simulated(rare_share=0.5):
    random = np.random.default_rng(0)
    is_rare = random.random(ROWS) < rare_share
    X = np.column_stack([np.ones(ROWS), random.normal(2.0, 1.0, ROWS), is_rare])
    return {"X": X, "y": random.poisson(np.exp(X @ [0.5, 0.3, -0.4]))}


def diagonal_optimum(X, y):
    def conditions(vector):
        mean, variances = vector[:3], np.exp(vector[3:])
        rates = np.exp(X @ mean + X**2 @ variances / 2)
        slopes = (X.T @ (y - rates) - mean) / (1 + rates @ X**2)
        return np.append(slopes, np.log(variances * (1 + rates @ X**2)))

    solution = root(conditions, [0.5, 0.3, -0.4, -12, -12, -8], tol=1e-12).x
    assert np.abs(conditions(solution)).max() < 1e-9
    return solution[:3], np.exp(solution[3:] / 2)


@pytest.fixture(scope="module")
def density():
    return qx.log_density(regression, simulated())


def test_reaches_the_optimum_of_all_the_rows_in_a_few_passes(density, monkeypatch):
    evaluate, passes = Target.evaluate, []

    def counted(self, points):
        passes.append(len(points) if self.dim == density.dim else 0)
        return evaluate(self, points)

    monkeypatch.setattr(Target, "evaluate", counted)
    assert_optimum(converged(density).gaussian, *diagonal_optimum(**simulated()))
    assert 0 < sum(passes) < 10


def test_full_rank_matches_the_curvature_of_all_the_rows(density):
    X, (mean, _) = simulated()["X"], diagonal_optimum(**simulated())
    covariance = np.linalg.inv(X.T * np.exp(X @ mean) @ X + np.eye(3))
    gaussian = converged(density, full_rank=True).gaussian
    assert_optimum(gaussian, mean, np.sqrt(covariance.diagonal()))


def test_a_predictor_that_most_batches_lack_is_still_right():
    data = simulated(rare_share=1e-4)
    assert_optimum(converged(qx.log_density(regression, data)).gaussian, *diagonal_optimum(**data))


def test_the_draws_are_judged_on_all_the_rows(density):
    fit = qx.approximate(density, method="advi", full_rank=True, draws=3, seed=0)
    (X, y), draws = simulated().values(), fit["beta"][0]
    exact = [norm.logpdf(x).sum() + poisson.logpmf(y, np.exp(X @ x)).sum() for x in draws]
    np.testing.assert_allclose(fit.stats["lp"][0], exact, rtol=1e-10)
    assert fit.pareto_k < 0.7
