"""Does a machine forget its dreams, and stop learning when they match its days?

A fully connected machine with hidden units learns images at a constant rate, with no penalty, so
that nothing but the rule can stop it. It is examined at ever longer intervals.

A step along the gradient u = day − dream raises log p of other days, over that of other dreams, by
u · u′ times the rate, where u′ is their own difference. That is the *forgetting*. Dreams *match*
days from the first look at which it is under the noise of u, which is |u − u′|² / 2. Each
of the two has half of the training rows, so this is the noise of the data itself.

The measure is the share of the whole gain in training likelihood that comes after the match. The
claim is supported if its interval is below 5%, and contradicted if above. It is undecided unless
dreams are forgotten at each look before the first match of any seed, and every seed then trains
for at least four times the steps of its match.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, GREY, RED, band, panels, sheet
from boltz.studies.stepping import averages
from boltz.studies.verdicts import Trials, Verdict, interval, outcome


class Design(NamedTuple):
    num_hidden: int
    steps: tuple[int, ...]  # at which it is examined
    learning_rate: float
    num_chains: int  # and rows of a batch
    dream_sweeps: int


FULL = Design(16, (0, 64, 256, *(2**x for x in range(10, 16))), 0.0015, 128, 8)
QUICK = Design(4, (0, 16, 64, 256, 1024), 0.01, 64, 2)
FIRST_SEED = 100

_LITTLE, _ONWARD = 0.05, 4
_SCORED, _SHOWN = 2000, 4  # rows, and dreams


def load(quick: bool) -> sources.Splits:
    return sources.images(quick, halved=True)


def trial(design: Design, data: sources.Splits, seed: int) -> dict[str, Any]:
    train, rng = data["train"], np.random.default_rng(seed)
    state, _ = boltz.init(
        boltz.BoltzmannMachine(train.shape[1], num_hidden=design.num_hidden, rngs=nnx.Rngs(seed)),
        data,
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
    looks, scored = list[dict[str, Any]](), rng.choice(train, _SCORED)
    for model in averages(state, train, design.steps, design.num_chains, seed):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), len(looks)), 3)
        days = boltz.day(model, keys[0], rng.permutation(train)[: len(train) // 2 * 2])
        dreams = boltz.sample(model, keys[1], len(days), hidden=True)
        likelihood = boltz.log_likelihood(model, scored, keys[2])
        found = {"likelihood": likelihood.value, "reliable": likelihood.reliable}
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
    """The first look of each seed at which dreams match days, or else the last."""
    matched = trials["forgetting"] < trials["noise"]
    return np.where(matched.any(1), matched.argmax(1), matched.shape[1] - 1)


def judge(trials: Trials) -> Verdict:
    steps, matches = trials["steps"][0], _matches(trials)
    gains = trials["likelihood"] - trials["likelihood"][:, :1]
    later = gains[:, -1] - gains[np.arange(len(gains)), matches]
    share = interval(later / gains[:, -1])
    before = interval(trials["forgetting"]).lower[: matches.min()]
    forgets = before.size > 0 and (before > 0).all()
    tested = forgets and (_ONWARD * steps[matches] <= steps[-1]).all()
    sentence = (
        f"Dreams {'are' if forgets else 'are not shown to be'} forgotten until they match days, "
        f"and {share:.1%} of the gain in likelihood comes after that."
    )
    notes = [
        f"The match comes at step {', '.join(f'{x:,}' for x in steps[matches])} of {steps[-1]:,}.",
        f"The whole gain is {interval(gains[:, -1]):.1f} nats a row, with {interval(later):.2f} "
        f"after the match and {interval(gains[:, -1] - gains[:, -2]):.2f} between the last looks.",
        "At the end the forgetting is "
        f"{interval((trials['forgetting'] / trials['noise'])[:, -1]):.2f} times the noise.",
        f"Of the estimates of the likelihood, {trials['reliable'].mean():.0%} are reliable.",
    ]
    return Verdict(outcome([-share.side(_LITTLE) * tested]), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([["dreams", "dreams"], ["forgetting", "likelihood"]], (2.6, 2.6))
    steps, pictures = trials["steps"][0], [*trials["dreams"][0], trials["days"][0]]
    sheet(axes["dreams"], np.stack(pictures, 1))
    axes["dreams"].set_xticks(range(len(pictures)), [*(f"{x:,}" for x in steps), "Days"], size=8)
    axes["dreams"].set_title("Fresh dreams after so many steps")
    for name, colour in {"forgetting": RED, "noise": GREY}.items():
        band(axes["forgetting"], steps[1:], trials[name][:, 1:], colour, label=name.title())
    axes["forgetting"].set_yscale("symlog", linthresh=trials["noise"].min())
    axes["forgetting"].set_ylabel("Nats, for a rate of one")
    axes["forgetting"].legend(frameon=False)
    band(axes["likelihood"], steps[1:], trials["likelihood"][:, 1:], BLUE)
    axes["likelihood"].set_ylabel("Training log-likelihood")
    for name in ("forgetting", "likelihood"):
        axes[name].axvline(np.median(steps[_matches(trials)]), color=GREY, linestyle=":")
        axes[name].set(xscale="log", xlabel="Step")
    return figure
