"""Are dreams that are nearer to equilibrium worth their time?

An RBM learns images from chains that start at the data (CD) or persist (PCD), with few sweeps a
step or many. Each gets the same number of matrix products: two a sweep, and four more a step. The
validation rows choose its learning rate.

The measure is the test likelihood under PCD with the most sweeps, whose dreams are nearest to
equilibrium, less that under CD with one. The claim is supported if its interval is above zero, and
contradicted if below. It is undecided unless the estimates of both are reliable.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, RED, band, panels
from boltz.studies.verdicts import Trials, Verdict, interval, outcome


class Design(NamedTuple):
    num_hidden: int
    products: int
    sweeps: tuple[int, ...]
    rates: tuple[float, ...]


FULL = Design(16, 36_000, (1, 4, 16), (0.01, 0.03, 0.1))
QUICK = Design(8, 1200, (1, 4), (0.03,))
FIRST_SEED = 100

_PERSISTS = {"CD": False, "PCD": True}


def load(quick: bool) -> sources.Splits:
    return sources.images(quick, halved=True)


def trial(design: Design, data: sources.Splits, seed: int) -> dict[str, Any]:
    def likelihood(persistent: bool, sweeps: int) -> float:
        start = boltz.RBM(data["train"].shape[1], design.num_hidden, rngs=nnx.Rngs(seed))
        steps, key = design.products // (2 * sweeps + 4), jax.random.key(seed)
        settings: dict[str, Any] = {"steps": steps, "dream_sweeps": sweeps, "seed": seed}
        settings |= {"persistent": persistent, "validations": 0, "folds": 0, "progress": False}
        models = [boltz.fit(start, data, learning_rate=x, **settings).model for x in design.rates]
        best = max(models, key=lambda x: boltz.log_likelihood(x, data["valid"], key).value)
        test = boltz.log_likelihood(best, data["test"], key)
        return test.value if test.reliable else np.nan

    numbers = {name: [likelihood(x, k) for k in design.sweeps] for name, x in _PERSISTS.items()}
    return numbers | {"sweeps": design.sweeps}


def judge(trials: Trials) -> Verdict:
    sweeps, lead = trials["sweeps"][0], interval(trials["PCD"][:, -1] - trials["CD"][:, 0])
    sentence = f"For the same work, PCD-{sweeps[-1]} gains {lead:+.2f} nats a row over CD-1."
    notes = [
        f"{name}-{k} has a test likelihood of {interval(trials[name][:, i]):.2f}."
        for name in _PERSISTS
        for i, k in enumerate(sweeps)
    ]
    return Verdict(outcome([lead.side(0)]), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([["all"]])
    figure.set_figwidth(4.5)
    axis, sweeps = axes["all"], trials["sweeps"][0]
    for name, colour in zip(_PERSISTS, (RED, BLUE), strict=True):
        band(axis, sweeps, trials[name], colour, marker="o", label=name)
    axis.set(xscale="log", xlabel="Sweeps a step", ylabel="Test log-likelihood")
    axis.set_xticks(sweeps, map(str, sweeps))
    axis.minorticks_off()
    axis.legend(frameon=False)
    return figure
