from quincunx.probability.families.cauchy import Cauchy, HalfCauchy
from quincunx.probability.families.circular import VonMises
from quincunx.probability.families.kumaraswamy import Kumaraswamy
from quincunx.probability.families.laplace import AsymmetricLaplace, Gumbel, Laplace, Logistic
from quincunx.probability.families.lifetimes import Exponential, Pareto, Weibull
from quincunx.probability.families.normal import HalfNormal, LogNormal, Normal, SkewNormal
from quincunx.probability.families.student import HalfStudentT, StudentT
from quincunx.probability.families.uniform import ImproperUniform, Uniform

__all__: list[str] = [
    "AsymmetricLaplace",
    "Cauchy",
    "Exponential",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "ImproperUniform",
    "Kumaraswamy",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Normal",
    "Pareto",
    "SkewNormal",
    "StudentT",
    "Uniform",
    "VonMises",
    "Weibull",
]
