"""A table as it was read."""

from dataclasses import dataclass, field

import numpy as np

from boltz.data.cells import Cells, Dialect, place_of
from boltz.data.schema import Schema


@dataclass(frozen=True, eq=False)
class MetadataColumn:
    """A metadata column: it stays with its rows, but is not modelled."""

    name: str
    cells: np.ndarray  # [rows]: text or numbers
    role: str  # "id", "label", "weights", "counts", "group" or "other"
    position: int | None = None  # among the source's columns


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in the order of their source, and what it takes to point at one or to write it back."""

    values: np.ndarray  # [rows, columns]; NaN is an unknown entry
    source: str
    schema: Schema = None  # type: ignore[assignment]  # by default, only the width
    lines: np.ndarray | None = None  # of the rows in a text file, from 1
    split: str = "train"  # which the source gave it as
    metadata: tuple[MetadataColumn, ...] = ()
    header: tuple[str, ...] | None = None  # the names of all the source's columns
    # Of each column of `values` in the source, or None where that lacks it.
    positions: tuple[int | None, ...] | None = None
    dialect: Dialect = field(default_factory=Dialect)
    verbatim: Cells | None = None  # the source's own cells, if they were kept
    clusters: np.ndarray | None = None  # [rows]: the groups that its split keeps whole
    numbered: bool = False  # it came from a frame whose columns are called 0, 1, 2, ...

    def __post_init__(self) -> None:
        if self.schema is None:
            object.__setattr__(self, "schema", Schema(self.values.shape[1]))

    def having(self, role: str) -> list[MetadataColumn]:
        return [column for column in self.metadata if column.role == role]

    def place(self, row: int, column: int) -> str:
        """Where `values[row, column]` is, as its owner would look for it."""
        position = column if self.positions is None else self.positions[column]
        if position is None:
            name = f'the column "{self.schema.names[column]}"' if self.schema.names else "the label"
            return f"{self.source}, which lacks {name}"
        return self.cell(row, position)

    def cell(self, row: int, position: int) -> str:
        """`place`, by a column of the source."""
        return place_of(self.source, row, position, self.header, self.lines)
