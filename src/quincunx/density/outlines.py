"""A recording apart from its data, so that code that was made from it can serve other data.

The compiler's own cache knows a program only after JAX has differentiated it and it has been read
into a graph. That takes several times as long as running the model, which is all that this needs.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.extend.linear_util import WrappedFun

from quincunx.compiler.jaxpr.importer import KNOWN, is_structural, trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.loops.machine import Target
from quincunx.compiler.native import Executable, compile_jaxpr, unbound_code
from quincunx.dataflow import bind
from quincunx.recording import Recording

_PACKAGE = str(Path(__file__).parents[1])
_MOST_KEPT = 64
_LARGEST_IN_A_KEY = 1024  # Elements of a constant that is not among the data.
_PLAIN = (type(None), int, str, np.dtype, Enum, jax.sharding.Mesh)


class _OpaqueError(Exception):
    """Part of a recording is Python that might act otherwise the next time, as a callback does."""


class Outline:
    """If `is_differentiated`, once, then what its custom derivative rules do is part of it too."""

    def __init__(self, recording: Recording, *, is_differentiated: bool = False) -> None:
        self._recording = recording
        self.data: list[np.ndarray] = []
        self.types: list[jax.ShapeDtypeStruct] = []
        self._places: dict[Hashable, int] = {}  # In `data`, by variable or by a literal's value.
        # Equal only for recordings that differ in no more than `data`. None if that is unknown.
        self.key: Hashable | None = None
        jaxpr = recording.jaxpr
        with suppress(_OpaqueError):
            for variable, value in zip(jaxpr.constvars, recording.constants, strict=True):
                self._place(variable, _numeric(value, variable.aval), variable.aval)
            varying = jaxpr.invars if is_differentiated else ()
            self.key = _describe(jaxpr, varying, self._describe_literal)

    def replay(self, *args: Any, data: Sequence[Any] | None = None) -> Any:
        """Repeat the recorded call, perhaps with other data."""
        if data is None:
            return self._recording.replay([], *args)
        jaxpr = self._recording.jaxpr
        values = dict(zip(jaxpr.constvars, data))
        values.update(zip(jaxpr.invars, jax.tree.leaves(args), strict=True))

        def read(atom: Any) -> Any:
            if not isinstance(atom, Literal):
                return values[atom]
            place = self._places.get(_by_value(atom.val, atom.aval))
            return atom.val if place is None else data[place]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, bind(equation, list(map(read, equation.invars)))))
        return jax.tree.map(read, self._recording.results)

    def _describe_literal(self, value: Any, aval: Any) -> Hashable:
        array, identity = _numeric(value, aval), _by_value(value, aval)
        if array.ndim or is_structural(array):
            return identity
        return aval, self._place(identity, array, aval)

    def _place(self, identity: Hashable, array: np.ndarray, aval: Any) -> int:
        if identity not in self._places:
            self._places[identity] = len(self.data)
            self.data.append(array)
            self.types.append(
                jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
            )
        return self._places[identity]


def compile_from(
    outline: Outline,
    function: Callable[..., Any],
    examples: Sequence[Any],
    target: Target,
    bound: int = 0,
) -> Executable:
    """Compiles `function(replay, *examples)`, unless it has done so for an equal outline.

    The function is known by its source, so all that it closes over must follow from the types.
    The first `bound` examples are data, as for `compile_jaxpr`.
    """

    def whole(first: Sequence[Any], data: Sequence[Any] | None, rest: Sequence[Any]) -> Any:
        return function(partial(outline.replay, data=data), *first, *rest)

    def traced(data: Sequence[Any] | None) -> Any:
        jaxpr = trace(whole, examples[:bound], data, examples[bound:]).jaxpr
        return guard_solvers(jaxpr, raises=False)

    if outline.key is None:
        return compile_jaxpr(traced(None), target, bound)
    data = [*examples[:bound], *outline.data]
    types = tuple((x.shape, x.dtype) for x in examples)
    if not (kept := _kept(outline.key, function.__code__, types, target, bound)):
        binary, arrays, investigators = unbound_code(traced(outline.types), target, len(data))
        kept[:] = binary, arrays[len(data) :], investigators
    binary, constants, investigators = kept
    return Executable(binary, data + constants, investigators)


@lru_cache(maxsize=_MOST_KEPT)
def _kept(*key: Hashable) -> list[Any]:
    """A place for the code, which is empty at first."""
    return []


def _numeric(value: Any, aval: Any) -> np.ndarray:
    is_real = isinstance(aval.dtype, np.dtype) and aval.dtype.kind in "biuf"
    if not is_real or isinstance(value, jax.core.Tracer):
        raise _OpaqueError
    return np.asarray(value, aval.dtype)


def _by_value(value: Any, aval: Any) -> Hashable:
    if aval.size > _LARGEST_IN_A_KEY:
        raise _OpaqueError
    return aval, _numeric(value, aval).tobytes()


def _describe(
    jaxpr: Any, varying: Sequence[Any], literal: Callable[[Any, Any], Hashable] = _by_value
) -> Hashable:
    """Derivatives are taken with respect to the `varying` variables."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers = {variable: number for number, variable in enumerate(inputs)}
    active = set(map(id, filter(_is_float, varying)))

    def atoms(given: Sequence[Any]) -> Hashable:
        return tuple([literal(x.val, x.aval) if type(x) is Literal else numbers[x] for x in given])

    parts: list[Hashable] = [len(jaxpr.constvars), *(x.aval for x in inputs)]
    for equation in jaxpr.eqns:
        if equation.primitive.name not in KNOWN or equation.effects:
            raise _OpaqueError
        varies = [id(x) in active for x in equation.invars]
        if any(varies) and equation.primitive.name != "stop_gradient":
            active.update(map(id, filter(_is_float, equation.outvars)))
        parts += equation.primitive, atoms(equation.invars), _describe_params(equation, varies)
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    return (*parts, atoms(jaxpr.outvars))


