"""Any Flax module with `log_prob` and an exact `sample`, as a directed model."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import checks, values
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Units
from boltz.core.errors import InputError, blaming
from boltz.core.listing import every_state
from boltz.core.order import Order
from boltz.core.structures import Network, compiled_goodness, log2_states
from boltz.models import soundness, written
from boltz.models.base import Source, Tabular
from boltz.models.directed import checked_rows, conditionals

_NUM_DRAWS = 4096
_MOST_BITS = 14  # of the states that are listed, to check the module


class Directed(Tabular, family="directed"):
    """Any module with a likelihood and an exact sampler, as a directed model.

        G(x) = net.log_prob(x),    and Z = 1

    It learns from that likelihood, and needs no chain. It has no conditionals, so a row is known
    whole or not at all. To clamp entries, make it the base of an `Undirected`. A file holds no
    code, so load it with `net=`.

    With at most 2¹⁴ states, its probabilities are checked to sum to one, and 4,096 of its samples
    to have their pair frequencies. A larger module is taken on trust, so try it on a few columns
    first.

    Its training defaults are a `batch_size` of 64, a `learning_rate` of 1 / √parameters kept
    between 0.001 and 0.05, and a `weight_decay` of 1 / rows.

    Args:
        net: An NNX module with `log_prob(rows)`: float32 [batch, columns] -> [batch], and
            `sample(key, num_samples)` -> [num_samples, columns]. Both work under `jax.jit`. A
            category is its code, and a real value is as the data has it. The model holds a copy.
        num_visible: How many columns there are.
        units: Their type, or a list with that of each: any but `Bins`.
        groups: Sets of binary columns of which the module has exactly one on.
    """

    _DEFINING = ("goodness", "log_prob", "draw")
    normalised: ClassVar = True

    def __init__(
        self,
        net: Any,
        num_visible: int,
        units: Units = "binary",
        *,
        groups: Iterable[Iterable[int]] | None = None,
    ) -> None:
        if not isinstance(net, nnx.Module):
            raise InputError(f"The directed model is {net!r}, but must be a flax.nnx.Module.")
        checks.has_methods("The directed module", net, "log_prob", "sample")
        self.columns = Columns.of(num_visible, 0, units, None, groups=groups)
        if self.columns.binned:
            raise InputError("A directed module has no bins. Make such a column boltz.Gaussian().")
        self.turns = Order.at_once(self.columns)
        self._running_layers = soundness.running_layers(net)
        self.net: Any = written.held(net)
        soundness.examine(self.structure())
        self.check()

    @property
    def width(self) -> int:
        """A guess at how many numbers a pass holds for each row."""
        return 16 * self.columns.space.size

    def log_prob(self, rows: Any) -> jax.Array:
        """log p(row): [batch, columns] -> [batch]. It is 0 for a row that is wholly unknown."""
        rows = checked_rows(self, rows)
        batch = rows.reshape(-1, self.columns.size)
        unknown = jnp.isnan(batch).all(-1)
        # NaN would spoil the gradient, so such a row stands in for another.
        batch = jnp.where(unknown[:, None], batch[unknown.argmin()], batch)
        with jax.default_matmul_precision("highest"):
            found = written.one_for_each(nnx.clone(self.net).log_prob(batch), batch)
        return jnp.where(unknown, 0, found).reshape(rows.shape[:-1])

    def goodness(self, states: Any) -> jax.Array:
        """G = log p, so Z = 1."""
        return self.log_prob(states)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            rows = jnp.asarray(nnx.clone(self.net).sample(key, count), jnp.float32)
        if rows.shape != (count, self.columns.size):
            raise InputError(
                f"sample(key, {count}) returned the shape {list(rows.shape)}, but must return "
                f"[{count}, {self.columns.size}]."
            )
        return rows

    def __call__(self, states: jax.Array) -> jax.Array:
        """log p of units, which makes the model a goodness for `Undirected`."""
        if self.columns.real.any():
            raise InputError(
                "A directed model of real columns cannot be a network. Give it as base=."
            )
        return self._log_prob_of_units(states)

    def _log_prob_of_units(self, states: jax.Array) -> jax.Array:
        return self.log_prob(self.coding().decode(states.reshape(len(states), -1)))

    def log_cell_conditionals(self, rows: jax.Array) -> jax.Array:
        """The first column has the whole of log p."""
        return jnp.zeros_like(rows).at[:, 0].set(self.log_prob(rows))

    def structure(self) -> Network:
        return conditionals(self)

    def coding(self) -> Coding:
        count = int(self.columns.real.sum())
        return Coding(self.columns, *[np.zeros(count, np.float32)] * (2 if count else 0))

    def check(self) -> None:
        """Its draws must suit its columns. If the states are few, their probabilities must also sum
        to one, and be those of the draws. Parameters of zero would hide a fault in the sum."""
        structure, space = self.structure(), self.columns.space
        remedy = "It must work under jax.jit, and return [num_samples, columns]."
        with blaming(f"sample(key, {_NUM_DRAWS})", remedy):
            drawn = np.asarray(_drawn(structure))
        name = "The module's samples"
        values.one_hot(name, values.observed(name, drawn, self.columns), self.columns)
        if np.isnan(drawn).any():
            raise InputError(f"{name} hold NaN.")
        if space.has_reals or log2_states(space, np.ones(space.size, bool)) > _MOST_BITS:
            return
        listed = every_state(space)
        states = listed.table().astype(np.float32)[:, np.argsort(listed.units)]
        logs, near = (
            np.asarray(compiled_goodness(x, states), float)
            for x in (structure, written.nearby(structure))
        )
        for total in (special.logsumexp(logs), np.nan_to_num(special.logsumexp(near))):
            if not abs(total) < 1e-3:
                raise InputError(
                    f"The probabilities from log_prob sum to {np.exp(total):.4g}, and not to 1, at "
                    "or near its parameters. Does a column's conditional see that column, or a "
                    "later one? For a goodness that is not normalised, use boltz.Undirected."
                )
        _check_draws(states, np.exp(logs), np.asarray(self.coding().encode(drawn)))

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre and a log scale for each real column, from quantiles, which any tails have."""
        drawn = np.asarray(_drawn(self.structure()))[:, self.columns.real]
        low, middle, high = np.quantile(drawn, special.ndtr([-1, 0, 1]), 0)
        return middle, np.log((high - low) / 2)

    def check_batch_statistics(self) -> None:
        soundness.refuse_running_layers(self._running_layers)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        count = sum(array.size for array in self.structure().arrays)
        rate = min(0.05, max(1e-3, 1 / math.sqrt(max(count, 1))))
        return {"batch_size": 64, "learning_rate": rate, "weight_decay": 1 / num_rows}

    def particulars(self) -> dict[str, Any]:
        return {"net": written.layout(self.net)}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of the constructor, with the module's arrays by name in place of it."""
        arrays = {name: np.array(array) for name, array in written.named_arrays(self.net).items()}
        options = {"num_visible": self.num_visible, "units": self.units, **self.columns.roles()}
        return {"net": arrays, **options}

    def to_file(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.to_arrays(), {"net": {"class": type(self.net).__name__}}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        net, arrays = (
            written.given_module(source, arguments["num_visible"]),
            arguments.pop("net", {}),
        )
        net = net.net if isinstance(net, Directed) else net
        return cls(
            written.filled(net, arrays, source.path, source.header["net"]["class"]), **arguments
        )


@jax.jit
def _drawn(structure: Any) -> jax.Array:
    return structure.model.draw(jax.random.key(0), _NUM_DRAWS)


def _check_draws(states: np.ndarray, chances: np.ndarray, drawn: np.ndarray) -> None:
    """How often each two units are on together, by the binomial distribution's exact tails."""
    on, seen = (states > 0).astype(float), (drawn > 0).astype(float)
    wanted, counts = np.clip(on.T * chances @ on / chances.sum(), 0, 1), (seen.T @ seen).astype(int)
    tails = special.bdtr(counts, len(drawn), wanted), special.bdtrc(counts - 1, len(drawn), wanted)
    for i, j in np.argwhere(np.minimum(*tails) < 1e-12)[:1]:
        raise InputError(
            f"sample does not draw from log_prob: the units {i} and {j} (counted from 0) are on "
            f"together in {counts[i, j] / len(drawn):.3f} of its rows, but log_prob gives that the "
            f"chance {wanted[i, j]:.3f}."
        )
