"""Where a step's day and dream come from.

Persistent chains (PCD) lean towards earlier models. Those of contrastive divergence start at the
day states, so they lean towards the data, and never lower a mode that lies far from them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, platforms, values
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.protocols import Diagnostics, Model, Sampler, as_model
from boltz.core.structures import Structure
from boltz.kernels import ancestral, sharding
from boltz.learning.batches import Batch
from boltz.learning.defaults import check_day
from boltz.learning.parts import transformed
from boltz.learning.settings import Settings
from boltz.learning.state import Hyperparameters, Phase, TrainState
from boltz.samplers import clamped
from boltz.samplers.external import Dreams
from boltz.samplers.gibbs import Chains, Gibbs, first_states
from boltz.samplers.informed import GibbsWithGradients, Langevin, LangevinChains, Regrowth
from boltz.samplers.replay import Replay
from boltz.samplers.tempering import Tempering

_NOISE_ROWS = 16  # in each batch, which carry the pseudocount
_FEW_HIDDEN = 16  # up to here, a sweep of them costs about what the moves in its place would

# The sampler's next state, the dream, and diagnostics.
Dreamed = tuple[Any, Phase | None, Diagnostics]
Dreaming = Callable[[TrainState, jax.Array, Phase], Dreamed]


def day(
    model: Model, key: jax.Array, rows: Any, *, num_sweeps: int = 64, method: str = "gibbs"
) -> jax.Array:
    """States with the visible units clamped to `rows`, and the hidden ones drawn given them.

    An RBM's hidden units are drawn exactly. Coupled ones are cooled from noise and then swept.

    Args:
        model: The machine.
        key: A JAX random key.
        rows: [batch, visible]. NaN is an unknown entry, which is drawn with the hidden units.
        num_sweeps: How long coupled units run.
        method: "mean_field" gives a layered machine's hidden units their mean-field values.

    Returns:
        float32 [batch, units].
    """
    columns, structure, coding = as_model(model).columns, model.structure(), model.coding()
    rows = values.readable(model, rows)
    if not isinstance(rows, jax.core.Tracer) and getattr(rows, "is_fully_addressable", True):
        checked = values.observed("rows", rows, columns)
        values.one_hot("rows", checked, columns)
        rows = rows if isinstance(rows, jax.Array) else checked[:]  # which keeps its sharding
    rows, num_sweeps = jnp.asarray(rows, jnp.float32), checks.whole("num_sweeps", num_sweeps, 1)
    checks.width("rows", rows.shape, columns.num_visible, "visible units")
    check_day("method", method, structure)
    checks.chains(key, len(rows), structure.space.size, "Give fewer rows at a time.")
    checks.memory(f"{num_sweeps:,} sweeps", 4 * num_sweeps * len(rows), "Use fewer.", on="devices")
    options = {"num_sweeps": num_sweeps, "method": method}
    return sharding.automatic(_day, rows, rows, structure, coding, key, **options)


def _day(
    rows: jax.Array,
    structure: Structure,
    coding: Coding,
    key: jax.Array,
    num_sweeps: int,
    method: str,
) -> jax.Array:
    states = clamped.fill(structure, key, coding.encode(rows), num_sweeps)
    if method == "mean_field":
        states = clamped.mean_field(structure, states[:, : structure.space.num_visible], num_sweeps)
    return coding.restore(states, *clamped.widen(rows, coding.columns.num_hidden))


def clamp(state: TrainState, key: jax.Array, batch: Batch) -> Phase:
    """The day: each row, with its hidden units and its unknown entries drawn given the rest."""
    model, rule = state.model, state.rule
    checks.width("batch", batch.values.shape, model.columns.num_visible, "visible units")
    rows, weights, complete = batch.rows(), jnp.asarray(batch.weights), batch.complete
    if rule.transform is not None:  # which may hide entries
        rows, complete = transformed(rule.transform, jax.random.fold_in(key, 2**31 + 1), rows), None
    if (share := state.hyper.pseudocount) is not None:
        # Uniformly random rows turn every frequency f into (1 − α) f + α / states.
        noise = first_states(jax.random.fold_in(key, 2**31), model, _NOISE_ROWS)
        each = weights.sum() * share / (1 - share) / _NOISE_ROWS
        rows = jnp.concatenate([rows, noise[:, : rows.shape[1]]])
        weights = jnp.concatenate([weights, jnp.full(_NOISE_ROWS, each)])
    rows, weights = sharding.spread((rows, weights / weights.mean()), sharding.mesh_under(state))
    if rule.day is None:
        return Phase(rows, weights, ~jnp.isnan(rows))
    coding = model.coding()
    structure, starts = _for_the_day(state), None
    if getattr(structure, "step_size", None) is not None:
        # A few short moves would leave much of the noise. What they leave of a dream is harmless.
        dreams = coding.encode(jnp.float32(state.dream.states))
        starts = jnp.resize(dreams, (len(rows), structure.space.size))
    given = structure, key, coding.encode(rows), rule.day_sweeps
    if complete:
        states = clamped.fill_hidden(*given)
    else:
        states = (clamped.fill if complete is None else clamped.fill_unknown)(*given, starts=starts)
    states = coding.restore(states, *clamped.widen(rows, model.columns.num_hidden))
    return Phase(states, weights, ~jnp.isnan(rows))


def _for_the_day(state: TrainState) -> Structure:
    """Units that a network couples move as the dreams do, if those have a step size. A CPU sweeps
    a few hidden ones, and unknown entries, site by site instead."""
    structure, dream = state.model.structure(), getattr(state.dream, "inner", state.dream)
    if structure.pairwise:
        return structure
    if not platforms.is_parallel() and (
        structure.affine or structure.space.num_hidden <= _FEW_HIDDEN
    ):
        return structure
    step_size = dream.step_size if isinstance(dream, LangevinChains) else None
    return dataclasses.replace(structure, step_size=step_size)


def num_days(settings: Settings, num_rows: int) -> int:
    """How many states `clamp` makes of a batch."""
    return num_rows + _NOISE_ROWS * bool(settings.pseudocount)


def relaxed(state: TrainState, day: Phase) -> Phase:
    """Under the method "mean_field", with those values for the hidden units."""
    if state.rule.day != "mean_field":
        return day
    model = state.model
    visible = model.coding().encode(day.states[:, : model.columns.num_visible])
    states = clamped.mean_field(model.structure(), visible, state.rule.day_sweeps)
    return day._replace(states=_with_hidden(model, day.states, states))


def with_hidden_means(model: Any, states: jax.Array) -> jax.Array:
    """See `Form.with_hidden_means`, which takes units."""
    if not model.columns.num_hidden:
        return states
    units = model.structure().with_hidden_means(model.coding().encode(states))
    return _with_hidden(model, states, jax.lax.stop_gradient(units))


def _with_hidden(model: Any, states: jax.Array, units: jax.Array) -> jax.Array:
    visible = states[:, : model.columns.num_visible]
    return jnp.concatenate([visible, units[:, model.columns.space.num_visible :]], 1)


def dream(state: TrainState, key: jax.Array, day: Phase) -> Dreamed:
    """Contrastive divergence (Hinton 2002) and a model with inputs have a dream for each day state,
    which counts as much as that does. Chains cannot persist under inputs that change with every
    batch, so those start from noise."""
    model, sampler, persistent = state.model, state.rule.sampler, state.rule.persistent
    if sampler is None:
        return None, None, {}
    coding, columns, chains = model.coding(), model.columns, _spread(state.dream)
    if persistent and not columns.inputs:
        if state.hyper.renewal is not None:
            chains = _renewed(jax.random.fold_in(key, 2**31), chains, day, state.hyper.renewal)
        chains, diagnostics = sampler.step(key, model, chains)
        return chains, Phase(jnp.asarray(chains.states, jnp.float32)), _scalars(diagnostics)
    held: Any = np.isin(np.arange(columns.size), columns.inputs) if columns.inputs else None
    starts = day.states
    if persistent and isinstance(sampler, Gibbs):  # which can cool, as the day does
        given = coding.encode(jnp.where(held, starts, jnp.nan)[:, : columns.num_visible])
        states = clamped.fill_unknown(model.structure(), key, given, sampler.num_sweeps)
        return chains, Phase(coding.restore(states, starts, held), day.weights), {}
    if persistent:
        noise_key, key = jax.random.split(key)
        starts = jnp.where(held, starts, first_states(noise_key, model, len(starts)))
    ended, diagnostics = sampler.step(key, model, chains._replace(states=starts), clamp=held)
    chains = ended._replace(states=chains.states)
    return chains, Phase(ended.states, day.weights), _scalars(diagnostics)


def is_early(hyper: Hyperparameters, step: Any) -> Any:
    """Whether that step climbs the pseudolikelihood before the dreams begin."""
    start = hyper.pseudolikelihood_start
    return start is not None and (step + 0.5) / hyper.steps < start


def wait(state: TrainState, key: jax.Array, day: Phase) -> Dreamed:
    """In place of `dream`, while the pseudolikelihood is climbed. Plain chains wait at the data,
    which is near where they will belong."""
    chains, (_, like, diagnostics) = state.dream, jax.eval_shape(dream, state, key, day)
    if isinstance(chains, Chains):
        chains = _renewed(key, chains, day, 1.0)
    waiting = Phase(jnp.asarray(chains.states, jnp.float32)) if like.weights is None else day
    return chains, waiting._replace(known=None), jax.tree.map(jnp.zeros_like, diagnostics)


def _renewed(key: jax.Array, chains: Any, day: Phase, chance: Any) -> Any:
    """Restarts a few chains from day states, so that a mode which forms around the data has some.

    The dreams then lean towards the data along any direction that is slower than the renewal.
    """

    def renew() -> jax.Array:
        keys, count = jax.random.split(key), len(chains.states)
        fresh = day.states[jax.random.randint(keys[0], (count,), 0, len(day.states))]
        chosen = jax.random.uniform(keys[1], (count, 1)) < chance
        return jnp.where(chosen, fresh.astype(chains.states.dtype), chains.states)

    if platforms.is_parallel():
        return chains._replace(states=renew())
    # In a branch, since on several devices it gathers the day.
    return chains._replace(states=jax.lax.cond(chance > 0, renew, lambda: chains.states))


def _spread(chains: Any) -> Any:
    """A sampler's state, with its `states` sharded. The compiler has the rest follow them."""
    mesh, states = sharding.mesh_under(chains), chains.states
    return jax.tree.map(lambda x: sharding.spread(x, mesh) if x is states else x, chains)


