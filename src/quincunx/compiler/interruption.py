"""Stopping generated code that is under way, and raising in Python what stopped it.

A loop that may be long counts its work, and polls Python each time it has done `WORK_PER_POLL`.
Python runs its signal handlers then. If it says to stop, every generated function on the thread's
stack returns true at once, with its results unwritten.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller

POLL = "poll_python"  # The symbol by which generated code asks whether to stop.
WORK_PER_POLL = 2**29  # In arithmetic operations on one lane. About a tenth of a second.


class Watch:
    """Whether one thread's code should stop. Other threads may ask too."""

    error: BaseException | None = None
    is_abandoned: Callable[[], bool] | None = None

    def must_stop(self) -> bool:
        return self.error is not None or (self.is_abandoned is not None and self.is_abandoned())

    def fail(self, error: BaseException) -> None:
        """An error cannot unwind machine code, so the first is kept until that has returned."""
        if self.error is None:
            self.error = error

    def answers(self) -> Iterator[bool]:
        """A generator resumes inside its `try`, while a function would meet a signal before it."""
        while True:
            try:
                while True:
                    yield self.must_stop()
            except GeneratorExit:
                return
            except BaseException as error:
                self.fail(error)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.watch = Watch()
        self.poll = self.watch.answers().__next__
        self.poll()


thread = _Thread()

_POLL = ctypes.CFUNCTYPE(ctypes.c_bool)(partial(methodcaller("poll"), thread))
POLL_ADDRESS = ctypes.cast(_POLL, ctypes.c_void_p).value or 0


@contextmanager
def stopping_if(is_abandoned: Callable[[], bool]) -> Iterator[None]:
    """Signals reach only the main thread, so one that works for it needs to be told."""
    watch = thread.watch
    outer, watch.is_abandoned = watch.is_abandoned, is_abandoned
    try:
        yield
    finally:
        watch.is_abandoned = outer


def raise_pending_error(has_stopped: bool = False) -> None:
    """Raises what a signal handler or a callback raised, in the code that this thread just ran."""
    watch = thread.watch
    error, watch.error = watch.error, None
    if error is not None:
        raise error
    if has_stopped:
        raise KeyboardInterrupt
