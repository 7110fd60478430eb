"""Rows and weights as panels: as images where they could be, and else as matrices or as text."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from boltz.core.pairs import Pairs
from boltz.data.schema import Schema
from boltz.models.maxent import MaxEnt
from boltz.models.potts import norms_of

MAX_ROWS, WRITTEN_ROWS = 1024, 12
SIDE = 4.2  # inches, of a panel

_MOSAIC, _MOST_PIXELS = 560, 2**21  # the width to which tiles are enlarged, and all of their pixels
_RASTER_COLUMNS, _TEXT_COLUMNS, _LETTERS = 1024, 40, 2000
_MOST_UNITS, _MOST_CELLS, _MOST_ARRAYS = 64, 256, 4  # that are labelled; along a side; of a model
_SIGNS = "Red is positive, and blue negative."
_TITLES = {
    "weights": "Couplings of pairs",
    "bias": "Biases",
    "triplet_weights": "Couplings of triplets",
    "potential": "The potential V(K)",
}


class Panel(NamedTuple):
    title: str
    about: str  # what it shows, in a sentence or two
    draw: Callable[[Any], object]  # on Matplotlib's axes
    size: tuple[float, float] = (SIDE, 3.0)  # inches


class Table(NamedTuple):
    title: str
    about: str
    cells: list[list[str]]
    header: Sequence[str] = ()  # none for sequences, of which each is one cell


class Axis(NamedTuple):
    meaning: str
    name: Callable[[int], str] = str


@dataclasses.dataclass(frozen=True)
class Look:
    """What is known of some rows, besides their values."""

    schema: Schema
    columns: Any  # those of a model, or None
    shape: tuple[int, ...] = ()  # of the image that a row holds
    guessed: bool = False  # nothing but the number of columns speaks for that shape
    label: int | None = None  # a column that is no part of the image

    @classmethod
    def of(cls, model: Any, schema: Schema | None = None, shape: Any = None) -> "Look":
        schema = schema or model.schema or Schema(model.num_visible)
        columns = None if model is None else model.columns
        label = schema.label if columns is None or columns.label is None else columns.label
        sizes = {schema.width: None} | ({} if label is None else {schema.width - 1: label})
        for known in (shape, schema.shape, getattr(model, "shape", None)):
            if known is not None and len(known) == 2 and math.prod(known) in sizes:
                return cls(schema, columns, tuple(known), False, sizes[math.prod(known)])
        for size, apart in sizes.items():
            # Pixels have no words, and no names but numbered ones, such as pixel17.
            stems = {re.sub(r"\d+", "", x) for i, x in enumerate(schema.names or ()) if i != apart}
            letters = schema.alphabet or schema.characters
            worded = letters or schema.levels.keys() - {apart} or len(stems) > 1
            if (side := math.isqrt(size)) >= 8 and side**2 == size and not worded:
                return cls(schema, columns, (side, side), True, apart)
        return cls(schema, columns)

    def name(self, column: int) -> str:
        """Positions in a sequence are counted from 1, and other columns from 0."""
        names = self.schema.names
        return names[column] if names else str(column + bool(self.schema.alphabet))

    def unit_name(self, unit: int) -> str:
        name, words = self.name(column := self.columns.owner[unit]), self.schema.words(column)
        if self.columns.coded[column]:
            return f"{name}: {self.columns.state_of(unit, words)}"
        return f"{name}: {words[1]}" if words and len(words) == 2 else name

    def darkness(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each table's entries from 0 to 1, on one scale. A column's highest value is 1."""
        n, together = self.schema.width, np.concatenate(tables, dtype=np.float32)
        low, high = np.fmin.reduce(together), np.fmax.reduce(together)
        if self.columns is not None:
            real = self.columns.real[:n]
            low = np.where(real, low, self.columns.off[:n])
            high = np.where(real, high, np.maximum(self.columns.widths[:n] - 1, 1))
            for column, kind in self.columns.celled.items():
                low[column], high[column] = kind.points[[0, -1]]
        elif self.shape or np.fmax.reduce(np.maximum(high, -low)) <= 1:
            pixels = np.arange(n) != self.label
            low[pixels] = np.fmin.reduce(low[pixels], initial=0)
            high[pixels] = np.fmax.reduce(high[pixels], initial=1e-30)
        scaled = [np.clip((rows - low) / np.maximum(high - low, 1e-30), 0, 1) for rows in tables]
        return scaled if self.label is None else [np.delete(x, self.label, 1) for x in scaled]

    def suits_text(self, tables: Mapping[str, np.ndarray]) -> bool:
        """Whether shades of grey would say less than the entries do."""
        worded = self.schema.alphabet or self.schema.characters or self.schema.levels
        if self.shape or worded or self.schema.width > _TEXT_COLUMNS:
            return bool(worded) and not self.shape
        if self.columns is not None:
            return bool(self.columns.real.any() or self.columns.coded.any())
        return bool(self.schema.names) and any((np.abs(x) > 1).any() for x in tables.values())


