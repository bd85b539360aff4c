"""Walks a jaxpr and its control flow, and hides how JAX's versions differ in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from quincunx.compiler.graph import control, scans, views
from quincunx.compiler.graph.nodes import ARGUMENTS, DATA, Node
from quincunx.compiler.graph.operations import accumulate, apply, is_short
from quincunx.compiler.jaxpr.callbacks import Callback, investigation, investigator
from quincunx.compiler.jaxpr.complex_numbers import (
    COMPLEX_ONLY,
    has_complex_values,
    in_real_arithmetic,
)
from quincunx.compiler.jaxpr.decompositions import DECOMPOSITIONS
from quincunx.compiler.jaxpr.libraries import eager_rule
from quincunx.compiler.jaxpr.linear_algebra import LINEAR_ALGEBRA, is_big_product
from quincunx.compiler.jaxpr.lookahead import split_off_noise
from quincunx.compiler.jaxpr.operands import (
    CALLS,
    called_jaxpr,
    opened,
    scan_operands,
    while_operands,
)
from quincunx.compiler.jaxpr.primitives import RULES
from quincunx.compiler.jaxpr.types import Type, UnsupportedError, as_stored, stored_dtype
from quincunx.compiler.jaxpr.windows import WINDOWS

_CUMULATIVE = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}
_STRUCTURAL = {"scan", "while", "cond", "custom_linear_solve", "check"}
_RULES = RULES | WINDOWS
KNOWN = {*CALLS, *_STRUCTURAL, *_RULES, *DECOMPOSITIONS, *LINEAR_ALGEBRA, *COMPLEX_ONLY}


@dataclass(frozen=True)
class Program:
    """A graph, and the values of its `DATA` parameters."""

    arguments: list[Node]
    results: list[Node]
    data: list[np.ndarray]
    callbacks: list[Callback]


def trace(function: Callable[..., Any], *args: Any) -> Any:
    """JAX's `Traced`, with high-level primitives lowered. The function always runs afresh."""
    return jax.jit(lambda *args: function(*args)).trace(*args).lojax


def import_jaxpr(closed: Any, bound: int = 0) -> Program:
    """The first `bound` arguments become the first data, and are zero."""
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    importer = _Importer()
    data = [importer.parameter(np.zeros(x.shape, x.dtype)) for x in closed.in_avals[:bound]]
    arguments = [
        views.parameter(ARGUMENTS, position, stored_dtype(aval.dtype), aval.shape)
        for position, aval in enumerate(closed.in_avals[bound:])
    ]
    results = importer.evaluate(jaxpr, closed.consts, data + arguments)
    return Program(arguments, results, importer.data, importer.callbacks)


