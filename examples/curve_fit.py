"""A cooling curve, fitted to a list of plain objects, and then its full posterior."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

import quincunx as qx
from quincunx import distributions as dist


@qx.record
@dataclass
class Reading:
    minutes: float
    celsius: float

    def residual(self, params):
        excess = params["excess"] * jnp.exp(-params["rate"] * self.minutes)
        return params["room"] + excess - self.celsius


rng = np.random.default_rng(0)
readings = [Reading(t, rng.normal(21 + 65 * np.exp(-0.08 * t), 0.5)) for t in range(0, 60, 2)]

start = {"room": 15.0, "excess": 50.0, "rate": 0.5}
solution = qx.least_squares(readings, start, bounds={"rate": (0, None)})
print(solution)
errors = solution.standard_errors()
print(f"\nThe rate is {solution.value['rate']:.5f} ± {errors['rate']:.5f} a minute.\n")


def cooling(readings):
    params = {
        "room": qx.sample("room", dist.Normal(20, 10)),
        "excess": qx.sample("excess", dist.Normal(50, 30)),
        "rate": qx.sample("rate", dist.LogNormal(-2, 1)),
    }
    noise = qx.sample("noise", dist.HalfNormal(2))
    qx.sample("readings", dist.Normal(qx.residuals(readings, params), noise), obs=0.0)


print(qx.mcmc(cooling, {"readings": readings}, seed=0))
