"""From a config whose family is `auto` to the config of the model that its search chooses.

Short trials take 30% of the budget, and finals run until 45% has gone; `strategy` has the rules.
The winner is then trained anew for the time that is left, and its best trial is kept if the run
ends below it. Where a longer trial did worse, a run would overfit too, so the trial's own model is
the result. A small table's trials are cross-validated. No score sees the test split.

Under `minutes`, the machine's speed can change the choice, and a budget under a minute is overrun,
since the first trial of each family is always made. Under `steps`, the seed fixes the choice.
Raising the budget of a finished search extends its run, and does not search again.
"""

import functools
import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from flax import nnx

from boltz.core import lazy
from boltz.core.errors import InputError
from boltz.data.dataset import Dataset
from boltz.kernels.random import key_of
from boltz.learning import defaults
from boltz.learning.batches import Batches
from boltz.learning.start import prepare
from boltz.learning.validation import Incumbent
from boltz.runs import board, bootstrap, folds, model_file, preflight, recipes
from boltz.runs.identity import section
from boltz.runs.lock import Lock
from boltz.runs.search import strategy
from boltz.runs.search.journal import Journal
from boltz.runs.search.trials import Search
from boltz.runs.signals import Signals
from boltz.runs.workdir import Workdir

MINUTES = 5.0

_OVERHEAD = 0.15  # minutes, for what no clock counts: starting and reading
_SHORT = 0.012  # of a budget in minutes, that one short trial learns for
_VALIDATIONS = 7  # of the run. Each is then sharp enough not to win by luck
_GENTLER = 1.5  # the rate of a trial, over that of a longer run
_SHORT_IN_STEPS = 12  # under a budget in steps, each a sixteenth of it
_MOST_STEPS = 2000  # of a short trial
_KEPT = " That trial's model is kept, and is final: a longer search needs a new work directory."
_FAMILIES = {"nade": ["nade"], "gru": ["gru"], "pixel_cnn": ["conv_machine", "pixel_cnn", "nade"]}
_OPEN = ("family", "units", "hidden_units", "groups", "label", "inputs")
_PENALTY = ("train.weight_decay", "train.decay_knee")
_INFERRED = {"model.units": "mixed", "model.groups": "detect"}  # as flags
_ITS_OWN = (
    *("weight_decay", "decay_knee", "decoupled_decay", "receptive_field", "learning_rate", "keep"),
    *("objective", "lbfgs", "pseudolikelihood_start", "frozen", "absent"),
)
_NOT_FOR_TRIALS = (
    *("steps", "minutes", "validations", "log_errors", "tensorboard", "checkpoint_every"),
    *("gap_tolerance", "bootstrap", "resample", "block_rows", "folds", "refit"),
)

_log = logging.getLogger("boltz")


class Settled(NamedTuple):
    config: dict[str, Any]  # of the run that follows, with the minutes that are left
    kept: Any = None  # a trial's model, if no run could improve on it; the config then has no steps
    incumbent: Incumbent | None = None  # or else the one that the run has to beat


def settled(config: Mapping[str, Any], data: Dataset, seed: int, folder: Workdir) -> Settled:
    """Searches, or reads what an earlier search in `folder` found."""
    _check(config)
    config = {**config, **(found := _columns(config, data))}
    if not config.keys() & {"train.steps", "train.minutes"}:
        config["train.minutes"] = MINUTES
    given = {key: x for key, x in section(config, "train").items() if key not in _NOT_FOR_TRIALS}
    terms = {"data": data.fingerprint(), "seed": seed, **section(config, "model"), **given}
    if folder.identity() is not None and not folder.search.exists():
        raise InputError(f"{folder.path} holds a run of another family. Use a new work directory.")
    journal = Journal.at(folder.search, terms)
    if journal.chosen is None:
        # A search that has begun goes on as it did, or its scores could not be compared.
        begun = {"train.folds": journal.folds} if journal.results else {}
        search, count = _search(config | begun, data, given, seed, folder)
        folder.path.mkdir(parents=True, exist_ok=True)
        with Lock(folder.path) as lock, Signals(termination=True):
            journal = Journal.at(folder.search, terms)
            journal.keep_to([config.get("train.steps"), config.get("train.minutes")], folder.path)
            journal.folds = count
            while journal.chosen is None:
                _advance(journal, search, config)
                lock.confirm()
                if best := _to_store(journal, config):
                    model_file.save(search.model(best.candidate, best.steps), folder.found)
                journal.write(folder.search)
    if (minutes := config.get("train.minutes")) is not None:
        config["train.minutes"] = _minutes_left(minutes, journal, folder)
    usual = {"train.validations": _VALIDATIONS, "train.folds": journal.folds}
    config = usual | config | journal.chosen
    if journal.folds and config.get("train.bootstrap"):
        # The run chooses its penalty again, since its replicas would share one that it was given.
        config = {key: x for key, x in config.items() if key not in _PENALTY}
    _log.info("%s\nAs flags: %s", journal.reason, _flags(config, found, journal))
    if journal.kept is not None:
        return Settled(config | {"train.steps": 0}, kept=model_file.load(folder.found))
    return Settled(config, incumbent=_incumbent(_to_store(journal, config), folder))


