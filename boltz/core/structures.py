"""The forms that a goodness can have, over the units of a `Space`, as plain pytrees.

Kernels dispatch on their classes, and never see a model. All other code asks a structure what it
can do. Further forms have files of their own: `blocks`, `convolutional`, `terms` and `corrected`.

The pairwise ones have G(x) = xᵀWx/2 + bᵀx − Σ z²/2, the last over the real units z. `bias` is
[units], or [chains, units] where each chain has its own. Their methods take JAX arrays, or NumPy
arrays throughout (see `in_float64`).
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import graph, independent
from boltz.core.graph import Wiring
from boltz.core.space import Space, backend

_STATIC = {"static": True}

LEAPFROG = 6  # steps in a Hamiltonian move of a network's real units

Square = Callable[[jax.Array], jax.Array]  # of each entry: w², or a penalty that starts as w² does


def product(a: Any, b: Any) -> Any:
    """a @ b at full accuracy. By default GPUs round the factors to TF32, and TPUs to bfloat16."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    return jnp.matmul(a, b, precision="highest")


def own_terms(structure: Any, states: Any) -> Any:
    """bᵀx − Σ z²/2."""
    space, bias = structure.space, structure.bias
    return (states * (bias - space.real * states / 2 if space.has_reals else bias)).sum(-1)


class Form:
    """What every structure offers. These answers suit any goodness; a structure knows better."""

    space: Space
    pairwise: ClassVar[bool] = False  # it has `weights`, `bias` and `couple`
    lateral: ClassVar[bool] = False  # and one square array of weights couples every pair
    tied: ClassVar[bool] = False  # or else a weight stands for many pairs
    blocked: ClassVar[bool] = False  # or else it has a block of weights for each of its `pairs`
    normalised: ClassVar[bool] = False  # G is log p, and can be sampled with no chain
    bounded: ClassVar[bool] = False  # Z is at most 1, so G is at most log p
    foldable: ClassVar[bool] = False  # `given_visible` folds the visible units into the biases
    visible_held: bool = False  # whether it is known before tracing that a clamp holds them all

    def goodness(self, states: Any) -> Any:
        """[..., units] -> [...]."""
        raise NotImplementedError

    @property
    def anchored(self) -> bool:
        """Whether G is a correction to a base that can be sampled exactly. See `Corrected`."""
        return False

    @property
    def regrowth(self) -> Any:
        """That base, if it can draw one site at a time, and so propose a change from any on."""
        return None

    @property
    def layers(self) -> list[slice]:
        """Where each layer lies in a state. If there are several, layer 0 is the visible one."""
        return [slice(0, self.space.size)]

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        """For each array of pairwise weights, the units along each axis, if it has such axes."""
        return []

    @property
    def degree(self) -> float | None:
        """The mean number of a unit's neighbours, if a graph limits it."""
        return None

    @property
    def arrays(self) -> tuple[Any, ...]:
        """Those that learning changes."""
        raise NotImplementedError

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        raise NotImplementedError

    @property
    def update_time(self) -> float:
        """Roughly the nanoseconds in which two CPU cores make one update of a Gibbs sweep."""
        raise NotImplementedError

    @property
    def term_time(self) -> float:
        """Likewise, one term of an exact sum."""
        return 9.3

    @property
    def evaluations(self) -> int:
        """How many units there are whose update evaluates the whole of G."""
        return 0

    def given_visible(self, visible: jax.Array) -> Any:
        """The machine that the hidden units form while the visible ones are clamped."""
        raise NotImplementedError

    def fields(self, states: jax.Array) -> jax.Array:
        """On each unit, from all the other sites: [rows, units] -> [rows, units]."""
        space, goodness = self.space, self.goodness(states)
        off, sites = jnp.asarray(space.off), jnp.asarray(space.sites)

        @jax.checkpoint  # or a gradient would keep a network's layers for every unit
        def gain(unit: jax.Array) -> jax.Array:
            """From turning a unit of a group on, or from flipping any other."""
            cleared = jnp.where(sites == sites[unit], off, states)
            flips = jnp.asarray(space.two_valued)[unit] & (states[:, unit] > 0)
            return self.goodness(cleared.at[:, unit].set(jnp.where(flips, off[unit], 1))) - goodness

        gains = lax.map(gain, jnp.arange(space.size)).T
        return jnp.where(space.two_valued & (states > 0), -gains, gains) / (1 - space.off)

    def hidden_fields(self, visible: jax.Array) -> jax.Array | None:
        """The fields on the hidden units, if they are independent given the visible ones."""
        return None

    def with_hidden_means(self, states: jax.Array) -> jax.Array:
        """Sums out independent hidden units (Rao–Blackwellisation). G is linear in them, so their
        means give E[∇θ G | the rest], with less noise than their draws."""
        visible = states[:, : self.space.num_visible]
        if (fields := self.hidden_fields(visible)) is None:
            return states
        return jnp.concatenate([visible, independent.mean(self.space.hidden, fields)], -1)


