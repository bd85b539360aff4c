"""A function of one point, compiled to run over many."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.compiler.loops.machine import Effort
from quincunx.density.outlines import Outline
from quincunx.recording import Recording

_ELEMENTS_PER_BATCH = 2**14
_ELEMENTS_SIDE_BY_SIDE = 2**21  # In the largest array along the way.
_MOST_SIDE_BY_SIDE = 4096


class Batched:
    """`function(point, seed, *shared)` returns a list of arrays, of these `types`."""

    def __init__(
        self, compiler: Callable[..., Any], function: Callable[..., Any], dim: int, *shared: Any
    ) -> None:
        seed = jax.ShapeDtypeStruct((), np.uint64)
        recording = Recording(function, jax.ShapeDtypeStruct((dim,), np.float64), seed, *shared)
        self._compiler, self._recording, self._shared = compiler, recording, shared
        types = self.types = recording.types
        elements = dim + sum(math.prod(result.shape) for result in types)
        self._shape = min(max(_ELEMENTS_PER_BATCH // max(elements, 1), 1), 1024), dim

        def batch(
            replay: Callable[..., Any], points: Array, count: Array, first: Array, *shared: Array
        ) -> list[Array]:
            def fill(index: Array, results: list[Array]) -> list[Array]:
                point = lax.dynamic_index_in_dim(points, index, keepdims=False)
                values = replay(point, first + index.astype(np.uint64), *shared)
                return [
                    lax.dynamic_update_index_in_dim(*pair, index, 0)
                    for pair in zip(results, values)
                ]

            blank = [jnp.zeros((len(points), *t.shape), t.dtype) for t in types]
            return list(lax.fori_loop(0, count, fill, blank))

        examples = jax.ShapeDtypeStruct(self._shape, np.float64), np.int64(0), seed, *shared
        # It runs once for each draw, where the gradient runs tens of times.
        self._batch = compiler(batch, *examples, outline=Outline(recording), effort=Effort.LIGHT)

    @cached_property
    def side_by_side(self) -> "SideBySide":
        return SideBySide(self._compiler, self._recording, self._shape[1], *self._shared)

    def into(
        self, results: Sequence[NDArray[Any]], points: NDArray[Any], first_seed: int, *shared: Any
    ) -> None:
        """Write the function's values at each point to the leading rows of `results`.

        The points have consecutive seeds, so a draw does not depend on how they are batched.
        """
        batch = np.zeros(self._shape)
        for first in range(0, len(points), len(batch)):
            count = min(len(batch), len(points) - first)
            batch[:count] = points[first : first + count]
            seed = np.array((first_seed + first) % 2**64, np.uint64)
            values = self._batch(batch, np.array(count, np.int64), seed, *shared)
            for destination, rows in zip(results, values):
                destination[first : first + count] = rows[:count]


class SideBySide:
    """The same function under `vmap`, since a GPU would run a loop over points one by one."""

    def __init__(
        self, compiler: Callable[..., Any], recording: Recording, dim: int, *shared: Any
    ) -> None:
        steps = recording.equations_behind(recording.results)
        largest = max((math.prod(x.aval.shape) for eqn in steps for x in eqn.outvars), default=1)
        self._size = min(max(_ELEMENTS_SIDE_BY_SIDE // max(largest, dim), 1), _MOST_SIDE_BY_SIDE)
        points, seeds = np.zeros((self._size, dim)), np.zeros(self._size, np.uint64)

        @cache
        def program(count: int) -> Any:
            def batch(points: Array, seeds: Array, *shared: Array) -> Any:
                replay = partial(recording.replay, [], only=recording.results[:count])
                return jax.vmap(lambda *own: replay(*own, *shared))(points, seeds)

            with jax.enable_x64(True):
                return compiler(batch, points, seeds, *shared)

        self._program = program

    def over(
        self, count: int, points: NDArray[Any], seeds: NDArray[np.uint64], *shared: Any
    ) -> Iterator[tuple[slice, list[NDArray[Any]]]]:
        """Some of the points at a time, and the first `count` of the function's values there."""
        for first in range(0, len(points), self._size):
            some = slice(first, min(first + self._size, len(points)))
            padded = np.minimum(first + np.arange(self._size), len(points) - 1)
            values = self._program(count)(points[padded], seeds[padded], *shared)
            yield some, [rows[: some.stop - first] for rows in values]

    def into(
        self, results: Sequence[NDArray[Any]], points: NDArray[Any], first_seed: int, *shared: Any
    ) -> None:
        seeds = np.uint64(first_seed) + np.arange(len(points), dtype=np.uint64)
        for some, values in self.over(len(results), points, seeds, *shared):
            for destination, rows in zip(results, values):
                destination[some] = rows
