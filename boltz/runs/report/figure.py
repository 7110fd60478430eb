"""Panels as Matplotlib figures, which pyplot does not know of, and `show`."""

import base64
import io
import math
import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from boltz.core import checks
from boltz.core.errors import InputError, aligned
from boltz.data.dataset import Dataset
from boltz.data.load import as_dataset, load_data
from boltz.data.schema import Schema
from boltz.inference.effort import evenly_spaced
from boltz.models.base import Tabular
from boltz.runs import model_file
from boltz.runs.plan import Run
from boltz.runs.report import charts, pictures, sweep, sweep_figure
from boltz.runs.report.pictures import MAX_ROWS, SIDE, Look, Panel
from boltz.runs.workdir import Workdir

_DRAWN = 100  # rows, unless `max_rows` is given; and the most that are written as text
_DPI, _PRINT_DPI = 150, 300  # of a file
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "text.usetex": False,
    "font.size": 8,
    "axes.titlesize": 10,
    "axes.grid": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "svg.hashsalt": "boltz",  # the same run gives the same page
}

Lines = list[Sequence[Panel]]


class Shown(Figure):
    """A figure that a notebook displays once in a cell, even if it is also the cell's value."""

    _cell: int | None = None

    def display(self) -> None:
        """Outside a notebook it does nothing."""
        shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if getattr(shell, "kernel", None) is None or self._cell == shell.execution_count:
            return
        self._cell, png = shell.execution_count, io.BytesIO()
        self.savefig(png, format="png", dpi=self.dpi)
        display = sys.modules["IPython"].display
        display.display(display.Image(png.getvalue(), metadata={"alt": self.get_label()}))

    def _ipython_display_(self) -> None:
        self.display()


@matplotlib.rc_context(_STYLE)
def _drawn(lines: Lines, title: str = "") -> Shown:
    """Each line of panels below the last."""
    sizes = [
        np.add([x.size for x in line], (0, 0.3 * any(x.title for x in line))) for line in lines
    ]
    width, heights = max(x[:, 0].sum() for x in sizes), [x[:, 1].max() for x in sizes]
    figure = Shown((width, sum(heights) + 0.4 * bool(title)), dpi=100, layout="constrained")
    figure.set_label(" ".join(f"{x.title}: {x.about}" for line in lines for x in line))
    if title:
        figure.suptitle(title, size=12)
    strips = figure.subfigures(len(lines), squeeze=False, height_ratios=heights)[:, 0]
    for strip, line, size in zip(strips, lines, sizes, strict=True):
        if (spare := width - size[:, 0].sum()) > 0.1:  # or a short line would be stretched
            strip = strip.subfigures(1, 2, width_ratios=[width - spare, spare])[0]
        row = strip.subplots(1, len(line), squeeze=False, width_ratios=size[:, 0])[0]
        for axes, panel in zip(row, line, strict=True):
            axes.set_title(textwrap.fill(panel.title, int(11 * panel.size[0])))
            axes.tick_params(labelsize=8)
            panel.draw(axes)
    return figure


@matplotlib.rc_context(_STYLE)
def _drawn_sweep(groups: Sequence[sweep.Group], name: str, level: float, title: str = "") -> Shown:
    figure = Shown(dpi=130, layout="constrained")
    sweep_figure.draw(figure, groups, name, level, title)
    return figure


def encoded(panels: Sequence[Panel], kind: str) -> bytes:
    """Side by side, as "png" or "svg"."""
    return _encoded(lambda: _drawn([panels]), kind, _DPI)


def encoded_sweep(groups: Sequence[sweep.Group], name: str, level: float, kind: str) -> bytes:
    """As "png", "svg" or "pdf"."""
    return _encoded(lambda: _drawn_sweep(groups, name, level), kind, _PRINT_DPI)


def _encoded(draw: Callable[[], Figure], kind: str, dpi: int) -> bytes:
    """Whatever style the user has given Matplotlib."""
    file, undated = io.BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw().savefig(file, format=kind, dpi=dpi, metadata=undated.get(kind, {}))
    return file.getvalue()


