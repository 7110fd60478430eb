"""Measures the peak memory of commands on a large table, and how the time to read it grows.

python benchmarks/large_data.py [--rows=5000000] [--samples=10000000] [--formats=uint8,float32,csv]

It prints JSON. Its files go in a temporary folder, and take up to 4 GB, or 12 GB with --use.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

COLUMNS, PROTOTYPES, NOISE, BLOCK = 100, 10, 0.1, 50_000
SUFFIXES = {
    "uint8": ".npy",
    "float32": ".npy",
    "int64": ".npy",
    "memmap": ".npy",  # of float32, which Python opens and gives to `fit`
    "npz": ".npz",  # of float32, compressed
    "csv": ".csv",
}

# Rows that stay on disk are not read until they are used, so the clock covers a pass over them.
READ = """
import sys, time
from boltz.data import load, stored
start = time.perf_counter()
for chunk in stored.chunks(load.load_data(sys.argv[1]).train):
    chunk.max()
print(time.perf_counter() - start)
"""
FIT = """
import sys, boltz, numpy
from flax import nnx
rows = numpy.load(sys.argv[1], mmap_mode="r")
boltz.fit(boltz.RBM(100, 100, rngs=nnx.Rngs(0)), rows, workdir=sys.argv[2], steps=10_000)
"""


def blocks(count: int) -> Iterator[np.ndarray]:
    """Noisy copies of a few rows, so that there is something to learn."""
    random = np.random.default_rng(0)
    prototypes = random.random((PROTOTYPES, COLUMNS)) < 0.5
    for start in range(0, count, BLOCK):
        chosen = prototypes[random.integers(PROTOTYPES, size=min(BLOCK, count - start))]
        yield chosen ^ (random.random(chosen.shape, np.float32) < NOISE)


def write_npy(file: IO[bytes], count: int, dtype: str) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (count, COLUMNS)}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks(count):
        file.write(block.astype(dtype).tobytes())


def write_csv(file: IO[bytes], count: int) -> None:
    file.write(",".join(f"bit{i}" for i in range(COLUMNS)).encode() + b"\n")
    for block in blocks(count):
        text = np.full((len(block), 2 * COLUMNS), ord(","), np.uint8)
        text[:, ::2], text[:, -1] = block + np.uint8(ord("0")), ord("\n")
        file.write(text.tobytes())


def write(path: Path, kind: str, count: int) -> None:
    with path.open("wb") as file:
        if kind == "csv":
            write_csv(file, count)
        elif kind == "npz":
            with (
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                archive.open("rows.npy", "w", force_zip64=True) as member,
            ):
                write_npy(member, count, "float32")
        else:
            write_npy(file, count, "float32" if kind == "memmap" else kind)


def measured(*arguments: Any) -> tuple[dict[str, float], str]:
    """The time and peak resident memory of Python with these arguments, and what it printed."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(code, command)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    found = {"seconds": round(time.perf_counter() - start, 1), "peak_gb": round(peak / 1e9, 2)}
    print(found, file=sys.stderr)
    return found, printed


def command(name: str, **flags: Any) -> dict[str, float]:
    return measured("-m", "boltz", name, *(f"--{flag}={x}" for flag, x in flags.items()))[0]


def table(folder: Path, kind: str, count: int, *, use: bool) -> dict[str, Any]:
    """Reads a tenth of the rows and then all, and trains on them. `use` adds the other commands."""
    path, run, seconds = folder / f"rows{SUFFIXES[kind]}", folder / kind, []
    for rows in (count // 10, count):
        write(path, kind, rows)
        seconds.append(float(measured("-c", READ, path)[1]))
    tenth, whole, ratio = (round(x, 2) for x in (*seconds, seconds[1] / seconds[0]))
    found = {"read": {"tenth_seconds": tenth, "seconds": whole, "ratio": ratio}}
    if kind == "memmap":
        found = {"train": measured("-c", FIT, path, run)[0]}
    else:
        found["train"] = command("train", config="rbm", data=path, workdir=run)
    if use:
        for name in ("score", "features", "complete"):
            found[name] = command(name, model=run, data=path, output=folder / "output.npy")
            (folder / "output.npy").unlink()
        found["evaluate"] = command("evaluate", model=run, data=path)
    path.unlink()
    return found


def samples(model: Path, count: int, suffix: str) -> dict[str, float]:
    path = model.with_name(f"samples{suffix}")
    found = command("sample", model=model, num_samples=count, output=path)
    path.unlink()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--samples", type=int, default=10_000_000, help="0 for none")
    parser.add_argument("--formats", default="uint8,float32,csv", help=f"of {','.join(SUFFIXES)}")
    parser.add_argument(
        "--use", action="store_true", help="also score, features, complete, evaluate"
    )
    parser.add_argument("--scratch", help="where to make the temporary folder")
    options = parser.parse_args()
    kinds = options.formats.split(",")
    if not set(kinds) <= set(SUFFIXES):
        parser.error(f"the formats are {','.join(SUFFIXES)}")
    found = {"rows": options.rows, "columns": COLUMNS, "cores": os.cpu_count()}
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        found["tables"] = {x: table(folder, x, options.rows, use=options.use) for x in kinds}
        if options.samples:
            files = {x: samples(folder / kinds[0], options.samples, x) for x in (".npy", ".csv")}
            found["samples"] = {"count": options.samples, **files}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
