"""The Gamma, Beta and Dirichlet families."""

import numpy as np
from scipy import stats

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Example, from_scipy

CASES = [
    Case(
        dist.Gamma,
        from_scipy(lambda a, rate: stats.gamma(a, 0, 1 / rate)),
        [Example({"concentration": 2.5, "rate": 4.0}, [1e-8, 1, 30], [0, -1])],
        invalid={"concentration": [-0.5], "rate": [-1.0]},
    ),
    Case(
        dist.InverseGamma,
        from_scipy(lambda a, rate: stats.invgamma(a, 0, rate)),
        [Example({"concentration": 4.5, "rate": 2.0}, [0.01, 1, 300], [0, -1])],
        invalid={"concentration": [-0.5], "rate": [-1.0]},
    ),
    Case(
        dist.Beta,
        from_scipy(stats.beta),
        [Example({"concentration1": 1.0, "concentration0": 3.5}, [1e-9, 0.4, 0.9], [-0.1, 1.1])],
        invalid={"concentration1": [-0.5], "concentration0": [-0.5]},
    ),
    Case(
        dist.Dirichlet,
        from_scipy(stats.dirichlet, tails=False),
        [
            Example(
                {"concentration": np.array([0.7, 1.0, 4.0])},
                [[0.2, 0.3, 0.5], [0.01, 0.01, 0.98]],
                [[0.5, 0.5, 0.5], [-0.1, 0.6, 0.5]],
            )
        ],
        invalid={"concentration": [[-0.5, 1.0, 1.0]]},
        uniforms=lambda x, a: [stats.beta(a[0], a[1:].sum()).cdf(x[:, 0])],
    ),
]
