"""Fast Fourier transforms of any length, on real and imaginary parts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.lax import FftType

from quincunx.compiler.jaxpr.pairs import Pair, as_pair

_WIDEST_RADIX = 8
_LONGEST_DIRECT = 32  # Lengths and prime factors up to this take one product with a matrix.


def fft(x: Pair, *, fft_type: FftType, fft_lengths: Sequence[int]) -> Any:
    *others, last = range(x.real.ndim - len(fft_lengths), x.real.ndim)
    length = fft_lengths[-1]
    if fft_type in (FftType.FFT, FftType.RFFT):
        x = _along(x, last)
        if fft_type == FftType.RFFT:
            x = x.map(lambda part: part[..., : length // 2 + 1])
        for axis in others:
            x = _along(x, axis)
        return x
    x = x.conjugate()
    for axis in others:
        x = _along(x, axis)
    if fft_type == FftType.IRFFT:  # The missing frequencies mirror the others.
        mirrored = x.map(lambda part: part[..., (length - 1) // 2 : 0 : -1]).conjugate()
        x = Pair(*(jnp.concatenate(parts, -1) for parts in zip(x, mirrored)))
    x = _along(x, last).conjugate().map(lambda part: part * (1 / int(np.prod(fft_lengths))))
    return x.real if fft_type == FftType.IRFFT else x


def _along(x: Pair, axis: int) -> Pair:
    if x.real.size == 0:
        return x
    moved = x.map(lambda part: jnp.moveaxis(part, axis, 0))
    shape = moved.real.shape
    transformed = _of_columns(moved.map(lambda part: part.reshape(shape[0], -1)))
    return transformed.map(lambda part: jnp.moveaxis(part.reshape(shape), 0, axis))


def _of_columns(x: Pair) -> Pair:
    """Cooley and Tukey's splitting, arranged so that each stage works on long contiguous rows."""
    (length, width), dtype = x.real.shape, x.real.dtype
    if length <= _LONGEST_DIRECT:
        return _roots(length, length, length, dtype).times(x, jnp.matmul)
    radices = *range(_WIDEST_RADIX, 1, -1), *range(_WIDEST_RADIX + 1, _LONGEST_DIRECT)
    radix = next((size for size in radices if length % size == 0), None)
    if radix is None:
        return _by_convolution(x)
    rest = length // radix
    x = _of_columns(x.map(lambda part: part.reshape(radix, rest * width)))
    x = x.map(lambda part: part.reshape(radix, rest, width))
    x = x.times(_roots(length, radix, rest, dtype).map(lambda part: part[..., None]))
    x = _of_columns(x.map(lambda part: part.swapaxes(0, 1).reshape(rest, radix * width)))
    return x.map(lambda part: part.reshape(length, width))


def _by_convolution(x: Pair) -> Pair:
    """Bluestein's method, for a length with no small factor."""
    length, dtype = len(x.real), x.real.dtype
    padded = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    weights = as_pair(chirp[:, None], dtype)
    x = x.times(weights).map(lambda part: jnp.pad(part, [(0, padded - length), (0, 0)]))
    x = _of_columns(x).times(as_pair(np.fft.fft(kernel)[:, None] / padded, dtype))
    return _of_columns(x.conjugate()).conjugate().map(lambda part: part[:length]).times(weights)


@lru_cache(maxsize=64)  # So that transforms of one length share their tables.
def _roots(order: int, rows: int, columns: int, dtype: Any) -> Pair:
    """Powers of a root of unity, by the product of row and column."""
    powers = np.outer(np.arange(rows), np.arange(columns)) % order
    return as_pair(np.exp(-2j * np.pi * powers / order), dtype)
