"""The Gamma, Beta and Dirichlet families."""

import mpmath as mp
import numpy as np
from scipy import stats

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example, sum_to_zero


def gamma_log_prob(x, a, rate):
    return a * mp.log(rate) + (a - 1) * mp.log(x) - rate * x - mp.loggamma(a)


def gamma_cdf(x, a, rate):
    z = rate * x
    if z > a + 1:
        return 1 - gamma_sf(x, a, rate)
    return z**a * mp.exp(-z) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, z, maxterms=10**6)


def gamma_sf(x, a, rate):
    z = rate * x
    if z <= a + 1:
        return 1 - gamma_cdf(x, a, rate)
    return mp.gammainc(a, z, mp.inf, regularized=True)


def dirichlet_log_prob(x, a):
    powers = sum((a_i - 1) * mp.log(x_i) for x_i, a_i in zip(x, a) if a_i != 1)
    return powers + mp.loggamma(sum(a)) - sum(map(mp.loggamma, a))


def dirichlet_moments(a):
    total = sum(a)
    return a / total, a * (total - a) / (total**2 * (total + 1))


def beta_below(x, y, a, b):
    if (a + 1) * y < (b + 1) * x:
        return 1 - beta_below(y, x, b, a)
    return x**a * y**b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def beta_log_prob(x, a, b):
    return dirichlet_log_prob([x, mp.fsub(1, x, exact=True)], [a, b])


def reparametrised(exact, convert):
    def formula(original):
        return lambda x, *parameters: original(x, *convert(*parameters))

    tails = formula(exact.cdf), formula(exact.sf)
    return Exact(formula(exact.log_prob), *tails, lambda *given: exact.moments(*convert(*given)))


def inverse_gamma_moments(a, rate):
    mean = rate / (a - 1) if a > 1 else mp.inf
    return mean, mean**2 / (a - 2) if a > 2 else mp.inf


def stick_fractions(x, a):
    """Each part's share of what the earlier ones left is an independent Beta variable."""
    if a.min() < 0.1:  # Such draws round to the ends.
        return []
    return [
        stats.beta(a[i], a[i + 1 :].sum()).cdf(x[:, i] / x[:, i:].sum(axis=1))
        for i in range(len(a) - 1)
    ]


GAMMA = Exact(gamma_log_prob, gamma_cdf, gamma_sf, lambda a, rate: (a / rate, a / rate**2))
BETA = Exact(
    beta_log_prob,
    cdf=lambda x, a, b: beta_below(x, 1 - x, a, b),
    sf=lambda x, a, b: beta_below(1 - x, x, b, a),
    moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
)


def gamma(concentration, rate, *values, **options):
    return Example({"concentration": concentration, "rate": rate}, *values, **options)


def beta(a, b, *values, **options):
    return Example({"concentration1": a, "concentration0": b}, *values, **options)


def dirichlet(concentration, *values, **options):
    return Example({"concentration": np.array(concentration)}, *values, **options)


CASES = [
    Case(
        dist.Gamma,
        GAMMA,
        [
            gamma(2.5, 4.0, [1e-30, 1e-8, 0.6, 30, 1e6], [0, -1]),
            gamma(1.0, 3.0, [1e-20, 0.5, 400]),
            gamma(1e-6, 0.5, [1e-300, 1e-5, 2, 1e3]),
            gamma(0.01, 1e-100, [1e-300, 1, 1e102], float32=False),
            gamma(40.0, 0.25, [1e-3, 60, 160, 900]),
            gamma(2e4, 2e4, [0.2, 0.99, 1, 1.25]),
        ],
        invalid={"concentration": [-0.5, 0.0], "rate": [-1.0, 0.0]},
    ),
    Case(
        dist.Chi2,
        reparametrised(GAMMA, lambda df: (df / 2, mp.mpf(0.5))),
        [Example({"df": 3.0}, [1e-9, 2, 3000], [0, -1]), Example({"df": 300.0}, [10, 300])],
        invalid={"df": [-1.0, 0.0]},
    ),
    Case(
        dist.InverseGamma,
        Exact(
            log_prob=lambda x, a, rate: gamma_log_prob(1 / x, a, rate) - 2 * mp.log(x),
            cdf=lambda x, a, rate: gamma_sf(1 / x, a, rate),
            sf=lambda x, a, rate: gamma_cdf(1 / x, a, rate),
            moments=inverse_gamma_moments,
        ),
        [
            gamma(4.5, 2.0, [1e-5, 0.01, 1, 300, 1e30], [0, -1]),
            gamma(1.5, 1e-100, [1e-102, 1, 1e250], float32=False),
            gamma(1e-3, 1e-3, [1e-6, 1, 1e200], draws=False),  # Half of them overflow.
            gamma(5e3, 1e4, [1, 2, 2.02, 50]),
        ],
        invalid={"concentration": [-0.5, 0.0], "rate": [-1.0, 0.0]},
    ),
    Case(
        dist.Beta,
        BETA,
        [
            beta(2.5, 3.5, [0, 1e-100, 1e-9, 0.4, 1 - 1e-12, 1], [-0.1, 1.1]),
            beta(1.0, 8.0, [0, 1e-20, 0.3], kinks=["concentration1"]),
            beta(3.0, 1.0, [0.5, 1], kinks=["concentration0"]),
            beta(0.01, 0.01, [0, 1e-200, 0.3, 0.999, 1]),
            beta(1e-6, 2.0, [1e-30, 0.5]),
            beta(2.0, 1e12, [1e-14, 2e-12, 1e-10]),
            beta(600.0, 200.0, [0.01, 0.5, 0.75, 0.999]),
        ],
        invalid={"concentration1": [-0.5, 0.0], "concentration0": [-0.5, 0.0]},
    ),
    Case(
        dist.BetaProportion,
        reparametrised(BETA, lambda mean, total: (mean * total, (1 - mean) * total)),
        [Example({"mean": 0.75, "concentration": 10.0}, [1e-9, 0.7, 0.9999], [-0.1, 1.1])],
        invalid={"mean": [0.0, 1.0, 1.5], "concentration": [-1.0, 0.0]},
    ),
    Case(
        dist.Dirichlet,
        Exact(dirichlet_log_prob, moments=dirichlet_moments),
        [
            dirichlet(
                [0.7, 1.0, 4.0],
                [[0.25, 0.25, 0.5], [1 / 128, 1 / 128, 63 / 64]],
                [[0.5, 0.5, 0.5], [-0.1, 0.6, 0.5]],
            ),
            dirichlet([1.0, 2.0, 3.0], [[0, 0.5, 0.5], [0.5, 0, 0.5]], kinks=["concentration"]),
            dirichlet([0.01, 0.02, 0.03], [[2.0**-40, 0.5, 0.5 - 2.0**-40]]),
            dirichlet([1e12, 1e12, 2e12], [[0.25, 0.25, 0.5], [0.5, 0.25, 0.25]]),
            dirichlet(
                [1e12, 0.5, 2.0], [[1 - 2.0**-39, 2.0**-40, 2.0**-40]], draws=False, float32=False
            ),
        ],
        invalid={"concentration": [[-0.5, 1.0, 1.0], [1.0, 0.0, 1.0]]},
        directions={"value": sum_to_zero},
        uniforms=stick_fractions,
    ),
]
