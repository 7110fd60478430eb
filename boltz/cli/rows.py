"""The commands that write rows: `sample`, `complete`, `score` and `features`."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from boltz.cli import command, common, output
from boltz.core import lazy
from boltz.core.errors import InputError, some
from boltz.data import stored
from boltz.data.encoding import RefusedError, Words
from boltz.data.load import load_table, schema_of
from boltz.data.options import columns_of
from boltz.data.schema import Schema
from boltz.data.spelling import Spelling
from boltz.data.table import Table

if TYPE_CHECKING:
    from boltz.core.columns import Columns

_NOT_FOR_GIVEN = ("label", "weights", "counts", "split")

_log = logging.getLogger("boltz")


def _define_sample(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_output(values, "The file to write. Its suffix chooses the form.")
    count = "How many. Default: 100, or one for each of several given rows."
    flags.DEFINE_integer("num_samples", None, count, 1, None, values)
    given = (
        "A file of one row, or of one for each sample, whose known entries are clamped. If it has "
        "names, it needs only those columns. Text has blanks, as for boltz complete."
    )
    flags.DEFINE_string("given", None, given, values)
    flags.DEFINE_string("label", None, "The class to dream, as the data spells it.", values)
    flags.DEFINE_float("temperature", 1.0, "T in p ∝ exp(G / T).", flag_values=values)
    start = (
        "Anneal from it to --temperature over --num_sweeps, by the same factor at each sweep. The "
        "samples are then not at equilibrium."
    )
    flags.DEFINE_float("start_temperature", None, start, flag_values=values)
    sweeps = "Stop each chain after so many sweeps, at equilibrium or not."
    flags.DEFINE_integer("num_sweeps", None, sweeps, 0, None, values)
    common.define_reading(values, _NOT_FOR_GIVEN)


@command(
    "boltz sample --model=DIR|FILE --output=F.npy|.csv|.xlsx|.fasta|.txt|.png "
    "[--num_samples=N] [--given=FILE]",
    _define_sample,
)
def sample(values: flags.FlagValues, _: list[str]) -> None:
    """Writes samples from a model: as a table, as sequences, as text or as a picture.

    Unless --num_sweeps is given, they are exact, or from chains that run until they are shown to be
    at equilibrium. A MixingWarning says if the effort ran out first. A model that has learned
    nothing gives independent columns, and says so. A number of samples that cannot fit on the disk
    is refused at once. The reading flags are for --given.

    Forms of --output:
      .csv, .tsv, .xlsx  Names, words and decimals as the data had them.
      .npy               Numbers, with codes for words and letters: int8 where that holds them.
      .fasta             Sequences, for a model of an alignment.
      .txt               One string on each line, for a model of text.
      .png               Up to 1,024 samples. They are shown as images if the network's or the
                         data's rows are, or if their length without the label is a square of 64 or
                         more; and else as a raster.
    """
    import jax

    from boltz.inference import sampling
    from boltz.kernels.random import key_of
    from boltz.runs import hardware
    from boltz.runs.report import pictures

    path = output.path_of(values, "output", (*output.ROWS, ".png"))
    model = common.model_of(values)
    output.check_letters(path, model)
    if path.suffix.lower() == ".png" and model.columns.text:
        raise InputError(f"--output={path}: the model is of text. Write .txt.")
    schema = schema_of(model) or Schema(model.num_visible)
    given, columns = _given(values, model, schema), model.columns
    count = values.num_samples or (len(given) if given is not None and len(given) > 1 else 100)
    if (drawn := path.suffix.lower() == ".png") and count > pictures.MAX_ROWS:
        raise InputError(
            f"A picture shows at most {pictures.MAX_ROWS} samples. Write .npy or .csv."
        )
    dtype = columns.dtype
    output.check_room_for(path, count, schema, dtype.itemsize)
    common.warn_if_untrained(values.model, model)
    _log.info("Sampling on %s.", hardware.describe(model, jax.local_devices()))
    chunks = sampling.chunks(
        model,
        key_of(values.seed),
        count,
        given=given,
        num_sweeps=values.num_sweeps,
        temperature=_temperature(values),
        effort=values.effort,
    )
    rows = (x[:, : model.num_visible].astype(dtype) for x in chunks)
    if drawn:
        from boltz.runs.report import figure

        tables = {"Dreams": np.concatenate(list(rows))}
        png = figure.encoded(pictures.shaded(tables, pictures.Look.of(model), sort=True), "png")
        output.write_bytes(path, png)
    else:
        output.samples(path, count, rows, schema, given)
    print(f"Wrote {count} samples to {path}")


def _temperature(values: flags.FlagValues) -> Any:
    """A number, or a schedule that changes by the same factor at each sweep."""
    from boltz.core import checks

    if values.start_temperature is None:
        return values.temperature
    if values.num_sweeps is None:
        raise InputError("--start_temperature begins a schedule, so give --num_sweeps too.")
    sweeps = values.num_sweeps
    checks.memory(f"A schedule of {sweeps:,} sweeps", 80 * sweeps, "Lower --num_sweeps.", on="host")
    start = checks.positive("--start_temperature", values.start_temperature)
    end = checks.positive("--temperature", values.temperature)
    return lambda progress: start * (end / start) ** progress


def _given(values: flags.FlagValues, model: Any, schema: Schema) -> np.ndarray | None:
    from boltz.core import values as entries
    from boltz.inference.completion import label_of

    given, columns = None, model.columns
    options = common.reading(values, _NOT_FOR_GIVEN)
    if values.given is None and options:
        raise InputError(f"--{min(options)} says how --given is read, but there is no --given.")
    if values.given is not None:
        table = load_table(values.given, options, like=schema, partial=True, blanks=True)
        given = entries.visible_rows(table.source, table.values, columns, table.place)
        entries.one_hot(table.source, given, columns, table.place)
        if values.label is None:
            common.check_order(model, table, given)
    if values.label is None:
        return given
    labelled = np.full((1, model.num_visible), np.nan)
    column = label_of(columns)
    words = None if column in columns.celled else schema.words(column)
    labelled[:, column] = _code(values.label, words)
    entries.visible_rows("--label", labelled, columns, lambda *_: "--label")
    return labelled if given is None else np.where(np.isnan(labelled), given, labelled)


def _code(label: str, words: tuple[str, ...] | None) -> float:
    """As in a file, +1 is the class 1."""
    try:
        if words and label in words:
            return words.index(label)
        code = float(Words(words, Spelling())(label) if words else label)
        if math.isnan(code):
            raise ValueError
        return code
    except (RefusedError, ValueError):
        known = f"one of {some([*map(repr, words)])}" if words else "a number"
        raise InputError(f"--label is {label!r}, but must be {known}.") from None


def _define_writer(values: flags.FlagValues, suffixes: Sequence[str] = output.TABLES) -> None:
    """For a command that writes a line for each row of the data."""
    common.define_model(values)
    common.define_data(values)
    common.define_output(values, f"The file to write: {', '.join(suffixes)}.")


def _define_complete(values: flags.FlagValues) -> None:
    _define_writer(values, output.ROWS)
    probabilities = (
        "A further table, with p(1) for each two-valued column, the probability of each state of "
        "a categorical one, and the mean of a Gaussian one. States are headed COLUMN=VALUE."
    )
    flags.DEFINE_string("probabilities", None, probabilities, values)
    hide = "Columns to treat as unknown, by name or from 0, as in age,5-7."
    flags.DEFINE_string("hide", None, hide, values)


@command(
    "boltz complete --model=DIR|FILE --data=NAME|FILE --output=F.csv|.npy|.xlsx|.txt "
    "[--probabilities=F]",
    _define_complete,
)
def complete(values: flags.FlagValues, _: list[str]) -> None:
    """Fills in each unknown entry with its most probable value, or its mean if it is Gaussian.

    Each is chosen apart from the others; to draw them together, use boltz sample --given. A label
    that the data lacks is unknown, so this also classifies. A table comes back with every column in
    its place, and every known cell as it was written. But .npy and .fasta hold only the model's
    columns. A model that has learned nothing gives the answer for independent columns, and says so.

    Blanks in a line of text:
      _ or ?  Any one character, unless the model's alphabet has that mark. --missing=# names
              another.
      *       At the end of a line: any ending, or none. It cannot follow a blank.
    """
    from boltz.inference import completion
    from boltz.kernels.random import key_of

    path = output.path_of(values, "output", output.ROWS)
    second = None if values.probabilities is None else output.path_of(values, "probabilities")
    model = common.model_of(values)
    output.check_letters(path, model)
    common.warn_if_untrained(values.model, model)
    scored = common.scored(values, model, verbatim=path.suffix.lower() != ".npy", blanks=True)
    rows, table = scored.checked(model), scored.table
    if values.hide is not None:
        hidden = np.isin(np.arange(rows.shape[1]), _hidden(table, values.hide))
        rows = stored.mapped(rows, lambda block: np.where(hidden, np.float32(np.nan), block))
    if model.columns.text and not lazy.has_gaps(rows):
        raise InputError(
            f"{table.source} has no blank to fill. Write _ or ? for one, or if the model has those "
            "as characters, any other that you give to --missing."
        )
    result = completion.complete(model, rows, key_of(values.seed), effort=values.effort)
    gaps, filled = stored.mapped(rows, np.isnan), result.rows
    if model.columns.text and table.lines is not None:  # a window that goes on holds no end
        goes_on = np.append(np.diff(table.lines) == 0, False)[:, None]
        letters = 1 + np.reshape(result.unit_means, (*filled.shape, -1))[..., 1:].argmax(-1)
        filled = np.where(goes_on & np.asarray(gaps), letters, filled)
    output.completed(path, table, filled, gaps)
    if second is not None:
        off = model.columns.space.visible.off
        # A spin's mean becomes p(1).
        chances = stored.mapped(result.unit_means, lambda means: (means - off) / (1 - off))
        output.measures(second, table, chances, _for_each_state(table.schema, model.columns))
    count = sum(np.count_nonzero(block) for block in stored.chunks(gaps))
    method = common.method_in_words(result.method, result.errors)
    print(f"Filled {count} entries of {scored} into {path}. {method}")


def _hidden(table: Table, value: str) -> list[int]:
    """Numbers count the modelled columns that the source has."""
    schema, positions = table.schema, table.positions or range(table.schema.width)
    present = [column for column, position in enumerate(positions) if position is not None]
    names = schema.names and [schema.names[column] for column in present]
    return [present[x] for x in columns_of(names, len(present), value, "--hide", table.source)]


def _for_each_state(schema: Schema, columns: "Columns") -> list[str]:
    """A column of two words has one probability: that of the second."""
    titles = []
    for column, width in enumerate(columns.widths[: schema.width]):
        name, words = schema.names[column] if schema.names else column, schema.words(column) or ()
        if columns.coded[column]:
            units = columns.starts[column] + np.arange(width)
            titles += [f"{name}={columns.state_of(unit, words)}" for unit in units]
        else:
            titles.append(f"{name}={words[1]}" if len(words) == 2 else str(name))
    return titles


@command("boltz score --model=DIR|FILE --data=NAME|FILE --output=F.csv|.npy|.xlsx", _define_writer)
def score(values: flags.FlagValues, _: list[str]) -> None:
    """Writes each row's log-probability plus a constant. A low score marks an unusual row.

    The constant is log Z, so compare only scores of one model, and only rows with the same unknown
    entries. The column is headed score. It has a line for each row, in their order, after their IDs
    or their text. It has no header if the data had no names or IDs, and .npy holds the numbers
    alone.

    A model that has learned nothing gives the answer for independent columns, and says so.
    """
    from boltz.inference.likelihood import score_estimate
    from boltz.kernels.random import key_of

    path = output.path_of(values, "output")
    model = common.model_of(values)
    common.warn_if_untrained(values.model, model)
    scored = common.scored(values, model)
    rows = scored.checked(model)
    estimate = score_estimate(model, rows, key_of(values.seed), effort=values.effort)
    assert estimate.per_row is not None
    output.measures(path, scored.table, estimate.per_row, ["score"])
    print(f"Wrote {scored} to {path}. Their mean score is {estimate}.")
    print(f"Method: {estimate.detail}.")


@command(
    "boltz features --model=DIR|FILE --data=NAME|FILE --output=F.csv|.npy|.xlsx",
    _define_writer,
)
def features(values: flags.FlagValues, _: list[str]) -> None:
    """Writes the mean of each hidden unit, given each row.

    The columns are headed hidden_0, hidden_1 and so on, layer after layer. They have a line for
    each row, in their order, after their IDs or their text. They have no header if the data had no
    names or IDs, and .npy holds the numbers alone.

    A model that has no hidden units, or has learned nothing, is refused.
    """
    from boltz.inference.completion import features_posterior
    from boltz.kernels.random import key_of

    path = output.path_of(values, "output")
    model = common.model_of(values)
    if model.num_hidden:
        common.require_learning(values.model, model, "features")
    scored = common.scored(values, model)
    means, errors, method = features_posterior(
        model, scored.checked(model), key_of(values.seed), effort=values.effort
    )
    output.measures(path, scored.table, means, [f"hidden_{i}" for i in range(means.shape[1])])
    print(f"Wrote the features of {scored} to {path}. {common.method_in_words(method, errors)}")
