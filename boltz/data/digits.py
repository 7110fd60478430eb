"""The bundled 8×8 digits. Their credit and the file's layout are in digits.md."""

import dataclasses
from importlib import resources

import numpy as np

from boltz.data.dataset import SPLITS, Dataset, from_mapping, shuffled

_TRAIN, _VALID = 1297, 200  # the other 300 are the test split


def load_digits(*, labelled: bool = False) -> Dataset:
    """1,797 images of 64 bits, in one fixed shuffled split. A label is a 65th column."""
    text = resources.files("boltz.data").joinpath("digits.txt").read_text("ascii")
    images, labels = zip(*map(str.split, text.splitlines()), strict=True)
    rows = np.unpackbits(np.array([list(bytes.fromhex(x)) for x in images], np.uint8), axis=1)
    if labelled:
        rows = np.column_stack([rows, np.array(labels, np.uint8)])
    splits = np.split(rows[shuffled(len(rows))], [_TRAIN, _TRAIN + _VALID])
    name = "labelled_digits" if labelled else "digits"
    data = from_mapping(name, dict(zip(SPLITS, splits, strict=True)))
    return dataclasses.replace(data, label=64) if labelled else data
