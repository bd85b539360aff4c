"""Records with no annotations: a stack, a single record, or an error, but never a wrong guess."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quincunx as qx

RNG = np.random.default_rng(0)
POINT = np.array([0.3, -0.2])


def records(formula, *fields):
    """One for each row of the fields."""

    class Plain:
        def __init__(self, *values):
            self.values = values

        def residual(self, params):
            return formula(params, *self.values)

    return list(map(Plain, *fields))


def evaluated(items):
    return qx.jit(lambda params: qx.residuals(items, params))(POINT)


def ranging(params, beacon, distance):
    return jnp.linalg.norm(params - beacon) - distance


@pytest.mark.parametrize(("stacks", "length"), [(2, 5), (1, 2), (3, 2)])
def test_a_residual_that_mixes_the_rows_is_ambiguous(stacks, length):
    beacons, distances = RNG.normal(size=(stacks, length, 2)), RNG.random((stacks, length))
    items = records(ranging, beacons, distances)
    with pytest.raises(qx.ModelError, match=f"one Plain or a stack of {length}"):
        evaluated(items)
    singles = np.linalg.norm(POINT - beacons, axis=(1, 2))[:, None] - distances
    assert_allclose(evaluated([qx.pack(items)]), singles.ravel(), atol=1e-6)


def test_a_loss_makes_like_stacks_ambiguous():
    y = RNG.normal(size=(2, 10))
    items = records(lambda level, y: level - y, y)
    assert qx.least_squares(items, 0).value == pytest.approx(y.mean())
    with pytest.raises(qx.ModelError, match="one Plain or a stack of 10"):
        qx.least_squares(items, 0, loss=qx.losses.Huber(1.0))


def test_like_stacks_that_only_work_as_stacks():
    x = RNG.normal(size=(2, 4))
    items = records(lambda params, x: params @ jnp.array([1, x]), x)
    assert_allclose(evaluated(items), POINT[0] + POINT[1] * x.ravel(), atol=1e-6)


@pytest.mark.parametrize("count", [1, 3])
def test_a_weighted_prior_is_one_record(count):
    means, weights = RNG.normal(size=(count, 2)), RNG.normal(size=(count, 2, 2))
    items = records(lambda params, mean, weights: weights @ (params - mean), means, weights)
    expected = np.einsum("rij,rj->ri", weights, POINT - means).ravel()
    assert_allclose(evaluated(items[0] if count == 1 else items), expected, atol=1e-6)


def test_sums_over_ragged_indices_are_single_records():
    members = [np.array([0, 1, 1]), np.array([0, 0, 0, 1])]
    items = records(lambda params, some, total: params[some].sum() - total, members, [1.0, 2.0])
    assert_allclose(evaluated(items), [-1.1, -1.3], atol=1e-6)
    with pytest.raises(qx.ModelError, match="one Plain or a stack of 3"):
        evaluated(items[:1])
