"""Weights that let a crowd of similar sequences count as about one (Morcos et al. 2011)."""

import dataclasses
import logging

import numpy as np

from boltz.core.errors import InputError
from boltz.data import clusters
from boltz.data.dataset import SPLITS, Dataset
from boltz.data.options import IDENTITY, Options

_STRIP = 64  # rows compared with a tile at once, so that the counts stay in the cache
_CROWDED = 0.08  # the share of a tile's pairs beyond which it is quicker to compare them all

_log = logging.getLogger("boltz")


def reweighted(data: Dataset, options: Options) -> Dataset:
    """`data`, with each split weighted within itself if `options.reweight` asks for that.

    The weights of a split sum to its effective number of rows, which training takes as they are.
    """
    identity = options.reweight
    if identity == "auto":
        identity = IDENTITY if data.schema.alphabet and not options.weighing else None
    if identity is None:
        return data
    if options.weighing:
        raise InputError(
            f"Both --{options.weighing} and --reweight set the rows' weights. Give one of them."
        )
    splits = {name: rows for name in SPLITS if len(rows := getattr(data, name))}
    weights = {name: 1 / neighbours(rows, identity) for name, rows in splits.items()}
    _log.info(
        "%s: reweighted at %g%% identity, the %d training rows count as %.1f.",
        *(data.name, 100 * identity, len(data.train), weights["train"].sum()),
    )
    return dataclasses.replace(data, weights=weights, reweight=identity)


def neighbours(rows: np.ndarray, identity: float = IDENTITY) -> np.ndarray:
    """[rows]: how many rows have at least `identity` with each, itself included.

    Identity is as in `clusters`. The count is exact, and only a tile of pairs is held at once.

    >>> neighbours(np.array([[1, 2, 3, 4], [5, 5, 5, 5], [1, 2, 3, 0], [1, 2, 0, 0]]), 0.75)
    array([2, 1, 3, 2])
    """
    codes, inverse = clusters.distinct(rows)
    copies, needed = np.bincount(inverse), clusters.sites_needed(codes.shape[1], identity)
    if needed == codes.shape[1]:
        return copies[inverse]
    if clusters.is_slow(codes):
        _log.warning(
            "Reweighting compares every two of %s different rows, which can take long. "
            "--reweight=1 needs only a sort, and --reweight=none does without.",
            f"{len(codes):,}",
        )
    screen, counts = clusters.best_screen(codes, needed), np.zeros_like(copies)
    tiles = [slice(top, top + clusters.TILE) for top in range(0, len(codes), clusters.TILE)]
    for index, own in enumerate(tiles):
        above = screen.embed(codes[own])
        for other in tiles[: index + 1]:
            passed = above @ screen.embed(codes[other]).T >= screen.least
            first, second = _close(codes[own], codes[other], passed, needed)
            counts[own] += _totals(first, copies[other][second], len(above))
            if other != own:
                counts[other] += _totals(second, copies[own][first], passed.shape[1])
    return counts[inverse]


def _totals(rows: np.ndarray, copies: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(rows, copies, count).astype(np.int64)


def _close(
    own: np.ndarray, other: np.ndarray, passed: np.ndarray, needed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs with `needed` equal sites, all of which are among the `passed` [own, other]."""
    if np.count_nonzero(passed) > _CROWDED * passed.size:
        return np.divmod(np.flatnonzero(_equal_sites(own, other) >= needed), len(other))
    first, second = np.divmod(np.flatnonzero(passed), len(other))
    close, step = np.zeros(len(first), bool), max(1, clusters.BATCH // own.shape[1])
    for span in (slice(start, start + step) for start in range(0, len(first), step)):
        close[span] = (own[first[span]] == other[second[span]]).sum(1, np.int32) >= needed
    return first[close], second[close]


def _equal_sites(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[own, other]. Bytes add fastest, so the sites are counted 255 at a time."""
    total, sites = np.zeros((len(own), len(other)), np.int32), np.ascontiguousarray(other.T)
    for top in range(0, len(own), _STRIP):
        strip = own[top : top + _STRIP].T[:, :, None]
        for start in range(0, len(sites), 255):
            part = np.zeros((strip.shape[1], len(other)), np.uint8)
            for site in range(start, min(start + 255, len(sites))):
                part += (strip[site] == sites[site]).view(np.uint8)
            total[top : top + _STRIP] += part
    return total
