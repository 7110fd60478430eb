"""Do undirected models sample better than directed ones of equal likelihood?

The undirected model is a directed one with a learned correction: its product with a second, which
reads the other way. The directed model is the first of those, trained on until it is as likely on
the validation rows. Both are sampled exactly, the product by rejection.

A *fault* is a patch of an image, or a run of letters, that is in no training row. Real test rows
have some too. A model's *excess* is how far its share of faults is from theirs, over theirs.

The measure is the directed model's excess less the undirected one's. A data set is for the claim if
its interval is above zero, and against if below. It has no say unless the two test likelihoods
differ by less than the standard error of one, the product's log Z is reliable, and enough draws
are accepted for its samples to be exact.

As a control, the directed model is also *cooled*: each of its conditionals is sharpened a little.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from matplotlib.figure import Figure

import boltz
from boltz.studies import sources
from boltz.studies.drawing import BLUE, GREY, PINK, RED, band, panels
from boltz.studies.stepping import averages
from boltz.studies.verdicts import Trials, Verdict, each, interval, outcome


class Case(NamedTuple):
    width: int  # of a PixelCNN's layers, or of a GRU
    steps: int  # of the product
    batch_size: int
    learning_rate: float
    patch: int  # the side of a patch, or the length of a run
    num_samples: int
    effort: int  # of the product's log Z


FULL = {
    "images": Case(24, 1500, 16, 0.005, 5, 4000, 3 * 10**6),
    "text": Case(160, 2500, 32, 0.006, 6, 2000, 10**7),
}
QUICK = {name: Case(8, 64, 16, 0.01, 4, 128, 10**6) for name in FULL}
FIRST_SEED = 200

_SCORED = 4096  # held-out rows of each split, at most
_LOOKS, _LONGEST = 4, 16  # the directed model's validations in `steps`, and its most steps in those
_TEMPERATURE = 0.95
_LEAST_ACCEPTANCE = 0.01  # at half of this, `sample` turns to Markov chains
_COLOURS = {"directed": RED, "cooled": PINK, "undirected": BLUE, "real": GREY}
_MEASURES = ("second_moments", "classifier", "kernel")


def load(quick: bool) -> dict[str, sources.Splits]:
    return {"images": sources.images(quick), "text": sources.text(quick)}


def trial(design: dict[str, Case], data: dict[str, sources.Splits], seed: int) -> dict[str, Any]:
    return {name: _compared(name, case, data[name], seed) for name, case in design.items()}


def _compared(name: str, case: Case, data: sources.Splits, seed: int) -> dict[str, Any]:
    size, rngs, key = data["train"].shape[1], nnx.Rngs(seed), jax.random.key(seed)
    shape = (round(size**0.5),) * 2 if name == "images" else (size,)

    def expert() -> Any:
        if name == "images":
            return boltz.PixelCNN(shape, case.width, rngs=rngs)
        units = boltz.Categorical(len(sources.ALPHABET))
        return boltz.GRU(size, case.width, units=units, rngs=rngs)

    (undirected,) = _trained(boltz.ProductOfExperts(expert(), expert()), case, data, [1], seed)
    data = data | {x: data[x][:: -(-len(data[x]) // _SCORED)] for x in ("valid", "test")}
    held_out = np.concatenate([data["valid"], data["test"]])
    found = boltz.log_likelihood(undirected, held_out, key, effort=case.effort)
    valid, test = np.split(np.asarray(found.per_row), [len(data["valid"])])
    z = np.exp(boltz.score(undirected, held_out[:1])[0] - valid[0])  # the share that is accepted
    directed = matched(undirected.base, valid.mean(), case, data, seed)
    models = {"undirected": undirected, "directed": directed}
    models["cooled"] = cooled(directed, _TEMPERATURE)

    known = np.unique(patches(data["train"], shape, case.patch))

    def described(rows: np.ndarray) -> dict[str, Any]:
        return {"faults": faults(rows, known, shape, case.patch), "ink": np.mean(rows > 0)}

    numbers = {"real": described(data["test"])}
    numbers["z"] = {"value": z, "reliable": found.reliable, "reach": found.upper - found.value}
    for kind, model in models.items():
        scores = test if model is undirected else boltz.score(model, data["test"])
        samples = boltz.sample(model, key, case.num_samples)
        quality = boltz.sample_quality(samples, data["test"], key, units=model.units)
        numbers[kind] = described(samples) | {
            "likelihood": np.mean(scores),
            "standard_error": np.std(scores) / len(scores) ** 0.5,
            **{x: getattr(quality, x).excess for x in _MEASURES},
        }
    return numbers


def _trained(model: Any, case: Case, data: sources.Splits, times: Any, seed: int) -> Any:
    """The model after each of so many `times` the case's steps."""
    steps = [round(x * case.steps) for x in times]
    state, _ = boltz.init(
        model,
        data,
        steps=steps[-1],
        learning_rate=case.learning_rate,
        schedule="constant",
        averaging=0.2,
        folds=0,
        seed=seed,
    )
    return averages(state, data["train"], steps, case.batch_size, seed + len(steps))


