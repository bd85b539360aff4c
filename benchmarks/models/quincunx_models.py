"""The models in Quincunx, written the plain way. NumPyro runs this same source."""

import jax
import jax.numpy as jnp

import quincunx as qx
from quincunx import distributions as dist

constraints = dist.constraints


def flat(support, shape=()):
    return dist.ImproperUniform(support, (), shape)


def eight_schools(sigma, y):
    mu = qx.sample("mu", dist.Normal(0.0, 5.0))
    tau = qx.sample("tau", dist.HalfCauchy(5.0))
    with qx.plate("school", len(y)):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
        theta = qx.deterministic("theta", mu + tau * z)
        qx.sample("y", dist.Normal(theta, sigma), obs=y)


def autoregression(lags, y):
    alpha = qx.sample("alpha", dist.Normal(0.0, 10.0))
    with qx.plate("lag", lags.shape[1]):
        beta = qx.sample("beta", dist.Normal(0.0, 10.0))
    sigma = qx.sample("sigma", dist.HalfCauchy(2.5))
    with qx.plate("time", len(y)):
        qx.sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y)


def garch(sigma1, y):
    mu = qx.sample("mu", flat(constraints.real))
    alpha0 = qx.sample("alpha0", flat(constraints.positive))
    alpha1 = qx.sample("alpha1", flat(constraints.interval(0.0, 1.0)))
    beta1 = qx.sample("beta1", flat(constraints.interval(0.0, 1.0 - alpha1)))

    def step(variance, y_t):
        return alpha0 + alpha1 * (y_t - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, y)
    with qx.plate("time", len(y)):
        qx.sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def hmm(y):
    theta1 = qx.sample("theta1", dist.Dirichlet(jnp.ones(2)))
    theta2 = qx.sample("theta2", dist.Dirichlet(jnp.ones(2)))
    mu = qx.sample("mu", flat(constraints.positive_ordered_vector, (2,)))
    qx.factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0]), 1.0).log_prob(mu).sum())
    log_transition = jnp.log(jnp.stack([theta1, theta2]))
    log_emissions = dist.Normal(mu, 1.0).log_prob(y[:, None])

    def step(log_forward, log_emission):
        paths = log_forward[:, None] + log_transition
        return jax.nn.logsumexp(paths, axis=0) + log_emission, None

    log_forward, _ = jax.lax.scan(step, jnp.log(0.5) + log_emissions[0], log_emissions[1:])
    qx.factor("y", jax.nn.logsumexp(log_forward))


def mixture(y):
    mu = qx.sample("mu", flat(constraints.ordered_vector, (2,)))
    qx.factor("mu_prior", dist.Normal(0.0, 2.0).log_prob(mu).sum())
    with qx.plate("component", 2):
        sigma = qx.sample("sigma", dist.HalfNormal(2.0))
    theta = qx.sample("theta", dist.Beta(5.0, 5.0))
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(y)
    second = jnp.log1p(-theta) + dist.Normal(mu[1], sigma[1]).log_prob(y)
    qx.factor("y", jnp.logaddexp(first, second).sum())


def gp_poisson(x, k):
    rho = qx.sample("rho", dist.Gamma(25.0, 4.0))
    alpha = qx.sample("alpha", dist.HalfNormal(2.0))
    kernel = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    cholesky = jnp.linalg.cholesky(kernel + 1e-10 * jnp.eye(len(x)))
    with qx.plate("point", len(x)):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
        f = qx.deterministic("f", cholesky @ z)
        qx.sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def wells(X, switched):
    alpha = qx.sample("alpha", flat(constraints.real))
    beta = qx.sample("beta", flat(constraints.real, (X.shape[1],)))
    with qx.plate("household", len(switched)):
        qx.sample("switched", dist.Bernoulli(logits=alpha + X @ beta), obs=switched)


def radon(county, X, log_radon):
    mu_alpha = qx.sample("mu_alpha", dist.Normal(0.0, 10.0))
    with qx.plate("predictor", X.shape[1]):
        beta = qx.sample("beta", dist.Normal(0.0, 10.0))
    sigma_alpha = qx.sample("sigma_alpha", dist.HalfNormal(1.0))
    sigma_y = qx.sample("sigma_y", dist.HalfNormal(1.0))
    with qx.plate("county", int(county.max()) + 1):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
        alpha = qx.deterministic("alpha", mu_alpha + sigma_alpha * z)
    with qx.plate("house", len(log_radon)):
        qx.sample("log_radon", dist.Normal(alpha[county] + X @ beta, sigma_y), obs=log_radon)


