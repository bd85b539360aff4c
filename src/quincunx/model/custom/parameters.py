"""Separating a function's parameters into the arrays that are traced and the rest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from quincunx.errors import ModelError, raising_location
from quincunx.model.custom.batches import Ranks, Recorded, batch_of, find_ranks
from quincunx.model.custom.program import Function, Program, record_program
from quincunx.probability.arrays import Numeric, as_numeric, split_shape
from quincunx.probability.validation import errors_at

_NEEDS_A_NUMBER = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def record_for_batch(
    fn: Function, log_prob: Function | None, params: Sequence[Any], param_ndims: Any
) -> tuple[Program, tuple[Numeric, ...], Ranks]:
    """The program for one member, its arguments for the whole batch, and their ranks."""

    def attempt(parameters: _Parameters) -> tuple[Program, tuple[Numeric, ...], Ranks]:
        def record(ranks: Ranks) -> Recorded:
            return record_program(fn, log_prob, parameters.rebuild, parameters.types(ranks))

        if param_ndims is None:
            ranks, (program, captured) = find_ranks(record, parameters.shapes, parameters.owners)
        else:
            with errors_at():
                ranks = parameters.ranks(param_ndims)
            program, captured = record(ranks)
        return program, (*parameters.arrays, *captured), (*ranks, *map(np.ndim, captured))

    with suppress(*_NEEDS_A_NUMBER):
        return attempt(_Parameters(params, (float, np.floating, jax.Array)))
    try:  # A float may set a length, as in int(duration / step).
        return attempt(_Parameters(params, (jax.Array,)))
    except _NEEDS_A_NUMBER as error:
        raise ModelError(
            f"{raising_location(error)}: A CustomDist's draws and array parameters are traced, so "
            "NumPy and Python's if cannot use them. Use jax.numpy and jnp.where, or close over "
            "an array in place of passing it."
        ) from error


class _Parameters:
    """Arrays and `traced_types` are traced. Whole numbers, which may be lengths, are not."""

    def __init__(self, params: Sequence[Any], traced_types: tuple[type, ...]) -> None:
        self._traced_types = traced_types
        params = [_as_array_if_numbers(x) for x in params]
        self._structure: Any
        paths, self._structure = jax.tree.flatten_with_path(params)
        self._count, self._leaves = len(params), [leaf for _, leaf in paths]
        traced = [(path[0].idx, leaf) for path, leaf in paths if self._is_traced(leaf)]
        self.owners = [owner for owner, _ in traced]  # The parameter that each array is in.
        self.arrays = [as_numeric(leaf, "A CustomDist's parameter") for _, leaf in traced]
        self.shapes = [np.shape(x) for x in self.arrays]

    def _is_traced(self, leaf: Any) -> bool:
        if isinstance(leaf, np.ndarray):
            return leaf.dtype.kind in "biuf"
        return isinstance(leaf, self._traced_types)

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        supply = iter(arrays)
        return self._structure.unflatten(
            [next(supply) if self._is_traced(x) else x for x in self._leaves]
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
