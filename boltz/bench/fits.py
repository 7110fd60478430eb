"""Whole fits: the seconds from starting a command to having a model of a stated quality.

Each runs as a process of its own, with no compiled code to start from. boltz's time includes a
validation likelihood, dreams and a report, and it holds rows out. plmc's model is judged by the
same code as boltz's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import boltz
from boltz.bench import cases, machine, plmc
from boltz.data import named
from boltz.data.alignments import PROTEIN
from boltz.interop import proteins
from boltz.interop.mutants import mutants_of

_FOCUS, _ASSAY = "BLAT_ECOLX", "2500"
_LACTAMASE = "BLAT_ECOLX.a2m.gz", "BLAT_ECOLX_Ranganathan2015.csv"
_SITES, _ROWS = 1000, 20_000  # of the planted family
_ITERATIONS = (25, 50, 100)  # of plmc, which does not stop by itself

# A child's peak memory would count that of this process, so a small one stands between them.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
peak /= 1e6 if sys.platform == "darwin" else 1e6 / 1024
print(json.dumps({"seconds": time.perf_counter() - start, "peak_memory_mb": peak}))
sys.exit(status)
"""


class Fit(NamedTuple):
    description: str
    config: str
    files: tuple[str, ...]  # in BOLTZ_DATA: the rows, and what judges a model of them
    measure: str
    goal: float
    quality: Callable[..., float]  # of a model, and those files
    plmc_flags: tuple[str, ...] = ()  # as its authors advise for such an alignment


def _correlation(model: Any, alignment: Path, assay: Path) -> float:
    table = mutants_of(assay)
    scan = proteins.mutations(model, proteins.focus(model, alignment, _FOCUS), table)
    return proteins.spearman(scan, table.numbers(_ASSAY)).value


def _contacts(model: Any, _: Path, distances: Path) -> float:
    return proteins.precision(proteins.contacts(model), distances).within


def _planted_share(model: Any, _: Path, edges: Path) -> float:
    apart = {(i, j) for i, j in np.loadtxt(edges, int).tolist() if j - i >= proteins.SEPARATION}
    found = proteins.contacts(model, min_separation=proteins.SEPARATION)
    best = zip(found.i[: len(apart)].tolist(), found.j[: len(apart)].tolist(), strict=True)
    return len(apart.intersection(best)) / len(apart)


def _likelihood(model: Any, _: Path) -> float:
    rows = boltz.load_data("binarized_mnist").test
    return boltz.log_likelihood(model, rows, jax.random.key(0)).lower


FITS = {
    "mutations": Fit(
        "A Potts model of β-lactamase",
        config="potts",
        files=_LACTAMASE,
        measure="Spearman's ρ",
        goal=0.695,
        quality=_correlation,
        plmc_flags=("-le", "50.4", "-lh", "0.01", "-g", "-f", _FOCUS),
    ),
    "contacts": Fit(
        "A Potts model of PF00014",
        config="potts",
        files=(cases.PROTEIN_FAMILY, "PF00014_struct.dat"),
        measure="contacts among the best 53 pairs",
        goal=51,
        quality=_contacts,
        plmc_flags=("-le", "10.4", "-lh", "0.01", "-g"),
    ),
    "protein": Fit(
        "RBMs of β-lactamase",
        config="protein",
        files=_LACTAMASE,
        measure="Spearman's ρ",
        goal=0.76,
        quality=_correlation,
    ),
    "planted": Fit(
        f"A Potts model of a planted tree: {_SITES:,} sites, {_ROWS:,} rows",
        config="potts",
        files=(),
        measure="share of its contacts",
        goal=0.9,
        quality=_planted_share,
    ),
    "mnist": Fit(
        "An RBM of 500 units on binarised MNIST",
        config="mnist_rbm",
        files=("binarized_mnist.npz",),
        measure="test log-likelihood, at the lower end of its interval",
        goal=-86.34,  # Salakhutdinov and Murray's (2008)
        quality=_likelihood,
    ),
}


def measure(name: str) -> dict[str, Any]:
    fit, results = FITS[name], {}
    report = {
        "name": name,
        "description": fit.description,
        "measure": fit.measure,
        "goal": fit.goal,
    }
    files: list[Any] = [named.find(file) for file in fit.files]
    if None in files:
        return report | {"left_out": f"BOLTZ_DATA has no {fit.files[files.index(None)]}"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = files or plant(folder, _SITES, _ROWS)
        data = "binarized_mnist" if name == "mnist" else files[0]
        flags = f"--config={fit.config}", f"--data={data}", f"--workdir={folder / 'run'}"
        cost = _cost([sys.executable, "-m", "boltz", "train", *flags], folder)
        ours = boltz.load(folder / "run")
        results["boltz"] = cost | {"quality": fit.quality(ours, *files)}
        for count in _ITERATIONS if fit.plmc_flags and shutil.which("plmc") else ():
            sizes = "-m", str(count), "-n", str(machine.num_cores())
            cost = _cost(plmc.command(files[0], folder, *fit.plmc_flags, *sizes), folder)
            quality = fit.quality(plmc.model(folder, ours.schema), *files)
            results[f"plmc, {count} iterations"] = cost | {"quality": quality}
    for result in results.values():
        result["reached"] = bool(result["quality"] >= fit.goal)
        result["time_over_boltz"] = result["seconds"] / results["boltz"]["seconds"]
    absent = ["plmc"] if fit.plmc_flags and len(results) == 1 else []
    return report | {"contenders": results, "absent": absent}


def _cost(command: Sequence[str], folder: Path) -> dict[str, Any]:
    """Its seconds and its peak memory, with an empty cache in `folder`."""
    environment = os.environ | {"BOLTZ_CACHE": str(folder / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *command], capture_output=True, text=True, env=environment
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return dict(json.loads(done.stdout))


def plant(folder: Path, num_sites: int, num_rows: int) -> list[Path]:
    """Writes exact samples of a Potts model on a random tree, and its edges, counted from 1."""
    random, states = np.random.default_rng(0), len(PROTEIN)
    codes, edges = np.zeros((num_rows, num_sites), np.int8), []
    for site in range(num_sites):
        parent = int(random.integers(site)) if site else 0
        fields = 1.5 * random.normal(size=states) + random.normal(size=(states, states))
        noise = random.gumbel(size=(num_rows, states))
        codes[:, site] = (fields[codes[:, parent]] + noise).argmax(1)
        edges.append((parent + 1, site + 1))
    letters = np.frombuffer(PROTEIN.encode(), np.uint8)[codes]
    paths = [folder / "planted.fasta", folder / "edges.txt"]
    paths[0].write_bytes(b"".join(b">s%d\n%s\n" % (i, x.tobytes()) for i, x in enumerate(letters)))
    np.savetxt(paths[1], edges[1:], "%d")
    return paths
