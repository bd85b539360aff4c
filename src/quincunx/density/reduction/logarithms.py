"""Undoing a log link. Poisson's `y * log(exp(eta))` becomes `y * eta`, with no logarithm a row."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.dataflow import Replay, Value

Shortcut = Callable[[Replay], Any]


def logarithm_of(x: Value) -> Shortcut | None:
    """If `x` is an exponential, perhaps scaled, or perhaps swapped for a harmless constant."""
    if x.name == "select_n" and len(x.args) == 3 and x.args[2].is_data:
        is_swapped, original, constant = x.args
        inner = logarithm_of(original)
        return inner and (
            lambda replay: jnp.where(replay(is_swapped), lax.log(replay(constant)), inner(replay))
        )
    if (exponent := _exponent(x)) is None:
        return None

    def logarithm(replay: Replay) -> Any:
        """Where the exponential is out of range it must still spoil a density."""
        value = lax.stop_gradient(replay(x))
        return jnp.where(value == 0.0, -np.inf, jnp.where(value < np.inf, exponent(replay), value))

    return logarithm


def _exponent(x: Value) -> Shortcut | None:
    if x.name == "exp":
        return lambda replay: replay(x.args[0])
    if x.name != "mul":
        return None
    factor, power = sorted(x.args, key=lambda arg: (not arg.is_data, arg.size))
    if power.name != "exp" or not (factor.is_data or factor.size == 1):
        return None
    return lambda replay: replay(power.args[0]) + jnp.log(replay(factor))
