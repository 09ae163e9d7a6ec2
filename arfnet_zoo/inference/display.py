"""Results as HTML for a notebook, in which every name stays text."""

from collections.abc import Iterable
from html import escape

from arfnet_zoo.system.terminal import printable

# Without these classes, Jupyter would typeset whatever lies between two dollar signs.
_NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'


def html_paragraphs(lines: Iterable[str]) -> str:
    return f"<div {_NO_MATHS}>{_each('p', lines)}</div>"


def html_table(headings: list[str], rows: Iterable[Iterable[object]], caption: str = "") -> str:
    head = f"{_each('caption', filter(None, [caption]))}<thead><tr>{_each('th', headings)}</tr>"
    body = "".join(f"<tr>{_each('td', row)}</tr>" for row in rows)
    return f"<table {_NO_MATHS}>{head}</thead><tbody>{body}</tbody></table>"


def _each(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(printable(str(value)))}</{tag}>" for value in values)
