"""Trains a model into a work directory. The same command resumes it."""

import logging
import time

from absl import flags

from boltz.cli import cluster, config, reading
from boltz.core import watching

USAGE = "boltz train --workdir=DIR [--config=NAME|FILE] [--data=NAME|FILE] [--config.KEY=VALUE]"

_log = logging.getLogger("boltz")


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder for the run's files.", values, required=True)
    flags.DEFINE_string(
        "data", None, "A named set, a file or a folder; overrides the config's.", values
    )
    reading.define(values)
    cluster.define(values)
    config.define(values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    started = time.monotonic()
    # Before the config is read, since that may start JAX.
    with cluster.joined(values):
        _train(values, started)


def _train(values: flags.FlagValues, started: float) -> None:
    from boltz.learning.training import kept_step
    from boltz.runs import experiment
    from boltz.runs.fit import carry_out
    from boltz.runs.origin import SCORES
    from boltz.runs.workdir import Workdir

    with watching.files_read() as read:
        chosen = config.chosen(values)
    chosen |= {key: values[key].value for key in ("data", *config.AMOUNTS) if values[key].present}
    chosen |= {f"read.{name}": x for name, x in reading.given(values, config.AMOUNTS).items()}
    folder = Workdir(values.workdir)
    try:
        plan = experiment.plan(chosen, folder, read)
        if chosen.get("model.family") == "auto":  # whose search has taken its share of the minutes
            started = time.monotonic()
        result = carry_out(plan, started, workdir=folder.path, progress=True)
    except (KeyboardInterrupt, SystemExit):
        _log.info("Stopped. The same command resumes the run.")
        raise
    step = kept_step(result.history, result.best_step)
    no_run = not result.step and folder.found.exists()
    when = "in a trial" if step is None or no_run else f"at step {step}"
    kind = SCORES[folder.read_summary().get("scored_on", "valid")].capitalize()
    if result.validation is not None:
        print(f"{kind} log-likelihood: {result.validation}, {when}")
    files = {"Model": folder.model, "Data beside dreams": folder.picture, "Report": folder.report}
    for title, path in files.items():
        if path.exists():
            print(f"{title}: {path}")
