"""Rows as a picture: as tiles if they could be square images, and else as a raster."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boltz.core.files import replacing

MAX_ROWS = 1024

_PANEL, _MARGIN, _TITLE = 560, 12, 30  # pixels
_BETWEEN = 170  # the grey between tiles, and of an unknown entry


def write(path: Path, panels: Mapping[str, np.ndarray], model: Any) -> None:
    """Draws each table of rows side by side, under its title. A column's highest value is black."""
    columns, n = model.columns, model.num_visible
    low, high = columns.off[:n].copy(), np.maximum(columns.widths[:n] - 1, 1.0)
    if (real := columns.real[:n]).any():
        both = np.concatenate(list(panels.values()))[:, real]
        low[real], high[real] = np.nanmin(both, 0), np.nanmax(both, 0)
    darkness = [(rows - low) / np.maximum(high - low, 1e-30) for rows in panels.values()]
    shape: Any = getattr(model, "shape", ())
    if len(shape) != 2:
        shape = _square(n)
        if shape is None and columns.label is not None and (shape := _square(n - 1)):
            darkness = [np.delete(rows, columns.label, 1) for rows in darkness]
    images = [_panel(rows, shape) for rows in darkness]
    width = sum(image.width + _MARGIN for image in images) + _MARGIN
    page = Image.new("L", (width, max(image.height for image in images) + _TITLE + _MARGIN), 255)
    left = _MARGIN
    for title, image in zip(panels, images, strict=True):
        ImageDraw.Draw(page).text((left, 6), title, fill=0, font=ImageFont.load_default(16))
        page.paste(image, (left, _TITLE))
        left += image.width + _MARGIN
    with replacing(path) as file:
        page.save(file, "PNG")


def _square(size: int) -> tuple[int, int] | None:
    side = math.isqrt(size)
    return (side, side) if side >= 8 and side**2 == size else None


def _panel(rows: np.ndarray, shape: tuple[int, int] | None) -> Image.Image:
    shades = np.where(np.isnan(rows), _BETWEEN, np.round(255 * (1 - rows))).astype(np.uint8)
    if shape is not None:
        across = math.ceil(math.sqrt(len(rows)))
        down = math.ceil(len(rows) / across)
        scale = max(1, _PANEL // (across * max(shape)))
        tiles = shades.reshape(-1, *shape).repeat(scale, 1).repeat(scale, 2)
        tiles = np.pad(
            tiles, ((0, down * across - len(rows)), (1, 1), (1, 1)), constant_values=_BETWEEN
        )
        pixels = np.hstack(list(np.hstack(list(tiles.reshape(down, across, *tiles.shape[1:])))))
    else:
        # Sorted by how many units are on, which makes two rasters easy to compare.
        shades = shades[np.argsort(np.nansum(rows, 1), kind="stable")]
        pixels = shades.repeat(max(1, min(24, _PANEL // len(rows))), 0)
        pixels = pixels.repeat(max(1, _PANEL // rows.shape[1]), 1)
    return Image.fromarray(np.pad(pixels, 1, constant_values=_BETWEEN))
