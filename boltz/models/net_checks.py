"""Trying a user's network on a few states, to catch a mistake before any long work."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.errors import InputError
from boltz.core.space import Space
from boltz.core.structures import Network, compiled_goodness

_CONVOLUTION = 6
_NUM_STATES = 61  # unlike any likely width, so that a wrong axis shows


@jax.jit
def _with_gradient(network: Network, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    goodness, pull_back = jax.vjp(network.goodness, states)
    return goodness, pull_back(jnp.ones_like(goodness))[0]


def _states(space: Space, seed: int) -> np.ndarray:
    """From all off to all on, or from the first categories to the last."""
    rng, leaning = np.random.default_rng(seed), np.linspace(0, 1, _NUM_STATES)[:, None]
    noise = rng.random((_NUM_STATES, space.size))
    states = np.where(noise < leaning, 1, space.off)
    scores = noise + np.tan(np.pi * (leaning - 0.5)) * np.linspace(0, 1, space.size)
    return space.largest_in_groups(scores, states).astype(np.float32)


def one_for_each(goodness: Any, batch: jax.Array) -> jax.Array:
    """What the user's code returned for `batch`, as float32 [batch]."""
    found = getattr(goodness, "shape", None)
    if found != batch.shape[:1] and not (len(batch) == 1 and found == ()):
        found = f"a {type(goodness).__name__}" if found is None else f"the shape {list(found)}"
        raise InputError(
            f"For states of the shape {list(batch.shape)} the network returned {found}, but a "
            f"goodness is one number for each state: [{len(batch)}]. After a layer with one "
            "output, take [:, 0]."
        )
    return goodness.astype(jnp.float32).reshape(len(batch))


def examine(network: Network) -> float:
    """Checks that the network can be compiled. Returns its flops for one state."""
    leaves, tree = jax.tree.flatten(network)
    types = (jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in leaves)
    return _examined(tree, tuple(types))


@functools.lru_cache(maxsize=16)
def _examined(tree: Any, types: tuple[jax.ShapeDtypeStruct, ...]) -> float:
    network = jax.tree.unflatten(tree, types)
    states = jax.ShapeDtypeStruct((_NUM_STATES, network.space.size), np.float32)
    try:
        lowered = compiled_goodness.trace(network, states).lower(lowering_platforms=("cpu",))
    except InputError:
        raise
    except Exception as error:  # the network is the user's own code
        shape = [_NUM_STATES, *getattr(network.function, "shape", ())]
        raise InputError(
            f"The network failed on float32 states of the shape {shape}: {type(error).__name__}: "
            f"{error}\nIt must take such a batch, work under jax.jit, and return [batch]."
        ) from error
    analysis: Any = lowered.cost_analysis() or {}
    # Effort is reckoned for a CPU, where a convolution and its gradient run far below the peak.
    slowness = _CONVOLUTION if "convolution" in lowered.as_text() else 1
    weights = sum(array.size for array in types)
    return max(2.0 * weights, slowness * analysis.get("flops", 0) / _NUM_STATES)


def check(network: Network) -> None:
    check_finite(network, _states(network.space, 0))
    check_alone(network)
    check_blocks(network)


def check_finite(network: Network, states: np.ndarray) -> None:
    states = np.resize(states, (-(-len(states) // _NUM_STATES), _NUM_STATES, states.shape[1]))
    for chunk in states.astype(np.float32):
        _require_finite(np.asarray(compiled_goodness(network, chunk)), chunk)


def check_alone(network: Network) -> None:
    """A state's goodness must not depend on its place in the batch, or on the other states."""
    states, half = _states(network.space, 0), _NUM_STATES // 2
    others = np.concatenate([np.broadcast_to(states[-1], states[half:].shape), states[:half]])
    first, again = (np.asarray(compiled_goodness(network, batch)) for batch in (states, others))
    if (np.abs(again[-half:] - first[:half]) > 1e-3 * np.abs(first).max() + 1e-6).any():
        raise InputError(
            "The network's goodness for a state depends on the other states in its batch, so it "
            "defines no distribution. Remove whatever sums or normalises over the first axis."
        )


def check_blocks(network: Network, when: str = "") -> None:
    """If G is affine in a block, its gradient predicts any change within the block."""
    space = network.space
    states, others = _states(space, 1), np.random.default_rng(2).permutation(_states(space, 2))
    for number, block in enumerate(map(list, network.blocks)):
        moved = states.copy()
        moved[:, block] = others[:, block]
        (before, slope), (after, _) = (
            jax.device_get(_with_gradient(network, x)) for x in (states, moved)
        )
        terms = slope * (moved - states)
        miss = np.abs(after - before - terms.sum(-1))
        rounding = 1e-5 * (np.abs(before).max() + np.abs(slope).sum(-1)) + 1e-7
        for i in np.flatnonzero(miss > rounding)[:1]:
            raise InputError(
                f"The goodness is not affine in blocks[{number}]{when}: changing that block alone "
                f"changed it by {after[i] - before[i]:.5g}, where its gradient predicts "
                f"{terms[i].sum():.5g}. Units that interact belong in different blocks, and one "
                "that enters through a curved function in none."
            )


def shaken(network: Network) -> Network:
    """With a little noise on every parameter."""
    rng, (parameters, rest) = np.random.default_rng(0), network.variables
    parameters = jax.tree.map(
        lambda x: x + rng.normal(0, 0.1, np.shape(x)).astype(x.dtype), parameters
    )
    return dataclasses.replace(network, variables=(parameters, rest))


def _require_finite(goodness: np.ndarray, states: np.ndarray) -> None:
    for i in np.flatnonzero(~np.isfinite(goodness))[:1]:
        shown = np.array2string(states[i].astype(int), threshold=24)
        raise InputError(
            f"The network returned {str(goodness[i]).replace('nan', 'NaN')} for the state {shown}, "
            "but a goodness must be finite for every state."
        )
