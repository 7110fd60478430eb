"""What a user can say about how a source is read. Each is a flag, and a keyword of `load_data`."""

import contextlib
import dataclasses
import difflib
import functools
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from boltz.core.errors import InputError, some
from boltz.core.weights import either
from boltz.data import limits
from boltz.data.spelling import text_of

Names = Sequence[str] | None

DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
IDENTITY = 0.8  # at which sequences count as relatives, unless another is given
_SPLIT = re.compile(r"random|contiguous|none|group:.+|cluster(:(0?\.[0-9]*[1-9][0-9]*|1(\.0*)?))?")
_OF_SOME_FORMATS = (
    *("variable", "transpose", "num_columns", "alphabet"),
    *("encoding", "delimiter", "decimal", "header"),
)
_KINDS: dict[type, tuple[Any, str]] = {
    str: (str, "text"),
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    object: (object, ""),
}


def _option(kind: type, meaning: str) -> Any:
    return dataclasses.field(default=None, metadata={"kind": kind, "help": meaning})


@dataclasses.dataclass(frozen=True)
class Options:
    """None leaves a choice to the reader. An `object` is a list, or text with commas."""

    format: str | None = _option(
        str,
        "The format, where the file does not tell: text (a table), lines, xlsx, parquet, npy, npz, "
        "matlab, hdf5, idx, libsvm, fasta, a2m, aln, stockholm or haplotypes.",
    )
    variable: str | None = _option(str, "The array, dataset, sheet or alignment to read.")
    transpose: bool | None = _option(bool, "Whether the source has a column for each case.")
    num_columns: int | None = _option(int, "The width of a LIBSVM file, or of a row of text.")
    alphabet: str | None = _option(str, "The letters in order; or protein, rna or dna.")
    encoding: str | None = _option(str, "The encoding of a text file, such as cp1250.")
    delimiter: str | None = _option(str, "What separates cells: a character, tab or space.")
    decimal: str | None = _option(str, "The decimal mark: point or comma.")
    header: bool | None = _option(bool, "Whether the first row holds names.")
    missing: Any = _option(object, "Codes for an unknown entry: -99, or trust:9 for one column.")
    levels: Any = _option(object, "The values that a column can take: trust:1..5,size:S+M+L.")
    bounds: Any = _option(object, "The range of a column of numbers: age:18..99,debt:..0.")
    columns: Any = _option(object, "The columns to model, by name or number from 0: age,3-7.")
    drop: Any = _option(object, "Columns to leave out of the model.")
    id: Any = _option(object, "The columns that identify a row; empty for none.")
    categorical: Any = _option(object, "Columns whose every value is a category.")
    label: Any = _option(object, "The column of the class, which is then modelled.")
    weights: Any = _option(object, "The column of the rows' relative weights, as in a survey.")
    counts: Any = _option(object, "The column that says how often each row was observed.")
    reweight: Any = _option(object, "Weigh down rows this identical: 0.8, auto or none.")
    binarize: float | None = _option(float, "Read values above this as 1, and the rest as 0.")
    split: str | None = _option(
        str, "The rows to hold out: random, contiguous, group:COLUMN, cluster[:0.8] or none."
    )

    # The rest are set by the code that asks for a table.
    like: Any = None  # the Schema through which the source is read, such as a model's
    later: bool = False  # `like` is that of the training rows
    grows: bool = False  # its columns may gain words
    partial: bool = False  # it may lack any of those columns, and an array may be a lone row
    group: str | None = None  # the column that `split` names
    numbered: bool = True  # a first row of 0, 1, 2, ... may be a header
    judged: bool = True  # the types of the columns are wanted
    blanks: bool = False  # lines of text are to be completed
    verbatim: bool = False  # keep the cells, to write them back

    @classmethod
    def of(cls, given: Mapping[str, Any], **internal: Any) -> "Options":
        """From what a user gave, which is checked."""
        for name, value in given.items():
            if name not in OPTIONS:
                close = difflib.get_close_matches(name, OPTIONS, 1) or OPTIONS
                raise InputError(f"There is no option {name!r}. Use {', '.join(close)}.")
            kind, told = _KINDS[OPTIONS[name]["kind"]]
            if value is not None and not isinstance(value, kind):
                raise InputError(f"{name} is {value!r}, but must be {told}.")
        options = cls(**given, **internal)
        either(options.weights, options.counts)
        if options.binarize is not None and options.bounds:
            raise InputError("--binarize leaves no numbers for --bounds. Give one of them.")
        if options.decimal not in DECIMALS:
            raise InputError(f"--decimal is {options.decimal!r}. Give point or comma.")
        if isinstance(threshold := options.binarize, bool) or not math.isfinite(threshold or 0):
            raise InputError(f"--binarize is {threshold}. Give a threshold, such as 0.5 or 127.")
        if options.split is not None and not _SPLIT.fullmatch(options.split):
            raise InputError(
                f"--split is {options.split!r}. Give random, contiguous, group:COLUMN, cluster, "
                "cluster:IDENTITY with an identity above 0 and at most 1, or none."
            )
        kind, _, column = (options.split or "").partition(":")
        return dataclasses.replace(
            options,
            group=column if kind == "group" else None,
            binarize=None if threshold is None else float(threshold),
            reweight=_reweight(options.reweight),
        )

    @property
    def weighing(self) -> str | None:
        """Which is given of "weights" and "counts"."""
        return next((x for x in ("weights", "counts") if getattr(self, x) is not None), None)

    @functools.cached_property
    def codes(self) -> set[str]:
        """Whatever stands for an unknown entry in some column, besides the usual spellings."""
        stored = () if self.like is None else (self.like.missing, *self.like.missing_in.values())
        given = (codes for _, codes in by_column(self.missing, "--missing"))
        items = [*map(text_of, listed(self.missing))] if isinstance(self.missing, str) else []
        return {code for codes in (*stored, *given, items) for code in codes}

    def check_only(self, taken: Collection[str], source: str, kind: str) -> None:
        """An option that has no effect on a format would leave its user misled."""
        for name in _OF_SOME_FORMATS:
            if getattr(self, name) is not None and name not in taken:
                raise InputError(f"{source} is {kind}, so --{name} does not apply. Leave it out.")


