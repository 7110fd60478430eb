"""Times the Gibbs kernels beside their bare matrix products, textbook JAX and THRML."""

import json
from typing import Any

from absl import flags

from boltz.bench import timing, workloads
from boltz.cli import table

USAGE = "boltz bench [--json] [--chains=N] [--rounds=N]"


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "chains", 256, "Chains at once; a quarter of it on the lattice.", 32, None, values
    )
    flags.DEFINE_integer("sweeps", 20, "Sweeps in each timed call.", 1, None, values)
    flags.DEFINE_integer("rounds", 15, "How often each contender is timed.", 1, None, values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    report: dict[str, Any] = {
        "machine": timing.machine(),
        **{name: values[name].value for name in ("chains", "sweeps", "rounds")},
        "workloads": [
            timing.measure(make(chains, values.sweeps), values.sweeps, values.rounds)
            for make, chains in (
                (workloads.rbm, values.chains),
                (workloads.fully_connected, values.chains),
                (workloads.lattice, values.chains // 4),
            )
        ],
    }
    if values.json:
        print(json.dumps(report, indent=2))
        return
    print(", ".join(f"{name}: {value}" for name, value in report["machine"].items()))
    for workload in report["workloads"]:
        print(f"\n{workload['name']}: {workload['description']}; {workload['chains']} chains")
        header = [
            "",
            "ms a sweep",
            "quartiles",
            "time / boltz's",
            "updates/ns",
            "first call, s",
        ]
        print(table.render([header, *(_row(*item) for item in workload["contenders"].items())]))
        for name, ratio in workload["ratios"].items():
            if name == "boltz_over_products":
                print(f"boltz takes {ratio:.2f} × the time of the products.")
            else:
                print(f"boltz is {ratio:.2f} × as fast as {name.removesuffix('_over_boltz')}.")
        for name in workload["absent"]:
            print(f'{name} is absent. The extra "bench" installs it.')


def _row(name: str, result: dict) -> list[object]:
    return [
        name,
        f"{result['ms_per_sweep']:.3f}",
        "{:.3f} to {:.3f}".format(*result["quartiles"]),
        f"{result['time_over_boltz']:.2f}",
        f"{result['updates_per_ns']:.3g}",
        f"{result['first_call_seconds']:.1f}",
    ]
