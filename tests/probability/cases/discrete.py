"""The discrete families. Counts too large for mpmath to sum over are in `test_discrete.py`."""

import itertools

import mpmath as mp
import numpy as np

from quincunx import distributions as dist
from tests.probability import discrete_formulas as formula
from tests.probability.cases.case import Case, Exact, Example, sum_to_zero
from tests.probability.discrete_formulas import from_logits, from_probs, softmax

INF = np.inf


def enumerated(masses):
    """From a function of the parameters to the probabilities of 0, 1, 2 and so on."""

    def moments(*parameters):
        table = list(enumerate(masses(*parameters)))
        mean = sum(k * p for k, p in table)
        return mean, sum((k - mean) ** 2 * p for k, p in table)

    return Exact(
        log_prob=lambda k, *parameters: mp.log(masses(*parameters)[int(k)]),
        cdf=lambda k, *parameters: sum(masses(*parameters)[: int(k) + 1]),
        sf=lambda k, *parameters: sum(masses(*parameters)[int(k) + 1 :]),
        moments=moments,
        digits=100,
    )


def binomial(sides):
    def masses(n, x):
        p, q = sides(x)
        return [mp.binomial(n, k) * p**k * q ** (int(n) - k) for k in range(int(n) + 1)]

    return enumerated(masses)


def beta_binomial(a, b, n):
    ones, zeros = [mp.mpf(1)], [mp.mpf(1)]
    for k in range(int(n)):
        ones.append(ones[-1] * (a + k) / (k + 1))
        zeros.append(zeros[-1] * (b + k) / (k + 1))
    weights = np.array(ones) * zeros[::-1]
    return weights / weights.sum()


def ordered_logistic(predictor, cutpoints):
    """Each difference is taken in the tail that keeps its digits."""
    ends = [from_logits(c - predictor) for c in (-mp.inf, *cutpoints, mp.inf)]
    return [b[0] - a[0] if a[0] < 0.5 else a[1] - b[1] for a, b in itertools.pairwise(ends)]


def negative_binomial(convert):
    """`convert` takes the parameters to the number of failures and the two chances."""

    def cdf(k, r, p, q):
        return mp.betainc(r, k + 1, 0, q, regularized=True) if q < p else 1 - sf(k, r, p, q)

    def sf(k, r, p, q):
        return mp.betainc(k + 1, r, 0, p, regularized=True) if p <= q else 1 - cdf(k, r, p, q)

    def moments(*parameters):
        r, p, q = convert(*parameters)
        return r * p / q, r * p / q**2

    def converted(function):
        return lambda k, *parameters: function(k, *convert(*parameters))

    return Exact(*map(converted, (formula.negative_binomial, cdf, sf)), moments, digits=160)


def geometric(sides):
    def log_failure(x):
        p, q = sides(x)
        return mp.log1p(-p) if p < q else mp.log(q)

    return Exact(
        log_prob=lambda k, x: mp.log(sides(x)[0]) + (k * log_failure(x) if k else 0),
        cdf=lambda k, x: -mp.expm1((k + 1) * log_failure(x)),
        sf=lambda k, x: sides(x)[1] ** int(k + 1),
        moments=lambda x: (sides(x)[1] / sides(x)[0], sides(x)[1] / sides(x)[0] ** 2),
    )


def dirichlet_multinomial_moments(concentration, n):
    total = concentration.sum()
    probs = concentration / total
    return probs * n, probs * (1 - probs) * n * (n + total) / (1 + total)


def examples(*names):
    """Examples whose parameters are given by position."""
    return lambda parameters, *args, **options: Example(
        dict(zip(names, parameters)), *args, **options
    )


probs, logits = examples("probs"), examples("logits")
count_probs, count_logits = examples("total_count", "probs"), examples("total_count", "logits")
rate, ends = examples("rate"), examples("low", "high")
mean_concentration = examples("mean", "concentration")
shapes_count = examples("concentration1", "concentration0", "total_count")
concentration_count = examples("concentration", "total_count")
predictor_cutpoints = examples("predictor", "cutpoints")

