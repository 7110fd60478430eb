"""`boltz bench`, and its tables."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from typing import Any

from absl import flags

from boltz.cli import command, common
from boltz.core.errors import InputError, aligned

_log = logging.getLogger("boltz")


def _define_bench(values: flags.FlagValues) -> None:
    names = "Which to time, with commas. Default: the first five below."
    flags.DEFINE_list("workloads", None, names, values)
    scaling = "Also time boltz's sweeps at a quarter to ten times the chains, and the units."
    flags.DEFINE_boolean("scaling", False, scaling, values)
    chains = "Chains at once; a quarter of it on the lattice, and four times it for Potts."
    flags.DEFINE_integer("chains", 256, chains, 32, None, values)
    flags.DEFINE_integer("sweeps", 20, "Sweeps in each timed call.", 1, 10**6, values)
    flags.DEFINE_integer("rounds", 15, "How often each contender is timed.", 1, None, values)
    common.define_json(values)


@command(
    "boltz bench [--json] [--workloads=NAME,NAME] [--scaling] [--chains=N] [--rounds=N]",
    _define_bench,
    cached=False,
)
def bench(values: flags.FlagValues, _: list[str]) -> None:
    """Times sweeps, a training step and whole fits, beside baselines and other libraries.

    A sampler is checked before its time counts: from settled chains it must keep the mean goodness
    within five standard errors, and must move them. Each round then times every contender once, and
    a ratio is the median of the rounds' own ratios. The extra "bench" installs the other libraries.
    One that is missing is listed as absent, and one that fails is left out, with the reason.

    The last six workloads take minutes each. A whole fit is one run of boltz train, with a bundled
    config and no compiled code to start from. It is left out unless BOLTZ_DATA has its files. plmc
    takes part if it is on the PATH; build it with "make all-openmp32".

    Workloads, and the files that they look for in BOLTZ_DATA:
      rbm                 784 × 500 units. The weights are random without mnist_rbm_cd25.npz, which
                          has the arrays weights, visible_bias and hidden_bias.
      fully_connected     1,024 spins, with couplings from N(0, 1/1024).
      lattice             Periodic 64 × 64 at the critical coupling, given as a general graph.
      potts               53 sites of 21 states, fitted to PF00014_mgap6.fasta.gz, or else random.
      training_step       That RBM, with a row for each chain and ten sweeps a step.
      mixing              Effective samples a second of the lattice's magnetisation, and of its
                          size.
      mutations, protein  Fits by the configs potts and protein to BLAT_ECOLX.a2m.gz, judged by the
                          assay in BLAT_ECOLX_Ranganathan2015.csv.
      contacts            A fit by potts to PF00014_mgap6.fasta.gz, judged by PF00014_struct.dat.
      planted             A fit by potts to 20,000 samples of a random tree on 1,000 sites.
      mnist               A fit by mnist_rbm to binarized_mnist.npz, judged by its test likelihood.

    Contenders, besides the other libraries:
      boltz      Its default kernels on this device.
      reference  Its plain JAX kernels. On an accelerator, parallel is boltz without matrix units.
      products   A sweep's float32 matrix products, with no random numbers.
      textbook   jax.random.bernoulli of a sigmoid in a lax.scan, site by site where units are
                 coupled.
      parts      A step's sweeps in one call, and the two products of its gradient.

    Keys of --json:
      machine, method, chains, sweeps, rounds
                 Where and how it was measured.
      workloads  For each: its name, description and chains; the peers that are absent or left_out;
                 the ratios of time, as A_over_B; and its contenders, with ms_per_sweep and its
                 quartiles, ms_per_step, time_over_boltz, updates_per_ns, first_call_seconds,
                 compile_seconds, peak_memory_mb, chains, sweeps and a note.
      scaling    For each workload's name and each axis, the points: factor, description, chains,
                 units, sweeps, ns_per_update and its quartiles, over_usual and peak_memory_mb.
      mixing     Its description, chains, sweeps, absent and left_out; and its contenders, with
                 seconds, mean_size, and the effective samples as signed, size, signed_per_second
                 and size_per_second.
      fits       For each: its name, description, measure and goal; what is absent, or why it is
                 left_out; and its contenders, with seconds, time_over_boltz, peak_memory_mb,
                 quality, and whether the goal was reached.
    """
    from boltz.bench import fits, machine, mixing, scaling, timing, workloads
    from boltz.core import checks

    slow = ("mixing", *fits.FITS)
    asked = workloads.RECIPES if values.workloads is None else values.workloads or [""]
    names = list(dict.fromkeys(asked))
    for name in names:
        checks.one_of("--workloads", name, (*workloads.RECIPES, *slow))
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
        for name in (name for name in names if name in slow):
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
