"""The sets that can be loaded by name, each in its standard splits.

- `digits` is bundled: 1,297, 200 and 300 images of 8 × 8 bits (Alpaydin & Kaynak 1998, UCI).
  `labelled_digits` has the class as a 65th column.
- `bars_and_stripes` (MacKay 2003), `shifter` (Hinton & Sejnowski 1986) and `encoder` (Ackley,
  Hinton & Sejnowski 1985) have 16, 19 and 8 bits, and entropies of 3.3791, 6.6438 and 1.3863 nats.
  Every split lists all the equally likely cases, so a mean over it is an exact expectation. Nothing
  is held out, and they say nothing of overfitting.
- `binarized_mnist` is a download of 110 MB: 50,000, 10,000 and 10,000 images of 28 × 28 bits
  (Larochelle & Murray 2011, from the MNIST of LeCun, Cortes & Burges).
- `accidents`, `adult`, `baudio`, `bbc`, `bnetflix`, `dna`, `jester`, `moviereview`, `mushrooms`,
  `nips`, `nltcs`, `ocr_letters`, `plants`, `pumsb_star` and `voting` are downloads of under 14 MB:
  the density benchmarks of Lowd & Davis 2010, Van Haaren & Davis 2012 and Larochelle & Murray 2011.
  `dna_made_split`, the split of the NADE and MADE papers, is found only through `BOLTZ_DATA`.

Downloads come from UCLA-StarAI/Density-Estimation-Datasets. **The addresses have not been tried
live.** Files are kept in `BOLTZ_CACHE`, or else `$XDG_CACHE_HOME/boltz` or `~/.cache/boltz`, and
their checksums are tested on every load. Those of `binarized_mnist`, and of one split each of
`adult` and `ocr_letters`, are of the sorted rows of other copies. So the order of these rows may
differ from that of your own copy, and a run resumes only on rows in the same order.

The folder `BOLTZ_DATA` and two levels of its subfolders are searched before any download: for
`NAME.npz`, which is taken as it is, and then for the published files, such as `nltcs.train.data` or
`binarized_mnist_train.amat`. One with another checksum is used with a warning.
"""

import csv
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boltz.core.errors import InputError
from boltz.core.files import expanded
from boltz.data.dataset import Dataset, assembled
from boltz.data.options import Options
from boltz.data.readers import from_mapping, read_file, read_table
from boltz.data.schema import Schema
from boltz.data.splits import SPLITS, shuffled
from boltz.data.table import Table
from boltz.data.tabulate import arranged

SILENCE = 30.0  # seconds, after which a download fails

_ALIASES = {"binarised_mnist": "binarized_mnist", "labeled_digits": "labelled_digits"}
_LOCAL_ONLY = ("dna_made_split",)  # it has no known address
_OF_ROWS = "rows:"
_COMMAS = bytes.maketrans(b" ", b",")
_TRAIN, _VALID = 1297, 200  # of the digits; the other 300 are the test split

_log = logging.getLogger("boltz")


class Remote(NamedTuple):
    """A published file.

    Its `sha256` is of its bytes. Where only its rows are known, it is "rows:" and that of its
    lines, sorted, with commas between the values.
    """

    url: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def filenames(self) -> tuple[str, str]:
        """Its own, and the one under which Larochelle published the same rows."""
        return self.filename, re.sub(r"\.(\w+)\.data$", r"_\1.amat", self.filename)

    def matches(self, path: Path) -> bool:
        """Whether `path` is a copy."""
        if self.sha256.startswith(_OF_ROWS):
            lines = (x.strip().translate(_COMMAS) for x in path.read_bytes().splitlines())
            digest = hashlib.sha256(b"\n".join(sorted(filter(None, lines))))
            return _OF_ROWS + digest.hexdigest() == self.sha256
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def catalogue() -> dict[str, dict[str, Remote]]:
    """The published file of each split of each set that can be downloaded."""
    text = resources.files("boltz.data").joinpath("named.tsv").read_text("ascii")
    sets: dict[str, dict[str, Remote]] = {}
    for row in csv.DictReader(text.splitlines(), delimiter="\t"):
        remote = Remote(row["url"], int(row["bytes"]), row["sha256"])
        sets.setdefault(row["name"], {})[row["split"]] = remote
    return sets


def names() -> list[str]:
    """Every name that `load_named` takes."""
    return sorted(["digits", "labelled_digits", *TOYS, *catalogue(), *_LOCAL_ONLY, *_ALIASES])


def load_named(name: str, options: Options) -> Dataset:
    """A set in its standard splits. Only what BOLTZ_DATA lacks is downloaded."""
    name = _ALIASES.get(name, name)
    options.check_only((), name, "a named set")
    if name in ("digits", "labelled_digits"):
        return _digits(options, labelled=name != "digits")
    if name in TOYS:  # a mean over any split is an exact expectation, so nothing is held out
        data = from_mapping(name, {split: TOYS[name]() for split in SPLITS}, options)
        return dataclasses.replace(data, enumerated=True)
    if archive := find(f"{name}.npz"):
        return dataclasses.replace(read_file(archive, options), name=name)
    if name in _LOCAL_ONLY:
        paths = {split: _require(name, f"{name}.{split}.data") for split in SPLITS}
    else:
        paths = {split: _obtain(remote) for split, remote in catalogue()[name].items()}
    readers = {split: functools.partial(read_table, path) for split, path in paths.items()}
    return assembled(name, readers, options)


