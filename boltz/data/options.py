"""What a user can say about how a source is read. Each is a flag, and a keyword of `load_data`."""

import contextlib
import dataclasses
import difflib
import math
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from boltz.core.errors import InputError
from boltz.core.weights import either
from boltz.data.cells import text_of
from boltz.data.schema import Schema
from boltz.data.selection import listed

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

    format: str | None = _option(str, "The format, where the suffix does not tell.")
    variable: str | None = _option(str, "The array, dataset or sheet to read.")
    transpose: bool | None = _option(bool, "Whether the source has a column for each case.")
    num_columns: int | None = _option(int, "The width of a LIBSVM file.")
    alphabet: str | None = _option(str, "protein, rna, dna, or the letters in order.")
    encoding: str | None = _option(str, "That of a text file, such as cp1250.")
    delimiter: str | None = _option(str, "What separates cells: a character, tab or space.")
    decimal: str | None = _option(str, "The decimal mark: point or comma.")
    header: bool | None = _option(bool, "Whether the first row holds names.")
    missing: Any = _option(object, "More spellings of an unknown entry, such as -99.")
    columns: Any = _option(object, "The columns to model, such as age,3-7.")
    drop: Any = _option(object, "Columns to leave out of the model.")
    id: Any = _option(object, "The columns that identify a row; empty for none.")
    categorical: Any = _option(object, "Columns whose every value is a category.")
    label: Any = _option(object, "The column of the class, which is then modelled.")
    weights: Any = _option(object, "The column of the rows' relative weights, as in a survey.")
    counts: Any = _option(object, "The column that says how often each row was observed.")
    reweight: Any = _option(object, "Weigh down rows this identical: 0.8, auto or none.")
    binarize: float | None = _option(float, "Read values above this as 1, and the rest as 0.")
    split: str | None = _option(str, "random, contiguous, group:COLUMN, cluster[:0.8] or none.")

    # The rest are set by the code that asks for a table.
    like: Schema | None = None  # the columns that the result must have: those of a model
    later: bool = False  # `like` is that of the training rows
    grows: bool = False  # its columns may gain words
    partial: bool = False  # it may lack any of those columns, and an array may be a lone row
    group: str | None = None  # the column that `split` names
    numbered: bool = True  # a first row of 0, 1, 2, ... may be a header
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

    @property
    def spellings(self) -> tuple[str, ...]:
        """Of an unknown entry, besides the usual ones."""
        return () if self.missing is None else tuple(map(text_of, listed(self.missing)))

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
