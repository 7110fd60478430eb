"""Does validation error fall, rise and level off?

A network goodness overfits a few rows, at a constant rate and with no penalty. It learns to guess
one hidden entry of a row from the rest, which is its pseudolikelihood, and is examined on that at
each doubling of the steps. The *error* is the share of wrong guesses. The log loss has no bound.

Any curve that rises as the logarithm of time looks level in linear time. A bounded one must do
more: its rise in a doubling must vanish. So the measure is the error's rise over the last two
doublings, as a share of its largest rise over any two. A data set is for the claim if the interval
of that lies within ±½, and against if it lies outside. It has no say unless the error falls and
then rises.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, RED, band, panels
from boltz.studies.stepping import averages
from boltz.studies.verdicts import Interval, Trials, Verdict, each, interval, outcome


class Design(NamedTuple):
    num_rows: int
    width: int
    doublings: int
    batch_size: int
    learning_rate: float  # over the number of columns, since a unit's input sums their steps
    num_guesses: int  # in each split, at each look


FULL = Design(256, 64, 18, 64, 0.5, 2**16)
QUICK = Design(32, 16, 11, 32, 0.64, 2**10)
FIRST_SEED = 200

_FIRST_LOOK, _LEVEL = 4, 0.5  # in doublings, and as a share


def load(quick: bool) -> dict[str, sources.Splits]:
    names = ["digits"] if quick else ["digits", "ocr_letters", "nips"]
    return {name: sources.table(name) for name in names}


def margins(model: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
    """For a random entry of each row, the log odds of its true value given the rest."""
    hidden = jax.nn.one_hot(jax.random.randint(key, (len(rows),), 0, rows.shape[1]), rows.shape[1])
    return model.goodness(rows) - model.goodness(abs(rows - hidden))


def _log_loss(model: Any, day: jax.Array, dream: None, key: jax.Array) -> jax.Array:
    return jax.nn.softplus(-margins(model, day, key)).mean()


@functools.partial(jax.jit, static_argnums=3)
def examined(model: Any, rows: jax.Array, key: jax.Array, count: int) -> dict[str, jax.Array]:
    """A tie counts as half an error."""
    found = margins(model, rows[jnp.arange(count) % len(rows)].astype(float), key)
    return {"error": (1 - jnp.sign(found)).mean() / 2, "log_loss": jax.nn.softplus(-found).mean()}


def trial(design: Design, data: dict[str, sources.Splits], seed: int) -> dict[str, Any]:
    """Each seed has its own training rows, and the rest of the training split validates."""
    return {name: _curves(design, splits["train"], seed) for name, splits in data.items()}


def _curves(design: Design, rows: np.ndarray, seed: int) -> dict[str, Any]:
    train, valid = np.split(np.random.default_rng(seed).permutation(rows), [design.num_rows])
    steps = [2**x for x in range(_FIRST_LOOK, design.doublings + 1)]
    net = boltz.MLP(rows.shape[1], (design.width,), rngs=nnx.Rngs(seed))
    state, _ = boltz.init(
        boltz.Undirected(net, rows.shape[1]),
        {"train": train, "valid": valid},
        objective=_log_loss,
        steps=steps[-1],
        learning_rate=design.learning_rate / rows.shape[1],
        schedule="constant",
        weight_decay=0,
        decoupled_decay=0,
        folds=0,
        seed=seed,
    )
    splits, key = {"train": train, "valid": valid}, jax.random.key(seed)
    looks = [
        {name: examined(model, x, key, design.num_guesses) for name, x in splits.items()}
        for model in averages(state, train, steps, design.batch_size, seed)
    ]
    return jax.tree.map(lambda *x: np.stack(x), *looks) | {"steps": steps}


def _peaks(curves: np.ndarray) -> np.ndarray:
    """Of [seeds, doublings]. The other seeds choose the place, since noise would flatter."""
    return curves[np.arange(len(curves)), (curves.sum(0) - curves).argmax(1)]


def levelling(curves: np.ndarray) -> np.ndarray:
    rises = curves[:, 2:] - curves[:, :-2]
    return rises[:, -1] / _peaks(rises)


def _dips(curves: np.ndarray) -> bool:
    lowest = -_peaks(-curves)
    return all(interval(curves[:, end] - lowest).side(0) == 1 for end in (0, -1))


def _last_bend(curves: np.ndarray, steps: np.ndarray) -> int:
    """The last step at which the slope in linear time clearly falls, or else zero."""
    bends = interval(np.diff(np.diff(curves) / np.diff(steps))).upper < 0
    return int(steps[1:-1][bends].max(initial=0))


def _sign(share: Interval) -> int:
    sides = share.side(-_LEVEL), share.side(_LEVEL)
    return -sides[0] * sides[1]


def judge(trials: Trials) -> Verdict:
    errors, losses = ({n: x["valid"][m] for n, x in trials.items()} for m in ("error", "log_loss"))
    shares = {name: interval(levelling(x)) for name, x in errors.items()}
    dips = {name: _dips(x) for name, x in errors.items()}
    sentence = (
        f"The error falls and then rises on {sum(dips.values())} of {len(dips)} data sets, and its "
        f"last rise, as a share of its steepest, is {each(shares, '.2f')}."
    )
    notes = [
        "The same share of the log loss is "
        f"{each({n: interval(levelling(x)) for n, x in losses.items()}, '.2f')}."
    ]
    for title, curves in {"error": errors, "log loss": losses}.items():
        ends = {name: interval(x[:, -1] / x.min(1)) for name, x in curves.items()}
        notes += [f"The {title} ends at this multiple of its least: {each(ends, '.2f')}."]
    for split, title in {"train": "training", "valid": "validation"}.items():
        bends = {n: _last_bend(x[split]["error"], x["steps"][0]) for n, x in trials.items()}
        notes += [f"The {title} error is not shown to be concave after step {each(bends, ',')}."]
    return Verdict(outcome(_sign(shares[x]) * dips[x] for x in trials), sentence, notes)


def draw(trials: Trials) -> Figure:
    measures = {"error": "Share of wrong guesses", "log_loss": "Log loss (nats)"}
    figure, axes = panels([[f"{m} {name}" for name in trials] for m in measures], (2.4, 2.4))
    for name, numbers in trials.items():
        for measure in measures:
            axis = axes[f"{measure} {name}"]
            band(axis, numbers["steps"][0], numbers["valid"][measure], RED, label="Validation")
            band(axis, numbers["steps"][0], numbers["train"][measure], BLUE, label="Training")
            axis.set(xscale="log", ylim=(0, None))
        axes[f"error {name}"].set_title(name)
        axes[f"log_loss {name}"].set_xlabel("Step")
    first = next(iter(trials))
    for measure, title in measures.items():
        axes[f"{measure} {first}"].set_ylabel(title)
    axes[f"log_loss {first}"].legend(frameon=False)
    return figure
