"""The vignettes run from top to bottom, and are stored with clean outputs."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "vignettes").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cell):
    """What a cell shows: "stdout", or the media types of its tables and figures."""
    return {kind for output in cell.outputs for kind in output.get("data") or [output.get("name")]} - {"stderr"}


@each_notebook
def test_notebook_runs_and_shows_what_is_stored(path, tmp_path):
    stored, fresh = (nbformat.read(path, as_version=4) for _ in range(2))
    # With no directory of installed kernels to search, "python3" is the running interpreter.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "inline"}
    NotebookClient(fresh, km=manager, timeout=600).execute(cwd=tmp_path, env=environment, cleanup_kc=True)
    assert [shown(cell) for cell in code_cells(fresh)] == [shown(cell) for cell in code_cells(stored)]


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
