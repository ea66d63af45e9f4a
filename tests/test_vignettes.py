"""The vignettes run from top to bottom, and are stored with clean outputs."""

import re
from pathlib import Path

import nbformat
import pytest

from vignettes.refresh import executed

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "vignettes").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cell):
    """What a cell shows: "stdout", or the media types of its tables and figures."""
    return {kind for output in cell.outputs for kind in output.get("data") or [output.get("name")]} - {"stderr"}


def decimals(cell):
    """The decimal numbers in a cell's text, each with the size of its last digit."""
    texts = (output.get("text", output.get("data", {}).get("text/plain", "")) for output in cell.outputs)
    found = re.findall(r"(-?\d+\.(\d+)(e[-+]\d+)?)\b(?!\.\d)", "\n".join(texts))
    return [(float(whole), float(f"1{exponent}") / 10 ** len(digits)) for whole, digits, exponent in found]


@pytest.mark.slow
@each_notebook
def test_notebook_runs_and_shows_what_is_stored(path):
    stored, fresh = code_cells(nbformat.read(path, as_version=4)), code_cells(executed(path))
    assert [shown(cell) for cell in fresh] == [shown(cell) for cell in stored]
    for old, new in zip(stored, fresh, strict=True):
        if "varies" not in old.metadata.get("tags", ()):
            expected = [pytest.approx(value, rel=2e-3, abs=max(1.5 * digit, 1e-5)) for value, digit in decimals(old)]
            assert [value for value, _ in decimals(new)] == expected, old.source


@each_notebook
def test_stored_outputs_come_from_one_clean_run(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells)
    outputs = [output for cell in cells for output in cell.outputs]
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    assert path.stat().st_size < 250_000


def test_index_lists_every_notebook():
    index = (ROOT / "vignettes" / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((\S+\.ipynb)\)", index) == [path.name for path in NOTEBOOKS] != []


@each_notebook
def test_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []
