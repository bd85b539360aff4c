from dataclasses import dataclass

import quincunx as qx
from tools import write_reference


def test_every_public_name_has_a_docstring():
    assert list(write_reference.undocumented()) == []


def test_a_dataclass_does_not_pass_on_its_default_docstring(monkeypatch):
    @dataclass
    class Bare:
        def method(self): ...

    monkeypatch.setattr(qx.handlers, "trace", Bare)
    assert {"qx.handlers.trace", "qx.handlers.trace.method"} <= {*write_reference.undocumented()}


def test_the_reference_is_current():
    is_current = write_reference.PAGE.read_text("utf-8") == write_reference.page()
    assert is_current, "Run: python tools/write_reference.py"
