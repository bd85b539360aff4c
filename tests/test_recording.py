"""Traces whose inputs are discovered as they run."""

import gc
import weakref

import numpy as np

from quincunx.recording import Recording, new_input


def test_a_recording_inside_another_has_its_own_sources():
    def outer():
        first = new_input("first", (), np.float64)
        inner = Recording(lambda: new_input("inner", (), np.float64))
        assert inner.sources == ["inner"]
        return first + new_input("second", (), np.float64)

    assert Recording(outer).sources == ["first", "second"]


def test_nothing_keeps_a_source_after_its_recording():
    def source():
        """It stands for one that leads to a data set."""

    Recording(lambda source=source: new_input(source, (), np.float64))
    reference = weakref.ref(source)
    del source
    gc.collect()
    assert reference() is None
