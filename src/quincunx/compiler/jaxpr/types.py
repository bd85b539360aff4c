"""Which of JAX's types compile, and how they are stored."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.compiler.graph.nodes import DType, Shape
from quincunx.errors import QuincunxError

# A Threefry key is two 32-bit words. Stored as one element, it needs no axis of its own.
KEY = np.dtype(np.uint64)


class Type(NamedTuple):
    dtype: DType
    shape: Shape


class UnsupportedError(QuincunxError):
    """The native back end cannot compile a program, though XLA can."""

    def __init__(self, circumstance: str = "", primitive: str | None = None) -> None:
        super().__init__(circumstance)
        self.circumstance = circumstance
        self.primitive = primitive

    def blame(self, primitive: str) -> None:
        """Records the innermost primitive that the error passes through."""
        self.primitive = self.primitive or primitive

    def __str__(self) -> str:
        subject = f"the primitive '{self.primitive}'" if self.primitive else "a function"
        return f"the native back end cannot compile {subject} {self.circumstance}".rstrip()


def is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def is_numeric(dtype: Any) -> bool:
    return not is_key(dtype) and dtype != jax.dtypes.float0


def stored_dtype(dtype: Any) -> DType:
    if str(dtype) == "key<fry>":
        return KEY
    if dtype == jax.dtypes.float0:
        return np.dtype(bool)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fiub" or dtype == np.float16:
        raise UnsupportedError(f"on values of type {dtype}")
    return dtype


def as_stored(value: Any, dtype: Any) -> np.ndarray:
    """A value of JAX's type `dtype` in its stored type. Copies only if it must."""
    stored = stored_dtype(dtype)
    if is_key(dtype):
        return np.ascontiguousarray(jax.random.key_data(value)).view(stored)[..., 0]
    if dtype == jax.dtypes.float0:
        return np.zeros(np.shape(value), stored)
    return np.asarray(value, stored)


def from_stored(array: np.ndarray, dtype: Any) -> Any:
    if is_key(dtype):
        words = jnp.asarray(array[..., None].view(np.uint32))
        return jax.random.wrap_key_data(words, impl="threefry2x32")
    return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else array
