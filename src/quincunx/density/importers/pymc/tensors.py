"""PyTensor's operations on whole arrays, in JAX.

Each function takes the Op and then its inputs, of which shapes and axes are always NumPy values.
PyTensor's own translation to JAX is not used: importing it switches JAX's precision for the whole
process, and it drops PyMC's checks of parameters.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg
from pytensor.tensor.subtensor import indices_from_subtensor

from quincunx.density.importers.pymc.graphs import entry_for
from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, is_traced

_REDUCTIONS: dict[str, Callable[..., Numeric]] = {
    "Add": jnp.sum,
    "AND": jnp.all,
    "Maximum": jnp.max,
    "Minimum": jnp.min,
    "Mul": jnp.prod,
    "MulWithoutZeros": lambda x, axis: jnp.prod(x, axis, where=x != 0) * jnp.any(x != 0, axis),
    "OR": jnp.any,
}


class VaryingSizeError(ModelError):
    """An array's size is not known while the model is traced."""


def sizes(*values: Numeric) -> Shape:
    _require_known(values)
    return tuple(int(size) for value in values for size in np.ravel(value))


def _require_known(values: Any) -> None:
    if is_traced(values):
        raise VaryingSizeError(
            "The size of an array depends on a random variable, but compiled code needs fixed "
            "sizes. Use the largest size, and select from it with pm.math.switch."
        )


def _plain(function: Callable[..., Numeric]) -> Callable[..., Numeric]:
    return lambda _, *inputs: function(*inputs)


def _reduced(op: Any, x: Numeric) -> Numeric:
    reduction = entry_for(op.scalar_op, _REDUCTIONS)
    if reduction is None:
        raise ModelError(f"PyTensor's reduction {op} is not supported.")
    return reduction(x, op.axis)


def _shuffled(op: Any, x: Numeric) -> Numeric:
    shape = [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
    is_in_order = list(op.shuffle) == sorted(op.shuffle)
    return (x if is_in_order else x.transpose([*op.shuffle, *op.drop])).reshape(shape)


def _index(op: Any, x: Numeric, inputs: tuple[Numeric, ...]) -> tuple[Any, ...]:
    parts = indices_from_subtensor(inputs, op.idx_list) if hasattr(op, "idx_list") else inputs

    def plain(part: Any) -> Any:
        if isinstance(part, slice):
            ends = (part.start, part.stop, part.step)
            return slice(*(None if end is None else sizes(end)[0] for end in ends))
        if getattr(part, "dtype", None) == np.bool_:
            _require_known(part)
        return part.item() if isinstance(part, np.ndarray) and not part.ndim else part

    index = tuple(map(plain, parts))
    if not is_traced(inputs):
        np.broadcast_to(False, x.shape)[index]  # NumPy objects to an index that JAX would clamp.
    return index


def _selected(op: Any, x: Numeric, *index: Numeric) -> Numeric:
    return jnp.asarray(x)[_index(op, x, index)]


def _updated(op: Any, x: Numeric, y: Numeric, *index: Numeric) -> Numeric:
    part = jnp.asarray(x).at[_index(op, x, index)]
    y = y.astype(x.dtype)
    if getattr(op, "ignore_duplicates", False) and not op.set_instead_of_inc:
        return part.set(part.get() + y)
    return part.set(y) if op.set_instead_of_inc else part.add(y)


def _along_axis(function: Callable[..., Numeric], *, at: int) -> Callable[..., Numeric]:
    """Before PyTensor 3, some Ops had their axis as the input `at`."""

    def apply(op: Any, *inputs: Numeric) -> Numeric:
        operands = list(inputs)
        axis = op.axis if hasattr(op, "axis") else int(operands.pop(at))
        return function(*operands, axis=axis)

    return apply


def _argmax(op: Any, x: Numeric) -> Numeric:
    axes = range(x.ndim) if op.axis is None else op.axis
    moved = jnp.moveaxis(x, list(axes), list(range(-len(axes), 0)))
    return jnp.argmax(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1), -1)


def _solve(op: Any, a: Numeric, b: Numeric) -> Numeric:
    if op.assume_a in ("pos", "sym", "her"):  # These read one triangle only.
        a = jnp.where(np.tri(len(a), dtype=bool) == op.lower, a, a.T)
    return linalg.solve(a, b, assume_a="pos" if op.assume_a == "pos" else "gen")


def _triangle(op: Any) -> str:
    return str(op.UPLO) if hasattr(op, "UPLO") else "L" if op.lower else "U"


def _convolve(_: Any, x: Numeric, kernel: Numeric, is_full: Numeric) -> Numeric:
    return jax.scipy.signal.convolve(x, kernel, "full" if is_full else "valid", "direct")


def _sparse_product(_: Any, left: Any, right: Any) -> Numeric:
    """One factor is a SciPy sparse matrix, and so is data."""
    if not hasattr(left, "tocoo"):
        return _sparse_product(_, right.T, left.T).T
    entries = left.tocoo()
    terms = entries.data.reshape(-1, *[1] * (right.ndim - 1)) * right[entries.col]
    return jax.ops.segment_sum(terms, entries.row, left.shape[0])


