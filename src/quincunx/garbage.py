"""Tells Python's collector of cycles when to run.

Left alone, it looks through all of JAX every few traces, which takes as long as compiling a model.
And it counts objects, not bytes, so it lets old traces keep dozens of copies of a large data set.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FROZEN_BY_PYTHON = 1000  # Some versions start with a few hundred.
_BYTES_WORTH_A_FULL_COLLECTION = 2**24

_bytes_in_cycles = 0  # Since the last full collection here.


@contextmanager
def collection_paused(*, all_is_kept: bool = False) -> Iterator[None]:
    """If `all_is_kept`, as modules are, the collector is also spared a look at it afterwards."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if all_is_kept and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()  # Into the oldest generation.
        gc.enable()


def note_bytes_in_cycles(count: int) -> None:
    """Of arrays that only the collector can free, once they are no longer used."""
    global _bytes_in_cycles
    _bytes_in_cycles += count


def collect_earlier_work() -> None:
    """Frees what has died young, which is quick, and everything else if much memory is at stake."""
    global _bytes_in_cycles
    if not gc.isenabled():
        return
    if _bytes_in_cycles < _BYTES_WORTH_A_FULL_COLLECTION:
        gc.collect(1)
    else:
        _bytes_in_cycles = 0
        gc.collect()
