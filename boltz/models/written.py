"""A goodness that is any code, a user's network or a subclass's own, and is followed as written.

It becomes a `Network`, and is tried on a few states, to catch a mistake before any long work.
"""

import dataclasses
import functools
import hashlib
import json
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import compat, devices
from boltz.core.attached import bare
from boltz.core.columns import Columns
from boltz.core.errors import InputError, Overflow
from boltz.core.files import AnyPath
from boltz.core.protocols import dotted
from boltz.core.space import Space
from boltz.core.structures import Network, compiled_goodness

SHAKE = 0.2

_CONVOLUTION = 6
_POWER_STEPS = 20
_NUM_STATES = 61  # unlike any likely width, so that a wrong axis shows
_NEAR, _FAR, _TURNS = 1e3, 1e6, 32  # standard deviations out; and steps towards the worst direction


def is_written(model: Any) -> bool:
    """Whether its class has a `goodness` for which no `structure` was promised."""
    return getattr(type(model), "structure", None) is as_network


def require_family_form(model: Any, what: str) -> None:
    if is_written(model):
        raise InputError(
            f"{type(model).__name__} has a goodness of its own, so {what} would describe another "
            "distribution. Read its parameters from its attributes."
        )


@dataclasses.dataclass(frozen=True)
class _Goodness:
    """`goodness` as a pure function of units. Two are equal if they can share compiled code."""

    graph: Any

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        model = nnx.merge(self.graph, parameters, rest, copy=True)
        units = states.reshape(-1, states.shape[-1])
        columns = model.coding().decode(units)
        goodness = one_for_each(model.goodness(columns), columns)
        if hasattr(model, "log_prob") and model.columns.binned:  # which is a density within bins
            goodness -= model.coding().log_within(columns).sum(-1)
        if model.columns.coded.any():
            # A category's code has no gradient, so the family's own G guides the proposals.
            held = nnx.merge(self.graph, lax.stop_gradient(parameters), rest, copy=True)
            if (family := held.family_structure()) is not None:
                guide = family.goodness(units)
                goodness += guide - lax.stop_gradient(guide)
        return goodness.reshape(states.shape[:-1])


def as_network(model: Any) -> Network:
    """The structure of a model that promises none."""
    model = bare(model)
    model.eval()
    graph, variables = split(model)
    network = Network(variables, _Goodness(graph), model.columns.space, (), 0.0)
    return dataclasses.replace(network, flops=examine(network))


def held(module: nnx.Module) -> Any:
    """The copy that a model holds: with dropout off, and arrays in all its variables."""
    module = bare(module)
    module.eval()
    nnx.update(module, stored(module))
    return module


def split(module: nnx.Module) -> tuple[Any, tuple[Any, Any]]:
    """Its definition, and the `variables` of a `Network`."""
    graph, *variables = nnx.split(module, nnx.Param, ...)
    parameters, rest = map(nnx.to_pure_dict, variables)
    return graph, (parameters, rest)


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


def shaken(parameters: Any, most: float = SHAKE, nudge: float = 0) -> Any:
    """With up to `most` added to each, since a layer that is still zero hides all the code before
    it. Each is then changed by up to the share `nudge`.

    Model files hold G at such parameters, so the noise comes from `RandomState`, whose streams
    NumPy has frozen.
    """

    def moved(path: tuple, array: Any) -> jax.Array:
        random = np.random.RandomState(zlib.crc32(dotted(path).encode()))
        noise, array = 2 * random.random_sample(np.shape(array)) - 1, jnp.asarray(array)
        return jnp.asarray((np.asarray(array) + most * noise) * (1 + nudge * noise), array.dtype)

    return jax.tree.map_with_path(moved, parameters)


def nearby(network: Network) -> Network:
    """With its parameters `shaken`."""
    parameters, rest = network.variables
    return dataclasses.replace(network, variables=(shaken(parameters), rest))


def named_arrays(module: nnx.Module) -> dict[str, jax.Array]:
    """Every array of `module` but its random streams, which a goodness does not use."""
    return {dotted(path): array for path, array in jax.tree.leaves_with_path(stored(module))}


def layout(module: nnx.Module, *settings: Any) -> str:
    """Its class, and a digest of its arrays' shapes."""
    shapes = {name: x.shape for name, x in named_arrays(module).items()}
    return f"{type(module).__name__}:{digest([*settings, shapes])}"


def digest(value: Any) -> str:
    """A few digits that stand for any JSON in a description."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def filled(module: Any, arrays: dict[str, np.ndarray], path: AnyPath, class_name: str) -> Any:
    """A copy of `module` with the `named_arrays` that the file `path` holds of `class_name`."""
    shapes = {name: x.shape for name, x in named_arrays(module).items()}
    for name in sorted(shapes.keys() | arrays.keys()):
        here = list(shapes[name]) if name in shapes else "absent"
        there = list(arrays[name].shape) if name in arrays else "absent"
        if here != there:
            raise InputError(
                f"{path} holds a different network: the array {name} is {there} there and {here} "
                f"here. Build the module as {class_name!r} was built."
            )
    module = nnx.clone(module)
    state = jax.tree.map_with_path(
        lambda path, old: jnp.asarray(arrays[dotted(path)], old.dtype), stored(module)
    )
    nnx.update(module, state)
    return module


def given_module(source: Any, num_columns: int) -> Any:
    """What the caller of `load` built, for a file that holds the arrays of their own module."""
    if source.code_for is None:
        raise InputError(
            f"{source.path} holds the arrays of a network of your own, "
            f"{source.header['net']['class']!r}, but a file holds no code. Pass the module as "
            "boltz.load(path, net=...), or give a command the --config that trained it."
        )
    if not isinstance(net := source.code_for(num_columns), nnx.Module):
        raise InputError(f"net is {net!r}, but must be an instance of a flax.nnx.Module.")
    return net


def stored(module: nnx.Module) -> Any:
    """Its state, as arrays. A variable may have been given a Python number."""
    state = nnx.to_pure_dict(nnx.state(module, nnx.Not(nnx.RngState)))
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)


def _require_finite(goodness: np.ndarray, states: np.ndarray) -> None:
    for i in np.flatnonzero(~np.isfinite(goodness))[:1]:
        shown = np.array2string(states[i], threshold=24, formatter={"all": "{:.3g}".format})
        raise InputError(
            f"The network returned {str(goodness[i]).replace('nan', 'NaN')} for the state {shown}, "
            "but a goodness must be finite for every state."
        )
