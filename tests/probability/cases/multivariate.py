"""The vector and matrix families, and transformed distributions."""

import mpmath as mp
import numpy as np
from scipy import special, stats

from quincunx import distributions as dist
from quincunx.distributions import transforms
from tests.probability.cases.case import Case, Exact, Example, sum_to_zero, symmetric

COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
FACTOR = np.tril(COVARIANCE)
LOC = np.array([1.0, -2.0, 0.5])
POINTS = [[0, 0, 0], [3, -1, 2], [1e6, 0, -1e6]]
INFINITE = [[np.inf, np.inf, 0], [0, 0, -np.inf]]
CORRELATION = np.array([[1.0, 0.5, -0.25], [0.5, 1.0, 0.125], [-0.25, 0.125, 1.0]])


def unchanged(x):
    return x


def product(factor):
    return factor @ factor.T


def inverse(matrix):
    if matrix.dtype != object:
        return np.linalg.inv(matrix)
    return np.array(mp.inverse(mp.matrix(matrix.tolist())).tolist())


def log_det(matrix):
    return mp.log(mp.det(mp.matrix(matrix.tolist())))


def normal_log_prob(residual, covariance):
    distance = residual @ inverse(covariance) @ residual
    return -(distance + log_det(covariance) + len(residual) * mp.log(2 * mp.pi)) / 2


def whitened(residuals, covariance):
    return np.linalg.solve(np.linalg.cholesky(covariance), residuals.T)


def normal_case(name, matrix, covariance, direction, invalid):
    return Case(
        dist.MultivariateNormal,
        Exact(
            lambda x, loc, matrix: normal_log_prob(x - loc, covariance(matrix)),
            moments=lambda loc, matrix: (loc, np.diag(covariance(matrix))),
        ),
        [Example({"loc": LOC, name: matrix}, POINTS, INFINITE)],
        invalid={name: invalid},
        directions={name: direction, "value": unchanged},
        uniforms=lambda x, loc, matrix: stats.norm.cdf(whitened(x - loc, covariance(matrix))),
        label=name,
    )


def student_log_prob(x, df, loc, factor):
    distance, power = (x - loc) @ inverse(product(factor)) @ (x - loc), (df + len(x)) / 2
    constant = mp.loggamma(power) - mp.loggamma(df / 2) - len(x) * mp.log(mp.pi * df) / 2
    return constant - log_det(factor) - power * mp.log1p(distance / df)


def student_moments(df, loc, factor):
    if df <= 1:
        return np.full(3, np.nan), np.full(3, np.nan)
    return loc, np.diag(product(factor)) * (df / (df - 2) if df > 2 else mp.inf)


def student_uniforms(x, df, loc, factor):
    white = whitened(x - loc, product(factor))
    return [stats.f(3, df).cdf((white**2).mean(axis=0)), *stats.t(df).cdf(white)]


def kronecker(row, column):
    return np.kron(product(row), product(column))


def lkj_log_prob(matrix, concentration):
    """Equation 16 of Lewandowski, Kurowicka and Joe (2009) gives the constant."""
    log_volume = 0
    for k in range(1, len(matrix)):
        shape = concentration + mp.mpf(k - 1) / 2
        log_volume += k * ((2 * shape - 1) * mp.log(2) + mp.log(mp.beta(shape, shape)))
    return (concentration - 1) * log_det(matrix) - log_volume


def lkj_uniforms(matrices, concentration):
    """Correlations and partial correlations are Beta variables stretched over (-1, 1)."""
    precision = np.linalg.inv(matrices)
    partial = -precision[:, 0, 2] / np.sqrt(precision[:, 0, 0] * precision[:, 2, 2])
    marginal = stats.beta(concentration + 0.5, concentration + 0.5, -1, 2)
    return [
        *marginal.cdf(matrices[:, [1, 2, 2], [0, 0, 1]].T),
        stats.beta(concentration, concentration, -1, 2).cdf(partial),
    ]


