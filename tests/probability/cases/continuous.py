"""The scalar continuous families that are not built on the Gamma."""

import math
from functools import cache
from itertools import pairwise

import mpmath as mp
import numpy as np

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example

BAD_SCALES = [-1.0, 0.0, np.inf, np.nan]
LOCATION_AND_SCALE = {"loc": [np.nan, np.inf], "scale": BAD_SCALES}


def shifted(log_prob, cdf, sf, moments, **options):
    """From formulas in a standardised value and shapes, which come after `loc` and `scale`."""

    def standardised(function):
        return lambda x, loc, scale, *shapes: function((x - loc) / scale, *shapes)

    def shifted_moments(loc, scale, *shapes):
        mean, variance = moments(*shapes)
        return loc + scale * mean, scale**2 * variance

    return Exact(
        lambda x, loc, scale, *shapes: log_prob((x - loc) / scale, *shapes) - mp.log(scale),
        standardised(cdf),
        standardised(sf),
        shifted_moments,
        **options,
    )


def symmetric(log_prob, sf, moments):
    return shifted(log_prob, lambda z: sf(-z), sf, lambda: moments)


def placed(loc, scale, **shapes):
    return {"loc": loc, "scale": scale, **shapes}


def location_examples(far, *, kinks=()):
    """`far` is a standardised value deep in the tails."""
    return [
        Example(placed(1.5, 0.7), [-30, 0, 1.4, 2, 9, 45]),
        Example(placed(0.0, 1.0), [-far, -1e-200, 0, 1e-9, far], kinks=kinks),
        Example(placed(3e-170, 1e-170), [-2e-169, 1e-170, 1e-168], float32=False),
        Example(placed(-1e100, 1e100), [-3e101, 0, 2e102], float32=False),
    ]


def scale_examples(far):
    return [
        Example({"scale": 2.0}, [0, 1e-200, 1e-9, 0.3, 2, 9, 70, far], [-0.1]),
        Example({"scale": 1e-200}, [1e-210, 3e-200, 1e-198], float32=False),
        Example({"scale": 1e100}, [1, 3e100, 1e102], float32=False),
    ]


def log_normal_density(z):
    return -(z**2) / 2 - mp.log(2 * mp.pi) / 2


def cauchy_sf(z):
    return mp.atan2(1, z) / mp.pi


def log_student_density(t, df):
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
    return constant - (df + 1) / 2 * mp.log1p(t**2 / df)


def student_halves(t, df):
    """P(abs(T) < t) and P(abs(T) > t), by the series that converges faster."""
    with mp.extradps(20 + (int(t**2 / 3) if t**2 < df else 0)):
        kernel = 2 * t * mp.exp(log_student_density(t, df))
        if t**2 < df:
            inside = kernel * mp.hyp2f1((df + 1) / 2, 1, 1.5, t**2 / (df + t**2))
            return inside, 1 - inside
        outside = kernel / df * mp.hyp2f1((df + 1) / 2, 1, df / 2 + 1, df / (df + t**2))
        return 1 - outside, outside


def student_sf(t, df):
    inside, outside = student_halves(abs(t), df)
    return outside / 2 if t > 0 else (1 + inside) / 2


def student_moments(df, loc, scale):
    variance = scale**2 * df / (df - 2) if df > 2 else mp.inf
    return (loc, variance) if df > 1 else (mp.nan, mp.nan)


def half_student_moments(df, scale):
    if df <= 1:
        return mp.inf, mp.inf
    mean = scale * mp.sqrt(df / mp.pi) * mp.gammaprod([(df - 1) / 2], [df / 2])
    return mean, student_moments(df, 0, scale)[1] - mean**2


@cache
def legendre_rule():
    return mp.calculus.quadrature.GaussLegendre(mp.mp).calc_nodes(4, 200)


