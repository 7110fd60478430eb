"""A run's records as learning curves, and the statistics of the data against those of dreams."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.learning.training import Record, is_built_in, kept_step
from boltz.runs.report.pictures import Panel

_UNITS, _PAIRED, _REDRAWS = 2048, 64, 20
_MOST_METRICS = 24
_VALID = "valid_log_likelihood"
_ANNEALED = (
    "By AIS in one direction, which can flatter a model. The bars are 99% intervals for Monte "
    "Carlo error alone."
)
# Title, what it shows, the vertical axis, and the name of each key's curve.
_CURVES = (
    ("Objective", "Its value on the coming batch.", "loss", {"batch_loss": "batch"}),
    (
        "Goodness by day and in dreams",
        "The mean over a batch, and over the training chains. They meet when dreams match days.",
        "goodness",
        {"day_goodness": "day", "dream_goodness": "dream"},
    ),
    (
        "Gap between day and dream",
        "Near 1, the batch and the training chains differ by noise alone. That shows that the "
        "rule has settled, but not that the chains are at equilibrium.",
        "standard errors",
        {"gap": "training chains", "fresh_gap": "fresh dreams"},
    ),
    (
        "Movement of the training chains",
        "Chains whose units stop changing, or whose autocorrelation is near 1, are stuck.",
        "share, or correlation",
        {
            "dream_changed": "changed",
            "dream_memory": "autocorrelation",
            "dream_acceptance": "accepted",
        },
    ),
    (
        "Training log-likelihood",
        "Of rows that the model learns from, which flatters it.",
        "nats per row",
        {"batch_log_likelihood": "batch", "train_log_likelihood": "all"},
    ),
    (
        "Pseudolikelihood",
        "The sum of each site's log-probability given the rest. It is not a likelihood.",
        "nats per row",
        {
            "batch_pseudolikelihood": "batch",
            "valid_pseudolikelihood": "validation",
            "train_pseudolikelihood": "training",
        },
    ),
    (
        "Masked prediction error",
        "The share of rows in which the model's best guess is wrong.",
        "error",
        {"train_error": "training", "valid_error": "validation"},
    ),
)


def curves(history: Sequence[Record], best_step: int | None) -> list[Panel]:
    """Those for which there are records, the validation likelihood first."""
    found = _likelihood(_having(history, _VALID), kept_step(history, best_step))
    for title, about, unit, names in _CURVES:
        if any(_having(history, key) for key in names):
            found.append(Panel(title, about, functools.partial(_lines, history, names, unit)))
    keys = dict.fromkeys(key for record in history for key in record)
    own = [key for key in keys if not is_built_in(key) and _is_number(history, key)]
    for key in own[:_MOST_METRICS]:
        draw = functools.partial(_lines, history, {key: key}, "")
        found.append(Panel(key, "One of your own metrics, at each validation.", draw))
    return found


def _is_number(history: Sequence[Record], key: str) -> bool:
    return any(isinstance(record.get(key), float) for record in history)


def _likelihood(records: list[Record], kept: int | None) -> list[Panel]:
    if not records:
        return []
    methods = sorted({str(record.get("valid_method")) for record in records})
    about = "Each value is exact." if methods == ["exact"] else _ANNEALED
    if any(record.get("valid_collapsed") for record in records):
        about += " Where the effective sample size is low, the value says little."

    def draw(records: list[Record], axes: Any) -> None:
        if methods != ["exact"]:
            axes.vlines(*_values(records, "step", "valid_lower", "valid_upper"), linewidth=1)
        for name, style, chosen in (
            ("kept", "C1o", [x for x in records if x["step"] == kept][-1:]),
            ("low effective sample size", "C2X", [x for x in records if x.get("valid_collapsed")]),
        ):
            if chosen:
                axes.plot(*_values(chosen, "step", _VALID), style, ms=9, mfc="none", label=name)
        _lines(records, {_VALID: "validation"}, "nats per row", axes)

    title = f"Validation log-likelihood ({', '.join(methods)})"
    found = [Panel(title, about, functools.partial(draw, records))]
    # The first rise is often so large that it hides the later changes, and their intervals.
    late = [record for record in records if record["step"] >= records[-1]["step"] / 5]
    if len(late) > 2 and 0 < 5 * np.ptp(_values(late, _VALID)) < np.ptp(_values(records, _VALID)):
        about = "The validation log-likelihood, without the first fifth of the run."
        found.append(Panel("The same, closer", about, functools.partial(draw, late)))
    return found


def _lines(history: Sequence[Record], names: Mapping[str, str], unit: str, axes: Any) -> None:
    for key, name in names.items():
        if records := _having(history, key):
            axes.plot(
                *_values(records, "step", key), "-" if len(records) > 30 else ".-", label=name
            )
    axes.set(xlabel="step", ylabel=unit)
    axes.locator_params(axis="x", nbins=5, integer=True)
    if len(axes.lines) > 1:
        axes.legend()


def _having(history: Sequence[Record], key: str) -> list[Record]:
    return [x for x in history if x.get(key) is not None and np.isfinite(x[key])]


def _values(records: Sequence[Record], *keys: str) -> np.ndarray:
    """[keys, records], with NaN where a record has none."""
    return np.array([[record.get(key) for record in records] for key in keys], float)


def statistics(rows: np.ndarray, dreams: np.ndarray, columns: Columns) -> list[Panel]:
    """The visible units' means and covariances, in training `rows` and in `dreams`."""
    space = columns.space.visible
    units = np.linspace(0, space.size - 1, min(space.size, _UNITS)).round().astype(int)
    day, dream = (
        Coding(columns).encode(x.astype(np.float32))[:, units].astype(float) for x in (rows, dreams)
    )
    centre = _means(day)
    spread = np.sqrt(_means(np.square(day - centre)))
    # A real column in its own units would dwarf the bits. This gives it a fair bit's spread.
    real = space.real[units] & (spread > 0)
    day, dream = (
        np.where(real, 0.5 + (x - centre) / np.where(real, 2 * spread, 1), x) for x in (day, dream)
    )
    free = ~np.isin(columns.owner[units], columns.inputs)
    paired = np.argsort(-np.where(real, 0.5, np.nan_to_num(spread)), kind="stable")[:_PAIRED]
    # Two inputs match by construction, and two states of one column by their means.
    group = space.group[units][paired]
    telling = (free[paired, None] | free[paired]) & ((group[:, None] != group) | (group < 0))
    pairs = np.nonzero(np.triu(telling, 1))
    which = "each visible unit" if len(units) == space.size else f"each of {len(units):,} units"
    among = "visible units" if space.size <= _PAIRED else f"the {_PAIRED} units that vary most"
    note = " Real columns are scaled to a bit's spread." * bool(real.any())
    means = _against("Means", f"A dot for {which}.{note}", day[:, free], dream[:, free], _means)
    day, dream, about = day[:, paired], dream[:, paired], f"A dot for each pair of {among}."
    return means + _against("Covariances", about, day, dream, lambda x: _covariances(x)[pairs])


