"""Products and factorisations: inlined loops when small, SciPy's BLAS and LAPACK when big.

Those libraries store by columns, so they see each of our matrices transposed.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.graph.nodes import Node
from quincunx.compiler.jaxpr.foreign import Overwritten, call
from quincunx.compiler.jaxpr.rows import batched, row, with_row
from quincunx.compiler.jaxpr.types import UnsupportedError

_LARGEST_INLINED_SIDE = 32
_SMALLEST_BLAS_SIDE = 12  # A product that is narrower can be fused with its neighbours instead.
_LONGEST_FUSED_ROW = 256  # But only if its two shortest sides multiply to no more than this.
_LAPACK_BLOCK = 32


def is_big_product(operands: list[Node], params: dict[str, Any]) -> bool:
    left, right = operands
    (contracted, _), (batch, _) = params["dimension_numbers"]
    if left.dtype.kind != "f" or not (left.size and right.size):
        return False
    inner = math.prod(left.shape[axis] for axis in contracted)
    shared = inner * math.prod(left.shape[axis] for axis in batch)
    least, middle, most = sorted((left.size // shared, inner, right.size // shared))
    is_wide = least >= _SMALLEST_BLAS_SIDE or (least >= 4 and least * middle > _LONGEST_FUSED_ROW)
    return is_wide and least * middle * most > _LARGEST_INLINED_SIDE**3


def _routine(name: str, like: Array) -> str:
    return ("d" if like.dtype == np.float64 else "s") + name


def _product(
    left: Array, right: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Array:
    contracted, batch = dimension_numbers
    dtype = preferred_element_type or left.dtype
    batch_shape = [left.shape[axis] for axis in batch[0]]
    inner = math.prod(left.shape[axis] for axis in contracted[0])
    shape, matrices, inner_last = list(batch_shape), [], []
    for side, x in enumerate((left, right)):
        free = [axis for axis in range(x.ndim) if axis not in (*contracted[side], *batch[side])]
        shape += [x.shape[axis] for axis in free]
        # BLAS reads either order, so take the one that is likely to need no copy.
        inner_last.append(x.ndim - 1 in contracted[side])
        axes = [*free, *contracted[side]] if inner_last[-1] else [*contracted[side], *free]
        sides = (-1, inner) if inner_last[-1] else (inner, -1)
        matrices.append(
            x.astype(dtype).transpose(*batch[side], *axes).reshape(*batch_shape, *sides)
        )

    def multiply(a: Array, b: Array) -> Array:
        rows, columns = a.size // inner, b.size // inner
        one, zero = a.dtype.type(1), a.dtype.type(0)
        letters = ("T" if inner_last[1] else "N", "N" if inner_last[0] else "T")
        operands = (columns, rows, inner, one, b, b.shape[1], a, a.shape[1], zero)
        result = Overwritten(jnp.zeros((rows, columns), a.dtype))
        return call(_routine("gemm", a), *letters, *operands, result, columns)[0]

    return jnp.reshape(batched(multiply, 2)(*matrices), shape)


def _eliminated(
    target: Array, weights: Callable[[Array], Array], rows: Array, count: Array
) -> Array:
    """`target` less a weighted sum of the first `count` rows."""
    return jnp.asarray(
        lax.fori_loop(0, count, lambda k, rest: rest - weights(k) * row(rows, k), target)
    )


def _cholesky(a: Array) -> Array:
    """Reads the lower triangle. All NaN unless the matrix is positive definite, as in JAX."""
    size = len(a)
    if size == 0:
        return a
    if size > _LARGEST_INLINED_SIDE:
        info = Overwritten(np.int32(0))
        lower, failure = call(_routine("potrf", a), "U", size, Overwritten(a), size, info)
        return jnp.where(failure == 0, lower, np.nan)

    def next_row(j: Array, upper: Array) -> Array:
        rest = _eliminated(row(upper, j), lambda k: row(row(upper, k), j), upper, j)
        scaled = rest / jnp.sqrt(row(rest, j))
        return with_row(upper, j, jnp.where(jnp.arange(size) >= j, scaled, 0))

    upper = lax.fori_loop(0, size, next_row, a.T)
    # A failure at any pivot leaves NaN in the last.
    return jnp.where(upper[-1, -1] > 0, upper.T, np.nan)


def _triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Array:
    if b.size == 0:
        return b
    if len(a) > _LARGEST_INLINED_SIDE:
        letters = ("LR"[left_side], "LU"[lower], "NT"[transpose_a], "NU"[unit_diagonal])
        rows, columns = b.shape
        operands = (columns, rows, a.dtype.type(1), a, len(a), Overwritten(b), columns)
        return call(_routine("trsm", a), *letters, *operands)[0]

    # Every case is a forward substitution, once transposed and reversed.
    if transpose_a == left_side:
        a, lower = a.T, not lower
    order = slice(None, None, 1 if lower else -1)
    a, b = a[order, order], (b if left_side else b.T)[order]

    def next_row(i: Array, x: Array) -> Array:
        rest = _eliminated(row(x, i), lambda k: row(row(a, i), k), x, i)
        return with_row(x, i, rest if unit_diagonal else rest / row(row(a, i), i))

    x = jnp.asarray(lax.fori_loop(0, len(a), next_row, b))[order]
    return x if left_side else x.T


def _eigh(a: Array, *, lower: bool, subset_by_index: Any, **_: Any) -> tuple[Array, Array]:
    size = len(a)
    if subset_by_index not in (None, (0, size)) or size == 0:
        raise UnsupportedError("for part of a spectrum")
    work = jnp.zeros(1 + 6 * size + 2 * size**2, a.dtype)
    integer_work = jnp.zeros(3 + 5 * size, np.int32)
    vectors, values, *_unused, failure = call(
        _routine("syevd", a),
        *("V", "LU"[lower], size, Overwritten(a), size, Overwritten(jnp.zeros(size, a.dtype))),
        *(Overwritten(work), len(work), Overwritten(integer_work), len(integer_work)),
        Overwritten(np.int32(0)),
    )
    return jnp.where(failure == 0, vectors.T, np.nan), jnp.where(failure == 0, values, np.nan)


def _qr(a: Array, *, full_matrices: bool, pivoting: bool, **_: Any) -> tuple[Array, Array]:
    rows, columns = a.shape
    if pivoting or a.size == 0:
        raise UnsupportedError("with pivoting" if pivoting else "of an empty matrix")
    rank_bound = min(rows, columns)
    kept = rows if full_matrices else rank_bound
    work = jnp.zeros(_LAPACK_BLOCK * max(columns, kept), a.dtype)
    room = (Overwritten(work), len(work), Overwritten(np.int32(0)))
    weights = Overwritten(jnp.zeros(rank_bound, a.dtype))
    operands = (rows, columns, Overwritten(a.T), rows, weights)
    packed, factors, *_unused = call(_routine("geqrf", a), *operands, *room)
    reflectors = jnp.pad(packed[:rank_bound], [(0, kept - rank_bound), (0, 0)])
    product = (rows, kept, rank_bound, Overwritten(reflectors), rows, factors)
    return call(_routine("orgqr", a), *product, *room)[0].T, jnp.triu(packed.T[:kept])


def _svd(
    a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, **_: Any
) -> tuple[Array, ...]:
    rows, columns = a.shape
    least, most = sorted(a.shape)
    if subset_by_index not in (None, (0, least)) or a.size == 0:
        raise UnsupportedError("for part of a spectrum")
    # The least workspace that LAPACK accepts, and then room for its blocks.
    room = 4 * least**2 + 7 * least + most if compute_uv else 10 * least + most
    work = jnp.zeros(room + _LAPACK_BLOCK * (rows + columns), a.dtype)
    kept = (a.shape if full_matrices else (least, least)) if compute_uv else (1, 1)
    left, right = jnp.zeros((kept[0], rows), a.dtype), jnp.zeros((columns, kept[1]), a.dtype)
    is_finite = jnp.isfinite(a).all()  # LAPACK may print, or never end, if it is not.
    _a, values, left, right, *_unused, failure = call(
        _routine("gesdd", a),
        "SA"[full_matrices] if compute_uv else "N",
        *(rows, columns, Overwritten(jnp.where(is_finite, a.T, 0)), rows),
        Overwritten(jnp.zeros(least, a.dtype)),
        *(Overwritten(left), rows, Overwritten(right), kept[1], Overwritten(work), len(work)),
        *(Overwritten(jnp.zeros(8 * least, np.int32)), Overwritten(np.int32(0))),
    )
    results = (values, left.T, right.T) if compute_uv else (values,)
    return tuple(jnp.where(is_finite & (failure == 0), x, np.nan) for x in results)


def _tridiagonal_solve(
    below: Array, diagonal: Array, above: Array, b: Array, *, perturb_singular: bool = False
) -> Array:
    if perturb_singular:
        raise UnsupportedError("with perturbed pivots")
    if b.size == 0:
        return b
    bands = map(Overwritten, (jnp.roll(below, -1, 0), diagonal, above))
    operands = (*b.shape, *bands, Overwritten(b.T), len(b), Overwritten(np.int32(0)))
    *_, x, failure = call(_routine("gtsv", b), *operands)
    return jnp.where(failure == 0, x.T, np.nan)


def _lu(a: Array) -> tuple[Array, Array, Array]:
    rows, columns = a.shape
    if a.size == 0:
        raise UnsupportedError("of an empty matrix")
    swaps = Overwritten(jnp.zeros(min(rows, columns), np.int32))
    operands = (rows, columns, Overwritten(a.T), rows, swaps, Overwritten(np.int32(0)))
    factors, pivots, _ = call(_routine("getrf", a), *operands)
    return factors.T, pivots - 1, _permutation(pivots - 1, permutation_size=rows)


def _permutation(pivots: Array, *, permutation_size: int) -> Array:
    def swap(i: Array, order: Array) -> Array:
        j = row(pivots, i)
        return with_row(with_row(order, i, row(order, j)), j, row(order, i))

    start = jnp.arange(permutation_size, dtype=np.int32)
    return jnp.asarray(lax.fori_loop(0, len(pivots), swap, start))


LINEAR_ALGEBRA: dict[str, Callable[..., Any]] = {
    "dot_general": _product,
    "cholesky": batched(_cholesky, 2),
    "triangular_solve": batched(_triangular_solve, 2),
    "eigh": batched(_eigh, 2),
    "qr": batched(_qr, 2),
    "svd": batched(_svd, 2),
    "tridiagonal_solve": batched(_tridiagonal_solve, 1),
    "lu": batched(_lu, 2),
    "lu_pivots_to_permutation": batched(_permutation, 1),
}
