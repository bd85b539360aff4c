import functools
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers, memory
from quincunx.density.flat import FlatModel
from quincunx.results.likelihood import observations, pointwise_log_likelihood

Y = np.array([0.5, -1.0, 2.0, 0.1])
RANDOM = np.random.default_rng(0)


def positive(*shape):
    return RANDOM.uniform(0.2, 0.8, size=(2, 3, *shape))


def log_likelihood(model, draws, backend="native"):
    return pointwise_log_likelihood(FlatModel(model), draws, backend)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_masks_gaps_scales_events_and_factors(backend):
    gappy, pairs = np.array([0.5, np.nan, 2.0, 0.1]), Y.reshape(2, 2)
    covariance = np.array([[2.0, 0.5], [0.5, 1.0]])

    def model():
        mu, sigma = qx.sample("mu", dist.Normal()), qx.sample("sigma", dist.HalfNormal())
        with qx.plate("row", list("abcd")), handlers.mask(mask=np.arange(4) != 3):
            qx.sample("gappy", dist.Normal(mu, sigma), obs=gappy)
        with handlers.scale(scale=np.arange(1.0, 5.0)):
            qx.sample("weighted", dist.Normal(mu, sigma), obs=jnp.sin(Y))
        qx.sample("pairs", dist.MultivariateNormal(mu * np.ones(2), covariance), obs=pairs)
        qx.factor("penalty", -(mu**2))

    flat, draws = FlatModel(model), {"mu": positive(), "sigma": positive()}
    found = pointwise_log_likelihood(flat, draws, backend)
    normal = stats.norm(draws["mu"][..., None], draws["sigma"][..., None])
    assert list(found) == ["gappy", "weighted", "pairs"]
    np.testing.assert_allclose(found["gappy"], normal.logpdf([0.5, 2.0]))
    np.testing.assert_allclose(found["weighted"], np.arange(1, 5) * normal.logpdf(np.sin(Y)))
    errors = pairs - draws["mu"][..., None, None]
    expected = stats.multivariate_normal(cov=covariance).logpdf(errors)
    np.testing.assert_allclose(found["pairs"], expected)

    data = observations(flat)
    np.testing.assert_array_equal(data["gappy"].values, gappy)
    np.testing.assert_array_equal(data["gappy"].counted, [True, False, True, False])
    assert data["gappy"].axes[0].labels == tuple("abcd")
    np.testing.assert_allclose(data["weighted"].values, np.sin(Y))
    assert data["pairs"].counted.shape == (2,)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_observations_that_depend_on_no_parameter(backend):
    def model():
        qx.sample("mu", dist.Normal())
        qx.sample("y", dist.Normal(0.3, 2.0), obs=Y)

    found = log_likelihood(model, {"mu": positive()}, backend)["y"]
    expected = np.broadcast_to(stats.norm.logpdf(Y, 0.3, 2.0), (2, 3, 4))
    np.testing.assert_allclose(found, expected, 1e-13)


def test_draws_on_the_edge_of_their_support():
    def model():
        shares = qx.sample("shares", dist.Dirichlet(np.ones(3)))
        qx.sample("y", dist.Categorical(shares), obs=np.array([0, 1]))

    found = log_likelihood(model, {"shares": np.array([[[1.0, 0.0, 0.0], [0.5, 0.5, 0.0]]])})
    np.testing.assert_allclose(found["y"], [[[0.0, -np.inf], [np.log(0.5), np.log(0.5)]]])


def test_sites_in_loops_and_branches():
    def model():
        def step(last, row):
            y, is_seen = row
            spread = qx.sample("spread", dist.Uniform(0.0, 1.0 + last))
            with handlers.mask(mask=is_seen):
                qx.sample("y", dist.Normal(last, spread), obs=y)

            def surprise():
                rate = qx.sample("rate", dist.Exponential(1.0))
                qx.sample("size", dist.Exponential(rate), obs=y)

            qx.cond(y > 0.2, surprise, lambda: None)
            return spread, None

        qx.scan(step, 0.0, (Y, np.array([True, True, False, True])))

    spread, rate = positive(4), np.where(Y > 0.2, positive(4), np.nan)
    found = log_likelihood(model, {"spread": spread, "rate": rate})
    last = np.concatenate([np.zeros((2, 3, 1)), spread[..., :-1]], -1)
    np.testing.assert_allclose(found["y"], stats.norm(last, spread).logpdf(Y)[..., [0, 1, 3]])
    np.testing.assert_allclose(found["size"], (np.log(rate) - rate * Y)[..., [0, 2]])


def test_gaps_in_a_loop_and_in_a_branch_on_a_parameter():
    gappy = np.array([0.5, np.nan, 2.0])

    def model():
        mu = qx.sample("mu", dist.Normal())

        def row(y):
            def observe(mean):
                return lambda: qx.sample("y", dist.Normal(mean, 1.0), obs=y)

            qx.cond(mu > 0, observe(mu), observe(0.0))

        qx.map(row, gappy)

    flat, mu = FlatModel(model), positive()
    np.testing.assert_array_equal(observations(flat)["y"].values, gappy)
    found = pointwise_log_likelihood(flat, {"mu": mu})["y"]
    np.testing.assert_allclose(found, stats.norm(mu[..., None]).logpdf([0.5, 2.0]))


def test_it_is_of_the_model_as_it_was_fitted():
    spread = 1.0

    def model():
        qx.sample("y", dist.Normal(qx.sample("mu", dist.Normal()), spread), obs=Y)

    flat, mu = FlatModel(model), RANDOM.normal(size=(3, 201))  # Several blocks, and part of one.
    spread = 3.0
    found = pointwise_log_likelihood(flat, {"mu": mu})
    np.testing.assert_allclose(found["y"], stats.norm(mu[..., None]).logpdf(Y))


