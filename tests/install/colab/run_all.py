"""Colab's "Run all", for tests/install/check_colab. It leaves the environment with boltz installed.

python run_all.py NOTEBOOK [UPLOAD]

UPLOAD is the file that the user picks, if the notebook asks for one. The notebook is written to the
working directory, with its outputs.
"""

import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import nbformat
from nbclient import NotebookClient

# Colab's kernel has imported these before the first cell. Its own module gets a stand-in.
BEFORE = """
def start(path):
    import pathlib, shutil, sys, types
    import matplotlib.pyplot, numpy, pandas, PIL.Image, pyarrow, scipy

    def upload():
        assert path, "A stamped notebook asked for a file."
        print("Uploaded", copy := pathlib.Path(shutil.copy(path, ".")))
        return {{copy.name: copy.read_bytes()}}

    colab = sys.modules["google.colab"] = types.ModuleType("google.colab")
    colab.files = types.SimpleNamespace(upload=upload)
    colab.output = None  # JAX imports it wherever it finds google.colab

start({upload!r})
"""
AFTER = """
from boltz.core.native import library
assert library.load().vectors, library.load().obstacle
"""


def versions() -> dict[str, str]:
    return {each.name: each.version for each in metadata.distributions()}


def main(path: Path, upload: str = "") -> None:
    before, start = versions(), time.monotonic()
    if "boltz-dreams" in before:
        sys.exit("boltz is already installed, so the first cell would do nothing.")
    broken = subprocess.run([sys.executable, "-c", "import flax.nnx"], capture_output=True)
    notebook = nbformat.read(path, as_version=4)
    first, last = map(nbformat.v4.new_code_cell, (BEFORE.format(upload=upload), AFTER))
    notebook.cells = [first, *notebook.cells, last]
    NotebookClient(notebook, timeout=1800).execute()  # one kernel, and any error stops it
    nbformat.write(notebook, path.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text", "") for output in outputs)
    figures = sum("image/png" in output.get("data", ()) for output in outputs)
    after = versions()
    replaced = {name for name in before if before[name] != after.get(name)}
    faults = re.findall(r".*(?:Mixing|Runtime|User|Deprecation|Future)Warning.*", text)
    if wrongly := replaced - ({"flax"} if broken.returncode else set()):
        faults.append(f"It replaced the image's {', '.join(sorted(wrongly))}.")
    if not figures or (upload and "Uploaded" not in text):
        faults.append("It drew nothing, or did not ask for the file.")
    if faults:
        sys.exit("\n".join([f"{path.name}:", *faults]))
    added = ", ".join(sorted(after.keys() - before.keys()))
    seconds = time.monotonic() - start
    print(f"{path.name}, from {Path(upload).name or 'git'}: {figures} figures in {seconds:.0f} s.")
    print(f"  Added {added}. Replaced {', '.join(replaced) or 'nothing'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
