"""Comparing a function with its reduced form."""

import jax
import numpy as np

from quincunx import checks
from quincunx.compiler.native import compile_function
from quincunx.dataflow import Graph, steps_behind
from quincunx.density.reduction.reduce import reduced
from quincunx.model.stack import Handler


class Pair:
    """A function of one vector, as it was written and as it is reduced."""

    def __init__(self, function, dim):
        self.example = jax.ShapeDtypeStruct((dim,), np.float64)
        with checks.raising(False), Handler():  # As when a model is traced for a fit.
            traced = jax.make_jaxpr(function)(self.example)
        self.plain = lambda x: jax.core.eval_jaxpr(traced.jaxpr, traced.consts, x)[0]
        self.short = reduced(self.plain, self.example)
        self._compiled = None

    @property
    def saving(self):
        return self.operations(self.plain) / self.operations(self.short)

    def operations(self, function):
        """The elements of the largest array of each step that depends on the vector."""
        traced = jax.make_jaxpr(function)(self.example)
        steps = steps_behind(Graph(traced.jaxpr, traced.consts).results)
        live = (step.equation for step in steps if not all(x.is_data for x in step.args))
        return sum(max(x.aval.size for x in (*eqn.invars, *eqn.outvars)) for eqn in live)

    def __call__(self, x):
        """The value followed by the gradient, of each form."""
        if self._compiled is None:
            forms = [jax.value_and_grad(form) for form in (self.plain, self.short)]
            self._compiled = compile_function(lambda x: [f(x) for f in forms], self.example)
        results = self._compiled(x)
        return np.append(*results[:2]), np.append(*results[2:])

    def assert_agree(self):
        for x in np.random.default_rng(1).uniform(-1, 1, (3, *self.example.shape)):
            plain, short = self(x)
            assert np.isfinite(plain).all()
            np.testing.assert_allclose(short[0], plain[0], rtol=1e-12)
            np.testing.assert_allclose(
                short[1:], plain[1:], atol=1e-12 * np.abs(plain[1:]).max(), rtol=0
            )
