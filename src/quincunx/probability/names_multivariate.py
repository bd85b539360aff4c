from quincunx.probability.families.covariances import LKJ, LKJCholesky, Wishart, WishartCholesky
from quincunx.probability.families.delta import Delta
from quincunx.probability.families.multivariate import (
    GaussianRandomWalk,
    MatrixNormal,
    MultivariateNormal,
    MultivariateStudentT,
    ZeroSumNormal,
)

__all__: list[str] = [
    "LKJ",
    "Delta",
    "GaussianRandomWalk",
    "LKJCholesky",
    "MatrixNormal",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Wishart",
    "WishartCholesky",
    "ZeroSumNormal",
]
