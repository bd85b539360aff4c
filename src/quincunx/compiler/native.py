"""From a JAX function to machine code that is bound to its data and can be called."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np

from quincunx.checks import ALARM
from quincunx.compiler import cache, storage
from quincunx.compiler.binary import Binary, build
from quincunx.compiler.graph import views
from quincunx.compiler.graph.inspect import show
from quincunx.compiler.graph.nodes import ARGUMENTS, DATA, Region
from quincunx.compiler.interruption import POLL, POLL_ADDRESS, raise_pending_error
from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.jaxpr.callbacks import ALARM_ADDRESS, Callback
from quincunx.compiler.jaxpr.importer import import_jaxpr, trace
from quincunx.compiler.loops import team
from quincunx.compiler.loops.machine import Function, Target, host
from quincunx.compiler.routines import routine_address
from quincunx.garbage import collection_paused
from quincunx.memory import require_memory

# Nodes are interned in one table, which two threads must not fill at once.
_compiling = threading.RLock()

_WORD = ctypes.sizeof(ctypes.c_size_t)
_AFTER_HEADERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))


class Executable:
    """Takes and returns flat sequences of arrays. Any number of threads may call it at once."""

    def __init__(
        self,
        binary: Binary,
        data: Sequence[np.ndarray] = (),
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.binary, self.data, self._callbacks = binary, data, callbacks
        _require_room(binary)
        self._may_raise = bool(callbacks) or not {ALARM, team.SHARE}.isdisjoint(binary.symbols)
        self._function = _load(binary.code, tuple(binary.symbols))
        sources = list(data)
        if binary.preparation is not None:
            sources += Executable(binary.preparation, data, callbacks)._private_results()
        self._slots = [
            layout.arrange(sources[source]) if layout else storage.by_rows(sources[source])
            for source, layout in binary.slots
        ]
        self._inputs = [(np.dtype(dtype), shape) for dtype, shape in binary.inputs]
        self._outputs = [(shape, np.dtype(dtype)) for dtype, shape in binary.outputs]
        self._table = struct.Struct(f"{len(binary.inputs) + len(binary.outputs)}P").pack
        self._idle: list[_Environment] = []

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if len(arrays) != len(self._inputs):
            raise ValueError(f"The code takes {len(self._inputs)} arrays, not {len(arrays)}.")
        inputs = []  # A small call is mostly this method, so it avoids even keyword arguments.
        for given, (dtype, shape) in zip(arrays, self._inputs):
            array = np.asarray(given, dtype, "C")
            if array.shape != shape:
                raise ValueError(f"The code was compiled for shape {shape}, not {array.shape}.")
            inputs.append(array if array.flags.aligned else array.copy())
        outputs = list(starmap(np.empty, self._outputs))
        environment = self._borrow()
        table = self._table(*map(_address, inputs + outputs))
        has_stopped = self._function.call(table, environment.address)
        self._idle.append(environment)
        if has_stopped or self._may_raise:
            raise_pending_error(has_stopped)
        return outputs

    def map(self, rows: np.ndarray) -> list[np.ndarray]:
        """The stacked results of calls on each row of the only argument, with less overhead."""
        ((dtype, shape),) = self._inputs
        stacks = [np.array(rows, dtype, order="C").reshape(len(rows), *shape)]
        stacks += [np.empty((len(rows), *shape), dtype) for shape, dtype in self._outputs]
        starts, strides = zip(*((_address(stack), stack[:1].nbytes) for stack in stacks))
        environment = self._borrow()
        for addresses in (np.outer(range(len(rows)), strides) + starts).tolist():
            if self._function.call(self._table(*addresses), environment.address):
                raise_pending_error(has_stopped=True)
        self._idle.append(environment)
        raise_pending_error()
        return stacks[1:]

    def call_at(self, addresses: np.ndarray) -> None:
        """An unchecked call, given where each input is and then where each output is to go."""
        environment = self._borrow()
        has_stopped = self._function.call(addresses.tobytes(), environment.address)
        self._idle.append(environment)
        raise_pending_error(has_stopped)  # Perhaps from a function that this one was linked to.

    def rebound(self, *first: np.ndarray) -> "Executable":
        """The same code, with these arrays as its first data."""
        return Executable(self.binary, [*first, *self.data[len(first) :]], self._callbacks)

    @contextmanager
    def linked(self, helpers: int = 0) -> Iterator[np.ndarray]:
        """What other generated code needs to call this, in one thread: see `foreign.call`.

        If it has big loops, then up to so many more threads help. The results are the same.
        """
        environment = self._borrow()
        with self._helping(environment, helpers):
            yield np.array([self._function.address, environment.address], np.uint64)
        self._idle.append(environment)

    @contextmanager
    def helped(self, helpers: int) -> Iterator[None]:
        """The same threads help with every call meanwhile, if those come one at a time."""
        self._idle.append(environment := self._borrow())  # So it is the next to be borrowed.
        with self._helping(environment, helpers):
            yield

    def _helping(self, environment: "_Environment", helpers: int) -> AbstractContextManager[None]:
        useful = min(helpers, self.binary.most_parts - 1)  # Any others would only spin.
        return team.helping(environment.board, useful) if useful else nullcontext()

    def _private_results(self) -> list[np.ndarray]:
        outputs, environment = list(starmap(storage.private, self._outputs)), self._borrow()
        table = self._table(*map(_address, outputs))
        raise_pending_error(self._function.call(table, environment.address))
        return outputs

    def _borrow(self) -> "_Environment":
        try:
            return self._idle.pop()
        except IndexError:
            return _Environment(self.binary.scratch_bytes, self._slots)


class _Environment:
    def __init__(self, scratch_bytes: int, slots: list[np.ndarray]) -> None:
        self._memory = storage.private((team.BOARD_BYTES + scratch_bytes,), np.uint8)
        self._memory[: team.BOARD_BYTES] = 0
        self.board = _address(self._memory)
        addresses = [self.board + team.BOARD_BYTES, self.board, *map(_address, slots)]
        self._table = np.array(addresses, np.uint64)
        self.address = _address(self._table)


@collection_paused()
def compile_function(function: Callable[..., Any], *examples: Any) -> Executable:
    """Traces a function of arrays shaped like `examples`. What it closes over becomes data."""
    return compile_jaxpr(trace(function, *examples).jaxpr, host())


def compile_jaxpr(closed: Any, target: Target, bound: int = 0) -> Executable:
    """The first `bound` arguments are data instead, which `rebound` sets."""
    return Executable(*unbound_code(closed, target, bound))


@collection_paused()
def unbound_code(
    closed: Any, target: Target, bound: int = 0
) -> tuple[Binary, list[np.ndarray], list[Callback]]:
    """What makes an `Executable`. The first `bound` of the data are zeros, to be replaced."""
    with _compiling:
        program = import_jaxpr(closed, bound)
        region = Region(ARGUMENTS, tuple(program.arguments), tuple(program.results))
        data = [views.parameter(DATA, at, x.dtype, x.shape) for at, x in enumerate(program.data)]
        description = f"{len(data)} {len(region.parameters)}\n"
        description += show([*data, *region.parameters, *region.results])
        entry = cache.fetch(
            "graph", description, target, lambda: cache.Entry(build(region, data, target))
        )
    return entry.binary, program.data, program.callbacks


def calling_python(
    function: Callable[[np.ndarray], Sequence[Any]], example: np.ndarray, like: Sequence[np.ndarray]
) -> Executable:
    """A Python function, for other code to link to."""
    callback = Callback(function, [example])

    def call(link: Any, argument: Any) -> Any:
        return foreign.call(None, link, argument, *map(foreign.Overwritten, like))

    binary, data, _ = unbound_code(trace(call, callback.link, example).jaxpr, host(), bound=1)
    return Executable(binary, [callback.link, *data[1:]], [callback])


def cached(name: str, make: Callable[[], Executable]) -> Executable:
    """One of the package's own programs, without tracing it again. Its data is stored too."""

    def entry() -> cache.Entry:
        executable = make()
        return cache.Entry(executable.binary, executable.data)

    with _compiling:
        return Executable(*cache.fetch("builtin", name, host(), entry))


def _require_room(binary: Binary) -> None:
    """The system would promise the memory, and end the process once that was used."""
    results = sum(math.prod(shape) * np.dtype(dtype).itemsize for dtype, shape in binary.outputs)
    require_memory(
        binary.scratch_bytes + results,
        "The arrays of one evaluation",
        "Look for shapes that broadcast against each other by mistake, or for a very long scan, "
        "whose gradient keeps every step.",
    )


@lru_cache(maxsize=256)
def _load(code: bytes, symbols: tuple[str, ...]) -> Function:
    return Function(code, {symbol: _address_of(symbol) for symbol in symbols})


def _address_of(symbol: str) -> int:
    if symbol == ALARM:
        return ALARM_ADDRESS
    if symbol == POLL:
        return POLL_ADDRESS
    return team.share_address() if symbol == team.SHARE else routine_address(symbol)


def _address(array: np.ndarray) -> int:
    """`array.ctypes.data`, ten times sooner: NumPy's ABI puts it right after the object header."""
    return _AFTER_HEADERS[id(array) // _WORD]  # type: ignore[no-any-return]