def address(panel: Panel) -> str:
    """For an <img>, which keeps one figure's identifiers apart from the next one's."""
    svg = encoded([panel._replace(title="")], "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def show(
    thing: Any,
    *,
    like: Any = None,
    shape: Sequence[int] | None = None,
    title: str | None = None,
    max_rows: int | None = None,
    metric: str | None = None,
) -> Figure:
    """Draws rows, a model's weights, a run's curves and weights, or several runs side by side.

    Rows are drawn as images if the data or the model has a two-dimensional shape, or if they have
    a square number of columns from 64 up, with no words or names. Others are a raster or a table.
    A model that is not pairwise is drawn by its four largest arrays. Several runs are drawn as
    `boltz compare` draws them, with 95% intervals for the mean over their seeds.

    Args:
        thing: Rows (an array, a frame, a sparse matrix or a `Dataset`), a mapping from titles to
            rows that are drawn side by side, a model, a `Run`, or the path of a work directory. Or
            a list of runs, in which work directories that differ only by their seed are averaged;
            or a mapping from titles to the runs that are averaged under each.
        like: A model, a `Dataset` or a `Schema`, which gives rows their names, words and shape.
        shape: (height, width), to draw rows or filters as images.
        title: Of the whole figure.
        max_rows: The most rows to draw of each table: the first of an array, and evenly spaced
            training rows of a `Dataset`. By default 100, or 12 where they are written as text.
        metric: For several runs, the record to draw in place of the validation log-likelihood.

    Returns:
        A Matplotlib figure, for `.savefig(path)`. A notebook has already displayed it, once.
    """
    shape = None if shape is None else checks.sizes("shape", shape)
    title, thing = "" if title is None else str(title), _listed(thing)
    if groups := _groups(thing):
        if metric is not None:
            sweep.check_metric([x for group in groups for x in group.members], metric)
        drawn = _drawn_sweep(groups, metric or sweep.VALID, sweep.LEVEL, title)
        drawn.display()
        return drawn
    if metric is not None:
        raise InputError("metric is for a list of runs. Give [run] to draw it for one.")
    if isinstance(thing, str | os.PathLike):
        lines = _folder(Workdir(thing), shape)
    elif isinstance(thing, Run):
        lines = _wrapped(charts.curves(thing.history, thing.best_step))
        lines += _weights(thing.model, like, shape)
    elif isinstance(thing, Tabular):
        lines = _weights(thing, like, shape)
    else:
        lines = _rows(thing if isinstance(thing, Mapping) else {"": thing}, like, shape, max_rows)
    if not lines:
        raise InputError("Found nothing to draw: no rows, no records and no weights.")
    drawn = _drawn(lines, title)
    drawn.display()
    return drawn


def _listed(thing: Any) -> Any:
    """What `Path.glob` gives can be gone through only once."""
    if isinstance(thing, Mapping):
        return {title: _listed(x) for title, x in thing.items()}
    return [*thing] if isinstance(thing, Iterator) else thing


def _groups(thing: Any) -> list[sweep.Group]:
    """Empty unless `thing` is several runs."""
    if isinstance(thing, Mapping):
        parts = {title: x if isinstance(x, list | tuple) else [x] for title, x in thing.items()}
        if not any(map(_are_runs, parts.values())):
            return []
        for title in (title for title, x in parts.items() if not _are_runs(x)):
            raise InputError(f"{title} holds something other than runs. Give runs, or else rows.")
        return [sweep.Group(_members(x), {"": str(title)}) for title, x in parts.items()]
    if not (isinstance(thing, list | tuple) and _are_runs(thing)):
        return []
    if not any(isinstance(x, Run) for x in thing):
        return sweep.grouped(_members(thing))
    # A Run does not know its settings, so nothing shows which belong together.
    return [sweep.Group([x], {"": os.path.basename(x.name)}) for x in _members(thing)]  # noqa: PTH119


def _are_runs(things: Sequence[Any]) -> bool:
    return bool(things) and all(isinstance(x, Run | str | os.PathLike) for x in things)


def _members(runs: Sequence[Any]) -> list[sweep.Member]:
    return [
        sweep.Member.of(x, f"run {number}") if isinstance(x, Run) else sweep.Member.at(Workdir(x))
        for number, x in enumerate(runs, 1)
    ]


def _folder(folder: Workdir, shape: Sequence[int] | None) -> Lines:
    if not folder.metrics.is_file():
        raise InputError(
            f"{folder.path} is not the work directory of a run: it has no {folder.metrics.name}. "
            "To show a data set or a model file, read it with boltz.load_data or boltz.load."
        )
    lines = _wrapped(charts.curves(folder.read_metrics(), folder.read_summary().get("best_step")))
    if folder.picture.exists():
        pixels = imread(io.BytesIO(folder.picture.read_bytes()))

        def draw(axes: Any) -> None:
            axes.imshow(pixels, "gray", origin="upper")
            axes.set_axis_off()

        size = 2 * SIDE, 2 * SIDE * pixels.shape[0] / pixels.shape[1]
        lines.append([Panel("", "Data beside dreams.", draw, size)])
    # A network of the user's own cannot be built from its file.
    identity = folder.identity()
    own = identity and "model.net" in identity.values and "model.layers" not in identity.values
    if folder.model.exists() and not own:
        lines += _weights(model_file.load(folder.model), None, shape)
    return lines


