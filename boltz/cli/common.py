"""What the commands share: their flags, the model and the rows that those name, and its checks."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from absl import flags

from boltz.cli import config, keys
from boltz.core.errors import InputError
from boltz.core.files import located
from boltz.data import weights
from boltz.data.clusters import neighbours
from boltz.data.dataset import Dataset
from boltz.data.load import load_with, schema_of
from boltz.data.options import OPTIONS, Options
from boltz.data.table import Table

_REMEDY = (
    "Train for longer, by repeating its command with a larger --config.train.minutes or "
    "--config.train.steps. If step 0 is still kept, validation finds no dependence between the "
    "columns, and it takes more rows."
)
_MODEL = "A work directory or a model file."
_CONFIG = (
    "Only for a model with code of your own: the config file that built it. It gets the keys that "
    "the model was trained with."
)
_EFFORT = (
    "The most updates, each of one unit in one chain, to spend on what is not exact. Default: "
    "what two CPU cores do in about 200 seconds, and more on accelerators. On a CPU a pairwise "
    "model's log Z gets twice that. Easy models stop sooner."
)
_DATA = (
    "A named set, a file or a folder: its test split, or a single table as a whole. Its columns "
    "are matched to the model's by name, or else by position."
)

_log = logging.getLogger("boltz")


def define_reading(values: flags.FlagValues, without: Collection[str] = ()) -> None:
    for name, option in OPTIONS.items():
        if name not in without:
            keys.DEFINERS[option["kind"]](name, None, option["help"], flag_values=values)


def reading(values: flags.FlagValues, without: Collection[str] = ()) -> dict[str, Any]:
    return {x: values[x].value for x in OPTIONS if x not in without and values[x].present}


def define_model(values: flags.FlagValues, meaning: str = _MODEL) -> None:
    flags.DEFINE_string("model", None, meaning, values, required=True)
    flags.DEFINE_string("config", None, _CONFIG, values)
    define_effort(values)


def define_effort(values: flags.FlagValues) -> None:
    flags.DEFINE_float("effort", None, _EFFORT, 1, None, values)
    define_seed(values)


def define_seed(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "Fixes whatever is drawn.", 0, None, values)


def define_data(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, _DATA, values, required=True)
    define_reading(values)


def define_output(values: flags.FlagValues, meaning: str) -> None:
    flags.DEFINE_string("output", None, meaning, values, required=True)


def define_json(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print JSON, and nothing else, on standard output.", values)


def define_level(values: flags.FlagValues) -> None:
    meaning = "Of the intervals, for a model that was trained with --config.train.bootstrap."
    flags.DEFINE_float("level", 0.9, meaning, flag_values=values)


def model_of(values: flags.FlagValues) -> Any:
    return loaded(values.model, values.config, keys.flagged(values))


def loaded(path: str, config_file: str | None, given: dict[str, Any]) -> Any:
    """Code comes only from a config file that the user names. It gets the model's recorded keys."""
    from flax import nnx

    from boltz.models.base import Tabular
    from boltz.runs import model_file, origin

    if config_file is None:
        for key in given:
            raise InputError(f"--config.{key} overrides a config file. Give one with --config.")
        return model_file.load(path)
    chosen = config.read(config_file, given, origin.in_file(path).get("keys"))

    def code_for(num_columns: int) -> Any:
        model = (build := chosen.get("model.build")) and build(num_columns, nnx.Rngs(0))
        if not (hasattr(model, "net") or (isinstance(model, Tabular) and model.has_own_code())):
            raise InputError(
                f"--config={config_file} has no model.build that returns a boltz.Undirected, or "
                "a subclass with its own goodness. Give the config that trained the model."
            )
        return model

    return model_file.load_with(path, code_for)


def check_level(values: flags.FlagValues, model: Any) -> None:
    if values["level"].present and model.replicas is None:
        raise InputError(
            f"--level is for intervals, but {values.model} has no bootstrap replicas. Train with "
            "--config.train.bootstrap=20, or leave it out."
        )


@dataclasses.dataclass(frozen=True)
class Scored:
    """The rows that a command works on: a single table whole, or else the most held-out split."""

    data: Dataset
    table: Table
    weights: np.ndarray | None

    def checked(self, model: Any) -> np.ndarray:
        from boltz.core.values import observed

        rows = observed(self.table.source, self.table.values, model.columns, self.table.place)
        check_order(model, self.table, rows)
        return rows

    def __str__(self) -> str:
        return f"{len(self.table.values)} rows ({self.data.scored_name}) of {self.data.name}"


def scored(values: flags.FlagValues, model: Any, *, source: Any = None, **internal: Any) -> Scored:
    """Those of --data, or of `source`. `internal` are fields of `Options`."""
    given = reading(values)
    if "train" not in values or values.train is None:  # then no rows need be held out
        given.setdefault("split", "none")
    options = Options.of(given, like=schema_of(model), **internal)
    data = load_with(values.data if source is None else source, options)
    table = scored_table(data)
    weighed = table.having("weights") or table.having("counts")
    if data.reweight:
        return Scored(data, table, 1 / neighbours(table.values, data.reweight))
    return Scored(data, table, weights.of_table(table) if weighed else None)


def check_order(model: Any, table: Table, rows: np.ndarray) -> None:
    """A model that is sampled with no chain can be given only the columns that it draws first."""
    if model.structure().normalised:
        model.turns.check_prefixes(table.source, rows, table.place)


def scored_table(data: Dataset) -> Table:
    """The table that `data.scored` comes from."""
    split = "train" if data.single else data.scored_name
    return next(table for table in data.tables if table.split == split)


def method_in_words(name: str, errors: np.ndarray) -> str:
    if name == "exact":
        return "Method: exact."
    return f"Method: chains, with a standard error of up to {errors.max():.3f}."


def require_learning(source: str, model: Any, result: str) -> None:
    """For a command whose `result` is read off the couplings."""
    if cause := _why_untrained(source, model):
        raise InputError(
            f"{source} has learned nothing: {cause}. So its {result} would mean nothing. {_REMEDY}"
        )


def warn_if_untrained(source: str, model: Any) -> None:
    """For a command whose answer is right for independent columns too, which may be the truth."""
    if cause := _why_untrained(source, model):
        _log.warning(
            "%s has learned nothing: %s. So the results lack the data's correlations. %s",
            *(source, cause, _REMEDY),
        )


def _why_untrained(source: str, model: Any) -> str | None:
    """A run knows which step it kept. Without one, the parameters have to tell."""
    from boltz.learning.training import kept_step
    from boltz.runs import sources

    if (first := model.has_first_weights()) is False:
        return None
    folder = sources.run_keeping(located(source))
    summary = folder.read_summary() if folder else {}
    if not folder or (best := summary.get("best_step")) is None:
        return "its couplings are still those that a new model starts with" if first else None
    history = folder.read_metrics() if folder.metrics.exists() else []
    began_with = (identity := folder.identity()) and identity.values.get("model.start")
    if kept_step(history, best) != 0 or (began_with and not first):
        return None
    return "its run kept step 0, from before any training"


@contextlib.contextmanager
def errors_only() -> Iterator[None]:
    level = _log.level
    _log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        _log.setLevel(level)
