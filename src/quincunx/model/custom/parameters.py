"""Separating a function's parameters into the arrays that are traced and the rest."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from quincunx.errors import ModelError
from quincunx.model.custom.batches import Ranks, batch_of
from quincunx.probability.arrays import as_numeric, split_shape


class Parameters:
    """Floats and arrays are traced. Whole numbers, which may be lengths, and objects are not."""

    def __init__(self, params: Sequence[Any]) -> None:
        params = [_as_array_if_numbers(x) for x in params]
        self._structure: Any
        paths, self._structure = jax.tree.flatten_with_path(params)
        self._count, self._leaves = len(params), [leaf for _, leaf in paths]
        traced = [(path[0].idx, leaf) for path, leaf in paths if _is_traced(leaf)]
        self.owners = [owner for owner, _ in traced]  # The parameter that each array is in.
        self.arrays = [as_numeric(leaf, "A CustomDist's parameter") for _, leaf in traced]
        self.shapes = [np.shape(x) for x in self.arrays]

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        supply = iter(arrays)
        return self._structure.unflatten(
            [next(supply) if _is_traced(x) else x for x in self._leaves]
        )

    def types(self, ranks: Ranks) -> list[Any]:
        """Of the arrays in one member of the batch."""
        return [
            jax.ShapeDtypeStruct(split_shape(x.shape, rank)[1], x.dtype, weak_type=x.weak_type)
            for x, rank in zip(map(jax.typeof, self.arrays), ranks)
        ]

    def ranks(self, given: int | Sequence[int | None]) -> Ranks:
        each = list(given) if isinstance(given, Sequence) else [given] * self._count
        if len(each) != self._count or not all(isinstance(x, int | None) for x in each):
            raise ModelError(
                f"param_ndims needs a whole number or None for each of the {self._count} "
                f"parameters, but it is {given!r}."
            )
        ranks = []
        for owner, shape in zip(self.owners, self.shapes):
            rank = each[owner]
            if rank is not None and not 0 <= rank <= len(shape):
                raise ModelError(
                    f"param_ndims[{owner}] is {rank}, but the parameter has shape {shape}."
                )
            ranks.append(len(shape) if rank is None else rank)
        if batch_of(self.shapes, tuple(ranks)) is None:
            batches = [split_shape(shape, rank)[0] for shape, rank in zip(self.shapes, ranks)]
            raise ModelError(
                f"CustomDist's parameters have batch shapes that do not match: {batches}."
            )
        return tuple(ranks)


def _as_array_if_numbers(param: Any) -> Any:
    """A list with floats in it is an array, as it is for any family. So is a pandas Series."""
    leaves = jax.tree.leaves(param, is_leaf=lambda x: not isinstance(x, list))
    is_list = isinstance(param, list) and all(isinstance(x, int | float) for x in leaves)
    if is_list and any(isinstance(x, float) for x in leaves):
        return as_numeric(param, "A CustomDist's parameter")
    return np.asarray(param) if hasattr(param, "to_numpy") else param


def _is_traced(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biuf"
    return isinstance(leaf, float | np.floating | jax.Array)
