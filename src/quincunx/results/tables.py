"""Cells laid out as text or as HTML. The first line is the header, and the first column names."""

from collections.abc import Sequence
from html import escape

Cells = Sequence[Sequence[str]]


def as_text(cells: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]).rstrip()
        for name, *values in cells
    )


def as_html(cells: Cells, before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
    """With paragraphs before and after the table."""
    header, *lines = cells
    body = "".join(
        f'<tr><th style="text-align: left">{escape(name)}</th>{_tagged("td", values)}</tr>'
        for name, *values in lines
    )
    table = f"<table><thead><tr>{_tagged('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    # The classes keep MathJax from reading labels with dollar signs as formulas.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}{_tagged('p', before)}{table}{_tagged('p', after)}</div>"


def _tagged(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
