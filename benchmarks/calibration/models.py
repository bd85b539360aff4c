"""Small models that between them need all that a default fit can do. Their data are simulated."""

import jax.numpy as jnp
import numpy as np

import quincunx as qx
from quincunx import distributions as dist


def covariates(*shape):
    return np.random.default_rng(0).normal(size=shape)


def regression(y=None):
    """Squares with group effects, under a hierarchy that is written centred."""
    group = np.repeat(np.arange(5), [2, 8, 30, 60, 100])
    mu = qx.sample("mu", dist.Normal(0.0, 1.0))
    tau = qx.sample("tau", dist.HalfNormal(1.0))
    alpha = qx.sample("alpha", dist.Normal(mu, tau).expand([5]))
    beta = qx.sample("beta", dist.Normal(np.zeros(2), 1.0))
    sigma = qx.sample("sigma", dist.LogNormal(0.0, 0.5))
    qx.sample("y", dist.Normal(alpha[group] + covariates(200, 2) @ beta, sigma), obs=y)


def tallies(cured=None, visits=None):
    """Rows that merge, and the logarithm of an exponential."""
    arm, exposure = np.arange(200) % 4, np.exp(0.3 * covariates(200))
    effect = qx.sample("effect", dist.Normal(np.zeros(4), 1.0))
    slope = qx.sample("slope", dist.Normal(0.0, 0.5))
    qx.sample("cured", dist.Bernoulli(logits=effect[arm]), obs=cured)
    rate = exposure * jnp.exp(0.3 * effect[arm] + slope * covariates(2, 200)[1])
    qx.sample("visits", dist.Poisson(rate), obs=visits)


def answers(y=None):
    """A balanced design in long form, under hierarchies that are written non-centred."""
    person, item = np.divmod(np.arange(256), 16)
    spread = qx.sample("spread", dist.HalfNormal(np.ones(2)))
    mean = qx.sample("mean", dist.Normal(0.0, 1.0))
    skill = spread[0] * qx.sample("z_skill", dist.Normal(np.zeros(16), 1.0))
    ease = mean + spread[1] * qx.sample("z_ease", dist.Normal(np.zeros(16), 1.0))
    qx.sample("y", dist.Bernoulli(logits=skill[person] + ease[item]), obs=y)


def schools(y=None, level=None):
    """Recentring with heavy tails: of effects, of a random walk, and of a correlated pair."""
    tau = qx.sample("tau", dist.HalfCauchy(1.0))
    theta = qx.sample("theta", dist.StudentT(4.0, 0.0, tau).expand([6]))
    qx.sample("y", dist.Normal(theta, np.geomspace(0.3, 3.0, 6)), obs=y)
    step = qx.sample("step", dist.HalfNormal(1.0))
    walk = qx.sample("walk", dist.GaussianRandomWalk(step, 6))
    factor = step * np.array([[1.0, 0.0], [0.6, 0.8]])
    pair = qx.sample("pair", dist.MultivariateNormal(np.zeros(2), scale_tril=factor))
    qx.sample("level", dist.Normal(jnp.concatenate([walk, pair]), 0.7), obs=level)


def funnel(y=None):
    """A neck that is not recentred, so that steps must be refined."""
    v = qx.sample("v", dist.Normal(0.0, 2.0))
    x = qx.sample("x", dist.SkewNormal(0.0, jnp.exp(v / 2), 1.0).expand([4]))
    qx.sample("y", dist.Normal(x, 2.0), obs=y)


def rates(y=None):
    """A shape that governs many effects, and mixes slowly. It has a low-rank metric."""
    shape = qx.sample("shape", dist.LogNormal(1.0, 0.5))
    rate = qx.sample("rate", dist.Gamma(shape, shape).expand([66]))
    qx.sample("y", dist.Poisson(rate), obs=y)


def mirror(square=None, rough=None):
    """A second mode of negligible mass, with the wrong sign, in which chains get lost."""
    x = qx.sample("x", dist.Normal(0.0, 1.5))
    qx.sample("square", dist.Normal(x**2, 0.1), obs=square)
    qx.sample("rough", dist.Normal(x, 0.2), obs=rough)


def correlations(y=None):
    factor = qx.sample("factor", dist.LKJCholesky(3, 2.0))
    scale = qx.sample("scale", dist.LogNormal(np.zeros(3), 0.5))
    centre = qx.sample("centre", dist.ZeroSumNormal(1.0, (3,)))
    rows = dist.MultivariateNormal(centre, scale_tril=scale[:, None] * factor).expand([12])
    qx.sample("y", rows, obs=y)


