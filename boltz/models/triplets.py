"""The triplets of a maximum-entropy model: checking a list of them, and choosing some."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core import checks, lazy
from boltz.core.errors import InputError
from boltz.core.weights import of_rows


def checked_triplets(
    triplets: Any, num_units: int, name: Callable[[int], str] = "triplets[{}]".format
) -> np.ndarray:
    """Returns int32 [triplets, 3]. `name(t)` says where a triplet came from."""
    found = checks.sequence("triplets", [] if triplets is None else triplets)
    if found.ndim == 0:
        raise InputError(
            f"triplets is {triplets!r}, but must list three units in each row. To choose some from "
            "data, pass boltz.MaxEnt.choose_triplets(rows, count)."
        )
    found = found.reshape(0, 3) if not found.size else found
    if found.ndim != 2 or found.shape[1] != 3:
        raise InputError(
            f"triplets has the shape {list(found.shape)}, but must be [triplets, 3]: three units "
            "in each row."
        )
    valid = (found >= 0) & (found < num_units) & (found == np.floor(found))
    for t in np.flatnonzero(~valid.all(1))[:1]:
        raise InputError(
            f"{name(t)} is {found[t].tolist()}, which is out of range: the {num_units} units are "
            f"the whole numbers from 0 to {num_units - 1}."
        )
    found = found.astype(np.int32, order="C")
    ordered = np.sort(found)
    for t in np.flatnonzero((np.diff(ordered) == 0).any(1))[:1]:
        raise InputError(f"{name(t)} is {found[t].tolist()}. Give three different units.")
    order = np.lexsort(ordered.T)
    for i in np.flatnonzero((np.diff(ordered[order], axis=0) == 0).all(1))[:1]:
        raise InputError(
            f"{name(order[i])} and {name(order[i + 1])} both join the units "
            f"{ordered[order[i]].tolist()}. Give each triplet once, in any order."
        )
    found.flags.writeable = False
    return found


def most_active(rows: Any, count: int, weights: Any = None, counts: Any = None) -> np.ndarray:
    """The `count` triplets whose units are most often on together, the commonest first."""
    from scipy import sparse  # slow to import

    rows, count = checks.table("rows", rows), checks.whole("The number of triplets", count, 0)
    if rows.ndim != 2 or not len(rows):
        raise InputError(f"rows has the shape {list(rows.shape)}, but must be [rows, units].")
    n = rows.shape[1]
    if count > math.comb(n, 3):
        raise InputError(
            f"{count:,} triplets were asked for, but {n} units have only {math.comb(n, 3):,}. "
            "Ask for fewer: in a config, that is model.triplets."
        )
    weights = of_rows(weights, counts, len(rows))
    weights = np.ones(len(rows)) if weights is None else weights.astype(np.float32).astype(float)
    on = sparse.vstack([sparse.csr_array(rows[span] > 0) for span in lazy.spans(rows)], "csr")
    by_unit, best, totals = on.tocsc(), np.empty((0, 3), np.int32), np.empty(0)
    for i in range(n - 2):
        active = by_unit.indices[by_unit.indptr[i] : by_unit.indptr[i + 1]]
        later, (j, k) = on[active][:, i + 1 :], np.triu_indices(n - i - 1, 1)
        together = (later.T @ later.multiply(weights[active, None])).toarray()[j, k]
        best = np.vstack([best, np.column_stack([0 * j, j + 1, k + 1]) + i])
        totals = np.append(totals, together)
        kept = np.argsort(-totals, kind="stable")[:count]
        best, totals = best[kept], totals[kept]
    return best.astype(np.int32)
