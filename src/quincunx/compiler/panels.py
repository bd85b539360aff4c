"""A matrix of data times many vectors, with each tile of the result held in registers.

BLAS would repack the matrix for every product, and start threads that compete with the caller's.
Here each element is summed in the order of the columns, whatever else is in its tile.
"""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.foreign import Overwritten, call
from quincunx.compiler.loops.emit import emit
from quincunx.compiler.loops.ir import INDEX, POINTER, Builder, Value
from quincunx.compiler.loops.machine import Effort, Function, assemble, host
from quincunx.compiler.lowering.arithmetic import multiply_add

# With two registers for each, there are enough sums to hide the latency, and AVX2 has room.
VECTORS_PER_TILE = 5
_FLOAT, _SIZE = np.dtype(np.float64), np.dtype(np.int32)


def kernel_link() -> NDArray[np.uint64]:
    """What `products` needs. It differs between processes, so make it an argument of the code."""
    return np.array([_kernel().address, 0], np.uint64)


def products(link: Array, vectors: Array, matrix: Array) -> Array:
    """`vectors @ matrix.T` in float64, for a multiple of `VECTORS_PER_TILE` vectors.

    Each row of the result is followed by padding.
    """
    (rows, columns), width = matrix.shape, _rows_per_panel()
    padded = jnp.pad(matrix.astype(_FLOAT), ((0, -rows % width), (0, 0)))
    # Flat, so that it is laid out once with the data. A view would be copied at each call.
    panels = padded.reshape(-1, width, columns).transpose(0, 2, 1).ravel()
    result = Overwritten(jnp.empty((len(vectors), len(padded)), _FLOAT))
    sizes = len(vectors), len(padded), columns
    return call(None, link, *sizes, vectors.astype(_FLOAT), panels, result)[0]


def _rows_per_panel() -> int:
    return 2 * host().vector_bytes // _FLOAT.itemsize


@cache
def _kernel() -> Function:
    code, width = Builder(), _rows_per_panel()
    *sizes, vectors, panels, result = (
        code.load(code.offset(code.arguments, at, POINTER), POINTER) for at in range(6)
    )
    count, rows, columns = (code.load(x, _SIZE).astype(INDEX) for x in sizes)

    def read(array: Value, at: Value | int, lanes: int = 1) -> Value:
        return code.load(code.offset(array, at, _FLOAT), _FLOAT, lanes)

    with code.count(rows, width) as top, code.count(count, VECTORS_PER_TILE) as first:
        sums = {first + k: code.stack(_FLOAT, width) for k in range(VECTORS_PER_TILE)}
        for total in sums.values():
            code.store(total, code.constant(0.0, _FLOAT, width))
        with code.count(columns) as column:
            place = top * columns + column * width
            entries = read(panels, place, width)
            code.prefetch(code.offset(panels, place + columns * width, _FLOAT))  # The next panel.
            for vector, total in sums.items():
                factor = read(vectors, vector * columns + column)
                code.store(total, multiply_add(entries, factor, read(total, 0, width)))
        for vector, total in sums.items():
            code.store(code.offset(result, vector * rows + top, _FLOAT), read(total, 0, width))
    return Function(assemble(emit(code), replace(host(), effort=Effort.LIGHT)), {})
