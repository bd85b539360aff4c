"""Where XLA runs a program, and how that gets its data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array


def default_device() -> Any:
    (device,) = jax.device_put(0).devices()  # This heeds `jax.default_device`.
    return device


def on_device(closed: Any) -> Callable[..., list[Array]]:
    """A jaxpr as a compiled function. Its constants are arguments, or XLA would compile them in."""
    run = jax.jit(partial(jax.core.eval_jaxpr, closed.jaxpr))
    return partial(run, jax.device_put(list(closed.consts)))
