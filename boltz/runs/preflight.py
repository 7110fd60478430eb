"""What is checked before any long work starts."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from boltz.core import checks, platforms, values
from boltz.core.coding import Rows
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.labels import check_order
from boltz.core.structures import Structure
from boltz.data.dataset import Dataset
from boltz.inference.effort import evenly_spaced
from boltz.inference.mover import trying_sampler
from boltz.learning.phases import is_external, sampler_for, states_per_chain
from boltz.learning.settings import Settings
from boltz.learning.state import parameters_of
from boltz.samplers.tempering import Tempering

# Of the parameters: the first, the best and a gradient, and before and after a call the present,
# the averaged and the optimiser's.
_COPIES = 9
_MANY = 2**16  # states, beside whose layers the arrays that they share are small

_log = logging.getLogger("boltz")


def check_data(data: Dataset, model: Any, *, training: bool = False) -> None:
    """Every entry of `train` and `valid` must suit its column. Rows to train on must also keep to
    the groups. The test split is for later, and so brings a warning at most."""
    columns = model.columns

    def check(test: Callable, splits: tuple[str, ...]) -> None:
        try:
            for split in splits:
                if len(getattr(data, split)) or split == "train":
                    test(f"data.{split}", getattr(data, split), columns)
        except InputError:
            # The tables as they were read can name the place in the user's file.
            for table in (x for x in data.tables if x.split in splits):
                test(table.source, table.values, columns, table.place)
            raise

    check(values.observed, ("train", "valid"))
    check_order(data.titles, model)
    try:
        check(values.observed, ("test",))
    except InputError as error:
        _log.warning("The test split cannot be scored, though training is unaffected. %s", error)
    if training:
        check(values.one_hot, ("train",))
    if model.structure().normalised:  # which sums out unknown entries only at a row's end

        def prefixes(name: str, rows: np.ndarray, _: Columns, *place: Any) -> None:
            model.turns.check_prefixes(name, rows, *place)

        check(prefixes, ("train", "valid"))


def check_learning(
    model: Any, settings: Settings, data: Dataset, optimizer: Any, dream: Any, fixed: Any = ()
) -> None:
    # An optimiser of the user's own may hold some parameters still.
    check_learnable(model, data, dream, everywhere=optimizer is None and not fixed)
    check_memory(model.structure(), settings, data, dream)
    if dream is not None or settings.sampler != "gibbs":
        check_sampler(model, settings, dream)


def check_learnable(model: Any, data: Dataset, dream: Any, *, everywhere: bool) -> None:
    if dream is not None and model.columns.inputs:
        raise InputError(
            "dream runs free, but a model with inputs dreams with them clamped. Choose among the "
            "built-in chains with the setting sampler."
        )
    if count := Rows(model.coding(), data.valid).num_broken():
        _log.warning("%d validation rows break a one-hot group, and will score low.", count)
    if not ((structure := model.structure()).pairwise or structure.normalised):
        if not jax.tree.leaves(parameters_of(model)):
            raise InputError("The network has no nnx.Param, so there is nothing to learn.")
        rows = Rows(model.coding(), data.train)[evenly_spaced(len(data.train), 1000)]
        model.check_as_it_learns(rows[~np.isnan(rows).any(1)], everywhere=everywhere)


def check_parts(given: Mapping[str, Any], settings: Settings, optimizer: Any, dream: Any) -> None:
    if optimizer is not None:
        checks.has_methods("optimizer", optimizer, "init", "update")
    if dream is not None and not is_external(dream):
        checks.has_methods("dream", dream, "init", "step")
    if optimizer is not None and "learning_rate" in given:
        raise InputError(
            "Both optimizer and learning_rate are given. Put the rate in the optimiser."
        )
    if optimizer is not None and given.get("decoupled_decay"):
        raise InputError(
            "Both optimizer and decoupled_decay are given. Put the decay in the optimiser, as "
            "optax.adamw does."
        )
    if dream is not None and (
        {"dream_sweeps", "sampler", "num_rungs"} & given.keys() or not settings.persistent
    ):
        raise InputError(
            "dream replaces the built-in chains, so sampler, dream_sweeps, num_rungs and "
            "persistent=False do not apply to it. Give one or the other."
        )


def check_sampler(model: Any, settings: Settings, dream: Any) -> None:
    """Traces a step of it, which computes nothing."""
    sampler, key = sampler_for(settings, dream), jax.random.key(0)

    def step() -> Any:
        state, _ = sampler.step(key, model, sampler.init(key, model, settings.num_chains))
        if settings.catch_up and not hasattr(state, "_replace"):
            raise InputError(
                "catch_up restarts chains, so the sampler's state must be a NamedTuple."
            )
        return state.states

    with trying_sampler():
        shape = jax.eval_shape(step).shape
    checks.width("The sampler's .states", shape, model.columns.size, "units, visible and hidden")


def check_memory(structure: Structure, settings: Settings, data: Dataset, dream: Any) -> None:
    sampler, size = sampler_for(settings, dream), structure.space.size
    chains = 0 if structure.normalised else settings.num_chains * states_per_chain(sampler)
    batch = _rows_in_a_batch(settings, data)
    # States, fields and thresholds, in the model's layout and the kernel's.
    row_bytes = 24 * size + 8 * _widest(structure)
    count = sum(array.size for array in structure.arrays)
    what = f"{count:,} parameters, with {chains:,} chains and {batch:,} rows of {size:,} units,"
    copies = _COPIES + (2 if settings.l1 or settings.group_l1 else 0)
    copies += 3 * platforms.is_parallel()  # whose call holds the states before and after a step
    num_bytes = 4 * copies * count + row_bytes * (chains + batch)
    if settings.lbfgs:  # its moves, and the rows with their mask
        num_bytes += 4 * 5 * count + 16 * math.prod(data.train.shape)
    checks.memory(what, num_bytes, "Lower num_chains or batch_size, or use a smaller model.")
    # These each keep a number for every chain, or a few for the schedule.
    sweeps = sampler.num_sweeps if isinstance(sampler, Tempering) else 0
    for name, length, width in (
        ("day_sweeps", settings.day_sweeps, batch),
        ("dream_sweeps", sweeps, chains),
        ("validations", settings.validations or 0, 8),
    ):
        checks.memory(f"{name}={length:,}", 4 * length * width, "Lower it.")


def _rows_in_a_batch(settings: Settings, data: Dataset) -> int:
    """Only weighted rows are repeated to fill one."""
    size = settings.batch_size
    return size if "train" in data.weights else min(size, len(data.train))


def _widest(structure: Structure) -> int:
    """The most numbers that any layer of a network holds for each state."""
    if structure.pairwise:
        return 0
    states = jax.ShapeDtypeStruct((_MANY, structure.space.size), np.float32)
    results = (x for step in jax.make_jaxpr(structure.goodness)(states).eqns for x in step.outvars)
    return max((getattr(x.aval, "size", 0) for x in results), default=0) // _MANY
