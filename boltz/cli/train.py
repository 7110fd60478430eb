"""`boltz train`, alone or joined to other processes, on this host or on several."""

import contextlib
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from absl import flags

from boltz.cli import command, common, config, keys
from boltz.core.errors import InputError
from boltz.core.files import files_read

BROKEN = 3  # the exit status when another process is lost
PATIENCE_SECONDS = 60  # after so long without a sign of life, a process counts as dead
_PLACE = ("coordinator", "num_processes", "process_id")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_log = logging.getLogger("boltz")


def _define_train(values: flags.FlagValues) -> None:
    workdir = "The run's folder, which may be gs://BUCKET/FOLDER or s3://BUCKET/FOLDER."
    flags.DEFINE_string("workdir", None, workdir, values, required=True)
    flags.DEFINE_string("config", "bm", "A config file, or the name of a bundled one.", values)
    data = "A named set, a file or a folder. It and the reading flags override the config's."
    flags.DEFINE_string("data", None, data, values)
    common.define_reading(values)
    coordinator = "To train as one of several processes: the HOST:PORT of process 0."
    flags.DEFINE_string("coordinator", None, coordinator, values)
    flags.DEFINE_integer("num_processes", None, "How many train together.", 1, None, values)
    flags.DEFINE_integer("process_id", None, "Which this is, counted from 0.", 0, None, values)
    detect = "Let JAX find whichever of those three are not given, as on TPUs or under Slurm."
    flags.DEFINE_boolean("detect_cluster", False, detect, values)
    keys.define(values)


@command(
    "boltz train --workdir=DIR [--config=NAME|FILE] [--data=NAME|FILE] [--config.KEY=VALUE]",
    _define_train,
)
def train(values: flags.FlagValues, _: list[str]) -> None:
    """Trains a model into a work directory. The same command resumes it.

    It prints the validation log-likelihood of the model that it keeps. Raising train.steps or
    train.minutes extends a run. Other data, or another setting that changes what is learned, makes
    a different run, and is refused. So is a work directory in which it would write over a file that
    it reads.

    A config file is Python that defines get_config(), which returns a changed
    boltz.default_config(). It may add keys of its own, which then take flags too.

    Keys that only a config file can set:
      model.build       A function of (num_columns, rngs) that returns the model, in place of a
                        family. Its further parameters get the keys of those names in model.
      optimizer, dream  An optax optimiser, and the sampler that dreams.
      objective, transform, metrics, trainable
                        As boltz.fit takes them.

    The main files of a work directory:
      model.safetensors         The model that is kept. Its ladder and any replicas lie beside it.
      report.html, samples.png  The report, and the data beside fresh dreams.
      summary.json              The status, the step, the seconds, and the best step with its score.
      metrics.jsonl             About a hundred records of the run, one on each line.
      config.json               Every setting, with the defaults that were chosen.
      provenance.json, sources.json
                                The versions of the code, and the files that the run read.
      checkpoints/              What resuming needs.
    """
    started = time.monotonic()
    # Before the config is read, since that may start JAX.
    with _joined(values):
        _train(values, started)


def _train(values: flags.FlagValues, started: float) -> None:
    from boltz.learning.training import kept_step
    from boltz.runs import experiment
    from boltz.runs.fit import carry_out
    from boltz.runs.origin import SCORES
    from boltz.runs.workdir import Workdir

    given = keys.flagged(values)
    given |= {key: values[key].value for key in ("data", *keys.AMOUNTS) if values[key].present}
    given |= {f"read.{name}": x for name, x in common.reading(values, keys.AMOUNTS).items()}
    with files_read() as read:
        chosen = config.read(values.config, given)
    if not chosen.has_code:  # or else that may yet read a key
        chosen.check_used()
    folder = Workdir(values.workdir)
    try:
        plan = experiment.plan(chosen, folder, read)
        chosen.check_used()
        plan.script = chosen.script()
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
    if result.validation is None:
        print(f"The model, kept {when}, has no score. boltz evaluate measures one.")
    else:
        print(f"{kind} log-likelihood: {result.validation}, {when}")
    files = {"Model": folder.model, "Data beside dreams": folder.picture, "Report": folder.report}
    for title, path in files.items():
        if path.exists():
            print(f"{title}: {path}")


@contextlib.contextmanager
def _joined(values: flags.FlagValues) -> Iterator[None]:
    """Connects the processes, if the flags ask for that. Within the block only process 0 prints."""
    import jax

    from boltz.learning import hosts

    options = _cluster(values)
    if not jax.distributed.is_initialized():  # as a script that calls the command may have done
        if options is None:
            yield
            return
        _connect(options)
    try:
        with hosts.together() as team, _quiet() if team and team.index else contextlib.ExitStack():
            yield
    except hosts.Broken as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(BROKEN)  # on its way out, JAX would wait for the dead process and then abort


def _cluster(values: flags.FlagValues) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`."""
    address, count, index = (values[name].value for name in _PLACE)
    missing = [f"--{name}" for name in _PLACE if values[name].value is None]
    if missing and not values.detect_cluster:
        if len(missing) == len(_PLACE):
            return None
        raise InputError(
            f"To join other processes, also give {' and '.join(missing)}, or --detect_cluster."
        )
    host, _, port = (address or "").rpartition(":")
    if address is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator={address}: give process 0's HOST:PORT, such as a1:29500.")
    if count is not None and index is not None and index >= count:
        raise InputError(
            f"--process_id is {index}, but {count} processes count from 0 to {count - 1}."
        )
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": index,
        # Even when told its place, JAX would look for a cluster, and might ask a cloud's servers.
        "cluster_detection_method": None if values.detect_cluster else "deactivate",
        # Else it listens on every interface.
        "coordinator_bind_address": address if host in _LOOPBACK else None,
        "heartbeat_timeout_seconds": PATIENCE_SECONDS,
    }


def _connect(options: dict[str, Any]) -> None:
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    # Python's handlers cannot run during the wait for the others, and there is nothing to save yet.
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    try:
        jax.distributed.initialize(**options)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Could not join the other processes: {error}\nGive each the same --coordinator and "
            "--num_processes, and a --process_id of its own."
        ) from error
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with common.errors_only(), contextlib.redirect_stdout(io.StringIO()):
        yield
