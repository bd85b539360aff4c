"""A function of one point, compiled to run over many."""

import math
from collections.abc import Callable, Sequence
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


class Batched:
    """`function(point, seed, *shared)` returns a list of arrays, of these `types`."""

    def __init__(
        self, compiler: Callable[..., Any], function: Callable[..., Any], dim: int, *shared: Any
    ) -> None:
        seed = jax.ShapeDtypeStruct((), np.uint64)
        recording = Recording(function, jax.ShapeDtypeStruct((dim,), np.float64), seed, *shared)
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
