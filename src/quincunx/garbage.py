"""Keeps Python's collector of cycles out of work that makes many objects and drops few.

Left alone, it looks through all of JAX every few traces, which takes as long as compiling a model.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FROZEN_BY_PYTHON = 1000  # Some versions start with a few hundred.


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
