"""Rounded tables for a manuscript, as Word, LaTeX, Markdown and HTML. In each, a label is text and never markup."""

import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from mixsift import limits
from mixsift.errors import MixsiftError
from mixsift.report import html
from mixsift.report.cells import Printed, cell, printed
from mixsift.report.document import Section, Table

_LINE_CHARACTERS = 95
"""About what fits across an upright page in small type."""
_PAGE_ROWS = 42
_LABEL_CHARACTERS = 40
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", "∞": r"$\infty$", "�": "?"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].title().replace('Lamda', 'Lambda')}$"
        for letter in "ΓΔΘΛΞΠΣΦΨΩ"
    },
}


def _tables(section: Section) -> list[Printed]:
    return [printed(part) for part in section.parts if isinstance(part, Table)]


def _notes(section: Section) -> str:
    return " ".join(cell(part) for part in section.parts if isinstance(part, str))


def _widths(table: Printed) -> list[int]:
    """The characters that each column needs, if long labels and headings wrap."""
    columns = zip(table.headings, zip(*table.rows, strict=True), strict=False)
    return [min(max(map(len, [*heading.split(), *own])), _LABEL_CHARACTERS) + 3 for heading, own in columns]


def word(sections: Sequence[Section]) -> bytes:
    from docx import Document
    from docx.enum.section import WD_ORIENT
    from docx.shared import Inches, Pt

    if sum(part.frame.size for each in sections for part in each.parts if isinstance(part, Table)) > limits.WORD_CELLS:
        raise MixsiftError(
            f"A Word file takes at most {limits.WORD_CELLS:,} cells. Export to .xlsx, or name one table."
        )
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    document.styles["Normal"].paragraph_format.space_after = Pt(0)
    document.styles["Normal"].font.size, document.styles["Normal"].font.name = Pt(9), "Times New Roman"
    page, tables = document.sections[0], [_tables(each) for each in sections]
    page.left_margin = page.right_margin = Inches(1)
    inches = 6.5
    if any(sum(_widths(table)) > _LINE_CHARACTERS for own in tables for table in own):
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
        inches = 9
    for section, own in zip(sections, tables, strict=True):
        title = document.add_paragraph()
        title.add_run(cell(section.title)).bold = True
        title.paragraph_format.keep_with_next, title.paragraph_format.space_after = True, Pt(4)
        for table in own:
            _word_table(document, table, inches)
        note = document.add_paragraph(_notes(section)).paragraph_format
        note.space_before, note.space_after = Pt(4), Pt(14)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def _word_table(document: Any, table: Printed, inches: float) -> None:
    """A journal's three rules: above and below the headings, which repeat on each page, and at the foot."""
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches

    made, widths = document.add_table(0, len(table.headings)), _widths(table)
    made.autofit = False
    for column, width in zip(made.columns, widths, strict=False):
        column.width = Inches(width * min(inches / sum(widths), 0.085))
    for at, texts in enumerate([table.headings, *table.rows], -1):
        row = made.add_row()
        rules = ["top", "bottom"] if at < 0 else ["bottom"] if at == len(table.rows) - 1 else []
        if at < 0:
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        for box, text, is_number in zip(row.cells, texts, table.numeric, strict=True):
            paragraph = box.paragraphs[0]
            run = paragraph.add_run(text)
            if at < 0 or at in table.subheadings:
                run.bold = paragraph.paragraph_format.keep_with_next = True
            if is_number:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if rules:
                borders = OxmlElement("w:tcBorders")
                borders.extend(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}) for side in rules)
                box._tc.get_or_add_tcPr().append(borders)


def _tabulated(table: Printed, form: str, escaped: Callable[[str], str], bold: str) -> str:
    from tabulate import tabulate

    rows = [
        [bold % escaped(text) if text and at in table.subheadings else escaped(text) for text in row]
        for at, row in enumerate(table.rows)
    ]
    sides = ["right" if each else "left" for each in table.numeric] if rows else None
    return tabulate(rows, list(map(escaped, table.headings)), form, colalign=sides, disable_numparse=True)


def _for_latex(text: str) -> str:
    signed = re.sub(r"(?<![\w)-])-(?=\d)", "−", text)
    return re.sub("-(?=-)", "-{}", signed.translate(str.maketrans(_LATEX)))


def latex(sections: Sequence[Section]) -> bytes:
    """Tables to `\\input`. One that is too long for a page continues, and one that is too wide is scaled down."""
    blocks = [r"% Needs \usepackage{booktabs, graphicx, longtable}"]
    for section in sections:
        caption, notes = rf"\caption{{{_for_latex(cell(section.title))}}}", _for_latex(_notes(section))
        notes = rf"\par\smallskip\noindent\parbox{{\linewidth}}{{\footnotesize {notes}}}"
        for table in _tables(section):
            _, _, headings, _, *rows, _, _ = _tabulated(table, "latex_raw", _for_latex, r"\textbf{%s}").split("\n")
            longest = [max(map(len, own)) for own in zip(table.headings, *table.rows, strict=True)]
            sides = "".join(
                "r" if is_number else r"p{0.35\linewidth}" if length > _LABEL_CHARACTERS else "l"
                for is_number, length in zip(table.numeric, longest, strict=True)
            )
            head, body = [r"\toprule", headings, r"\midrule"], [*rows, r"\bottomrule"]
            if len(rows) > _PAGE_ROWS:
                lines = [rf"{{\footnotesize\begin{{longtable}}{{{sides}}}", rf"{caption}\\", *head, r"\endfirsthead"]
                lines += [*head, r"\endhead", *body, r"\end{longtable}}", notes]
            else:
                lines = [r"\begin{table}[htbp]", r"\centering\small", caption, r"\smallskip"]
                lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
                lines += [rf"\begin{{tabular}}{{{sides}}}", *head, *body, r"\end{tabular}}", notes, r"\end{table}"]
            blocks.append("\n".join(lines))
    return ("\n\n".join(blocks) + "\n").encode(errors="replace")


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|<>&~$#^@]", r"\\\g<0>", text)


def markdown(sections: Sequence[Section]) -> bytes:
    blocks = []
    for section in sections:
        blocks.append(f"**{_for_markdown(cell(section.title).strip())}**")
        blocks += [_tabulated(table, "pipe", _for_markdown, "**%s**") for table in _tables(section)]
        blocks += [f"*Note.* {_for_markdown(notes)}"] if (notes := _notes(section)) else []
    return ("\n\n".join(blocks) + "\n").encode(errors="replace")


def web_page(sections: Sequence[Section]) -> bytes:
    return html.document(sections[0].title, html.chapters(sections)).encode(errors="replace")


WRITERS = {".docx": word, ".tex": latex, ".md": markdown, ".html": web_page}
