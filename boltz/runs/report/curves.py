"""A run's records as learning curves."""

from collections.abc import Sequence

import numpy as np

from boltz.learning.training import Record, kept_step
from boltz.runs.report.panels import Chart, Series

_METHODS = {
    "exact": "Each value is exact.",
    "anneal": "Annealed from one side, which can flatter a model. The bars are 99% intervals for "
    "Monte Carlo error alone.",
}
# Title, what it shows, the vertical axis, and the name of each key's curve.
_OTHERS = (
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
        "Chains whose units stop changing, or whose memory of one step is near 1, are stuck.",
        "share, or correlation",
        {"dream_changed": "changed", "dream_memory": "memory", "dream_acceptance": "accepted"},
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
        "Error on a hidden entry",
        "The share of rows in which the model's best guess is wrong.",
        "error",
        {"train_error": "training", "valid_error": "validation"},
    ),
)


def charts(history: Sequence[Record], best_step: int | None) -> list[Chart]:
    """Those for which there are records, the validation likelihood first."""
    found = _likelihood(history, kept_step(history, best_step))
    for title, about, y_label, names in _OTHERS:
        series = [_series(name, history, key) for key, name in names.items()]
        if series := [each for each in series if len(each.x)]:
            found.append(Chart(title, about, "step", y_label, series))
    return found


def _likelihood(history: Sequence[Record], best_step: int | None) -> list[Chart]:
    key = "valid_log_likelihood"
    if not (records := _having(history, key)):
        return []
    lower, upper = (_values(records, f"valid_{end}") for end in ("lower", "upper"))
    curve = _series("validation", records, key)._replace(style="marked")
    methods = sorted({str(record.get("valid_method")) for record in records})
    about = _METHODS.get(methods[-1] if len(methods) == 1 else "anneal", "")
    series = [curve if methods == ["exact"] else curve._replace(interval=(lower, upper))]
    for name, style, chosen in (
        ("kept", "ring", [x for x in records if x["step"] == best_step][-1:]),
        ("collapsed", "dots", [x for x in records if x.get("valid_collapsed")]),
    ):
        if chosen:
            series.append(_series(name, chosen, key)._replace(style=style))
    if series[-1].name == "collapsed":
        about += " Where the importance weights collapsed, the value says little."
    title = f"Validation log-likelihood ({', '.join(methods)})"
    found = [Chart(title, about, "step", "nats per row", series)]
    # The first rise is often so large that it hides the later changes, and their intervals.
    late = curve.x >= curve.x[-1] / 5
    if late.sum() > 2 and 0 < 5 * np.ptp(curve.y[late]) < np.ptp(curve.y):
        closer = [_from(each, curve.x[late][0]) for each in series]
        about = "The validation log-likelihood, without the first fifth of the run."
        closer = [each for each in closer if len(each.x)]
        found.append(Chart("The same, closer", about, "step", "nats per row", closer))
    return found


def _from(series: Series, step: float) -> Series:
    late, interval = series.x >= step, series.interval
    interval = interval and (interval[0][late], interval[1][late])
    return series._replace(x=series.x[late], y=series.y[late], interval=interval)


def _series(name: str, history: Sequence[Record], key: str) -> Series:
    records = _having(history, key)
    style = "line" if len(records) > 30 else "marked"
    return Series(name, style, _values(records, "step"), _values(records, key))


def _having(history: Sequence[Record], key: str) -> list[Record]:
    return [
        x for x, finite in zip(history, np.isfinite(_values(history, key)), strict=True) if finite
    ]


def _values(records: Sequence[Record], key: str) -> np.ndarray:
    """NaN where a record has none."""
    return np.array([record.get(key) for record in records], float)
