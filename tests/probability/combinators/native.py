import jax
import numpy as np

import quincunx as qx


def run(function, *arguments):
    """As one native program, which costs far less than JAX's operations one by one."""
    return qx.jit(function, backend="native")(*arguments)


def log_density(model, data, x):
    """The value and gradient that a sampler would see."""
    return qx.log_density(model, data).value_and_grad(np.array(x, float))


def assert_counts(draws, probabilities):
    """The share of each whole number from zero, within 4.5 standard errors."""
    probabilities = np.asarray(probabilities)
    shares = np.bincount(draws, minlength=len(probabilities))[: len(probabilities)] / len(draws)
    errors = np.sqrt(probabilities * (1 - probabilities) / len(draws))
    assert np.all(abs(shares - probabilities) <= 4.5 * errors), (shares, probabilities)


def key():
    return jax.random.key(0)
