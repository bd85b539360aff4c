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

__all__: list[str] = [
    "Bernoulli",
    "BernoulliLogits",
    "BernoulliProbs",
    "BetaBinomial",
    "Binomial",
    "BinomialLogits",
    "BinomialProbs",
    "Categorical",
    "CategoricalLogits",
    "CategoricalProbs",
    "DirichletMultinomial",
    "DiscreteUniform",
    "GammaPoisson",
    "Geometric",
    "GeometricLogits",
    "GeometricProbs",
    "Multinomial",
    "MultinomialLogits",
    "MultinomialProbs",
    "NegativeBinomial",
    "NegativeBinomial2",
    "NegativeBinomialLogits",
    "NegativeBinomialProbs",
    "OrderedLogistic",
    "Poisson",
]
