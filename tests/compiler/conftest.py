import pytest

from quincunx.compiler import binary
from quincunx.compiler.graph import inspect as graph
from quincunx.compiler.loops import inspect as loops


@pytest.fixture(autouse=True)
def verified(monkeypatch):
    """Both verifiers check every program that these tests compile."""
    lower = binary.lower

    def checked(region, vector_bytes):
        graph.verify(region.results)
        memory, symbols = lower(region, vector_bytes)
        loops.verify(memory.builder)
        return memory, symbols

    monkeypatch.setattr(binary, "lower", checked)
