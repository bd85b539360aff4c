"""Complex arithmetic and Fourier transforms, inside functions of real arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import jit
from tests.compiler.agreement import SUMMED, assert_agrees, assert_same, normal, with_gradient


def parts(z):
    return z.real, z.imag


def test_transforms_of_every_kind_of_length():
    """Direct, split by small and by larger factors, and prime."""

    def transforms(fft, signals, table):
        return {
            "forward": [parts(fft.fft(x[0] + 1j * x[1])) for x in signals],
            "inverse": parts(fft.ifft(table[0] + 1j * table[1], axis=0)),
            "real": parts(fft.rfft2(table)),
            "to real": [fft.irfft2(table[0] + 1j * table[1], (3, n)) for n in (6, 7)],
        }

    arguments = [normal(2, n) for n in (1, 5, 37, 96, 143)], normal(2, 3, 4)
    ours = jit(lambda *args: transforms(jnp.fft, *args), backend="native")(*arguments)
    assert_same(ours, transforms(np.fft, *arguments), SUMMED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_a_filter(dtype):
    response = np.fft.rfft(normal(6)).astype(np.result_type(dtype, np.complex64))

    def filtered(x):
        return jnp.fft.irfft(jnp.fft.rfft(x) * response)

    with jax.enable_x64(dtype == np.float64):
        assert_agrees(with_gradient(filtered), normal(6, dtype=dtype), tolerance=SUMMED)


def test_arithmetic_indexing_and_control_flow():
    def mixed(x, y):
        z = lax.complex(x, y)
        w = jnp.concatenate([z[::-1], z.conj()])[np.array([0, 5, 2])].at[1].add(2j)
        results = [
            *(z / w, z**-3, z**w, jnp.sqrt(z), jnp.exp(z), jnp.log(z), jnp.sin(z), jnp.cos(z)),
            *(z @ w, jnp.cumsum(z), jnp.where(z == z[0], z, abs(w))),
            lax.scan(lambda carry, a: (carry * a + 1j, carry), z[0], w)[1],
            lax.cond(x[0] > 0, jnp.square, jnp.negative, z),
            lax.while_loop(lambda a: abs(a) < 9, lambda a: a * (1 + 1j), z[0]),
        ]
        return list(map(parts, results))

    assert_agrees(mixed, normal(3), normal(3, seed=1), tolerance=SUMMED)


def test_what_is_left_to_xla_is_named():
    with pytest.raises(UnsupportedError, match="'cholesky' on complex"):
        jit(lambda x: jnp.linalg.cholesky(x + 0j).real, backend="native")(np.eye(2))
    with pytest.raises(UnsupportedError, match="complex128"):
        jit(jnp.fft.fft, backend="native")(np.ones(2))
