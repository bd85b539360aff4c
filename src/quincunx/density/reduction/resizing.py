"""Applying elementwise equations, custom derivative rules included, to fewer rows than they had."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.dataflow import ELEMENTWISE, Graph, Replay, Step, bind, steps_behind
from quincunx.density.reduction.rows import primitive_cost
from quincunx.special.elementwise import is_perturbed


class CustomFunction:
    """A call of a `jax.custom_jvp` function, which JAX keeps traced at the original shapes."""

    def __init__(self, equation: Any) -> None:
        self._equation = equation
        body = equation.params["call_jaxpr"]
        self._body = Graph(body.jaxpr, body.consts)
        self._rules: dict[tuple[bool, ...], Graph] = {}
        self.source = _source(equation)

    def is_elementwise(self) -> bool:
        """Of its value. Its rule takes longer to find out about."""
        shape = np.shape(self._equation.outvars[0].aval)
        results, args = self._body.results, self._body.arguments
        is_plain = all(x.shape == shape and x.dtype.kind == "f" for x in results)
        fits = all(_fits(x.shape, shape) for x in args)
        return is_plain and fits and _is_elementwise(self._body)

    def has_elementwise_rule(self, step: Step, checked: frozenset[str] = frozenset()) -> bool:
        """A rule may mix the rows even if the function does not: one that clips a norm, say."""
        if self.source in checked:  # Rules call their own function.
            return True
        rule = self._rule(tuple(not x.is_data and x.dtype.kind == "f" for x in step.args))
        return _is_elementwise(rule) and all(
            CustomFunction(x.equation).has_elementwise_rule(x, checked | {self.source})
            for x in steps_behind(rule.results)
            if _is_custom(x.equation)
        )

    @property
    def cost(self) -> int:
        equations = (step.equation for step in steps_behind(self._body.results))
        return sum(
            CustomFunction(x).cost if _is_custom(x) else primitive_cost(x.primitive.name)
            for x in equations
        )

    def __call__(self, *args: Any) -> list[Array]:
        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            graph = self._rule(tuple(map(is_perturbed, tangents)))
            results = _evaluate(graph, [*primals, *filter(is_perturbed, tangents)])
            return results[: len(results) // 2], results[len(results) // 2 :]

        function = jax.custom_jvp(lambda *args: _evaluate(self._body, args))
        function.defjvp(rule, symbolic_zeros=True)
        return list(function(*args))

    def _rule(self, is_moving: tuple[bool, ...]) -> Graph:
        """From the arguments and the moving ones' tangents, to the results and their tangents."""
        moving = [at for at, moves in enumerate(is_moving) if moves]

        def differentiated(args: list[Array], tangents: list[Array]) -> Any:
            def call(*values: Array) -> list[Array]:
                new = dict(zip(moving, values))
                return bind(self._equation, [new.get(at, x) for at, x in enumerate(args)])

            return jax.jvp(call, [args[at] for at in moving], tangents)

        if is_moving not in self._rules:
            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._body.arguments]
            traced = jax.make_jaxpr(differentiated)(types, [types[at] for at in moving])
            self._rules[is_moving] = Graph(traced.jaxpr, traced.consts)
        return self._rules[is_moving]


@cache
def source_of(function: Callable[..., Any], arity: int) -> str:
    """The `source` of calls of one of our own custom functions. A user's may have the same name."""
    traced = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), np.float64)] * arity)
    return _source(traced.jaxpr.eqns[-1])


def apply_resized(equation: Any, args: Sequence[Any]) -> list[Any]:
    """An elementwise equation on scalars, and on vectors of any one length."""
    if equation.primitive.name == "broadcast_in_dim":
        return list(args)
    if _is_custom(equation):
        return CustomFunction(equation)(*args)
    return bind(equation, _broadcast(args, args))


def _evaluate(graph: Graph, args: Sequence[Any]) -> list[Any]:
    replay = Replay(dict(zip(graph.arguments, args)), apply_resized)
    return _broadcast(list(map(replay, graph.results)), args)


def _broadcast(values: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    shape = np.broadcast_shapes(*map(np.shape, like))
    return [x if np.shape(x) == shape else jnp.broadcast_to(x, shape) for x in values]


def _is_elementwise(graph: Graph) -> bool:
    steps = steps_behind(graph.results)
    used = [*graph.results, *(x for step in steps for x in step.args)]
    closes_over_array = any(x.constant is not None and x.shape for x in used)
    return not (closes_over_array or graph.effects) and all(map(_keeps_rows_apart, steps))


def _keeps_rows_apart(step: Step) -> bool:
    equation = step.equation
    if equation.primitive.name == "broadcast_in_dim":
        rank, axes = len(equation.params["shape"]), equation.params["broadcast_dimensions"]
        return tuple(axes) == tuple(range(rank - len(axes), rank))
    if _is_custom(equation):
        return CustomFunction(equation).is_elementwise()
    return equation.primitive.name in ELEMENTWISE


def _fits(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(whole))
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in pairs)


def _is_custom(equation: Any) -> bool:
    return bool(equation.primitive.name == "custom_jvp_call")


def _source(equation: Any) -> str:
    """The function's name, file and line."""
    return str(equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info)
