"""Hierarchies written either way, against exact answers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.centring.evidence import Evidence, Roles, fit_evidence
from quincunx.density.centring.families import Placed
from quincunx.density.centring.lenses import Lens, Lenses
from quincunx.density.flat import FlatModel
from tests.monte_carlo import assert_mean, assert_moments

EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
REAL = dist.constraints.real
LOG_SCALES = np.linspace(-14.0, 7.0, 2101)


def schools(y, sigma, offset=0.0, unit=1.0):
    mu = qx.sample("mu", dist.Normal(offset, 5.0 * unit))
    tau = qx.sample("tau", dist.HalfCauchy(5.0 * unit))
    with qx.plate("school", len(y)):
        theta = qx.sample("theta", dist.Normal(mu, tau))
        qx.sample("y", dist.Normal(theta, sigma), obs=y)


def non_centred_schools(y, sigma):
    with qx.plate("school", len(y)):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
    theta = qx.sample("mu", dist.Normal(0.0, 5.0)) + qx.sample("tau", dist.HalfCauchy(5.0)) * z
    qx.sample("y", dist.Normal(theta, sigma), obs=y)


def assert_scale(draws, prior, y, covariance):
    """By quadrature, for data that are normal with mean zero given the scale."""
    scales = np.exp(LOG_SCALES)
    fits = np.array([stats.multivariate_normal.logpdf(y, cov=covariance(x)) for x in scales])
    weights = np.exp(fits - fits.max()) * prior.pdf(scales) * scales
    weights /= weights.sum()
    mean = weights @ LOG_SCALES
    assert_moments(np.log(draws), mean, np.sqrt(weights @ (LOG_SCALES - mean) ** 2))
    edge = np.searchsorted(weights.cumsum(), 0.02)
    assert_mean(np.log(draws) < LOG_SCALES[edge : edge + 2].mean(), weights[: edge + 1].sum())


@pytest.mark.parametrize(
    ("model", "backend", "noise"),
    [
        (schools, "native", 1.0),
        (schools, "native", 0.001),
        (schools, "xla", 1.0),
        (non_centred_schools, "native", 1.0),
        (non_centred_schools, "native", 0.001),
    ],
)
def test_weakly_and_strongly_informed_groups(model, backend, noise):
    sigma = noise * ERRORS
    data = {"y": EFFECTS, "sigma": sigma}
    # Unthinned, so that a draw's steps are those of one trajectory.
    fit = qx.mcmc(model, data, draws=2000, thin=1, seed=0, backend=backend)
    prior = stats.halfcauchy(scale=5.0)
    assert_scale(fit["tau"], prior, EFFECTS, lambda tau: 25.0 + np.diag(tau**2 + sigma**2))
    assert fit.stats["diverging"].mean() < 0.001
    assert fit.stats["n_steps"].mean() < 10


@pytest.mark.parametrize(("offset", "unit"), [(1e3, 1.0), (0.1, 1e9)])
def test_a_posterior_far_from_the_starts(offset, unit):
    """On their way, chains fall far into the neck, where rounding could trap them."""
    data = {"y": offset + unit * EFFECTS, "sigma": unit * ERRORS, "offset": offset, "unit": unit}
    density = qx.log_density(schools, data)
    draws = np.concatenate([qx.mcmc(density, seed=seed)["tau"] for seed in range(4)]) / unit
    prior = stats.halfcauchy(scale=5.0)
    assert_scale(draws, prior, EFFECTS, lambda tau: 25.0 + np.diag(tau**2 + ERRORS**2))


def test_neals_funnel():
    def funnel():
        v = qx.sample("v", dist.Normal(0.0, 3.0))
        qx.sample("x", dist.Normal(0.0, jnp.exp(v / 2)).expand([9]).to_event(1))

    fit = qx.mcmc(funnel, seed=0)
    assert_moments(fit["v"], 0.0, 3.0)
    assert_mean(fit["v"] < -6.0, stats.norm.cdf(-2.0))
    assert_moments(fit["x"] / np.exp(fit["v"] / 2)[..., None], 0.0, 1.0)
    assert not fit.stats["diverging"].any()


def test_a_random_walk_in_a_loop():
    y = np.random.default_rng(0).normal(size=12)

    def walk():
        scale = qx.sample("scale", dist.HalfNormal(1.0))

        def step(level, y):
            level = qx.sample("level", dist.Normal(level, scale))
            qx.sample("y", dist.Normal(level, 1.0), obs=y)
            return level, None

        qx.scan(step, 0.0, y)

    fit = qx.mcmc(walk, draws=2000, seed=0)
    shared = np.minimum.outer(*[np.arange(1, 13)] * 2)
    assert_scale(fit["scale"], stats.halfnorm(), y, lambda s: s**2 * shared + np.eye(12))


def every_kind():
    scale = qx.sample("scale", dist.LogNormal(0.0, 1.0))
    loc = qx.sample("nested", dist.Normal(0.0, scale))
    qx.sample("student", dist.StudentT(3.0, loc, scale).expand([2]))
    for family in (dist.LogNormal, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel):
        qx.sample(family.__name__, family(loc, scale))
    covariance = scale * (np.eye(3) + 0.5)
    qx.sample("vectors", dist.MultivariateNormal(loc, covariance).expand([2]))
    qx.sample("walks", dist.GaussianRandomWalk(scale, 3).expand([2]))
    qx.scan(lambda x, _: (qx.sample("steps", dist.Normal(0.5 * x, scale)), None), loc, length=3)
    z = qx.sample("z", dist.Normal(np.ones(2), 2.0))
    qx.sample("seen", dist.Normal(scale + scale * z, scale))


@pytest.fixture(scope="module")
def density():
    return qx.log_density(every_kind)


def test_the_density_changes_by_the_jacobian(density):
    centring, random = density.compiled("auto").centring, np.random.default_rng(0)
    assert centring.roles.is_free.tolist() == [False] + [True] * (density.dim - 1)
    is_used = centring.roles.is_free & (random.uniform(size=density.dim) < 0.8)
    frame = centring.frame(
        is_used * np.vstack([np.ones(density.dim), random.random((2, density.dim))])
    )
    u, steps = random.normal(size=(1, density.dim)), 1e-6 * np.eye(density.dim)
    jacobian = (frame.to_model(u + steps)[0] - frame.to_model(u - steps)[0]) / 2e-6
    (value,), (gradient,) = frame.evaluate(u)
    as_written, _ = density.value_and_grad(frame.to_model(u)[0][0])
    assert value == pytest.approx(as_written + np.linalg.slogdet(jacobian)[1], abs=1e-6)
    slopes = (frame.evaluate(u + steps)[0] - frame.evaluate(u - steps)[0]) / 2e-6
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)


def test_with_no_data_no_evidence_is_found(density):
    """So each family's slope is right. Refitting also keeps the draws where they were."""
    centring = density.compiled("auto").centring
    frame = centring.frame(np.outer([1.0, 0.0, 0.0], centring.roles.is_free))
    draws = np.random.default_rng(0).normal(size=(3, 20, density.dim))
    fitted, moved = frame.refitted(draws, frame.evaluate(draws)[1])
    np.testing.assert_allclose(fitted.evidence[1:], 0.0, atol=1e-9)
    np.testing.assert_allclose(fitted.to_model(moved)[0], frame.to_model(draws)[0], rtol=1e-9)


