"""Tables whose columns have types, as grids of cells: pandas frames and Parquet files."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.extras import need
from boltz.data import grid, limits
from boltz.data.cells import text_of
from boltz.data.grid import Grid
from boltz.data.opening import damage
from boltz.data.options import Options
from boltz.data.table import Table
from boltz.data.tabulate import tabulate


def read_frame(frame: Any, source: str, options: Options) -> Table:
    """Its index is not read."""
    frame = frame.T if options.transpose else frame
    dtypes = list(frame.dtypes)
    for column, (name, dtype) in enumerate(zip(frame.columns, dtypes, strict=True)):
        if getattr(dtype, "kind", "") == "c":
            raise InputError(f'{source}, column "{name}": found complex numbers. Give real ones.')
        for kind in {*map(type, frame.iloc[:, column])} if dtype.name == "object" else ():
            if not issubclass(kind, Hashable):
                raise InputError(
                    f'{source}, column "{name}": found the type {kind.__name__}, but need one '
                    "value in each cell. Give each of its entries a column, or remove it."
                )
    numeric = len({*dtypes}) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "iuf"

    def blocks() -> Iterator[np.ndarray]:
        step = max(1, grid.BLOCK // len(dtypes))
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            if numeric:
                yield part.to_numpy()
            else:
                cells = part.astype(object).to_numpy(copy=True)
                cells[part.isna().to_numpy()] = None
                yield cells

    declared = tuple(i for i, dtype in enumerate(dtypes) if dtype.name == "category")
    return tabulate(_grid(source, frame.columns, blocks(), declared), options)


def read_parquet(path: Path, options: Options) -> Table:
    parquet = need("pyarrow.parquet", "Reading Parquet")
    types, source = need("pyarrow", "Reading Parquet").types, str(path)
    with path.open("rb") as content:
        with damage(source):
            file = parquet.ParquetFile(content)
            fields, about = list(file.schema_arrow), file.metadata
            groups = map(about.row_group, range(about.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
        limits.check_shape(source, about.num_rows, len(fields))
        # A constant column takes almost no room even when it is unpacked, so entries count too.
        limits.check_growth(
            source, path.stat().st_size, max(size, about.num_rows * len(fields) // 8)
        )
        for field in fields:
            if types.is_nested(field.type):
                raise InputError(
                    f'{source}, column "{field.name}": found {field.type}, but need one value in '
                    "each cell. Save each of its entries as a column."
                )
        kinds = {field.type for field in fields}
        numeric = len(kinds) == 1 and (types.is_integer(*kinds) or types.is_floating(*kinds))

        def blocks() -> Iterator[np.ndarray]:
            with damage(source):
                for batch in file.iter_batches(max(1, grid.BLOCK // len(fields))):
                    if numeric:
                        yield np.column_stack([x.to_numpy(False) for x in batch.columns])
                    else:
                        yield np.array([x.to_pylist() for x in batch.columns], object).T

        declared = tuple(i for i, field in enumerate(fields) if types.is_dictionary(field.type))
        names = [field.name for field in fields]
        with damage(source):
            levels = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        index = [i for i, name in enumerate(names) if name in levels]
        return tabulate(_grid(source, names, blocks(), declared), options, index)


def _grid(
    source: str, names: Sequence[Any], blocks: Iterator[np.ndarray], declared: tuple[int, ...]
) -> Grid:
    if not len(names):
        raise InputError(f"{source}: found no columns. Give at least one.")
    texts = tuple(map(text_of, names))
    numbered = texts == tuple(map(str, range(len(texts))))  # as pandas numbers an array's columns
    found = Grid(source, len(texts), texts, grid.counted(blocks), categorical=declared)
    return dataclasses.replace(found, names=None, numbered=True) if numbered else found
