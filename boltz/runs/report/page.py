"""report.html: one page that needs no other file, no network and no script."""

import collections
from collections.abc import Sequence
from html import escape
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

import boltz
from boltz.core.estimate import Estimate
from boltz.core.files import replacing
from boltz.core.protocols import is_directed
from boltz.data.dataset import Dataset
from boltz.data.splits import SPLITS
from boltz.learning.training import Record, origin
from boltz.runs.identity import section
from boltz.runs.origin import SCORES
from boltz.runs.pictures import Look
from boltz.runs.report import curves, markup, mixing, rows, statistics, weights
from boltz.runs.report.dreams import Dreams
from boltz.runs.report.panels import shortened
from boltz.runs.report.style import CSS
from boltz.runs.workdir import Workdir

_WRITTEN_ROWS = 12
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STATUS = {
    "finished": "The run finished at step {:,}.",
    "interrupted": "The run was interrupted at step {:,}. The same command resumes it.",
    "diverged": "The run diverged at step {:,}. Train again with a lower learning rate.",
}


class Outcome(NamedTuple):
    """What a run has come to."""

    status: str
    step: int
    best_step: int
    score: Estimate | None
    measured: Sequence[Record]  # the records as they were made
    history: Sequence[Record]  # and as the user gets them
    scored_on: str
    penalty: str | None  # that cross-validation chose


def write(
    folder: Workdir, outcome: Outcome, model: Any, data: Dataset, dreams: Dreams | None = None
) -> None:
    """It draws no samples of its own, so a run that was stopped has no `dreams` to show."""
    source = shortened(PurePath(data.name).name or data.name, 80)
    title = f"{type(model).__name__} on {source}"
    verdict = mixing.verdict(outcome.measured, dreams, directed=is_directed(model))
    box = f"<h3>{escape(verdict.headline)}</h3>{markup.paragraphs(verdict.reasons)}"
    charts = curves.charts(outcome.history, outcome.best_step)
    facts = {"Data": _data(data, model), "Model": _model(model)}
    facts["Settings"] = _settings(folder)
    arrays = weights.panels(model, Look.of_model(model))
    whose = f"Those of the model that is kept, from {origin(outcome.measured, outcome.best_step)}."
    parts = [
        f"<h1>{escape(title)}</h1>\n{markup.paragraphs(_outcome(outcome, data))}",
        markup.section("Mixing", f'<div class="verdict {verdict.tone}">{box}</div>'),
        markup.section("Learning curves", markup.figures(charts)),
        *([] if dreams is None else _drawings(model, data, dreams)),
        markup.section("Weights", markup.paragraphs([whose]), markup.figures(arrays)),
        markup.section("Data, model and settings", markup.facts(facts)),
    ]
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{escape(title)}</title>\n<style>{CSS}</style>\n</head>\n<body>\n"
        f"<main>\n{''.join(parts)}</main>\n<footer>boltz {boltz.__version__}</footer>\n"
        "</body>\n</html>\n"
    )
    with replacing(folder.report) as file:
        file.write(page.encode(errors="replace"))  # a file's name may not be Unicode


def _drawings(model: Any, data: Dataset, dreams: Dreams) -> list[str]:
    """The page is made to be passed on, so it shows no entry of a training row."""
    look, shown = Look.of_model(model), dreams.rows.copy()
    shown[:, list(model.inputs)] = np.nan
    if rows.as_text(look, {dreams.title: shown}):
        shown = shown[:: -(-len(shown) // _WRITTEN_ROWS)]
    given = ["Each dream was given the inputs of a training row, which are left out here."]
    return [
        markup.section(
            "Dreams",
            markup.paragraphs(given * bool(model.inputs)),
            markup.figures(rows.panels({dreams.title: shown}, look, sort=True)),
        ),
        markup.section(
            "Day against dream", markup.figures(statistics.charts(data, dreams, model.columns))
        ),
    ]


def _outcome(outcome: Outcome, data: Dataset) -> list[str]:
    lines = [_STATUS[outcome.status].format(outcome.step)]
    if outcome.score is not None:
        lines.append(
            f"The model kept is that of {origin(outcome.measured, outcome.best_step)}. Its "
            f"{SCORES[outcome.scored_on]} log-likelihood, in nats per row, is {outcome.score}."
        )
    if outcome.penalty is not None:
        lines.append(f"It was fitted with {outcome.penalty}.")
    if not len(data.valid):
        lines.append("No rows were held out, so the curves are of the training rows.")
    return lines


def _data(data: Dataset, model: Any) -> dict[str, object]:
    facts: dict[str, object] = {"source": data.name, "columns": f"{model.num_visible:,}"}
    for split in SPLITS:
        weighted = ", weighted" * (split in data.weights)
        facts[f"{split} rows"] = f"{len(getattr(data, split)):,}{weighted}"
    if data.split:
        facts["split"] = data.split
    if data.schema.alphabet:
        facts["alphabet"] = data.schema.alphabet
    if data.schema.threshold is not None:
        facts["read as 1"] = f"values above {data.schema.threshold:g}"
    return facts


def _model(model: Any) -> dict[str, object]:
    look, units = Look.of_model(model), model.units
    each = units if isinstance(units, tuple) else ()
    kinds = collections.Counter(str(unit).partition(":")[0] for unit in each)
    kinds = kinds or collections.Counter({getattr(units, "brief", str(units)): model.num_visible})
    layers = " + ".join(f"{size:,}" for size in getattr(model, "layers", ()))
    hidden = model.num_hidden and f"{layers or format(model.num_hidden, ',')} {model.hidden_units}"
    facts = {
        "family": type(model).__name__,
        "network": hasattr(model, "net") and type(model.net).__name__,
        "visible": ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()),
        "hidden": hidden or layers,
        "edges": hasattr(model, "edges") and f"{len(model.edges):,}",
        "one-hot groups": len(model.groups),
        "label": model.label is not None and f"column {look.name(model.label)}",
        "inputs": shortened(", ".join(map(look.name, model.inputs)), 200),
    }
    return {name: value for name, value in facts.items() if value}


def _settings(folder: Workdir) -> dict[str, object]:
    identity = folder.identity()
    stored = {} if identity is None else identity.values
    facts = {name: stored.get(name) for name in ("seed", "optimizer", "dream")}
    facts |= section(stored, "train")
    # What a part of the user's own replaces had no effect.
    unused = {"learning_rate"} if facts["optimizer"] else set()
    unused |= {"sampler", "dream_sweeps"} if facts["dream"] else set()
    unused |= {"num_rungs"} if facts.get("sampler") != "tempering" else set()
    return {
        name: f"{value:.4g}" if isinstance(value, float) else value
        for name, value in facts.items()
        if value is not None and name not in unused
    }
