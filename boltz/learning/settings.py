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
    """`defaults.resolve` replaces many of these defaults with ones that suit the model and data.

    Each meaning is the setting's entry in `boltz train --help`, and states what that chooses.
    """

    steps: int | None = _setting(
        None,
        "The length of the run. By default a quarter of the rows, from 4,000 to 10,000; for a "
        "network the rows, from 16,000 to 40,000; 2,000 with folds; 50 at most under L-BFGS; and "
        "no limit if minutes is given.",
        least=0,
    )
    minutes: float | None = _setting(
        None,
        "The time that the whole run may take, with reading, compiling and validation; with steps "
        "too, the first to run out ends it. No limit by default, but 5 for the family auto.",
    )
    batch_size: int = _setting(
        256,
        "The most rows in a step. By default 256, or for a network or a directed model 64 or "
        "fewer, and up to four times that for each accelerator.",
    )
    num_chains: int = _setting(
        256,
        "How many Markov chains dream. By default 256, or 64 for a network, and up to four times "
        "that for each accelerator.",
        needs="dreams",
    )
    sampler: str = _setting(
        "gibbs",
        "How the chains move. By default gibbs, or langevin for a large network; tempering helps "
        "chains that do not mix.",
        choices=("gibbs", "gradients", "langevin", "regrowth", "tempering"),
        needs="dreams",
    )
    dream_sweeps: int = _setting(
        1,
        "Sweeps, or moves, of the chains in a step. Under gibbs the default is 512 / units, from 4 "
        "(layered: 8) to 32, and for a network 2 to 8; under langevin 4 or 8, tempering 2, "
        "regrowth 1, and gradients or with inputs 16.",
        needs="dreams",
    )
    num_rungs: int = _setting(
        8,
        "Under tempering, the temperatures at which each chain has a copy. By default 8.",
        least=2,
        needs="dreams",
    )
    day: str = _setting(
        "gibbs",
        "How hidden units are found given the data. By default gibbs; mean_field is for a DBM or "
        "an RBM.",
        choices=DAY_METHODS,
        needs="undirected",
    )
    day_sweeps: int = _setting(
        12,
        "Sweeps of coupled hidden units and unknown entries, which are cooled from noise over the "
        "first half. By default 12.",
        needs="undirected",
    )
    persistent: bool = _setting(
        True,
        "True, the default, keeps the chains from step to step (PCD). False starts them at the "
        "batch, which is the biased CD-k, with k = dream_sweeps.",
        needs="dreams",
    )
    learning_rate: float = _setting(
        1.0,
        "The peak rate of the default optimiser. By default 0.3 / √(columns + hidden units), or "
        "0.4 / √parameters for a network, at most 0.05 and less for spins; directed models and "
        "some other families have their own.",
    )
    schedule: str = _setting(
        "cosine",
        "How the rate changes. The default, cosine, is a short warm-up and a fall to zero; under "
        "your own optimiser it is constant.",
        choices=("cosine", "constant"),
    )
    weight_decay: float = _setting(
        0.0,
        "λ in the penalty λ/2 Σ W² on the mean objective of a row; biases are spared. By default "
        "about columns / rows / 100, more for wide tables and spins, and chosen by "
        "cross-validation under folds; some families have their own.",
        least=0,
    )
    decoupled_decay: float = _setting(
        0.0,
        "AdamW's decay, for a network or a directed model: on arrays of two or more axes, and any "
        "named readout. By default 0, but for a GRU, a PixelCNN, and a network, which gets up to 3 "
        "√columns × ∜parameters / rows unless you give weight_decay or an optimiser.",
        least=0,
    )
    centring: bool = _setting(
        False,
        "Take the optimiser's steps about the units' means, so that it does not matter which value "
        "of a unit is called 1. On by default for a pairwise model, unless bias_range is given.",
        needs="pairwise",
    )
    averaging: float = _setting(
        0.05,
        "The model that is validated and kept is an average over about this share of the latest "
        "steps; 0 turns that off. By default 0.05, or 0.2 for most directed models.",
        least=0,
    )
    validations: int | None = _setting(
        None,
        "How many times the model is validated, the last at the end; with 0 the last model is "
        "kept. By default 14 (fewer for some families), or as many of those as minutes leave time "
        "for.",
        least=0,
        free=True,
    )
    log_errors: bool = _setting(
        False,
        "At each validation, also record the error and the log loss of predicting one masked entry "
        "in up to 2,048 rows of each split: the label, if there is one. Off by default.",
        free=True,
    )
    tensorboard: bool = _setting(
        False,
        "Also write the records as TensorBoard logs, in the work directory; it needs the extra "
        "tensorboard. Off by default.",
        free=True,
    )
    catch_up: bool = _setting(
        False,
        "When persistent chains fall behind the model, rebalance the biases of the validated copy, "
        "or roll back to the best model at half the rate. On by default, unless the model has "
        "inputs, or the optimiser, sampler, objective or transform is your own.",
        needs="dreams",
    )
    gap_tolerance: float | None = _setting(
        None,
        "Stop at the first validation where fresh dreams have mixed, and differ from the training "
        "rows by at most so many standard errors; try 1.5. By default there is no such stop.",
        needs="dreams",
    )
    checkpoint_every: int | None = _setting(
        None,
        "Steps between checkpoints. By default there is only one about every minute, and one when "
        "the run ends or is stopped.",
        free=True,
    )
    decay_knee: float | None = _setting(
        None,
        "With a knee k, weight decay is λ/2 Σ k² log(1 + W²/k²), which spares couplings well above "
        "k; try 0.1 for bits. None by default, but most directed models have 0.1, and "
        "cross-validation sets its own.",
    )
    receptive_field: int | None = _setting(
        None,
        "For an RBM, a convolutional or a fully connected machine: lower weight decay up to 500 "
        "times among about so many nearby columns, as the data's correlations place them. Off by "
        "default; with it, the default weight_decay is 800 / rows for bits.",
        needs="undirected",
    )
    keep: str = _setting(
        "best",
        "Whether the model with the best validation score is kept, or the last. By default best, "
        "but last with folds, an L1 penalty, L-BFGS, your own objective or a MaxEnt model.",
        choices=("best", "last"),
    )
    objective: str = _setting(
        "likelihood",
        "What is climbed: by default the likelihood, but the pseudolikelihood for a Potts model of "
        "over 2^20 couplings (69 protein sites), and the bound for a product of experts. The "
        "pseudolikelihood needs no chains and allows no hidden units; it ranks couplings well, and "
        "gives poorer samples.",
        choices=("likelihood", "pseudolikelihood", "nce", "bound"),
        needs="undirected",
    )
    lbfgs: bool = _setting(
        False,
        "Climb the pseudolikelihood of a discrete pairwise model by L-BFGS, on all the rows at "
        "once, until it converges. That is the default under that objective, unless another "
        "setting asks for small steps, or the table is small, huge or has many unknown entries.",
        needs="pairwise",
    )
    pseudolikelihood_start: float = _setting(
        0.0,
        "The share of the run that climbs the pseudolikelihood, before the likelihood takes over. "
        "By default 0.",
        least=0,
        share=True,
        needs="dreams",
    )
    pseudocount: float = _setting(
        0.0,
        "Mix this share of the uniform distribution into discrete data, so that a state which is "
        "never seen keeps finite parameters. By default 0.",
        least=0,
        share=True,
        needs="undirected",
    )
    l1: float = _setting(
        0.0,
        "λ in the penalty λ Σ |W|, which sets weak couplings of a pairwise model to exactly zero. "
        "By default 0.",
        least=0,
        needs="pairwise",
    )
    group_l1: float = _setting(
        0.0,
        "As l1, but on the norm of all the couplings between two columns, so that whole pairs of "
        "categorical columns are zero. By default 0.",
        least=0,
        needs="pairwise",
    )
    # A range is kept as [low, high], with None for no limit.
    weight_range: list | None = _setting(
        None,
        "Limits on a pairwise model's couplings, as in -2,1; one number r means ±r, and inf no "
        "limit. By default there are none.",
        needs="pairwise",
        flag=object,
    )
    bias_range: list | None = _setting(
        None,
        "Limits on its biases, given likewise, which turn off centring and rebalancing. By default "
        "there are none.",
        needs="pairwise",
        flag=object,
    )
    # A mask is given, and its checksum is kept here.
    frozen: str | None = _setting(
        None,
        "A mask, or its .npy or .csv file, that is 1 for each coupling which keeps its value: "
        "shaped as the weights of to_arrays, or by pairs of columns. None by default; give it "
        "again to resume.",
        needs="pairwise",
        flag=object,
    )
    absent: str | None = _setting(
        None,
        "A mask like frozen, of couplings that are set to zero and stay there. None by default. "
        "It saves no time, so for a very sparse model use the family graph.",
        needs="pairwise",
        flag=object,
    )
    bootstrap: int | None = _setting(
        None,
        "Fit so many bootstrap replicas beside the model, for intervals; try 20. Each costs as "
        "much as the model does, and by default there are none.",
        least=2,
    )
    resample: str | None = _setting(
        None,
        "What the bootstrap draws: by default blocks after a contiguous split, clusters for "
        "grouped rows or an alignment, and else rows. With none, the replicas differ only by their "
        "seeds.",
        choices=("row", "block", "cluster", "none"),
    )
    block_rows: int | None = _setting(
        None,
        "The rows in each block of the bootstrap, which implies resample=block. By default it "
        "follows from the rows' autocorrelation.",
    )
    folds: int = _setting(
        0,
        "Folds of cross-validation, which chooses weight_decay unless you give it, at about nine "
        "times the steps. By default 5 for a table of 10 to 999 training rows and under 100 for "
        "validation, and else 0.",
        least=0,
    )
    refit: bool = _setting(
        False,
        "With folds, learn from the validation rows too. On by default, unless you give a Dataset, "
        "a validation split, a model that was trained before, or log_errors.",
    )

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
