"""Random compositions are refused, or have the probabilities that simulation finds.

To try more of them, give a range of seeds:
`python -m tests.model.custom.test_random_programs 0 300`.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist

SOURCES = [
    dist.Normal(0.3, 1.0),
    dist.Exponential(1.5),
    dist.Uniform(-1.0, 2.0),
    dist.DiscreteUniform(-2, 4),
]
STEPS = [
    lambda x: 0.5 - 2 * x,
    lambda x: x / 4 + 1,
    jnp.negative,
    lambda x: jnp.exp(x / 4),
    lambda x: jnp.tanh(x / 8),
    lambda x: jax.nn.softplus(x / 2),
    jnp.arcsinh,
    jnp.log1p,
    jnp.abs,
    jnp.square,
    jnp.sin,
    jnp.round,
    jnp.floor,
    lambda x: 1.0 * x.astype(int),
    lambda x: jnp.maximum(x, 0.3),
    lambda x: jnp.minimum(x, 1.0),
    lambda x: 1.0 * (x >= 0.6),
    lambda x: jnp.where(x < 0.7, 2.0, -1.0),
    lambda x: x + jnp.tanh(x),
]
DRAWS, CELLS, POINTS = 20_000, 10, 2000
SIGNIFICANCE = 1e-6


def compare(seed):
    """Whether the program has a density. Masses come from it alone, and frequencies from draws."""
    generator = np.random.default_rng(seed)
    source = SOURCES[generator.integers(len(SOURCES))]
    steps = [STEPS[i] for i in generator.integers(len(STEPS), size=generator.integers(1, 5))]

    def fn():
        x = 1.0 * qx.sample("x", source)
        for step in steps:
            x = step(x)
        return x

    custom = dist.CustomDist(fn)
    try:
        jax.eval_shape(custom.log_prob, 0.0)
        draws = np.asarray(qx.jit(lambda: custom.sample(jax.random.key(seed), DRAWS))())
        values, counts = np.unique(draws, return_counts=True)
        is_atom = counts > 1 if len(values) > DRAWS / 100 else counts > 0
        smooth = values[~is_atom]
        edges = np.quantile(smooth, np.linspace(0.02, 0.98, CELLS + 1)) if len(smooth) else [0.0]
        grid = np.linspace(edges[:-1], edges[1:], 2 * POINTS + 1)[1::2]
        densities = np.exp(qx.jit(custom.log_prob)(np.append(values[is_atom], grid)))
    except qx.ModelError:
        return False
    atoms, heights = np.split(densities, [is_atom.sum()])
    masses = np.append(atoms, heights.reshape(grid.shape).mean(axis=0) * np.diff(edges))
    found = np.append(counts[is_atom], np.histogram(smooth, edges)[0] if len(smooth) else [])
    # With the total, this shows that all the masses, the rest included, sum to one.
    for count, mass in zip([*found, found.sum()], [*masses, masses.sum()]):
        assert mass < 1 + 1e-9
        assert stats.binomtest(int(count), DRAWS, min(mass, 1.0)).pvalue > SIGNIFICANCE
    return True


def test_random_programs():
    has_density = [compare(seed) for seed in range(6)]
    assert 0 < sum(has_density) < len(has_density)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for seed in range(*map(int, sys.argv[1:])):
        try:
            print(seed, "agrees" if compare(seed) else "is refused")
        except AssertionError:
            print(seed, "DISAGREES")