class Quadratic(Form):
    weights: Any
    bias: jax.Array
    pairwise: ClassVar[Literal[True]] = True

    @property
    def arrays(self) -> tuple[Any, ...]:
        return (*jax.tree.leaves(self.weights), self.bias)

    def with_arrays(self: Any, arrays: Sequence[Any]) -> Any:
        weights = jax.tree.unflatten(jax.tree.structure(self.weights), arrays[:-1])
        return dataclasses.replace(self, weights=weights, bias=arrays[-1])

    def goodness(self, states: Any) -> Any:
        return (states * self.couple(states)).sum(-1) / 2 + own_terms(self, states)

    def couple(self, states: Any) -> Any:
        """Wx, the field on each unit from all the others: [..., units] -> [..., units]."""
        raise NotImplementedError

    def fields(self, states: jax.Array) -> jax.Array:
        return self.couple(states) + self.bias


def _product_time(space: Space, num_couplings: int) -> float:
    """`update_time`, where a matrix product gives the fields."""
    return (6 if space.two_valued.all() else 12) + 0.03 * num_couplings / space.size


def if_one_site(space: Space, free: np.ndarray) -> np.ndarray:
    """The `free` units if they are of one site, and else none."""
    return free & (len(np.unique(space.sites[free])) <= 1)


