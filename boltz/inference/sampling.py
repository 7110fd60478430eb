"""Samples from a model, each the end of a chain of its own."""

import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.errors import MixingWarning
from boltz.core.protocols import Model, as_model, checked_structure
from boltz.core.structures import Structure
from boltz.inference import effort as efforts
from boltz.inference import equilibrium, patterns
from boltz.inference.starts import Starts

_SAFETY = 3  # chains run this many times as long as the trial that mixed
_PATIENCE = 2**14  # the sweeps after which the trial gives up, unless the effort is given
_COOLING_STAGES = 32


def sample(
    model: Model,
    key: jax.Array,
    num_samples: int,
    *,
    given: Any = None,
    num_sweeps: int | None = None,
    init: Any = None,
    temperature: float = 1,
    hidden: bool = False,
    backend: str = "auto",
    effort: int | None = None,
) -> np.ndarray:
    """Draws from p(x) ∝ exp(G(x) / temperature).

    Args:
        model: The machine.
        key: A JAX random key.
        num_samples: How many samples, and so how many independent chains.
        given: One row, or one for each sample, clamped where it is not NaN. A model with inputs
            needs them given.
        num_sweeps: Runs plain Gibbs chains for exactly this long. Without it, a trial finds how
            long equilibrium takes, and a `MixingWarning` says if that could not be confirmed.
        init: Visible rows to start from: one, or one for each sample. By default, noise.
        temperature: Divides the goodness.
        hidden: Whether to return the hidden units too, after the visible ones.
        backend: "jax" for the reference kernels, or "auto" for the fastest at hand.
        effort: The most updates to spend when `num_sweeps` is not given, beyond a few sweeps.

    Returns:
        float32 [num_samples, visible], or [num_samples, units] with `hidden`.
    """
    columns, num_samples = as_model(model).columns, checks.whole("num_samples", num_samples, 0)
    shape = (num_samples, columns.size if hidden else columns.num_visible)
    checks.memory(
        f"{num_samples:,} samples",
        4 * shape[0] * shape[1],
        "`boltz sample` streams them to a file.",
    )
    samples, done = np.empty(shape, np.float32), 0
    for chunk in chunks(
        model,
        key,
        num_samples,
        given=given,
        num_sweeps=num_sweeps,
        init=init,
        temperature=temperature,
        backend=backend,
        effort=effort,
    ):
        samples[done : done + len(chunk)] = chunk[:, : shape[1]]
        done += len(chunk)
    return samples


def chunks(
    model: Model,
    key: jax.Array,
    num_samples: int,
    *,
    given: Any = None,
    num_sweeps: int | None = None,
    init: Any = None,
    temperature: float = 1,
    backend: str = "auto",
    effort: int | None = None,
) -> Iterator[np.ndarray]:
    """`sample`, a bounded number of whole states at a time."""
    structure = checked_structure(model)
    checks.one_of("backend", backend, ("auto", "jax"))
    temperature = checks.positive("temperature", temperature)
    beta = None if temperature == 1 else jnp.float32(1 / temperature)
    starts = Starts(model.coding(), given, init, num_samples)
    effort = None if effort is None else checks.whole("effort", effort, 1)
    if not num_samples:
        return
    trial_key, start_key, sweep_key = jax.random.split(key, 3)
    cool = False
    if num_sweeps is None:
        structure = efforts.quickened(structure, trial_key)
        num_sweeps, mixed = _plan(structure, trial_key, num_samples, starts, beta, effort)
        cool = not mixed and init is None
    num_sweeps = checks.whole("num_sweeps", num_sweeps, 0)

    at_a_time = efforts.chains_at_a_time(structure.space.size)
    for indices in patterns.equal_chunks(num_samples, at_a_time):
        first = int(indices[0])
        states, clamp = starts.states(
            structure, jax.random.fold_in(start_key, first), indices, beta
        )
        for stage, (count, stage_beta) in enumerate(_stages(num_sweeps, beta, cool)):
            stage_key = jax.random.fold_in(sweep_key, stage)
            states = equilibrium.run_chains(
                structure, stage_key, states, count, clamp, stage_beta, first
            )
        yield starts.decode(states, indices)[: num_samples - first]


def _plan(
    structure: Structure,
    key: jax.Array,
    num_samples: int,
    starts: Starts,
    beta: jax.Array | None,
    effort: int | None,
) -> tuple[int, bool]:
    """Returns how many sweeps to run, and whether they are known to be enough. Warns if not."""
    equilibrium.check_memory(structure.space)
    start_key, trial_key = jax.random.split(key)
    indices = np.linspace(0, num_samples - 1, equilibrium.NUM_PAIRS).astype(int)
    states, clamp = starts.states(structure, start_key, indices, beta)
    held = None if clamp is None else (states, clamp)
    updates_per_sweep = 2 * equilibrium.NUM_PAIRS * structure.space.size
    patience = _PATIENCE * updates_per_sweep if effort is None else effort
    effort = efforts.resolve(effort, structure)
    trial = equilibrium.trial(
        structure,
        trial_key,
        held,
        None if starts.init is None else states,
        beta,
        min(patience, effort // 2),
    )
    spent = 2 * equilibrium.NUM_PAIRS * trial.num_sweeps
    affordable = max(16, (effort // structure.space.size - spent) // num_samples)
    if trial.mixed and affordable >= trial.num_sweeps:
        return min(_SAFETY * trial.num_sweeps, affordable), True
    num_sweeps = min(max(_PATIENCE, trial.num_sweeps), affordable)
    if trial.mixed:
        cause = f"Equilibrium takes {trial.num_sweeps} sweeps, but the effort allows {num_sweeps}"
    else:
        cause = (
            f"After {trial.num_sweeps} sweeps, chains that started apart had not mixed "
            f"(correlation {trial.memory:.2f} with their past)"
        )
    warnings.warn(
        f"{cause}. The samples may hold the model's modes in the wrong shares. "
        "Raise effort, or choose num_sweeps yourself.",
        MixingWarning,
        stacklevel=4,
    )
    return num_sweeps, False


def _stages(
    num_sweeps: int, beta: jax.Array | None, cool: bool
) -> list[tuple[int, jax.Array | None]]:
    """(sweeps, β) in turn. Chains that do not mix come nearer the right shares if cooled."""
    count = num_sweeps // (2 * _COOLING_STAGES) if cool else 0
    shares = np.linspace(1 / _COOLING_STAGES, 1, _COOLING_STAGES if count else 0)
    cooling = [(count, jnp.float32(share * (1 if beta is None else beta))) for share in shares]
    return [*cooling, (num_sweeps - count * len(cooling), beta)]
