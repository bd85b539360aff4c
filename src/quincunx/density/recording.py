"""Tracing a function once, when its inputs are discovered only as it runs.

JAX wants the inputs' shapes before it traces, but a model reveals each site's shape only on
reaching it. So an input starts as a placeholder equation and becomes an argument afterwards.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive, Var

from quincunx.density.indices import check_indices
from quincunx.probability.arrays import Shape

_placeholder: Any = Primitive("placeholder")
_placeholder.def_abstract_eval(lambda *, shape: jax.core.ShapedArray(shape, np.float64))


def new_input(shape: Shape) -> Array:
    """Inside a `Recording`, add a float64 input."""
    placeholder: Array = _placeholder.bind(shape=shape)
    return placeholder


class Recording:
    """The JAX operations of one call of `function`, which returns its results by key."""

    def __init__(self, function: Callable[[], Mapping[Hashable, Any]]) -> None:
        keys: list[Hashable] = []

        def results_in_order() -> list[Any]:
            results = function()
            keys.extend(results)
            return list(results.values())

        traced = jax.make_jaxpr(results_in_order)()
        self._jaxpr, self._constants = traced.jaxpr, traced.consts
        check_indices(self._jaxpr, self._constants)
        self._results = dict(zip(keys, self._jaxpr.outvars, strict=True))
        equations = self._jaxpr.eqns
        self._inputs = [eqn.outvars[0] for eqn in equations if eqn.primitive is _placeholder]
        self._equations = [eqn for eqn in equations if eqn.primitive is not _placeholder]

    def replay(self, keys: Sequence[Hashable], inputs: Sequence[Array]) -> list[Array]:
        """Repeat only the operations behind these results, so no others are differentiated."""
        results = [self._results[key] for key in keys]
        needed = {result for result in results if isinstance(result, Var)}
        kept = []
        for equation in reversed(self._equations):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                kept.append(equation)
                needed.update(atom for atom in equation.invars if isinstance(atom, Var))
        jaxpr = self._jaxpr.replace(invars=self._inputs, outvars=results, eqns=kept[::-1])
        return list(jax.core.eval_jaxpr(jaxpr, self._constants, *inputs))
