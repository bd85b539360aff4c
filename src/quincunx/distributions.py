"""Probability distributions, with NumPyro's names."""

from quincunx.probability import constraints, transforms
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.names_combinators import *  # noqa: F403
from quincunx.probability.names_continuous import *  # noqa: F403
from quincunx.probability.names_discrete import *  # noqa: F403
from quincunx.probability.names_gamma import *  # noqa: F403
from quincunx.probability.names_multivariate import *  # noqa: F403
from quincunx.probability.transformed import TransformedDistribution
from quincunx.probability.transforms import biject_to
from quincunx.probability.wrappers import ExpandedDistribution, Independent, MaskedDistribution

__all__ = [
    "Distribution",
    "ExpandedDistribution",
    "Independent",
    "MaskedDistribution",
    "TransformedDistribution",
    "biject_to",
    "constraints",
    "parameter",
    "transforms",
]
