"""Gamma, Beta and Dirichlet variables as latent sites, and their densities at the extremes."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean
from tests.probability.cases.gamma import beta_log_prob, gamma_log_prob

TINY = np.finfo(float).tiny


def assert_recovers(draws, mean, log_mean):
    assert_mean(draws, mean)
    assert_mean(np.log(draws), log_mean)


def assert_gamma(draws, a, rate):
    assert (draws >= TINY).all()
    assert_recovers(draws, a / rate, special.digamma(a) - np.log(rate))


def assert_shares(draws, a, total):
    assert ((draws >= TINY) & (draws < 1)).all()
    assert_recovers(draws, a / total, special.digamma(a) - special.digamma(total))


def fit(model):
    """Default settings but for the length: `assert_mean` wants 400 effective draws of a rarity."""
    return qx.mcmc(model, seed=0, draws=4000)


def test_gamma_prior():
    posterior = qx.mcmc(lambda: qx.sample("x", dist.Gamma(0.01)), seed=0)
    assert not posterior.stats["diverging"].any()
    assert_gamma(posterior["x"], 0.01, 1.0)


def test_beta_prior():
    posterior = fit(lambda: qx.sample("x", dist.Beta(0.01, 0.01)))
    assert not posterior.stats["diverging"].any()
    assert_shares(posterior["x"], 0.01, 0.02)
    assert_mean(abs(posterior["x"] - 0.5) <= 0.4, 0.02159)


def test_dirichlet_prior_with_traced_concentrations():
    posterior = qx.mcmc(lambda: qx.sample("x", dist.Dirichlet(jnp.full(3, 0.01))), seed=0)
    assert not posterior.stats["diverging"].any()
    assert_shares(posterior["x"], 0.01, 0.03)
    assert dist.constraints.simplex.check(posterior["x"]).all()


def test_conjugate_posteriors_in_plates_and_events():
    events, successes, counts = np.array([0, 3]), np.array([0, 4]), np.array([5, 3, 0])
    y = np.array([120.0, -80.0, 45.0, -160.0])

    def model():
        rate = qx.sample("rate", dist.Gamma(0.01, 1.0).expand((2,)).to_event())
        qx.sample("events", dist.Poisson(10 * rate).to_event(), obs=events)
        with qx.plate("coin", 2):
            chance = qx.sample("chance", dist.Beta(0.01, 0.01).mask(np.ones(2, bool)))
            qx.sample("successes", dist.Binomial(10, chance), obs=successes)
        shares = qx.sample("shares", dist.Dirichlet(np.full(3, 0.01)))
        qx.factor("counts", jnp.sum(counts * jnp.log(shares)))
        variance = qx.sample("variance", dist.InverseGamma(0.001, 0.001))
        with qx.plate("row", len(y)):
            qx.sample("y", dist.Normal(0.0, jnp.sqrt(variance)), obs=y)

    posterior = fit(model)
    assert_gamma(posterior["rate"], 0.01 + events, 11.0)
    assert_shares(posterior["chance"], 0.01 + successes, 10.02)
    assert_shares(posterior["shares"], 0.01 + counts, 8.03)
    assert_gamma(1 / posterior["variance"], 2.001, 0.001 + y @ y / 2)


def test_a_latent_concentration_keeps_its_prior_on_both_sides_of_the_stretch():
    def model():
        a = qx.sample("a", dist.Uniform(0.02, 1.0))
        qx.deterministic("scaled", a * jnp.log(qx.sample("x", dist.Gamma(a, 2.0))))

    posterior = fit(model)
    grid = np.linspace(0.02, 1.0, 2001)
    assert_mean(posterior["a"], 0.51)
    assert_mean(posterior["x"], 0.255)
    assert_mean(posterior["scaled"], np.mean(grid * (special.digamma(grid) - np.log(2))))


def log_dirichlet(value, a):
    return stats.dirichlet(np.array([a, 2 * a, 4.0])).logpdf(value)


@pytest.mark.parametrize(
    ("build", "exact"),
    [
        (lambda a: dist.Gamma(a, 3.0), lambda x, a: stats.gamma(a, 0, 1 / 3).logpdf(x)),
        (lambda a: dist.InverseGamma(a, 3.0), lambda x, a: stats.invgamma(a, 0, 3).logpdf(x)),
        (lambda a: dist.Beta(a, 2 * a), lambda x, a: stats.beta(a, 2 * a).logpdf(x)),
        (lambda a: dist.Dirichlet(jnp.array([a, 2 * a, 4.0])), log_dirichlet),
    ],
    ids=["Gamma", "InverseGamma", "Beta", "Dirichlet"],
)
def test_coordinates_are_a_bijection_with_the_right_density(build, exact):
    shape = build(1.0).event_shape and (2,)

    def measure(a, x):
        d = build(a)
        value, log_det = d._bijection.forward(x)
        jacobian = jax.jacfwd(lambda x: jnp.ravel(d._bijection(x))[: x.size])(x)
        return value, log_det, jacobian, d._bijection.inverse(value), d._as_latent(x)._score(value)

    with jax.enable_x64(True):
        compiled = qx.jit(measure, backend="native")
        for a in (1e-4, 0.02, 0.3, 2.0):
            for x in (np.full(shape, -1.3), np.full(shape, 0.4) * ([1, -2] if shape else 1)):
                x = 0.2 * x if a < 0.1 else x  # Further out the value underflows.
                value, log_det, jacobian, (back, inverse_log_det), score = compiled(a, x)
                slope = np.linalg.det(jacobian.reshape(x.size, x.size))
                np.testing.assert_allclose([log_det, -inverse_log_det], np.log(abs(slope)), 1e-8)
                np.testing.assert_allclose(back, x, 1e-9)
                np.testing.assert_allclose(score, exact(value, a), 1e-9)


def test_densities_outlive_the_underflow_of_the_value():
    def model():
        qx.sample("gamma", dist.Gamma(2.0))
        qx.sample("beta", dist.Beta(2.0, 3.0))

    density = qx.log_density(model, {})
    value, gradient = density.value_and_grad(np.array([-2000.0, 3000.0]))
    np.testing.assert_allclose([value, *gradient], [-13000 + np.log(12), 2, -3], 1e-13)


def test_a_masked_latent_entry_may_have_invalid_parameters():
    def model():
        qx.sample("x", dist.Beta(np.array([0.01, np.nan]), 2.0).mask(np.array([True, False])))

    _, found = qx.log_density(model, {}).value_and_grad(np.array([-1.0, 0.7]))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1], -np.tanh(0.35))  # Only the sigmoid's Jacobian is left.


def test_a_fit_scores_known_huge_concentrations_without_cancellation():
    density = qx.log_density(lambda: qx.sample("x", dist.Gamma(1e15, 1e15)), {})
    value, _ = density.value_and_grad(np.zeros(1))
    np.testing.assert_allclose(value, 0.5 * np.log(1e15 / (2 * np.pi)), 1e-13)


def test_densities_keep_their_digits_at_huge_concentrations():
    def log_probs(a, x):
        families = dist.Gamma(a, 2 * a), dist.InverseGamma(a, a / 2), dist.Beta(a, a)
        return [d.log_prob(x) for d in families]

    a, x = 2.0**40, 0.5 + 2.0**-21
    with jax.enable_x64(True):
        found = qx.jit(log_probs, backend="native")(a, x)
    with mp.workdps(50):
        a, x = mp.mpf(a), mp.mpf(x)
        inverse = gamma_log_prob(1 / x, a, a / 2) - 2 * mp.log(x)
        exact = gamma_log_prob(x, a, 2 * a), inverse, beta_log_prob(x, a, a)
    np.testing.assert_allclose(found, np.array(exact, float), 1e-10)


def test_gamma_has_its_finite_limit_at_zero():
    found = dist.Gamma(np.array([1.0, 0.5, 2.0]), 3.0).log_prob(0.0)
    np.testing.assert_allclose(found, [np.log(3), -np.inf, -np.inf], 1e-6)
