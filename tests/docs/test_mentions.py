"""Files and names that the prose mentions must exist, so that a move cannot leave it stale."""

import re
from functools import cache
from operator import attrgetter

import pytest

import quincunx as qx
from tests.docs.pages import MANUAL, ROOT, name_of, tokens


def code_spans(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    return [part.content for part in parts if part.type == "code_inline"]


@cache
def paths():
    folders = "src", "tests", "benchmarks", "examples", "tools"
    found = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return "".join(f"/{name_of(path)}\n" for path in found)


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_files_and_folders_exist(page):
    mentioned = [span for span in code_spans(page) if re.fullmatch(r"\w[\w/]*(\.py|/)", span)]
    assert [path for path in mentioned if f"/{path}" not in paths()] == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_public_names_exist(page):
    for name in re.findall(r"\bqx\.(\w+(?:\.\w+)*)", " ".join(code_spans(page))):
        attrgetter(name)(qx)