def evidence_of(placed, gradients, lens=None):
    with np.errstate(all="ignore"):
        return fit_evidence(placed, lens or Lens(), gradients, Roles(True, lens is None))


def test_a_normal_likelihood_is_found_despite_a_stuck_chain_and_a_far_one():
    random = np.random.default_rng(0)
    scale = random.lognormal(size=(5, 10, 1))
    x = scale * random.normal(size=scale.shape)
    x[0] = 0.0
    placed = Placed(x, 0.0 * x, scale, -x / scale**2)
    gradients = placed.slope + 4.0 * (1.5 - x)
    gradients[1] *= 1e9
    np.testing.assert_allclose(evidence_of(placed, gradients), [[1.0], [4.0], [6.0]])


def test_a_normal_likelihood_is_found_through_a_lens():
    noise, offset, gain = np.random.default_rng(0).normal(size=(3, 4, 10, 1))
    variance = 1.0 / (1.0 + 4.0 * gain**2)
    z = variance * gain * 4.0 * (1.5 - offset) + np.sqrt(variance) * noise
    gradients = -z + gain * 4.0 * (1.5 - offset - gain * z)
    evidence = evidence_of(Placed(z, 0.0, 1.0, -z), gradients, Lens(offset, gain))
    np.testing.assert_allclose(evidence, [[1.0], [4.0], [6.0]])


