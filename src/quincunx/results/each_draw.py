"""A function of one draw, compiled to run over them all on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx import garbage
from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import Backend, check_backend, jit
from quincunx.compiler.loops.machine import host
from quincunx.compiler.native import Executable
from quincunx.density.outlines import Outline, compile_from
from quincunx.errors import warn_user
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.recording import Recording

Stacks = Sequence[NDArray[Any]]  # Each is contiguous, and has a row for each draw.

_ELEMENTS_PER_BLOCK = 2**16  # Enough to make a call from Python cheap beside its work.
_MOST_DRAWS_PER_BLOCK = 250
_ELEMENTS_PER_THREAD = 2**17  # Fewer take less time than starting it does.


class EachDraw:
    """`recording` takes one draw's arrays, and returns a list of results.

    The code runs on blocks of draws. Their size follows from the shapes of one draw, so the same
    code serves any number of draws and threads, and gives the same results.
    """

    def __init__(self, recording: Recording, backend: Backend) -> None:
        check_backend(backend)
        self._types: list[Any] = recording.types
        self._inputs = [variable.aval for variable in recording.jaxpr.invars]
        self._elements = sum(x.size for x in (*self._inputs, *self._types))
        fitting = _ELEMENTS_PER_BLOCK // max(self._elements, 1)
        self._block = min(max(fitting, 1), _MOST_DRAWS_PER_BLOCK)
        with jax.enable_x64(True), garbage.collection_paused():
            self._write = self._compile(recording, backend)

    def __call__(self, count: int, stacks: Stacks) -> list[NDArray[Any]]:
        """The results for so many draws."""
        stacks = [np.require(x, aval.dtype, "CA") for x, aval in zip(stacks, self._inputs)]
        results = [np.empty((count, *x.shape), x.dtype) for x in self._types]
        firsts = iter(range(0, count, self._block))

        def job() -> Iterator[None]:
            for first in firsts:
                rows = slice(first, first + self._block)
                self._fill([x[rows] for x in stacks], [x[rows] for x in results], count - first)
                yield

        useful = min(count * self._elements // _ELEMENTS_PER_THREAD, math.ceil(count / self._block))
        if results:
            threads = max(min(useful, len(usable_cores())), 1)
            run_in_turns([job() for _ in range(threads)], report=lambda: None)
        return results

    def _fill(self, inputs: Stacks, results: Stacks, count: int) -> None:
        if count >= self._block:
            self._write(inputs, results)
            return
        rows = np.arange(self._block) % count  # Real draws, since others might fail a check.
        whole = [np.empty((self._block, *x.shape[1:]), x.dtype) for x in results]
        self._write([x[rows] for x in inputs], whole)
        for result, values in zip(results, whole):
            result[...] = values[:count]

    def _compile(self, recording: Recording, backend: Backend) -> Callable[[Stacks, Stacks], None]:
        if backend != "xla":
            blocks = [jax.ShapeDtypeStruct((self._block, *x.shape), x.dtype) for x in self._inputs]
            try:
                return _in_place(compile_from(Outline(recording), _over_block, blocks, host()))
            except UnsupportedError as error:
                if backend == "native":
                    raise
                warn_user(UserWarning(f"Running on XLA, since {error}."))
        on_xla = jit(lambda *x: _over_block(Outline(recording).replay, *x), backend="xla")

        def write(inputs: Stacks, results: Stacks) -> None:
            with jax.enable_x64(True):
                for result, values in zip(results, on_xla(*inputs)):
                    result[...] = values

        return write


def bytes_of(types: Sequence[Any]) -> int:
    return sum(x.size * x.dtype.itemsize for x in types)


def _over_block(replay: Callable[..., list[Array]], *blocks: Array) -> list[Array]:
    # Not vmap, under which both branches of a cond would run.
    results: list[Array] = lax.map(lambda rows: replay(*rows), blocks)
    return results


def _in_place(executable: Executable) -> Callable[[Stacks, Stacks], None]:
    def write(inputs: Stacks, results: Stacks) -> None:
        executable.call_at(np.array([x.ctypes.data for x in (*inputs, *results)], np.uint64))

    return write
