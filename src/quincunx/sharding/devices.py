"""One process's rows, spread over its devices. XLA's partitioner adds the sums between them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from quincunx.density.flat import FlatModel
from quincunx.density.log_density import Vector, traced_for_xla


class SpreadGradient:
    """A density's value and gradient. No device ever holds the whole of an array of rows.

    Reductions may have merged rows, so those are known only as an axis that outnumbers the
    parameters. A wrong guess would cost time, but change no result.
    """

    def __init__(self, flat: FlatModel) -> None:
        mesh = Mesh(np.array(jax.local_devices()), ("rows",))
        with jax.enable_x64(True):
            point = jax.ShapeDtypeStruct((flat.dim,), np.float64)
            traced = traced_for_xla(flat.value_and_grad, point)
            self.data = [_spread(x, mesh, flat.dim) for x in traced.consts]
        shapes, jaxpr = list(map(np.shape, traced.consts)), traced.jaxpr

        def evaluate(data: list[Array], position: Array) -> Any:
            return jax.core.eval_jaxpr(jaxpr, list(map(_unpadded, data, shapes)), position)

        everywhere = NamedSharding(mesh, PartitionSpec())
        self._evaluate: Callable[..., Any] = partial(
            jax.jit(evaluate, out_shardings=everywhere), self.data
        )

    def __call__(self, position: Vector) -> list[Vector]:
        with jax.enable_x64(True):
            return list(map(np.array, self._evaluate(position)))


def _spread(array: Any, mesh: Mesh, dim: int) -> Any:
    """Padded, since JAX stores only equal shares. Inside a program they may be unequal."""
    shape = np.shape(array)
    if max(shape, default=0) <= max(dim, mesh.size):
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec()))
    axis = shape.index(max(shape))
    padding = [(0, -length % mesh.size if at == axis else 0) for at, length in enumerate(shape)]
    padded = np.pad(array, padding) if padding[axis][1] else array
    return jax.device_put(padded, NamedSharding(mesh, PartitionSpec(*[None] * axis, "rows")))


def _unpadded(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else lax.slice(array, [0] * len(shape), shape)
