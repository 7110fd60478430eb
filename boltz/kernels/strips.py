"""The order in which the native kernel draws a fully connected or a layered machine's units."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boltz.core.graph import Tiles
from boltz.core.space import Space
from boltz.kernels import layered

STRIP = 64  # kStrip in job.h

# Of a fully connected machine, and of a layered one. Beyond them, strips win on cold models.
_MOST_COUPLED, _MOST_MEAN_DEGREE = 96, 32


class Plan(NamedTuple):
    """A stage is a strip of sites of one kind and one layer, or the strips of one large group."""

    units: np.ndarray  # [strips, STRIP], filled out with zeros
    # [stages, 5]: its units, its groups, its layer, and the span of strips that it is coupled to
    stages: np.ndarray
    sizes: np.ndarray  # [groups]


@functools.lru_cache(maxsize=64)
def plan(space: Space, widths: tuple[int, ...]) -> Plan:
    """In the order of the reference kernels. A fully connected machine has a single width."""
    depth, firsts = len(widths), [0, *itertools.accumulate(widths)]
    strips: list[np.ndarray] = []
    stages, sizes, spans = [], [], {}
    for layer in layered.order(depth):
        start = len(strips)
        for units, groups in _stages(space[firsts[layer] : firsts[layer + 1]]):
            strips.extend(
                np.pad(firsts[layer] + units, (0, -len(units) % STRIP)).reshape(-1, STRIP)
            )
            stages.append((len(units), len(groups), layer))
            sizes += groups
        spans[layer] = (start, len(strips))

    def sources(layer: int) -> tuple[int, int]:
        beside = [spans[k] for k in (layer - 1, layer + 1) if k in spans] or [spans[layer]]
        return beside[0][0], beside[-1][1]

    table = [(*stage, *sources(stage[2])) for stage in stages]
    return Plan(*(np.array(x, np.int32) for x in (strips, table, sizes)))


def is_small(space: Space, widths: tuple[int, ...]) -> bool:
    """Whether it is swept faster as a graph, with a chain in each lane, than in strips."""
    if len(widths) == 1:
        return not space.has_groups and space.size <= _MOST_COUPLED
    links = 2 * sum(a * b for a, b in itertools.pairwise(widths))
    return not space.has_groups and links <= _MOST_MEAN_DEGREE * space.size


@functools.lru_cache(maxsize=64)
def as_graph(widths: tuple[int, ...]) -> tuple[Tiles, ...]:
    """A tile for each layer. The edges are the entries of the matrices, laid end to end."""
    units = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    shapes = list(itertools.pairwise(widths)) or [(widths[0], widths[0])]
    counts = np.cumsum([a * b for a, b in shapes])
    flat = np.split(np.arange(counts[-1]), counts[:-1])
    edges = [x.reshape(shape) for x, shape in zip(flat, shapes, strict=True)]
    order = layered.order(len(widths))
    places = np.argsort(np.concatenate([units[layer] for layer in order]))
    tiles = []
    for layer in order:
        sides = [(units[layer - 1], edges[layer - 1].T)] if layer else []
        sides += [(units[(layer + 1) % len(units)], x) for x in edges[layer : layer + 1]]
        others, links = map(np.hstack, zip(*sides, strict=True))
        tables = (units[layer], np.broadcast_to(places[others], links.shape), links)
        tiles.append(Tiles(*(np.array([x], np.int32) for x in tables)))
    return tuple(tiles)


def _stages(space: Space) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The units of each stage of a layer, and the sizes of its groups."""
    batches: list[list[np.ndarray]] = []
    for group in (row[row < space.size] for table in space.tables for row in table):
        if not batches or sum(map(len, batches[-1])) + len(group) > STRIP:
            batches.append([])
        batches[-1].append(group)
    for batch in batches:
        yield np.concatenate(batch), list(map(len, batch))
    alone = np.flatnonzero(space.two_valued)
    for start in range(0, len(alone), STRIP):
        yield alone[start : start + STRIP], []
