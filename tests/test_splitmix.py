import jax
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import splitmix

pytestmark = pytest.mark.parametrize("backend", ["native", "xla"])
LEAST_P = 1e-5  # The tail area beyond 4.5 standard errors, roughly.


def uniforms(seed, count, backend):
    def draw(stream):
        return jax.lax.scan(lambda stream, _: splitmix.uniform(stream), stream, length=count)[1]

    return qx.jit(draw, backend=backend)(np.uint64(seed))


def normals(stream, count, size, backend):
    draw = qx.jit(lambda stream, count: splitmix.normal(stream, count, size), backend=backend)
    return draw(np.uint64(stream), np.int64(count))


def assert_uncorrelated(first, second):
    assert abs(np.corrcoef(first, second)[0, 1]) < 4.5 / np.sqrt(len(first))


def test_uniforms_are_splitmix64(backend):
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    expected = np.array(published, float) / 2.0**64
    np.testing.assert_allclose(uniforms(1234567, 3, backend), expected, rtol=0, atol=2.0**-51)


def test_uniforms_are_flat_and_independent(backend):
    first, second = (uniforms(seed, 100_000, backend) for seed in (0, 1))
    assert first.min() >= 0 and first.max() < 1
    assert stats.kstest(first, "uniform").pvalue > LEAST_P
    assert_uncorrelated(first[1:], first[:-1])
    assert_uncorrelated(first, second)


def test_normals_are_normal_and_independent(backend):
    count = 2**18
    stream, first = normals(2**64 - 5, count, count, backend)
    _, second = normals(stream, count, count, backend)
    assert stats.kstest(first, "norm").pvalue > LEAST_P
    assert stats.binomtest(np.sum(abs(first) > 3), count, 2 * stats.norm.sf(3)).pvalue > LEAST_P
    assert np.intersect1d(first, second).size == 0
    for power in (1, 2):
        assert_uncorrelated(first**power, second**power)
        for lag in (1, 2, count // 2):
            assert_uncorrelated(first[lag:] ** power, first[:-lag] ** power)


def test_padding_is_zero(backend):
    _, values = normals(3, 5, 16, backend)
    assert np.all(values[:5] != 0) and np.all(values[5:] == 0)
