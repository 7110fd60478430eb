"""The figure of several runs: learning curves with bands, beside final scores by group."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boltz.core.errors import InputError
from boltz.runs.report import sweep
from boltz.runs.report.pictures import shortened
from boltz.runs.report.sweep import TEST, VALID, Group

WIDTH = 6.75  # inches: the text of a paper in two columns
# Okabe and Ito's colours, which readers of any colour vision tell apart. The markers serve in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "osD^vP<X>h*", ("-", "--", ":", "-.")
_TRAIN = "train_log_likelihood"
_LETTERS = 105  # of the legend's type, across the figure


def draw(figure: Figure, groups: Sequence[Group], name: str, level: float, title: str) -> None:
    """Fills an empty figure. `name` is that of the final score: `VALID`, `TEST` or a record's."""
    groups, counted = _briefer(groups), [x for group in groups for x in group.counted]
    if not any(group.mean(name, level) for group in groups):
        raise InputError(
            f"No run has finished with a {sweep.words(name, counted)}, so there is no figure to "
            "draw. Finish a run, or choose another of its records as the metric."
        )
    along = VALID if name == TEST else name
    # A cross-validated run has a held-out score only at its two ends.
    if along == VALID and all(x.curve(_TRAIN).size for x in counted):
        along = _TRAIN
    left, right = figure.subplots(1, 2, width_ratios=[3, 2 if len(groups) < 7 else 3])
    _curves(left, groups, along, level)
    _finals(right, groups, name, level)
    labels = [_label(group, name, level) for group in groups]
    handles = [left.plot([], [], **_style(i), markersize=4)[0] for i in range(len(groups))]
    across = int(np.clip(_LETTERS // (max(map(len, labels)) + 8), 1, len(groups)))
    heading = {"title": title or None, "title_fontsize": 10}
    figure.legend(handles, labels, loc="outside upper center", ncols=across, **heading)
    lines = textwrap.wrap(caption := _caption(groups, name, along, level), 135)
    figure.supxlabel("\n".join(lines), x=0.008, ha="left", size=6.5, color="0.3")
    rows = math.ceil(len(groups) / across) + len(groups[0].label) + bool(title)
    ticks = max(x.get_window_extent().height for x in right.get_xticklabels()) / figure.dpi
    figure.set_size_inches(WIDTH, 2.2 + 0.17 * rows + 0.11 * len(lines) + ticks)
    figure.set_label(f"Learning curves and final scores of {'; '.join(labels)}. {caption}")


def _briefer(groups: Sequence[Group]) -> Sequence[Group]:
    """With "width" for "model.width", unless two keys would then be alike."""
    names = [re.sub(r"^(model|train)\.", "", key) for key in groups[0].label]
    if len(set(names)) < len(names):
        return groups
    return [Group(x.members, dict(zip(names, x.label.values(), strict=True))) for x in groups]


def _style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
    }


def _label(group: Group, name: str, level: float) -> str:
    count = len(mean.values) if (mean := group.mean(name, level)) else 0
    return f"{shortened(group.title, 80)} (n = {count})".strip()


def _curves(axes: Any, groups: Sequence[Group], name: str, level: float) -> None:
    whole, late = list[float](), list[float]()
    for index, group in enumerate(groups):
        if (found := group.curve(name, level)) is None:
            continue
        (steps, curve), style = found, _style(index)
        every = math.ceil(len(steps) / 15)
        axes.plot(steps, curve.mean, **style, linewidth=1.2, markersize=2.5, markevery=every)
        reach = np.zeros(len(steps))
        if curve.lower is not None:
            # With few seeds, one bad validation makes a band wide enough to flatten the curves.
            reach = np.minimum(curve.mean - curve.lower, 2 * np.median(curve.mean - curve.lower))
            axes.fill_between(
                steps, curve.lower, curve.upper, color=style["color"], alpha=0.2, lw=0
            )
        ends = np.array([curve.mean - reach, curve.mean + reach])
        whole += [*ends.ravel()]
        late += [*ends[:, steps >= steps[-1] / 10].ravel()]
    # The first rise is often so large that it hides the differences at the end.
    if late and 0 < 5 * np.ptp(late) < np.ptp(whole):
        margin = np.ptp(late) / 3
        axes.set_ylim(max(min(late) - margin, min(whole) - margin / 6), max(late) + margin / 6)
        if max(whole) > max(late) + margin:  # a curve that falls
            axes.set_ylim(top=max(late) + margin)
    elif whole and (margin := np.ptp(whole) / 20) > 0:
        axes.set_ylim(min(whole) - margin, max(whole) + margin)
    kinds = {VALID: "validation", _TRAIN: "training"}
    if name == VALID and any(x.scored_on == "train" for group in groups for x in group.counted):
        kinds[VALID] = sweep.words(VALID, (x for y in groups for x in y.counted)).rpartition(" ")[0]
    axes.set_xlabel("step")
    axes.set_ylabel(
        f"{kinds[name]} log-likelihood\n(nats per row)" if name in kinds else shortened(name, 40)
    )
    axes.locator_params(axis="x", nbins=6, integer=True)
    axes.ticklabel_format(axis="y", useOffset=False)


def _finals(axes: Any, groups: Sequence[Group], name: str, level: float) -> None:
    for index, group in enumerate(groups):
        if (mean := group.mean(name, level)) is None:
            continue
        style = _style(index) | {"linestyle": "none"}
        reach = None if mean.upper is None else mean.upper - mean.mean
        axes.errorbar(index, mean.mean, reach, **style, markersize=5, capsize=3, elinewidth=1.2)
        if reach is not None:
            beside = np.full(len(mean.values), index + 0.05 * (len(groups) + 1) ** 0.8)
            axes.plot(beside, mean.values, ".", color=style["color"], markersize=4, alpha=0.6)
    ticks = [[shortened(str(x), 24) for x in group.label.values()] for group in groups]
    crowded = len(groups) * max(len(x) for tick in ticks for x in ["", *tick]) > 30
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(
        range(len(groups)), [(", " if crowded else "\n").join(x) for x in ticks], **slant
    )
    axes.set_xlim(-0.6, len(groups) - 0.4)
    axes.set_xlabel("\n".join(shortened(key, 40) for key in groups[0].label))
    what = sweep.words(name, (x for group in groups for x in group.counted))
    axes.set_ylabel(f"{what}\n(nats per row)" if name in (VALID, TEST) else shortened(what, 40))
    axes.ticklabel_format(axis="y", useOffset=False)


def _caption(groups: Sequence[Group], name: str, along: str, level: float) -> str:
    """The figure travels alone, so it carries its method and its doubts."""
    notes = [f"Bands and bars: {sweep.method(level)}. Small dots: each of the n seeds."]
    if all(len(group.counted) < 2 for group in groups):
        notes = ["One seed each, so there are no intervals."]
    estimates = (x.scores.get(name) for group in groups for x in group.counted)
    if any(x and x.method == "anneal" and x.reverse is None for x in estimates):
        notes.append("Likelihoods are annealed in one direction, which can flatter a model.")
    notes += sweep.cautions(groups, [name, along])
    for group in groups:
        notes += [f"{shortened(group.title, 80) or 'Note'}: {x}" for x in group.caveats([name])]
    return " ".join(notes)
