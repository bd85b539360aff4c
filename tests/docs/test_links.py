import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import MANUAL, ROOT, name_of, tokens


def links(page):
    """Each relative link's file and anchor."""
    for token in tokens(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                url = urlsplit(child.attrGet("href") or child.attrGet("src"))
                if not url.scheme:
                    target = (page.parent / unquote(url.path)).resolve() if url.path else page
                    yield target, unquote(url.fragment)


@cache
def anchors(page):
    """GitHub drops a heading's punctuation, and numbers any repeats."""
    titles = Counter(
        re.sub(r"[^\w -]", "", "".join(part.content for part in title.children))
        .lower()
        .replace(" ", "-")
        for token, title in pairwise(tokens(page))
        if token.type == "heading_open"
    )
    return {*titles, *(f"{title}-{n}" for title, count in titles.items() for n in range(1, count))}


@pytest.mark.parametrize(
    "page", [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {index, ROOT / "README.md", *(target for target, _ in links(index))}
    assert [name_of(page) for page in MANUAL if page not in listed] == []
