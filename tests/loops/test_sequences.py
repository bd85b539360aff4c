from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist


@qx.record
class Spring:
    def __init__(self, stiffness, rest, unit="m", **more):
        self.stiffness, self.rest, self.unit = stiffness, rest, unit
        vars(self).update(more)

    def energy(self, x):
        return self.stiffness * (x - self.rest) ** 2 * {"m": 1, "km": 1e6}[self.unit]


@qx.record
@dataclass(slots=True)
class Pair:
    left: object
    right: object


class Point(NamedTuple):
    x: float
    y: float


class Undecorated:
    pass


def energy(springs, x=1.0):
    return qx.scan(lambda total, spring: (total + spring.energy(x), None), 0, springs)[0]


def test_body_gets_one_object_with_its_methods():
    springs = [Spring(k, k / 10, **{f"field{j}": j for j in range(9)}) for k in range(77)]
    assert_allclose(energy(springs), sum(spring.energy(1.0) for spring in springs))


@pytest.mark.parametrize(
    ("items", "read"),
    [
        ([1, 2.5, True], lambda x: x),
        (range(2, 9, 3), lambda x: x),
        ([np.ones(2), jnp.zeros(2), np.arange(2)], lambda x: x[1]),
        ([[1, 2], [3, 4], [5, 7]], lambda x: np.ones(2) @ jnp.asarray(x)),
        ([Point(k, 2.0) for k in range(3)], lambda p: p.x / p.y),
        ([(k, (1.0, None)) for k in range(3)], lambda p: p[0] - p[1][0]),
        ([{"a": k, "b": {"c": [k, 1], "tag": "xy"}} for k in range(3)], lambda d: d["b"]["c"][0]),
        ([{"f": jnp.sin, "x": k, "tag": "xy"} for k in range(3)], lambda d: d["f"](len(d["tag"]))),
        ([Pair(k, [Point(k, 1), Point(2, k)]) for k in range(3)], lambda p: p.right[1].y),
        ([OrderedDict(a=k) for k in range(3)], lambda d: d["a"]),
        ([dist.Bernoulli(logits=k) for k in (0.0, 1.0, 2.0)], lambda d: d.probs),
        ([jax.random.key(k) for k in range(3)], lambda key: jax.random.key_data(key)[1]),
    ],
)
def test_map_matches_a_comprehension(items, read):
    assert_allclose(qx.map(read, items), [read(item) for item in items])


def test_tuples_and_dictionaries_hold_sequences_side_by_side():
    xs = {"points": [Point(1, 2), Point(3, 4)], "more": (np.array([10, 20]), [100, 200])}
    last, sums = qx.scan(
        lambda _, row: (row["points"].x, row["points"].y + sum(row["more"])), 0, xs, reverse=True
    )
    assert last == 1
    assert_array_equal(sums, [112, 224])


def test_fields_may_be_traced():
    def total(a, b):
        return energy([Spring(a, 0.0), Spring(5, b), Spring(a, 3.0), Spring(b, 2.0)])

    assert_allclose(qx.jit(jax.grad(total, (0, 1)))(1.0, 4.0), [1 + 4, 5 * 2 * 3 + 1])


def test_program_does_not_grow_with_the_list():
    def equations(count):
        traced = jax.make_jaxpr(lambda k: energy([Spring(k, rest) for rest in range(count)]))
        return len(traced(1.0).eqns)

    assert equations(10) == equations(10_000)


def test_a_packed_list_is_one_argument_for_each_field():
    springs = qx.pack(Spring(2, rest) for rest in range(1000))
    assert len(jax.tree.leaves(springs)) == 2
    assert qx.jit(energy)(springs, 0.0) == 2 * 999 * 1000 * 1999 / 6


def test_empty_list_takes_no_step():
    last, outputs = qx.scan(lambda c, x: (c + x, x), 5, [])
    assert (last, outputs.shape) == (5, (0,))
    assert energy([]) == 0


