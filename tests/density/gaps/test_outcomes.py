"""Missing observations, against densities of the values that are present."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from quincunx.density.flat import FlatModel

NAN = np.nan
Y = np.array([0.5, NAN, 2.0, NAN, 1.5])
COVARIANCE = np.array([[2.0, 0.6, 0.3], [0.6, 1.0, -0.2], [0.3, -0.2, 1.5]])
VECTORS = np.array([[1, 2, 0], [NAN, 1, -1], [NAN, NAN, NAN], [0.5, NAN, NAN], [NAN, 0, 2]])


def around(observe):
    return lambda y: observe(qx.sample("mu", dist.Normal()), y)


def assert_matches(model, data, log_likelihood, missing):
    def exact(mu):
        return log_likelihood(mu) + stats.norm.logpdf(mu)

    density = qx.log_density(model, data)
    value, gradient = density.value_and_grad([0.3])
    assert value == pytest.approx(exact(0.3), rel=1e-12)
    assert gradient == pytest.approx([(exact(0.3 + 1e-6) - exact(0.3 - 1e-6)) / 2e-6], rel=1e-6)
    assert density.flat.missing == {"y": missing}


@pytest.mark.parametrize(
    "observe",
    [
        lambda mu, y: qx.sample("y", dist.Normal(mu), obs=np.log(y)),
        lambda mu, y: qx.sample("y", dist.Normal(mu), obs=jnp.log(y)),
        lambda mu, y: qx.sample("y", dist.Normal(mu).expand([5]).to_event(1), obs=np.log(y)),
        lambda mu, y: qx.sample("y", dist.Normal(mu).mask(~np.isnan(y)), obs=np.log(y)),
        lambda mu, y: qx.map(lambda own: qx.sample("y", dist.Normal(mu), obs=own), np.log(y)),
        lambda mu, y: handlers.condition(qx.sample, {"y": np.log(y)})("y", dist.Normal(mu)),
    ],
)
def test_ways_to_observe(observe):
    present = np.log([0.5, 2.0, 1.5])
    assert_matches(around(observe), {"y": Y}, lambda mu: stats.norm.logpdf(present, mu).sum(), 2)


@pytest.mark.parametrize(("df", "is_looped"), [(None, False), (4.0, False), (None, True)])
def test_vectors_are_marginalised(df, is_looped):
    def observe(mu, y):
        loc, factor = mu * np.arange(1, 4), jnp.exp(mu) * np.linalg.cholesky(COVARIANCE)
        d = dist.MultivariateNormal(loc, scale_tril=factor)
        d = dist.MultivariateStudentT(df, loc, factor) if df else d
        if is_looped:
            return qx.map(lambda row: qx.sample("y", d, obs=row), y)
        with qx.plate("row", len(y)):
            return qx.sample("y", d, obs=y)

    def exact(mu):
        total = 0.0
        for row in VECTORS[[0, 1, 3, 4]]:
            has = ~np.isnan(row)
            block = (mu * np.arange(1, 4))[has], np.exp(2 * mu) * COVARIANCE[has][:, has]
            family = stats.multivariate_t(*block, df) if df else stats.multivariate_normal(*block)
            total += family.logpdf(row[has])
        return total

    assert_matches(around(observe), {"y": VECTORS}, exact, 7)


def test_other_partly_missing_events_are_refused():
    model = around(lambda mu, y: qx.sample("y", dist.Dirichlet(jnp.exp(mu) * np.ones(3)), obs=y))
    shares = np.array([[0.2, 0.3, 0.5], [NAN, NAN, NAN], [0.1, NAN, NAN]])
    assert FlatModel(model, {"y": shares[:2]}).missing == {"y": 3}
    with pytest.raises(qx.ModelError, match=r"y\[2\] is partly missing, and a Dirichlet"):
        FlatModel(model, {"y": shares})


def test_a_loop_cannot_go_on_with_a_missing_value():
    def observe(mu, y):
        qx.scan(lambda last, own: (qx.sample("y", dist.Normal(last + mu), obs=own), None), 0.0, y)

    with pytest.raises(qx.ModelError, match="'y' has a missing value in row 1,"):
        FlatModel(around(observe), {"y": Y})
    at_the_end = {"y": [1.0, 3.0, NAN, NAN]}
    assert_matches(around(observe), at_the_end, lambda mu: stats.norm.logpdf([1, 2], mu).sum(), 2)


@pytest.mark.parametrize("y", [[1.0, NAN, -2.0], [1.0, 3.0, -2.0]])
def test_nan_that_the_model_makes_is_not_missing(y):
    with pytest.raises(qx.ValidationError, match=r"y\[2\] is NaN, but not .*test_outcomes.py"):
        FlatModel(around(lambda mu, y: qx.sample("y", dist.Normal(mu), obs=np.log(y))), {"y": y})
    traced = around(lambda mu, y: qx.sample("y", dist.Normal(mu), obs=jnp.log(y)))
    assert np.isnan(qx.log_density(traced, {"y": y}).value_and_grad([0.0])[0])


def test_one_gap_must_not_spread_to_all():
    model = around(lambda mu, y: qx.sample("y", dist.Normal(mu), obs=y - y.mean()))
    with pytest.raises(qx.ModelError, match="Every observation is NaN"):
        FlatModel(model, {"y": Y})


def test_gaps_leave_the_rows_reduced():
    def line(x, y):
        qx.sample("y", dist.Normal(qx.sample("slope", dist.Normal()) * x), obs=y)

    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    y[::7] = x[::14] = NAN
    flat = FlatModel(line, {"x": x, "y": y})
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(flat.value_and_grad)(np.zeros(1))
    assert max(x.aval.size for equation in traced.eqns for x in equation.outvars) < 100
