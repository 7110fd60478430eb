"""Keeps a model that has learned nothing from passing for one that has."""

import logging
from typing import Any

from boltz.core.errors import InputError
from boltz.core.files import expanded

_REMEDY = (
    "Train for longer, by repeating its command with a larger --config.train.minutes or "
    "--config.train.steps. If step 0 is still kept, validation finds no dependence between the "
    "columns, and it takes more rows."
)
_FEW_STEPS = 10

_log = logging.getLogger("boltz")


def require(source: str, model: Any, result: str) -> None:
    """For a command whose `result` is read off the couplings."""
    if cause := _cause(source, model):
        raise InputError(
            f"{source} has learned nothing: {cause}. So its {result} would mean nothing. {_REMEDY}"
        )


def mention(source: str, model: Any) -> None:
    """For a command whose answer is right for independent columns too, which may be the truth."""
    if cause := _cause(source, model):
        _log.warning(
            "%s has learned nothing: %s. So the results lack the data's correlations. %s",
            *(source, cause, _REMEDY),
        )


def _cause(source: str, model: Any) -> str | None:
    """A run knows which step it kept. Without one, the parameters have to tell."""
    from boltz.learning.training import kept_step
    from boltz.models.untrained import has_faint_weights, has_first_weights
    from boltz.runs import sources

    step, first = (model.origin or {}).get("step"), has_first_weights(model)
    # A budget in minutes can buy only a first and a last step, at both of which the rate is zero.
    few = f"its run kept step {step}, by which its couplings had not moved"
    if step and step < _FEW_STEPS and has_faint_weights(model):
        return few
    if first is False:
        return None
    folder = sources.run_keeping(expanded(source))
    summary = folder.read_summary() if folder else {}
    if not folder or (best := summary.get("best_step")) is None:
        return "its couplings are still those that a new model starts with" if first else None
    if first and step and step < _FEW_STEPS and summary["budget"]["minutes"]:
        return few
    history = folder.read_metrics() if folder.metrics.exists() else []
    began_with = (identity := folder.identity()) and identity.values.get("model.start")
    if kept_step(history, best) != 0 or (began_with and not first):
        return None
    return "its run kept step 0, from before any training"
