"""How a run ends: with dreams, a verdict on their mixing, samples.png and report.html.

The page needs no other file, no network and no script. It is made to be passed on, so it shows no
entry of a training row.

A run that was stopped gets a page with no dreams, and one that was killed keeps any earlier page.
If either file is missing, the same command draws it again from the last checkpoint.
"""

import collections
import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import jax
import jinja2
import numpy as np

import boltz
from boltz.core.estimate import Estimate
from boltz.core.files import AnyPath, replacing
from boltz.core.protocols import ladder_of
from boltz.core.weights import resampled, shares_of
from boltz.data.dataset import Dataset
from boltz.data.splits import SPLITS
from boltz.inference import effort, sampling
from boltz.learning.training import Record, kept_in_words
from boltz.learning.validation import SLOW
from boltz.runs import provenance
from boltz.runs.identity import section
from boltz.runs.lock import Lock
from boltz.runs.origin import SCORES
from boltz.runs.report import charts, pictures
from boltz.runs.report.pictures import Look, shortened
from boltz.runs.workdir import Workdir

_ROWS, _LINES, _LEAST_SECONDS = 100, 30, 0.5
# The test of mixing has hundreds of chains, which a huge model cannot spare.
_MOST_TESTED, _UNTESTED_ROWS, _UNTESTED_SWEEPS = 2**16, 4, 100
_DAY_ROWS, _DAY_ENTRIES = 8192, 2**23  # the most that give the data's statistics

_log = logging.getLogger("boltz")


class Outcome(NamedTuple):
    """What a run has come to."""

    status: str  # "finished", "interrupted" or "diverged"
    model: Any  # that is kept
    step: int
    best_step: int
    score: Estimate | None
    measured: Sequence[Record]  # the records as they were made
    history: Sequence[Record]  # and as the user gets them
    scored_on: str
    penalty: str | None  # that cross-validation chose


class Dreams(NamedTuple):
    rows: np.ndarray
    title: str
    untested: str = ""  # why their mixing was not tested
    doubts: Sequence[str] = ()  # what that test could not confirm
    findings: Sequence[str] = ()  # and how it reached equilibrium, if it did
    exact: bool = False  # they are a directed model's samples


class Verdict(NamedTuple):
    tone: str  # "good", "doubtful" or "unknown"
    headline: str
    reasons: list[str]