def integral(function, edges):
    """By 24 Gaussian nodes between each pair of edges. Adaptive rules are too slow to repeat."""
    return mp.fsum(
        (b - a) / 2 * weight * function((a + b) / 2 + (b - a) / 2 * node)
        for a, b in pairwise(edges)
        for node, weight in legendre_rule()
    )


def skew_normal_wedge(h, a):
    """2 P(X > h, Y > a X), as the integral of the density from h outwards."""
    if a < 1e-15:  # The quadrature's error would swamp a difference across zero.
        return mp.ncdf(-h) - a * mp.exp(-(h**2) / 2) / mp.pi
    width = 1 / (mp.hypot(1, a) * (1 + h * mp.hypot(1, a)))
    edges = [h + width * step for step in (0, 4, 12, 30, 70)]
    return integral(lambda x: mp.npdf(x) * mp.erfc(a * x / mp.sqrt(2)), edges)


def skew_normal_cdf(z, a):
    if a >= 0:
        return skew_normal_wedge(abs(z), a) + mp.erf(max(z, 0) / mp.sqrt(2))
    return 2 * mp.ncdf(z) - skew_normal_wedge(-z, -a) if z < 0 else 1 - skew_normal_wedge(z, -a)


def skew_normal_moments(a):
    mean = mp.sqrt(2 / mp.pi) * a / mp.hypot(1, a)
    return mean, 1 - mean**2


def asymmetric_laplace_cdf(z, k):
    if z < 0:
        return mp.exp(z / k) * k**2 / (1 + k**2)
    return (k**2 - mp.expm1(-k * z)) / (1 + k**2)


def times_log(factor, x):
    return factor * mp.log(x) if factor else 0


def raw_moments(moment):
    return lambda *shapes: (moment(1, *shapes), moment(2, *shapes) - moment(1, *shapes) ** 2)


def kumaraswamy_log_sf(x, a, b):
    return b * (mp.log1p(-(x**a)) if x**a < 0.5 else mp.log(-mp.expm1(a * mp.log(x))))


def log_von_mises_density(x, loc, k):
    return k * mp.cos(x - loc) - mp.log(2 * mp.pi * mp.besseli(0, k))


def von_mises_arc(low, high, loc, k):
    """By the Fourier series, with as many more digits as it can cancel."""
    with mp.extradps(int(k) + 20):
        count = int(3 * k + 3 * mp.mp.dps**0.9 / 2)
        ratio, ratios = 0, []
        for n in range(count, 0, -1):
            ratio = k / (2 * n + k * ratio)
            ratios.append(ratio)
        turns = mp.expj(high - loc), mp.expj(low - loc)
        total, terms = (high - low) / 2, (1, 1)
        for n, ratio in enumerate(reversed(ratios), 1):
            terms = [term * turn * ratio for term, turn in zip(terms, turns)]
            total += (terms[0].imag - terms[1].imag) / n
        return total / mp.pi


def angle(loc, concentration):
    return {"loc": loc, "concentration": concentration}


def shapes(concentration1, concentration0):
    return {"concentration1": concentration1, "concentration0": concentration0}