@pytest.mark.parametrize(
    ("xs", "message"),
    [
        (
            [Spring(1, np.ones(2)), Spring(1, np.ones(2)), Spring(1, np.ones(3))],
            r"xs\[2\].rest has shape \(3,\), but xs\[0\].rest has shape \(2,\)",
        ),
        ([Spring(1, 2), Spring(1, [2, 3])], r"xs\[1\].rest has shape \(2,\), but .* \(\)"),
        ([Spring(1, 2), Spring(1, None)], r"xs\[1\].rest is None, but xs\[0\].rest is numeric"),
        ([Spring(1, 2), Spring(1, 2, "km")], r"xs\[1\].unit is 'km', but xs\[0\].unit is 'm'"),
        ([Spring(1, 2), Spring(1, 2, mass=3)], r"xs\[1\].mass is there, but xs\[0\].mass is miss"),
        ([Spring(1, 2), Pair(1, 2)], r"xs\[1\] is of type Pair, but xs\[0\] is of type Spring"),
        ([{"a": {"b": 1}}, {"a": {"c": 1}}], r"xs\[1\]\['a'\]\['b'\] is missing"),
        ((None, [Point(1, (2, 3)), Point(1, (2,))]), r"xs\[1\]\[1\].y has length 1"),
        ([Undecorated()], r"xs\[0\] is of type Undecorated.*@qx.record"),
        ([np.ones(4), np.ones((4, 2))], r"xs\[1\] has shape \(4, 2\).*put them in a tuple"),
        (([1, 2], np.ones(3)), r"xs\[0\] has length 2, and xs\[1\] has length 3"),
        ((1, 2, 3), r"xs\[0\] is of type int.*Put the items in a list"),
        (iter([1]), "xs is of type list_iterator"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked elements"),
        (np.arange("2020", "2023", dtype="datetime64"), "datetime64.* JAX cannot compute"),
        (None, "needs xs"),
    ],
)
def test_items_that_differ_are_named(xs, message):
    with pytest.raises(qx.ModelError, match=rf"test_sequences.py:\d+: .*{message}"):
        qx.map(lambda x: x, xs)


def test_a_list_meant_as_a_tuple_is_explained():
    def product(row):
        x, y = row
        return x * y

    with pytest.raises(qx.ModelError, match=r"unpack.*put them in a tuple"):
        qx.map(product, [np.ones(3), np.ones(3)])
    with pytest.raises(qx.ModelError, match=r"length is 3, and xs has length 2.*in a tuple"):
        qx.scan(lambda c, row: (c, product(row)), 0, [np.ones(3), np.ones(3)], length=3)


def test_integers_do_not_wrap_without_x64():
    with jax.enable_x64(False), pytest.raises(qx.ModelError, match=r"xs\[1\].x is 4294967296"):
        qx.map(lambda p: p.x, [Point(1, 1), Point(2**32, 1)])
    with jax.enable_x64(False), pytest.raises(qx.ModelError, match=r"xs\[1\] is 4294967296"):
        qx.map(lambda x: x, np.array([1, 2**32]))


def test_a_structured_array_gives_rows_by_name():
    table = np.array([(0.5, 2), (1.5, 4)], dtype=[("price", float), ("count", int)])
    np.testing.assert_array_equal(qx.map(lambda row: row["price"] * row["count"], table), [1, 6])


def test_length_and_unroll_are_taken_as_in_jax():
    count = jnp.asarray(5)
    jaxpr = jax.make_jaxpr(lambda: qx.scan(lambda c, _: (c + 1, c), 0, length=count, unroll=2))()
    assert (jaxpr.eqns[-1].params["length"], jaxpr.eqns[-1].params["unroll"]) == (5, 2)


@pytest.mark.parametrize("make", [Point, lambda x, y: {"x": x, "y": y}, Pair])
def test_lists_of_items_are_model_data(make):
    def model(rows):
        slope = qx.sample("slope", dist.Normal(0, 1))

        def observe(row):
            assert type(row) is type(rows[0]) is type(make(0, 0))
            x, y = jax.tree.leaves(row)
            qx.sample("y", dist.Normal(slope * x, 1), obs=y)

        qx.map(observe, rows)

    density = qx.log_density(model, {"rows": [make(1, 2.0), make(2, 3.5), make(3, 7.0)]})
    expected = stats.norm.logpdf([2, 2, 3.5, 7], [0, 2, 4, 6]).sum()
    assert_allclose(density.value_and_grad(np.array([2.0]))[0], expected)
