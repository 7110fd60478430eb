"""A goodness that is any code, a user's network or a subclass's own, and is followed as written.

It becomes a `Network`, which `soundness` checks. A file holds no code, so it stores such a module's
arrays by name.
"""

import dataclasses
import hashlib
import json
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core.attached import bare
from boltz.core.errors import InputError
from boltz.core.files import AnyPath
from boltz.core.protocols import dotted
from boltz.core.structures import Network
from boltz.models import soundness

SHAKE = 0.2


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
    return dataclasses.replace(network, flops=soundness.examine(network))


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
