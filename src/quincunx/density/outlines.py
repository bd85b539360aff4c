"""A recording apart from its data, so that code that was made from it can serve other data.

The compiler's own cache knows a program only after JAX has differentiated it and it has been read
into a graph. That takes several times as long as running the model, which is all that this needs.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from quincunx import checks
from quincunx.compiler import cache
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.loops.machine import Target
from quincunx.compiler.native import Executable, compile_jaxpr, unbound_code
from quincunx.dataflow import bind
from quincunx.density.descriptions import (
    Description,
    OpaqueError,
    as_array,
    is_in_the_code,
    spelt_out,
)
from quincunx.errors import ModelError
from quincunx.recording import Recording


class Outline:
    """Recordings that have the same `description` differ in no more than their `data`."""

    def __init__(self, recording: Recording, *, is_differentiated: bool = False) -> None:
        self._recording, jaxpr = recording, recording.jaxpr
        self.data: list[np.ndarray] = []
        self.types: list[jax.ShapeDtypeStruct] = []
        self._places: dict[Hashable, int] = {}  # In `data`, by variable or by a literal's spelling.
        self.description: Description | None = None
        with suppress(OpaqueError):
            for variable, value in zip(jaxpr.constvars, recording.constants, strict=True):
                self._place(variable, value, variable.aval)
            self.description = Description(jaxpr, self._name, is_differentiated=is_differentiated)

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
            place = self._places.get(spelt_out(atom.val, atom.aval))
            return atom.val if place is None else data[place]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, bind(equation, list(map(read, equation.invars)))))
        return jax.tree.map(read, self._recording.results)

    def _name(self, literal: Any, aval: Any) -> str:
        spelling = spelt_out(literal, aval)
        if is_in_the_code(as_array(literal, aval)):
            return spelling
        return f"data[{self._place(spelling, literal, aval)}]:{aval.dtype.char}{aval.shape}"

    def _place(self, identity: Hashable, value: Any, aval: Any) -> int:
        if identity not in self._places:
            self._places[identity] = len(self.data)
            self.data.append(as_array(value, aval))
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
    raises: bool = False,
) -> Executable:
    """Compiles `function(replay, *examples)`, unless it has done so for an equal outline.

    The function is known by its name, so all that it closes over must follow from the types.
    The first `bound` examples are data, as for `compile_jaxpr`. A solver that fails gives NaN,
    unless it `raises`.
    """

    def whole(first: Sequence[Any], data: Sequence[Any] | None, rest: Sequence[Any]) -> Any:
        return function(partial(outline.replay, data=data), *first, *rest)

    def traced(data: Sequence[Any] | None) -> Any:
        jaxpr = trace(whole, examples[:bound], data, examples[bound:]).jaxpr
        if len(jaxpr.in_avals) > len(examples) + len(data or ()):  # JAX adds one for each leak.
            raise ModelError(
                "A custom derivative rule in the model closes over a traced value, which JAX "
                "cannot follow. Parameters, and the results of all jax.numpy functions, are "
                "traced. Make the value an argument of the function that has the rule."
            )
        return guard_solvers(jaxpr, raises=raises)

    def entry() -> cache.Entry:
        binary, arrays, _ = unbound_code(traced(outline.types), target, len(data))
        # Copies, since the user may change an array in place, or it may be a view of much more.
        return cache.Entry(binary, [np.array(x) for x in arrays[len(data) :]])

    may_call_python = raises and checks.raising.value != checks.ALARM
    if (description := outline.description) is None or may_call_python:
        return compile_jaxpr(traced(None), target, bound)
    data = [*examples[:bound], *outline.data]
    types = [(x.shape, x.dtype.str) for x in examples]
    name = f"{function.__module__} {function.__qualname__} {types} {bound} {raises}\n"
    kind = None if description.may_hold_data else "graph"
    binary, constants = cache.fetch(kind, name + description.text, target, entry)
    return Executable(binary, [*data, *constants])
