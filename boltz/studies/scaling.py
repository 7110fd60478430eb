"""Do simple models run out of steam?

Kneser–Ney n-grams and a GRU learn the same text, at sizes a tenfold apart. Each predicts a letter
from the earlier ones of its window, and each has its choices made on the same validation text.

The measure is what the GRU gains from the last tenfold, less what the n-grams gain from it. The
claim is supported if its interval is above zero, and contradicted if below. It is contradicted too
unless the n-grams gain less from the last tenfold than from the first.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, RED, band, panels
from boltz.studies.ngrams import kneser_ney
from boltz.studies.verdicts import Trials, Verdict, interval, outcome


class Size(NamedTuple):
    """How many windows there are, and the GRU's settings for so many."""

    rows: int
    width: int
    steps: int
    batch_size: int
    learning_rate: float
    decoupled_decay: float


class Design(NamedTuple):
    order: int  # of the longest n-grams
    sizes: tuple[Size, ...]
    further_rows: tuple[int, ...]  # for the n-grams alone, as a GRU would need far longer


FULL = Design(
    12,
    (
        Size(50, 128, 200, 16, 0.02, 2.0),
        Size(500, 128, 1000, 8, 0.04, 0.5),
        Size(5000, 448, 1600, 32, 0.015, 0.4),
        Size(50_000, 512, 4500, 64, 0.009, 0.08),
    ),
    (250_000,),
)
QUICK = Design(4, tuple(Size(rows, 16, 100, 16, 0.03, 0.1) for rows in (30, 300, 3000)), (9000,))
FIRST_SEED = 100

_NAMES = {"ngrams": "Kneser–Ney", "gru": "GRU"}


def load(quick: bool) -> sources.Splits:
    return sources.text(quick)


def trial(design: Design, data: sources.Splits, seed: int) -> dict[str, Any]:
    """Each seed starts at its own place in the text, and a size holds the smaller ones."""
    text = np.roll(data["train"], np.random.default_rng(seed).integers(len(data["train"])), 0)
    valid, test = data["valid"][::4], data["test"]

    def ngrams(rows: int) -> np.ndarray:
        return kneser_ney(text[:rows], valid, test, len(sources.ALPHABET), design.order)

    def gru(rows: int) -> np.ndarray:
        return _gru(text[:rows], valid, test, sizes[rows], seed)

    def curve(log_probs: Callable[[int], np.ndarray], counts: list[int]) -> dict[str, list]:
        bits, seconds = [], []
        for rows in counts:
            started = time.process_time()
            bits.append(-log_probs(rows).sum() / test.size / np.log(2))
            seconds.append(time.process_time() - started)
        return {"letters": [text[:x].size for x in counts], "bits": bits, "seconds": seconds}

    sizes = {size.rows: size for size in design.sizes}
    return {"ngrams": curve(ngrams, [*sizes, *design.further_rows]), "gru": curve(gru, [*sizes])}


def _gru(train: np.ndarray, valid: np.ndarray, test: np.ndarray, size: Size, seed: int) -> Any:
    units = boltz.Categorical(len(sources.ALPHABET))
    model = boltz.GRU(train.shape[1], size.width, units=units, rngs=nnx.Rngs(seed))
    settings = {x: getattr(size, x) for x in size._fields if x not in ("rows", "width")}
    data = {"train": train, "valid": valid}
    run = boltz.fit(model, data, validations=6, folds=0, seed=seed, progress=False, **settings)
    return boltz.score(run.model, test)


def _gains(curve: Trials) -> np.ndarray:
    """In bits a letter for each tenfold of the data: [seeds, sizes − 1]."""
    return -np.diff(curve["bits"]) / np.diff(np.log10(curve["letters"]))


def judge(trials: Trials) -> Verdict:
    gru, ngrams = trials["gru"], trials["ngrams"]
    last = gru["bits"].shape[1] - 1
    gains, leads = _gains(ngrams), ngrams["bits"][:, : last + 1] - gru["bits"]
    more = interval(_gains(gru)[:, -1] - gains[:, last - 1])
    tires = interval(gains[:, 0] - gains[:, last - 1]).side(0) == 1
    sentence = (
        f"From the last tenfold, to {gru['letters'][0, -1]:,.0f} letters, the GRU gains "
        f"{more:+.3f} bits a letter more than the n-grams do, and its lead over them is then "
        f"{interval(leads[:, -1]):+.3f}."
    )

    def listed(values: np.ndarray, spec: str) -> str:
        return ", ".join(f"{interval(x):{spec}}" for x in values.T)

    notes = [f"The GRU's lead, by size: {listed(leads, '+.3f')}."]
    for name, title in _NAMES.items():
        notes += [
            f"{title}, in bits a letter: {listed(trials[name]['bits'], '.3f')}.",
            f"Its gains for a tenfold: {listed(_gains(trials[name]), '.3f')}.",
            f"Its processor seconds: {listed(trials[name]['seconds'], '.0f')}.",
        ]
    return Verdict(outcome([more.side(0) if tires else -1]), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([["letters", "gains", "seconds"]])
    for (name, title), colour in zip(_NAMES.items(), (RED, BLUE), strict=True):
        curve, style = trials[name], {"marker": "o", "markersize": 4, "label": title}
        letters = curve["letters"][0]
        band(axes["letters"], letters, curve["bits"], colour, **style)
        band(axes["gains"], np.sqrt(letters[1:] * letters[:-1]), _gains(curve), colour, **style)
        band(axes["seconds"], np.median(curve["seconds"], 0), curve["bits"], colour, **style)
    axes["letters"].set(xlabel="Training letters", ylabel="Test bits a letter")
    axes["gains"].set(xlabel="Training letters", ylabel="Bits gained for a tenfold", ylim=(0, None))
    axes["seconds"].set(xlabel="Processor seconds", ylabel="Test bits a letter")
    for axis in axes.values():
        axis.set_xscale("log")
        axis.tick_params(which="minor", labelbottom=False)
    axes["letters"].legend(frameon=False)
    return figure
