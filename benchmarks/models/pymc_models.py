"""The models in PyMC. Each is to be called inside a `pm.Model()` block."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered


def eight_schools(sigma, y):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    z = pm.Normal("z", 0, 1, shape=len(y))
    theta = pm.Deterministic("theta", mu + tau * z)
    pm.Normal("y", theta, sigma, observed=y)


def autoregression(lags, y):
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=lags.shape[1])
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", alpha + pt.dot(lags, beta), sigma, observed=y)


def garch(sigma1, y):
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    # The prior is flat over the triangle, so cancel the conditional Uniform's normaliser.
    pm.Potential("flat_prior", pt.log1p(-alpha1))
    first = pt.constant(sigma1**2, dtype="float64")
    later = pytensor.scan(
        lambda shock, variance, persistence: shock + persistence * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def hmm(y):
    theta1 = pm.Dirichlet("theta1", np.ones(2))
    theta2 = pm.Dirichlet("theta2", np.ones(2))
    mu = pm.Normal("mu", [3, 10], 1, transform=Ordered(positive=True))
    log_emissions = pm.logp(pm.Normal.dist(mu, 1), y[:, None])

    def step(log_emission, log_forward, log_transition):
        return pt.logsumexp(log_forward[:, None] + log_transition, axis=0) + log_emission

    log_forwards = pytensor.scan(
        step,
        sequences=log_emissions[1:],
        outputs_info=np.log(0.5) + log_emissions[0],
        non_sequences=pt.log(pt.stack([theta1, theta2])),
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(log_forwards[-1]))


def mixture(y):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=Ordered(), initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    first = pt.log(theta) + pm.logp(pm.Normal.dist(mu[0], sigma[0]), y)
    second = pt.log1p(-theta) + pm.logp(pm.Normal.dist(mu[1], sigma[1]), y)
    pm.Potential("y", pt.logaddexp(first, second).sum())


def gp_poisson(x, k):
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    z = pm.Normal("z", 0, 1, shape=len(x))
    kernel = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    f = pm.Deterministic("f", pt.linalg.cholesky(kernel + 1e-10 * np.eye(len(x))) @ z)
    pm.Poisson("k", pt.exp(f), observed=k)


def wells(X, switched):
    alpha = pm.Flat("alpha")
    beta = pm.Flat("beta", shape=X.shape[1])
    pm.Bernoulli("switched", logit_p=alpha + pt.dot(X, beta), observed=switched)


def radon(county, X, log_radon):
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    sigma_alpha = pm.HalfNormal("sigma_alpha", 1)
    sigma_y = pm.HalfNormal("sigma_y", 1)
    z = pm.Normal("z", 0, 1, shape=int(county.max()) + 1)
    alpha = pm.Deterministic("alpha", mu_alpha + sigma_alpha * z)
    pm.Normal("log_radon", alpha[county] + pt.dot(X, beta), sigma_y, observed=log_radon)


def irt_2pl(y):
    items, people = y.shape
    sigma_theta = pm.HalfCauchy("sigma_theta", 2)
    sigma_a = pm.HalfCauchy("sigma_a", 2)
    sigma_b = pm.HalfCauchy("sigma_b", 2)
    mu_b = pm.Normal("mu_b", 0, 5)
    theta = pm.Normal("theta", 0, sigma_theta, shape=people)
    a = pm.LogNormal("a", 0, sigma_a, shape=items)
    b = pm.Normal("b", mu_b, sigma_b, shape=items)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def diamonds(X, y):
    b = pm.Normal("b", 0, 1, shape=X.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("y", intercept + pt.dot(X, b), sigma, observed=y)


def lynx_hare(times, y):
    import jax  # Here, or every start-up would pay for it.

    from benchmarks.models.predation import populations

    jax.config.update("jax_enable_x64", True)
    means, scales = [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]
    theta = pm.TruncatedNormal("theta", means, scales, lower=0)
    z_init = pm.LogNormal("z_init", np.log(10), 1, shape=2)
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)
    solve = pytensor.wrap_jax(lambda *unknowns: populations(*unknowns, times, forward_mode=False))
    pm.LogNormal("y", pt.log(solve(z_init, theta)), sigma, observed=y)


def election(age, edu, age_edu, state, region, X, y):
    logits = pt.dot(X, pm.Normal("beta", 0, 100, shape=X.shape[1]))
    for name, group in zip("abcde", (age, edu, age_edu, state, region)):
        sigma = pm.Uniform(f"sigma_{name}", 0, 100)
        logits += pm.Normal(name, 0, sigma, shape=int(group.max()) + 1)[group]
    pm.Bernoulli("y", logit_p=logits, observed=y)


def horseshoe(x, y, scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df):
    z = pm.Normal("z", 0, 1, shape=x.shape[1])
    local = pm.HalfStudentT("l", nu=nu_local, sigma=1, shape=x.shape[1])
    tau = pm.HalfStudentT("tau", nu=nu_global, sigma=2 * scale_global)
    c = slab_scale * pt.sqrt(pm.InverseGamma("caux", slab_df / 2, slab_df / 2))
    beta = z * tau * local * c / pt.sqrt(c**2 + tau**2 * local**2)
    beta0 = pm.Normal("beta0", 0, scale_icept)
    pm.Bernoulli("y", logit_p=beta0 + pt.dot(x, beta), observed=y)


def capture(y):
    animals, occasions = y.shape
    omega = pm.Uniform("omega", 0, 1)
    sigma = pm.Uniform("sigma", 0, 5)
    p = pm.Uniform("p", 0, 1, shape=occasions)
    z = pm.Normal("z", 0, 1, shape=animals)
    logits = pm.math.logit(p)[:, None] + sigma * z
    present = pt.log(omega) + (y.T * logits - pt.softplus(logits)).sum(axis=0)
    either = pt.logaddexp(present, pt.log1p(-omega))
    pm.Potential("y", pt.where(y.any(axis=1), present, either).sum())


def loss_curves(cohort, period, times, premium, loss):
    omega = pm.LogNormal("omega", 0, 0.5)
    theta = pm.LogNormal("theta", 0, 0.5)
    mu = pm.Normal("mu", 0, 0.5)
    tau = pm.LogNormal("tau", 0, 0.5)
    sigma = pm.LogNormal("sigma", 0, 0.7)
    ratio = pm.LogNormal("ratio", mu, tau, shape=int(cohort.max()) + 1)
    growth = 1 - pt.exp(-((times / theta) ** omega))
    pm.Normal("loss", ratio[cohort] * growth[period], sigma, observed=loss / premium)


def correlated_slopes(county, x, log_radon):
    # In two dimensions, LKJ(2) is a Beta(2, 2) stretched over the one correlation.
    rho = pm.Deterministic("rho", 2 * pm.Beta("share", 2, 2) - 1)
    sigma = pm.HalfNormal("sigma", 1)
    mu = pm.Normal("mu", 0, 5, shape=2)
    tau = pm.HalfNormal("tau", 1, shape=2)
    z = pm.Normal("z", 0, 1, shape=(int(county.max()) + 1, 2))
    intercept = mu[0] + tau[0] * z[:, 0]
    slope = mu[1] + tau[1] * (rho * z[:, 0] + pt.sqrt(1 - rho**2) * z[:, 1])
    pm.Normal("log_radon", intercept[county] + slope[county] * x, sigma, observed=log_radon)


def volatility(y):
    mu = pm.Cauchy("mu", 0, 10)
    phi = pm.Uniform("phi", -1, 1)
    sigma = pm.HalfCauchy("sigma", 5)
    z = pm.Normal("z", 0, 1, shape=len(y))
    first = z[0] / pt.sqrt(1 - phi**2)
    later = pytensor.scan(
        lambda shock, h, persistence: shock + persistence * h,
        sequences=z[1:],
        outputs_info=first,
        non_sequences=phi,
        return_updates=False,
    )
    pm.Normal("y", 0, pt.exp((mu + sigma * pt.concatenate([first[None], later])) / 2), observed=y)


def ordinal(X, y):
    beta = pm.Normal("beta", 0, 2.5, shape=X.shape[1])
    start = np.linspace(-2, 2, y.max())
    cutpoints = pm.Normal("cutpoints", 0, 5, shape=len(start), transform=Ordered(), initval=start)
    # Only the two cutpoints around each answer, where `OrderedLogistic` would evaluate them all.
    edges, eta = pt.concatenate([[-1e3], cutpoints, [1e3]]), pt.dot(X, beta)
    pm.Potential("y", pt.log(pt.sigmoid(edges[y + 1] - eta) - pt.sigmoid(edges[y] - eta)).sum())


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
    "lynx_hare": lynx_hare,
    "election88": election,
    "horseshoe": horseshoe,
    "capture": capture,
    "loss_curves": loss_curves,
    "correlated_slopes": correlated_slopes,
    "volatility": volatility,
    "ordinal": ordinal,
}