def shortened(text: str, most: int = 28) -> str:
    """On one line, and cut in the middle, since names often differ only at one end."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def written(title: str, rows: np.ndarray, look: Look) -> Table:
    """Rows in their owner's words."""
    if look.schema.characters:
        return Table(title, f"{_count(rows)}.", [[x] for x in look.schema.strings(rows)])
    most, decimals = _LETTERS if look.schema.alphabet else _TEXT_COLUMNS, look.schema.decimals
    decoded, about = look.schema.decode(rows)[:, :most], f"{_count(rows)}.{_cut(most, look)}"
    if look.schema.alphabet:
        return Table(title, about, [["".join(x or "?" for x in row)] for row in decoded])
    about += " An empty cell is unknown." if np.isnan(rows[:, :most]).any() else ""
    cells = [[_cell(x, decimals.get(column)) for column, x in enumerate(row)] for row in decoded]
    return Table(title, about, cells, [shortened(look.name(i), 60) for i in range(len(cells[0]))])


def _cell(value: Any, decimals: int | None) -> str:
    if value is None or isinstance(value, str):
        return shortened(value or "", 60)
    if decimals is None and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:z.{max(decimals or 0, 0)}f}"


def shaded(tables: Mapping[str, np.ndarray], look: Look, *, sort: bool = False) -> list[Panel]:
    """Each table as tiles or as a raster. Rasters are easier to compare if they `sort`."""
    panels = []
    for title, rows in zip(tables, look.darkness(list(tables.values())), strict=True):
        key = (
            f" Black is the highest value{', and mid grey is unknown' * int(np.isnan(rows).any())}."
        )
        if look.shape:
            about = f"{_count(rows)}, each as an image of {look.shape[0]} × {look.shape[1]}"
            about += ", a shape guessed from the number of columns." if look.guessed else "."
            across = len(rows) if len(rows) <= 10 and max(look.shape) <= 64 else None
            panels.append(_tiles(title, about + key, rows.reshape(-1, *look.shape), None, across))
        else:
            about = f"{_count(rows)}, one on each line{', the darkest last' * sort}."
            about += _cut(_RASTER_COLUMNS, look) + key
            rows = rows[:, :_RASTER_COLUMNS]
            rows = rows[np.argsort(np.nansum(rows, 1), kind="stable")] if sort else rows
            panels.append(_cells(title, about, rows, None, {}, _labels(rows.shape[1], look.name)))
    return panels


def _count(rows: np.ndarray) -> str:
    return "1 row" if len(rows) == 1 else f"{len(rows)} rows"


def _cut(most: int, look: Look) -> str:
    width = look.schema.width
    return f" Only the first {most:,} of {width:,} columns are shown." if width > most else ""