def _scalars(diagnostics: Any) -> Diagnostics:
    """The entries of a sampler's diagnostics that can be logged: single numbers in a dict."""
    entries = diagnostics.items() if isinstance(diagnostics, dict) else ()
    return {
        name: jnp.asarray(value)
        for name, value in entries
        if isinstance(value, jax.Array | int | float) and jnp.ndim(value) == 0
    }


def sampler_for(settings: Settings, own: Sampler | None) -> Any:
    if isinstance(own, Langevin | Tempering) and own.warm_up:
        # A step size or a ladder that suits the first, flat model would suit no later one.
        return dataclasses.replace(own, warm_up=None)
    if isinstance(own, Replay):
        if is_external(own.sampler):
            raise InputError("A dimod sampler moves no chains, so give it without a Replay.")
        return dataclasses.replace(own, sampler=sampler_for(settings, own.sampler))
    if is_external(own):
        return Supplied(own if isinstance(own, Dreams) else Dreams(own))
    if own is not None:
        return own
    sweeps = settings.dream_sweeps
    if settings.sampler == "langevin":
        return Langevin(num_moves=sweeps, warm_up=None)
    if settings.sampler == "tempering":
        return Tempering(num_sweeps=sweeps, num_rungs=settings.num_rungs, warm_up=None)
    if settings.sampler == "regrowth":
        return Regrowth(num_moves=sweeps)
    if settings.sampler == "gradients":
        return GibbsWithGradients(num_moves=sweeps)
    return Gibbs(num_sweeps=sweeps)


