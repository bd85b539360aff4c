"""What do people believe, when they only ever answer in round numbers?

Each of 100 people gives a probability, rounded to the nearest tenth. Their unrounded beliefs follow
a Beta distribution with mean mu and concentration k. Treating the answers as exact would not do:
a Beta gives 0 and 1 a density of zero or infinity, and rounding adds a spread of its own.
"""

import numpy as np

import quincunx as qx
from quincunx import distributions as dist

# Answer i, from 0 to 10, stands for the beliefs between EDGES[i] and EDGES[i + 1].
EDGES = np.array([0.0, 0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 1.0])


def simulate(mu=0.75, k=10.0, people=100, seed=0):
    beliefs = np.random.default_rng(seed).beta(mu * k, (1 - mu) * k, people)
    return np.round(10 * beliefs).astype(int)


def shapes_of_beliefs():
    mu = qx.sample("mu", dist.Beta(1, 1))
    k = qx.sample("k", dist.HalfCauchy(10))
    return mu * k, (1 - mu) * k


def with_bins(tenths):
    belief = dist.Beta(*shapes_of_beliefs())
    with qx.plate("person", len(tenths)):
        qx.sample("tenths", dist.Binned(belief, EDGES), obs=tenths)


def with_betainc(tenths):
    """The same model by hand. Unlike `Binned`, it loses any probability below about 1e-16."""
    a, b = shapes_of_beliefs()
    probs = qx.special.betainc(a, b, EDGES[1:]) - qx.special.betainc(a, b, EDGES[:-1])
    with qx.plate("person", len(tenths)):
        qx.sample("tenths", dist.Categorical(probs), obs=tenths)


if __name__ == "__main__":
    data = {"tenths": simulate()}
    print("People giving each answer from 0 to 1:", *np.bincount(data["tenths"], minlength=11))
    for model in with_bins, with_betainc:
        print(f"\n{model.__name__}, on answers simulated with mu = 0.75 and k = 10")
        print(qx.mcmc(model, data, seed=0))
