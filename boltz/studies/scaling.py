"""Do simple models run out of steam?

Kneser–Ney n-grams and a GRU learn the same text, at sizes a tenfold apart. Each predicts a letter
from the earlier ones of its window, and each has its choices made on the same validation text.

The measure is what the GRU gains from the last tenfold, less what the n-grams gain from it. The
claim is supported if its interval is above zero, and contradicted if below.
"""

import time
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


FULL = Design(
    12,
    (
        Size(160, 64, 300, 16, 0.02, 1.0),
        Size(1600, 128, 1500, 16, 0.02, 0.5),
        Size(16_000, 256, 6000, 32, 0.01, 0.2),
        Size(160_000, 384, 18_000, 32, 0.005, 0.03),
    ),
)
QUICK = Design(4, tuple(Size(rows, 16, 100, 16, 0.03, 0.1) for rows in (100, 1000)))

_NAMES = {"ngrams": "Kneser–Ney", "gru": "GRU"}


def load(quick: bool) -> sources.Splits:
    return sources.text(quick)


def trial(design: Design, data: sources.Splits, seed: int) -> dict[str, Any]:
    """Each seed starts at its own place in the text, and a size holds the smaller ones."""
    text = np.roll(data["train"], np.random.default_rng(seed).integers(len(data["train"])), 0)
    numbers: dict[str, Any] = {name: {"bits": [], "seconds": []} for name in _NAMES}
    for size in design.sizes:
        train, own = text[: size.rows], (data["valid"], data["test"])
        for name, own_numbers in numbers.items():
            started = time.process_time()
            if name == "gru":
                log_probs = _gru(train, *own, size, seed)
            else:
                log_probs = kneser_ney(train, *own, len(sources.ALPHABET), design.order)
            own_numbers["bits"].append(-log_probs.sum() / data["test"].size / np.log(2))
            own_numbers["seconds"].append(time.process_time() - started)
    return numbers | {"letters": [size.rows * text.shape[1] for size in design.sizes]}


def _gru(train: np.ndarray, valid: np.ndarray, test: np.ndarray, size: Size, seed: int) -> Any:
    units = boltz.Categorical(len(sources.ALPHABET))
    model = boltz.GRU(train.shape[1], size.width, units=units, rngs=nnx.Rngs(seed))
    settings = {x: getattr(size, x) for x in size._fields if x not in ("rows", "width")}
    data = {"train": train, "valid": valid[::4]}
    run = boltz.fit(model, data, validations=6, folds=0, seed=seed, progress=False, **settings)
    return boltz.score(run.model, test)


def judge(trials: Trials) -> Verdict:
    bits, letters = {name: trials[name]["bits"] for name in _NAMES}, trials["letters"][0]
    gains = {name: -np.diff(x) for name, x in bits.items()}
    lead = interval(gains["gru"][:, -1] - gains["ngrams"][:, -1])
    sentence = (
        f"From the last tenfold, to {letters[-1]:,} letters, the GRU gains {lead:+.3f} bits a "
        "letter more than the n-grams do."
    )

    def listed(values: np.ndarray) -> str:
        return ", ".join(f"{interval(x):+.3f}" for x in values.T)

    notes = [f"{_NAMES[name]} gains, by tenfold: {listed(x)}." for name, x in gains.items()]
    notes += [f"The GRU's lead, by size: {listed(bits['ngrams'] - bits['gru'])}."]
    notes += [
        f"At the largest size, {title} has {interval(bits[name][:, -1]):.3f} bits a letter, in "
        f"{interval(trials[name]['seconds'][:, -1]):.0f} processor seconds."
        for name, title in _NAMES.items()
    ]
    return Verdict(outcome([lead.side(0)]), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([["letters", "seconds"]])
    for (name, title), colour in zip(_NAMES.items(), (RED, BLUE), strict=True):
        across = {"letters": trials["letters"][0], "seconds": np.median(trials[name]["seconds"], 0)}
        for axis, x in across.items():
            band(axes[axis], x, trials[name]["bits"], colour, marker="o", label=title)
    axes["letters"].set(xscale="log", xlabel="Training letters", ylabel="Test bits a letter")
    axes["seconds"].set(xscale="log", xlabel="Processor seconds to fit and score")
    axes["letters"].legend(frameon=False)
    return figure
