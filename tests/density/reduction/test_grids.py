"""Balanced designs in long form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx.dataflow import Graph, steps_behind
from tests.density.reduction.harness import Pair

rng = np.random.default_rng(0)
person, item = np.repeat(rng.permutation(25) % 20, 12), np.tile(rng.permutation(12) - 3, 25)
x = rng.normal(size=300)
nearly = np.append(item[:-1], item[0])

LOOKUPS = {
    "crossed": (lambda p: p[person] * p[item], 0),
    "rows of a table": (lambda p: p.reshape(12, 2)[item] @ p[:2], 0),
    "one column": (lambda p: p.reshape(12, 2)[item, 1], 0),
    "one row out of step": (lambda p: p[person] * p[nearly], 1),
}


def long_lookups(function):
    traced = jax.make_jaxpr(function)(np.zeros(24))
    steps = steps_behind(Graph(traced.jaxpr, traced.consts).results)
    return sum(step.name == "gather" and step.results[0].size >= len(x) for step in steps)


@pytest.mark.parametrize("name", LOOKUPS)
def test_only_irregular_lookups_still_visit_every_row(name):
    lookup, irregular = LOOKUPS[name]
    pair = Pair(lambda p: jnp.sin(x + lookup(p)).sum(), 24)
    assert long_lookups(pair.plain) > long_lookups(pair.short) == irregular
    pair.assert_agree()


def test_a_lookup_of_one_long_row_is_left_alone():
    Pair(lambda p: jnp.sin(jnp.outer(p, x)[np.array([2])]).sum(), 24).assert_agree()
