"""What a loop runs over, as arrays whose first axis is the step."""

from typing import Any

import jax


def as_stacks(xs: Any, length: int | None) -> tuple[Any, int]:
    """A pytree of arrays with one row for each step, and the number of steps. It is idempotent."""
    return xs, len(jax.tree.leaves(xs)[0]) if length is None else length
