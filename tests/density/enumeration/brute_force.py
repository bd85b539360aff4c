"""Sums over every assignment of a model's labels, with NumPy standing in for the library.

A model here takes `qx`, `dist` and `xp`, each either real or a stand-in, and its parameters.
"""

import itertools
import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import quincunx
from quincunx import distributions
from quincunx.density.flat import FlatModel

PARAMETERS = 8
POINT, DIRECTION = np.random.default_rng(0).normal(size=(2, PARAMETERS))
_STEP = 1e-30  # An imaginary step this small gives a derivative to full precision.


def flat_model(model):
    def with_parameters():
        prior = distributions.ImproperUniform(distributions.constraints.real, (), (PARAMETERS,))
        model(quincunx, distributions, jnp, quincunx.sample("theta", prior))

    return FlatModel(with_parameters)


def quickly(function, *args):
    """On XLA without optimisation, which compiles soonest."""
    lowered = jax.jit(function).lower(*args)
    return lowered.compile({"xla_backend_optimization_level": 0})(*args)


def point_of(flat):
    """Discrete sites that are not summed out are 1."""
    return np.concatenate([POINT, np.ones(flat.dim - PARAMETERS)])


@dataclass
class Enumeration:
    assignments: np.ndarray  # One to a row, with the pieces end to end.
    probabilities: np.ndarray
    log_density: float
    slope: float  # Along DIRECTION.


def enumerate_labels(model, flat):
    pieces = [flat.terms.pieces[name] for name in flat.marginal.summed_out]
    fixed = {x.name: np.ones(x.shape, int) for x in flat.pieces if x.is_discrete}
    sizes = [math.prod(x.shape) for x in pieces]
    ranges = [range(int(x.bounds[0]), int(x.bounds[1]) + 1) for x in pieces]
    rows = np.array(list(itertools.product(*(r for r, n in zip(ranges, sizes) for _ in range(n)))))
    totals = []
    with np.errstate(all="ignore"):
        for row in rows:
            parts = zip(pieces, np.split(row, np.cumsum(sizes)))
            run = _Run(fixed | {x.name: part.reshape(x.shape) for x, part in parts})
            model(run, _FAMILIES, np, POINT + 1j * _STEP * DIRECTION)
            totals.append(run.total)
    values, slopes = np.real(totals), np.imag(totals) / _STEP
    shares = special.softmax(values)
    return Enumeration(
        rows, shares, special.logsumexp(values), shares[shares > 0] @ slopes[shares > 0]
    )


def assert_exact(model, flat, run=quickly):
    exact = enumerate_labels(model, flat)
    value, gradient = run(flat.value_and_grad, point_of(flat))
    np.testing.assert_allclose(value, exact.log_density, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(gradient[:PARAMETERS] @ DIRECTION, exact.slope, 1e-9, 1e-10)
    return exact


def put(array, index, values):
    if isinstance(values, jax.Array):
        return jnp.asarray(array).at[index].set(values)
    array = np.array(array)
    array[index] = values
    return array


class _Run:
    def __init__(self, labels):
        self._labels, self._steps, self.total = labels, (), 0.0

    def sample(self, name, distribution, obs=None):
        value = self._labels[name][self._steps] if obs is None else obs
        self.factor(name, np.where(distribution.is_used, distribution.log_prob(value), 0.0))
        return value

    def factor(self, name, log_weights):
        self.total += np.sum(log_weights)

    def plate(self, *args, **kwargs):
        return nullcontext()

    def cond(self, predicate, if_true, if_false):
        return if_true() if predicate else if_false()

    def scan(self, step, carry, xs, reverse=False):
        outer, outputs = self._steps, {}
        rows = list(zip(*xs)) if isinstance(xs, tuple) else xs
        for index in range(len(rows))[:: -1 if reverse else 1]:
            self._steps = (*outer, index)
            carry, outputs[index] = step(carry, rows[index])
        self._steps = outer
        return carry, np.array([outputs[index] for index in range(len(rows))])


@dataclass
class _Distribution:
    log_prob: object
    is_used: object = True

    def mask(self, mask):
        return replace(self, is_used=mask)

    def expand(self, shape):
        return self

    def to_event(self, count):
        return self


def _times_log(count, x):
    return np.where(count == 0, 0.0, np.where(x == 0, -np.inf, count * np.log(x + (x == 0))))


def _categorical(probs=None, logits=None):
    probs = np.exp(logits) if probs is None else np.asarray(probs)
    states, probs = np.arange(probs.shape[-1]), probs / probs.sum(-1, keepdims=True)
    return _Distribution(lambda z: _times_log(1, (probs * (states == z[..., None])).sum(-1)))


def _binomial(count, probs=None, logits=None):
    p = 1 / (1 + np.exp(-logits)) if probs is None else probs

    def log_prob(k):
        sequence = _times_log(k, p) + _times_log(count - k, 1 - p)
        return np.where(k <= count, np.log(special.comb(count, k)) + sequence, -np.inf)

    return _Distribution(log_prob)


_FAMILIES = SimpleNamespace(
    Bernoulli=lambda *args, **kwargs: _binomial(1, *args, **kwargs),
    Binomial=_binomial,
    Categorical=_categorical,
    DiscreteUniform=lambda low, high: _Distribution(lambda z: -np.log(high - low + 1) + 0 * z),
    Normal=lambda mean, scale: _Distribution(
        lambda y: -0.5 * ((y - mean) / scale) ** 2 - np.log(scale * math.sqrt(2 * math.pi))
    ),
    Poisson=lambda rate: _Distribution(
        lambda k: _times_log(k, rate) - rate - special.gammaln(k + 1)
    ),
)