def irt_2pl(y):
    items, people = y.shape
    sigma_theta = qx.sample("sigma_theta", dist.HalfCauchy(2.0))
    sigma_a = qx.sample("sigma_a", dist.HalfCauchy(2.0))
    sigma_b = qx.sample("sigma_b", dist.HalfCauchy(2.0))
    mu_b = qx.sample("mu_b", dist.Normal(0.0, 5.0))
    with qx.plate("person", people):
        theta = qx.sample("theta", dist.Normal(0.0, sigma_theta))
    with qx.plate("item", items):
        a = qx.sample("a", dist.LogNormal(0.0, sigma_a))
        b = qx.sample("b", dist.Normal(mu_b, sigma_b))
    qx.sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])).to_event(2), obs=y)


def diamonds(X, y):
    with qx.plate("predictor", X.shape[1]):
        b = qx.sample("b", dist.Normal(0.0, 1.0))
    intercept = qx.sample("Intercept", dist.StudentT(3.0, 8.0, 10.0))
    sigma = qx.sample("sigma", dist.HalfStudentT(3.0, 10.0))
    with qx.plate("diamond", len(y)):
        qx.sample("y", dist.Normal(intercept + X @ b, sigma), obs=y)


def centred_schools(sigma, y):
    mu = qx.sample("mu", dist.Normal(0.0, 5.0))
    tau = qx.sample("tau", dist.HalfCauchy(5.0))
    with qx.plate("school", len(y)):
        theta = qx.sample("theta", dist.Normal(mu, tau))
        qx.sample("y", dist.Normal(theta, sigma), obs=y)