def _obtain(remote: Remote) -> Path:
    """The file under BOLTZ_DATA, or else a copy in the cache, downloaded if need be."""
    for path in filter(None, map(find, remote.filenames)):
        if not remote.matches(path):  # not an error: other line endings are enough to cause it
            _log.warning("%s differs from the published %s; using it as it is.", path, remote.url)
        return path
    for path in filter(Path.is_file, (cache_folder() / name for name in remote.filenames)):
        if remote.matches(path):
            return path
        _log.warning("%s does not match its checksum, so it is fetched again.", path)
    return _download(remote, cache_folder() / remote.filename)


def _download(remote: Remote, path: Path) -> Path:
    import pooch

    _log.info("Downloading %s (%.1f MB) to %s", remote.url, remote.size / 1e6, path)
    download = pooch.HTTPDownloader(timeout=SILENCE, chunk_size=2**16)
    pooch.get_logger().setLevel(logging.WARNING)  # it prints, however quiet a command is
    try:
        path.unlink(missing_ok=True)
        pooch.retrieve(remote.url, None, path.name, path.parent, downloader=download)
        if not remote.matches(path):
            path.unlink()
            raise ValueError(f"what came does not have the SHA256 {remote.sha256}")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {remote.url} to {path.parent} ({error}). Try again, set "
            f"BOLTZ_CACHE to a writable folder, or get {path.name} another way and set BOLTZ_DATA "
            "to the folder that holds it."
        ) from error
    return path


def cache_folder() -> Path:
    """BOLTZ_CACHE, else XDG_CACHE_HOME/boltz, else ~/.cache/boltz."""
    if folder := os.environ.get("BOLTZ_CACHE"):
        return expanded(folder)
    return expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "boltz"


def _require(name: str, filename: str) -> Path:
    if path := find(filename):
        return path
    folder = os.environ.get("BOLTZ_DATA")
    state = f"{folder} holds neither {name}.npz nor {filename}" if folder else "that is not set"
    raise InputError(
        f'"{name}" cannot be downloaded: it is found only through BOLTZ_DATA, and {state}. '
        f"Set BOLTZ_DATA to a folder with {name}.npz, or with {name}.train.data, "
        f"{name}.valid.data and {name}.test.data."
    )


def find(filename: str) -> Path | None:
    """The shallowest file of that name in BOLTZ_DATA or two levels of folders below it."""
    setting = os.environ.get("BOLTZ_DATA")
    if not setting:
        return None
    folder = expanded(setting)
    if not folder.is_dir():
        raise InputError(f"BOLTZ_DATA is {setting}, which is not a folder. Correct it or unset it.")
    found = (path for depth in range(3) for path in sorted(folder.glob("*/" * depth + filename)))
    return next(found, None)


def _digits(options: Options, *, labelled: bool) -> Dataset:
    """1,797 images of 64 bits, in one fixed shuffled split. A label is a 65th column.

    Their credit and the file's layout are in digits.md.
    """
    text = resources.files("boltz.data").joinpath("digits.txt").read_text("ascii")
    images, labels = zip(*map(str.split, text.splitlines()), strict=True)
    rows = np.unpackbits(np.array([list(bytes.fromhex(x)) for x in images], np.uint8), axis=1)
    if labelled:
        rows = np.column_stack([rows, np.array(labels, np.uint8)])
    splits = np.split(rows[shuffled(len(rows))], [_TRAIN, _TRAIN + _VALID])
    name = "labelled_digits" if labelled else "digits"
    schema = Schema(rows.shape[1], shape=(8, 8), label=64 if labelled else None)
    readers = {
        split: functools.partial(arranged, Table(values, f'{name}["{split}"]', schema))
        for split, values in zip(SPLITS, splits, strict=True)
    }
    return assembled(name, readers, options)


def _patterns(num_bits: int) -> np.ndarray:
    return np.array(list(itertools.product((0, 1), repeat=num_bits)), np.uint8)


def _bars_and_stripes() -> np.ndarray:
    """A coin picks rows or columns, and another turns each of those on or off (MacKay 2003).

    The blank image and the full one arise both ways, so each is listed twice.
    """
    lines = _patterns(4)
    return np.concatenate([np.repeat(lines, 4, 1), np.tile(lines, 4)])


def _shifter() -> np.ndarray:
    """A ring of bits, the same turned one place left, not at all or one place right, and three
    bits that say which (Hinton and Sejnowski 1986). Only triples of columns reveal the shift."""
    rings = _patterns(8)
    cases = [
        np.hstack([rings, np.roll(rings, shift, 1), np.tile(label, (len(rings), 1))])
        for shift, label in zip((-1, 0, 1), np.eye(3, dtype=np.uint8), strict=True)
    ]
    return np.concatenate(cases)


def _encoder() -> np.ndarray:
    """Two groups of bits, with the same one on in each (Ackley, Hinton and Sejnowski 1985)."""
    return np.tile(np.eye(4, dtype=np.uint8), 2)


TOYS = {"bars_and_stripes": _bars_and_stripes, "shifter": _shifter, "encoder": _encoder}
