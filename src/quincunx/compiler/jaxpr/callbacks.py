"""Calls from generated code to Python, which is how a failed check raises its error."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quincunx.checks import ALARM, Alarm, Report, investigate
from quincunx.compiler.graph import control
from quincunx.compiler.graph.nodes import Node
from quincunx.compiler.graph.operations import INDEX, convert, reduce
from quincunx.compiler.interruption import thread

_POINTERS = ctypes.POINTER(ctypes.c_void_p)
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_bool, _POINTERS, ctypes.c_void_p)


class Callback:
    """A Python function of arrays like `operands`. Code that holds its `link` needs it kept alive.

    Any arrays that it returns are written to the operands that follow those.
    """

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        types = [(x.dtype, x.shape, x.size * x.dtype.itemsize) for x in operands]

        def called(table: "ctypes._Pointer[ctypes.c_void_p]", _: int) -> bool:
            arrays = [
                np.frombuffer(ctypes.string_at(table[at] or 0, size), dtype).reshape(shape)
                for at, (dtype, shape, size) in enumerate(types)
            ]
            try:
                if thread.watch.error is None:
                    for at, result in enumerate(function(*arrays) or (), len(types)):
                        ctypes.memmove(table[at], result.tobytes(), result.nbytes)
            except BaseException as error:
                thread.watch.fail(error)
            return False  # The caller carries on.

        self._function = _SIGNATURE(called)
        self.link = np.array([ctypes.cast(self._function, ctypes.c_void_p).value, 0], np.uint64)


def investigator(report: Report, operands: Sequence[Node]) -> Callback:
    """A check's Python half."""

    def investigated(*arrays: np.ndarray) -> None:
        investigate(*arrays, report=report)

    return Callback(investigated, operands)


def _sound_alarm(_: int) -> None:
    thread.watch.fail(Alarm())


_ALARM = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_sound_alarm)
ALARM_ADDRESS = ctypes.cast(_ALARM, ctypes.c_void_p).value or 0


def investigation(level: int, link: Node | None, operands: list[Node]) -> Node:
    """The first operand, a check's flags, after calling `link` or the alarm if any flag is set."""

    def call(inside: list[Node]) -> list[Node]:
        if link is None:
            return control.call(ALARM, inside, (0,))
        return control.call(None, [link, *inside], (1,))

    suspects = operands[0]
    is_needed = convert(reduce("or", suspects, range(suspects.ndim)), INDEX)
    return control.switch(level, is_needed, [lambda inside: inside[:1], call], operands)[0]
