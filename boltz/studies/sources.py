"""The studies' data, as dicts of splits. A quick run's needs no download."""

import gzip
import os
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import boltz

Splits = dict[str, np.ndarray]

ALPHABET = " abcdefghijklmnopqrstuvwxyz"

_DICTIONARY, _DEBIAN = "gcide.dict.dz", "/usr/share/dictd"
_MARKUP = r"\\[^\\]*\\|\[[^\]]*\]|\([A-Z][^)]*\)|--\w.*"  # sounds, sources, subjects and authors
_BLOCK = 4096  # characters that go to one split together, so that few entries are in two


def table(name: str) -> Splits:
    data = boltz.load_data(name)
    return {x: np.asarray(getattr(data, x), np.uint8) for x in ("train", "valid", "test")}


def images(quick: bool, *, halved: bool = False) -> Splits:
    """Binarised MNIST, or the 8 × 8 digits. Halved, a pixel is on if two of its four were."""
    splits = table("digits" if quick else "binarized_mnist")
    if quick or not halved:
        return splits
    pooled = {name: x.reshape(-1, 14, 2, 14, 2).sum((2, 4)) >= 2 for name, x in splits.items()}
    return {name: x.reshape(-1, 196).astype(np.uint8) for name, x in pooled.items()}


def text(quick: bool) -> Splits:
    """Webster's dictionary, or Python's help, in windows of 64 or 16 codes of `ALPHABET`.

    The training windows are in blocks of a fixed random order.
    """
    prose = " ".join(topics.values()) if quick else re.sub(_MARKUP, " ", _dictionary())
    letters = np.frombuffer(re.sub("[^a-z]+", " ", prose.lower()).encode(), np.uint8)
    codes = letters[: len(letters) // _BLOCK * _BLOCK] % 32  # a space is 32, and "a" is 97
    blocks = np.random.default_rng(0).permutation(codes.reshape(-1, _BLOCK))
    held, width = (2, 16) if quick else (64, 64)
    valid, test, train = (x.reshape(-1, width) for x in np.split(blocks, [held, 2 * held]))
    return {"train": train, "valid": valid, "test": test}


def _dictionary() -> str:
    for folder in filter(None, [os.environ.get("BOLTZ_DATA"), _DEBIAN]):
        for path in Path(folder).expanduser().rglob(_DICTIONARY):
            return gzip.decompress(path.read_bytes()).decode("latin-1")
    raise boltz.InputError(
        f"Found no {_DICTIONARY} in {_DEBIAN}. Install Debian's or Ubuntu's package dict-gcide, or "
        "set BOLTZ_DATA to a folder that holds that file of it."
    )
