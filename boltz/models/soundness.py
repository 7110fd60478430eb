"""Checks that a goodness of the user's own defines a distribution.

Each tries it on a few fixed states, to catch a mistake before any long work. None is a proof.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, compat, devices
from boltz.core.columns import Columns
from boltz.core.errors import InputError, Overflow
from boltz.core.space import Space
from boltz.core.structures import Network, compiled_goodness

_CONVOLUTION = 6  # times slower than its flops suggest
_POWER_STEPS = 20
_NUM_STATES = 61  # unlike any likely width, so that a wrong axis shows
_NEAR, _FAR, _TURNS = 1e3, 1e6, 32  # standard deviations out; and steps towards the worst direction


def examine(network: Network) -> float:
    """Checks that the network can be compiled. Returns its flops for one state."""
    leaves, tree = jax.tree.flatten(network)
    types = (jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in leaves)
    return _examined(tree, tuple(types))


@functools.lru_cache(maxsize=16)
def _examined(tree: Any, types: tuple[jax.ShapeDtypeStruct, ...]) -> float:
    network = jax.tree.unflatten(tree, types)
    states = jax.ShapeDtypeStruct((_NUM_STATES, network.space.size), np.float32)
    counter = devices.host_processor()  # an accelerator's back end counts no flops before compiling
    try:
        with jax.default_device(counter):
            lowered = compiled_goodness.trace(network, states).lower(lowering_platforms=("cpu",))
    except InputError:
        raise
    except Exception as error:  # the network is the user's own code
        shape: Any = [_NUM_STATES, *getattr(network.function, "shape", ())]
        if getattr(network.function, "num_hidden", 0):
            shape = f"{shape}, with hidden units of {[_NUM_STATES, network.space.num_hidden]}"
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
        checks.finite_goodness(np.asarray(compiled_goodness(network, chunk)), chunk)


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


def check_tails(network: Network, columns: Columns) -> None:
    """Along any ray of the real units, exp G must fall faster than 1 / r."""
    free = network.space.real & ~np.isin(columns.owner, columns.inputs)
    if network.normalised or not free.any():
        return
    rays, near, far = jax.device_get(_far_out(network, _states(network.space, 0), free))
    # A network may cancel the Gaussian base to get heavier tails, and then only rounding is left.
    unclear = 1e-6 * _FAR**2
    heavy = (far > -unclear) & (near > -np.log(_NEAR))
    for ray in rays[(far > unclear) | heavy][:1]:
        raise Overflow(
            "The model cannot be normalised: its goodness does not fall far out along the real "
            f"column {columns.owner[np.abs(ray).argmax()]} (counted from 0), so chains would "
            "escape to infinity. The network must grow more slowly than the z²/2 that the Gaussian "
            "base subtracts. Linear layers with SiLU or tanh do; products and squares may not."
        )


@jax.jit
def _far_out(network: Network, states: jax.Array, free: jax.Array) -> tuple[jax.Array, ...]:
    """Rays that have turned uphill, and G along each at _NEAR and _FAR, less its usual level."""

    def unit(rays: jax.Array) -> jax.Array:
        largest = jnp.abs(rays).max(-1, keepdims=True)
        rays = jnp.where(largest > 0, rays / largest, 0)
        return rays / jnp.maximum(jnp.linalg.norm(rays, axis=-1, keepdims=True), 1)

    def along(rays: jax.Array, radius: float) -> tuple[jax.Array, jax.Array]:
        return _with_gradient(network, jnp.where(free, radius * rays, states))

    def turn(index: jax.Array, rays: jax.Array) -> jax.Array:
        slope = unit(jnp.nan_to_num(along(rays, _NEAR)[1], posinf=0, neginf=0) * free)
        across = slope - rays * (slope * rays).sum(-1, keepdims=True)
        return unit(rays + 0.85**index * unit(across))

    rays = lax.fori_loop(0, _TURNS, turn, unit(states * free))
    usual = network.goodness(states).max()
    return rays, *lax.map(lambda r: along(rays, r)[0] - usual, jnp.array([_NEAR, _FAR]))


def running_layers(module: nnx.Module) -> tuple[tuple[str, str], ...]:
    """The name and class of each layer that is set to update its statistics as it is called."""
    return tuple(
        (".".join(map(str, path)), type(part).__name__)
        for path, part in compat.modules(module)
        if not getattr(part, "use_running_average", True)
        # So many steps of a power iteration need no start from the last call.
        and not (isinstance(part, compat.SpectralNorm) and part.n_steps >= _POWER_STEPS)
    )


def refuse_running_layers(layers: tuple[tuple[str, str], ...]) -> None:
    for name, kind in layers[:1]:
        remedy = "Use nnx.LayerNorm or nnx.GroupNorm"
        remedy = f"Give it n_steps={_POWER_STEPS}" if kind == "SpectralNorm" else remedy
        raise InputError(
            f"The layer {name} is a {kind}, whose statistics would never move: a goodness depends "
            f"on its state alone, and not on a batch or on earlier calls. {remedy}. To keep the "
            "statistics that it has, call net.eval() first."
        )


@jax.jit
def _with_gradient(network: Network, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    goodness, pull_back = jax.vjp(network.goodness, states)
    return goodness, pull_back(jnp.ones_like(goodness))[0]


def _states(space: Space, seed: int) -> np.ndarray:
    """From all off to all on, or from the first categories to the last, or from low to high."""
    rng, leaning = np.random.default_rng(seed), np.linspace(0, 1, _NUM_STATES)[:, None]
    noise = rng.random((_NUM_STATES, space.size))
    states = np.where(noise < leaning, 1, space.off)
    states = np.where(space.real, 4 * (noise + leaning - 1), states)
    scores = noise + np.tan(np.pi * (leaning - 0.5)) * np.linspace(0, 1, space.size)
    return space.largest_in_groups(scores, states).astype(np.float32)