def write(folder: Workdir, lock: Lock, outcome: Outcome, data: Dataset, seconds: float) -> None:
    """Writes the picture and the page, with about so many `seconds` left for fresh dreams.

    A run that was stopped gets only the page, since dreams would delay its exit.
    """
    model, dreams, files = outcome.model, None, {}
    if outcome.status == "finished":
        with _dispensable(folder.picture, lock):
            from boltz.runs.report import figure  # only now, since Matplotlib is slow to import

            dreams = dream(model, data, seconds)
            tables = {"Data": typical(data, len(dreams.rows)), dreams.title: dreams.rows}
            if (look := Look.of(model)).schema.characters:
                panels = [
                    figure.typed(pictures.written(x, tables[x][:_LINES], look)) for x in tables
                ]
            else:
                panels = pictures.shaded(tables, look, sort=True)
            files[folder.picture] = figure.encoded(panels, "png")
    with _dispensable(folder.report, lock):
        from boltz.runs.report import figure

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("boltz.runs.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        contents = _contents(outcome, data, dreams, _settings(folder))
        contents["facts"] |= {"Made with": provenance.in_words(folder.read_jobs())}
        page = templates.get_template("page.html").render(contents, address=figure.address)
        files[folder.report] = page.encode(errors="replace")  # a file's name may not be Unicode
    lock.confirm()
    for path, content in files.items():
        with _dispensable(path, lock), replacing(path) as file:
            file.write(content)


@contextlib.contextmanager
def _dispensable(path: AnyPath, lock: Lock) -> Iterator[None]:
    """A failure to draw must not cost the model, or leave an earlier drawing to pass for this."""
    try:
        yield
    except Exception as error:
        lock.confirm()
        _log.warning("Could not write %s. %s: %s", path, type(error).__name__, error)
        with contextlib.suppress(OSError):
            path.unlink()


def dream(model: Any, data: Dataset, seconds: float) -> Dreams:
    """With the effort of about so many `seconds`. With none, the persistent chains serve."""
    if seconds <= 0 and not model.inputs and (chains := ladder_of(model).chains) is not None:
        rows = np.asarray(model.coding().decode(chains[:_ROWS]))[:, : model.num_visible]
        why = "The minutes left no time for fresh dreams, so these are training's own chains."
        return Dreams(rows, "Dreams, from training's chains", why)
    structure, count, why = model.structure(), _ROWS, ""
    seconds, units = max(seconds, _LEAST_SECONDS), count * structure.space.size
    options: dict[str, Any] = {"effort": effort.updates_in(seconds, structure, units=units)}
    if structure.space.size > _MOST_TESTED and not structure.normalised:
        count, options = _UNTESTED_ROWS, {"num_sweeps": _UNTESTED_SWEEPS}
        why = (
            "The model is too large for the test to be run here. Its dreams are plain Gibbs "
            f"chains, {_UNTESTED_SWEEPS} sweeps from noise."
        )
    if model.inputs:
        inputs = np.isin(np.arange(model.num_visible), model.inputs)
        options["given"] = np.where(inputs, typical(data, count), np.nan)
        count = len(options["given"])
    doubts, findings = list[str](), list[str]()
    options |= {"doubts": doubts, "findings": findings}
    chunks = sampling.chunks(model, jax.random.key(0), count, **options)
    rows = np.concatenate([chunk[:, : model.num_visible] for chunk in chunks], dtype=np.float32)
    title = "Dreams" if structure.anchored else "Dreams, from noise"
    title += " (may not have mixed)" * bool(doubts or why)
    exact = structure.normalised
    return Dreams(rows, "Samples" if exact else title, why, doubts, findings, exact)


def typical(data: Dataset, most: int) -> np.ndarray:
    """Training rows from all over the table, each about as often as its weight asks."""
    chosen = effort.evenly_spaced(len(data.train), most)
    if (weights := data.weights.get("train")) is not None:
        chosen = resampled(shares_of(weights), most, 0.5)
    return np.asarray(data.train[chosen])


def verdict(history: Sequence[Record], dreams: Dreams | None, *, exact: bool = False) -> Verdict:
    """On mixing, from the test of the dreams and from the run's records."""
    if exact:
        why = "A directed model draws its columns one after another, so its samples are exact."
        return Verdict("good", "There are no chains to mix", [why])
    signs = list(_signs(history))
    seen = [text for _, text in signs]
    if troubled := any(bad for bad, _ in signs):
        seen.append(
            'More weight_decay or dream_sweeps, or sampler="tempering", tends to give a model that '
            "mixes better."
        )
    if dreams is None or dreams.untested:
        why = dreams.untested if dreams else "This report was written without fresh dreams."
        return Verdict("doubtful" if troubled else "unknown", "Mixing was not tested", [why, *seen])
    if dreams.doubts:
        why = (
            f"{'. '.join(dreams.doubts)}. The dreams may hold the model's modes in the wrong "
            "shares. The test had the effort of a few seconds, and boltz sample makes a longer one."
        )
        return Verdict("doubtful", "Mixing was not confirmed", [why, *seen])
    why = "".join(f"{finding}. " for finding in dreams.findings) + (
        "Chains that started far apart forgot their starts. No test can see a mode that none of "
        "its starts leads to, and mixing says nothing of how well the model fits."
    )
    headline = "Fresh dreams passed the test of mixing"
    if troubled:
        return Verdict("doubtful", f"{headline}, but training saw trouble", [why, *seen])
    return Verdict("good", headline, [why, *seen])


def _signs(history: Sequence[Record]) -> Iterator[tuple[bool, str]]:
    """What training measured of its own chains, and whether that is trouble."""
    validations = [record for record in history if "valid_log_likelihood" in record]

    def having(key: str) -> list[Record]:
        return [record for record in validations if record.get(key) is not None]

    def often(key: str) -> str:
        return f"{sum(bool(x.get(key)) for x in validations)} of {len(validations)} validations"

    for last in having("dream_memory")[-1:]:
        slow = last["dream_memory"] >= SLOW
        value = math.floor(round(100 * last["dream_memory"], 9)) / 100  # never up to the limit
        judged = f"From {SLOW} up, that is slow." if slow else f"Below {SLOW}, that is not slow."
        text = (
            f"At step {last['step']:,}, the training chains had an autocorrelation of {value:.2f} "
            f"across one step. {judged}"
        )
        yield slow, text
    if behind := [record for record in having("behind") if record["behind"]]:
        mended = all(record.get("rebalanced") for record in behind)
        text = (
            f"At {often('behind')} they had fallen behind the model, by up to "
            f"{max(record['lag'] for record in behind):.2f} nats a row."
        )
        yield True, text + " Each of those models had its biases rebalanced." * mended
    if having("setback"):
        yield True, f"At {often('setback')} the model ran away from them, and was rolled back."
    if any(record.get("valid_collapsed") for record in validations):
        yield True, f"At {often('valid_collapsed')} the effective sample size was low."
    for last in having("fresh_mixed")[-1:]:
        text = f"At {often('fresh_mixed')} the dreams for gap_tolerance were seen to mix."
        yield not last["fresh_mixed"], text


def _contents(
    outcome: Outcome, data: Dataset, dreams: Dreams | None, settings: dict[str, object]
) -> dict[str, Any]:
    """The variables of page.html."""
    model, look = outcome.model, Look.of(outcome.model)
    source = shortened(PurePath(data.name).name or data.name, 80)
    exact = dreams.exact if dreams else model.structure().normalised
    contents = {
        "version": boltz.__version__,
        "title": f"{type(model).__name__} on {source}",
        "outcome": outcome,
        "kept": kept_in_words(outcome.measured, outcome.best_step),
        "score_name": SCORES[outcome.scored_on],
        "held_out": len(data.valid),
        "verdict": verdict(outcome.measured, dreams, exact=exact),
        "curves": charts.curves(outcome.history, outcome.best_step),
        "weights": pictures.weights(model, look),
        "facts": {"Data": _data(data, model), "Model": _model(model, look), "Settings": settings},
    }
    if dreams is None:
        return contents
    rows = dreams.rows.astype(np.float32)
    rows[:, list(model.inputs)] = np.nan  # they are those of training rows
    if look.suits_text({}):
        some = rows[:: -(-len(rows) // pictures.WRITTEN_ROWS)]
        contents["table"] = pictures.written(dreams.title, some, look)
    else:
        contents["dreams"] = pictures.shaded({dreams.title: rows}, look, sort=True)
    day = typical(data, int(np.clip(_DAY_ENTRIES // model.columns.space.num_visible, 8, _DAY_ROWS)))
    return contents | {"statistics": charts.statistics(day, dreams.rows, model.columns)}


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


def _model(model: Any, look: Look) -> dict[str, object]:
    units = model.units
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
    facts |= {f"config.{key}": x for key, x in section(stored, "own").items()}
    # What a part of the user's own replaces had no effect.
    unused = {"learning_rate"} if facts["optimizer"] else set()
    unused |= {"sampler", "dream_sweeps"} if facts["dream"] else set()
    unused |= {"num_rungs"} if facts.get("sampler") != "tempering" else set()
    return {
        name: f"{value:.4g}" if isinstance(value, float) else value
        for name, value in facts.items()
        if value is not None and name not in unused
    }
