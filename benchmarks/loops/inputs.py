"""What every engine is given. `xp` is the engine's array module."""

import numpy as np

CONCENTRATION = 5.0
GAIN = 0.9


def series(steps):
    return np.random.default_rng(0).normal(size=steps)


def volatility_point(steps):
    """The unconstrained mean, persistence, scale and shocks."""
    return np.random.default_rng(1).normal(0.0, 0.5, size=3 + steps)


def smoother(xp, gain, state, shock):
    return state + gain * (shock - state)


def growth(xp, gain, state, shock):
    return gain * state / (1.0 + state**2) + shock


def neuron(xp, gain, state, shock):
    return xp.tanh(gain * state + shock)


def check_seating(tables):
    """Tables must open in order, and be about as many as the process expects."""
    assert tables[0] == 0 and np.all(np.diff(np.maximum.accumulate(tables)) <= 1)
    chances = CONCENTRATION / (CONCENTRATION + np.arange(len(tables)))
    assert abs(tables.max() + 1 - chances.sum()) < 5 * np.sqrt(np.sum(chances * (1 - chances)))