class _Square(Quadratic):
    lateral = True

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        return [(*self.layers, *self.layers)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dense(_Square):
    """Every pair is coupled. `weights` is symmetric, and zero on its diagonal and within groups."""

    weights: jax.Array
    bias: jax.Array
    space: Space = dataclasses.field(metadata=_STATIC)
    # If not, `weights` is also zero between hidden units.
    hidden_coupled: bool = dataclasses.field(default=True, metadata=_STATIC)
    foldable = True

    @property
    def update_time(self) -> float:
        # A sequential sweep costs more, and annealing along it takes a second product.
        return 2.5 * _product_time(self.space, self.num_couplings)

    @property
    def num_couplings(self) -> int:
        return self.space.size * (self.space.size - 1) // 2

    def couple(self, states: Any) -> Any:
        return product(states, self.weights)

    def hidden_fields(self, visible: jax.Array) -> jax.Array | None:
        return None if self.hidden_coupled else self.given_visible(visible).bias

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        """Σ Wᵢⱼ², each pair once."""
        return square(self.weights).sum() / 2

    def summable(self, free: np.ndarray) -> np.ndarray:
        """A mask of the `free` units that can be summed out together, in closed form."""
        if (free & self.space.real).any():
            return free & self.space.real
        hidden = np.arange(len(free)) >= self.space.num_visible
        if not self.hidden_coupled and (free & hidden).any():
            return free & hidden
        return if_one_site(self.space, free)

    def given_visible(self, visible: jax.Array) -> "Dense":
        n = self.space.num_visible
        bias = self.bias[n:] + product(visible, self.weights[:n, n:])
        return Dense(self.weights[n:, n:], bias, self.space.hidden)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Triangle(_Square):
    """A `Dense` that holds each coupling once, above the diagonal. No kernel takes it, but learning
    does: on a large machine, transposing W would be most of a step."""

    weights: jax.Array
    bias: jax.Array
    space: Space = dataclasses.field(metadata=_STATIC)

    def goodness(self, states: jax.Array) -> jax.Array:
        return (states * product(states, self.weights)).sum(-1) + own_terms(self, states)

    def couple(self, states: jax.Array) -> jax.Array:
        return product(states, self.weights) + product(self.weights, states.T).T

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        return square(self.weights).sum()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layered(Quadratic):
    """`weights[k]` couples layer k to layer k + 1, and nothing else is coupled."""

    weights: tuple[jax.Array, ...]
    bias: jax.Array
    space: Space = dataclasses.field(metadata=_STATIC)
    foldable = True

    @property
    def update_time(self) -> float:
        return _product_time(self.space, self.num_couplings)

    @property
    def num_couplings(self) -> int:
        return sum(w.size for w in self.weights)

    @property
    def layers(self) -> list[slice]:
        ends = itertools.accumulate(
            (w.shape[1] for w in self.weights), initial=len(self.weights[0])
        )
        return [slice(*span) for span in itertools.pairwise([0, *ends])]

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        return list(itertools.pairwise(self.layers))

    def split(self, array: Any) -> list[Any]:
        return [array[..., layer] for layer in self.layers]

    def goodness(self, states: Any) -> Any:
        x, total = self.split(states), own_terms(self, states)
        for k, weights in enumerate(self.weights):
            total = total + (product(x[k], weights) * x[k + 1]).sum(-1)
        return total

    def couple_layer(self, layers: list[Any], k: int) -> Any:
        """The field on layer k from the layers beside it."""
        fields = [product(layers[k - 1], self.weights[k - 1])] if k > 0 else []
        if k < len(self.weights):
            fields.append(product(layers[k + 1], self.weights[k].T))
        return sum(fields[1:], fields[0])

    def couple(self, states: Any) -> Any:
        layers = self.split(states)
        fields = [self.couple_layer(layers, k) for k in range(len(layers))]
        return backend(*fields).concatenate(fields, -1)

    def hidden_fields(self, visible: jax.Array) -> jax.Array | None:
        if len(self.weights) > 1:
            return None
        return product(visible, self.weights[0]) + self.split(self.bias)[1]

    def with_hidden_means(self, states: jax.Array) -> jax.Array:
        """Of the odd layers."""
        layers, biases = self.split(states), self.split(self.bias)
        for k in range(1, len(layers), 2):
            field = self.couple_layer(layers, k) + biases[k]
            layers[k] = independent.mean(self.space[self.layers[k]], field)
        return jnp.concatenate(layers, -1)

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        return jnp.stack([square(w).sum() for w in self.weights]).sum()

    def summable(self, free: np.ndarray) -> np.ndarray:
        odd = np.concatenate([np.full(len(x), k % 2 == 1) for k, x in enumerate(self.split(free))])
        if (free & self.space.real).any():  # they cannot be enumerated
            return free & ~odd
        return max(free & odd, free & ~odd, key=lambda side: log2_states(self.space, side))

    def given_visible(self, visible: jax.Array) -> "Layered":
        """For two hidden layers or more."""
        first = product(visible, self.weights[0])
        first = jnp.pad(first, ((0, 0), (0, self.space.num_hidden - first.shape[1])))
        bias = self.bias[self.space.num_visible :] + first
        return Layered(self.weights[1:], bias, self.space.hidden)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sparse(Quadratic):
    """`weights[e]` couples the two ends of edge e. The units are two-valued."""

    weights: jax.Array
    bias: jax.Array
    wiring: Wiring
    space: Space = dataclasses.field(metadata=_STATIC)
    # Whether an edge joins two hidden nodes.
    hidden_coupled: bool = dataclasses.field(metadata=_STATIC)

    @property
    def num_couplings(self) -> int:
        return len(self.weights)

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        return [()]

    @property
    def degree(self) -> float:
        return 2 * self.num_couplings / self.space.size

    @property
    def update_time(self) -> float:
        return 6 + self.degree

    def hidden_fields(self, visible: jax.Array) -> jax.Array | None:
        if self.hidden_coupled or not self.space.num_hidden:
            return None
        states = jnp.pad(visible, ((0, 0), (0, self.space.num_hidden)))
        return self.fields(states)[:, self.space.num_visible :]

    def goodness(self, states: Any) -> Any:
        return graph.edge_goodness(self.wiring.ends, self.weights, states) + own_terms(self, states)

    def couple(self, states: Any) -> Any:
        return graph.edge_fields(self.wiring.ends, self.weights, states)

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        return square(self.weights).sum()

    def summable(self, free: np.ndarray) -> np.ndarray:
        """The nodes with no free neighbour, and the commonest colour of the rest."""
        ends, colours = np.asarray(self.wiring.ends), np.asarray(self.wiring.colours)
        coupled = np.zeros_like(free)
        coupled[ends[free[ends].all(1)]] = True
        return free & (~coupled | (colours == np.bincount(colours[coupled], minlength=1).argmax()))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network(Form):
    """Any differentiable goodness: `function(*variables, states)`."""

    variables: tuple[Any, Any]  # the parameters, and the rest
    function: Callable[..., jax.Array] = dataclasses.field(metadata=_STATIC)
    space: Space = dataclasses.field(metadata=_STATIC)
    # Units in which G is declared or proved to be affine.
    blocks: tuple[tuple[int, ...], ...] = dataclasses.field(metadata=_STATIC)
    flops: float = dataclasses.field(metadata=_STATIC)  # of one state's goodness
    # If set, gradient-informed moves stand in for a sweep, which evaluates G once for each unit.
    step_size: jax.Array | None = None
    # If set, its `kernel(network, setting)` stands in for either. See `samplers.driven`.
    driver: Any = None
    affine: bool = dataclasses.field(default=False, metadata=_STATIC)  # in the hidden units
    visible_held: bool = dataclasses.field(default=False, metadata=_STATIC)
    pairwise: ClassVar[Literal[False]] = False

    @property
    def arrays(self) -> tuple[Any, ...]:
        return tuple(jax.tree.leaves(self.variables[0]))

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        parameters = jax.tree.unflatten(jax.tree.structure(self.variables[0]), arrays)
        return dataclasses.replace(self, variables=(parameters, self.variables[1]))

    @property
    def term_time(self) -> float:
        return 20 + 2 * self.space.size + self.flops / 30

    @property
    def move_time(self) -> float:
        """For each unit, of a move that takes the gradient of G."""
        return 2.5 * self.term_time / self.space.size + 25

    @property
    def real_time(self) -> float:
        """Likewise, of the moves that the real units make in a sweep."""
        return self.space.has_reals * (LEAPFROG + 1) * self.move_time

    @property
    def update_time(self) -> float:
        alone = self.evaluations * self.term_time / self.space.size
        return len(self.blocks) * self.move_time + alone + self.real_time

    @property
    def evaluations(self) -> int:
        return int((~self.space.real).sum()) - sum(map(len, self.blocks))

    def goodness(self, states: Any) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return self.function(*self.variables, jnp.asarray(states, jnp.float32))

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        """Of the parameters with two axes or more."""
        matrices = (x for x in jax.tree.leaves(self.variables[0]) if x.ndim >= 2)
        return sum((square(x).sum() for x in matrices), jnp.float32(0))

    def hidden_fields(self, visible: jax.Array) -> jax.Array | None:
        if not self.affine:
            return None
        hidden = jnp.zeros((len(visible), self.space.num_hidden), jnp.float32)
        return jax.grad(lambda h: self.goodness(jnp.concatenate([visible, h], -1)).sum())(hidden)

    def summable(self, free: np.ndarray) -> np.ndarray:
        return free & self.affine & (np.arange(len(free)) >= self.space.num_visible)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Conditionals(Network):
    """A directed model: G = Σᵢ log p(xᵢ | the sites before i). `function.model(*variables)` gives
    the model, whose conditionals can be asked for one at a time."""

    normalised = bounded = True

    @property
    def model(self) -> Any:
        return self.function.model(*self.variables)  # type: ignore[attr-defined]

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        if (model := self.model).turns.whole:
            return super().squared_couplings(square)
        return sum((square(model.masked(name)).sum() for name in model.masks()), jnp.float32(0))


Pairwise = Dense | Layered | Sparse
Structure = Pairwise | Network


@jax.jit
def compiled_goodness(structure: Structure, states: Any) -> jax.Array:
    return structure.goodness(states)


@jax.jit
def compiled_hidden_fields(structure: Structure, visible: Any) -> Any:
    return structure.hidden_fields(visible)


def log2_states(space: Space, free: np.ndarray) -> float:
    """log₂ of how many states the `free` discrete units have."""
    counts = np.bincount(space.group[free & space.grouped])
    return float((free & space.two_valued).sum() + np.log2(counts[counts > 0]).sum())


def in_float64(structure: Structure) -> Structure:
    """A copy on the host, for arithmetic that must not depend on the device. A network has none."""
    if not structure.pairwise:
        return structure
    return jax.tree.map(
        lambda x: np.asarray(x, np.float64 if x.dtype.kind == "f" else None), structure
    )
