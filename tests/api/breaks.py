"""A model for each kind of state that a run has, and a way to stop a run at a chosen place."""

from contextlib import contextmanager
from functools import cache

import numpy as np

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc import driver

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


def hierarchy(y=EFFECTS, noise=12.0):
    mu = qx.sample("mu", dist.Normal(0.0, 5.0))
    tau = qx.sample("tau", dist.HalfCauchy(5.0))
    with qx.plate("school", len(y)):
        qx.sample("y", dist.Normal(qx.sample("theta", dist.Normal(mu, tau)), noise), obs=y)


def mixture():
    centre = qx.sample("centre", dist.Normal(0.0, 20.0))
    with qx.plate("school", 8):
        label = qx.sample("label", dist.Bernoulli(0.5))
        qx.sample("y", dist.Normal(centre * label, 10.0), obs=EFFECTS)


def count():
    rate = qx.sample("rate", dist.Gamma(5.0, 1.0))
    qx.sample("y", dist.Normal(qx.sample("n", dist.Poisson(rate)), 2.0), obs=4.0)


def lesser_mode():
    x = qx.sample("x", dist.Normal(0.0, 2.0))
    qx.factor("modes", -50.0 * (x**2 - 1.0) ** 2 + 15.0 * x)


MODELS = {
    "hierarchy": (hierarchy, "native"),
    "hierarchy on XLA": (hierarchy, "xla"),
    "mixture": (mixture, "native"),
    "count": (count, "native"),
    "lesser mode": (lesser_mode, "native"),
}


@cache
def density_of(name):
    model, backend = MODELS[name]
    return qx.log_density(model, backend=backend)


def assert_identical(first, second):
    np.testing.assert_equal(dict(first), dict(second))
    np.testing.assert_equal(dict(first.stats), dict(second.stats))
    for name in ("gradient_evaluations", "warmup", "thin", "interrupted"):
        assert getattr(first, name) == getattr(second, name)


@contextmanager
def stopping_after(monkeypatch, error, *, trajectories):
    """Raise once the chains have made so many, in bursts that end inside trajectories."""

    def pace(run, *_):
        run._budget = 37
        if run.trajectories >= trajectories:
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(driver.Run, "_pace", pace)
        yield
