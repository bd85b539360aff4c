"""What the tests send to workers, which must be able to import it."""

import os
import signal
from pathlib import Path

import numpy as np

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import native

ROWS = 6
SMALL = {"chains": 2, "draws": 50, "warmup": 50}


def mean(y, noise=1.0):
    mu = qx.sample("mu", dist.Normal(0.0, 10.0))
    with qx.plate("row", len(y)):
        qx.sample("y", dist.Normal(mu, noise), obs=y)


def datasets(count):
    return [{"y": np.random.default_rng(i).normal(i, size=ROWS)} for i in range(count)]


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def troubled(model, data, seed):
    """A fit that first does what its data set's "trouble" says. With a file "over", only once."""
    data = dict(data)
    trouble, over = data.pop("trouble", None), data.pop("over", None)
    if over is None or not Path(over).exists():
        if over is not None:
            Path(over).touch()
        if trouble == "die":
            os._exit(1)
        if trouble == "raise":
            raise Unpicklable("this", "that")
        if trouble == "interrupt":
            signal.raise_signal(signal.SIGINT)
    return qx.mcmc(model, data, seed=seed, **SMALL)


def count_builds(model, data, seed):
    """The worker, and how many programs it compiles for this fit. No cache is left on disk."""
    built, build, folder = [], native.build, os.environ["QUINCUNX_CACHE_DIR"]
    native.build = lambda *arguments: built.append(1) or build(*arguments)
    os.environ["QUINCUNX_CACHE_DIR"] = data["cache"]
    try:
        qx.mcmc(model, {"y": data["y"]}, seed=seed, **SMALL)
    finally:
        native.build, os.environ["QUINCUNX_CACHE_DIR"] = build, folder
    return os.getpid(), len(built)
