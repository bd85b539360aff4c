"""Where vectorised chains live, and all that several hosts would have to do together."""

from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")


class Placement:
    """On JAX's default device. Subclasses may span devices and hosts.

    Every host then makes the same calls in the same order, with the same NumPy arrays.
    """

    is_writer = True  # Of checkpoints.

    @property
    def device(self) -> str:
        return str(default_device().device_kind)

    def by_chain(self, tree: Tree) -> Tree:
        """From NumPy arrays whose first axis is the chain."""
        return self.shared(tree)

    def shared(self, tree: Tree) -> Tree:
        """From NumPy arrays that all chains read."""
        placed: Tree = jax.device_put(tree)
        return placed

    def fetch(self, tree: Tree) -> Tree:
        """To whole NumPy arrays."""
        fetched: Tree = jax.device_get(tree)
        return fetched

    def agreed(self, number: int) -> int:
        """One number for all hosts, from what each one's timer suggests. It ends every burst."""
        return number


def default_device() -> Any:
    (device,) = jax.device_put(0).devices()  # This heeds `jax.default_device`.
    return device
