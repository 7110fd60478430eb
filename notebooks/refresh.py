#!/usr/bin/env python3
"""Runs notebooks at their default sizes, and stores their outputs for GitHub to show.

    python notebooks/refresh.py                            # all four
    python notebooks/refresh.py notebooks/1_dreams.ipynb

It needs boltz with its `dev` extra. A notebook that fails is left as it was. A warning is stored,
and the tests refuse it. The text describes the stored results, so read it again afterwards.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def is_progress(output: nbformat.NotebookNode) -> bool:
    """A bar is a widget if ipywidgets is installed, and otherwise goes to standard error."""
    if output.get("name") == "stderr":
        return not re.search(r"(?<!Tqdm)Warning", output.text)  # tqdm's only asks for ipywidgets
    return "application/vnd.jupyter.widget-view+json" in output.get("data", ())


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()  # the kernel would add its own versions
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    with tempfile.TemporaryDirectory() as folder:  # for the files that it writes
        client.execute(cwd=folder)
    notebook.metadata = metadata

    install, *cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    install.outputs, install.execution_count = [], None  # it describes this machine
    for cell in cells:
        cell.outputs = [output for output in cell.outputs if not is_progress(output)]
    nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("notebooks", nargs="*", type=Path)
    for name in ("BOLTZ_QUICK", "MPLBACKEND"):  # they would shrink the runs, and hide the figures
        os.environ.pop(name, None)
    for path in parser.parse_args().notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(path)
        print(f"Refreshed {path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
