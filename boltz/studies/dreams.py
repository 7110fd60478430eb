"""Does a machine forget its dreams, and stop learning when they match its days?

A fully connected machine with hidden units learns a few thousand images at a constant rate, with no
penalty, so that nothing but the rule can stop it. It is examined at ever longer intervals.

A step along the gradient u = day − dream raises log p of other days, over that of other dreams, by
u · u′ times the rate, where u′ is their own difference. That is the *forgetting*. Dreams *match*
days from the look at which it falls under the noise of u, |u − u′|² / 2, and stays there. Each
of the two has half of the training rows, so this is the noise of the data itself.

A gap within that noise says nothing of other rows. So the measure is the share of the greatest gain
in test likelihood, over independent pixels, that comes after the match. The claim is supported if
its interval is below 5%, and contradicted if above. It is undecided unless dreams are forgotten at
the start, and every seed trains for at least four times the steps of its match.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, GREEN, GREY, RED, band, panels, sheet
from boltz.studies.stepping import averages
from boltz.studies.verdicts import Trials, Verdict, interval, outcome


class Design(NamedTuple):
    num_rows: int
    num_hidden: int
    steps: tuple[int, ...]  # at which it is examined
    learning_rate: float
    num_chains: int  # and rows of a batch
    dream_sweeps: int


FULL = Design(4000, 16, (0, *(2**x for x in range(6, 16))), 0.0015, 128, 8)
QUICK = Design(500, 4, (0, 16, 64, 256, 1024), 0.01, 64, 2)
FIRST_SEED = 200

_LITTLE, _ONWARD = 0.05, 4
_SPLITS = {"train": "Training", "test": "Test"}
_SCORED, _SHOWN = 2000, 3  # rows of each split, and dreams


def load(quick: bool) -> sources.Splits:
    return sources.images(quick, halved=True)


def trial(design: Design, data: sources.Splits, seed: int) -> dict[str, Any]:
    """Each seed has its own training rows."""
    rng = np.random.default_rng(seed)
    train = rng.permutation(data["train"])[: design.num_rows]
    state, _ = boltz.init(
        boltz.BoltzmannMachine(train.shape[1], num_hidden=design.num_hidden, rngs=nnx.Rngs(seed)),
        data | {"train": train},
        steps=design.steps[-1],
        learning_rate=design.learning_rate,
        schedule="constant",
        weight_decay=0,
        averaging=0.2,
        num_chains=design.num_chains,
        dream_sweeps=design.dream_sweeps,
        folds=0,
        seed=seed,
    )
    looks, own = list[dict[str, Any]](), train[:_SCORED]
    scored = np.concatenate([own, rng.permutation(data["test"])[:_SCORED]])
    for model in averages(state, train, design.steps, design.num_chains, seed):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), len(looks)), 3)
        days = boltz.day(model, keys[0], rng.permutation(train))
        dreams = boltz.sample(model, keys[1], len(days), hidden=True)
        likelihood = boltz.log_likelihood(model, scored, keys[2])
        means = (x.mean() for x in np.split(np.asarray(likelihood.per_row), [len(own)]))
        found = dict(zip(_SPLITS, means, strict=True)) | {"reliable": likelihood.reliable}
        shown = dreams[:_SHOWN, : train.shape[1]].astype(int)
        looks.append(found | forgetting(model, days, dreams) | {"dreams": shown})
    numbers = {name: [x[name] for x in looks] for name in looks[0]}
    return numbers | {"steps": design.steps, "days": scored[:_SHOWN]}


def forgetting(model: Any, days: Any, dreams: Any) -> dict[str, float]:
    """And the noise. The first half of the states makes the step, and the second is examined."""
    halves = zip(np.split(np.asarray(days), 2), np.split(np.asarray(dreams), 2), strict=True)
    u, other = (ravel_pytree(jax.grad(boltz.contrast)(model, *x))[0] for x in halves)
    return {"forgetting": float(u @ other), "noise": float((u - other) @ (u - other) / 2)}


def _matches(trials: Trials) -> np.ndarray:
    """The look of each seed from which dreams match days, or else the last."""
    lasting = np.cumprod((trials["forgetting"] < trials["noise"])[:, ::-1], 1).sum(1)
    return trials["noise"].shape[1] - np.maximum(lasting, 1)


def _gains(curves: np.ndarray, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, the greatest gain from the start, and the greatest from the match."""
    later = [x[match:].max() - x[match] for x, match in zip(curves, matches, strict=True)]
    return curves.max(1) - curves[:, 0], np.array(later)


def judge(trials: Trials) -> Verdict:
    steps, matches = trials["steps"][0], _matches(trials)
    gains = {name: _gains(trials[name], matches) for name in _SPLITS}
    share = interval(gains["test"][1] / gains["test"][0])
    ratios = trials["forgetting"] / trials["noise"]
    forgets = interval(trials["forgetting"][:, 0] - trials["noise"][:, 0]).side(0) == 1
    tested = forgets and (_ONWARD * steps[matches] <= steps[-1]).all()
    sentence = (
        f"Dreams {'are' if tested else 'are not shown to be'} forgotten until they match days, "
        f"and {share:.1%} of the gain in test likelihood comes after that."
    )
    notes = [
        f"The match comes at step {', '.join(f'{x:,}' for x in steps[matches])} of {steps[-1]:,}.",
        f"The forgetting starts at {interval(ratios[:, 0]):.0f} times the noise, and ends at "
        f"{interval(ratios[:, -1]):.2f}.",
        *(
            f"The {_SPLITS[name].lower()} likelihood gains {interval(whole):.1f} nats a row, with "
            f"{interval(later):.2f} after the match. Between the last looks it changes by "
            f"{interval(trials[name][:, -1] - trials[name][:, -2]):+.2f}."
            for name, (whole, later) in gains.items()
        ),
        f"Of the estimates of the likelihood, {trials['reliable'].mean():.0%} are reliable.",
    ]
    return Verdict(outcome([-share.side(_LITTLE) * tested]), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([["dreams", "dreams"], ["forgetting", "likelihood"]], (2.7, 2.6))
    steps, pictures = trials["steps"][0], [*trials["dreams"][0], trials["days"][0]]
    sheet(axes["dreams"], np.stack(pictures, 1))
    axes["dreams"].set_xticks(range(len(pictures)), [*(f"{x:,}" for x in steps), "Days"], size=8)
    axes["dreams"].set_title("Fresh dreams after so many steps")
    for name, colour in {"forgetting": RED, "noise": GREY}.items():
        band(axes["forgetting"], steps[1:], trials[name][:, 1:], colour, label=name.title())
    axes["forgetting"].axhline(0, color=GREY, linewidth=0.5)
    axes["forgetting"].set_ylabel("Nats, for a rate of one")
    for (name, title), colour in zip(_SPLITS.items(), (BLUE, GREEN), strict=True):
        band(axes["likelihood"], steps[1:], trials[name][:, 1:], colour, label=title)
    axes["likelihood"].set_ylabel("Log-likelihood")
    match = np.median(steps[_matches(trials)])
    for axis in (axes["forgetting"], axes["likelihood"]):
        axis.axvline(match, color=GREY, linestyle=":", label="Median match")
        axis.set(xscale="log", xlabel="Step")
        axis.legend(frameon=False)
    return figure
