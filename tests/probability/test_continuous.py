"""What the contract suite leaves out: curvature, latent sites, and the von Mises's extremes."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.special.bessel import log_i0e
from quincunx.special.skew_normal import log_skew_normal_tails
from tests.probability.cases.continuous import CASES, integral, skew_normal_cdf

EXACT = {case.family: case.exact for case in CASES}


def native(function, *args):
    return qx.jit(function, backend="native")(*args)


# A row is a value and then the parameters. Most lie where a formula changes branch.
@pytest.mark.parametrize(
    ("family", "rows"),
    [
        (dist.Cauchy, [[1, 1, 2], [3, 1, 2]]),
        (dist.Logistic, [[1, 1, 2], [-60, 1, 2]]),
        (dist.Weibull, [[2, 2, 1], [1e-30, 2, 3]]),
        (dist.SkewNormal, [[0, 0, 1, 0], [-2, 0, 1, 1], [-9, 0, 1, 4], [1, 0, 1, -3]]),
        (dist.VonMises, [[0, 0, 2], [1, math.pi, 25]]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_second_derivatives(family, rows):
    rows, exact = np.array(rows, float), EXACT[family]
    direction = np.array([0.7, -0.4, 0.3, 0.9])[: rows.shape[1]]
    directions = direction * np.where(abs(rows) < 1e-9, rows + (rows == 0), 1.0)

    def curvature(row, direction):
        def along(step):
            x, *parameters = row + step * direction
            d = family(*parameters, validate_args=False)
            return jnp.stack([d.log_prob(x), d.log_cdf(x)])

        return jax.jacfwd(jax.jacrev(along))(0.0)

    def expected(function, row, direction):
        step = mp.mpf(1e-8)
        below, at, above = (function(*(row + k * step * direction)) for k in (-1, 0, 1))
        return float((below - 2 * at + above) / step**2)

    with mp.workdps(40):
        functions = exact.log_prob, lambda *arguments: mp.log(exact.cdf(*arguments))
        wanted = [[expected(f, *pair) for f in functions] for pair in zip(rows, directions)]
    np.testing.assert_allclose(native(jax.vmap(curvature), rows, directions), wanted, 1e-7)


@pytest.mark.parametrize(
    "d",
    [dist.Cauchy(1.0, 2.0), dist.Laplace(1.0, 2.0), dist.AsymmetricLaplace(1.0, 2.0, 1.0)],
    ids=lambda d: d.family,
)
def test_the_median_has_a_slope_in_the_probability(d):
    slope, log_prob = native(lambda q: (jax.grad(d.icdf)(q), d.log_prob(1.0)), 0.5)
    assert slope == pytest.approx(math.exp(-log_prob), rel=1e-12)


def test_a_quantile_that_overflows_leaks_no_nan():
    def unselected(parameters):
        quantiles = jnp.stack([f(*parameters).icdf(0.99) for f in (dist.Pareto, dist.HalfStudentT)])
        return jnp.sum(jnp.where(jnp.isfinite(quantiles), quantiles, 0.0)), quantiles

    gradient, quantiles = native(jax.grad(unselected, has_aux=True), np.array([1e-4, 1e-4]))
    assert quantiles.tolist() == [np.inf, np.inf]
    assert gradient.tolist() == [0.0, 0.0]


def test_latent_sites_have_the_density_of_their_values():
    priors = [
        dist.HalfCauchy(2.0),
        dist.LogNormal(0.3, 0.7),
        dist.Weibull(2.0, 0.6),
        dist.Kumaraswamy(0.6, 2.5),
    ]

    def both(x):
        values = [d._bijection(x) for d in priors]
        latent = [d._as_latent(x).log_prob(value) for d, value in zip(priors, values)]
        return latent, [d.log_prob(value) for d, value in zip(priors, values)]

    np.testing.assert_allclose(*native(both, np.array([-6.0, 0.0, 0.4, 5.0])), 1e-12)


def test_a_latent_kumaraswamy_keeps_its_density_where_the_value_rounds_to_an_end():
    d, x = dist.Kumaraswamy(0.02, 0.01), np.array([-900.0, 50.0, 900.0])
    found = native(lambda x: d._as_latent(x).log_prob(d._bijection(x)), x)
    with mp.workdps(450):
        a, b = mp.mpf(0.02), mp.mpf(0.01)
        wanted = [float(EXACT[dist.Kumaraswamy].log_prob(mp.sigmoid(t), a, b)) for t in x]
    np.testing.assert_allclose(found, wanted, 1e-13)


def test_skew_normal_tails_on_both_sides_of_each_change_of_method():
    a = np.array([1e-3, 0.3, 0.999, 1.001, 7, 1e4])[:, None]
    z = -np.array([0.01, 1, 1.999, 2.001, 3, 30]) / a
    found, _ = native(log_skew_normal_tails, z, a)
    with mp.workdps(25):
        wanted = np.vectorize(lambda z, a: float(mp.log(skew_normal_cdf(mp.mpf(z), a))))(z, a)
    np.testing.assert_allclose(found, wanted, 1e-15, 1e-12)


def test_log_i0e_and_two_derivatives():
    x = np.array([0, 1e-200, 1e-5, 0.5, 8, 19.99, 20.01, 300, 1e12, 1e100])
    functions = log_i0e, jax.grad(log_i0e), jax.grad(jax.grad(log_i0e))
    found = native(jax.vmap(lambda x: [f(x) for f in functions]), x)

    def expected(x):
        x = mp.mpf(x)
        ratio = mp.besseli(1, x) / mp.besseli(0, x)
        return mp.log(mp.besseli(0, x)) - x, ratio - 1, 1 - ratio**2 - ratio / x if x else 0.5

    with mp.workdps(250):
        np.testing.assert_allclose(found, np.array([expected(v) for v in x], float).T, 1e-11)


def test_concentrated_von_mises_tails():
    concentration = np.array([1e3, 1e6, 1e6, 1e12, 1e12])
    x = np.array([2.5, 1e-3, 0.03, 2e-6, 1.0])

    def log_sf(x, k):
        return dist.VonMises(0.0, k, validate_args=False).log_sf(x)

    found, (by_x, _) = native(jax.vmap(jax.value_and_grad(log_sf, (0, 1))), x, concentration)

    def expected(x, k):
        x, k = mp.mpf(x), mp.mpf(k)
        edges = [x + n / (k * mp.sin(x) + mp.sqrt(k)) for n in (0, 4, 12, 30, 70)]
        mass = integral(lambda t: mp.exp(k * (mp.cos(t) - mp.cos(x))), edges)
        return mp.log(mass) + EXACT[dist.VonMises].log_prob(x, 0, k), -1 / mass

    with mp.workdps(40):
        wanted = np.array([expected(*pair) for pair in zip(x, concentration)], float)
    np.testing.assert_allclose([found, by_x], wanted.T, 1e-12)


def test_von_mises_draws_have_unbiased_gradients_of_periodic_functions():
    count, loc = 20_000, 3.0
    concentration = np.array([0.0, 0.5, 4.0, 1e3, 1e12])
    locs = np.full((count, len(concentration)), loc)

    def total(locs, concentrations):
        draws = dist.VonMises(locs, concentrations).sample(jax.random.key(0))
        return jnp.sum(
            -2 * jnp.sin((draws - loc) / 2) ** 2 + jnp.sin(draws - loc) * is_turned
        ), draws

    is_turned = concentration < 10  # For a narrow peak the sine would drown the cosine's change.
    gradient = jax.grad(total, (0, 1), has_aux=True)
    (by_loc, by_concentration), draws = native(gradient, locs, concentration + 0 * locs)

    with mp.workdps(60):
        ratio = [mp.besseli(1, k) / mp.besseli(0, k) for k in concentration]
        rise = [1 - r**2 - r / k if k else 0.5 for r, k in zip(ratio, concentration)]
    for terms, wanted in (by_loc, np.array(ratio, float) * is_turned), (by_concentration, rise):
        error = terms.std(axis=0) / math.sqrt(count)
        assert np.all(abs(terms.mean(axis=0) - np.array(wanted, float)) < 4.5 * error)
    assert stats.kstest((draws[:, -1] - loc) * 1e6, stats.norm.cdf).pvalue > 1e-4


def test_latent_angles_cross_the_cut():
    def model():
        qx.sample("near", dist.VonMises(3.1, 40.0))
        qx.sample("flat", dist.VonMises(np.zeros(2), 0.0).to_event())
        twins = dist.VonMises(np.array([3.1, 3.1 - 2 * math.pi]), 40.0)
        qx.sample("mixed", dist.MixtureSameFamily(dist.Categorical([0.5, 0.5]), twins))
        # The prior's mode is opposite the posterior's, which is on the cut.
        pulled = qx.sample("pulled", dist.VonMises(0.0, 1.0))
        qx.sample("y", dist.VonMises(pulled, 30.0), obs=math.pi)

    fit = qx.mcmc(model, seed=0, chains=2, draws=1500, progress=False)
    assert not fit.stats["diverging"].any()
    for name, loc, concentration in (
        ("near", 3.1, 40.0),
        ("mixed", 3.1, 40.0),
        ("flat", 0, 0.0),
        ("pulled", math.pi, 29.0),
    ):
        negative = float(EXACT[dist.VonMises].cdf(mp.mpf(0), mp.mpf(loc), mp.mpf(concentration)))
        # Every chain must spend the right share of its time on each side of the cut.
        for chain in fit[name]:
            shares = (chain < 0).reshape(30, -1).mean(axis=1)
            error = shares.std(ddof=1) / math.sqrt(30)
            assert error < 0.03
            assert abs(shares.mean() - negative) < 4.5 * error
