import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_moments
from tests.probability.combinators.native import assert_counts, key, log_density, run

HALVES = dist.Categorical([0.5, 0.5])
ORDERED, PLANE = dist.constraints.ordered_vector, dist.constraints.real_vector


def test_a_weight_of_zero():
    probs, loc = np.array([0.0, 0.5, 0.5]), np.arange(3.0)

    def same(probs, loc):
        return dist.Mixture(dist.Categorical(probs), dist.Normal(loc)).log_prob(0.3)

    def general(logits, loc):
        parts = [dist.Normal(x) for x in loc]
        return dist.Mixture(dist.Categorical(logits=logits), parts).log_prob(0.3)

    (value, (by_probs, by_loc)), (other, (by_logits, other_by_loc)) = run(
        lambda *weights: [
            jax.value_and_grad(f, (0, 1))(w, loc) for f, w in zip((same, general), weights)
        ],
        probs,
        np.array([-np.inf, 3.0, 3.0]),
    )
    assert_allclose([value, other], -1.59380324642659, rtol=1e-14)
    ratios = stats.norm.pdf(0.3, loc) / np.exp(value)
    assert_allclose([by_probs, by_logits], [ratios, probs * (ratios - 1)])
    assert_allclose([by_loc, other_by_loc], [probs * ratios * (0.3 - loc)] * 2)


def test_a_component_without_weight_cannot_swamp_the_others():
    d = dist.Mixture(dist.Categorical([0.0, 1.0]), [dist.Cauchy(), dist.Normal(100.0)])
    found = run(lambda: (d.log_prob(0.0), d.mean, d.variance))
    assert_allclose(found, [stats.norm.logpdf(100), 100, 1])


def test_components_with_different_supports():
    x = np.array([-3.0, -1.5, -0.5, 1.0])

    def log_prob(rate):
        return dist.Mixture(HALVES, [dist.Gamma(2.0, rate), dist.Uniform(-2.0, -1.0)]).log_prob(x)

    found, slopes = run(lambda rate: (log_prob(rate), jax.jacrev(log_prob)(rate)), 3.0)
    assert_allclose(np.exp(found), [0, 0.5, 0, 4.5 * np.exp(-3)])
    assert_allclose(slopes, [0, 0, 0, 2 / 3 - 1])
    steps = dist.Mixture(HALVES, dist.Uniform([0.0, 2.0], [1.0, 3.0]))
    with pytest.raises(qx.ValidationError, match="between 0 and 1 or between 2 and 3"):
        steps.observable(1.5)


def test_components_with_their_own_bounds():
    low, high, x = np.array([-1.0, 2.0]), np.array([0.0, np.inf]), np.array([-0.5, 1.0, 3.0])
    d, parts = (
        dist.Mixture(HALVES, dist.TruncatedNormal(low=low, high=high)),
        stats.truncnorm(low, high),
    )
    log_prob, cdf = run(lambda: (d.log_prob(x), d.cdf(x)))
    assert_allclose(np.exp(log_prob), parts.pdf(x[:, None]).mean(axis=1))
    assert_allclose(cdf, parts.cdf(x[:, None]).mean(axis=1))


def test_an_atom_outweighs_a_density():
    d = dist.Mixture(HALVES, [dist.Poisson(1.0), dist.Normal()])
    found = run(lambda: d.log_prob(np.array([1.0, 1.5, -1.0])))
    assert_allclose(2 * np.exp(found), [np.exp(-1), *stats.norm.pdf([1.5, -1])])


def test_counts_with_weights_by_row():
    probs, rate = np.array([[0.2, 0.8], [1.0, 0.0]]), np.array([1.0, 4.0])
    d, k = dist.Mixture(dist.Categorical(probs), dist.Poisson(rate)), np.arange(8)[:, None]
    exact = stats.poisson.pmf(k, rate) @ probs.T
    log_prob, draws, steps = run(lambda: (d.log_prob(k), d.sample(key(), 2000), d.icdf(d.cdf(k))))
    assert_allclose(np.exp(log_prob), exact)
    assert (steps == k).all()
    assert_counts(draws[:, 0], exact[:, 0])
    assert_counts(draws[:, 1], exact[:5, 1])


