"""What training takes from the data before its first step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import independent, lazy
from boltz.core.attached import bare
from boltz.core.coding import Coding, Rows
from boltz.core.errors import InputError
from boltz.learning.state import moves_any, parameters_of, where_fixed

_NARROWEST = 0.01  # a Gaussian column's least scale, as a share of its standard deviation


class Start(NamedTuple):
    model: Any
    means: np.ndarray  # [units]: the first centring offsets
    num_rows: float  # counting repeats
    least_log_scale: np.ndarray | None  # [Gaussian columns]
    held: Any = None  # a mask of the couplings that do not learn, shaped as a structure's weights
    decay_shares: np.ndarray | None = None  # of the weight decay, for each coupling
    fixed: frozenset[str] = frozenset()  # the names of the parameters that do not learn
    independent: Any = None  # the visible units, as `independent.fitted` gives them

    @property
    def variances(self) -> np.ndarray:
        """Of the visible units, as bits."""
        space = self.model.columns.space.visible
        on = (self.means[: space.size] - space.off) / (1 - space.off)
        return np.where(space.real, 0.25, on * (1 - on))


def prepare(
    model: Any,
    rows: np.ndarray,
    counts: np.ndarray | None = None,
    fixed: frozenset[str] = frozenset(),
) -> Start:
    """A copy of `model`. If it is as a constructor left it, its visible units start from `rows`.

    `counts` says how many rows each stands for. The parameters that are `fixed` stay as they are.
    """
    model.check_batch_statistics()
    start = _prepared(model, rows, counts, model.is_unstarted())
    if fixed and moves_any(fixed, model, start.model):
        nnx.update(start.model, where_fixed(fixed, *map(parameters_of, (model, start.model))))
        start = _prepared(start.model, rows, counts, False)  # whose scales may not be the data's
    return start._replace(fixed=fixed)


def _prepared(model: Any, rows: np.ndarray, counts: np.ndarray | None, unstarted: bool) -> Start:
    model, space, least = bare(model), model.columns.space, None
    model.eval()  # G is a function of the state alone
    coding = model.coding()
    if space.has_reals:
        centre, log_spread = _moments(model.columns, rows, counts)
        if unstarted:
            coding = Coding(model.columns, *jax.tree.map(jnp.float32, (centre, log_spread)))
        # Where many rows share one value, the likelihood would grow without end as a scale shrank.
        least = np.minimum(log_spread + np.log(_NARROWEST), coding.log_scale).astype(np.float32)
    encoded = Rows(coding, rows)
    chunks = ((encoded[span], None if counts is None else counts[span]) for span in encoded.spans())
    fitted = independent.fitted(space.visible, chunks)
    if unstarted:
        model.start(coding, np.where(space.visible.real, 0, fitted.fields))
    means = fitted.means
    if space.num_hidden:
        # A network has no biases, and is not centred.
        bias = getattr(model.structure(), "bias", np.zeros(space.size))
        hidden_bias = np.asarray(bias)[space.num_visible :]
        means = np.append(means, independent.mean(space.hidden, hidden_bias))
    num_rows = len(rows) if counts is None else float(counts.sum())
    return Start(model, means, num_rows, least, independent=fitted)


def _moments(
    columns: Any, rows: np.ndarray, counts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the log of the standard deviation of each Gaussian column."""
    real = np.flatnonzero(columns.real)

    def parts() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span in lazy.spans(rows):
            values = rows[span, real].astype(np.float64)
            yield values, np.ones(len(values)) if counts is None else counts[span]

    low, high = np.full((2, len(real)), np.nan)
    total, sums = np.zeros((2, len(real)))
    for values, weights in parts():
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        total += weights @ ~np.isnan(values)
        sums += weights @ np.nan_to_num(values)
    for column in real[~(low.astype(np.float32) < high.astype(np.float32))][:1]:
        raise InputError(
            f"The Gaussian column {column} (counted from 0) does not vary in the training "
            "rows, so its scale would be zero and could not be normalised. Drop the column."
        )
    centre = sums / total
    squares = sum(weights @ np.nan_to_num(values - centre) ** 2 for values, weights in parts())
    return centre, np.log(squares / total) / 2