def _describe_params(equation: Any, varies: list[bool]) -> Hashable:
    def describe(value: Any) -> Hashable:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, tuple | list):
            return tuple(map(describe, value))
        if isinstance(value, float | np.generic):
            return repr(value)  # NaN equals nothing, and 0.0 equals -0.0.
        if isinstance(value, Jaxpr | ClosedJaxpr):
            jaxpr = getattr(value, "jaxpr", value)
            # A loop or a branch may pass what varies to any of its body's arguments.
            flags = varies if name in ("jit", "remat2") else [any(varies)] * len(jaxpr.invars)
            varying = [x for x, flag in zip(jaxpr.invars, flags) if flag and not has_rule]
            return _describe_closed(jaxpr, getattr(value, "consts", ()), varying)
        is_inert = isinstance(value, Hashable) and not (
            callable(value) or type(value) is WrappedFun
        )
        if is_inert and type(value).__module__.split(".")[0] in ("jax", "jaxlib"):
            return value  # type: ignore[no-any-return]
        raise _OpaqueError

    name, params = equation.primitive.name, equation.params
    if has_rule := name == "custom_jvp_call":
        params = params | {"jvp_jaxpr_fun": None}
    rule = _describe_rule(equation, varies) if has_rule and any(varies) else None
    return tuple(params), describe(list(params.values())), rule


def _describe_closed(jaxpr: Any, constants: Sequence[Any], varying: Sequence[Any]) -> Hashable:
    leading = [*jaxpr.constvars, *jaxpr.invars]  # JAX's versions differ in which holds them.
    values = (_by_value(x, variable.aval) for variable, x in zip(leading, constants))
    return _describe(jaxpr, varying), *values


def _describe_rule(equation: Any, varies: list[bool]) -> Hashable:
    """A custom derivative rule is Python, which may read a global, so it is traced every time."""
    rule, varies = equation.params["jvp_jaxpr_fun"], varies[equation.params["num_consts"] :]
    sees_zeros = equation.params["symbolic_zeros"]
    # JAX may know of more zeros than `varies` does. Only our own rules are sure not to mind.
    if sees_zeros and _PACKAGE not in rule.debug_info.func_src_info:
        raise _OpaqueError
    try:
        jaxpr, constants, zeros = rule.call_wrapped(*(sees_zeros and not x for x in varies))
    except Exception as error:  # If the rule is really needed, JAX will raise this again.
        raise _OpaqueError from error
    return _describe_closed(jaxpr, constants, ()), *zeros


def _is_float(variable: Any) -> bool:
    return isinstance(dtype := variable.aval.dtype, np.dtype) and dtype.kind not in "biu"
