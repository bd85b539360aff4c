"""Generative functions that several test modules use."""

import jax.numpy as jnp
import numpy as np

import quincunx as qx
from quincunx import distributions as dist

TRANSITIONS = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.5, 0.2, 0.3]])


def draw(distribution):
    return qx.sample("draw", distribution)


def noise(*shape):
    return qx.sample("noise", dist.Normal().expand(shape))


def series(step, start, length=5, **options):
    """The states that `step` leads to."""
    return qx.scan(lambda x, _: (step(x),) * 2, start, None, length, **options)[1]


def log_normal(mu, sigma):
    return jnp.exp(draw(dist.Normal(mu, sigma)))


def autoregression(rho, sigma, length):
    return series(lambda x: rho * x + sigma * noise(), 0.0, length)


def markov_chain(transitions, length):
    return series(lambda state: draw(dist.Categorical(transitions[state])), 0, length)


def before(values, start=0.0):
    """The value before each one along the last axis."""
    return np.insert(values, 0, start, axis=-1)[..., :-1]
