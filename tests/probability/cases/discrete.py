"""The discrete families."""

import numpy as np
from scipy import special, stats

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Example, from_scipy, sum_to_zero


def categorical(weights):
    return stats.rv_discrete(values=(np.arange(len(weights)), weights / weights.sum()))


CASES = [
    Case(
        dist.Bernoulli,
        from_scipy(stats.bernoulli),
        [Example({"probs": 0.3}, [0, 1], [2, -1, 0.5])],
        invalid={"probs": [1.2, -0.2]},
        label="probs",
    ),
    Case(
        dist.Bernoulli,
        from_scipy(lambda x: stats.bernoulli(special.expit(x))),
        [Example({"logits": 0.0}, [0, 1], [2, 0.5]), Example({"logits": -1.3}, [0, 1], [-1])],
        invalid={"logits": [np.nan]},
        label="logits",
    ),
    Case(
        dist.Binomial,
        from_scipy(stats.binom),
        [Example({"total_count": 12, "probs": 0.3}, [0, 5, 12], [13, -1, 2.5])],
        invalid={"probs": [1.2, -0.2], "total_count": [12.5, -1.0]},
        whole=["total_count"],
        label="probs",
    ),
    Case(
        dist.Binomial,
        from_scipy(lambda n, x: stats.binom(n, special.expit(x))),
        [Example({"total_count": 12, "logits": 0.8}, [0, 5, 12], [13])],
        invalid={"total_count": [12.5]},
        whole=["total_count"],
        label="logits",
    ),
    Case(
        dist.Poisson,
        from_scipy(stats.poisson),
        [Example({"rate": 3.5}, [0, 2.0, 40], [-1, 2.7])],
        invalid={"rate": [-1.0]},
    ),
    Case(
        dist.Categorical,
        from_scipy(categorical),
        [Example({"probs": np.array([0.2, 0.5, 0.3])}, [0, 1, 2], [3, -1, 0.5])],
        invalid={"probs": [[0.2, 0.5, 0.5], [-0.2, 0.9, 0.3]]},
        directions={"probs": sum_to_zero},
        label="probs",
    ),
    Case(
        dist.Categorical,
        from_scipy(lambda x: categorical(np.exp(x))),
        [Example({"logits": np.array([1.0, -2.0, 0.5])}, [0, 1, 2], [3])],
        invalid={"logits": [[0.0, np.nan, 1.0]]},
        label="logits",
    ),
]
