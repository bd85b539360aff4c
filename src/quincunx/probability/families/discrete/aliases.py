"""NumPyro's names for one way of giving a family's parameters, with its order of arguments."""

from typing import Any

from quincunx.probability.arrays import Numeric
from quincunx.probability.families.discrete.binomial import Bernoulli, Binomial
from quincunx.probability.families.discrete.categorical import Categorical
from quincunx.probability.families.discrete.multinomial import Multinomial
from quincunx.probability.families.discrete.negative_binomial import Geometric, NegativeBinomial


def BernoulliProbs(probs: Numeric, **options: Any) -> Bernoulli:
    """A `Bernoulli` that is given by its `probs`."""
    return Bernoulli(probs=probs, **options)


def BernoulliLogits(logits: Numeric, **options: Any) -> Bernoulli:
    """A `Bernoulli` that is given by its `logits`."""
    return Bernoulli(logits=logits, **options)


def BinomialProbs(probs: Numeric, total_count: Numeric = 1, **options: Any) -> Binomial:
    """A `Binomial` that is given by its `probs`."""
    return Binomial(total_count, probs=probs, **options)


def BinomialLogits(logits: Numeric, total_count: Numeric = 1, **options: Any) -> Binomial:
    """A `Binomial` that is given by its `logits`."""
    return Binomial(total_count, logits=logits, **options)


def CategoricalProbs(probs: Numeric, **options: Any) -> Categorical:
    """A `Categorical` that is given by its `probs`."""
    return Categorical(probs=probs, **options)


def CategoricalLogits(logits: Numeric, **options: Any) -> Categorical:
    """A `Categorical` that is given by its `logits`."""
    return Categorical(logits=logits, **options)


def GeometricProbs(probs: Numeric, **options: Any) -> Geometric:
    """A `Geometric` that is given by its `probs`."""
    return Geometric(probs=probs, **options)


def GeometricLogits(logits: Numeric, **options: Any) -> Geometric:
    """A `Geometric` that is given by its `logits`."""
    return Geometric(logits=logits, **options)


def MultinomialProbs(probs: Numeric, total_count: Numeric = 1, **options: Any) -> Multinomial:
    """A `Multinomial` that is given by its `probs`."""
    return Multinomial(total_count, probs=probs, **options)


def MultinomialLogits(logits: Numeric, total_count: Numeric = 1, **options: Any) -> Multinomial:
    """A `Multinomial` that is given by its `logits`."""
    return Multinomial(total_count, logits=logits, **options)


def NegativeBinomialProbs(total_count: Numeric, probs: Numeric, **options: Any) -> NegativeBinomial:
    """A `NegativeBinomial` that is given by its `probs`."""
    return NegativeBinomial(total_count, probs=probs, **options)


def NegativeBinomialLogits(
    total_count: Numeric, logits: Numeric, **options: Any
) -> NegativeBinomial:
    """A `NegativeBinomial` that is given by its `logits`."""
    return NegativeBinomial(total_count, logits=logits, **options)