def test_vector_events():
    probs, loc = np.array([0.3, 0.7]), np.array([[0.0, 1.0, 2.0], [3.0, -1.0, 2.0]])
    mixing, x = dist.Categorical(probs), np.linspace(-1, 2, 12).reshape(4, 3)
    same = dist.Mixture(mixing, dist.MultivariateNormal(loc, np.eye(3)))
    general = dist.Mixture(mixing, [dist.Normal(row).to_event() for row in loc])
    density = stats.norm.pdf(x[:, None], loc).prod(axis=-1) @ probs
    mean, variance = probs @ loc, 1 + probs @ loc**2 - (probs @ loc) ** 2
    for log_prob, moments, draws in run(
        lambda: [
            (d.log_prob(x), (d.mean, d.variance), d.sample(key(), (2, 1000)))
            for d in (same, general)
        ]
    ):
        assert_allclose(np.exp(log_prob), density)
        assert_allclose(moments, [mean, variance])
        assert_moments(draws, mean, np.sqrt(variance))


def test_masked_rows_may_be_invalid():
    scale = np.array([[1.0, 2.0], [1.0, 1.0], [np.nan, -1.0]])
    probs = np.array([[0.5, 0.5], [1.0, 0.0], [np.nan, 3.0]])

    def model():
        components = dist.Normal(qx.sample("loc", dist.Normal()), scale)
        d = dist.Mixture(dist.Categorical(probs), components).mask(np.array([True, True, False]))
        qx.sample("y", d, obs=np.array([0.0, 1.0, np.nan]))

    value, gradient = log_density(model, {}, [0.0])
    assert value == pytest.approx(stats.norm.logpdf([0, 0, 1]).sum() + np.log(0.75))
    assert gradient == pytest.approx([1.0])


def test_latent_sites():
    def model():
        qx.sample("joined", dist.Mixture(HALVES, [dist.Beta(2.0, 2.0), dist.Gamma(3.0, 3.0)]))

    mean = 0.5 * (0.5 + 1)
    assert_moments(qx.mcmc(model, seed=0)["joined"], mean, np.sqrt(0.5 * (0.3 + 4 / 3) - mean**2))


def test_draws_of_different_families_follow_their_weights():
    def draws(weight):
        mixing = dist.Categorical(jnp.stack([weight, 1 - weight]))
        return dist.Mixture(mixing, [dist.Normal(), dist.Logistic(2.0)]).sample(key(), 4000)

    slopes = run(jax.jacfwd(draws), 0.3)
    assert abs(slopes.mean() + 2.0) < 4.5 * stats.sem(slopes) < 0.1


@pytest.mark.parametrize(
    "components",
    [
        lambda loc: dist.Normal(loc + np.zeros((2, 3))).to_event(1),
        lambda loc: [dist.Uniform(0.0, 1.0), dist.Uniform(loc + 2, 3.0)],
        lambda loc: [dist.Normal(loc), dist.Censored(dist.Normal(), low=0.0)],
    ],
)
def test_draws_that_would_have_to_jump_refuse_a_gradient_in_the_weights(components):
    def draw(logits, loc):
        return dist.Mixture(dist.Categorical(logits=logits), components(loc)).sample(key()).sum()

    jax.eval_shape(jax.grad(draw, 1), np.zeros(2), 0.0)
    with pytest.raises(qx.ModelError, match=r"no derivative in this Mixture\w+'s weights"):
        jax.eval_shape(jax.grad(draw, 0), np.zeros(2), 0.0)


def test_a_declared_support():
    parts = [dist.ImproperUniform(c, event_shape=(2,)) for c in (ORDERED, PLANE)]
    with pytest.raises(qx.ModelError, match="cannot join the supports 'increasing' and 'finite'"):
        dist.MixtureGeneral(HALVES, parts)
    d = dist.MixtureGeneral(HALVES, parts, support=PLANE)
    assert d.support is PLANE
    assert_allclose(np.exp(run(d.log_prob, np.array([[0.0, 1.0], [1.0, 0.0]]))), [1, 0.5])


@pytest.mark.parametrize(
    ("mixing", "components", "message"),
    [
        (HALVES, dist.Normal(np.zeros((2, 3))), "2 weights, but 3 components. They lie along"),
        (HALVES, [dist.Normal()], "2 weights, but 1 components"),
        (HALVES, [dist.Normal(), dist.Dirichlet(np.ones(2))], "one event shape"),
        (dist.Bernoulli(0.5), dist.Normal(np.zeros(2)), "needs a Categorical"),
        (HALVES.expand([3]), dist.Normal(np.zeros((4, 2))), "shapes that do not match"),
    ],
)
def test_parts_that_do_not_fit(mixing, components, message):
    with pytest.raises(qx.ModelError, match=message):
        dist.Mixture(mixing, components)