def matched(model: Any, goal: float, case: Case, data: sources.Splits, seed: int) -> Any:
    """Trains until the validation passes `goal`, and interpolates between the last two models."""

    def shortfall(model: Any) -> float:
        return goal - float(np.mean(boltz.score(model, data["valid"])))

    before, times = shortfall(model), np.arange(1, _LOOKS * _LONGEST + 1) / _LOOKS
    for later in _trained(model, case, data, times, seed):
        if (after := shortfall(later)) <= 0:
            break
        model, before = later, after
    else:
        return model
    share = np.clip(before / (before - after), 0, 1)
    return jax.tree.map(lambda a, b: a + share * (b - a), model, later)


def cooled(model: Any, temperature: float) -> Any:
    """A PixelCNN or a GRU whose fields are divided by `temperature`."""
    model = nnx.clone(model)
    for parameter in (model.readout, model.bias):
        parameter[...] /= temperature
    return model


def patches(rows: np.ndarray, shape: tuple[int, ...], side: int) -> np.ndarray:
    """Each as one number: [rows, down, across] for images of bits, or [rows, along] for text."""
    grids, base = rows.astype(np.uint8).reshape(-1, *shape), 2 if len(shape) == 2 else 32
    places = [x - side + 1 for x in shape]
    numbers = np.zeros((len(rows), *places), np.uint32)
    for offset in np.ndindex(*(side for _ in shape)):
        numbers *= base
        numbers += grids[:, *(slice(i, i + n) for i, n in zip(offset, places, strict=True))]
    return numbers


def faults(rows: np.ndarray, known: np.ndarray, shape: tuple[int, ...], side: int) -> np.ndarray:
    """The share of the patches that are not `known`, at each place along a row or down an image."""
    novel = ~np.isin(patches(rows, shape, side), known)
    return novel.reshape(*novel.shape[:2], -1).mean((0, 2))


def _ratio(numbers: Trials, kind: str, part: slice = slice(None)) -> np.ndarray:
    return numbers[kind]["faults"][:, part].mean(1) / numbers["real"]["faults"][:, part].mean(1)


def _excess(numbers: Trials, kind: str) -> np.ndarray:
    """Beyond that of the undirected model."""
    return abs(_ratio(numbers, kind) - 1) - abs(_ratio(numbers, "undirected") - 1)


def _lead(numbers: Trials, kind: str, measure: str) -> np.ndarray:
    return numbers[kind][measure] - numbers["undirected"][measure]


def _growth(numbers: Trials, kind: str) -> np.ndarray:
    half = numbers[kind]["faults"].shape[1] // 2
    return _ratio(numbers, kind, slice(half, None)) - _ratio(numbers, kind, slice(half))


def _is_sound(z: Trials) -> bool:
    return bool(z["reliable"].all() and z["value"].min() > _LEAST_ACCEPTANCE)


def judge(trials: Trials) -> Verdict:
    def over(measure: Any, *kind: str) -> dict[str, Any]:
        return {name: interval(measure(numbers, *kind)) for name, numbers in trials.items()}

    leads, gaps = over(_excess, "directed"), over(_lead, "directed", "likelihood")
    errors = over(lambda x: x["directed"]["standard_error"])
    sound = {name: _is_sound(x["z"]) for name, x in trials.items()}
    signs = [leads[x].side(0) * (abs(gaps[x].mean) < errors[x].mean) * sound[x] for x in trials]
    sentence = (
        "The directed model's excess of faults, less the undirected one's, is "
        f"{each(leads, '+.0%')}, while its lead in nats is {each(gaps, '+.2f')}."
    )
    notes = [
        f"The standard error of a test likelihood is {each(errors, '.2f')}.",
        "The interval of log Z reaches "
        f"{each(over(lambda x: x['z']['reach']), '.2f')} to a side, and the share of draws "
        f"accepted is {each(over(lambda x: x['z']['value']), '.0%')}.",
        f"Cooled to {_TEMPERATURE}, the directed model's excess less the undirected one's is "
        f"{each(over(_excess, 'cooled'), '+.0%')}, and its lead in nats is "
        f"{each(over(_lead, 'cooled', 'likelihood'), '+.2f')}.",
    ]
    for kind in ("directed", "undirected"):
        likelihoods = over(lambda x, kind: x[kind]["likelihood"], kind)
        ratios, growth = over(_ratio, kind), over(_growth, kind)
        ink = over(lambda x, kind: x[kind]["ink"] / x["real"]["ink"], kind)
        notes += [
            f"The {kind} model's test likelihood is {each(likelihoods, '.2f')}.",
            f"Its faults over those of real rows are {each(ratios, '.2f')}.",
            f"Its ink, or its letters other than spaces, over theirs: {each(ink, '.2f')}.",
            f"From a row's first half to its second, the faults change by {each(growth, '+.2f')}.",
        ]
    for name in _MEASURES:
        lead = over(_lead, "directed", name)
        notes += [f"In standard errors of `{name}`, the undirected leads by {each(lead, '+.1f')}."]
    return Verdict(outcome(signs), sentence, notes)


def draw(trials: Trials) -> Figure:
    figure, axes = panels([[*trials]])
    places = {"images": "First row of the patch", "text": "First letter of the run"}
    for name, numbers in trials.items():
        along = np.arange(numbers["real"]["faults"].shape[1]) + 1
        for kind, colour in _COLOURS.items():
            band(axes[name], along, 100 * numbers[kind]["faults"], colour, label=kind.title())
        axes[name].set(title=name.title(), xlabel=places[name], ylim=(0, None))
    axes["images"].set_ylabel("Patterns in no training row (%)")
    axes["text"].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