def test_products_with_wide_matrices():
    X, y = RANDOM.normal(size=(1003, 41)), RANDOM.normal(size=1003)
    counts = RANDOM.integers(3, size=X.shape)

    def mean(xp, X, beta):
        pair = xp.stack([beta, beta**2], axis=1)
        from_vectors = X @ beta + xp.tanh(beta) @ xp.sin(X.T) + counts @ beta
        return from_vectors + (X @ pair).prod(axis=1) + (pair.T @ X.T)[1]

    def model(X):
        beta = qx.sample("beta", dist.Normal().expand([41]))
        qx.sample("y", dist.Normal(mean(jnp, X, beta), 1.0), obs=y)

    draws = RANDOM.normal(size=(2, 13, 41))
    for data in (X, X[::-1] + 1):  # The second finds the code of the first.
        expected = stats.norm([[mean(np, data, x) for x in chain] for chain in draws]).logpdf(y)
        found = log_likelihood(functools.partial(model, data), {"beta": draws})
        np.testing.assert_allclose(found["y"], expected)


@pytest.mark.parametrize("rows", [301, 40_001])  # Many draws to a block, and one.
def test_a_log_link_with_group_effects(rows):
    group, counts = RANDOM.integers(30, size=rows), RANDOM.poisson(1.0, rows)

    def model():
        effects = qx.sample("effects", dist.Normal().expand([30]))
        qx.sample("y", dist.Poisson(jnp.exp(effects[group])), obs=counts)

    effects = positive(30)
    effects[0, 0, 0] = -800.0  # A rate of zero.
    expected = stats.poisson.logpmf(counts, np.exp(effects[..., group]))
    np.testing.assert_allclose(log_likelihood(model, {"effects": effects})["y"], expected, 1e-12)


def test_labels_of_one_row_are_summed_out_and_shared_ones_are_given():
    chances, others = np.array([[0.3, 0.7], [0.9, 0.1]]), np.array([1, 0, 0, 1])

    def model():
        mu = qx.sample("mu", dist.Normal(np.zeros((2, 2)), 1.0))
        shared = qx.sample("shared", dist.Bernoulli(0.5))
        with qx.plate("row", 4):
            a = qx.sample("a", dist.Categorical(jnp.asarray(chances)[shared]))
            b = qx.sample("b", dist.Bernoulli(0.2))
            qx.sample("y", dist.Normal(mu[a, b], 1.0), obs=Y)
            qx.sample("other", dist.Bernoulli(0.1 + 0.5 * a), obs=others)

    mu, shared = positive(2, 2), RANDOM.integers(2, size=(2, 3))
    found = log_likelihood(model, {"mu": mu, "shared": shared})
    joint = without_y = 0.0
    for a, b in itertools.product(range(2), range(2)):
        rest = chances[shared, a, None] * [0.8, 0.2][b] * stats.bernoulli(0.1 + a / 2).pmf(others)
        joint, without_y = joint + rest * stats.norm(mu[..., a, b, None]).pdf(Y), without_y + rest
    np.testing.assert_allclose(found["y"], np.log(joint / without_y))


def test_rows_whose_labels_are_known_beside_rows_whose_labels_are_not():
    def model():
        mu = qx.sample("mu", dist.Normal(np.zeros(2), 1.0))
        z = qx.sample("z", dist.Bernoulli(0.25).expand([2]))
        qx.sample("y", dist.Normal(mu[jnp.concatenate([np.array([0, 1]), z])], 1.0), obs=Y)

    mu = positive(2)
    each = stats.norm(mu[..., None]).logpdf(Y)
    mixed = special.logsumexp(each[..., 2:], axis=2, b=np.array([[0.75], [0.25]]))
    expected = np.concatenate([each[..., [0, 1], [0, 1]], mixed], -1)
    np.testing.assert_allclose(log_likelihood(model, {"mu": mu})["y"], expected)


def test_a_hidden_chain_is_taken_at_its_draws():
    def model():
        mu = qx.sample("mu", dist.Normal(np.zeros(2), 1.0))

        def step(last, y):
            z = qx.sample("z", dist.Bernoulli(0.1 + 0.8 * last))
            qx.sample("y", dist.Normal(mu[z], 1.0), obs=y)
            return z, None

        qx.scan(step, 0, Y)

    mu, z = positive(2), RANDOM.integers(2, size=(2, 3, 4))
    expected = stats.norm(np.take_along_axis(mu, z, -1)).logpdf(Y)
    np.testing.assert_allclose(log_likelihood(model, {"mu": mu, "z": z})["y"], expected)


def shifted():
    mean = qx.deterministic("mean", 1.0 + qx.sample("shift", dist.Normal()))
    qx.sample("y", dist.Normal(mean, qx.sample("sigma", dist.HalfNormal())), obs=Y)


def test_sites_that_were_not_stored():
    mean, sigma = positive(), positive()
    found = log_likelihood(shifted, {"mean": mean, "sigma": sigma})
    np.testing.assert_allclose(found["y"], stats.norm(mean[..., None], sigma[..., None]).logpdf(Y))
    with pytest.raises(qx.QuincunxError, match="needs draws of 'sigma', which the fit did not"):
        log_likelihood(shifted, {"mean": mean})


def test_what_will_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    many = np.broadcast_to(1.0, (4, 10**7))
    with pytest.raises(qx.QuincunxError, match=r"1\.3 GB .* log_likelihood=False"):
        log_likelihood(shifted, {"shift": many, "sigma": many})
