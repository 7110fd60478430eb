"""Checks of the edges or triplets that a user lists, in an array or in a file."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.models import Config

Kind = Literal["edges", "triplets"]  # also the name of the argument, and of the config's key

_MEMBERS = {"edges": (2, "two"), "triplets": (3, "three")}

_log = logging.getLogger("boltz")


def checked(
    kind: Kind, given: Any, num_nodes: int, place: Callable[[int], str] | None = None
) -> np.ndarray:
    """Returns int32 [links, members], read-only. `place(row)` says where a link came from."""
    (size, so_many), place = _MEMBERS[kind], place or f"{kind}[{{}}]".format
    links = checks.sequence(kind, given)
    links = links if links.size else links.reshape(0, size)
    if links.ndim != 2 or links.shape[1] != size:
        raise InputError(
            f"{kind} has the shape {list(links.shape)}, but must be [{kind}, {size}]: {so_many} "
            "nodes in each row."
        )
    valid = (links >= 0) & (links < num_nodes) & (links == np.floor(links))
    for row in np.flatnonzero(~valid.all(1))[:1]:
        raise InputError(
            f"{place(row)} is {links[row].tolist()}, which is out of range: the model's "
            f"{num_nodes} nodes are the whole numbers from 0 to {num_nodes - 1}."
        )
    links = links.astype(np.int32, order="C")
    ordered = np.sort(links)
    for row, member in np.argwhere(np.diff(ordered) == 0)[:1]:
        raise InputError(
            f"{place(row)} is a self-loop: it joins node {ordered[row, member]} to itself. Remove "
            f"it, or give {so_many} different nodes."
        )
    order = np.lexsort(ordered.T)
    for i in np.flatnonzero((np.diff(ordered[order], axis=0) == 0).all(1))[:1]:
        raise InputError(
            f"{place(order[i])} and {place(order[i + 1])} both join the nodes "
            f"{ordered[order[i]].tolist()}, which are thus given twice. Give them once, in any "
            "order."
        )
    links.flags.writeable = False
    return links


def read(kind: Kind, config: Config, num_nodes: int) -> np.ndarray:
    """`checked`, of the file that the config names."""
    (size, so_many), path, table = _MEMBERS[kind], config.get(kind), config.table(kind)
    if (width := table.values.shape[1]) != size:
        raise InputError(f"{path} has {width} columns. Give {so_many} nodes in each row.")
    links = checked(kind, table.values, num_nodes, lambda row: table.place(row, 0))
    _log.info("%s: %d %s.", path, len(links), kind)
    # pandas writes such a header by default.
    if table.lines is not None and not table.header and links[0].tolist() == [*range(size)]:
        _log.warning(
            "%s: its first row, %s, is one of the %s. If that is a header, remove it.",
            *(path, links[0].tolist(), kind),
        )
    return links