def weights(model: Any, look: Look) -> list[Panel]:
    """The couplings of a pairwise model, and the largest arrays of any other."""
    if model.has_own_code():
        return _arrays(nnx.to_pure_dict(nnx.state(model, nnx.Param)), look)
    if isinstance(model, MaxEnt):
        terms = model.to_arrays(convention=str(model.units))
        return _arrays({name: terms.get(name) for name in _TITLES}, look)
    if not (structure := model.structure()).pairwise:
        shown = getattr(model, "experts", [model])[0]
        return _arrays(shown.to_arrays() | {"base": None}, look)
    if structure.tied:
        filters, wide = map(np.asarray, structure.weights[:2])
        shared = _filters("Filters", _SIGNS, structure.grid.as_squares(filters[:_MOST_UNITS]))
        return [shared, _onto("Visible to global", wide.T, look, "global units")]
    first, *deeper = map(np.asarray, jax.tree.leaves(structure.weights))
    if structure.degree is not None:
        return [_graph(model.edges, first, look)]
    if structure.blocked:
        return [_among_sites("Visible to visible", structure.pairs, first, look)]
    if structure.lateral:
        n, hidden = structure.space.num_visible, Axis("hidden units")
        found = [_among("Visible to visible", first[:n, :n], look)]
        if len(first) > n:
            found.insert(0, _onto("Visible to hidden", first[:n, n:], look))
        if first[n:, n:].any():
            found.append(_matrix("Hidden to hidden", first[n:, n:], hidden, hidden))
        return found
    found = [_onto("Visible to layer 1" if deeper else "Visible to hidden", first, look)]
    for k, array in enumerate(deeper[: _MOST_ARRAYS - 1], 1):
        axes = Axis(f"layer {k}"), Axis(f"layer {k + 1}")
        found.append(_matrix(f"Layer {k} to layer {k + 1}", array, *axes))
    return found


def _arrays(tree: Any, look: Look) -> list[Panel]:
    """An array with a row for each unit is taken to act on the units."""
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(x, np.float32)
        for path, x in jax.tree.leaves_with_path(tree)
        if isinstance(x, np.ndarray | jax.Array)
        and x.size
        and jax.dtypes.issubdtype(x.dtype, np.floating)
    }
    largest = sorted(arrays, key=lambda name: -arrays[name].size)[:_MOST_ARRAYS]
    found, n = [], look.columns.space.num_visible
    for name in sorted(largest, key=lambda name: (-arrays[name].ndim, name)):
        array = arrays[name]
        title = _TITLES.get(name) or f"{shortened(name, 60)} {list(array.shape)}"
        if array.ndim < 2:
            found.append(_entries(title, array.ravel(), "entries"))
        elif name == "weights" and array.shape == (n, n):
            found.append(_among(title, array, look))
        elif array.ndim == 2 and len(array) == look.columns.space.size:
            found.append(_onto(title, array[:n], look, "outputs"))
        else:
            axes = Axis("its leading axes"), Axis("its last axis")
            found.append(_matrix(title, array.reshape(-1, array.shape[-1]), *axes))
    return found


def _entries(title: str, values: np.ndarray, what: str, most: int = 2048) -> Panel:
    """A dot for each, or a histogram of many."""

    def draw(axes: Any) -> None:
        if len(values) <= most:
            axes.plot(values, ".")
            axes.set(xlabel="entry", ylabel="value")
            axes.locator_params(axis="x", integer=True)
        else:
            axes.stairs(*np.histogram(values.astype(np.float64), 40))
            axes.set(xlabel="weight", ylabel=what)

    return Panel(title, f"The values of the {len(values):,} {what}.", draw)


def _graph(edges: np.ndarray, values: np.ndarray, look: Look) -> Panel:
    if (size := look.columns.size) > _MOST_CELLS:
        return _entries("Weights of the edges", values, "edges", most=0)
    matrix, n = np.zeros((size, size), np.float32), look.schema.width
    matrix[tuple(edges.T)] = values
    nodes = Axis("nodes", lambda i: look.name(i) if i < n else f"hidden {i - n}")
    return _matrix("Weights of the edges", matrix + matrix.T, nodes, nodes)


