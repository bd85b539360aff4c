"""Distributions of counts and categories."""

from quincunx.probability.families.discrete.categorical import Categorical

__all__ = ["Categorical"]
