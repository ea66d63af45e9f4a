"""Sections as HTML, for a notebook or a page. Every text passes through `_text`, so none of it is markup."""

import base64
from collections.abc import Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

import pandas as pd

from mixsift.report.document import Facts, Section, Table, flat
from mixsift.report.text import cell, is_numeric

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
"""The browser runs no script on the page and fetches nothing for it."""


class Picture(NamedTuple):
    caption: str
    svg: bytes


def _text(value: object, column: str = "") -> str:
    return escape(cell(value, column))


def _style(name: str) -> str:
    return f"<style>{resources.files(__package__).joinpath(name).read_text('utf-8')}</style>"


def fragment(sections: Sequence[Section]) -> str:
    """For a notebook. The classes keep MathJax from reading a `$` in a label as mathematics."""
    body = "".join(f"<h4>{_text(each.title)}</h4>{_parts(each)}" for each in sections)
    return f'{_style("tables.css")}<div class="mixsift tex2jax_ignore mathjax_ignore">{body}</div>'


def page(
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    pictures: Sequence[Picture],
    closing: Sequence[Section],
    code: str,
) -> str:
    """A whole document: `sections`, then the pictures, then `closing`, whose last section ends with `code`."""
    chapters = [(each.title, _parts(each)) for each in sections]
    chapters += [("Plots", "".join(map(_figure, pictures)))] * bool(pictures)
    chapters += [(each.title, _parts(each)) for each in closing]
    listing = "\n".join(map(_text, code.splitlines()))
    links = "".join(f'<a href="#part-{at}">{_text(name)}</a>' for at, (name, _) in enumerate(chapters))
    body = "\n".join(f'<h2 id="part-{at}">{_text(name)}</h2>{html}' for at, (name, html) in enumerate(chapters))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(title)}</title>
{_style("page.css")}{_style("tables.css")}
</head>
<body>
<main class="mixsift">
<h1>{_text(title)}</h1>
<p class="subtitle">{_text(subtitle)}</p>
<nav>{links}</nav>
{body}
<pre><code>{listing}</code></pre>
</main>
</body>
</html>
"""


def _parts(section: Section) -> str:
    return "\n".join(map(_part, section.parts))


def _part(part: str | Table | Facts) -> str:
    if isinstance(part, Table):
        return _table(flat(part.frame))
    if isinstance(part, Facts):
        return f"<dl>{''.join(f'<dt>{_text(name)}</dt><dd>{_text(value)}</dd>' for name, value in part.items)}</dl>"
    return f"<p>{_text(part)}</p>"


def _table(frame: pd.DataFrame) -> str:
    heads, columns = [], []
    for name, values in frame.items():
        texts = [_text(value, str(name)) for value in values.tolist()]
        kind = "number" if is_numeric(values) else "long" if max(map(len, texts), default=0) > 30 else "label"
        heads.append(f'<th scope="col" class="{kind}">{_text(name)}</th>')
        columns.append([f'<td class="{kind}">{text}</td>' for text in texts])
    rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    return f'<div class="scroll"><table><thead><tr>{"".join(heads)}</tr></thead><tbody>{rows}</tbody></table></div>'


def _figure(picture: Picture) -> str:
    source, caption = f"data:image/svg+xml;base64,{base64.b64encode(picture.svg).decode()}", _text(picture.caption)
    return f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