def _onto(title: str, array: np.ndarray, look: Look, what: str = "hidden units") -> Panel:
    """`array` is [visible units, hidden], of which the strongest are shown."""
    chosen = np.argsort(-np.einsum("ij,ij->j", array, array), kind="stable")[:_MOST_UNITS]
    which = f"the {len(chosen)} strongest of " * (len(chosen) < array.shape[1])
    which += f"the {array.shape[1]:,} {what}"
    if (pixels := _pixels(look)) is not None:
        about = f"The weights of {which}, the strongest first. {_SIGNS}"
        return _filters(title, about, array[:, chosen].T[:, pixels])
    chosen = np.sort(chosen)
    hidden = Axis(which, lambda i: str(chosen[i]))
    if (spans := _spans(look)) is None:
        return _matrix(title, array[:, chosen], Axis("visible units", look.unit_name), hidden)
    norms = [np.linalg.norm(_centred(array[span, chosen]), axis=0) for span in spans]
    return _matrix(title, np.array(norms), Axis("columns", look.name), hidden, signed=False)


def _among(title: str, array: np.ndarray, look: Look) -> Panel:
    """`array` is [visible units, visible units]."""
    if (pixels := _pixels(look)) is not None:
        marks = [((np.arange(min(8, n)) + 0.5) * n / min(8, n)).astype(int) for n in pixels.shape]
        about = (
            f"Each tile has the weights onto one pixel, and lies where that pixel does. {_SIGNS}"
        )
        filters = array[:, pixels[np.ix_(*marks)].ravel()].T[:, pixels]
        return _filters(title, about, filters, len(marks[1]))
    if (spans := _spans(look)) is None:
        units = Axis("visible units", look.unit_name)
        return _matrix(title, array, units, units)
    starts, widths = np.array([(span.start, span.stop - span.start) for span in spans]).T
    squares = []
    for block in (_centred(array[span]) for span in spans):
        # Centring the other side too takes (Σ w)² / width from each Σ w².
        shared = np.square(np.add.reduceat(block, starts, 1)).sum(0) * (widths > 1) / widths
        squares.append(np.add.reduceat(np.square(block).sum(0), starts) - shared)
    columns = Axis("columns", look.name)
    return _matrix(title, np.sqrt(np.maximum(squares, 0)), columns, columns, signed=False)


def _among_sites(title: str, pairs: Pairs, blocks: np.ndarray, look: Look) -> Panel:
    if _spans(look) is None:
        return _among(title, pairs.matrix(blocks), look)
    columns = Axis("columns", look.name)
    return _matrix(title, norms_of(pairs, blocks), columns, columns, signed=False)


def _pixels(look: Look) -> np.ndarray | None:
    """The unit of each pixel, if each has just one: [height, width]."""
    own = np.flatnonzero(np.arange(look.schema.width) != look.label)
    single = look.shape and look.columns.widths[own].max() == 1
    return look.columns.starts[own].reshape(look.shape) if single else None


def _spans(look: Look) -> list[slice] | None:
    """The units of each visible column, if their states are too many to show one by one."""
    n, size = look.columns.num_visible, look.columns.space.num_visible
    ends = itertools.pairwise([*look.columns.starts[:n], size])
    return [slice(*pair) for pair in ends] if size > max(_MOST_UNITS, n) else None


def _centred(block: np.ndarray) -> np.ndarray:
    """In the zero-sum gauge: what all the states of a column share is only a bias."""
    return block - block.mean(0) if len(block) > 1 else block


def _filters(title: str, about: str, filters: np.ndarray, across: int | None = None) -> Panel:
    return _tiles(title, about, filters, (-_limit(filters), _limit(filters)), across)