def _against(
    title: str, about: str, day: np.ndarray, dream: np.ndarray, measure: Callable
) -> list[Panel]:
    x, y = measure(day), measure(dream)
    if not np.isfinite(x).any():
        return []
    rng = np.random.default_rng(0)
    redrawn = (day[rng.integers(len(day), size=len(dream))] for _ in range(_REDRAWS))
    noise = np.array([_distance(x, measure(rows)) for rows in redrawn])
    about += (
        f" The {len(dream)} dreams differ from {len(day):,} training rows by {_distance(x, y):.2g} "
        f"(root mean square). Chance alone gave {np.fmin.reduce(noise):.2g} to "
        f"{np.fmax.reduce(noise):.2g}, in {_REDRAWS} draws of {len(dream)} of those rows."
    )

    def draw(axes: Any) -> None:
        many = len(x) > 200
        axes.plot(x, y, ".", markersize=3 if many else 6, alpha=0.7, rasterized=many)
        axes.axline((np.nanmean(x),) * 2, slope=1, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel="by day: in the data", ylabel="in dreams")

    return [Panel(title, about, draw)]


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.sqrt(_means(np.square(first - second))))


def _means(rows: np.ndarray) -> np.ndarray:
    """Of the known entries; NaN where there are none."""
    count = (~np.isnan(rows)).sum(0)
    return np.nansum(rows, 0) / np.where(count, count, np.nan)


def _covariances(rows: np.ndarray) -> np.ndarray:
    """Each over the rows in which both entries are known."""
    known, values = (~np.isnan(rows)).astype(float), np.nan_to_num(rows)
    count = known.T @ known
    count[count < 2] = np.nan
    sums = values.T @ known
    return (values.T @ values - sums * sums.T / count) / (count - 1)
