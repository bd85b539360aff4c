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

__all__: list[str] = [
    "Binned",
    "Censored",
    "Hurdle",
    "Mixture",
    "MixtureGeneral",
    "MixtureSameFamily",
    "Truncated",
    "TruncatedCauchy",
    "TruncatedDistribution",
    "TruncatedNormal",
    "ZeroInflatedDistribution",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
]
