"""Hides some cells of a table, and compares `boltz complete` with each column's commonest value.

    python benchmarks/fill_gaps.py penguins.csv

The table is trained on and completed as a German spreadsheet saves it, with a title and an ID. No
flag describes it, and every setting is the default.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HIDDEN = 0.1
SPREADSHEET = {"sep": ";", "decimal": ","}


def boltz(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "boltz", *arguments], check=True)


def main(source: str) -> None:
    truth = pd.read_csv(source).rename_axis("ID")
    hidden = truth.notna() & (np.random.default_rng(0).random(truth.shape) < HIDDEN)
    gappy = truth.mask(hidden)
    with tempfile.TemporaryDirectory() as folder:
        data, run, output = (Path(folder, name) for name in ("in.csv", "run", "out.csv"))
        text = gappy.to_csv(**SPREADSHEET, float_format="%g", lineterminator="\r\n")
        data.write_bytes(f"Field notes\r\n\r\n{text}".encode("utf-8-sig"))
        boltz("train", f"--data={data}", f"--workdir={run}")
        boltz("complete", f"--data={data}", f"--model={run}", f"--output={output}")
        filled = pd.read_csv(output, **SPREADSHEET, index_col="ID")
    kept = (gappy.isna() | (filled == gappy)).all(axis=None)
    print(f"\nKnown cells unchanged: {kept}. Gaps left: {filled.isna().sum().sum()}.")
    for name in truth:
        wanted, guessed = truth[name][hidden[name]], filled[name][hidden[name]]
        if pd.api.types.is_numeric_dtype(wanted):
            guesses = (guessed, gappy[name].mode()[0], gappy[name].mean())
            errors = [np.sqrt(((wanted - guess) ** 2).mean()) for guess in guesses]
            result = "RMS error {:.3g}; commonest value {:.3g}, mean {:.3g}".format(*errors)
        else:
            right = [(wanted == guess).sum() for guess in (guessed, gappy[name].mode()[0])]
            result = "{} right; commonest value {}".format(*right)
        print(f"{name}, {len(wanted)} cells: {result}")


if __name__ == "__main__":
    main(sys.argv[1])