def test_an_element_that_hardly_moves_is_not_taken_to_be_precise():
    """Its slopes follow another element, by a precision of 3 that they share."""
    z, other = np.random.default_rng(0).normal(size=(2, 4, 50, 1))
    slopes = -3.0 * (1e-3 * z + other / np.sqrt(3.0))
    evidence = evidence_of(Placed(z, 0.0, 1e3 * np.ones(1), 0.0), 1e-3 * slopes, Lens(0.0, 1e-3))
    assert evidence.precision == pytest.approx(3.0, rel=0.4)  # Four errors of a median variance.


def test_an_offset_that_is_not_finite_does_no_harm():
    exposure, y = np.array([0.0, 1.0, 2.0]), np.array([0, 3, 1])

    def model():
        z, tau = qx.sample("z", dist.Normal().expand([3])), qx.sample("tau", dist.HalfNormal(1.0))
        rates = jnp.exp(qx.sample("mu", dist.Normal()) + jnp.log(exposure) + tau * z)
        qx.sample("y", dist.Poisson(rates), obs=y)

    assert_moments(qx.mcmc(model, seed=0)["z"][..., 0], 0.0, 1.0)


def test_rounding_is_not_taken_for_evidence():
    random = np.random.default_rng(0)
    scale = random.lognormal(0.0, 10.0, size=(4, 30, 1))
    x = scale * random.normal(size=scale.shape)
    evidence = evidence_of(Placed(x, 0.0 * x, scale, -x / scale**2), -x / scale / scale)
    np.testing.assert_equal(evidence, Evidence([1.0], [0.0], [0.0]))


def test_an_outlier_under_a_heavy_tail_stays_as_written():
    random = np.random.default_rng(0)
    scale, x = random.lognormal(-1.0, size=(4, 30, 1)), random.normal(20.0, size=(4, 30, 1))
    placed = Placed(x, 0.0 * x, scale, -2.0 * x / (scale**2 + x**2))
    evidence = evidence_of(placed, placed.slope + 20.0 - x)
    np.testing.assert_equal(evidence, Evidence(*np.zeros((3, 1))))


def test_which_sites_are_hierarchical():
    def model():
        scale = qx.sample("scale", dist.HalfNormal(1.0))
        label = qx.sample("label", dist.Bernoulli(0.5))
        qx.sample("yes", dist.Normal(0.0, scale))
        qx.sample("constant", dist.Normal(scale, 2.0 * jnp.ones(2)))
        qx.sample("labelled", dist.Normal(label, scale))
        qx.sample("masked", dist.Normal(0.0, scale).mask(np.array([True, False])))
        qx.sample("empty", dist.Normal(0.0, scale).expand([0]))
        qx.sample("observed", dist.Normal(0.0, scale), obs=1.0)
        qx.cond(scale > 1, lambda: qx.sample("branch", dist.Normal(0.0, scale)), lambda: 0.0)

    assert FlatModel(model).terms.hierarchical == ("yes",)


GROUP = np.array([0, 2, 2, 1])