def _interpolated(op: Any, x: Numeric) -> Numeric:
    """The linear spline of `pm.Interpolated`, which is zero outside its knots."""
    return jnp.interp(x, op.spline.get_knots(), op.spline.get_coeffs(), left=0.0, right=0.0)


def _dot(op: Any, left: Any, right: Any) -> Numeric:
    is_sparse = hasattr(left, "tocoo") or hasattr(right, "tocoo")
    if is_sparse:
        return _sparse_product(op, left, right)
    if left.ndim == right.ndim == 2 and right.shape[1] == 1:  # PyTensor's spelling of a vector.
        return jnp.dot(left, right.reshape(-1))[:, None]
    return jnp.dot(left, right)


OPERATIONS: dict[str, Callable[..., Numeric]] = {
    # Shapes and copies
    "Alloc": lambda _, x, *shape: jnp.broadcast_to(x, sizes(*shape)),
    "ARange": lambda _, *ends: np.arange(*sizes(*ends)),
    "DeepCopyOp": lambda _, x: x,
    "DimShuffle": _shuffled,
    "DisconnectedGrad": _plain(lax.stop_gradient),
    "Join": _along_axis(lambda *parts, axis: jnp.concatenate(parts, axis), at=0),
    "MakeVector": lambda _, *elements: jnp.stack(elements),
    "Print": lambda _, x: x,
    "Repeat": lambda op, x, counts: jnp.repeat(x, np.array(sizes(counts)), op.axis),
    "Reshape": lambda _, x, shape: x.reshape(sizes(shape)),
    "ScalarFromTensor": lambda _, x: x,
    "SpecifyShape": lambda _, x, *shape: x,
    "Split": _along_axis(lambda x, n, axis: jnp.split(x, np.cumsum(sizes(n))[:-1], axis), at=1),
    "TensorFromScalar": lambda _, x: x,
    "TypeCastingOp": lambda _, x: x,
    "ZeroGrad": _plain(lax.stop_gradient),
    # Indexing
    "AdvancedIncSubtensor": _updated,
    "AdvancedIncSubtensor1": _updated,
    "AdvancedSubtensor": _selected,
    "AdvancedSubtensor1": _selected,
    "ExtractDiag": lambda op, x: jnp.diagonal(x, op.offset, op.axis1, op.axis2),
    "FillDiagonal": _plain(partial(jnp.fill_diagonal, inplace=False)),
    "IncSubtensor": _updated,
    "MakeSlice": _plain(slice),
    "Nonzero": _plain(_require_known),
    "Subtensor": _selected,
    # Along an axis
    "Argmax": _argmax,
    "ArgSortOp": _along_axis(jnp.argsort, at=1),
    "CAReduce": _reduced,
    "Convolve1d": _convolve,
    "Convolve2d": _convolve,
    "CumOp": lambda op, x: (jnp.cumsum if op.mode == "add" else jnp.cumprod)(x, op.axis),
    "LogAddExp": lambda _, *terms: reduce(jnp.logaddexp, terms),
    "LogSoftmax": lambda op, x: jax.nn.log_softmax(x, op.axis),
    "LogSumExp": lambda op, x: jax.nn.logsumexp(x, op.axis),
    "SearchsortedOp": lambda op, x, v, order=None: jnp.searchsorted(x, v, op.side, order),
    "Softmax": lambda op, x: jax.nn.softmax(x, op.axis),
    "SortOp": _along_axis(jnp.sort, at=1),
    "SplineWrapper": _interpolated,
    "XLog1PY": _plain(jax.scipy.special.xlog1py),
    "XLogY": _plain(jax.scipy.special.xlogy),
    # Linear algebra
    "BlockDiagonal": _plain(linalg.block_diag),
    "Cholesky": lambda op, a: linalg.cholesky(a, op.lower),
    "CholeskySolve": lambda op, factor, b: linalg.cho_solve((factor, op.lower), b),
    "Det": _plain(jnp.linalg.det),
    "Dot": _dot,
    "Eigh": lambda op, a: jnp.linalg.eigh(a, _triangle(op), symmetrize_input=False),
    "Eigvalsh": lambda op, a: jnp.linalg.eigh(a, _triangle(op), symmetrize_input=False)[0],
    "Expm": _plain(linalg.expm),
    "KroneckerProduct": _plain(jnp.kron),
    "MatrixInverse": _plain(jnp.linalg.inv),
    "MatrixPinv": lambda op, a: jnp.linalg.pinv(a, hermitian=op.hermitian),
    "PosDefMatrix": lambda _, a: jnp.all(jnp.diag(linalg.cholesky(a)) > 0),
    "SLogDet": _plain(jnp.linalg.slogdet),
    "Solve": _solve,
    "SolveTriangular": lambda op, a, b: linalg.solve_triangular(
        a, b, lower=op.lower, unit_diagonal=op.unit_diagonal
    ),
    "StructuredDot": _sparse_product,
    "SVD": lambda op, a: jnp.linalg.svd(a, op.full_matrices, op.compute_uv),
}
