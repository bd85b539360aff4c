import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quincunx as qx

LENGTHS = np.array([1, 2, 4, 6, 9, -1, -4])
LABELS = np.array([2, 0, 2, 5, 0, 2])


def at_each(function, x, lengths=LENGTHS, backend="native"):
    return qx.jit(jax.vmap(lambda x, n: function(qx.prefix(x, n)), (None, 0)), backend=backend)(
        x, lengths
    )


@pytest.mark.parametrize(
    "x", [np.sin(np.arange(12.0)).reshape(6, 2), LABELS.astype(np.uint8) + 200, LABELS > 1]
)
def test_reductions_match_numpy_s_on_the_slice(x):
    def reductions(part):
        return [f(axis) for f in (part.sum, part.mean, part.max, part.min) for axis in (None, 0)]

    found = at_each(reductions, x)
    for row, n in enumerate(LENGTHS):
        for result, expected in zip(found, reductions(x[:n])):
            assert_allclose(result[row], expected, rtol=1e-6)


def test_no_rows_give_the_identities():
    def reductions(part):
        return part.sum(), part.mean(), part.max(), part.min(), part.max(initial=7.0)

    found = at_each(reductions, np.ones(3), np.array([0, -5]))
    assert_array_equal(np.transpose(found), [[0, np.nan, -np.inf, np.inf, 7]] * 2)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_rows_beyond_reach_neither_value_nor_gradient(backend):
    def total(x, n):
        part = qx.prefix(x, n)
        return part.sum() + part.mean() + 10 * part.max() + 100 * part.min()

    x = np.array([1.0, 3.0, np.nan, np.inf, -np.inf])
    value, gradient = qx.jit(jax.value_and_grad(total), backend=backend)(x, 2)
    assert value == 136
    assert_array_equal(gradient, [101.5, 11.5, 0, 0, 0])


def test_bincount():
    weights = np.arange(6.0)
    plain, longer, cut, weighted = at_each(
        lambda p: (
            p.bincount(),
            p.bincount(minlength=8),
            p.bincount(length=3),
            p.bincount(weights=weights),
        ),
        LABELS,
    )
    for row, n in enumerate(LENGTHS):
        expected = np.bincount(LABELS[:n], minlength=8)
        assert_array_equal(plain[row], expected[:6])
        assert_array_equal(longer[row], expected)
        assert_array_equal(cut[row], expected[:3])
        assert_array_equal(weighted[row], np.bincount(LABELS[:n], weights[:n], minlength=6))


def test_bincount_loses_no_value_silently():
    count = qx.jit(lambda x, n: qx.prefix(x, n).bincount())
    assert_array_equal(count(np.array([1, 9, -1]), 1), [0, 1, 0])
    with pytest.raises(qx.ValidationError, match=r"test_prefix.py:\d+: .* 3 bins.* value 9"):
        count(np.array([1, 9, -1]), 2)
    with pytest.raises(qx.ValidationError, match="negative value -1"):
        count(np.array([1, -1, 0]), 2)
    known = qx.jit(lambda n: qx.prefix(np.array([1, 4]), n).bincount())
    assert_array_equal(known(2), [0, 1, 0, 0, 1])


@pytest.mark.parametrize("x", [LABELS, np.array([[np.inf, -1], [np.nan, -1], [0.5, np.inf]])])
def test_unique_counts(x):
    lengths = np.append(LENGTHS, 0)
    values, counts = at_each(lambda p: p.unique_counts(fill_value=-7), x, lengths)
    for row, n in enumerate(lengths):
        expected = np.unique(x[:n], return_counts=True)
        spare = (0, x.size - len(expected[0]))
        assert_array_equal(values[row], np.pad(expected[0], spare, constant_values=-7))
        assert_array_equal(counts[row], np.pad(expected[1], spare))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, n: jnp.sum(qx.prefix(x, n)), "not an array"),
        (lambda x, n: np.mean(qx.prefix(x, n)), "not an array"),
        (lambda x, n: 2 * qx.prefix(x, n), "not an array"),
        (lambda x, n: x + qx.prefix(x, n), "not an array"),
        (lambda x, n: qx.prefix(x, n) == 1, "not an array"),
        (lambda x, n: qx.prefix(x, n).sum(axis=1), "first axis"),
        (lambda x, n: qx.prefix(x, n).bincount(), "vector of integers"),
        (lambda x, n: qx.prefix(x, n).unique_counts(size=n), "Python integer"),
        (lambda x, n: qx.prefix(x, n / 2), "one integer"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(qx.ModelError, match=rf"test_prefix.py:\d+: .*{message}"):
        jax.eval_shape(use, np.ones((3, 2)), 2)