CASES = [
    Case(
        dist.Normal,
        symmetric(log_normal_density, lambda z: mp.ncdf(-z), (0, 1)),
        location_examples(1e8),
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.HalfNormal,
        Exact(
            lambda x, s: log_normal_density(x / s) + mp.log(2 / s),
            lambda x, s: mp.erf(x / s / mp.sqrt(2)),
            lambda x, s: mp.erfc(x / s / mp.sqrt(2)),
            lambda s: (s * mp.sqrt(2 / mp.pi), s**2 * (1 - 2 / mp.pi)),
        ),
        scale_examples(1e8),
        invalid={"scale": BAD_SCALES},
    ),
    Case(
        dist.LogNormal,
        Exact(
            lambda x, m, s: log_normal_density((mp.log(x) - m) / s) - mp.log(s * x),
            lambda x, m, s: mp.ncdf(mp.log(x), m, s),
            lambda x, m, s: mp.ncdf(-mp.log(x), -m, s),
            raw_moments(lambda n, m, s: mp.exp(n * m + (n * s) ** 2 / 2)),
        ),
        [
            Example(placed(0.3, 0.4), [1e-200, 1e-3, 1, 20, 1e200], [0, -1]),
            Example(placed(0.0, 1e-3), [0.9, 1, 1.001]),
            Example(placed(-400.0, 27.0), [1e-300, 1e-170, 1], float32=False),
        ],
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.SkewNormal,
        shifted(
            lambda z, a: log_normal_density(z) + mp.log(2 * mp.ncdf(a * z)),
            skew_normal_cdf,
            lambda z, a: skew_normal_cdf(-z, -a),
            skew_normal_moments,
            digits=40,
        ),
        [
            Example(placed(1.0, 2.0, skewness=3.0), [-40, -0.4, 0, 1, 3, 60], levels=[-1, -200]),
            Example(placed(0.0, 1.0, skewness=0.0), [-30, 0, 1], levels=[]),
            Example(placed(0.0, 1.0, skewness=-0.5), [-4.1, 3.9, 4.1, 1e4], levels=[]),
            Example(placed(0.0, 1.0, skewness=1e6), [-1e-5, -1e-6, 1e-7, 2], levels=[-10]),
        ],
        invalid=LOCATION_AND_SCALE | {"skewness": [np.nan, np.inf]},
    ),
    Case(
        dist.Cauchy,
        symmetric(lambda z: -mp.log(mp.pi * (1 + z**2)), cauchy_sf, (mp.nan, mp.nan)),
        [
            *location_examples(1e25),
            Example(placed(1e190, 1.0), [-1e200, 1e200], float32=False, draws=False, levels=[-500]),
        ],
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.HalfCauchy,
        Exact(
            lambda x, s: mp.log(2 * s / (mp.pi * (s**2 + x**2))),
            lambda x, s: 2 * mp.atan2(x, s) / mp.pi,
            lambda x, s: 2 * cauchy_sf(x / s),
            lambda s: (mp.inf, mp.inf),
        ),
        scale_examples(1e200),
        invalid={"scale": BAD_SCALES},
    ),
    Case(
        dist.StudentT,
        Exact(
            lambda x, df, m, s: log_student_density((x - m) / s, df) - mp.log(s),
            lambda x, df, m, s: student_sf((m - x) / s, df),
            lambda x, df, m, s: student_sf((x - m) / s, df),
            student_moments,
        ),
        [
            Example({"df": 5.5} | placed(8.0, 3.0), [-1e11, -100, 7.999, 8, 8.003, 9, 1e25]),
            Example({"df": 2.0} | placed(0.0, 1.0), [-3, 1e-200, 1e9], levels=[-0.694, -900]),
            Example({"df": 0.05} | placed(0.0, 1.0), [-1e30, -1, 0.1, 1e8]),
            Example({"df": 1e12} | placed(0.0, 1.0), [-3, -1, 0, 2], levels=[-1, -30]),
            Example({"df": 1e4} | placed(0.0, 1.0), [-25, 300], levels=[], draws=False),
        ],
        invalid=LOCATION_AND_SCALE | {"df": BAD_SCALES},
    ),
    Case(
        dist.HalfStudentT,
        Exact(
            lambda x, df, s: log_student_density(x / s, df) + mp.log(2 / s),
            lambda x, df, s: student_halves(x / s, df)[0],
            lambda x, df, s: student_halves(x / s, df)[1],
            half_student_moments,
        ),
        [
            Example({"df": 5.5, "scale": 3.0}, [0, 1e-200, 0.002, 0.003, 2, 50, 1e200], [-2]),
            Example({"df": 1.0, "scale": 1e-10}, [1e-12, 1e-10, 1]),
            Example({"df": 2e-3, "scale": 1.0}, [1e-5, 1, 1e300], draws=False),
            Example({"df": 1e8, "scale": 1.0}, [1e-4, 1, 3], levels=[-1, -30]),
        ],
        invalid={"df": BAD_SCALES, "scale": BAD_SCALES},
    ),
    Case(
        dist.Laplace,
        symmetric(
            lambda z: -abs(z) - mp.log(2),
            lambda z: asymmetric_laplace_cdf(-z, 1),
            (0, 2),
        ),
        location_examples(1e20, kinks=["loc"]),
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.AsymmetricLaplace,
        shifted(
            lambda z, k: (z / k if z < 0 else -z * k) - mp.log(k + 1 / k),
            asymmetric_laplace_cdf,
            lambda z, k: asymmetric_laplace_cdf(-z, 1 / k),
            lambda k: (1 / k - k, k**2 + 1 / k**2),
        ),
        [
            Example(placed(1.0, 2.0, asymmetry=3.0), [-1e4, -3, 0.9, 1.1, 400]),
            Example(placed(0.0, 1.0, asymmetry=1.0), [-1, 0, 1], kinks=["loc"]),
            Example(placed(0.0, 1.0, asymmetry=1e-8), [-1e-6, -1e-9, 1e-9, 1, 1e10]),
            Example(placed(0.0, 1.0, asymmetry=1e8), [-1e10, -1, 1e-9]),
        ],
        invalid=LOCATION_AND_SCALE | {"asymmetry": BAD_SCALES},
    ),
    Case(
        dist.Logistic,
        symmetric(
            lambda z: -2 * mp.log(2 * mp.cosh(z / 2)),
            lambda z: 1 / (1 + mp.exp(z)),
            (0, math.pi**2 / 3),
        ),
        location_examples(1e10),
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.Gumbel,
        shifted(
            lambda z: -z - mp.exp(-z),
            lambda z: mp.exp(-mp.exp(-z)),
            lambda z: -mp.expm1(-mp.exp(-z)),
            lambda: (mp.euler, mp.pi**2 / 6),
        ),
        [*location_examples(60), Example(placed(800.0, 1.0), [790, 2000])],
        invalid=LOCATION_AND_SCALE,
    ),
    Case(
        dist.Uniform,
        Exact(
            lambda x, low, high: -mp.log(high - low),
            lambda x, low, high: (x - low) / (high - low),
            lambda x, low, high: (high - x) / (high - low),
            lambda low, high: ((low + high) / 2, (high - low) ** 2 / 12),
        ),
        [
            Example({"low": -1.0, "high": 3.0}, [-1, -1 + 1e-12, 1, 3 - 1e-12, 3], [-1.1, 3.1]),
            Example({"low": 1e-200, "high": 4e-200}, [2e-200, 3e-200], float32=False),
            Example({"low": -1e6, "high": 0.0}, [-1e5, -1e-12], levels=[-0.7, -40]),
        ],
        invalid={"low": [np.nan, -np.inf], "high": [-2.0, -1.0, np.inf]},
    ),
    Case(
        dist.Exponential,
        Exact(
            lambda x, rate: mp.log(rate) - rate * x,
            lambda x, rate: -mp.expm1(-rate * x),
            lambda x, rate: mp.exp(-rate * x),
            lambda rate: (1 / rate, 1 / rate**2),
        ),
        [
            Example({"rate": 2.5}, [0, 1e-200, 0.2, 40, 1e20], [-1]),
            Example({"rate": 1e-100}, [1, 1e104], float32=False),
            Example({"rate": 1e100}, [1e-200, 1e-98], float32=False),
        ],
        invalid={"rate": BAD_SCALES},
    ),
    Case(
        dist.Weibull,
        Exact(
            lambda x, s, k: mp.log(k / s) + times_log(k - 1, x / s) - (x / s) ** k,
            lambda x, s, k: -mp.expm1(-((x / s) ** k)),
            lambda x, s, k: mp.exp(-((x / s) ** k)),
            raw_moments(lambda n, s, k: s**n * mp.gamma(1 + n / k)),
        ),
        [
            Example({"scale": 2.0, "concentration": 3.5}, [0, 1e-200, 0.5, 2, 12, 1e4], [-1]),
            Example({"scale": 3.0, "concentration": 1.0}, [0, 1]),
            Example({"scale": 1.0, "concentration": 0.02}, [0, 1e-300, 1, 1e300]),
            Example({"scale": 1.0, "concentration": 1e7}, [0.5, 1 - 1e-7, 1 + 3e-7], float32=False),
        ],
        invalid={"scale": BAD_SCALES, "concentration": BAD_SCALES},
    ),
    Case(
        dist.Pareto,
        Exact(
            lambda x, s, a: mp.log(a / x) - a * mp.log(x / s),
            lambda x, s, a: -mp.expm1(-a * mp.log(x / s)),
            lambda x, s, a: (s / x) ** a,
            lambda s, a: (
                s * a / (a - 1) if a > 1 else mp.inf,
                s**2 * a / ((a - 1) ** 2 * (a - 2)) if a > 2 else mp.inf,
            ),
        ),
        [
            Example({"scale": 3.0, "alpha": 2.5}, [3, 3 + 1e-12, 4, 1e200], [2.9, 0, -1]),
            Example({"scale": 1e-20, "alpha": 0.05}, [1e-19, 1, 1e300]),
            Example({"scale": 7.0, "alpha": 1.5}, [8]),
            Example({"scale": 3.0, "alpha": 1e8}, [3 + 1e-8, 4], float32=False),
        ],
        invalid={"scale": BAD_SCALES, "alpha": BAD_SCALES},
    ),
    Case(
        dist.Kumaraswamy,
        Exact(
            lambda x, a, b: mp.log(a * b) + times_log(a - 1, x) + times_log(b - 1, 1 - x**a),
            lambda x, a, b: -mp.expm1(kumaraswamy_log_sf(x, a, b)),
            lambda x, a, b: mp.exp(kumaraswamy_log_sf(x, a, b)),
            raw_moments(lambda n, a, b: b * mp.beta(1 + n / a, b)),
        ),
        [
            Example(shapes(2.0, 3.5), [0, 1e-200, 0.3, 1 - 1e-12, 1], [-0.1, 1.1]),
            Example(shapes(1.0, 8.0), [0, 0.5]),
            Example(shapes(8.0, 1.0), [0.5, 1]),
            Example(shapes(0.01, 0.01), [0, 1e-300, 0.5, 1 - 1e-15, 1]),
            Example(shapes(1e5, 1e6), [0.5, 0.9998, 0.99999], float32=False),
        ],
        invalid={"concentration1": BAD_SCALES, "concentration0": BAD_SCALES},
    ),
    Case(
        dist.VonMises,
        Exact(
            log_von_mises_density,
            lambda x, loc, k: von_mises_arc(mp.mpf(-math.pi), x, loc, k),
            lambda x, loc, k: von_mises_arc(x, mp.mpf(math.pi), loc, k),
            lambda loc, k: (
                loc - 2 * mp.pi * mp.nint(loc / (2 * mp.pi)),
                1 - mp.besseli(1, k) / mp.besseli(0, k),
            ),
            digits=40,
        ),
        [
            Example(angle(0.5, 2.0), [-math.pi, -3, 0.5, 2, math.pi - 1e-9], [3.2], levels=[-2]),
            Example(angle(3.0, 19.0), [-3.1, -1, 0, 3.1], levels=[-9]),
            Example(angle(-20.0, 0.0), [-1, 3], levels=[-1]),
            Example(angle(0.0, 60.0), [-3, 0, 0.1, 1.5], levels=[-30]),
        ],
        invalid={"loc": [np.nan, np.inf], "concentration": [-1.0, np.inf, np.nan]},
        pathwise=False,  # Only for periodic functions, which test_continuous.py checks.
    ),
]
