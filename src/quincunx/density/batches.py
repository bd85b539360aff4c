"""A function of one point, compiled to run over many."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

_ELEMENTS_PER_BATCH = 2**16


class Batched:
    """`function(point, seed, *shared)` returns a list of arrays, of these `types`."""

    def __init__(
        self, compiler: Callable[..., Any], function: Callable[..., Any], dim: int, *shared: Any
    ) -> None:
        function, seed = jax.jit(function), jax.ShapeDtypeStruct((), np.uint64)
        self.types = function.eval_shape(jax.ShapeDtypeStruct((dim,), np.float64), seed, *shared)
        elements = dim + sum(math.prod(result.shape) for result in self.types)
        self._shape = min(max(_ELEMENTS_PER_BATCH // max(elements, 1), 1), 1024), dim

        def batch(points: Array, count: Array, first_seed: Array, *shared: Array) -> list[Array]:
            def fill(index: Array, results: list[Array]) -> list[Array]:
                point = lax.dynamic_index_in_dim(points, index, keepdims=False)
                values = function(point, first_seed + index.astype(np.uint64), *shared)
                return [
                    lax.dynamic_update_index_in_dim(*pair, index, 0)
                    for pair in zip(results, values)
                ]

            blank = [jnp.zeros((len(points), *t.shape), t.dtype) for t in self.types]
            return list(lax.fori_loop(0, count, fill, blank))

        points, count = jax.ShapeDtypeStruct(self._shape, np.float64), np.int64(0)
        self._batch = compiler(batch, points, count, seed, *shared)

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