CASES = [
    Case(
        dist.Bernoulli,
        enumerated(lambda p: from_probs(p)[::-1]),
        [probs([0.3], [0, 1], [2, -1, 0.5]), *(probs([p], [0, 1]) for p in (0.0, 1e-20, 1.0))],
        invalid={"probs": [1.2, -0.2]},
        label="probs",
        also_covers=[dist.BernoulliProbs],
    ),
    Case(
        dist.Bernoulli,
        enumerated(lambda x: from_logits(x)[::-1]),
        [logits([x], [0, 1], [2, 0.5]) for x in (-1.3, 0.0, 40.0, -800.0)]
        + [logits([x], [0, 1], kinks=["logits"]) for x in (INF, -INF)],
        invalid={"logits": [np.nan]},
        label="logits",
        also_covers=[dist.BernoulliLogits],
    ),
    Case(
        dist.Binomial,
        binomial(from_probs),
        [
            count_probs([12, 0.3], [0, 5, 11, 12], [13, -1, 2.5]),
            count_probs([90, 0.75], [0, 3, 67, 89, 90]),
            count_probs([10, 1e-20], [0, 1, 10]),
            count_probs([10, 0.0], [0, 10]),
            count_probs([1, 1.0], [0, 1]),
            count_probs([0, 0.4], [0], [1]),
        ],
        invalid={"probs": [1.2, -0.2], "total_count": [12.5, -1.0]},
        whole=["total_count"],
        label="probs",
        also_covers=[dist.BinomialProbs],
    ),
    Case(
        dist.Binomial,
        binomial(from_logits),
        [
            count_logits([12, 0.8], [0, 5, 12], [13]),
            *(count_logits([50, x], [0, 1, 25, 49, 50]) for x in (0.0, 45.0, -400.0, 800.0)),
            *(count_logits([4, x], [0, 1, 4], kinks=["logits"]) for x in (INF, -INF)),
        ],
        invalid={"total_count": [12.5], "logits": [np.nan]},
        whole=["total_count"],
        label="logits",
        also_covers=[dist.BinomialLogits],
    ),
    Case(
        dist.BetaBinomial,
        enumerated(beta_binomial),
        [
            shapes_count([2.5, 1.5, 12], [0, 5, 7, 8, 11, 12], [13, -1, 0.5]),
            shapes_count([1.0, 1.0, 1], [0, 1]),
            shapes_count([0.4, 30.0, 250], [0, 1, 3, 120, 249, 250]),
            shapes_count([1e10, 3e10, 40], [0, 10, 39, 40]),
            shapes_count([1e-8, 2e-8, 20], [0, 1, 19, 20]),
            shapes_count([1e-9, 5.0, 20], [0, 1, 20]),
            shapes_count([2.0, 3.0, 0], [0], [1]),
        ],
        invalid={"concentration1": [0.0], "concentration0": [-0.5], "total_count": [12.5]},
        whole=["total_count"],
    ),
    Case(
        dist.Poisson,
        Exact(
            log_prob=formula.poisson,
            cdf=lambda k, rate: mp.gammainc(k + 1, rate, mp.inf, regularized=True),
            sf=lambda k, rate: mp.gammainc(k + 1, 0, rate, regularized=True),
            moments=lambda rate: (rate, rate),
        ),
        [
            rate([3.5], [0, 2.0, 40, 500], [-1, 2.7]),
            rate([900.0], [0, 1, 870, 900, 1500]),
            rate([1e-20], [0, 1, 30]),
            rate([0.0], [0]),
        ],
        invalid={"rate": [-1.0, INF]},
    ),
    Case(
        dist.Geometric,
        geometric(from_probs),
        [
            probs([0.3], [0, 1, 1500], [-1, 0.5]),
            probs([1e-12], [0, 7, 1e12, 1e15], float32=False),
            probs([1.0], [0]),
        ],
        invalid={"probs": [1.2, -0.2]},
        label="probs",
        also_covers=[dist.GeometricProbs],
    ),
    Case(
        dist.Geometric,
        geometric(from_logits),
        [logits([x], [0, 1, 300], [-1]) for x in (-0.8, 0.0, 50.0)],
        label="logits",
        also_covers=[dist.GeometricLogits],
    ),
    Case(
        dist.NegativeBinomial,
        negative_binomial(lambda r, p: (r, *from_probs(p))),
        [
            count_probs([2.5, 0.6], [0, 1, 4, 300], [-1, 0.5]),
            count_probs([1e-6, 0.9], [0, 1, 50]),
            count_probs([1e12, 3e-12], [0, 3, 60]),
            count_probs([3.0, 0.0], [0]),
        ],
        invalid={"total_count": [0.0, -1.0], "probs": [1.2, -0.2]},
        also_covers=[dist.NegativeBinomialProbs, dist.NegativeBinomialLogits],
    ),
    Case(
        dist.GammaPoisson,
        negative_binomial(lambda r, rate: (r, 1 / (1 + rate), rate / (1 + rate))),
        [
            Example({"concentration": r, "rate": rate}, [0, 1, 9, 200], [-1], float32=rate < 1e30)
            for r, rate in [(2.5, 0.4), (40.0, 1.0), (0.01, 1e-3), (1e15, 1e14), (2.0, 1e200)]
        ],
        invalid={"concentration": [0.0], "rate": [0.0, -1.0]},
    ),
    Case(
        dist.NegativeBinomial2,
        negative_binomial(lambda mean, r: (r, mean / (mean + r), r / (mean + r))),
        [
            mean_concentration([4.0, 2.5], [0, 1, 4, 300], [-1, 0.5]),
            mean_concentration([3.5, 1e12], [0, 3]),
            # The far tail's slope in the concentration, 1e-21, is a difference of terms near 1e-10.
            mean_concentration([3.5, 1e12], [60], kinks=["concentration"], draws=False),
            mean_concentration([500.0, 1e-3], [0, 1, 1e4]),
            mean_concentration([1e-15, 2.0], [0, 1, 9]),
            mean_concentration([0.0, 2.0], [0]),
        ],
        invalid={"mean": [-1.0], "concentration": [0.0, -1.0]},
    ),
    Case(
        dist.Categorical,
        enumerated(lambda p: p / p.sum()),
        [
            probs([np.array([0.25, 0.5, 0.125, 0.125])], [0, 1, 2, 3], [4, -1, 0.5]),
            probs([np.array([0.0, 0.75, 0.0, 0.25])], [0, 1, 2, 3]),
        ],
        invalid={"probs": [[0.2, 0.5, 0.5, 0.0], [-0.2, 0.9, 0.3, 0.0]]},
        directions={"probs": sum_to_zero},
        label="probs",
        also_covers=[dist.CategoricalProbs],
    ),
    Case(
        dist.Categorical,
        enumerated(softmax),
        [
            logits([np.array(x)], [0, 1, 2, 3], [4])
            for x in (
                [1.0, -2.0, 0.5, 1.0],
                [-900.0, 0.0, -50.0, -45.0],
                [-INF, 2.0, 1.0, -INF],
                [1000.0, 1001.0, 999.0, 1000.0],
            )
        ],
        invalid={"logits": [[0.0, np.nan, 1.0, 0.0], [-INF] * 4]},
        label="logits",
        also_covers=[dist.CategoricalLogits],
    ),
    Case(
        dist.OrderedLogistic,
        enumerated(ordered_logistic),
        [
            predictor_cutpoints([x, np.array(cutpoints)], [0, 1, 2, 3], [4, -1], float32=is_wide)
            for x, cutpoints, is_wide in [
                (0.4, [-1.0, 0.5, 2.0], True),
                (0.0, [-1.0, 0.0, 1.0], True),
                (900.0, [-1.0, 0.5, 2.0], True),
                (3.0, [-800.0, -60.0, 700.0], True),
                (-2.0, [1.0, 1.0 + 1e-12, 2.0], False),
            ]
        ],
        invalid={"predictor": [np.nan], "cutpoints": [[0.0, -1.0, 2.0], [0.0, 0.0, 1.0]]},
    ),
    Case(
        dist.DiscreteUniform,
        Exact(
            log_prob=lambda k, low, high: -mp.log(high - low + 1),
            cdf=lambda k, low, high: (k - low + 1) / (high - low + 1),
            sf=lambda k, low, high: (high - k) / (high - low + 1),
            moments=lambda low, high: ((low + high) / 2, ((high - low + 1) ** 2 - 1) / 12),
        ),
        [
            ends([-3, 5], [-3, 0, 4, 5], [-4, 6, 0.5]),
            ends([7, 7], [7], [8]),
            ends([0, 1e15], [0, 1, 1e15 - 1], float32=False),
        ],
        invalid={"low": [0.5, -INF], "high": [-4.0, INF]},
        whole=["low", "high"],
    ),
    Case(
        dist.Multinomial,
        Exact(formula.multinomial, moments=lambda n, p: (n * p, n * p * (1 - p))),
        [
            count_probs(
                [9, np.array([0.25, 0.625, 0.125])],
                [[2, 6, 1], [0, 9, 0]],
                [[2, 6, 2], [-1, 9, 1], [0.5, 8.5, 0]],
            ),
            count_probs([1e9, np.array([0.25, 0.5, 0.25])], [[25e7, 5e8, 25e7]], float32=False),
            count_probs([5, np.array([0.5, 0.5, 0.0])], [[2, 3, 0], [2, 2, 1]]),
            count_probs([5, np.array([1.0, 0.0, 0.0])], [[5, 0, 0]]),
            count_probs([0, np.array([0.25, 0.5, 0.25])], [[0, 0, 0]]),
        ],
        invalid={"total_count": [-1.0, 9.5], "probs": [[0.5, 0.6, 0.1]]},
        whole=["total_count"],
        directions={"probs": sum_to_zero},
        also_covers=[dist.MultinomialProbs, dist.MultinomialLogits],
    ),
    Case(
        dist.DirichletMultinomial,
        Exact(formula.dirichlet_multinomial, moments=dirichlet_multinomial_moments),
        [
            concentration_count(
                [np.array(a), 30], [[5, 20, 5], [0, 29, 1], [30, 0, 0]], [[1, 1, 1]]
            )
            for a in ([0.5, 3.0, 1.5], [1e10, 3e10, 2e10], [1e-6, 3e-6, 1e-6])
        ],
        invalid={"concentration": [[1.0, 0.0, 1.0], [1.0, -0.5, 2.0]], "total_count": [30.5]},
        whole=["total_count"],
    ),
]