def lkj_factor_moments(concentration):
    total = concentration + 1
    mean, variance = np.full((3, 3), mp.mpf(0)), np.tri(3, k=-1) * (1 / (2 * total))
    for row in range(3):
        shape = total - mp.mpf(row) / 2
        mean[row, row] = mp.rf(shape, 0.5) / mp.rf(total, 0.5)
        variance[row, row] = shape / total - mean[row, row] ** 2
    return mean, variance


def wishart_log_prob(x, df, scale):
    size = len(x)
    log_gamma = sum(mp.loggamma((df - k) / 2) + k * mp.log(mp.pi) / 2 for k in range(size))
    kernel = (df - size - 1) * log_det(x) - np.trace(inverse(scale) @ x)
    return (kernel - df * (size * mp.log(2) + log_det(scale))) / 2 - log_gamma


def wishart_uniforms(x, df, scale):
    """A quadratic form is chi-squared, and so is the reciprocal of one in the inverse."""
    forms = (LOC @ x @ LOC) / (LOC @ scale @ LOC), inverse(scale)[0, 0] / np.linalg.inv(x)[:, 0, 0]
    return stats.chi2(df).cdf(forms[0]), stats.chi2(df - 2).cdf(forms[1])


def wishart_moments(df, scale):
    return df * scale, df * (scale**2 + np.outer(np.diag(scale), np.diag(scale)))


def wishart_factor_log_prob(x, df, rate):
    log_jacobian = sum(mp.log(2) + (3 - row) * mp.log(x[row, row]) for row in range(3))
    return wishart_log_prob(product(x), df, inverse(rate)) + log_jacobian


def wishart_factor_moments(df, rate):
    factor = np.array(mp.cholesky(mp.matrix(rate.tolist()) ** -1).tolist())
    chi = np.array([mp.sqrt(2) * mp.rf((df - row) / 2, 0.5) for row in range(3)])
    squares = np.tri(3, k=-1) + np.diag([df - row for row in range(3)])
    return factor * chi, factor**2 @ squares - (factor * chi) ** 2


def isotropic_log_prob(x, scale, dimension):
    return -np.sum((x / scale) ** 2) / 2 - dimension * mp.log(scale * mp.sqrt(2 * mp.pi))


def doubly_centred(x):
    return sum_to_zero(sum_to_zero(x).T).T


def weibull_cdf(x, exponent, loc, scale, *, upper=False):
    """Of `loc + scale * E ** exponent`, for a standard exponential E."""
    source = ((x - loc) / scale) ** (1 / exponent)
    return mp.exp(-source) if (exponent * scale < 0) != upper else -mp.expm1(-source)


def weibull_log_prob(x, exponent, loc, scale):
    source = ((x - loc) / scale) ** (1 / exponent)
    return mp.log(abs(source / (exponent * (x - loc)))) - source


def logistic_normal_log_prob(x, loc, scale):
    log_odds = np.array([mp.log(x[0] / (x[1] + x[2])) + mp.log(2), mp.log(x[1] / x[2])])
    return isotropic_log_prob(log_odds - loc, scale, 2) - mp.log(np.prod(x))


def logistic_normal_uniforms(x, loc, scale):
    log_odds = np.stack([special.logit(x[:, 0]) + np.log(2), np.log(x[:, 1] / x[:, 2])], axis=-1)
    return stats.norm(loc, scale).cdf(log_odds).T


MATRIX = np.array([[1.0, -2.0, 0.5], [0.0, 3.0, 1.5]])
CENTRED = np.array([[1.0, -2.5, 1.5], [-1.0, 2.5, -1.5]])
UNIT_FACTOR = np.linalg.cholesky(CORRELATION)

