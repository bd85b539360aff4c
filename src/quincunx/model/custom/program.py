"""One recorded call of a generative function, for one member of a batch."""

import reprlib
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr

from quincunx import checks
from quincunx.errors import ModelError
from quincunx.model.custom.facts import Facts, Kind, analyse
from quincunx.model.custom.fingerprint import fingerprint
from quincunx.model.custom.graph import read_jaxpr
from quincunx.model.custom.markers import SAMPLER, Marking
from quincunx.model.custom.nodes import Graph, Node
from quincunx.model.stack import isolated
from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.recording import Recording, new_input

Function = Callable[..., Any]
SEED_SHAPE = (2,)  # Of the 32-bit words that make a key.


class Program:
    """Its arguments are the array parameters, and then the traced values that it closed over.

    It holds no traced value itself. Equal programs share their compiled code.
    """

    def __init__(self, recording: Recording, marking: Marking) -> None:
        jaxpr = recording.jaxpr
        value, words, *parameters = jaxpr.invars
        constants = dict(zip(jaxpr.constvars, recording.constants))
        captured = [var for var, constant in constants.items() if is_traced(constant)]
        self._constants = {var: x for var, x in constants.items() if not is_traced(x)}
        self._jaxprs = [
            Jaxpr(
                [],
                [*self._constants, first, *parameters, *captured],
                [result],
                recording.equations_behind([result]),
                jaxpr.effects,
                jaxpr.debug_info.with_unknown_names(),
            )
            for first, result in zip((words, value), jaxpr.outvars)
        ]
        self.argument_types = [var.aval for var in (*parameters, *captured)]
        self.shape: Shape = value.aval.shape
        self.dtype = value.aval.dtype
        self.markers, self.reweighting = marking.markers, marking.reweighting
        # Of what a supplied log density returns, if there is one.
        self.terms_shape: Shape | None = next((x.aval.shape for x in jaxpr.outvars[1:]), None)
        self._raises = checks.raising.value

    def simulate(self, words: Array, *arguments: Array) -> Array:
        return self._run(self._jaxprs[0], words, arguments)

    def supplied_terms(self, value: Array, *arguments: Array) -> Array:
        return self._run(self._jaxprs[1], value, arguments)

    @cached_property
    def graph(self) -> Graph:
        """Its inputs are the random words and the arguments."""
        return read_jaxpr(self._jaxprs[0], list(self._constants.values()), self.markers)

    @cached_property
    def facts(self) -> dict[Node, Facts]:
        """What holds whatever the arguments are."""
        return self.facts_given([None] * len(self.argument_types))

    def facts_given(self, arguments: Sequence[Numeric]) -> dict[Node, Facts]:
        given = [Facts() if x is None or is_traced(x) else Facts.of(x) for x in arguments]
        return analyse(self.graph, [Facts(Kind.CONTINUOUS), *given])

    def _run(self, jaxpr: Any, first: Array, arguments: Sequence[Array]) -> Array:
        (result,) = jax.core.eval_jaxpr(jaxpr, (), *self._constants.values(), first, *arguments)
        return jnp.asarray(result)

    @cached_property
    def _identity(self) -> tuple[int, Hashable]:
        draws = [(x.place, x.structure, x.leaves) for x in self.markers.values()]
        parts = [self._jaxprs, list(self._constants.values()), draws, self.reweighting]
        found = fingerprint([*parts, self._raises], [SAMPLER])
        return hash(found), found

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._identity == other._identity)

    def __hash__(self) -> int:
        return self._identity[0]


def record_program(
    fn: Function, log_prob: Function | None, rebuild: Function, types: Sequence[Any]
) -> tuple[Program, list[Array]]:
    """The program and what it closed over. `rebuild` turns arrays of `types` into parameters."""
    markings = []

    def call(words: Array, *arrays: Array) -> list[Array]:
        markings.append(Marking(jax.random.wrap_key_data(words, impl="threefry2x32"), arrays))
        with markings[0]:
            drawn = _as_array(fn(*rebuild(arrays)), "function")
        value = new_input("value", drawn.shape, drawn.dtype)
        if log_prob is None:
            return [drawn]
        return [drawn, _as_array(log_prob(value, *rebuild(arrays)), "log_prob").astype(float)]

    with isolated(), jax.disable_jit(False):  # Markers are calls of jit.
        recording = Recording(call, jax.ShapeDtypeStruct(SEED_SHAPE, np.uint32), *types)
    return Program(recording, markings[0]), [x for x in recording.constants if is_traced(x)]


def _as_array(result: object, source: str) -> Array:
    if not isinstance(result, bool | int | float | np.generic | np.ndarray | jax.Array):
        raise ModelError(
            f"A CustomDist's {source} must return one array, but it returns "
            f"{reprlib.repr(result)}. Join several values with jnp.stack or jnp.concatenate."
        )
    return jnp.asarray(result)
