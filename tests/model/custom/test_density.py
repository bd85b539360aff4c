"""Derived densities against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from scipy import stats
from scipy.stats import norm

import quincunx as qx
from quincunx import distributions as dist
from tests.model.custom.programs import draw, log_normal, noise

INF = np.inf


def assert_density(fn, params, values, expected, **options):
    found = qx.jit(dist.CustomDist(fn, *params, **options).log_prob)(np.asarray(values))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def gamma():
    return draw(dist.Gamma(2.5, 1.0))


def uniform(low=0.0, high=1.0):
    return draw(dist.Uniform(low, high))


GAMMA, UNIFORM, SMALL = stats.gamma(2.5), stats.uniform(), stats.uniform(-1, 2)
# The function, the draw, and the draw's distribution.
BIJECTIONS = [
    (lambda x: 1 - 3 * x / 7, noise, norm),
    (jnp.exp, noise, norm),
    (jnp.exp2, noise, norm),
    (jnp.expm1, noise, norm),
    (lambda x: 0.3**x, noise, norm),
    (jax.nn.sigmoid, noise, norm),
    (lambda x: 1 / (1 + jnp.exp(-x)), noise, norm),
    (lambda x: jnp.exp(x) / (1 + jnp.exp(x)), noise, norm),
    (jax.nn.softplus, noise, norm),
    (jax.nn.log_sigmoid, noise, norm),
    (jnp.tanh, noise, norm),
    (jnp.sinh, noise, norm),
    (jnp.arcsinh, noise, norm),
    (jnp.arctan, noise, norm),
    (jnp.cbrt, noise, norm),
    (lambda x: x**3, noise, norm),
    (jnp.reciprocal, noise, norm),
    (special.erf, noise, norm),
    (special.ndtr, noise, norm),
    (jax.jit(jax.checkpoint(lambda x: 2 * x)), noise, norm),
    (jnp.log, gamma, GAMMA),
    (jnp.log10, gamma, GAMMA),
    (jnp.log1p, gamma, GAMMA),
    (jnp.sqrt, gamma, GAMMA),
    (jnp.square, gamma, GAMMA),
    (lambda x: x**-1.7, gamma, GAMMA),
    (lambda x: jnp.log(2 / x), gamma, GAMMA),
    (special.logit, uniform, UNIFORM),
    (lambda x: jnp.log(x) - jnp.log1p(-x), uniform, UNIFORM),
    (lambda x: jnp.tan(np.pi * (x - 0.5)), uniform, UNIFORM),
    (jnp.arctanh, lambda: uniform(-1.0), SMALL),
    (jnp.arcsin, lambda: uniform(-1.0), SMALL),
    (special.erfinv, lambda: uniform(-1.0), SMALL),
]


def test_bijections_have_the_jacobians_that_differentiation_gives():
    points = np.array([0.15, 0.8])

    @qx.jit
    def compare(points):
        rows = []
        for function, source, _ in BIJECTIONS:
            y, slope = jax.vmap(jax.value_and_grad(function))(points)
            rows.append(
                dist.CustomDist(lambda f=function, s=source: f(s())).log_prob(y)
                + jnp.log(abs(slope))
            )
        return rows

    expected = [base.logpdf(points) for *_, base in BIJECTIONS]
    np.testing.assert_allclose(compare(points), expected, atol=1e-10)


def test_values_outside_the_image_are_impossible_and_leave_gradients_finite():
    def total(mu):
        shifted = dist.CustomDist(lambda mu: mu + log_normal(mu, 1.0), mu)
        terms = shifted.log_prob(np.array([1.5, 0.5, -1.0, INF]))
        return jax.nn.logsumexp(terms), terms

    gradient, terms = qx.jit(jax.grad(total, has_aux=True))(0.5)
    np.testing.assert_allclose(terms, [norm.logpdf(0, 0.5), -INF, -INF, -INF])
    assert gradient == pytest.approx(0.0, abs=1e-12)  # By hand: (1 - 0.5) - 0.5.


def test_an_impossible_value_does_not_blame_the_parameters_that_follow_from_it():
    def fn():
        scale = jnp.exp(noise())
        return jnp.stack([scale, draw(dist.Normal(0.0, scale))])

    assert_density(
        fn, [], [[-1, 0], [2, 1]], [-INF, stats.lognorm.logpdf(2, 1) + norm.logpdf(1, 0, 2)]
    )


def test_discrete_draws_have_no_jacobian_and_keep_to_their_lattice():
    mass = stats.poisson(3).logpmf
    values, expected = [0.1, 0.3, 0.7, 0.35, 0.0], [mass(0), mass(2), mass(6), -INF, -INF]
    assert_density(lambda: 0.1 + 0.1 * draw(dist.Poisson(3.0)), [], values, expected)
    assert_density(lambda: jnp.sqrt(draw(dist.Poisson(3.0))), [], [0, 3**0.5], mass([0, 3]))


def test_a_discrete_draw_may_be_repeated():
    def fn():
        count = draw(dist.Poisson(3.0))
        return jnp.stack([count, 2 * count, count > 2])

    assert_density(
        fn, [], [[3, 6, 1], [3, 4, 1], [3, 6, 0]], [stats.poisson.logpmf(3, 3), -INF, -INF]
    )


def test_rearrangements_keep_each_element_with_its_own_draw():
    means = np.arange(6.0)

    def shuffle(x):
        first, rest = jnp.split(x.reshape(2, 3).T.ravel()[::-1], [2])
        placed = jnp.zeros(6).at[np.array([5, 0])].set(first).at[1:5].set(jnp.roll(rest, 1))
        return placed[np.array([3, 1, 0, 2, 5, 4])]

    x = np.linspace(0, 2, 6)
    assert_density(
        lambda: shuffle(draw(dist.Normal(means))), [], shuffle(x), norm.logpdf(x, means).sum()
    )


def test_later_draws_may_depend_on_those_that_are_revealed():
    def fn():
        x, both = noise(), noise(2)
        k = draw(dist.Poisson(jnp.exp(x)))
        return jnp.stack([x + both[0] + both[1], x + both[0], 2 * x, k])

    expected = (
        norm.logpdf([0.5, -0.3, 1.8]).sum() - np.log(2) + stats.poisson.logpmf(2, np.exp(0.5))
    )
    assert_density(fn, [], [2.0, 0.2, 1.0, 2.0], expected)


def test_elements_that_affect_nothing_are_left_out():
    assert_density(
        lambda: (noise(3) * np.arange(1, 4))[1:], [], [1, 2], norm.logpdf([1, 2], 0, [2, 3]).sum()
    )


def test_running_sums_and_products():
    x = np.array([2.0, 2.5, 1.0, 3.0])
    walk = norm.logpdf(np.diff(x)).sum()
    from_start = [[x, x + 0.1], [walk, -INF]]
    assert_density(lambda s: jnp.cumsum(jnp.append(s, noise(3))), [2.0], *from_start)
    assert_density(lambda s: s + jnp.append(0, jnp.cumsum(noise(3))), [2.0], *from_start)

    def fn():
        start = noise()
        return jnp.append(start, start * jnp.cumprod(jnp.exp(noise(3))))

    growth = stats.lognorm.logpdf(x[1:], 1, scale=x[:-1]).sum()
    assert_density(fn, [], x, norm.logpdf(2) + growth)

    grid = np.array([[1.0, 3.0, 2.0], [0.0, 0.5, 1.5]])
    steps = -np.diff(grid, append=0)
    assert_density(lambda: jax.lax.cumsum(noise(2, 3), 1, True), [], grid, norm.logpdf(steps).sum())


def test_multivariate_draws_and_matrices():
    matrix, x = np.array([[2.0, 1.0], [-0.5, 3.0]]), np.array([0.3, 0.7])
    normal = stats.multivariate_normal([1, 1], matrix @ matrix.T)
    assert_density(lambda a: 1 + a @ noise(2), [matrix], x, normal.logpdf(x))
    rows = np.stack([x, -x, 2 * x])
    assert_density(lambda a: 1 + noise(3, 2) @ a.T, [matrix], rows, normal.logpdf(rows).sum())
    source = dist.MultivariateNormal(np.ones(2), matrix @ matrix.T)
    assert_density(lambda: jnp.exp(draw(source)), [], np.exp(x), normal.logpdf(x) - x.sum())
    shares = stats.dirichlet.logpdf(x[::-1], [2, 5])
    assert_density(lambda: draw(dist.Dirichlet([2.0, 5.0]))[::-1], [], x, shares)


def test_clipping_is_censoring():
    expected = [
        norm.logsf(1.2, 0.4),
        norm.logpdf(0.5, 0.4) - np.log(3),
        norm.logcdf(-0.1, 0.4),
        -INF,
    ]
    values = 0.1 - 3 * np.array([1.2, 0.5, -0.1, 1.3])
    assert_density(lambda mu: 0.1 - 3 * jnp.clip(mu + noise(), -0.1, 1.2), [0.4], values, expected)
    assert_density(
        lambda: jnp.minimum(jnp.exp(-noise()), 2.0), [], [2, 0], [norm.logcdf(-np.log(2)), -INF]
    )
    counts = stats.geom(0.3, loc=-1)
    expected = [counts.logcdf(1), counts.logpmf(2), counts.logsf(3), -INF]
    assert_density(lambda: jnp.clip(draw(dist.Geometric(0.3)), 1, 4), [], [1, 2, 4, 5], expected)


def test_censoring_far_in_a_tail_has_the_right_gradient():
    def log_prob(mu):
        return dist.CustomDist(lambda mu: jnp.minimum(mu + noise(), 40.0), mu).log_prob(40.0)

    value, slope = qx.jit(jax.value_and_grad(log_prob))(0.0)
    assert value == pytest.approx(-804.608442013754, rel=1e-13)
    assert slope == pytest.approx(np.exp(norm.logpdf(40) - norm.logsf(40)))


@pytest.mark.parametrize(
    ("binning", "edges"),
    [
        (jnp.round, [-1.5, -0.5, 0.5, 1.5]),
        (lambda x: x.astype(int), [-2, -1, 1, 2]),
        (lambda x: jnp.clip(jnp.ceil(x), -1, 1), [-INF, -1, 0, INF]),
        (lambda x: jnp.floor(jnp.exp(x)) - 1, [-INF, 0, np.log(2), np.log(3)]),
    ],
)
def test_rounding_is_binning(binning, edges):
    expected = [*np.log(np.diff(norm.cdf(edges, 0.3, 2))), -INF]
    assert_density(lambda mu: binning(mu + 2 * noise()), [0.3], [-1, 0, 1, 0.5], expected)


def test_ties_of_discrete_draws_fall_where_the_program_puts_them():
    counts = np.arange(9)
    for function in (
        lambda k: jnp.round(k / 2),
        lambda k: 1 * (-k <= -3),
        lambda k: jnp.floor(k / 3),
    ):
        results = np.asarray(function(counts)).astype(int)
        masses = np.bincount(results, np.full(9, 1 / 9))
        values = np.arange(len(masses))
        assert_density(
            lambda f=function: f(draw(dist.DiscreteUniform(0, 8))), [], values, np.log(masses)
        )


def test_a_comparison_reveals_a_side():
    assert_density(
        lambda p: jnp.where(uniform() < p, 1, -1),
        [0.2],
        [1, -1, 0],
        [np.log(0.2), np.log(0.8), -INF],
    )


def test_choices_by_parameters_and_by_revealed_draws():
    def shared(flag):
        x = noise()
        y = jnp.where(flag > 0, jnp.exp(x), 2 * x)
        return jnp.stack([y, x + noise()])

    expected = [norm.logpdf([0, 3]).sum(), norm.logpdf([-0.5, 3.5]).sum() - np.log(2)]
    assert_density(shared, [np.array([1.0, -1.0])], [[1, 3], [-1, 3]], expected, param_ndims=0)

    def separate(rate):
        k = draw(dist.Bernoulli(0.3))
        x = qx.cond(k, lambda: draw(dist.Exponential(rate * k)), lambda: rate + noise())
        return jnp.stack([k, x])

    def log_prob(rate):
        return dist.CustomDist(separate, rate).log_prob(np.array([[1, 0.5], [0, -1], [1, -1]]))

    found, slopes = qx.jit(lambda rate: (log_prob(rate), jax.jacrev(log_prob)(rate)))(2.0)
    np.testing.assert_allclose(found, [np.log(0.6) - 1, np.log(0.7) + norm.logpdf(3), -INF])
    np.testing.assert_allclose(slopes, [0, -3, 0], atol=1e-12)


def test_a_custom_distribution_may_be_drawn_from_in_another():
    def fn(mu):
        return 3 * draw(dist.CustomDist(log_normal, mu, 0.5))

    assert_density(fn, [0.2], 2.0, stats.lognorm.logpdf(2, 0.5, scale=3 * np.exp(0.2)))


def test_tails_let_it_be_truncated_and_censored():
    custom, exact = (
        dist.CustomDist(lambda: 1 / log_normal(-0.2, 0.5)),
        stats.lognorm(0.5, scale=np.exp(0.2)),
    )

    @qx.jit
    def results(x):
        truncated, censored = dist.Truncated(custom, high=2.0), dist.Censored(custom, high=2.0)
        return custom.log_cdf(x), custom.log_sf(x), truncated.log_prob(x), censored.log_prob(x)

    x = np.array([-1.0, 0.7, 2.0])
    censored = [-INF, exact.logpdf(0.7), exact.logsf(2)]
    expected = exact.logcdf(x), exact.logsf(x), exact.logpdf(x) - exact.logcdf(2), censored
    np.testing.assert_allclose(results(x), expected, atol=1e-12)


def test_a_supplied_density_is_used():
    def log_prob(value, scale):
        return dist.HalfNormal(scale).log_prob(value)

    scales = np.array([1.0, 2.0])
    expected = [stats.halfnorm.logpdf(0.5), -INF]
    assert_density(lambda s: s * abs(noise()), [scales], [0.5, -1], expected, log_prob=log_prob)
