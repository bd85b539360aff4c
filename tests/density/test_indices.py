import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel


def traced(select):
    def model():
        qx.factor("chosen", select(qx.sample("a", dist.Normal().expand((3, 5)))))

    return FlatModel(model)


@pytest.mark.parametrize(
    ("select", "index", "length"),
    [
        (lambda a: a[np.array([1, 2, 3])], 3, 3),
        (lambda a: a[np.uint8([1, 2, 3])], 3, 3),
        (lambda a: a[np.array([0, -4])], -4, 3),
        (lambda a: a[:, np.array([[5], [0]])], 5, 5),
        (lambda a: a[np.array([0, 2]), np.array([4, 7])], 7, 5),
        (lambda a: a[jnp.asarray(np.array([1, 2])) + 1], 3, 3),
        (lambda a: a[1, 5], 5, 5),
        (lambda a: jnp.take(a, np.array([1, 2, 3]), axis=0), 3, 3),
        (lambda a: jnp.take_along_axis(a, np.array([[1], [5], [3]]), axis=1), 5, 5),
        (lambda a: jax.jit(lambda a, i: a[i])(a, np.array([1, 2, 3])), 3, 3),
        (lambda a: jax.vmap(lambda i: a[i])(np.array([1, 2, 3])), 3, 3),
        (lambda a: jax.lax.map(lambda i: a[i[0], i[1]], np.array([[0, 4], [3, 1], [1, 0]])), 3, 3),
        (lambda a: jax.ops.segment_sum(a, np.array([1, 2, 2]), 2), 2, 2),
        (lambda a: a.at[np.array([1, 3])].add(1.0), 3, 3),
    ],
)
def test_an_index_out_of_range_is_refused(select, index, length):
    message = rf"^test_indices.py:\d+ takes index {index} along an axis of length {length}\."
    with pytest.raises(qx.ModelError, match=message):
        traced(select)


@pytest.mark.parametrize(
    "select",
    [
        lambda a: a[np.array([0, 2, -1, -3])],
        lambda a: a[np.array([0, 2]), np.array([4, -5])],
        lambda a: a[jnp.asarray(np.array([1, 3])) - 1],
        lambda a: a[np.array([], int)],
        lambda a: a[-1, 2:99],
        lambda a: jax.lax.map(lambda i: a[i - 1], np.array([1, 2, 3])),
        lambda a: jax.ops.segment_sum(a, np.array([-1, 0, 1]), 2),
        lambda a: a[0] * jnp.bincount(np.array([0, 9]), length=5),
        lambda a: jnp.repeat(a, np.array([2, 1, 0]), axis=0) + jnp.roll(a, np.array(3), 0),
        lambda a: jnp.interp(np.array([-9.0, 9.0]), np.arange(5), a[0]),
        lambda a: a[jnp.argmax(a[:, 0])],
        lambda a: a.at[np.array([3])].get(mode="clip"),
        lambda a: a.at[np.array([3])].get(mode="fill", fill_value=0.0),
        lambda a: dist.Categorical(logits=a).mask(np.arange(3) < 2).log_prob(np.array([0, 4, 9])),
    ],
)
def test_other_indices_are_accepted(select):
    assert traced(select).dim == 15


def labelled(label, select, in_scan=False):
    def model():
        mu = qx.sample("mu", dist.Normal().expand((3,)))

        def step(_):
            z = qx.sample("z", label)
            return z if in_scan == "after" else select(mu, z)

        result = qx.map(step, np.arange(4)) if in_scan else step(None)
        qx.factor("chosen", select(mu, result) if in_scan == "after" else result)

    return FlatModel(model)


@pytest.mark.parametrize("in_scan", [False, "inside", "after"])
@pytest.mark.parametrize(
    ("label", "select", "index"),
    [
        (dist.DiscreteUniform(1, 3), lambda mu, z: mu[z], 3),
        (dist.Categorical(np.ones((2, 5)) / 5), lambda mu, z: mu[z[..., np.array([0, 0, 1])]], 4),
        (dist.Binomial(np.array([1, 3]), 0.5), lambda mu, z: mu[3 - z], 3),
    ],
)
def test_a_label_out_of_range_is_refused(label, select, index, in_scan):
    message = rf"^test_indices.py:\d+ takes index {index} along an axis of length 3\..* of 'z'"
    with pytest.raises(qx.ModelError, match=message):
        labelled(label, select, in_scan)


@pytest.mark.parametrize("in_scan", [False, "inside"])
@pytest.mark.parametrize(
    ("label", "select"),
    [
        (dist.DiscreteUniform(1, 3), lambda mu, z: mu[z - 1]),
        (dist.DiscreteUniform(0, np.array([2, 1])), lambda mu, z: mu[z + np.arange(2)]),
        (dist.DiscreteUniform(0, 3), lambda mu, z: mu[jnp.minimum(z, 2)]),
        (dist.Poisson(1.0), lambda mu, z: mu[z]),
    ],
)
def test_other_labels_are_accepted(label, select, in_scan):
    assert "z" in labelled(label, select, in_scan).latent_names
