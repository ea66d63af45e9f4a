"""Sections as HTML, for a notebook or a page. Every text passes through `_text`, so none of it is markup."""

import base64
from collections.abc import Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

from mixsift.report.cells import Printed, cell, printed
from mixsift.report.document import Facts, Section, Table
from mixsift.report.headings import with_headings

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
"""The browser runs no script on the page and fetches nothing for it."""
_WIDE_COLUMNS = 9


class Picture(NamedTuple):
    caption: str
    svg: bytes


class Chapter(NamedTuple):
    """One without a title continues the one before."""

    title: str
    html: str


def _text(value: object) -> str:
    return escape(cell(value))


def _style(name: str) -> str:
    return f"<style>{resources.files(__package__).joinpath(name).read_text('utf-8')}</style>"


def fragment(sections: Sequence[Section]) -> str:
    """For a notebook. The classes keep MathJax from reading a `$` in a label as mathematics."""
    body = "".join(f"<h4>{_text(each.title)}</h4>{_parts(each)}" for each in sections)
    return f'{_style("tables.css")}<div class="mixsift tex2jax_ignore mathjax_ignore">{body}</div>'


def chapters(sections: Sequence[Section]) -> list[Chapter]:
    return [Chapter(each.title, _parts(each)) for each in sections]


def gallery(title: str, pictures: Sequence[Picture]) -> list[Chapter]:
    return [Chapter(title, "".join(map(_figure, pictures)))] if pictures else []


def page(title: str, subtitle: str, contents: Sequence[Chapter], code: str) -> str:
    """A report, with links to its chapters, of which the last ends with `code`."""
    listing = "\n".join(map(_text, code.splitlines()))
    links = "".join(f'<a href="#part-{at}">{_text(each.title)}</a>' for at, each in enumerate(contents) if each.title)
    head = f'<h1>{_text(title)}</h1>\n<p class="subtitle">{_text(subtitle)}</p>\n<nav>{links}</nav>'
    return document(title, contents, head, f"<pre><code>{listing}</code></pre>")


def document(title: str, contents: Sequence[Chapter], head: str = "", foot: str = "") -> str:
    """A whole page. `head` and `foot` are HTML."""
    body = "\n".join(
        f'<h2 id="part-{at}">{_text(name)}</h2>{html}' if name else html for at, (name, html) in enumerate(contents)
    )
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
{head}
{body}
{foot}
</main>
</body>
</html>
"""


def _parts(section: Section) -> str:
    return "\n".join(map(_part, section.parts))


def _part(part: str | Table | Facts) -> str:
    if isinstance(part, Table):
        return _table(printed(part))
    if isinstance(part, Facts):
        return f"<dl>{''.join(f'<dt>{_text(name)}</dt><dd>{_text(value)}</dd>' for name, value in part.items)}</dl>"
    return f"<p>{_text(with_headings(part))}</p>"


def _table(table: Printed) -> str:
    longest = [max((len(row[at]) for row in table.rows), default=0) for at in range(len(table.headings))]
    kinds = [
        "number" if is_number else "long" if length > 30 else "label"
        for is_number, length in zip(table.numeric, longest, strict=True)
    ]

    def cells(tag: str, texts: Sequence[str], more: str = "") -> str:
        return "".join(
            f'<{tag}{more} class="{kind}">{escape(text)}</{tag}>' for kind, text in zip(kinds, texts, strict=True)
        )

    head = cells("th", table.headings, ' scope="col"')
    rows = "\n".join(
        f"<tr>{cells('th' if at in table.subheadings else 'td', row)}</tr>" for at, row in enumerate(table.rows)
    )
    classes = " ".join(["scroll", *["laid-out"] * bool(table.subheadings), *["wide"] * (len(kinds) > _WIDE_COLUMNS)])
    return f'<div class="{classes}"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>'


def _figure(picture: Picture) -> str:
    source, caption = f"data:image/svg+xml;base64,{base64.b64encode(picture.svg).decode()}", _text(picture.caption)
    return f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
