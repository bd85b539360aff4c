"""Primitives defined outside JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import jit


def defined_by(rule):
    primitive = Primitive("bespoke")
    primitive.def_abstract_eval(lambda x, **_: x)
    primitive.def_impl(lambda x, **params: rule(primitive, x, **params))
    return primitive.bind


def test_a_rule_written_in_jax_compiles_with_its_parameters():
    scaled = defined_by(lambda _, x, *, by: by * jnp.cumsum(x))
    function = jit(lambda x: scaled(x, by=3.0) - scaled(x, by=5.0), backend="native")
    np.testing.assert_array_equal(function(np.arange(4.0)), [0, -2, -6, -12])


@pytest.mark.parametrize(
    "rule",
    [lambda _, x: np.sin(np.asarray(x)), lambda itself, x: jax.jit(itself.bind)(x)],
    ids=["in NumPy", "by XLA"],
)
def test_other_rules_are_refused_by_name(rule):
    with pytest.raises(UnsupportedError, match="'bespoke'"):
        jit(defined_by(rule), backend="native")(np.ones(3))