def _minutes_left(minutes: float, journal: Journal, folder: Workdir) -> float:
    """A run that has begun keeps what it was given, whatever is now allowed for overhead."""
    left = max(minutes - journal.seconds / 60 - min(_OVERHEAD, minutes / 10), minutes / 10)
    stored = folder.identity()
    begun = (stored and stored.values.get("train.minutes")) or 0
    return max(round(left, 6), begun if begun <= minutes else 0)


def _incumbent(trial: strategy.Result | None, folder: Workdir) -> Incumbent | None:
    if trial is None or trial.value is None or not folder.found.exists():
        return None
    try:
        model = model_file.load(folder.found)
    except InputError:
        _log.warning("%s is damaged, so the run cannot fall back on it.", folder.found)
        return None
    _log.info("The run has to beat this trial: %s, after %d steps.", trial.candidate, trial.steps)
    return Incumbent(model, trial.value)


def _to_store(journal: Journal, config: Mapping[str, Any]) -> strategy.Result | None:
    """The trial whose model may be the result. A trial has no replicas, as a bootstrap needs,
    and one that is cross-validated has no single model."""
    if journal.kept is not None:
        return strategy.ranking(journal.results)[0].result
    if journal.chosen is None or config.get("train.bootstrap") or journal.folds:
        return None
    return strategy.fallback(journal.results)


def _flags(config: Mapping[str, Any], found: Mapping[str, Any], journal: Journal) -> str:
    """Those that train the chosen model with no search, beside the user's own."""
    flags = dict(journal.chosen or {})
    flags |= {key: x if isinstance(x, str) else _INFERRED[key] for key, x in found.items()}
    flags["train.validations"] = config["train.validations"]
    if "train.minutes" in config and "train.steps" not in flags:
        flags["train.minutes"] = config["train.minutes"]
    return " ".join(f"--config.{key}={x}" for key, x in flags.items())


def _check(config: Mapping[str, Any]) -> None:
    taken = [f"model.{name}" for name in section(config, "model") if name not in _OPEN]
    parts = ("optimizer", "dream", "objective", "transform", "trainable")
    taken += config.keys() & {*parts, *(f"train.{name}" for name in _ITS_OWN)}
    for key in sorted(taken):
        raise InputError(
            f"{key} does not go with the family auto, which settles the model and its penalty "
            "itself. Leave it unset, or name a family."
        )
    if config.get("train.validations") == 0:
        raise InputError(
            "The family auto holds its run against its best trial, which takes a validation. Set "
            "train.validations to 1 or more, or leave it unset."
        )
    if jax.process_count() > 1:
        raise InputError(
            "The family auto searches on one host. Run it there, and give all the hosts the flags "
            "that it prints."
        )


