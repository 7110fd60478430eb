"""The settings of training: `config.train` on the command line, keywords of `fit` in Python.

Each is declared here once. Its flag, its help, its check, the models that it suits and whether it
may change on resuming all follow. This file does not import JAX, so `--help` need not wait for it.
"""

import dataclasses
import typing
from typing import Any

import numpy as np

from boltz.core.errors import InputError

DAY_METHODS = ("gibbs", "mean_field")


def _setting(default: Any, meaning: str, **rules: Any) -> Any:
    """The rules are:

    least: The lowest value. Without it, a number must be above zero.
    share: Whether it must be below one.
    choices: The words that it may be.
    needs: What a run must have for it to apply: "dreams", "undirected" or "pairwise".
    free: Whether a run may be resumed with another value.
    flag: The type of its flag, if that is not its own. `object` is text.
    """
    return dataclasses.field(default=default, metadata={"meaning": meaning, **rules})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """`defaults.resolve` replaces many of these defaults with ones that suit the model and data."""

    steps: int | None = _setting(None, "The length of the run.", least=0)
    minutes: float | None = _setting(None, "The time that the whole run may take.")
    batch_size: int = _setting(256, "The most rows in a step.")
    num_chains: int = _setting(256, "How many chains dream.", needs="dreams")
    sampler: str = _setting(
        "gibbs",
        "How dreams move.",
        choices=("gibbs", "gradients", "langevin", "regrowth", "tempering"),
        needs="dreams",
    )
    dream_sweeps: int = _setting(1, "Sweeps, or moves, of the chains in a step.", needs="dreams")
    num_rungs: int = _setting(8, "Temperatures, under tempering.", least=2, needs="dreams")
    day: str = _setting(
        "gibbs", "How hidden units are found by day.", choices=DAY_METHODS, needs="undirected"
    )
    day_sweeps: int = _setting(
        12, "Sweeps of coupled hidden units and unknown entries.", needs="undirected"
    )
    persistent: bool = _setting(True, "Persistent chains (PCD), or else CD-k.", needs="dreams")
    learning_rate: float = _setting(1.0, "The peak rate of the default optimiser.")
    schedule: str = _setting("cosine", "How the rate changes.", choices=("cosine", "constant"))
    weight_decay: float = _setting(0.0, "λ in the penalty λ/2 Σ W².", least=0)
    decoupled_decay: float = _setting(0.0, "AdamW's decay, for a network's weights.", least=0)
    centring: bool = _setting(False, "Learn about the units' means.", needs="pairwise")
    averaging: float = _setting(0.05, "The share of the steps that the model averages.", least=0)
    validations: int | None = _setting(
        None, "How often the model is validated.", least=0, free=True
    )
    log_errors: bool = _setting(False, "Record the masked prediction error too.", free=True)
    tensorboard: bool = _setting(False, "Write the records as TensorBoard logs too.", free=True)
    catch_up: bool = _setting(False, "React when the chains fall behind.", needs="dreams")
    gap_tolerance: float | None = _setting(
        None, "Stop once fresh dreams have at most this gap.", needs="dreams"
    )
    checkpoint_every: int | None = _setting(None, "Steps between checkpoints.", free=True)
    decay_knee: float | None = _setting(None, "The size of weight beyond which decay flattens.")
    receptive_field: int | None = _setting(
        None, "Spare about so many nearby columns from decay.", needs="undirected"
    )
    keep: str = _setting("best", "Which validated model is kept.", choices=("best", "last"))
    objective: str = _setting(
        "likelihood",
        "What is climbed.",
        choices=("likelihood", "pseudolikelihood", "nce", "bound"),
        needs="undirected",
    )
    lbfgs: bool = _setting(False, "Climb it by L-BFGS, on all the rows at once.", needs="pairwise")
    pseudolikelihood_start: float = _setting(
        0.0, "The first share of the run that climbs it.", least=0, share=True, needs="dreams"
    )
    pseudocount: float = _setting(
        0.0, "The share of uniform noise in the data.", least=0, share=True, needs="undirected"
    )
    l1: float = _setting(0.0, "λ in the penalty λ Σ |W|.", least=0, needs="pairwise")
    group_l1: float = _setting(
        0.0, "The same, on each pair of columns' block.", least=0, needs="pairwise"
    )
    # [low, high], with None for no limit.
    weight_range: list | None = _setting(
        None, "Limits on the couplings, as in -1,1.", needs="pairwise", flag=object
    )
    bias_range: list | None = _setting(None, "Limits on the biases.", needs="pairwise", flag=object)
    # A mask is given, and its checksum is kept here.
    frozen: str | None = _setting(
        None, "A mask of couplings that stay as they are.", needs="pairwise", flag=object
    )
    absent: str | None = _setting(
        None, "A mask of couplings that are zero.", needs="pairwise", flag=object
    )
    bootstrap: int | None = _setting(None, "How many bootstrap replicas are fitted.", least=2)
    resample: str | None = _setting(
        None, "What the bootstrap draws.", choices=("row", "block", "cluster", "none")
    )
    block_rows: int | None = _setting(None, "The rows in each of its blocks.")
    folds: int = _setting(0, "Folds of cross-validation.", least=0)
    refit: bool = _setting(False, "After it, learn from the validation rows too.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value))


RULES = {field.name: field.metadata for field in dataclasses.fields(Settings)}
TYPES: dict[str, type] = {
    name: (*typing.get_args(hint), hint)[0]
    for name, hint in typing.get_type_hints(Settings).items()
}


def needing(*needs: str) -> list[str]:
    return [name for name, rules in RULES.items() if rules.get("needs") in needs]


def _checked(name: str, value: Any) -> Any:
    from boltz.core import checks  # which imports JAX

    kind, rules = TYPES[name], RULES[name]
    if kind is int:
        return checks.whole(name, value, rules.get("least", 1))
    if kind is float:
        value = checks.positive(name, value, or_zero="least" in rules)
        if rules.get("share") and value >= 1:
            raise InputError(f"{name} is {value:g}, but it is a share, and must be below 1.")
    elif kind is list:
        return _limits(name, value)
    elif "choices" in rules:
        checks.one_of(name, value, rules["choices"])
    elif kind is bool and value not in (True, False):
        raise InputError(f"{name} is {value!r}, but must be True or False.")
    return kind(value)


def _limits(name: str, value: Any) -> list[float | None]:
    """From two numbers, their text, or one number that stands for ± itself."""
    try:
        ends = list(np.ravel(value.strip("()[] ").split(",") if isinstance(value, str) else value))
        low, high = (-float(ends[0]), ends[0]) if len(ends) == 1 else ends
        low, high = float("-inf" if low is None else low), float("inf" if high is None else high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise InputError(
            f"{name} is {value!r}, but must be a lower and a higher number, as in -1,1."
        )
    return [end if np.isfinite(end) else None for end in (low, high)]
