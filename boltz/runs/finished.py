"""A run that has nothing left to do, read back from its work directory."""

import logging
from typing import Any

from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.learning.settings import Settings
from boltz.runs import board, model_file
from boltz.runs.job import Run
from boltz.runs.workdir import Workdir

_log = logging.getLogger("boltz")


def finished_run(folder: Workdir, settings: Settings, like: Any) -> Run | None:
    """The run in `folder`, if it has spent this budget and its results are all in place."""
    summary = folder.read_summary()
    budget = {"steps": settings.steps, "minutes": settings.minutes}
    if summary.get("status") != "finished" or summary.get("budget") != budget:
        return None
    try:
        model, history = model_file.load_like(like, folder.model), folder.read_metrics()
        validation = Estimate(**summary["valid_log_likelihood"])
        run = Run(model, history, validation, summary["best_step"], summary["step"])
        lacking = settings.bootstrap and run.step and model.replicas is None
        whole = history[-1]["step"] == run.step and (
            (_has_outputs(folder, settings) and not lacking) or not folder.checkpoints.exists()
        )
    except (InputError, FileNotFoundError, LookupError, TypeError, ValueError):
        return None  # the last checkpoint gives them back
    if whole:
        _log.info("%s has already finished. Raise steps or minutes to extend it.", folder.path)
    return run if whole else None


def _has_outputs(folder: Workdir, settings: Settings) -> bool:
    """Logs are whole only if the job that ended the run kept them."""
    stored = folder.identity()
    logged = stored and stored.values.get("train.tensorboard") and board.files(folder.board)
    drawn = folder.picture.exists() and folder.report.exists()
    return drawn and (bool(logged) or not settings.tensorboard)
