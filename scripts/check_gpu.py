"""What `check_gpu` runs: exactness, and then the times of each family beside the CPU's.

The status is 0 if all is well, 1 if anything failed, and 3 if it only ran out of time.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from boltz.bench import limits, machine, survey
from boltz.bench.families import FAMILIES
from boltz.core.errors import aligned

CHECKOUT = Path(__file__).resolve().parents[1]
# The parallel sweep against the sequential one; and against enumeration, each family and sampler
# with its gradient, and annealing.
TESTS = (
    "tests/kernels/test_parallel_sweep.py tests/inference/test_likelihood.py "
    "tests/samplers/test_exactness.py "
    "-k 'draw_for_draw or strongly_coupled or last_bits or both_sides or keeps_reaches'"
)
LOG = "timing.log"  # tracebacks, and what XLA has to say
TUNED = ("quickstart", "fully_connected", "rbm", "potts")

TESTING, PREPARING = 0.25, 0.5  # the shares that they may take of the time that is left
GRACE = 0.15  # and a further share, to finish what has been begun
WORKER_BYTES = 3e9  # on the card, and on the host


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="check_gpu", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CHECKOUT / "runs/check_gpu")
    parser.add_argument("--cpu", action="store_true", help="rehearse at small sizes")
    parser.add_argument("--seconds", type=float, default=560)
    parser.add_argument("--families", type=names, default=list(FAMILIES), help="with commas")
    parser.add_argument("--tuned", type=names, help="those to time with other back ends and chains")
    parser.add_argument("--tests", type=shlex.split, default=TESTS, help="arguments for pytest")
    options = parser.parse_args(arguments)
    deadline = time.time() + options.seconds
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / LOG).write_text("")
    tuned = [x for x in options.families if x in TUNED] if options.tuned is None else options.tuned
    jobs = [(x, "defaults") for x in options.families] + [(x, "choices") for x in tuned]

    report: dict[str, Any] = {"machine": machine.describe(), "records": [], "unfinished": jobs[:]}
    try:
        report["limits"] = limits.measure(256 if options.cpu else 4096)._asdict()
        width = num_workers()
        seconds = TESTING * (deadline - time.time())
        report["tests"] = run_tests(options.tests, options.folder / "exactness.log", seconds, width)
        for first in range(0, len(jobs), width):
            if time.time() < deadline:
                run_together(jobs[first : first + width], options, deadline, report)
    finally:
        (options.folder / "report.json").write_text(json.dumps(report, indent=1))
        (options.folder / "result.txt").write_text(text := "\n".join(lines(report)) + "\n", "utf-8")
        print(f"{text}The results are in {options.folder}", flush=True)
    return 1 if any(failures(report)) else 3 if any(omissions(report)) else 0


def names(text: str) -> list[str]:
    listed = [name for name in text.split(",") if name]
    for name in set(listed) - FAMILIES.keys():
        raise argparse.ArgumentTypeError(f"found {name!r}. Use any of: {', '.join(FAMILIES)}")
    return listed


def num_workers() -> int:
    """Compiling takes most of the time, and keeps about one core busy."""
    card = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", float("inf"))
    room = min(card, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) / WORKER_BYTES
    return max(1, int(min(1.25 * machine.num_cores(), room)))


def run_tests(arguments: list[str], log: Path, seconds: float, width: int) -> dict[str, Any]:
    print(f"Testing exactness, for at most {seconds:.0f} s.", flush=True)
    if importlib.util.find_spec("xdist") and (count := min(width, machine.num_cores())) > 1:
        arguments = [f"--numprocesses={count}", *arguments]
    limit = ["timeout", "--signal=INT", "--kill-after=5", f"{max(seconds, 0.1):.1f}"]
    # Autotuning would take longer than these small models do. The timed programs have it.
    flags = f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}"
    with log.open("w") as file:
        status = subprocess.call(
            [
                *limit,
                sys.executable,
                "-m",
                "pytest",
                "-v",
                "-rN",
                "--durations=0",
                "--color=no",
                *arguments,
            ],
            stdout=file,
            stderr=file,
            cwd=CHECKOUT,
            env=os.environ | {"XLA_FLAGS": flags},
        )
    outcomes = re.findall(r"\b(PASSED|FAILED|ERROR) ", log.read_text(errors="replace"))
    passed, late = outcomes.count("PASSED"), status in (124, 137, -signal.SIGKILL)
    failed = len(outcomes) > passed or (status != 0 and not late)
    return {"passed": passed, "failed": failed, "late": late}


def run_together(jobs: list, options: Any, deadline: float, report: dict[str, Any]) -> None:
    """A process for each job. They compile side by side, and are then timed one after another."""
    print(f"Compiling and checking: {', '.join(dict.fromkeys(x for x, _ in jobs))}.", flush=True)
    context, left = multiprocessing.get_context("spawn"), deadline - time.time()
    until, workers = time.time() + PREPARING * left, dict[tuple[str, str], Any]()

    def listen(job: tuple[str, str], until: float) -> bool:
        """Whether it reached the end of its stage. If not, it is ended, to disturb no other."""
        (process, pipe), label = workers[job], {"family": job[0], "part": job[1]}
        try:
            while pipe.poll(max(until - time.time(), 0)):
                if (record := pipe.recv()) is None:
                    return True
                report["records"].append(label | record)
        except (EOFError, ConnectionError):
            process.join(5)
            failure = f"it ended with the status {process.exitcode}"
            report["records"].append(label | {"what": "process", "failure": failure})
            report["unfinished"].remove(job)
        process.kill()
        return False

    try:
        for job in jobs:
            ours, theirs = context.Pipe()
            arguments = options.folder / LOG, theirs, *job, options.cpu, until
            process = context.Process(target=survey.serve, args=arguments)
            process.start()
            theirs.close()
            workers[job] = process, ours
        for job in [job for job in jobs if listen(job, until + GRACE * left)]:
            with contextlib.suppress(ConnectionError):  # which `listen` reports
                workers[job][1].send("begin")
            if listen(job, deadline):
                report["unfinished"].remove(job)
    finally:
        for process, _ in workers.values():
            process.kill()
            process.join(1)


def failures(report: dict[str, Any]) -> Iterator[str]:
    if report.get("tests", {}).get("failed"):
        yield "the tests; see exactness.log"
    yield from (
        f"{title(x)}: {x['failure']}; see {LOG}" for x in report["records"] if "failure" in x
    )


def omissions(report: dict[str, Any]) -> Iterator[str]:
    if report.get("tests", {"late": True})["late"]:
        yield "the tests"
    late = [(x["family"], x["part"]) for x in report["records"] if x.get("late")]
    yield from (f"{name} ({part})" for name, part in dict.fromkeys(late + report["unfinished"]))


def title(record: dict[str, Any]) -> str:
    where = ["on the CPU"] * record.get("cpu", False)
    how = [f"{record['backend']}, {record['chains']} chains"] if "backend" in record else []
    return ", ".join([record["family"], record["what"], *where, *how])


def lines(report: dict[str, Any]) -> Iterator[str]:
    yield "\n" + ", ".join(f"{name}: {x}" for name, x in report["machine"].items())
    if report["machine"]["device"] == "cpu":
        yield 'A rehearsal at small sizes: the "card" is the CPU with the parallel kernels.'
    taken = [x for x in report["records"] if "seconds" in x]
    if tests := report.get("tests"):
        yield f"\nExactness: {tests['passed']} tests passed."
    if shares := [x["agreement"] for x in taken if "agreement" in x]:
        yield (
            f"In {len(shares)} timed sweeps, at least {min(shares):.1%} of the chains equal those "
            "of the CPU's sequential sweep, draw for draw."
        )
    if "limits" in report:
        card = limits.Limits(**report["limits"])
        yield (
            f"\nLimits: {card.bytes_per_second / 1e9:,.0f} GB/s; {card.float32_flops / 1e12:.3g} "
            f"TFLOP/s in float32 and {card.bfloat16_flops / 1e12:.3g} in bfloat16; "
            f"{card.trip_seconds * 1e6:.1f} µs for a trip of a loop, and "
            f"{card.wait_seconds * 1e6:.1f} more for a wait."
        )
        for what in ("sweep", "step", "log_z"):
            yield from of_defaults([x for x in taken if x["part"] == "defaults"], what, card)
        yield from of_choices([x for x in taken if x["part"] == "choices"])
    failed, late = [f"FAILED: {x}" for x in failures(report)], ", ".join(omissions(report))
    yield ""
    yield from failed
    if late or not failed:
        yield f"OUT OF TIME for all or part of: {late}." if late else "PASSED"


def of_defaults(records: list[dict], what: str, card: limits.Limits) -> Iterator[str]:
    found = {(x["family"], x["cpu"]): x for x in records if x["what"] == what and x["updates"]}
    rows = []
    for name in dict.fromkeys(name for name, _ in found):
        ours, cpu = found.get((name, False)), found.get((name, True))
        floor = ours and card.floor(ours["flops"], ours["bytes"])
        row = [name, ms(ours), ms(cpu), floor and digits(1e3 * floor)]
        # A log Z makes more updates on the card, so its gain is that of the rates.
        row += [ours and cpu and digits(rate(ours) / rate(cpu))]
        row += [ours and floor and digits(ours["seconds"] / floor), ours and digits(rate(ours))]
        shown = (
            [estimate(ours), estimate(cpu)]
            if what == "log_z"
            else [(ours or found[name, True])["chains"]]
        )
        rows.append(row + shown)
    if rows:
        backends = {x["backend"] for x in found.values() if x["cpu"]}
        yield f"\nA {what.replace('_z', ' Z')}, in ms. The CPU's back end: {', '.join(backends)}"
        header = ["", "card", "CPU", "limit", "gain", "card/limit", "updates/ns"]
        yield aligned([header + (["card", "CPU"] if what == "log_z" else ["chains"]), *rows])


def of_choices(records: list[dict]) -> Iterator[str]:
    found = {(x["family"], x["chains"], x["what"], x["backend"]): x for x in records}
    columns = sorted(dict.fromkeys(key[2:] for key in found), key=lambda x: x[0] == "step")
    rows = [
        [*row, *(ms(found.get(row + column)) for column in columns)]
        for row in sorted({key[:2] for key in found})
    ]
    if rows:
        yield "\nOther back ends and numbers of chains, in ms"
        yield aligned([["", "chains", *map(": ".join, columns)], *rows])


def rate(record: dict) -> float:
    return record["updates"] / record["seconds"] / 1e9


def digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def ms(record: dict | None) -> str | None:
    return digits(1e3 * record["seconds"]) if record else None


def estimate(record: dict | None) -> str | None:
    return (
        "{value:.2f} in [{lower:.2f}, {upper:.2f}]".format(**record["estimate"]) if record else None
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to print what it has
    sys.exit(main(sys.argv[1:]))
