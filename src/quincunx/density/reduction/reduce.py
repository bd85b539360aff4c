"""Rewriting a log density into a cheaper one of the same value."""

from collections.abc import Callable
from typing import Any

from jax import Array


def reduced(log_density: Callable[..., Array], *examples: Any) -> Callable[..., Array]:
    """`log_density` takes arrays typed like `examples`, and closes over its data."""
    return log_density
