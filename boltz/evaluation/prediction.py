"""The masked prediction error, which is bounded, and the log loss of the same guesses.

Each row has one entry hidden: its label, or in a model without one an entry chosen at random. The
row is scored with each value in that place, which gives p(value | the rest) in any kind of model.
"""

from typing import Any

import jax
import numpy as np

from boltz.core.coding import Rows, broken
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.independent import log_sum_exp
from boltz.inference import effort as efforts
from boltz.inference.effort import Meter, evenly_spaced
from boltz.inference.likelihood import score
from boltz.inference.marginal import log_marginal

MOST_ROWS = 2048
_MOST_ENTRIES = 2**24  # in all the rows that are scored
_SECONDS = 1.0  # for hidden units that cannot be summed exactly


class MaskedPrediction:
    """The same entries are hidden every time, so a curve shows the model's changes alone."""

    def __init__(
        self, name: str, columns: Columns, rows: np.ndarray, weights: np.ndarray | None
    ) -> None:
        sites = _sites(columns)
        widest = max((len(values) for _, values in sites), default=1)
        most = int(np.clip(_MOST_ENTRIES // (widest * columns.num_visible), 16, MOST_ROWS))
        usable = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
        random, answers, owners = np.random.default_rng(0), [], []
        for index in usable[evenly_spaced(len(usable), most)]:
            row = rows[index].astype(np.float32)
            known = (
                sites[i] for i in random.permutation(len(sites)) if _is_known(row, sites[i][0])
            )
            if (site := next(known, None)) is not None:
                members, values = site
                answers.append(np.tile(row, (len(values), 1)))
                answers[-1][1:, members] = values[(values != row[members]).any(1)]
                owners.append(index)
        if not answers:
            raise InputError(
                f"log_errors has nothing to guess in the {name} rows. It needs a known label, or "
                "in a model without one, a known discrete entry that is not an input."
            )
        counts = np.array(list(map(len, answers)))
        self._answers = np.concatenate(answers)  # for each row, the right one first
        self._offered = np.arange(widest) < counts[:, None]
        self._weights = None if weights is None else weights[owners]

    def errors(self, model: Any, key: jax.Array) -> tuple[float, float]:
        """Returns the share of wrong guesses, and the mean of −log p(the right value)."""
        structure, scores = model.structure(), np.full(self._offered.shape, -np.inf)
        if structure.normalised:  # the unknown end of a row needs no sum
            scores[self._offered] = score(model, self._answers)
        else:  # nor is log Z needed, even if each row's inputs give it one of its own
            rows = Rows(model.coding(), self._answers)
            meter = Meter(efforts.updates_in(_SECONDS, structure))
            scores[self._offered] = log_marginal(structure, key, rows, meter).per_row
        best = scores == scores.max(1, keepdims=True)
        wrong = 1 - best[:, 0] / best.sum(1)  # a tie is broken at random
        losses = log_sum_exp(scores) - scores[:, 0]
        error, loss = (np.average(x, weights=self._weights) for x in (wrong, losses))
        return float(error), float(loss)


def _sites(columns: Columns) -> list[tuple[list[int], np.ndarray]]:
    """What may be hidden: its columns, and the values that they can take, [values, columns]."""
    chosen = range(columns.num_visible) if columns.label is None else [columns.label]
    barred = {*columns.inputs, *np.flatnonzero(columns.real), *columns.binned}
    barred |= {column for column, kind in columns.celled.items() if kind.num_cells == 1}
    sites = []
    for members in columns.sites(i for i in chosen if i not in barred):
        width, off = columns.widths[members[0]], columns.off[members[0]]
        values = np.arange(width) if width > 1 else np.array([off, 1])
        if members[0] in columns.celled:
            values = columns.celled[members[0]].points
        sites.append((list(members), np.eye(len(members)) if members[1:] else values[:, None]))
    return sites


def _is_known(row: np.ndarray, members: list[int]) -> bool:
    entries = row[members]
    return not np.isnan(entries).any() and not (members[1:] and broken(entries[None])[0])
