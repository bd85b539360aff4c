from quincunx.probability.families.lifetimes import Exponential
from quincunx.probability.families.normal import HalfNormal, LogNormal, Normal
from quincunx.probability.families.student import Cauchy, HalfCauchy, HalfStudentT, StudentT
from quincunx.probability.families.uniform import ImproperUniform, Uniform

__all__: list[str] = [
    "Cauchy",
    "Exponential",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "ImproperUniform",
    "LogNormal",
    "Normal",
    "StudentT",
    "Uniform",
]
