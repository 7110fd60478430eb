"""What every directed model shares: p(x) = Πᵢ p(xᵢ | the columns before i)."""

import dataclasses
from typing import Any, ClassVar, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, independent, text, values
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, Units, columns_in
from boltz.core.errors import InputError
from boltz.core.order import Order
from boltz.core.protocols import Parameters
from boltz.core.structures import Conditionals, Network
from boltz.models import written
from boltz.models.base import AlongUnits, Tabular

SMALL = 0.01  # the largest first weight onto a field

Masks = dict[str, Any]


class Options(Roles, total=False):
    order: Any


@dataclasses.dataclass(frozen=True)
class _LogProb:
    """log p as a pure function of units. Two are equal if they can share compiled code."""

    graph: Any

    def model(self, parameters: Any, rest: Any) -> "Autoregressive":
        return nnx.merge(self.graph, parameters, rest, copy=True)

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        units = states.reshape(-1, states.shape[-1])
        return self.model(parameters, rest)._log_prob_of_units(units).reshape(states.shape[:-1])


def conditionals(model: Any) -> Conditionals:
    graph, variables = written.split(bare(model))
    flops = getattr(model, "flops", 0) or 2.0 * sum(x.size for x in jax.tree.leaves(variables[0]))
    return Conditionals(variables, _LogProb(graph), model.columns.space, (), flops)


def checked_rows(model: Any, rows: Any) -> jax.Array:
    """A user's rows, as float32. Only a prefix of the model's order may be known."""
    rows = values.readable(model, rows)
    if not isinstance(rows, jax.core.Tracer) and np.size(rows):
        model.turns.check_prefixes("rows", values.observed("rows", rows, model.columns))
    rows = jnp.asarray(rows, jnp.float32)
    checks.width("rows", (1, *rows.shape[-1:]), model.columns.size, "visible units")
    return rows


