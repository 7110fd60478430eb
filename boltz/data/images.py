"""A folder of images of one size: PNG, JPEG, BMP, GIF, TIFF, WebP or Netpbm.

They may lie up to two levels of subfolders deep, or as deep in a subfolder for each split: `train`,
and optionally `valid` and `test`. Rows are in the natural order of the paths, with `2.png` before
`10.png`. The path is the metadata column `id`, and the subfolder is `label`. Hidden files are
passed over, and other files are left out with a warning.

An image is turned upright by its EXIF orientation, laid on white and made grey, but never resized.
Images of 1 bit hold 0 and 1, those of 8 bits or in colour 0 to 255, and deeper ones their own
levels. Mixed depths are all scaled to 0–255, and 32 bits among them are refused, as is an image of
several frames. Give `--binarize` for binary units.
"""

import contextlib
import logging
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError, some
from boltz.data import limits, stored
from boltz.data.files import damage
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.table import MetadataColumn, Table

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
# Whatever its suffix, a file is never given to a decoder that runs another program, as EPS's does.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

_log = logging.getLogger("boltz")


def has_images(folder: Path) -> bool:
    return any(map(_is_image, contents(folder)))


def read_images(folder: Path, options: Options) -> Table:
    """A row of grey levels for each image."""
    options.check_only((), str(folder), "a folder of images")
    files = {path.relative_to(folder).as_posix(): path for path in contents(folder)}
    paths = {name: path for name, path in files.items() if _is_image(path)}
    if strays := [name for name in files if name not in paths]:
        _log.warning("%s: left out what is not an image: %s.", folder, some(strays, 5))
    bits = {path: _depth(path) for path in paths.values()}
    depths, first = {x: path for path, x in bits.items()}, next(iter(bits))
    if 32 in depths and len(depths) > 1:
        raise InputError(
            f"{depths[32]}: this image has 32 bits, and no known scale, but "
            f"{depths[min(depths)].name} has {min(depths)}. Save all with the same depth."
        )
    scale = "scaled to 0–255" if len(depths) > 1 else f"of {min(depths)} bits"
    _log.info("%s: the images are laid on white, and read as grey levels %s.", folder, scale)
    shape = _pixels(first, bits[first]).shape
    limits.check_shape(str(folder), len(paths), math.prod(shape))

    def row(path: Path) -> np.ndarray:
        if (pixels := _pixels(path, bits[path])).shape != shape:
            raise InputError(
                f"{path}: this image is {pixels.shape[1]} wide and {len(pixels)} high, but "
                f"{first.name} is {shape[1]} by {shape[0]}. Give them all one size."
            )
        scaled = np.rint(pixels / (2 ** bits[path] - 1) * 255) if len(depths) > 1 else pixels
        return scaled.reshape(1, -1)

    values = stored.gather(map(row, bits))
    columns = (("id", [*paths]), ("label", [name.rpartition("/")[0] for name in paths]))
    metadata = tuple(
        MetadataColumn(name, np.array(x, object), name) for name, x in columns if any(x)
    )
    return Table(values, str(folder), Schema(values.shape[1], shape=shape), metadata=metadata)


def contents(folder: Path, depth: int = 2) -> Iterator[Path]:
    """All that is not hidden. A folder that lies too deep is given as it is."""
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if depth and path.is_dir():
            yield from contents(path, depth - 1)
        else:
            yield path


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Puts frame2 before frame10, so that a contiguous split holds out the last frames."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(x) if i % 2 else x for i, x in enumerate(parts)], path.name


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The image, of which only the header has been read."""
    from PIL import Image

    quiet = warnings.catch_warnings(action="ignore")
    with damage(str(path)), quiet, Image.open(path, formats=_DECODERS) as image:
        if image.width * image.height > limits.MAX_COLUMNS:  # Pillow's limit is far above
            raise InputError(f"{path} has over {limits.MAX_COLUMNS:,} pixels. Scale it down.")
        yield image


def _depth(path: Path) -> int:
    """The bits to a pixel. Tests the file as far as its format allows."""
    with _opened(path) as image:
        image.verify()
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return 16
    return {"1": 1, "I": 32, "F": 32}.get(image.mode, 8)


def _pixels(path: Path, bits: int) -> np.ndarray:
    from PIL import Image, ImageOps

    with _opened(path) as image:
        # A camera's MPO is a JPEG with a preview behind it.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise InputError(f"{path}: found several frames. Save each as a file of its own.")
        upright = ImageOps.exif_transpose(image)
        if bits == 8 and (upright.mode != "L" or upright.has_transparency_data):
            white = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(white, upright.convert("RGBA"))
        pixels = np.asarray(upright.convert("L") if bits == 8 else upright)
    return pixels.astype(np.uint8 if bits <= 8 else np.float64)
