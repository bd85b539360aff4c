"""A Ctrl-C that is not lost, wherever it lands."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def remembering_ctrl_c() -> Iterator[Callable[[], None]]:
    """Yield a function that raises `KeyboardInterrupt` again if Ctrl-C has been pressed.

    Python drops an exception that is raised in a finaliser, as h5py and JAX have many of. One that
    is raised in a model's callback comes out of XLA as another error.
    """
    usual, was_pressed = signal.getsignal(signal.SIGINT), False

    def remind() -> None:
        if was_pressed:
            raise KeyboardInterrupt from None

    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield remind  # No Ctrl-C is raised here.
        return

    def remember(*arguments: Any) -> None:
        nonlocal was_pressed
        try:
            usual(*arguments)
        except KeyboardInterrupt:
            was_pressed = True
            raise

    signal.signal(signal.SIGINT, remember)
    try:
        yield remind
    except Exception:
        remind()
        raise
    finally:
        signal.signal(signal.SIGINT, usual)
