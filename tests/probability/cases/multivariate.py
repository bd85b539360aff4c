"""The vector and matrix families."""

import numpy as np
from scipy import stats

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example, symmetric

COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
LOC = np.array([1.0, -2.0, 0.5])


def normal_case(name, matrix, covariance, direction, invalid):
    def whitened(x, loc, matrix):
        return np.linalg.solve(np.linalg.cholesky(covariance(matrix)), (x - loc).T)

    return Case(
        dist.MultivariateNormal,
        Exact(
            lambda x, loc, matrix: stats.multivariate_normal(loc, covariance(matrix)).logpdf(x),
            moments=lambda loc, matrix: (loc, np.diag(covariance(matrix))),
            digits=None,
        ),
        [Example({"loc": LOC, name: matrix}, [[0, 0, 0], [3, -1, 2]])],
        invalid={name: invalid},
        directions={name: direction, "value": lambda x: x},
        uniforms=lambda *arguments: stats.norm.cdf(whitened(*arguments)),
        label=name,
    )


CASES = [
    normal_case(
        "covariance_matrix",
        COVARIANCE,
        lambda matrix: matrix,
        symmetric,
        [COVARIANCE - np.eye(3), np.tril(COVARIANCE)],
    ),
    normal_case("precision_matrix", COVARIANCE, np.linalg.inv, symmetric, [-COVARIANCE]),
    normal_case("scale_tril", np.tril(COVARIANCE), lambda f: f @ f.T, np.tril, [COVARIANCE]),
]
