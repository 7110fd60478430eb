"""The order in which the native kernel draws a fully connected or a layered machine's units."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boltz.core.space import Space

STRIP = 64  # kStrip in job.h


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
    for layer in [*range(1, depth, 2), *range(0, depth, 2)]:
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
