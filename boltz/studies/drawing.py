"""What the figures share. They never touch pyplot, so a user's back end is left alone."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boltz.studies.verdicts import interval

# Okabe and Ito's, which stay apart for colour-blind readers.
BLUE, RED, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555"


def panels(layout: list[list[str]], heights: tuple[float, ...] = (2.8,)) -> tuple[Figure, Any]:
    """A figure two columns of a paper wide, and its axes by their names in `layout`."""
    figure = Figure(figsize=(9, sum(heights)), layout="constrained", dpi=150)
    axes = figure.subplot_mosaic(layout, height_ratios=heights)  # type: ignore[arg-type]
    for axis in axes.values():
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def band(axis: Any, x: Any, values: Any, colour: str, **style: Any) -> None:
    """The mean over seeds as a line, in its interval. `values` is [seeds, len(x)]."""
    mean, lower, upper = interval(values)
    axis.plot(x, mean, color=colour, **style)
    axis.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)


def sheet(axis: Any, images: np.ndarray) -> None:
    """Square images of bits, [down, across, pixels], in a grid whose cells are one unit wide."""
    down, across, side = *images.shape[:2], round(images.shape[2] ** 0.5)
    cells = np.pad(images.reshape(down, across, side, side), ((0, 0), (0, 0), (1, 1), (1, 1)))
    grid = cells.transpose(0, 2, 1, 3).reshape(down * (side + 2), -1)
    axis.imshow(grid, cmap="gray_r", extent=(-0.5, across - 0.5, down - 0.5, -0.5))
    axis.set(xticks=[], yticks=[], frame_on=False)
    axis.tick_params(length=0)
