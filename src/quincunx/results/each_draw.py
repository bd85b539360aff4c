"""A function of one draw, compiled to run over them all on threads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxprs_in_params
from numpy.typing import NDArray

from quincunx import checks, garbage
from quincunx.compiler import panels
from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import Backend, check_backend, jit
from quincunx.compiler.loops.machine import Effort, host
from quincunx.compiler.native import Executable
from quincunx.compiler.xla.batching import suits_vmap
from quincunx.compiler.xla.programs import default_device
from quincunx.density.outlines import Outline, compile_from
from quincunx.errors import warn_user
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.recording import Recording
from quincunx.results.products import wide_products, with_products_first

Stacks = Sequence[NDArray[Any]]  # Each has a row for each draw.
# From the number of blocks, the inputs and the results, to a function that fills the nth block.
_Writer = Callable[[int, Stacks, Stacks], Callable[[int], None]]

_BLOCKS = (1000, 500, 250, 100, 50, 25, 10, 5, 2)  # Sizes that divide the usual numbers of draws.
_BLOCKS_OF_PRODUCTS = (50, 25, 10, 5)  # Multiples of a tile.
_WORK_PER_BLOCK = 2**20  # Enough to make a call from Python cheap beside it.
_WORK_PER_THREAD = 2**21  # Less takes less time than starting one does.
_WORK_SIDE_BY_SIDE = 2**26  # Of a block on a GPU, which may hold it all at once.
_STEPS_OF_A_WHILE = 10  # A guess.
_COSTS = dict.fromkeys(ELEMENTARY, 15) | {"random_bits": 30}  # For each element, in additions.


class EachDraw:
    """`recording` takes one draw's arrays, and returns a list of results.

    The code runs on blocks of draws. Their size follows from the work in one draw, so the same
    code serves any number of draws and threads, and gives the same results.
    """

    def __init__(self, recording: Recording, backend: Backend) -> None:
        check_backend(backend)
        if not recording.jaxpr.invars:  # A block's loop needs something to run over.
            with jax.enable_x64(True):
                recording = Recording(partial(_ignoring_input, recording), np.False_)
        self._types: list[Any] = recording.types
        self._inputs = [variable.aval for variable in recording.jaxpr.invars]
        self._work = _work_in(recording.jaxpr) + sum(x.size for x in (*self._inputs, *self._types))
        self._products = wide_products(recording) if backend != "xla" else []
        self._is_on_gpu = backend == "xla" and default_device().platform != "cpu"
        self._is_side_by_side = self._is_on_gpu and suits_vmap(recording.jaxpr)
        if self._products:  # Their results for a block may take as much memory as their data.
            room = max(sum(x.operands[0].aval.size for x in self._products), 2**16)
            most = room // sum(x.result.aval.size for x in self._products)
            self._block = next((size for size in _BLOCKS_OF_PRODUCTS if size <= most), 5)
        else:
            work = _WORK_SIDE_BY_SIDE if self._is_side_by_side else _WORK_PER_BLOCK
            most = work // max(self._work, 1)
            self._block = next((size for size in _BLOCKS if size <= most), 1)
        with jax.enable_x64(True), garbage.collection_paused():
            self._writer = self._compile(recording, backend)

    def __call__(self, count: int, stacks: Stacks) -> list[NDArray[Any]]:
        """The results for so many draws."""
        stacks = stacks or [np.zeros(count, bool)]
        stacks = [np.ascontiguousarray(x, aval.dtype) for x, aval in zip(stacks, self._inputs)]
        results = [np.empty((count, *x.shape), x.dtype) for x in self._types]
        blocks, rest = divmod(count, self._block)
        self._write(blocks, stacks, results)
        if rest:  # Padded with real draws, since others might fail a check.
            rows = count - rest + np.arange(self._block) % rest
            for result, last in zip(results, self(self._block, [x[rows] for x in stacks])):
                result[-rest:] = last[:rest]
        return results

    def _write(self, blocks: int, stacks: Stacks, results: Stacks) -> None:
        write, waiting = self._writer(blocks, stacks, results), iter(range(blocks))

        def job() -> Iterator[None]:
            yield from map(write, waiting)

        useful = min(blocks * self._block * self._work // _WORK_PER_THREAD, blocks)
        if useful > 1 and not self._is_on_gpu:
            run_in_turns([job() for _ in usable_cores()[:useful]], report=lambda: None)
        else:
            list(job())

    def _compile(self, recording: Recording, backend: Backend) -> _Writer:
        outline, size = Outline(recording), self._block
        if backend != "xla":
            blocks = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in self._inputs]
            function = with_products_first if self._products else _over_block
            links = [panels.kernel_link()] if self._products else []
            target, raises = replace(host(), effort=Effort.LIGHT), bool(checks.raising.value)
            try:
                code = compile_from(outline, function, links + blocks, target, raises=raises)
                return partial(_in_place, code, links, size)
            except UnsupportedError as error:
                if backend == "native":
                    raise
                warn_user(UserWarning(f"Running on XLA, since {error}."))
        replay = outline.replay
        whole = jax.vmap(replay) if self._is_side_by_side else partial(_over_block, replay)
        return partial(_copying, jit(whole, backend="xla"), size)


def _ignoring_input(recording: Recording, _: Array) -> Any:
    return recording.replay([])


def _work_in(jaxpr: Any) -> int:
    """Roughly how many simple operations it does."""
    work = 0
    for equation in jaxpr.eqns:
        size = max((x.aval.size for x in (*equation.invars, *equation.outvars)), default=0)
        work += size * _COSTS.get(equation.primitive.name, 1)
        steps = _STEPS_OF_A_WHILE if equation.primitive.name == "while" else 1
        for body in jaxprs_in_params(equation.params):
            work += equation.params.get("length", steps) * _work_in(body)
    return work


def _over_block(replay: Callable[..., list[Array]], *blocks: Array) -> list[Array]:
    if len(blocks[0]) == 1:  # A loop of one step would copy its results.
        return [x[None] for x in replay(*(x[0] for x in blocks))]
    # Not vmap, under which both branches of a cond would run.
    results: list[Array] = lax.map(lambda rows: replay(*rows), blocks)
    return results


def _in_place(
    code: Executable, shared: Stacks, size: int, blocks: int, stacks: Stacks, results: Stacks
) -> Callable[[int], None]:
    places = [(x.ctypes.data, 0) for x in shared]
    places += [(x.ctypes.data, size * x[:1].nbytes) for x in (*stacks, *results)]
    starts, strides = np.array(places, np.int64).T
    addresses = starts + strides * np.arange(blocks)[:, None]
    return lambda block: code.call_at(addresses[block])


def _copying(
    function: Callable[..., Stacks], size: int, _: int, stacks: Stacks, results: Stacks
) -> Callable[[int], None]:
    def write(block: int) -> None:
        rows = slice(block * size, (block + 1) * size)
        with jax.enable_x64(True):
            for result, values in zip(results, function(*(x[rows] for x in stacks))):
                result[rows] = values

    return write