@pytest.mark.parametrize(
    ("use", "lens"),
    [
        (lambda z, a, b, v: a + b * z, (2.0, 3.0)),
        (lambda z, a, b, v: v * z * a / b + v, (5.0, 10 / 3)),
        (lambda z, a, b, v: (b * z)[GROUP] + a, (2.0, 3.0)),
        (lambda z, a, b, v: z[GROUP] * b + v[GROUP], (0.0, 3.0)),
        (lambda z, a, b, v: a + b * (np.tri(3) @ z), (0.0, 3.0)),
        (lambda z, a, b, v: a + 0.5 * (b * z), (0.0, 3.0)),
        (lambda z, a, b, v: b * z.at[0].divide(a), (0.0, 3.0)),
        (lambda z, a, b, v: a + z, None),
        (lambda z, a, b, v: b / z, None),
        (lambda z, a, b, v: b * z * z, None),
        (lambda z, a, b, v: b * jnp.exp(z), None),
        (lambda z, a, b, v: v[:, None] * z, None),
        (lambda z, a, b, v: z * qx.sample("w", dist.Normal(0.0, 1.0).expand([3])), None),
        (lambda z, a, b, v: z * qx.sample("w", dist.LogNormal(0.0, b)), None),
        (lambda z, a, b, v: z * qx.sample("w", dist.Bernoulli(0.5)), None),
    ],
)
def test_which_sites_are_seen_through_a_lens(use, lens):
    def model():
        z = qx.sample("z", dist.Normal(0.0, 1.0).expand([3]))
        shapes = {"a": (), "b": (), "v": (3,)}
        others = [qx.sample(x, dist.ImproperUniform(REAL, shape)) for x, shape in shapes.items()]
        qx.factor("use", jnp.sin(use(z, *others)).sum())

    found = Lenses(FlatModel(model).terms).at({"a": 2.0, "b": 3.0, "v": np.full(3, 5.0)})
    assert list(found) == ["z"] * (lens is not None)
    for actual, expected in zip(found.get("z", ()), lens or ()):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_the_recorded_log_density_is_the_models():
    density = qx.log_density(schools, {"y": EFFECTS, "sigma": ERRORS})
    fit = qx.mcmc(density, draws=5, seed=0)
    points = np.dstack([fit["mu"], np.log(fit["tau"]), fit["theta"]]).reshape(-1, 10)
    expected = [density.value_and_grad(x)[0] for x in points]
    np.testing.assert_allclose(fit.stats["lp"].ravel(), expected, rtol=1e-9)


def test_a_model_that_differs_on_its_second_run_stays_as_written():
    names = iter("xy")

    def model():
        qx.sample(next(names), dist.Normal(0.0, 1.0 + qx.sample("scale", dist.HalfNormal(1.0))))

    assert set(qx.mcmc(model, seed=0)) == {"scale", "x"}


@pytest.mark.parametrize(
    "new_source",
    [lambda: iter([2.0]).__next__, lambda: functools.cache(lambda: jnp.sqrt(4.0))],
    ids=["an iterator", "a cached JAX result"],
)
def test_a_model_that_can_run_only_once_still_fits(new_source):
    source = new_source()

    def model():
        scale = qx.sample("scale", dist.LogNormal(0.0, 0.2))
        qx.sample("x", dist.Normal(0.0, source() * scale))

    fit = qx.mcmc(model, seed=0)
    assert_moments(fit["x"] / fit["scale"], 0.0, 2.0)


def test_labels_are_still_summed_out():
    def model():
        scale = qx.sample("scale", dist.LogNormal(0.0, 1.5))
        x = qx.sample("x", dist.Normal(0.0, scale).expand([3]))
        qx.sample("label", dist.Bernoulli(jax.nn.sigmoid(x[0])))

    fit = qx.mcmc(model, seed=0)
    assert_moments(np.log(fit["scale"]), 0.0, 1.5)
    assert_mean(fit["label"], 0.5)
