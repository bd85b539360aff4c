"""A pytree of parameters as one flat vector, in the order of its leaves."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr

from quincunx.errors import ModelError, user_location
from quincunx.least_squares.containers import BlockDictionary, BlockList
from quincunx.records import one_level

_MOST_NAMED = 8


class Parameters:
    """The form of the `example`, whose values it does not use."""

    def __init__(self, example: Any) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten(example)
        self._example = self._structure.unflatten(leaves)  # The user may change the original.
        self._shapes = list(map(np.shape, leaves))
        self._starts = np.cumsum([0, *map(math.prod, self._shapes)]).tolist()
        self.size: int = self._starts[-1]

    def flatten(self, tree: Any) -> np.ndarray:
        leaves, structure = jax.tree.flatten(tree)
        arrays = list(map(np.asarray, leaves))
        if structure != self._structure or [x.shape for x in arrays] != self._shapes:
            given, wanted = (jax.tree.map(np.shape, x) for x in (tree, self._example))
            raise ModelError(
                f"{user_location()}: The start has the shapes {given!s:.200}, but the problem was "
                f"prepared for {wanted!s:.200}. Use that form, or prepare a new problem."
            )
        for at, array in enumerate(arrays):
            if array.dtype.kind not in "iuf":
                raise ModelError(
                    f"{user_location()}: Parameters are real numbers, but start{self._paths[at]} "
                    f"is {leaves[at]!r:.60}. Keep anything else in the records."
                )
        return np.concatenate([np.empty(0), *arrays], axis=None, dtype=float)

    def unflatten(self, flat: np.ndarray) -> Any:
        """In the example's own form, with floats for its scalars."""
        return self._structure.unflatten(
            flat[start:end].reshape(shape).copy() if shape else flat[start].item()
            for start, end, shape in zip(self._starts, self._starts[1:], self._shapes)
        )

    def view(self, flat: Any, has_labels: bool = False) -> Any:
        """What a residual is given: like blocks are stacked, so that a traced field can pick one.

        Dictionaries are left alone unless their keys are integers, or the record `has_labels`.
        """
        return _view(self._example, flat, has_labels)

    @cached_property
    def positions(self) -> Any:
        """The view of each number's position in the flat vector."""
        return self.view(np.arange(self.size))

    def name(self, position: int) -> str:
        at = int(np.searchsorted(self._starts, position, "right")) - 1
        index = np.unravel_index(position - self._starts[at], self._shapes[at])
        return f"params{self._paths[at]}" + (str(list(map(int, index))) if index else "")

    def listed(self, positions: Sequence[int] | np.ndarray) -> str:
        names = ", ".join(map(self.name, positions[:_MOST_NAMED]))
        unnamed = len(positions) - _MOST_NAMED
        return f"{names} and {unnamed:,} more" if unnamed > 0 else names

    @cached_property
    def _paths(self) -> list[str]:
        return [keystr(path) for path, _ in jax.tree.leaves_with_path(self._example)]


def _view(example: Any, flat: Any, has_labels: bool) -> Any:
    """The last axis of `flat` holds the example's numbers. The others stack many like it."""
    if jax.tree_util.all_leaves([example]):
        return flat.reshape((*flat.shape[:-1], *np.shape(example)))
    pairs, structure = one_level(example)
    parts = [part for _, part in pairs]
    is_keyed = type(example) is dict and (has_labels or all(map(_is_integer, example)))
    if (type(example) in (list, tuple) or is_keyed) and flat.size and _are_alike(parts):
        stacked = _view(parts[0], flat.reshape((*flat.shape[:-1], len(parts), -1)), has_labels)
        if is_keyed:
            rows = {path[0].key: row for row, (path, _) in enumerate(pairs)}
            return BlockDictionary(stacked, rows)
        return stacked if hasattr(stacked, "shape") else BlockList(stacked)
    starts = np.cumsum([0, *(sum(map(np.size, jax.tree.leaves(x))) for x in parts)]).tolist()
    return structure.unflatten(
        _view(part, flat[..., start:end], has_labels)
        for part, start, end in zip(parts, starts, starts[1:])
    )


def form_of(tree: Any) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *map(np.shape, leaves)


def _are_alike(parts: list[Any]) -> bool:
    first = form_of(parts[0])
    return all(form_of(part) == first for part in parts)


def _is_integer(key: object) -> bool:
    return isinstance(key, int | np.integer)
