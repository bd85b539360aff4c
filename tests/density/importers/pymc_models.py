"""Varied PyMC models. Each is to be called inside a `pm.Model()` block."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from pymc.distributions import transforms
from pytensor.tensor.random.basic import NormalRV

_generator = np.random.default_rng(0)
X = _generator.normal(size=(12, 3))
x, y = X[:, 0], _generator.normal(1.0, 2.0, 12)
group, counts = np.arange(12) % 4, _generator.poisson(3.0, 12)
positive = _generator.gamma(2.0, size=12)


def regression():
    pm.modelcontext(None).add_coords({"county": list("abcd"), "row": range(12)})
    predictor, county = pm.Data("x", x, dims="row"), pm.Data("g", group, dims="row")
    a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), dims="county")
    mean = pm.Deterministic("mean", a[county] + pm.Normal("b") * predictor, dims="row")
    pm.Normal("y", mean, pm.Exponential("sigma", 2), observed=pm.Data("ys", y, dims="row"))


def continuous_families():
    loc, s, t = pm.Flat("loc"), pm.HalfCauchy("s", 2), pm.Gamma("t", mu=2, sigma=0.5)
    for family in (pm.Cauchy, pm.Gumbel, pm.Laplace, pm.Logistic, pm.LogNormal):
        family(family.__name__, loc, s)
    for family in (pm.Beta, pm.Kumaraswamy, pm.InverseGamma, pm.Weibull, pm.Pareto):
        family(family.__name__, s, t)
    pm.Uniform("u", loc, loc + pm.HalfFlat("width"))
    pm.HalfStudentT("h", nu=t, sigma=s)
    pm.StudentT("student", nu=t, mu=loc, sigma=s, observed=y)
    pm.SkewNormal("skew", mu=loc, sigma=s, alpha=t, observed=y)
    pm.VonMises("angle", loc, s, observed=np.tanh(y))


def count_families():
    b, s, p = pm.Normal("b"), pm.HalfNormal("s"), pm.Beta("p", 2, 3)
    pm.NegativeBinomial("mean", mu=pt.exp(b * x), alpha=s, observed=counts)
    pm.Binomial("binomial", 15, logit_p=b * x, observed=counts)
    pm.BetaBinomial("beta", alpha=s, beta=p, n=15, observed=counts)
    pm.Bernoulli("probit", pm.math.invprobit(b * x), observed=counts > 2)
    pm.ZeroInflatedPoisson("inflated", p, s, observed=counts * (x > 0))
    pm.HurdlePoisson("hurdle", p, s, observed=counts * (x > 0))


def families_that_we_lack():
    loc, s, t = pm.Normal("loc"), pm.HalfNormal("s"), pm.LogNormal("t")
    pm.Triangular("triangle", lower=loc - s, c=loc, upper=loc + t)
    pm.Interpolated("table", np.linspace(-3, 3, 9), np.hanning(9) + 0.1)
    pm.ExGaussian("ex", mu=loc, sigma=s, nu=t, observed=y)
    pm.Geometric("tries", pm.math.sigmoid(loc), observed=counts + 1)
    pm.CustomDist("own", loc, logp=lambda value, loc: -abs(value - loc), observed=y)
    pm.CustomDist(
        "derived",
        s,
        dist=lambda s, size: pt.exp(pm.Laplace.dist(0, s, size=size)),
        observed=positive,
    )


def subclassed_family():
    class Peaked(NormalRV):
        name = "peaked"

    class PeakedNormal(pm.Normal):
        rv_op = Peaked()

        def logp(value, mu, sigma):
            return -(((value - mu) / sigma) ** 4)

    PeakedNormal("y", pm.Normal("mu"), 3, observed=y)


def ordinal():
    cutpoints = pm.Normal("c", [-1, 0, 1], 2, transform=transforms.ordered, initval=[-1, 0, 1])
    b = pm.Normal("b")
    pm.OrderedLogistic("logit", b * x, cutpoints, observed=group)
    pm.OrderedProbit("probit", b * x, cutpoints, observed=group, compute_p=False)


def vectors():
    factor, *_ = pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    pm.MvNormal("rows", pm.Normal("mu", shape=3), chol=factor, observed=X)
    effects = pm.ZeroSumNormal("effects", sigma=pm.HalfNormal("s"), shape=(3, 4))
    pm.Categorical("kind", logit_p=X @ effects, observed=group)
    pm.Multinomial("tally", 6, pm.Dirichlet("w", [1, 2, 3]), observed=[[1, 2, 3], [0, 0, 6]])


def bounds_and_mixtures():
    loc, s, w = pm.Normal("loc"), pm.HalfNormal("s"), pm.Dirichlet("w", np.ones(2))
    pm.TruncatedNormal("inside", loc, 1, lower=-1, upper=s)
    pm.Truncated("some", pm.Poisson.dist(s), lower=1, observed=counts + 1)
    pm.Censored("clipped", pm.Normal.dist(loc, s), lower=-1, upper=2, observed=y.clip(-1, 2))
    pm.NormalMixture("alike", w, pt.stack([loc, -loc]), s, observed=y)
    pm.Mixture("unlike", w, [pm.Normal.dist(loc), pm.Moyal.dist(s)], observed=y)


def series():
    s, rho = pm.HalfNormal("s", shape=2), pm.Normal("rho", 0, 0.3, shape=3)
    pm.GaussianRandomWalk("walk", rho[0], s, init_dist=pm.Normal.dist([0, 1], 2), shape=(2, 5))
    pm.AR("ar", rho, s[0], constant=True, init_dist=pm.Normal.dist(shape=2), observed=y)
    path = pytensor.scan(
        lambda shock, older, old, rho: rho[0] * older + rho[1] * old + shock,
        sequences=pt.as_tensor(x),
        outputs_info={"initial": s, "taps": [-2, -1]},
        non_sequences=rho,
        return_updates=False,
    )
    pm.Normal("y", path, observed=y)


def gaussian_processes():
    length, scale = pm.Gamma("length", 4, 4), pm.HalfNormal("scale")
    kernel = scale**2 * pm.gp.cov.Matern52(1, length)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, sigma=0.5)
    smooth = pm.gp.HSGP(m=[4], c=2.0, cov_func=kernel).prior("smooth", x[:, None])
    cycle = pm.gp.HSGPPeriodic(m=3, scale=scale, cov_func=pm.gp.cov.Periodic(1, 2.0, length))
    pm.Poisson("k", pt.exp(smooth + cycle.prior("cycle", x[:, None])), observed=counts)


def missing_values():
    loc = pm.Normal("loc")
    filled = pm.Normal("x", loc, observed=np.where(group == 0, np.nan, x))
    pm.Normal("y", loc * filled, observed=y)
    pm.MvNormal("rows", loc * np.ones(3), np.eye(3) + 1, observed=np.where(X > 1, np.nan, X))


def operations():
    with pm.Model("inner"):
        a = pm.Normal("a", shape=3)
    sparse = pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(X * (X > 0)))
    terms = {
        "overflowing": pm.math.logsumexp(1e4 * (a + 2)) / 1e4,
        "underflowing": pt.log(pt.erfc(40 + a[0])) / 1e3,
        "sorted": pt.sort(a)[0] + pt.cumprod(a)[-1] + pt.roll(a, 1)[0] + a[a > 0].sum(),
        "solved": pt.linalg.solve(pt.eye(3) + pt.outer(a, a), a),
        "chosen": pytensor.ifelse(a[0] > 0, a[1], 2 * a[2]),
        "unselected": pt.switch(a > 5, pt.sqrt(a - 5), a),
        "sparse": pytensor.sparse.dot(sparse, a),
    }
    for name, term in terms.items():
        pm.Potential(name, term)


def named_axes():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"county": list("abcd"), "row": range(12), "term": list("pq")})
    scale = pmd.HalfNormal("scale")
    a = pmd.ZeroSumNormal("a", sigma=scale, core_dims="county", dims="county")
    b = pmd.LogNormal("b", a, dims=("county", "term"))
    mean = b.isel(county=pmd.Data("g", group, dims=("row",))).sum("term")
    pmd.Normal("y", mean, scale, observed=pmd.as_xtensor(y, dims=("row",)))


MODELS = [
    regression,
    continuous_families,
    count_families,
    families_that_we_lack,
    subclassed_family,
    ordinal,
    vectors,
    bounds_and_mixtures,
    series,
    gaussian_processes,
    missing_values,
    operations,
    named_axes,
]