class Autoregressive(Tabular):
    """What the directed families share. Each draws its columns one after another.

        p(x) = Πᵢ p(xᵢ | the columns before i),    so G = log p and Z = 1

    Each conditional is a logistic or a softmax of its column's field. A sample takes the arithmetic
    of one forward pass, but goes column by column, and so takes a few times as long.

    Only a prefix of the order can be clamped, so a row's unknown entries must be the last in it. To
    classify, leave the label last; to sample a class, put it first. To clamp any entries or use a
    temperature, make the model the network or the base of an `Undirected`.

    `fit` climbs the exact likelihood with Adam, and refuses settings that concern chains or
    centring. The defaults of all but `PixelCNN` and `GRU` are:

    - `batch_size` 64, `averaging` 0.2 and `decay_knee` 0.1.
    - `learning_rate` 0.2 / √columns, or 1 / √columns for an `FVSBN`; at most 0.1. Halved for spins.
    - `weight_decay` c / rows, where c is 3 × the sum of the columns' variances as bits, and with
      hidden layers at most 120. Times 4 for spins.

    A family states its fields twice: `fields` for whole rows, and `field_at` for one site at a
    time. A subclass that overrides `log_prob` or `log_conditionals`, or `fields` without
    `field_at`, loses its exact sampler. It becomes an undirected model whose goodness is its
    `log_prob`.

    Args:
        num_visible: How many columns a row has.
        units: The type of the columns, or a list with that of each: any but `Gaussian`.
        order: The columns, in the order in which they are drawn. By default from left to right, but
            with any inputs first and the label last. A group is drawn at once, at its first turn.
        **roles: Any `groups`, `label` and `inputs`. See `Roles`.

    Attributes:
        bias: Of each unit's field: [units]. A categorical column has a unit for each state.
        centre: Subtracted from the units before any weight sees them: [units].
    """

    _DEFINING = ("goodness", "log_prob", "log_conditionals", "fields", "field_at")
    # For each array of weights, its axes that run over the units.
    UNIT_AXES: ClassVar = {"weights": (0, 1), "hidden_weights": (0,), "output_weights": (0,)}
    normalised: ClassVar = True
    layers: tuple[int, ...] = ()  # the widths of its hidden layers

    @classmethod
    def _keeps_promise(cls) -> bool:
        """A subclass whose log p is not what `field_at` draws from has no exact sampler, and need
        not be normalised. So it is an undirected model, whose goodness is its `log_prob`."""
        log_p = cls._depth("goodness", "log_prob", "log_conditionals")
        unchanged = cls.__mro__[log_p].__module__ == __name__
        return unchanged and cls._depth("field_at") <= cls._depth("fields")

    def __init__(
        self, num_visible: int, units: Units, order: Any = None, **roles: Unpack[Roles]
    ) -> None:
        self.columns = Columns.of(num_visible, 0, units, None, **roles)
        if self.columns.real.any():
            raise InputError(
                "A directed model's columns are discrete. For Gaussian ones, use an RBM, a DBM or "
                "a BoltzmannMachine."
            )
        self.turns = Order.of(self.columns, order)
        self.bias = nnx.Param(jnp.zeros(self.columns.space.size, jnp.float32))
        self.centre = nnx.Param(jnp.zeros(self.columns.space.size, jnp.float32))

    def fields(self, centred: jax.Array) -> jax.Array:
        """Each unit's field from the sites before its own: [batch, units] -> [batch, units]."""
        raise NotImplementedError

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        """The same for one site: [its units, batch].

        `drawn` is [units, batch]: centred for the earlier sites, and zero for the rest.
        """
        raise NotImplementedError

    def first_memory(self, count: int) -> Any:
        """What `field_at` keeps of the earlier sites, so as not to work it out again."""
        return None

    def remember(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> Any:
        """After the `units` of a site have had `new` added to them in `drawn`."""
        return memory

    def turned(self, units: Any, turn: int) -> Any:
        """The rows as the expert of this number reads them, in a product: [batch, units].

        A model that cannot be given another `order` gets other rows instead. Text is reversed for
        every second expert. Each turn is its own inverse.
        """
        if not (self.columns.text and turn % 2):
            return units
        strings = units.reshape(len(units), self.num_visible, -1)
        return text.reversed_strings(strings).reshape(units.shape)

    def masks(self) -> Masks:
        """For each array of weights, by its name, which entries the order allows."""
        raise NotImplementedError

    def masked(self, name: str) -> jax.Array:
        return jnp.where(self.masks()[name], self._parameters()[name][...], 0)

    def structure(self) -> Network:
        return conditionals(self)

    def along_units(self, change: AlongUnits) -> Parameters:
        def changed(path: tuple, array: jax.Array) -> jax.Array:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            return change(array, self.UNIT_AXES.get(name, ()))

        parameters = super().along_units(change)
        return jax.tree.map_with_path(changed, parameters) if self.normalised else parameters

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """The constants were chosen on the validation splits of the density benchmarks."""
        if not self.normalised:
            return {}
        scale, rate = 1 - int(self.columns.off.min()), 0.2 if self.layers else 1
        # The more the columns vary, the less each weight can matter. But a path through a hidden
        # unit pays for two weights, and a strong enough prior shuts it altogether.
        precision = min(3 * variance, 120 if self.layers else np.inf)
        return {
            "batch_size": 64,
            "learning_rate": min(0.1, rate / self.columns.size**0.5) / scale,
            "weight_decay": float(f"{scale**2 * precision / num_rows:.3g}"),
            "decay_knee": 0.1,  # a few conditionals are nearly certain, and need large weights
            "averaging": 0.2,
        }

    @property
    def order(self) -> tuple[int, ...]:
        """The columns, in the order in which they are drawn."""
        return self.turns.listed

    @property
    def width(self) -> int:
        """About how many numbers a pass holds for each row."""
        return self.columns.space.size + sum(self.layers)

    def log_prob(self, rows: Any) -> jax.Array:
        """log p(row), given its inputs if there are any: [batch, columns] -> [batch].

        It works under `jit` and `grad`. There, a row whose unknown entries are not the last in the
        order cannot be refused, and gets NaN.
        """
        return self.log_conditionals(rows).sum(-1)

    def log_conditionals(self, rows: Any) -> jax.Array:
        """log p(entry | those before it in the order): [batch, columns] -> [batch, columns].

        It is zero for an input, and for the unknown entries that may end a row. A group's is at
        the column that is on, and a broken group has −∞.
        """
        columns, rows = self.columns, checked_rows(self, rows)
        terms = self.log_cell_conditionals(rows)
        return terms + self.coding().log_within(rows) if columns.binned else terms

    def log_cell_conditionals(self, rows: jax.Array) -> jax.Array:
        """`log_conditionals` of checked rows, less the density of each entry within its bin."""
        columns, space = self.columns, self.columns.space
        states = self.coding().encode(rows.reshape(-1, columns.size))
        unknown = jnp.isnan(states)
        terms = self._log_chances(jnp.where(unknown, 0, states))
        if columns.groups:
            count = space.within_groups(
                lambda x: x.sum(-1, keepdims=True), states, 0, 1 + 0 * terms
            )
            terms = jnp.where(count == 1, terms, -jnp.inf)
        terms = jnp.where(unknown | (self.turns.ranks < self.turns.num_given), 0, terms)
        if space.size > columns.size:
            terms = jax.ops.segment_sum(terms.T, columns.owner, columns.size, True).T
        # Compiled code cannot refuse a gap in the middle of a row.
        ranks, unknown = self.turns.column_ranks, jnp.isnan(rows).reshape(-1, columns.size)
        early = unknown & (ranks <= jnp.where(unknown, -1, ranks).max(1, keepdims=True))
        return jnp.where(early, jnp.nan, terms).reshape(rows.shape)

    def goodness(self, states: Any) -> jax.Array:
        """G = log p = Σᵢ log p(xᵢ | the columns before i), so Z = 1."""
        return self.log_prob(states)

    def __call__(self, states: jax.Array) -> jax.Array:
        """log p of units, which makes the model a goodness for `Undirected`."""
        if written.is_written(self):
            rows = self.coding().decode(states.reshape(len(states), -1))
            return self.goodness(rows) - self.coding().log_within(rows).sum(-1)
        return self._log_prob_of_units(states)

    def _log_prob_of_units(self, states: jax.Array) -> jax.Array:
        """The family's own, whatever a subclass adds to it."""
        terms = self._log_chances(states.reshape(len(states), self.columns.space.size))
        return jnp.where(self.turns.ranks < self.turns.num_given, 0, terms).sum(1)

    def fields_of(self, states: jax.Array) -> jax.Array:
        """All of each unit's field: [batch, units] -> [batch, units]."""
        learned = self.bias[...] + self.fields(states - self.centre[...])
        return learned + text.ending_fields(self.columns, states)

    def _log_chances(self, states: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            fields = self.fields_of(states)
        # The second term is zero, but gives a unit's own field to the gradient that guides moves.
        own = (states - lax.stop_gradient(states)) * lax.stop_gradient(fields)
        return independent.log_chances(self.columns.space, fields, states) + own

    def is_unstarted(self) -> bool:
        return not np.any(self.bias[...]) and not np.any(self.centre[...])

    def _is_untrained(self) -> bool:
        return self.is_unstarted() and self._has_first_weights()

    def _has_first_weights(self) -> bool:
        last = (name for name in self.masks() if not name.startswith("hidden"))
        return all(np.abs(self.masked(name)).max() <= SMALL for name in last)

    def particulars(self) -> dict[str, Any]:
        return {"order": written.digest(self.order), "num_hidden": sum(self.layers)}

    def start(self, _: Coding, fields: np.ndarray) -> None:
        self.bias[...] = jnp.float32(fields)
        self.centre[...] = jnp.float32(independent.mean(self.columns.space, fields))

    def _parameters(self) -> dict[str, nnx.Param]:
        """Those in a list are named "list/index"."""
        found = nnx.iter_graph(self)
        return {"/".join(map(str, path)): x for path, x in found if isinstance(x, nnx.Param)}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        arrays: dict[str, Any] = {}
        for name, parameter in self._parameters().items():
            array = np.array(self.masked(name) if name in self.masks() else parameter[...])
            stem, in_list, _ = name.partition("/")
            arrays[stem] = [*arrays.get(stem, []), array] if in_list else array
        return {**arrays, "units": self.units, "order": list(self.order), **self.columns.roles()}

    @classmethod
    def _holding(
        cls, arrays: dict[str, Any], *sizes: Any, units: Units, **options: Unpack[Options]
    ) -> Self:
        """For `from_arrays`. `sizes` are the constructor's, after the first."""
        size = len(checks.parameter("bias", arrays["bias"], (None,)))
        n = columns_in("bias", size, units)
        model = cls._unfilled(n, *sizes, units=units, **options)
        model._assign(arrays | {"centre": np.zeros(size)} if arrays["centre"] is None else arrays)
        for name, allowed in model.masks().items():
            if name.partition("/")[0] not in arrays:  # a subclass's own
                continue
            used = np.asarray(model._parameters()[name][...]) != 0
            for index in np.argwhere(used & ~np.asarray(allowed))[:1]:
                raise InputError(
                    f"{name}{index.tolist()} is not zero, but a unit may depend only on those "
                    "before it in the order. The first axis is the source of each weight."
                )
        return model


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], bound: float, mask: Any = True) -> nnx.Param:
    """First weights."""
    weights = jax.random.uniform(rngs.params(), shape, jnp.float32, -bound, bound)
    return nnx.Param(jnp.where(mask, weights, 0))


def before(sources: np.ndarray, targets: np.ndarray) -> jax.Array:
    """Whether each rank of `sources` is below each of `targets`: [sources, targets]."""
    return jnp.asarray(sources)[:, None] < jnp.asarray(targets)
