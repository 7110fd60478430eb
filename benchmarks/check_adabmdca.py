"""Compares boltz with adabmDCA's own code: energies in both directions, contacts and weights.

    python benchmarks/check_adabmdca.py --model=runs/family --params=params.dat --data=family.fasta

`--model` is a boltz Potts model of the alignment, and `--params` a file that adabmDCA wrote for it.
It needs the extra `bench`, and prints the largest differences as JSON.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from adabmDCA.dca import get_contact_map
from adabmDCA.fasta import compute_weights
from adabmDCA.io import load_params
from adabmDCA.statmech import compute_energy

import boltz
from boltz.interop import adabmdca, proteins


def differences(model: Any, path: Path, rows: np.ndarray) -> dict[str, float]:
    """Between `model` and the file as adabmDCA reads it, both in float64."""
    letters = model.schema.alphabet
    params = load_params(str(path), letters, torch.device("cpu"), torch.float64)
    energies = compute_energy(torch.from_numpy(np.eye(len(letters))[rows]), params).numpy()
    contacts = get_contact_map(params, letters) - proteins.contact_scores(model)
    return {
        "largest_energy": np.abs(energies).max(),
        "energies": np.abs(energies + boltz.score(model, rows)).max(),
        "contact_scores": np.abs(contacts).max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "params", "data"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    given = parser.parse_args()
    model = boltz.load(given.model)
    data = boltz.load_data(given.data, like=model, split="none", reweight=0.8)
    rows = data.train[~np.isnan(data.train).any(1)].astype(int)
    with tempfile.TemporaryDirectory() as folder:
        adabmdca.write(model, path := Path(folder, "params.dat"))
        written = differences(model, path, rows)
    weights = compute_weights(np.nan_to_num(data.train, nan=-1), 0.8, dtype=torch.float64).numpy()
    found = {
        "sequences": len(rows),
        "written_by_boltz": written,
        "written_by_adabmdca": differences(adabmdca.read(given.params), given.params, rows),
        "effective_sequences": data.weights["train"].sum(),
        "weights": np.abs(weights - data.weights["train"]).max(),
    }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
