"""Running JAX functions of a problem: once on its data, or many times on a back end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from quincunx import checks
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import Backend
from quincunx.compiler.loops.machine import Effort, host
from quincunx.compiler.native import compile_jaxpr
from quincunx.compiler.xla.programs import on_device
from quincunx.dataflow import Graph, Replay, steps_behind
from quincunx.garbage import collection_paused
from quincunx.numpy_rules import IN_NUMPY, MOVES, apply_in_numpy

Program = Callable[..., Sequence[np.ndarray]]


@contextmanager
def tracing() -> Iterator[None]:
    """In float64, and with NaN for a failed check, since a trial point may be invalid."""
    with jax.enable_x64(True), checks.raising(False), collection_paused():
        yield


class Compiler:
    """Compiles natively until that fails, and then remembers why."""

    def __init__(self, backend: Backend, effort: Effort = Effort.LIGHT) -> None:
        self._may_fall_back, self._effort = backend == "auto", effort
        self.backend = "xla" if backend == "xla" else "native"
        self.fallback_reason: str | None = None

    def compile(self, function: Callable[..., Any], *examples: np.ndarray) -> Program:
        closed = guard_solvers(trace(function, *examples).jaxpr, raises=False)
        if self.backend == "native":
            try:
                return compile_jaxpr(closed, replace(host(), effort=self._effort))
            except UnsupportedError as error:
                if not self._may_fall_back:
                    error.add_note("Pass backend='auto' or backend='xla' to solve this on XLA.")
                    raise
                self.backend, self.fallback_reason = "xla", str(error)
        run = on_device(closed)

        def on_xla(*args: np.ndarray) -> list[np.ndarray]:
            with jax.enable_x64(True), checks.original_errors():
                return list(map(np.asarray, run(*args)))

        return on_xla


def computed(function: Callable[[], Any]) -> Sequence[np.ndarray]:
    """The leaves of a function of the data alone. Mere indexing is not worth compiling."""
    closed = jax.make_jaxpr(function)()
    results = Graph(closed.jaxpr, closed.consts).results
    if all(step.name in MOVES or step.name in IN_NUMPY for step in steps_behind(results)):
        return list(map(np.asarray, map(Replay({}, apply_in_numpy), results)))
    return Compiler("auto").compile(jaxpr_as_fun(closed))()