def covariances(y=None, z=None):
    precision = qx.sample("precision", dist.Wishart(5.0, np.eye(3) / 5.0))
    correlation = qx.sample("correlation", dist.LKJ(3, 2.0))
    zeros = np.zeros((5, 3))
    qx.sample("y", dist.MultivariateNormal(zeros, precision_matrix=precision), obs=y)
    qx.sample("z", dist.MultivariateNormal(zeros, correlation), obs=z)


def survival(time=None, assay=None):
    """Censoring on either side, and a bound that depends on a parameter."""
    shape = qx.sample("shape", dist.Gamma(6.0, 4.0))
    scale = qx.sample("scale", dist.LogNormal(0.0, 0.5))
    treated = qx.sample("treated", dist.TruncatedNormal(1.0, 1.0, low=scale))
    lifetime = dist.Weibull(jnp.where(np.arange(40) % 2 == 1, treated, scale), shape)
    qx.sample("time", dist.Censored(lifetime, high=np.linspace(0.5, 3.0, 40)), obs=time)
    reading = dist.Censored(dist.Normal(jnp.log(scale), 2.0), low=-1.0, high=1.5)
    qx.sample("assay", reading.expand([100]), obs=assay)


def mixture(y=None):
    """Labels that are summed out, with a simplex and an ordered vector."""
    weights = qx.sample("weights", dist.Dirichlet(np.full(3, 3.0)))
    gaps = dist.Normal(np.array([-2.0, 0.5, 0.5]), 0.4)
    mu = qx.sample("mu", dist.TransformedDistribution(gaps, dist.transforms.OrderedTransform()))
    with qx.plate("row", 12):
        z = qx.sample("z", dist.Categorical(weights))
        qx.sample("y", dist.Normal(mu[z], 0.8), obs=y)
    qx.deterministic("in_the_first", (z == 0).sum())


def regimes(y=None):
    """A hidden Markov chain that is summed out."""
    moves = qx.sample("moves", dist.Dirichlet(np.array([[4.0, 1.0], [1.0, 4.0]])))
    mu = qx.sample("mu", dist.Normal(np.array([-1.0, 1.0]), 0.4))

    def step(previous, y_t):
        z = qx.sample("z", dist.Categorical(moves[previous]))
        qx.sample("y", dist.Normal(mu[z], 1.0), obs=y_t)
        return z, z != previous

    qx.deterministic("switches", qx.scan(step, 0, y, length=12)[1].sum())


def counts(seen=None, weight=None):
    """Gibbs steps for unbounded counts, and for a Multinomial."""
    chance = qx.sample("chance", dist.Beta(6.0, 4.0))
    present = qx.sample("present", dist.Poisson(np.full(3, 20.0)))
    qx.sample("seen", dist.Binomial(present, chance), obs=seen)
    kinds = qx.sample("kinds", dist.Multinomial(10, np.array([0.2, 0.3, 0.5])))
    qx.sample("weight", dist.Normal(kinds, 2.0), obs=weight)


def selection(y=None):
    """Spike and slab, with too many indicators to sum out."""
    included = qx.sample("included", dist.Bernoulli(np.full(9, 0.4)))
    slab = qx.sample("slab", dist.Normal(np.zeros(9), 1.0))
    beta = qx.deterministic("beta", included * slab)
    qx.sample("y", dist.Normal(covariates(10, 9) @ beta, 1.5), obs=y)


def clusters(y=None):
    """A Dirichlet-process mixture."""
    concentration = qx.sample("concentration", dist.Gamma(2.0, 2.0))
    spread = qx.sample("spread", dist.LogNormal(0.7, 0.3))
    z = qx.sample("z", dist.ChineseRestaurantProcess(concentration, 8))
    mu = qx.sample("mu", dist.Normal(np.zeros(8), spread))
    qx.sample("y", dist.Normal(mu[z], 1.0), obs=y)
    qx.deterministic("tables", z.max() + 1)


MODELS = {
    model.__name__: model
    for model in (
        *(regression, tallies, answers, schools, funnel, rates, mirror),
        *(correlations, covariances, survival, mixture, regimes, counts, selection, clusters),
    )
}
