"""One long run with nothing to hold it back, asked to predict at chosen steps."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import nnx

import boltz
from boltz.evaluation.prediction import MaskedPrediction
from boltz.learning import defaults, step
from boltz.learning.batches import Batches
from boltz.learning.loop import Stepper
from boltz.learning.start import prepare

NUM_CLASSES = 10

# A falling rate, a penalty, a lengthening average or a rollback could each level a curve.
_UNRESTRAINED = {"schedule": "constant", "weight_decay": 0, "averaging": 0, "batch_size": 32}
_CHAINS = {"num_chains": 32, "dream_sweeps": 2, "catch_up": False}
_ASKED = {"train": 4, "valid": 2}  # how often each row has an entry hidden, if there is room


def build(family: str, num_columns: int, num_hidden: int, seed: int) -> Any:
    """A joint model of some bits and then a label, which can thus guess either."""
    units = ["binary"] * (num_columns - 1) + [boltz.Categorical(NUM_CLASSES)]
    sizes = [num_hidden] if num_hidden else []
    options = {"units": units, "label": num_columns - 1, "rngs": nnx.Rngs(seed)}
    return getattr(boltz, family)(num_columns, *sizes, **options)


def tasks(model: Any, splits: dict[str, np.ndarray]) -> dict[tuple[str, str], MaskedPrediction]:
    """By task and split."""
    label = model.columns.label
    entries = dataclasses.replace(model.columns, label=None, inputs=(label,))  # it is never hidden
    found = {}
    for split, rows in splits.items():
        found["labels", split] = MaskedPrediction(split, model.columns, rows, None)
        found["entries", split] = MaskedPrediction(
            split, entries, np.tile(rows, (_ASKED[split], 1)), None
        )
    return found


def train(
    *,
    rows: np.ndarray,
    num_train: int,
    family: str,
    num_hidden: int,
    rate: float,
    steps: list[int],
    seed: int,
) -> dict[str, list[float]]:
    """Each measure at each of `steps`. The seed also deals `rows` into training and validation."""
    dealt = np.split(np.random.default_rng(seed).permutation(rows), [num_train])
    splits = dict(zip(("train", "valid"), dealt, strict=True))
    start = prepare(build(family, rows.shape[1], num_hidden, seed), splits["train"])
    given = {**_UNRESTRAINED, **_CHAINS, "learning_rate": rate}
    unused = defaults.inapplicable(start.model.structure())
    settings = defaults.resolve({name: x for name, x in given.items() if name not in unused}, start)
    stepper = Stepper(Batches(splits["train"], start.model.columns, settings.batch_size, seed))
    state, asked = step.init(start, settings, seed), tasks(start.model, splits)
    mask_key = jax.random.split(jax.random.key(seed), 3)[2]

    records = []
    for now in steps:
        state = stepper.advance_to(state, now)
        model, record = state.model, {}
        for (task, split), prediction in asked.items():
            name = f"{task}_{split}"
            record[f"{name}_error"], record[f"{name}_log_loss"] = prediction.errors(model, mask_key)
        arrays = [np.ravel(x) for x in jax.tree.leaves(state.parameters)]
        records.append({**record, "norm": float(np.linalg.norm(np.concatenate(arrays)))})
    return {name: [record[name] for record in records] for name in records[0]}