def _matrix(title: str, array: np.ndarray, rows: Axis, columns: Axis, signed: bool = True) -> Panel:
    about = f"Down: {rows.meaning}. Across: {columns.meaning}. "
    about += _SIGNS if signed else "A cell is the norm of the weights that it stands for."
    down, across = (-(-size // _MOST_CELLS) for size in array.shape)
    if down * across > 1:
        about += f" Of each block of {down} × {across}, the largest in size is shown."
        array = _strongest(_strongest(array, down).T, across).T
    left = _labels(array.shape[0], lambda i: rows.name(i * down))
    foot = _labels(array.shape[1], lambda i: columns.name(i * across))
    return _cells(title, about, array, (-_limit(array) if signed else 0, _limit(array)), left, foot)


def _strongest(array: np.ndarray, count: int) -> np.ndarray:
    """Of each `count` rows, entry by entry."""
    blocks = np.split(array, range(count, len(array), count))
    low, high = np.array([x.min(0) for x in blocks]), np.array([x.max(0) for x in blocks])
    return np.where(high >= -low, high, low)


def _limit(array: np.ndarray) -> float:
    """Where the colours end. A few huge weights must not wash out the rest."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(f"{np.quantile(sizes, 0.995):.2g}") if sizes.size else 1.0


def _labels(count: int, name: Callable[[int], str]) -> dict[int, str]:
    """For each of `count` cells, or for a few if they are many. Bare numbers need fewer."""
    numbers = all(name(i).isdigit() for i in range(min(count, _MOST_UNITS)))
    step = 1 if count <= (16 if numbers else _MOST_UNITS) else -(-count // 10)
    return {i: shortened(name(i)) for i in range(0, count, step)}


def _cells(title: str, about: str, array: np.ndarray, scale: Any, left: dict, foot: dict) -> Panel:
    upright = 90 * (sum(len(text) + 1 for text in foot.values()) > 40)

    def draw(axes: Any) -> None:
        _image(axes, array, scale, aspect="auto", interpolation="none")
        axes.set_yticks(list(left), list(left.values()), size=7)
        axes.set_xticks(list(foot), list(foot.values()), size=7, rotation=upright)

    # At least a pixel for each cell, and a line for each label.
    down, across = (
        max(SIDE - 1, n / 90, len(x) / 9) for n, x in zip(array.shape, (left, foot), strict=True)
    )
    margins = [0.07 * max(map(len, x.values()), default=0) for x in (left, foot)]
    return Panel(title, about, draw, (across + margins[0] + 1, down + margins[1] + 0.3))


def _tiles(title: str, about: str, tiles: np.ndarray, scale: Any, across: int | None) -> Panel:
    """[tiles, height, width] as one mosaic."""
    if (step := math.ceil(math.sqrt(tiles.size / _MOST_PIXELS))) > 1:
        about += f" One pixel in {step} is shown, down and across."
        tiles = tiles[:, ::step, ::step]
    side = math.ceil(math.sqrt(len(tiles)))
    across = across or min(range(side, side * 3 // 2 + 1), key=lambda n: -len(tiles) % n)
    zoom = max(1, _MOSAIC // (across * max(tiles.shape[1:])))
    gap = (2, 2) if zoom > 3 else (1, 1)  # or coarse images would run into each other
    tiles = tiles.astype(np.float32).repeat(zoom, 1).repeat(zoom, 2)
    tiles = np.pad(tiles, [(0, -len(tiles) % across), gap, gap], constant_values=np.nan)
    mosaic = np.hstack(list(np.hstack(list(tiles.reshape(-1, across, *tiles.shape[1:])))))

    def draw(axes: Any) -> None:
        _image(axes, mosaic, scale)
        axes.set(xticks=[], yticks=[])

    down, wide = np.array(mosaic.shape) / min(mosaic.shape[1] / SIDE, 150)
    return Panel(title, about, draw, (wide + 0.7 * bool(scale), min(down, 2 * wide) + 0.2))


def _image(axes: Any, array: np.ndarray, scale: tuple[float, float] | None, **options: Any) -> None:
    """Weights on their `scale`, or else darkness from 0 to 1. NaN lets the grey behind it show."""
    low, high = scale or (0, 1)
    colours = "gray_r" if scale is None else "RdBu_r" if low else "Reds"
    image = axes.imshow(array, colours, vmin=low, vmax=high, origin="upper", **options)
    axes.set_facecolor("#aaa")
    axes.spines[:].set(visible=True, color="#aaa")
    if scale is not None:
        axes.figure.colorbar(image, ax=axes, shrink=0.6, extend="both" if low else "max")