def is_ours(sampler: Any) -> bool:
    """Whether its fields tell all that it does."""
    if type(sampler) is Replay:
        return is_ours(sampler.sampler)
    return type(sampler) in (type(None), Gibbs, GibbsWithGradients, Langevin, Regrowth, Tempering)


def states_per_chain(sampler: Any) -> int:
    return sampler.size if isinstance(sampler, Tempering) else 1


def is_external(sampler: Any) -> bool:
    """Whether it is a dimod sampler, bare or in its adapter."""
    bare = hasattr(sampler, "sample_ising") and not hasattr(sampler, "step")
    return bare or isinstance(sampler, Dreams)


@dataclasses.dataclass(frozen=True)
class Ancestral:
    """A directed model's dreams, which are exact and new at each step."""

    def init(self, key: jax.Array, model: Any, num_chains: int) -> Chains:
        return self.step(key, model, Chains(jnp.zeros((num_chains, model.columns.size))))[0]

    def step(
        self, key: jax.Array, model: Any, state: Chains, *, clamp: Any = None
    ) -> tuple[Chains, Diagnostics]:
        coding, chains = model.coding(), jnp.arange(len(state.states), dtype=jnp.uint32)
        given = coding.encode(jnp.where(False if clamp is None else clamp, state.states, jnp.nan))
        drawn = ancestral.draw(model, key, chains, given)
        return Chains(coding.restore(drawn, state.states, clamp)), {}


class Reads(NamedTuple):
    states: jax.Array  # [chains, units]: the last step's
    coming: jax.Array  # the next step's
    num_reads: jax.Array  # how many reads those were made from


@dataclasses.dataclass(frozen=True)
class Supplied:
    """A sampler whose dreams the host fetches before each step.

    A callback could do it within the step, but there an exception would cost the state, and a
    sampler that itself uses JAX would wait for ever on one core.
    """

    source: Dreams

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Reads:
        noise = self.source.init(key, model, num_chains).states
        return Reads(noise, noise, jnp.float32(0))

    def step(self, key: jax.Array, model: Model, state: Reads) -> tuple[Reads, Diagnostics]:
        return state._replace(states=state.coming), {"reads": state.num_reads}

    def fetched(self, state: TrainState) -> TrainState:
        if is_early(state.hyper, state.step):
            return state
        key, last = jax.random.fold_in(state.key, state.step), state.dream.states
        chains, diagnostics = self.source.step(key, state.model, Chains(last))
        return state.replace(dream=Reads(last, chains.states, diagnostics["reads"]))
