"""Probability distributions, with NumPyro's names."""

from quincunx.probability import constraints, transforms
from quincunx.probability.distribution import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    parameter,
)
from quincunx.probability.families.beta import Beta, Dirichlet
from quincunx.probability.families.discrete import Bernoulli, Binomial, Categorical, Poisson
from quincunx.probability.families.gamma import Exponential, Gamma, InverseGamma
from quincunx.probability.families.multivariate import MultivariateNormal
from quincunx.probability.families.normal import HalfNormal, LogNormal, Normal
from quincunx.probability.families.student import Cauchy, HalfCauchy, HalfStudentT, StudentT
from quincunx.probability.families.uniform import ImproperUniform, Uniform
from quincunx.probability.transformed import TransformedDistribution
from quincunx.probability.transforms import biject_to

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "ImproperUniform",
    "Independent",
    "InverseGamma",
    "LogNormal",
    "MaskedDistribution",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "biject_to",
    "constraints",
    "parameter",
    "transforms",
]