def _reweight(given: Any) -> float | str | None:
    """An identity, "auto" or None."""
    text = str(given).strip().lower()
    if text in ("none", "off", "false", "no", "", "0", "0.0"):
        return None
    if text in ("auto", "true"):
        return "auto" if text == "auto" else IDENTITY
    with contextlib.suppress(ValueError):
        if 0 < (identity := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return identity
    raise InputError(
        f"--reweight is {given!r}. Give an identity above 0 and at most 1, such as 0.8; auto, "
        "which is 0.8 for an alignment alone; or none."
    )


# The "kind" and "help" of each option that a user may give.
OPTIONS = {field.name: field.metadata for field in dataclasses.fields(Options) if field.metadata}


def listed(value: Any, separator: str = ",") -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(separator) if item.strip()]
    return list(value) if np.iterable(value) else [value]


def column_of(names: Names, count: int, name: str | int, option: str, source: str) -> int:
    """The index of a column given by its name in a header, or by its number from 0."""
    if names and isinstance(name, str) and names.count(name) == 1:
        return names.index(name)
    if re.fullmatch(r"-?[0-9]+", str(name)) and -count <= int(name) < count:
        return int(name) % count
    if names and names.count(str(name)) == 1:
        return names.index(str(name))
    known = f", or one of the names {some([*map(repr, names)], 20)}" if names else ""
    raise InputError(
        f"{option} is {name!r}, but {source} has no one such column. Give a number from 0 "
        f"to {count - 1}, or -1 for the last{known}."
    )


def columns_of(
    names: Names, count: int, value: Any, option: str, source: str, separator: str = ","
) -> list[int]:
    """Names, numbers from 0, and ranges such as 3-7, which include both ends."""
    found: list[int] = []
    known = {*(names or ())} - {""}
    for item in [value] if isinstance(value, str) and value in known else listed(value, separator):
        span = None if item in known else re.fullmatch(r"([0-9]+)-([0-9]+)", str(item))
        ends = map(int, span.groups()) if span else (item, item)
        first, last = (column_of(names, count, end, option, source) for end in ends)
        if last < first:
            raise InputError(f"{option} holds the range {item}, which runs backwards.")
        found += range(first, last + 1)
    return found


def by_column(
    value: Any, option: str, whole: Collection[str] = ()
) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The column and the values of each item, as in trust:8+9, or of a mapping's.

    The column is None for an item that names none, or is among those to be taken `whole`.
    """
    if isinstance(value, Mapping):
        for column, values in value.items():
            yield column, _values(values)
        return
    for item in () if value is None else listed(value):
        column, colon, values = text_of(item).rpartition(":")
        colon = "" if text_of(item) in whole else colon
        if colon and not (column and values):
            raise InputError(f"{option} holds {item!r}. Give a column and its values: trust:8+9.")
        named = colon and not re.fullmatch(r"(\d\d:)+\d\d", text_of(item))  # 99:99 is a time
        yield (column.strip(), _values(values)) if named else (None, (text_of(item),))


def _values(given: Any) -> tuple[str, ...]:
    # A + may also be a sign, or part of a word such as 65+.
    items = re.split(r"(?<=.)(?<![0-9][eE])\+(?=[^+])", given) if isinstance(given, str) else given
    return tuple(map(text_of, listed(items)))


def expanded(values: Sequence[str], option: str) -> tuple[str, ...]:
    """With each range, such as 1..5, written out."""
    found: list[str] = []
    for value in values:
        ends = re.fullmatch(r"(-?[0-9]+)\.\.(-?[0-9]+)", value)
        span = range(int(ends[1]), int(ends[2]) + 1) if ends else None
        if span is not None and not 0 < span.stop - span.start <= limits.MAX_CATEGORIES:
            raise InputError(f"{option} holds {value}. Give a short range that rises, as in 1..5.")
        found += [value] if span is None else map(str, span)
    return tuple(found)
