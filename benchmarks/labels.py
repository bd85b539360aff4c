"""Times fits with explicit labels against the same models summed out by hand.

python -m benchmarks.labels POSTERIORDB_FOLDER
"""

import argparse
import statistics
import time

import jax.numpy as jnp

import quincunx as qx
from benchmarks import posteriors
from benchmarks.models.quincunx_models import MODELS, flat
from quincunx import distributions as dist

constraints = dist.constraints


def mixture(y):
    mu = qx.sample("mu", flat(constraints.ordered_vector, (2,)))
    qx.factor("mu_prior", dist.Normal(0.0, 2.0).log_prob(mu).sum())
    with qx.plate("component", 2):
        sigma = qx.sample("sigma", dist.HalfNormal(2.0))
    theta = qx.sample("theta", dist.Beta(5.0, 5.0))
    with qx.plate("row", len(y)):
        z = qx.sample("z", dist.Bernoulli(1.0 - theta))
        qx.sample("y", dist.Normal(mu[z], sigma[z]), obs=y)


def hmm(y):
    theta1 = qx.sample("theta1", dist.Dirichlet(jnp.ones(2)))
    theta2 = qx.sample("theta2", dist.Dirichlet(jnp.ones(2)))
    mu = qx.sample("mu", flat(constraints.positive_ordered_vector, (2,)))
    qx.factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0]), 1.0).log_prob(mu).sum())
    transition = jnp.stack([theta1, theta2])
    first = qx.sample("first", dist.Bernoulli(0.5))
    qx.sample("y_first", dist.Normal(mu[first], 1.0), obs=y[0])

    def step(previous, y_t):
        z = qx.sample("z", dist.Categorical(transition[previous]))
        qx.sample("y", dist.Normal(mu[z], 1.0), obs=y_t)
        return z, None

    qx.scan(step, first, y[1:])


LABELLED = {"mixture": mixture, "hmm": hmm}


def seconds_to_fit(density, seed):
    start = time.perf_counter()
    qx.mcmc(density, seed=seed, progress=False)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb", help="a folder laid out like posteriordb's repository")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()

    print("Median time of a compiled fit of 4 chains of 1,000 draws, in ms.\n")
    print("| Model | Summed by hand | With labels, drawn again | Ratio |")
    print("| --- | --- | --- | --- |")
    for name, model in LABELLED.items():
        data = posteriors.load(name, arguments.posteriordb)
        densities = [qx.log_density(version, data) for version in (MODELS[name], model)]
        # The two take turns, so that both meet the same machine. The first round compiles.
        rounds = [
            [seconds_to_fit(density, seed) for density in densities]
            for seed in range(arguments.repeats + 1)
        ]
        by_hand, labelled = (1000 * statistics.median(times) for times in zip(*rounds[1:]))
        print(f"| {name} | {by_hand:.1f} | {labelled:.1f} | {labelled / by_hand:.2f} |")


if __name__ == "__main__":
    main()
