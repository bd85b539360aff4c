"""Memory for data. What no user can change is shared by all the code that reads it."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64

BIG = 2**17  # Elements. A second copy of fewer does not matter.
_MOST_COLUMNS = 11  # Each is a stream of its own for the processor to follow.


class _Private(np.ndarray[Any, Any]):
    """Marks the memory of the arrays whose `base` it is."""


def private(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Memory in which vectors never straddle cache lines, and that must stay as it is written."""
    memory = _Private(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def is_private(array: np.ndarray) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Private):
        owner = owner.base
    return isinstance(owner, _Private)


def is_kept_by_columns(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[1] <= _MOST_COLUMNS and math.prod(shape) >= BIG


def private_copy(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """In the layout that compiled code is likeliest to want, so that it needs no other copy."""
    shape = array.shape
    copy = private(shape[::-1], dtype).T if is_kept_by_columns(shape) else private(shape, dtype)
    copy[...] = array
    return copy


def by_rows(array: np.ndarray) -> np.ndarray:
    """The array, private and contiguous."""
    if array.flags.c_contiguous and array.flags.aligned and is_private(array):
        return array
    copy = private(array.shape, array.dtype)
    copy[...] = array
    return copy
