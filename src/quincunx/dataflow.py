"""A jaxpr as a graph of values, with `jit` calls inlined, for analyses to walk backwards.

Values that depend only on the data can be computed. That never involves XLA, whose first
compilation takes longer than most fits.
"""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.extend.source_info_util import user_context
from numpy.typing import NDArray

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.native import compile_function
from quincunx.numpy_rules import IN_NUMPY, in_numpy

# Primitives whose result at a position depends only on their operands there.
ELEMENTWISE = frozenset(
    {
        *ELEMENTARY,
        "logistic",
        *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min"),
        *("square", "one_minus_square", "integer_pow", "polynomial", "sqrt", "rsqrt", "polygamma"),
        *("floor", "ceil", "round", "clamp", "select_n", "is_finite", "and", "or", "xor", "not"),
        *("eq", "ne", "lt", "le", "gt", "ge", "convert_element_type", "stop_gradient"),
        *("copy", "stage"),
    }
)

_counter = itertools.count()


@dataclass(frozen=True, eq=False)
class Step:
    """One use of an equation: a function that is called twice has two steps for each of its own."""

    equation: Any
    args: tuple["Value", ...]
    depth: int = 0  # Leading axes of all its arrays that the equation lacks, and is mapped over.
    results: list["Value"] = field(default_factory=list)
    order: int = field(default_factory=_counter.__next__)

    @property
    def name(self) -> str:
        return str(self.equation.primitive.name)

    @property
    def params(self) -> Any:
        return self.equation.params

    def bind(self, *args: Any, **changes: Any) -> list[Any]:
        return bind(self.equation, args, **changes)

    def giving(self, avals: Iterable[Any]) -> list["Value"]:
        """Makes its `results`."""
        is_data = not (self.depth or self.equation.effects) and all(x.is_data for x in self.args)
        is_marked = any(x.is_marked for x in self.args)
        for position, aval in enumerate(avals):
            own = is_data and _is_numeric(aval)
            self.results.append(Value(aval, self, position, own, is_marked=is_marked))
        return self.results


@dataclass(eq=False, repr=False)
class Value:
    """A step's result or, without a `step`, an argument or a constant."""

    aval: Any
    step: Step | None = None
    position: int = 0  # Among the step's results.
    is_data: bool = False  # Whether it depends on no argument, so that it has an `array`.
    constant: Any = None
    is_marked: bool = False  # Whether it is, or depends on, an argument that was made so.
    _array: NDArray[Any] | None = None

    @property
    def name(self) -> str | None:
        """Of the primitive that makes it."""
        return None if self.step is None else self.step.name

    @property
    def args(self) -> tuple["Value", ...]:
        return () if self.step is None else self.step.args

    @property
    def params(self) -> Any:
        return {} if self.step is None else self.step.params

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.aval.shape)

    @property
    def dtype(self) -> Any:
        return self.aval.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> NDArray[Any]:
        """Raises `UnsupportedError` if neither NumPy nor the native compiler can compute it."""
        if self._array is None:
            self._array = _compute(self)
        return self._array


class Graph:
    """`effects` are the steps that must run even if no result needs them."""

    def __init__(self, jaxpr: Any, constants: Sequence[Any]) -> None:
        self.arguments = [Value(var.aval) for var in jaxpr.invars]
        self.effects: list[Step] = []
        self.results = inline(jaxpr, constants, self.arguments, self._note_effects)

    def forget_arrays(self) -> None:
        """Frees those that have been computed, which may be as large as the data."""
        for step in steps_behind(self.results):
            for value in step.results:
                value._array = None

    def _note_effects(self, step: Step) -> None:
        if step.equation.effects:
            self.effects.append(step)


def inline(
    jaxpr: Any,
    constants: Sequence[Any],
    args: Sequence[Value],
    rewrite: Callable[[Step], Sequence[Value] | None],
) -> list[Value]:
    """A jaxpr's results. `rewrite` sees each step, and may return values to stand for its own."""
    values = {var: _constant(x, var.aval) for var, x in zip(jaxpr.constvars, constants)}
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atom: Any) -> Value:
        return _constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        step = Step(equation, tuple(map(read, equation.invars)))
        if step.name == "jit" or _is_log_sum_exp(step):
            body = step.params["jaxpr" if step.name == "jit" else "call_jaxpr"]
            results: Sequence[Value] = inline(body.jaxpr, body.consts, step.args, rewrite)
        else:
            results = rewrite(step) or step.giving(var.aval for var in equation.outvars)
        values.update(zip(equation.outvars, results))
    return list(map(read, jaxpr.outvars))


def _is_log_sum_exp(step: Step) -> bool:
    """JAX 0.12 hides it behind a derivative rule, which only repeats what its body gives."""
    if step.name != "custom_jvp_call" or len(step.args) != 1:
        return False
    source = str(step.params["call_jaxpr"].jaxpr.debug_info.func_src_info)
    return source.startswith(f"_logsumexp_impl at {jax.__path__[0]}")


def steps_behind(values: Iterable[Value], given: Container[Value] = ()) -> list[Step]:
    """What must run, in order, to make these values from the `given` ones."""
    steps, waiting = set(), list(values)
    while waiting:
        value = waiting.pop()
        if value.step is not None and value.step not in steps and value not in given:
            steps.add(value.step)
            waiting += value.args
    return sorted(steps, key=lambda step: step.order)


def bind(equation: Any, args: Sequence[Any], **changes: Any) -> list[Any]:
    """Apply the equation's primitive, as if from the line that first did."""
    primitive, params = equation.primitive, equation.params | changes
    if primitive.name.startswith("custom_"):
        # Its rule is Python, which may count on the JAX arrays that an inlined `jit` gave it.
        args = [jnp.asarray(x) if np.ndim(x) else x for x in args]
    with user_context(equation.source_info.traceback), equation.ctx.manager:
        results = primitive.bind(*args, **primitive.get_bind_params(params))
    return list(results) if primitive.multiple_results else [results]


class Replay:
    """Makes values from the `given` ones, and runs no step twice."""

    def __init__(
        self, given: Mapping[Value, Any], apply: Callable[[Any, list[Any]], list[Any]] = bind
    ) -> None:
        self.given, self._apply = dict(given), apply
        self._results: dict[Step, list[Any]] = {}

    def __contains__(self, value: Any) -> bool:
        return value in self.given or value.step in self._results

    def __call__(self, value: Value) -> Any:
        for step in steps_behind([value], self):
            self._results[step] = self._apply(step.equation, list(map(self._read, step.args)))
        return self._read(value)

    def _read(self, value: Value) -> Any:
        if value in self.given:
            return self.given[value]
        return value.constant if value.step is None else self._results[value.step][value.position]


def _constant(x: Any, aval: Any) -> Value:
    return Value(aval, is_data=_is_numeric(aval) and not isinstance(x, jax.core.Tracer), constant=x)


def _is_numeric(aval: Any) -> bool:
    dtype = getattr(aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _compute(value: Value) -> NDArray[Any]:
    steps = steps_behind([value])
    used = dict.fromkeys([value, *(x for step in steps for x in step.args)])
    given = {x: np.asarray(x.constant, x.dtype) for x in used if x.step is None}
    if all(step.name in IN_NUMPY for step in steps):
        return np.asarray(Replay(given, in_numpy)(value))
    arrays = {x: array for x, array in given.items() if array.ndim}
    with jax.enable_x64(True):
        function = compile_function(
            lambda *xs: Replay(dict(zip(arrays, xs)))(value), *arrays.values()
        )
    return function(*arrays.values())[0]
