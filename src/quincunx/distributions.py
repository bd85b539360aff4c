"""Probability distributions, with NumPyro's names."""

from quincunx.model.custom.distribution import CustomDist
from quincunx.probability import constraints, transforms
from quincunx.probability.combinators.binned import Binned
from quincunx.probability.combinators.censored import Censored
from quincunx.probability.combinators.mixtures import MixtureGeneral, MixtureSameFamily
from quincunx.probability.combinators.spellings import (
    Mixture,
    TruncatedCauchy,
    TruncatedDistribution,
    TruncatedNormal,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
)
from quincunx.probability.combinators.truncated import Truncated
from quincunx.probability.combinators.zeros import Hurdle, ZeroInflatedDistribution
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.beta import Beta, BetaProportion, Dirichlet
from quincunx.probability.families.cauchy import Cauchy, HalfCauchy
from quincunx.probability.families.circular import VonMises
from quincunx.probability.families.covariances import LKJ, LKJCholesky, Wishart, WishartCholesky
from quincunx.probability.families.delta import Delta
from quincunx.probability.families.discrete.aliases import (
    BernoulliLogits,
    BernoulliProbs,
    BinomialLogits,
    BinomialProbs,
    CategoricalLogits,
    CategoricalProbs,
    GeometricLogits,
    GeometricProbs,
    MultinomialLogits,
    MultinomialProbs,
    NegativeBinomialLogits,
    NegativeBinomialProbs,
)
from quincunx.probability.families.discrete.beta_binomial import BetaBinomial
from quincunx.probability.families.discrete.binomial import Bernoulli, Binomial
from quincunx.probability.families.discrete.categorical import (
    Categorical,
    DiscreteUniform,
    OrderedLogistic,
)
from quincunx.probability.families.discrete.multinomial import DirichletMultinomial, Multinomial
from quincunx.probability.families.discrete.negative_binomial import (
    GammaPoisson,
    Geometric,
    NegativeBinomial,
    NegativeBinomial2,
)
from quincunx.probability.families.discrete.poisson import Poisson
from quincunx.probability.families.discrete.restaurant import ChineseRestaurantProcess
from quincunx.probability.families.gamma import Chi2, Gamma, InverseGamma
from quincunx.probability.families.kumaraswamy import Kumaraswamy
from quincunx.probability.families.laplace import AsymmetricLaplace, Gumbel, Laplace, Logistic
from quincunx.probability.families.lifetimes import Exponential, Pareto, Weibull
from quincunx.probability.families.multivariate import (
    GaussianRandomWalk,
    MatrixNormal,
    MultivariateNormal,
    MultivariateStudentT,
    ZeroSumNormal,
)
from quincunx.probability.families.normal import HalfNormal, LogNormal, Normal, SkewNormal
from quincunx.probability.families.student import HalfStudentT, StudentT
from quincunx.probability.families.uniform import ImproperUniform, Uniform
from quincunx.probability.transformed import TransformedDistribution
from quincunx.probability.transforms import biject_to
from quincunx.probability.wrappers import ExpandedDistribution, Independent, MaskedDistribution

__all__ = [
    "LKJ",
    "AsymmetricLaplace",
    "Bernoulli",
    "BernoulliLogits",
    "BernoulliProbs",
    "Beta",
    "BetaBinomial",
    "BetaProportion",
    "Binned",
    "Binomial",
    "BinomialLogits",
    "BinomialProbs",
    "Categorical",
    "CategoricalLogits",
    "CategoricalProbs",
    "Cauchy",
    "Censored",
    "Chi2",
    "ChineseRestaurantProcess",
    "CustomDist",
    "Delta",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteUniform",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "Gamma",
    "GammaPoisson",
    "GaussianRandomWalk",
    "Geometric",
    "GeometricLogits",
    "GeometricProbs",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Hurdle",
    "ImproperUniform",
    "Independent",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MaskedDistribution",
    "MatrixNormal",
    "Mixture",
    "MixtureGeneral",
    "MixtureSameFamily",
    "Multinomial",
    "MultinomialLogits",
    "MultinomialProbs",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NegativeBinomial2",
    "NegativeBinomialLogits",
    "NegativeBinomialProbs",
    "Normal",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "SkewNormal",
    "StudentT",
    "TransformedDistribution",
    "Truncated",
    "TruncatedCauchy",
    "TruncatedDistribution",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "WishartCholesky",
    "ZeroInflatedDistribution",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
    "ZeroSumNormal",
    "biject_to",
    "constraints",
    "parameter",
    "transforms",
]
