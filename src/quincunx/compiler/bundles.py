"""A pytree's arrays side by side in memory, so that passing many costs no more than passing one."""

from typing import Any, Generic, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

Tree = TypeVar("Tree")
Bundle = NDArray[np.void]


class Bundler(Generic[Tree]):
    """For trees whose leaves have the shapes and types of the example's."""

    def __init__(self, example: Tree) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._names = [str(number) for number in range(len(leaves))]
        fields = [(name, leaf.dtype, leaf.shape) for name, leaf in zip(self._names, leaves)]
        self._dtype = np.dtype(fields, align=True)
        places: Any = self._dtype.fields
        self._offsets: NDArray[np.int64] = np.array([places[name][1] for name in self._names])

    def empty(self) -> Bundle:
        return np.empty((), self._dtype)

    def pack(self, tree: Tree) -> Bundle:
        return np.array(tuple(jax.tree.leaves(tree)), self._dtype)

    def unpack(self, bundle: Bundle) -> Tree:
        """Its leaves are views."""
        tree: Tree = jax.tree.unflatten(self._structure, [bundle[name] for name in self._names])
        return tree

    def addresses(self, bundle: Bundle) -> NDArray[np.int64]:
        """Of the leaves, for `Executable.call_at`."""
        return self._offsets + int(bundle.ctypes.data)