def lynx_hare(times, y):
    from benchmarks.models.predation import populations  # Or every start-up would import Diffrax.

    means, scales = jnp.array([1.0, 0.05, 1.0, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
    with qx.plate("rate", 4):
        theta = qx.sample("theta", dist.TruncatedNormal(means, scales, low=0.0))
    with qx.plate("species", 2):
        z_init = qx.sample("z_init", dist.LogNormal(jnp.log(10.0), 1.0))
        sigma = qx.sample("sigma", dist.LogNormal(-1.0, 1.0))
        z = populations(z_init, theta, times, forward_mode=True)
        with qx.plate("year", len(times)):
            qx.sample("y", dist.LogNormal(jnp.log(z), sigma), obs=y)


def election(age, edu, age_edu, state, region, X, y):
    with qx.plate("predictor", X.shape[1]):
        logits = X @ qx.sample("beta", dist.Normal(0.0, 100.0))
    for name, group in zip("abcde", (age, edu, age_edu, state, region)):
        sigma = qx.sample(f"sigma_{name}", dist.Uniform(0.0, 100.0))
        with qx.plate(f"level_{name}", int(group.max()) + 1):
            logits += qx.sample(name, dist.Normal(0.0, sigma))[group]
    with qx.plate("respondent", len(y)):
        qx.sample("y", dist.Bernoulli(logits=logits), obs=y)


def horseshoe(x, y, scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df):
    with qx.plate("gene", x.shape[1]):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
        local = qx.sample("l", dist.HalfStudentT(nu_local, 1.0))
    tau = qx.sample("tau", dist.HalfStudentT(nu_global, 2 * scale_global))
    c = slab_scale * jnp.sqrt(qx.sample("caux", dist.InverseGamma(slab_df / 2, slab_df / 2)))
    beta = z * tau * local * c / jnp.sqrt(c**2 + tau**2 * local**2)
    beta0 = qx.sample("beta0", dist.Normal(0.0, scale_icept))
    with qx.plate("patient", len(y)):
        qx.sample("y", dist.Bernoulli(logits=beta0 + x @ beta), obs=y)


def capture(y):
    animals, occasions = y.shape
    omega = qx.sample("omega", dist.Uniform(0.0, 1.0))
    sigma = qx.sample("sigma", dist.Uniform(0.0, 5.0))
    with qx.plate("occasion", occasions):
        p = qx.sample("p", dist.Uniform(0.0, 1.0))
    with qx.plate("animal", animals):
        z = qx.sample("z", dist.Normal(0.0, 1.0))
    logits = jnp.log(p) - jnp.log1p(-p) + sigma * z[:, None]
    present = jnp.log(omega) + dist.Bernoulli(logits=logits).log_prob(y).sum(axis=1)
    either = jnp.logaddexp(present, jnp.log1p(-omega))
    qx.factor("y", jnp.where(y.any(axis=1), present, either).sum())


def loss_curves(cohort, period, times, premium, loss):
    omega = qx.sample("omega", dist.LogNormal(0.0, 0.5))
    theta = qx.sample("theta", dist.LogNormal(0.0, 0.5))
    mu = qx.sample("mu", dist.Normal(0.0, 0.5))
    tau = qx.sample("tau", dist.LogNormal(0.0, 0.5))
    sigma = qx.sample("sigma", dist.LogNormal(0.0, 0.7))
    with qx.plate("cohort", int(cohort.max()) + 1):
        ratio = qx.sample("ratio", dist.LogNormal(mu, tau))
    growth = 1 - jnp.exp(-((times / theta) ** omega))
    expected = premium * ratio[cohort] * growth[period]
    with qx.plate("payment", len(loss)):
        qx.sample("loss", dist.Normal(expected, sigma * premium), obs=loss)


def correlated_slopes(county, x, log_radon):
    cholesky = qx.sample("cholesky", dist.LKJCholesky(2, 2.0))
    qx.deterministic("rho", cholesky[1, 0])
    sigma = qx.sample("sigma", dist.HalfNormal(1.0))
    with qx.plate("coefficient", 2):
        mu = qx.sample("mu", dist.Normal(0.0, 5.0))
        tau = qx.sample("tau", dist.HalfNormal(1.0))
        with qx.plate("county", int(county.max()) + 1):
            z = qx.sample("z", dist.Normal(0.0, 1.0))
    effects = mu + tau * (z @ cholesky.T)
    expected = effects[county, 0] + effects[county, 1] * x
    with qx.plate("house", len(log_radon)):
        qx.sample("log_radon", dist.Normal(expected, sigma), obs=log_radon)


def volatility(y):
    mu = qx.sample("mu", dist.Cauchy(0.0, 10.0))
    phi = qx.sample("phi", dist.Uniform(-1.0, 1.0))
    sigma = qx.sample("sigma", dist.HalfCauchy(5.0))
    with qx.plate("shock", len(y)):
        z = qx.sample("z", dist.Normal(0.0, 1.0))

    def step(h, z_t):
        return phi * h + z_t, phi * h + z_t

    _, h = jax.lax.scan(step, 0.0, z.at[0].divide(jnp.sqrt(1 - phi**2)))
    with qx.plate("time", len(y)):
        qx.sample("y", dist.Normal(0.0, jnp.exp((mu + sigma * h) / 2)), obs=y)


def ordinal(X, y):
    with qx.plate("predictor", X.shape[1]):
        beta = qx.sample("beta", dist.Normal(0.0, 2.5))
    cutpoints = qx.sample("cutpoints", flat(constraints.ordered_vector, (int(y.max()),)))
    qx.factor("cutpoints_prior", dist.Normal(0.0, 5.0).log_prob(cutpoints).sum())
    with qx.plate("respondent", len(y)):
        qx.sample("y", dist.OrderedLogistic(X @ beta, cutpoints), obs=y)


MODELS = {
    "eight_schools": eight_schools,
    "arK": autoregression,
    "garch": garch,
    "hmm": hmm,
    "mixture": mixture,
    "gp_poisson": gp_poisson,
    "wells": wells,
    "radon": radon,
    "irt_2pl": irt_2pl,
    "diamonds": diamonds,
    "centred_schools": centred_schools,
    "lynx_hare": lynx_hare,
    "election88": election,
    "horseshoe": horseshoe,
    "capture": capture,
    "loss_curves": loss_curves,
    "correlated_slopes": correlated_slopes,
    "volatility": volatility,
    "ordinal": ordinal,
}