def _columns(config: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
    """The types and the one-hot groups of the columns, where the config does not give them."""
    found: dict[str, Any] = {}
    if "model.units" not in config and not data.schema.alphabet and not data.census.strays():
        found["model.units"] = data.units
    if not config.keys() & {"model.groups", "model.inputs"}:
        keys = section({**config, **found}, "model")
        if groups := recipes.of_columns(keys, data)["groups"]:
            found["model.groups"] = groups
    return found


def _search(
    config: Mapping[str, Any], data: Dataset, given: dict[str, Any], seed: int, folder: Workdir
) -> tuple[Search, int]:
    """With the number of its folds."""

    def build(keys: Mapping[str, Any]) -> Any:
        return recipes.build({**section(config, "model"), **keys}, data, nnx.Rngs(key_of(seed)))

    # Whatever would stop the run that follows must stop its search.
    preflight.check_data(data, model := build({"family": "rbm", "num_hidden": 1}), training=True)
    asked, start = section(config, "train"), prepare(model, data.train, data.weights.get("train"))
    resolved = folds.settled(defaults.resolve(asked, start), asked, model, data)
    resolved = bootstrap.settled(resolved, data)
    board.check(resolved, folder.path)
    preflight.check_learning(model, resolved, data, None, None)
    data, count = folds.used(data, resolved), resolved.folds

    def folds_of(batches: Batches, model: Any) -> list[tuple]:
        return folds.folds_of(data, count, batches, functools.partial(prepare, model), seed)

    held = "valid" if len(data.valid) else "train"
    train, valid = ((getattr(data, split), data.weights.get(split)) for split in ("train", held))
    families = _FAMILIES[recipes.usual_base(data)]
    if not data.schema.characters and lazy.has_gaps(data.train):  # each would need a chain
        families = [x for x in families if x == "conv_machine"]
    return Search(build, families, train, valid, given, seed, folds_of if count else None), count


def _advance(journal: Journal, search: Search, config: Mapping[str, Any]) -> None:
    """Makes one trial, or else the choice."""
    steps, minutes = config.get("train.steps"), config.get("train.minutes")
    started, space = time.monotonic(), search.space(minutes and 60 * minutes)
    if journal.independent is None:
        journal.independent = search.run(space.first()[0], 0) or 0.0
        _log.info("Validation log-likelihood of independent columns: %.2f", journal.independent)
    if (trial := strategy.next_trial(space, journal.results, journal.independent)) is None:
        # Replicas learn beside their model, so with them even a trial's length is run again.
        may_keep = not config.get("train.bootstrap") and not journal.folds
        left = minutes and 60 * (minutes - _OVERHEAD) - journal.seconds
        left = left and left / (1 + (config.get("train.bootstrap") or 0))
        _choose(journal, search, left, may_keep=may_keep)
        return
    length = _MOST_STEPS if steps is None else steps // 16
    if minutes is not None:
        length = min(length, int(_SHORT * 60 * minutes / search.seconds_per_step(trial.candidate)))
    length = max(1, length) * trial.length
    value, seconds = search.run(trial.candidate, length), round(time.monotonic() - started, 2)
    share = max(
        0 if minutes is None else seconds / (60 * minutes),
        0 if steps is None else trial.length * strategy.SHORT_SHARE / _SHORT_IN_STEPS,
    )
    journal.results.append(strategy.Result(*trial, length, value, share, seconds))
    outcome = "no sound estimate" if value is None else f"{value:.2f}"
    _log.info("%s, after %d steps: %s", trial.candidate, length, outcome)


def _choose(journal: Journal, search: Search, seconds: float | None, *, may_keep: bool) -> None:
    winner = strategy.ranking(journal.results)[0]
    x, steps = winner.result.candidate, winner.result.steps
    longer = strategy.worth_a_run(winner, journal.results, journal.independent or 0)
    keys, length = x.keys(), None if longer else steps
    if x.is_product:
        pace = search.seconds_per_step(x)
        num_experts, length = strategy.product_run(winner, journal.independent or 0, seconds, pace)
        keys = x.keys(num_experts)
    rate = search.learning_rate(x) / (_GENTLER if length is None else 1)
    if x.is_product and strategy.is_unstable(x, journal.results, journal.independent or 0):
        rate /= 2  # since its run has no trial to fall back on
    settings = {**search.penalty(x), "learning_rate": float(f"{rate:.3g}"), **search.overrides(x)}
    settings |= {} if length is None else {"steps": length, "keep": "last"}
    settings |= {"folds": journal.folds or None}
    journal.chosen = {f"model.{key}": value for key, value in keys.items()}
    journal.chosen |= {
        f"train.{key}": value for key, value in settings.items() if value is not None
    }
    journal.kept = steps if may_keep and not longer else None
    journal.reason = f"Chose: {x}. {strategy.reason(journal.results)}"
    journal.reason += _KEPT * (journal.kept is not None)
