"""The time of all chains' gradients, beside the memory's bandwidth. It writes JSON as it goes.

The bandwidth is measured, by adding to a large array in place. A gradient must read its data and
positions and write its results, at least once. The share is the time that takes, over its own.
"""

import json
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest import mock

import jax
import numpy as np
from jax import lax

import quincunx as qx
from benchmarks.gpu.problems import SIZES
from benchmarks.models.quincunx_models import MODELS
from quincunx import distributions as dist
from quincunx.mcmc.vectorised.single import in_single_precision

REPEATS = {"full": 50, "tiny": 2}
BYTES_MOVED = {"full": 2**30, "tiny": 2**22}


def few_groups(group, x, y):
    effect = qx.sample("effect", dist.Normal().expand([8]).to_event(1))
    qx.sample("y", dist.Bernoulli(logits=effect[group] + x), obs=y)


def seconds_for(make_step, repeats, state, *shared):
    """The least of three runs of a loop on the device, for each step."""

    @jax.jit
    def loop(state, *shared):
        step = make_step(*shared)
        return lax.fori_loop(0, repeats, lambda _, x: step(x), state)

    arguments, times = jax.device_put((state, *shared)), []
    for _ in range(3):
        began = perf_counter()
        jax.block_until_ready(loop(*arguments))
        times.append(perf_counter() - began)
    return min(times) / repeats


def measure(model, data, chains, precision, repeats):
    density = qx.log_density(model, data, backend="xla")
    gradient, points = density.compiled("xla").gradient, np.full((chains, density.dim), 0.01)

    def make_step(data):
        one = partial(gradient.pure, data)
        each = jax.vmap(one if precision == "float64" else in_single_precision(one, density.dim))

        def step(points):
            values, gradients = each(points)
            return points + 1e-30 * (values[:, None] + gradients)  # So that nothing is left out.

        return step

    widths = {np.dtype(float): np.dtype(precision).itemsize}
    read = sum(x.size * widths.get(x.dtype, x.itemsize) for x in jax.tree.leaves(gradient.data))
    seconds = seconds_for(make_step, repeats, points, gradient.data)
    return {"chains": chains, "seconds": seconds, "bytes": read + 2 * points.nbytes}


def cases(size, folder):
    for name, problem in SIZES[size].items():
        yield name, MODELS[problem.model], problem.data(folder), problem.chains
    random, rows = np.random.default_rng(0), 100_000
    data = {"group": random.integers(8, size=rows), "x": random.normal(size=rows)}
    yield "8 groups", few_groups, data | {"y": random.integers(2, size=rows)}, 4


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    output, folder, size, precision = sys.argv[1:]
    moving = seconds_for(lambda: lambda x: x + 1.0, REPEATS[size], np.zeros(BYTES_MOVED[size] // 8))
    figures = {"bandwidth": 2 * BYTES_MOVED[size] / moving, "gradients": {}}
    for name, *case in cases(size, Path(folder)):
        ways = {name: nullcontext()}
        if name in ("8 groups", "election88"):
            rewrite = "quincunx.density.log_density.without_crowded_scatters"
            ways[f"{name}, by atomic adds"] = mock.patch(rewrite, lambda jaxpr: jaxpr)
        for label, way in ways.items():
            with way:
                figures["gradients"][label] = measure(*case, precision, REPEATS[size])
            Path(output).write_text(json.dumps(figures))
