"""How the cost of boltz's update grows with the chains, and with the units."""

from typing import Any

import numpy as np

from boltz.bench import agreement, machine, timing, workloads
from boltz.bench.cases import Case
from boltz.bench.contender import gibbs

FACTORS = (0.25, 1, 3, 10)

_LONGEST_CALL = 2.0  # seconds; the largest models sweep fewer times to keep to it
_MOST_ROUNDS = 5


def check_fits(name: str, chains: int) -> None:
    workloads.check_fits(name, round(chains * max(FACTORS)))
    workloads.check_fits(name, chains, max(FACTORS))


def study(name: str, chains: int, num_sweeps: int, rounds: int) -> list[dict[str, Any]]:
    """One curve for the chains and one for the units.

    Real weights come in one size, so every point of the second curve has a stand-in.
    """
    make, usual = workloads.SWEEPS[name].case, workloads.num_chains(name, chains)
    curves = []
    for axis in ("chains", "units"):
        entries, descriptions = {}, {}
        for factor in FACTORS:
            case = make(round(usual * factor)) if axis == "chains" else make(usual, factor)
            entries[factor], descriptions[factor] = _entry(name, case, num_sweeps), case.description
        for _ in range(min(rounds, _MOST_ROUNDS)):
            for entry in entries.values():
                entry.time()
        points = [
            {"factor": factor, "description": descriptions[factor], **_summary(entry, entries[1])}
            for factor, entry in entries.items()
        ]
        curves.append({"name": name, "axis": axis, "points": points})
    return curves


def _entry(name: str, case: Case, num_sweeps: int) -> timing.Entry:
    # Settling the largest would take minutes. Every back end visits the sites in one order, so
    # one sweep can be compared with the reference kernels' from any start.
    ours = gibbs(case.model)
    found, expected = (
        agreement.outcome(case.model, case.states, contender.run(0, case.states, 1)[0])
        for contender in (ours, gibbs(case.model, "jax"))
    )
    agreement.require_no_fault("boltz", name, agreement.fault(found, expected))
    if not machine.on_cpu():  # where each number of sweeps is compiled
        ours.run(0, case.states, 2)
    one, two = (ours.run(0, case.states, count)[1] for count in (1, 2))
    each = max(two - one, two / num_sweeps)  # less what a call costs once
    return timing.Entry(ours, case.states, min(num_sweeps, max(2, int(_LONGEST_CALL / each))))


def _summary(entry: timing.Entry, usual: timing.Entry) -> dict[str, Any]:
    low, median, high = np.quantile(1e9 * entry.per_update(), [0.25, 0.5, 0.75]).tolist()
    return {
        "chains": len(entry.states),
        "units": entry.states.shape[1],
        "sweeps": entry.num_sweeps,
        "ns_per_update": median,
        "quartiles": [low, high],
        "over_usual": timing.ratio(entry, usual),
        "peak_memory_mb": entry.peak_megabytes(),
    }
