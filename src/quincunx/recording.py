"""Tracing a function once, when some of its inputs are discovered only as it runs.

JAX wants the inputs' shapes before it traces, but a model reveals each site's shape only on
reaching it. So such an input starts as a placeholder equation and becomes an argument afterwards.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from itertools import compress
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive, Var
from jax.interpreters.partial_eval import dce_jaxpr

_placeholder: Any = Primitive("placeholder")
_placeholder.def_abstract_eval(lambda *, number, shape, dtype: jax.core.ShapedArray(shape, dtype))

# Not parameters of the equations, since JAX's caches would keep those, and the data behind them.
_sources: ContextVar[list[Hashable]] = ContextVar("sources")


def new_input(source: Hashable, shape: tuple[int, ...], dtype: Any) -> Array:
    """Inside a `Recording`, add an input. `source` tells its owner what to supply there."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    (sources := _sources.get()).append(source)
    placeholder: Array = _placeholder.bind(number=len(sources) - 1, shape=shape, dtype=dtype)
    return placeholder


class Recording:
    """The JAX operations of one call of `function`, on arguments typed like `examples`.

    The jaxpr takes the discovered inputs, in the order of `sources`, and then the arguments.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        afresh = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)
        sources: list[Hashable] = []
        outer = _sources.set(sources)
        try:
            traced, shapes = afresh(*examples)
        finally:
            _sources.reset(outer)
        equations = traced.jaxpr.eqns
        placeholders = [eqn for eqn in equations if eqn.primitive is _placeholder]
        self.sources: list[Any] = [sources[eqn.params["number"]] for eqn in placeholders]
        self.constants = traced.consts
        self.jaxpr = traced.jaxpr.replace(
            invars=[*(eqn.outvars[0] for eqn in placeholders), *traced.jaxpr.invars],
            eqns=[eqn for eqn in equations if eqn.primitive is not _placeholder],
        )
        structure = jax.tree.structure(shapes)
        self.types = jax.tree.unflatten(structure, traced.out_avals)
        self.results = jax.tree.unflatten(structure, self.jaxpr.outvars)

    @property
    def constant_bytes(self) -> int:
        return sum(x.aval.size * x.aval.dtype.itemsize for x in self.jaxpr.constvars)

    def replay(self, inputs: Sequence[Array], *args: Any, only: Any = None) -> Any:
        """Repeat the call. With a pytree of some `results`, do `only` the work behind those."""
        results, structure = jax.tree.flatten(self.results if only is None else only)
        jaxpr = self.jaxpr.replace(outvars=results, eqns=self.equations_behind(results))
        values = jax.core.eval_jaxpr(jaxpr, self.constants, *inputs, *jax.tree.leaves(args))
        return jax.tree.unflatten(structure, values)

    def narrowed(self, results: Sequence[Any]) -> "Recording":
        """A recording with the same inputs, that returns a list of just these `results`."""
        narrow = copy.copy(self)
        narrow.jaxpr = self.jaxpr.replace(outvars=results, eqns=self.equations_behind(results))
        narrow.results, narrow.types = list(results), [x.aval for x in results]
        return narrow

    def inputs_behind(self, results: Sequence[Any]) -> list[bool]:
        """Whether each input has a bearing on these results, even by way of a loop or branch."""
        return list(dce_jaxpr(self.narrowed(results).jaxpr, [True] * len(results))[1])

    def pruned(self) -> tuple["Recording", list[bool]]:
        """A recording without the inputs that its results do not need, and which are kept."""
        pruned = copy.copy(self)
        pruned.jaxpr, are_kept = dce_jaxpr(self.jaxpr, [True] * len(self.jaxpr.outvars))
        pruned.sources = list(compress(self.sources, are_kept))
        pruned.results = jax.tree.unflatten(jax.tree.structure(self.results), pruned.jaxpr.outvars)
        return pruned, list(are_kept)

    def variables_behind(self, results: Sequence[Any]) -> set[Any]:
        """These results, and all that the equations behind them read."""
        operands = (x for equation in self.equations_behind(results) for x in equation.invars)
        return {x for x in (*results, *operands) if isinstance(x, Var)}

    def equations_behind(self, results: Sequence[Any]) -> list[Any]:
        needed = {result for result in results if isinstance(result, Var)}
        kept = []
        for equation in reversed(self.jaxpr.eqns):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                kept.append(equation)
                needed.update(atom for atom in equation.invars if isinstance(atom, Var))
        return kept[::-1]
