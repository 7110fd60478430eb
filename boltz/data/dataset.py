"""The train, valid and test splits that are made of a source's tables."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from boltz.core.errors import InputError
from boltz.core.lazy import Lazy
from boltz.data import splits, stored
from boltz.data.census import Census
from boltz.data.description import in_words
from boltz.data.options import Options, column_of
from boltz.data.schema import Schema
from boltz.data.splits import SPLITS
from boltz.data.table import Table

Reader = Callable[[Options], Table]

_log = logging.getLogger("boltz")


class Refused(Lazy):
    """A test split that cannot be read as the training rows were. Any use of it says why.

    Its fault must not stop training, which never sees it.
    """

    def __init__(self, reason: str, width: int) -> None:
        super().__init__((0, width), np.uint8, self.refuse)
        self.reason = reason
        _log.warning("The test split cannot be scored, though training is unaffected. %s", reason)

    def refuse(self, *_: Any) -> NoReturn:
        raise InputError(self.reason)

    __getitem__ = __iter__ = astype = refuse


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What `load_data` returns: three splits, each [rows, columns], with NaN for an unknown entry.

    Printed, it says what was understood of its source.

    Numbers are usually stored in the smallest type that holds them, so bits are `uint8`: convert
    them before computing `2 * x - 1`. A split of over 128 MiB stays on disk. It has `shape`,
    `dtype` and `len`, and to index it gives an array; any other use of NumPy reads all of it.

    Attributes:
        name: That of the source.
        train: The training rows.
        valid: The validation rows. An absent split has the shape [0, columns].
        test: The test rows, which have no part in the schema or in training. If they cannot be
            read as the others were, there is a warning, and to use them is an error.
        schema: All that is known of the columns.
        weights: For each weighted split, by its name, the weight or the count of each row. Rows of
            weight zero are left out. After `reweight`, their sum is the effective number of rows.
        counted: Whether those are counts, so that each row was observed so many times.
        clusters: The number of each training row's group or cluster, if the split kept them whole.
    """

    name: str
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    schema: Schema
    tables: tuple[Table, ...]  # everything that was read, before splitting; none is empty
    census: Census  # of all but the test split
    single: bool = False  # the source was one table, with no splits of its own
    # If the source gave no `valid`: how it was taken from the training rows, and a mask of those.
    split: str | None = None
    held: np.ndarray | None = None
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    counted: bool = False
    # The rows list a whole distribution, and are no sample of it: a toy, or a weighted histogram.
    enumerated: bool = False
    # The weights or counts of a source's own `valid`, on the scale that its fingerprint has.
    stamp: np.ndarray | None = None
    reweight: float | None = None  # the identity from which the weights were made, if they were
    clusters: np.ndarray | None = None
    path: Path | None = None  # absolute: of the file or the folder that was read

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={getattr(self, name).shape}" for name in SPLITS)
        return f"Dataset({self.name!r}, {sizes})"

    def __str__(self) -> str:
        return in_words(self)

    @property
    def units(self) -> str | list[str]:
        """The types that suit the columns, for a model's `units`."""
        units = self.schema.units or self.census.judged().units or ()
        return units if isinstance(units, str) else [*units]

    @property
    def groups(self) -> list[list[int]]:
        """The sets of bits of which exactly one is on in every row, for a model's `groups`."""
        return [[*group] for group in self.schema.groups]

    @property
    def titles(self) -> tuple[str, ...] | None:
        """The columns' names, or their numbers in a frame. Those of an array have neither."""
        return self.schema.titles if self.tables[0].numbered else self.schema.names

    @property
    def label(self) -> int | None:
        """The column that holds the class, if the source or an option says so."""
        return self.schema.label

    @property
    def split_by(self) -> str | None:
        """How `valid` was held out: "random", "contiguous", "group", "cluster" or "none".

        It is None if the source had validation rows of its own.
        """
        return self.split and self.split.partition(":")[0]

    def column(self, name: str | int, option: str) -> int:
        """The index of a column, by its name or its number. An error names `option`."""
        return column_of(self.schema.names, self.schema.width, name, option, self.name)

    @property
    def scored_name(self) -> str:
        """Which rows `scored` holds: "test", "valid", "train" or "all"."""
        if isinstance(self.test, Refused):
            self.test.refuse()
        if self.single:
            return "all"
        return "test" if len(self.test) else "valid" if len(self.valid) else "train"

    @property
    def scored(self) -> np.ndarray:
        """The rows to evaluate: a single table whole, or else the most held-out split."""
        return self.tables[0].values if self.single else getattr(self, self.scored_name)

    def refusing_test(self, error: Exception) -> "Dataset":
        """With a test split that raises `error` when it is used."""
        test: Any = Refused(str(error), self.schema.width)
        tables = tuple(table for table in self.tables if table.split != "test")
        return replace(self, test=test, tables=tables, single=False)

    def fingerprint(self) -> str:
        """The SHA-256 of the train and valid rows, as the float32 numbers that a model sees."""
        digest = hashlib.sha256()
        for split in (self.train, self.valid):
            digest.update(np.array(split.shape, "<i8").tobytes())
            for block in stored.chunks(split):
                with np.errstate(over="ignore", invalid="ignore"):
                    chunk = block.astype("<f4")
                    # Zero and NaN each have several bit patterns.
                    chunk += 0
                    chunk[np.isnan(chunk)] = np.nan
                digest.update(chunk.tobytes())
        for name in ("train", "valid"):
            if name in self.weights:
                own = self.stamp if name == "valid" else None
                digest.update((self.weights[name] if own is None else own).astype("<f8").tobytes())
        return digest.hexdigest()


def assembled(name: str, tables: Mapping[str, Reader], options: Options) -> Dataset:
    """From a reader for each split. With no "valid", some of "train" is held out."""
    first = tables["train"](options)
    if not len(first.values):
        raise InputError(f"{first.source}: found no rows. Give at least one.")
    filled = {"train": first}

    def later(key: str, schema: Schema, *, grows: bool) -> Table:
        how = options if options.like else replace(options, like=schema, later=True, grows=grows)
        return tables[key](how)

    if "valid" in tables and len((table := later("valid", first.schema, grows=True)).values):
        filled["valid"] = table
    grown, fault = filled.get("valid", first).schema, None
    schema = replace(first.schema, levels=grown.levels, characters=grown.characters)
    census = Census([*filled.values()], schema, name)
    if options.judged and options.like is None:
        schema = census.judged()
    try:
        if "test" in tables and len((table := later("test", schema, grows=False)).values):
            filled["test"] = table
    except (InputError, OSError) as error:
        fault = error
    train, valid, test = (
        filled[key].values if key in filled else first.values[:0] for key in SPLITS
    )
    method = held = clusters = None
    if "valid" not in tables:
        first = filled["train"] = replace(first, clusters=splits.relatives(first, options))
        method, held = splits.method_for(first, options), splits.held_out(first, options)
        clusters = None if first.clusters is None else first.clusters[~held]
        if held.any():
            train, valid = stored.take(train, ~held), stored.take(train, held)
    elif options.split not in (None, "none"):
        raise InputError(f"{name} has validation rows of its own, so --split does not apply.")
    data = Dataset(
        name,
        train,
        valid,
        test,
        schema,
        tuple(replace(x, split=key) for key, x in filled.items()),
        census,
        single="valid" not in tables and not len(test),
        split=method,
        held=held,
        clusters=clusters,
    )
    return data if fault is None else data.refusing_test(fault)