def _weights(model: Any, like: Any, shape: Sequence[int] | None) -> Lines:
    schema = _schema(like) or model.schema or Schema(model.num_visible)
    if schema.width != model.num_visible:
        raise InputError(f"like has {schema.width} columns, but the model {model.num_visible}.")
    return _wrapped(pictures.weights(model, _look(schema, model, shape)))


def _rows(things: Mapping, like: Any, shape: Sequence[int] | None, max_rows: int | None) -> Lines:
    most = _DRAWN if max_rows is None else checks.whole("max_rows", max_rows, 1)
    if most > MAX_ROWS:
        raise InputError(f"max_rows is {most}, but a picture shows at most {MAX_ROWS}.")
    schema, tables = _schema(like), {}
    for title, thing in things.items():
        if hasattr(thing, "iloc") or hasattr(thing, "tocsr"):  # a frame, or a sparse matrix
            thing = load_data(thing, like=schema, split="none")
        if isinstance(thing, Dataset):
            thing = as_dataset(thing, schema)  # refused if its words have other codes
            schema = schema or thing.schema
            thing = thing.train[evenly_spaced(len(thing.train), most)]
        table = _table(str(title) or "rows", thing, most)
        shape = shape or (table.shape[1:] if table.ndim == 3 else None)
        tables[str(title)] = table.reshape(len(table), -1)
    if not tables:
        return []
    schema = schema or Schema(next(iter(tables.values())).shape[1])
    for title, table in tables.items():
        if table.shape[1] != schema.width:
            source = "the first table" if like is None else "like"
            raise InputError(
                f"{title or 'rows'} has {table.shape[1]} columns, but {source} has "
                f"{schema.width}. Give them the same columns, or show each by itself."
            )
    look = _look(schema, like if isinstance(like, Tabular) else None, shape)
    if not look.suits_text(tables):
        return _wrapped(pictures.shaded(tables, look))
    most = pictures.WRITTEN_ROWS if max_rows is None else _DRAWN
    return [[typed(pictures.written(title, x[:most], look))] for title, x in tables.items()]


def typed(table: pictures.Table) -> Panel:
    rows = [table.header, *table.cells] if table.header else table.cells
    lines = [x if len(x) <= 200 else f"{x[:199]}…" for x in aligned(rows).split("\n")]

    def draw(axes: Any) -> None:
        axes.text(0, 1, "\n".join(lines), va="top", family="monospace", linespacing=1.4)
        axes.set_axis_off()

    size = max(SIDE, 0.07 * max(map(len, lines)) + 0.3), 0.17 * len(lines) + 0.2
    return Panel(table.title, table.about, draw, size)


def _table(name: str, thing: Any, most: int) -> np.ndarray:
    """float [rows, columns] or [rows, height, width]. Rows on disk are read only this far."""
    whole = thing if hasattr(thing, "shape") else checks.numeric(name, thing)
    table = checks.numeric(name, whole[:most] if len(whole.shape) > 1 else whole)
    if table.ndim not in (1, 2, 3) or not table.size:
        raise InputError(
            f"{name} has the shape {list(whole.shape)}. Give one row, [rows, columns] or "
            "[rows, height, width], with at least one entry."
        )
    return np.atleast_2d(np.where(np.isfinite(table), table, np.nan).astype(float))


def _schema(like: Any) -> Schema | None:
    if isinstance(like, Tabular):
        return like.schema or Schema(like.num_visible)
    if isinstance(like, Dataset):
        return like.schema
    if like is not None and not isinstance(like, Schema):
        raise InputError(f"like is a {type(like).__name__}. Give a model, a Dataset or a Schema.")
    return like


def _look(schema: Schema, model: Any, shape: Sequence[int] | None) -> Look:
    look = Look.of(model, schema, shape)
    if shape is not None and look.shape != tuple(shape):
        raise InputError(
            f"shape is {tuple(shape)}, which is {math.prod(shape)} pixels, but a row has "
            f"{schema.width} columns. Give the (height, width) of one image."
        )
    return look


def _wrapped(panels: Sequence[Panel]) -> Lines:
    across = 2 if len(panels) == 4 else 3
    return [panels[start : start + across] for start in range(0, len(panels), across)]