class _Importer:
    def __init__(self) -> None:
        self.data: list[np.ndarray] = []
        self.callbacks: list[Callback] = []
        self._known: dict[Any, tuple[Any, Node]] = {}
        self._level = ARGUMENTS
        # Other work may run when it is not needed, but a while loop might not end and a check might
        # fail. Those depend on this, which holds them in the innermost body that might not run.
        self._anchor = views.constant(True, bool)

    def evaluate(self, jaxpr: Any, consts: Sequence[Any], args: Sequence[Node]) -> list[Node]:
        if any(map(has_complex_values, jaxpr.eqns)):
            for result in jaxpr.outvars:
                stored_dtype(result.aval.dtype)  # Complex values cannot leave the program.
            real = partial(in_real_arithmetic, jaxpr, consts)
            return self._traced(real, [x.aval for x in jaxpr.invars], args)
        values = {var: self.datum(x, var.aval) for var, x in zip(jaxpr.constvars, consts)}
        values.update(zip(jaxpr.invars, args, strict=True))

        def read(atom: Any) -> Node:
            return self.datum(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            try:
                results = self._equation(equation, [read(atom) for atom in equation.invars])
                values.update(zip(equation.outvars, results, strict=True))
            except UnsupportedError as error:
                error.blame(equation.primitive.name)
                raise
        return [read(atom) for atom in jaxpr.outvars]

    def datum(self, value: Any, aval: Any) -> Node:
        array = as_stored(value, aval.dtype)
        if array.ndim == 0 and is_structural(array):
            return views.constant(array, array.dtype)
        # Holding on to the value keeps its id from being reused.
        key = (array.dtype, array.tobytes()) if array.ndim == 0 else (array.dtype, id(value))
        if key not in self._known:
            self._known[key] = (value, self.parameter(array))
        return self._known[key][1]

    def parameter(self, array: np.ndarray) -> Node:
        self.data.append(array)
        return views.parameter(DATA, len(self.data) - 1, array.dtype, array.shape)

    def _equation(self, equation: Any, args: list[Node]) -> list[Node]:
        name, params = equation.primitive.name, equation.params
        if name == "call_hi_primitive":  # JAX 0.12 leaves some unlowered in the bodies of solvers.
            lowered = partial(equation.primitive.bind, **params)
            return self._traced(lowered, [x.aval for x in equation.invars], args)
        if name not in KNOWN:
            if (rule := eager_rule(equation)) is None:
                raise UnsupportedError
            return self._call(rule, args)
        if name in CALLS:
            return self._call(called_jaxpr(params), args)
        match name:
            case "scan":
                return self._scan(args, params)
            case "while":
                return self._while(args, params)
            case "cond" if args[0].value is not None:
                return self._call(params["branches"][args[0].value], args[1:])
            case "cond":
                branches = [partial(self._optional, branch) for branch in params["branches"]]
                return control.switch(self._level + 1, args[0], branches, args[1:])
            case "check":
                link = None
                if params["report"] is not None:
                    self.callbacks.append(callback := investigator(params["report"], args))
                    link = self.datum(callback.link, callback.link)
                suspects = apply("and", args[0], self._anchor)
                return [investigation(self._level + 1, link, [suspects, *args[1:]])]
            case "custom_linear_solve":
                lengths = params["const_lengths"]
                start = lengths.matvec + lengths.vecmat
                needed = args[start : start + lengths.solve] + args[sum(lengths) :]
                return self._call(params["jaxprs"].solve, needed)
        if name in _CUMULATIVE and is_short(args[0], params["axis"]):
            return [accumulate(_CUMULATIVE[name], args[0], params["axis"], params["reverse"])]
        if name in _RULES and not (name == "dot_general" and is_big_product(args, params)):
            aval = equation.outvars[0].aval
            results = _RULES[name](Type(stored_dtype(aval.dtype), aval.shape), *args, **params)
            return [results] if isinstance(results, Node) else list(results)
        decomposition = DECOMPOSITIONS.get(name) or LINEAR_ALGEBRA[name]
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args]
        return self._traced(partial(decomposition, **params), types, args)

    def _traced(
        self, function: Callable[..., Any], types: list[Any], args: Sequence[Node]
    ) -> list[Node]:
        with jax.enable_x64(True):
            return self._call(trace(function, *types).jaxpr, args)

    def _call(self, jaxpr: Any, args: Sequence[Node]) -> list[Node]:
        return self.evaluate(*opened(jaxpr), args)

    def _nested(self, jaxpr: Any, args: Sequence[Node]) -> list[Node]:
        self._level += 1
        results = self._call(jaxpr, args)
        self._level -= 1
        return results

    def _optional(self, jaxpr: Any, args: Sequence[Node]) -> list[Node]:
        outer, self._anchor = self._anchor, views.anchor(self._level + 1)
        results = self._nested(jaxpr, args)
        self._anchor = outer
        return results

    def _scan(self, args: list[Node], params: dict[str, Any]) -> list[Node]:
        consts, carries, inputs = scan_operands(params, args)
        body, length = params["jaxpr"], params["length"]

        def loop(body: Any, carries: list[Node], inputs: list[Node]) -> list[Node]:
            def step(carried: list[Node], rows: list[Node]) -> list[Node]:
                return (self._nested if length else self._optional)(body, consts + carried + rows)

            return scans.scan(self._level + 1, step, carries, inputs, length, params["reverse"])

        if halves := split_off_noise(body, len(consts), len(carries), length):
            return loop(halves[1], carries, inputs + loop(halves[0], [], inputs))
        return loop(body, carries, inputs)

    def _while(self, args: list[Node], params: dict[str, Any]) -> list[Node]:
        for_test, for_body, carries = while_operands(params, args)

        def test(carried: list[Node]) -> Node:
            (goes_on,) = self._nested(params["cond_jaxpr"], for_test + carried)
            return apply("and", goes_on, self._anchor)

        def body(carried: list[Node]) -> list[Node]:
            return self._optional(params["body_jaxpr"], for_body + carried)

        return control.while_loop(self._level + 1, test, body, carries)


def is_structural(scalar: np.ndarray) -> bool:
    """Whether a scalar belongs in the code. Other numbers can change without recompiling."""
    value = scalar.item()
    return scalar.dtype.kind != "f" or abs(value) in (0, 0.5, 1, 2, np.inf)
