"""Runs each page's Python blocks as one script, and each example, as a reader would.

A script gets a new process, with JAX's default settings, in an empty folder. A block that needs
other hardware or processes is only compiled, if `<!-- not run: REASON -->` comes just before it.
"""

import re
import subprocess
import sys

import pytest

from tests.docs.pages import MANUAL, ROOT, name_of, tokens

NOT_RUN = re.compile(r"<!-- not run: \S.*-->")


def script_of(page):
    """The blocks keep their line numbers, so a traceback points into the page."""
    script, before = "", ""
    for token in tokens(page):
        if token.type == "fence" and token.info.strip() in ("python", "py"):
            if NOT_RUN.match(before):
                compile(token.content, page.name, "exec")
            else:
                script += "\n" * (token.map[0] + 1 - script.count("\n")) + token.content
        before = token.content
    return script


def run(script, folder):
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, cwd=folder, timeout=900
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page in MANUAL if script_of(page)], ids=name_of)
def test_page(page, tmp_path):
    script = script_of(page)
    if "import pymc" in script:
        pytest.importorskip("pymc")  # .ci/run has it in its newest environment.
    # The prefix keeps a page from hiding the module that it is named after.
    path = tmp_path / f"page_{page.stem}.py"
    path.write_text(script, "utf-8")
    run(path, tmp_path)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=name_of)
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    run(example, tmp_path)


def test_a_wrong_block_fails_at_its_line(tmp_path):
    page, path = tmp_path / "page.md", tmp_path / "page.py"
    page.write_text(
        "```python\nx = 0\n```\n\n<!-- not run: it needs a GPU -->\n```python\nx = 1\n```\n\n"
        "- In a list:\n\n  ```python\n  1 / x\n  ```\n"
    )
    path.write_text(script_of(page))
    with pytest.raises(AssertionError, match=r"(?s)line 13.*ZeroDivisionError"):
        run(path, tmp_path)