CASES = [
    normal_case(
        "covariance_matrix", COVARIANCE, unchanged, symmetric, [COVARIANCE - np.eye(3), FACTOR]
    ),
    normal_case("precision_matrix", COVARIANCE, inverse, symmetric, [-COVARIANCE]),
    normal_case("scale_tril", FACTOR, product, np.tril, [COVARIANCE]),
    Case(
        dist.MultivariateStudentT,
        Exact(student_log_prob, moments=student_moments),
        [
            Example({"df": 9.0, "loc": LOC, "scale_tril": FACTOR}, POINTS, INFINITE),
            Example({"df": 1.5, "loc": LOC, "scale_tril": FACTOR}, [LOC, 1e30 * LOC, 1e200 * LOC]),
            Example({"df": 1e-6, "loc": LOC, "scale_tril": FACTOR}, POINTS, draws=False),
            Example({"df": 1e12, "loc": LOC, "scale_tril": FACTOR}, POINTS[:2]),
        ],
        invalid={"df": [0.0, -1.0], "scale_tril": [COVARIANCE, -FACTOR]},
        directions={"scale_tril": np.tril, "value": unchanged},
        uniforms=student_uniforms,
    ),
    Case(
        dist.MatrixNormal,
        Exact(
            lambda x, loc, *factors: normal_log_prob((x - loc).ravel(), kronecker(*factors)),
            moments=lambda loc, *factors: (loc, np.diag(kronecker(*factors)).reshape(2, 3)),
        ),
        [
            Example(
                {"loc": MATRIX, "scale_tril_row": FACTOR[1:, 1:], "scale_tril_column": FACTOR},
                [CENTRED, 1e6 * MATRIX],
                [INFINITE],
            )
        ],
        invalid={"scale_tril_row": [np.ones((2, 2))], "scale_tril_column": [-FACTOR]},
        directions={"scale_tril_row": np.tril, "scale_tril_column": np.tril, "value": unchanged},
        uniforms=lambda x, loc, *factors: stats.norm.cdf(
            whitened((x - loc).reshape(-1, 6), kronecker(*factors))
        ),
    ),
    Case(
        dist.LKJ,
        Exact(lkj_log_prob, moments=lambda eta: (np.eye(3), (1 - np.eye(3)) / (2 * eta + 2))),
        [
            Example(
                {"concentration": 2.5}, [CORRELATION, np.eye(3)], [COVARIANCE, np.ones((3, 3))]
            ),
            Example({"concentration": 1.0}, [CORRELATION]),
            Example({"concentration": 1e-6}, [CORRELATION], draws=False),
            Example({"concentration": 1e10}, [np.eye(3), CORRELATION]),
        ],
        invalid={"concentration": [0.0, -0.25]},
        build=lambda concentration: dist.LKJ(3, concentration),
        directions={"value": lambda x: symmetric(x) * (1 - np.eye(3))},
        uniforms=lkj_uniforms,
    ),
    Case(
        dist.LKJCholesky,
        Exact(
            lambda x, eta: lkj_log_prob(product(x), eta) + mp.log(x[1, 1]),
            moments=lkj_factor_moments,
        ),
        [
            Example({"concentration": 2.5}, [UNIT_FACTOR], [FACTOR, CORRELATION, -UNIT_FACTOR]),
            Example({"concentration": 0.01}, [UNIT_FACTOR, [[1, 0, 0], [0, 1, 0], [1, 0, 1e-25]]]),
            Example({"concentration": 1e4}, [UNIT_FACTOR, np.eye(3)]),
        ],
        invalid={"concentration": [0.0, -0.25]},
        build=lambda concentration: dist.LKJCholesky(3, concentration),
    ),
    Case(
        dist.Wishart,
        Exact(wishart_log_prob, moments=wishart_moments),
        [
            Example(
                {"concentration": 4.5, "scale_matrix": COVARIANCE},
                [CORRELATION, 300 * COVARIANCE, 1e-20 * COVARIANCE],
                [COVARIANCE - np.eye(3), FACTOR],
            ),
            Example(
                {"concentration": 2 + 2**-20, "scale_matrix": COVARIANCE},
                [CORRELATION],
                draws=False,
            ),
            Example(
                {"concentration": 2.0**27, "scale_matrix": CORRELATION},
                [2.0**27 * CORRELATION + 2.0**14 * np.eye(3), COVARIANCE],
                float32=False,
            ),
        ],
        invalid={"concentration": [2.0, 1.5, -1.0], "scale_matrix": [COVARIANCE - np.eye(3)]},
        directions={"scale_matrix": symmetric, "value": symmetric},
        uniforms=wishart_uniforms,
    ),
    Case(
        dist.WishartCholesky,
        Exact(wishart_factor_log_prob, moments=wishart_factor_moments),
        [Example({"concentration": 4.5, "rate_matrix": COVARIANCE}, [UNIT_FACTOR], [COVARIANCE])],
        invalid={"concentration": [2.0], "rate_matrix": [FACTOR, -COVARIANCE]},
        directions={"rate_matrix": symmetric, "value": np.tril},
        uniforms=lambda x, df, rate: wishart_uniforms(x @ x.mT, df, inverse(rate)),
    ),
    Case(
        dist.ZeroSumNormal,
        Exact(
            lambda x, scale: isotropic_log_prob(x, scale, 2),
            moments=lambda scale: (np.zeros((2, 3)), np.full((2, 3), scale**2 / 3)),
        ),
        [
            Example({"scale": 1.5}, [CENTRED, 0 * CENTRED], [MATRIX, sum_to_zero(MATRIX)]),
            Example({"scale": 1e-100}, [2.0**-330 * CENTRED], float32=False),
        ],
        invalid={"scale": [0.0, -1.0]},
        build=lambda scale: dist.ZeroSumNormal(scale, (2, 3)),
        directions={"value": doubly_centred},
        uniforms=lambda x, scale: [stats.chi2(2).cdf(((x / scale) ** 2).sum(axis=(1, 2)))],
    ),
    Case(
        dist.GaussianRandomWalk,
        Exact(
            lambda x, scale: normal_log_prob(x, product(np.tri(3)) * scale**2),
            moments=lambda scale: (np.zeros(3), np.arange(1, 4) * scale**2),
        ),
        [Example({"scale": 0.7}, POINTS, INFINITE)],
        invalid={"scale": [0.0, -1.0]},
        build=lambda scale: dist.GaussianRandomWalk(scale, 3),
        directions={"value": unchanged},
        uniforms=lambda x, scale: stats.norm.cdf(np.diff(x, prepend=0).T / scale),
    ),
    Case(
        dist.Delta,
        Exact(
            lambda x, v, log_density: log_density,
            cdf=lambda x, v, _: float(x >= v),
            sf=lambda x, v, _: float(x < v),
            moments=lambda v, _: (v, 0),
        ),
        [Example({"v": 1.5, "log_density": -0.25}, [1.5], [1.0, 2.0], kinks=["v"])],
        has_atoms=True,
    ),
    Case(
        dist.TransformedDistribution,
        Exact(weibull_log_prob, weibull_cdf, lambda *x: weibull_cdf(*x, upper=True)),
        [
            Example({"exponent": 0.5, "loc": 1.0, "scale": 2.0}, [1.001, 2, 50], [1, 0]),
            Example({"exponent": -0.5, "loc": 0.0, "scale": 2.0}, [0.1, 2, 1e12], [0, -1]),
            Example(
                {"exponent": 3.0, "loc": 0.0, "scale": -0.5},
                [-1e-18, -2, -1e7],
                [0, 1],
                levels=(
                    -0.7,
                    -3.0,
                    -10.0,
                ),  # Deeper ones are nearer to loc than the reference's step.
            ),
            Example({"exponent": -1.0, "loc": 0.0, "scale": -4.0}, [-0.01, -3, -1e15], [0, 1]),
        ],
        invalid={"exponent": [0.0], "scale": [0.0, np.inf]},
        build=lambda exponent, loc, scale: dist.TransformedDistribution(
            dist.Exponential(),
            [transforms.PowerTransform(exponent), transforms.AffineTransform(loc, scale)],
        ),
        label="power",
    ),
    Case(
        dist.TransformedDistribution,
        Exact(logistic_normal_log_prob),
        [
            Example(
                {"loc": LOC[1:], "scale": 1.5},
                [[0.25, 0.25, 0.5], [1, 1e-20, 1e-25]],
                [[0.5, 0.5, 0], [0.5, 0.5, 0.5]],
            )
        ],
        invalid={"scale": [-1.0]},
        build=lambda loc, scale: dist.TransformedDistribution(
            dist.Normal(loc, scale), transforms.StickBreakingTransform()
        ),
        uniforms=logistic_normal_uniforms,
        broadcasts=False,
        label="simplex",
    ),
]
