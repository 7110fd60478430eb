"""`boltz bench`, and its tables."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from typing import Any

from absl import flags

from boltz.bench import fits, machine, mixing, scaling, timing, workloads
from boltz.cli import command
from boltz.core import checks
from boltz.core.errors import InputError, aligned

_SLOW = ("mixing", *fits.FITS)

_log = logging.getLogger("boltz")


def _define_bench(values: flags.FlagValues) -> None:
    slow = f"Which to time. These take minutes each: {', '.join(_SLOW)}."
    flags.DEFINE_list("workloads", ",".join(workloads.RECIPES), slow, values)
    flags.DEFINE_boolean(
        "scaling", False, "Also time boltz at up to ten times the chains and the units.", values
    )
    chains = "Chains at once; a quarter of it on the lattice, and four times it for Potts."
    flags.DEFINE_integer("chains", 256, chains, 32, None, values)
    flags.DEFINE_integer("sweeps", 20, "Sweeps in each timed call.", 1, 10**6, values)
    flags.DEFINE_integer("rounds", 15, "How often each contender is timed.", 1, None, values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


@command(
    "boltz bench [--json] [--workloads=NAME,NAME] [--scaling] [--chains=N] [--rounds=N]",
    _define_bench,
    cached=False,
)
def bench(values: flags.FlagValues, _: list[str]) -> None:
    """Times sweeps, a training step and whole fits beside bare products and other libraries."""
    names = list(dict.fromkeys(values.workloads or [""]))
    for name in names:
        checks.one_of("--workloads", name, (*workloads.RECIPES, *_SLOW))
    timed = [name for name in names if name in workloads.RECIPES]
    for name in timed:
        workloads.check_fits(name, values.chains)
    checks.memory(f"{values.rounds:,} timings", 32 * values.rounds, "Lower --rounds.", on="host")
    scaled = [name for name in names if values.scaling and name in workloads.SWEEPS]
    if values.scaling and not scaled:
        raise InputError(f"--scaling is for sweeps. Add one of: {', '.join(workloads.SWEEPS)}.")
    for name in scaled:
        scaling.check_fits(name, values.chains)

    report: dict[str, Any] = {
        "machine": machine.describe(),
        **{name: values[name].value for name in ("chains", "sweeps", "rounds")},
        "method": timing.method(),
        "workloads": [],
        "scaling": [],
        "fits": [],
    }
    # What a peer prints must not end up in the JSON.
    with machine.compiling_afresh(), contextlib.redirect_stdout(sys.stderr):
        for name in timed:
            _log.info("Timing %s.", name)
            workload = workloads.build(name, values.chains, values.sweeps)
            report["workloads"].append(timing.measure(workload, values.rounds))
        for name in scaled:
            _log.info("Scaling %s.", name)
            report["scaling"] += scaling.study(name, values.chains, values.sweeps, values.rounds)
        for name in (name for name in names if name in _SLOW):
            _log.info("Timing %s.", name)
            if name == "mixing":
                report["mixing"] = mixing.measure()
            else:
                report["fits"].append(fits.measure(name))
    print(json.dumps(report, indent=2) if values.json else "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield ", ".join(f"{name}: {value}" for name, value in report["machine"].items())
    yield from (f"{name}: {text}" for name, text in report["method"].items())
    for workload in report["workloads"]:
        yield from _comparison(workload)
    for curve in report["scaling"]:
        usual = next(point for point in curve["points"] if point["factor"] == 1)
        yield f"\n{curve['name']}, as the {curve['axis']} grow; usually {usual['description']}"
        header = ["chains", "units", "sweeps", "ns an update", "quartiles", "/ usual", "peak MB"]
        yield aligned([header, *map(_point, curve["points"])])
    if "mixing" in report:
        yield from _mixing(report["mixing"])
    for fit in report["fits"]:
        yield from _fit(fit)


def _mixing(found: dict[str, Any]) -> Iterator[str]:
    yield "\nmixing: {description}; {sweeps:,} sweeps of {chains} chains".format(**found)
    keys = "seconds", "mean_size", "signed", "signed_per_second", "size", "size_per_second"
    header = ["", "seconds", "mean |m|", "effective m", "a second", "effective |m|", "a second"]
    rows = ([name, *(f"{x[key]:.4g}" for key in keys)] for name, x in found["contenders"].items())
    yield aligned([header, *rows])
    yield from _excuses(found)


def _fit(fit: dict[str, Any]) -> Iterator[str]:
    yield f"\n{fit['name']}: {fit['description']}. The goal is {fit['goal']:g} ({fit['measure']})."
    if "left_out" in fit:
        yield f"It is left out: {fit['left_out']}."
        return
    keys = "seconds", "time_over_boltz", "peak_memory_mb", "quality"
    rows = (
        [name, *(f"{x[key]:.4g}" for key in keys), "yes" if x["reached"] else "no"]
        for name, x in fit["contenders"].items()
    )
    yield aligned([["", "seconds", "time / boltz's", "peak MB", "quality", "reached"], *rows])
    for name in fit["absent"]:
        yield f"{name} is absent. Build it with OpenMP, and put it on the PATH."


def _comparison(workload: dict[str, Any]) -> Iterator[str]:
    results = workload["contenders"]
    yield f"\n{workload['name']}: {workload['description']}; {workload['chains']:,} chains"
    unit = "ms a step" if "ms_per_step" in results["boltz"] else "ms a sweep"
    header = ["", unit, "quartiles", "time / boltz's", "updates/ns", "compiling, s", "peak MB"]
    yield aligned([header, *(_row(*item) for item in results.items())])
    for name, ratio in workload["ratios"].items():
        above, below = name.removesuffix("_per_core").split("_over_")
        if below in ("products", "parts"):
            yield f"{above} takes {ratio:.2f} × the time of the {below}."
        elif above != "parts":
            per_core = ", per core" if name.endswith("_per_core") else ""
            yield f"{below} is {ratio:.2f} × as fast as {above}{per_core}."
    for name, result in results.items():
        if any(result[size] != results["boltz"][size] for size in ("chains", "sweeps")):
            yield f"{name} is timed on {result['chains']:,} chains for {result['sweeps']} sweeps."
        if result["note"]:
            yield f"{name}: {result['note']}."
    yield from _excuses(workload)


def _excuses(workload: dict[str, Any]) -> Iterator[str]:
    for name in workload["absent"]:
        yield f'{name} is absent. The extra "bench" installs it.'
    for name, reason in workload["left_out"].items():
        yield f"{name} is left out: {reason.rstrip('.')}."


def _row(name: str, result: dict[str, Any]) -> list[object]:
    ms = result.get("ms_per_step", result["ms_per_sweep"])
    low, high = (x * ms / result["ms_per_sweep"] for x in result["quartiles"])
    return [
        name,
        f"{ms:.3f}",
        f"{low:.3f} to {high:.3f}",
        f"{result['time_over_boltz']:.2f}",
        f"{result['updates_per_ns']:.3g}",
        f"{result['compile_seconds']:.1f}",
        _megabytes(result),
    ]


def _point(point: dict[str, Any]) -> list[object]:
    return [
        *(f"{point[name]:,}" for name in ("chains", "units", "sweeps")),
        f"{point['ns_per_update']:.4g}",
        "{:.4g} to {:.4g}".format(*point["quartiles"]),
        f"{point['over_usual']:.2f}",
        _megabytes(point),
    ]


def _megabytes(result: dict[str, Any]) -> str | None:
    return None if result["peak_memory_mb"] is None else f"{result['peak_memory_mb']:.1f}"
