"""Run notebooks from the top, and store their outputs: python vignettes/refresh.py NOTEBOOK ..."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient


def executed(path):
    """The notebook with fresh outputs, less progress bars and compile notices."""
    notebook = nbformat.read(path, as_version=4)
    # With no directory of installed kernels to search, "python3" is the running interpreter.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent.parent), "MPLBACKEND": "inline"}
    client = NotebookClient(notebook, km=manager, timeout=600, record_timing=False, coalesce_streams=True)
    with tempfile.TemporaryDirectory() as folder:
        client.execute(cwd=folder, env=environment, cleanup_kc=True)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:]:
        nbformat.write(executed(name), name)
