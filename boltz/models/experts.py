"""A product of directed experts, each of which reads the columns in its own order."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, compat
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.corrected import Corrected
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.core.structures import Square
from boltz.models import Config, recipes, written
from boltz.models.base import AlongUnits, Machine, Source
from boltz.models.directed import Autoregressive

_NUM_EXPERTS = 4


@dataclasses.dataclass(frozen=True)
class _Others:
    """What the experts after the first add to G, as a pure function of units."""

    graph: Any

    def models(self, parameters: Any, rest: Any) -> list[Autoregressive]:
        return list(nnx.merge(self.graph, parameters, rest, copy=True))

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        others, units = self.models(parameters, rest), states.reshape(-1, states.shape[-1])
        each = jnp.stack([x(x.turned(units, turn)) for turn, x in enumerate(others, 1)])
        return each.sum(0).reshape(states.shape[:-1]) / (1 + len(others))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class _Product(Corrected):
    bounded = True

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        others = self.function.models(*self.variables)  # type: ignore[attr-defined]
        each: list[Any] = [self.base, *(x.structure() for x in others)]
        return jnp.stack([x.squared_couplings(square) for x in each]).mean()


class ProductOfExperts(Machine, family="experts"):
    """A product of directed models qₖ, which keeps what they agree on (Hinton 2002).

        G(x) = the mean of log qₖ(x)

    Each wastes some probability where the others do not, and their product takes that back. It is
    an undirected model, so any entries can be clamped: a network on the first as its base, with
    net(x) = G(x) − log q₁(x).

    A geometric mean is at most the arithmetic one, so Z ≤ 1, and G is a lower bound on log p. That
    is what `fit` climbs by default, with no dreams (`objective="bound"`), the first expert's
    defaults and six validations. The likelihood is higher than G by −log Z. More experts pay where
    one would overfit, and fewer where it is short of steps.

    Draws of the experts give exact samples by rejection, and bound log Z from both sides. On very
    long rows they can disagree so much that under one draw in 200 is kept, and then chains serve.

    Args:
        *experts: Two or more of boltz's directed models, with the same columns and no inputs, and
            best with different orders. A `GRU`, a `PixelCNN` or a model of text has only one
            order, so every second such expert is given the rows reversed. Later pairs of PixelCNNs
            read the image transposed or mirrored. The model holds copies.

    Attributes:
        base: The first expert.
    """

    def __init__(self, *experts: Autoregressive) -> None:
        if len(experts) < 2:
            raise InputError("Give two experts or more, as in ProductOfExperts(first, second).")
        for number, x in enumerate(experts, 1):
            if not (isinstance(x, Autoregressive) and x.normalised) or x.has_own_code():
                raise InputError(
                    f"Expert {number} is a {type(x).__name__}, but must be one of boltz's directed "
                    "models, such as NADE."
                )
            if x.columns != experts[0].columns:
                raise InputError(
                    f"Experts 1 and {number} differ in their columns. Build them alike."
                )
        self.columns = experts[0].columns
        if self.columns.inputs:
            raise InputError("A product of experts takes no inputs. Use one directed model.")
        self.base, self.others = bare(experts[0]), compat.List(map(bare, experts[1:]))
        self._attach(schema=experts[0].schema)

    @property
    def experts(self) -> tuple[Autoregressive, ...]:
        """All of them, in the constructor's order."""
        return self.base, *self.others

    def goodness(self, states: Any) -> jax.Array:
        return self.log_probs(states).mean(0).reshape(np.shape(states)[:-1])

    def log_probs(self, states: Any) -> jax.Array:
        """Each expert's own: [experts, batch]."""
        units = self.as_units(states).reshape(-1, self.columns.space.size)
        return jnp.stack([x(x.turned(units, turn)) for turn, x in enumerate(self.experts)])

    def structure(self) -> Corrected:
        (graph, variables), base = written.split(self.others), self.base.structure()
        return _Product(
            *(variables, _Others(graph), self.columns.space, (), len(self.experts) * base.flops),
            base=base,
            base_share=len(self.others) / len(self.experts),
            coding=self.coding(),
        )

    @property
    def layers(self) -> tuple[int, ...]:
        return self.base.layers

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of the images, if its experts take the rows for such."""
        return getattr(self.base, "shape", None)

    def along_units(self, change: AlongUnits) -> Parameters:
        others = {i: x.along_units(change) for i, x in enumerate(self.others)}
        return {"base": self.base.along_units(change), "others": others}

    def is_unstarted(self) -> bool:
        return all(x.is_unstarted() for x in self.experts)

    def start(self, coding: Coding, fields: np.ndarray) -> None:
        for turn, x in enumerate(self.experts):
            x.start(coding, fields if self.columns.text else x.turned(fields[None], turn)[0])

    def _is_untrained(self) -> bool:
        return all(x.is_untrained() for x in self.experts)

    def _has_first_weights(self) -> bool:
        return all(x.has_first_weights() for x in self.experts)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        own = {"objective": "bound", "validations": 6}
        return own | self.base.training_defaults(num_rows, variance)

    def particulars(self) -> dict[str, Any]:
        return self.base.particulars() | {"experts": [x.FAMILY for x in self.experts]}

    def to_arrays(self) -> dict[str, Any]:
        """The experts, in the constructor's order."""
        return {"base" if not i else f"expert_{i + 1}": bare(x) for i, x in enumerate(self.experts)}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        others = (arguments[f"expert_{i + 1}"] for i in range(1, len(arguments)))
        return cls(arguments["base"], *others)


@ProductOfExperts.recipe("base", "num_experts", "num_hidden", "layers", "shape")
def _recipe(n: int, config: Config, *, rngs: nnx.Rngs, **options: Any) -> ProductOfExperts:
    """By default GRUs read text, PixelCNNs images, and NADEs anything else."""
    name = config.get("base") or config.usual_base()
    directed = sorted(x for x, recipe in recipes().items() if recipe.is_directed)
    if name not in directed:
        raise InputError(f"model.base is {name!r}, but for experts it is {', '.join(directed)}.")
    recipe = recipes()[name]
    for key in (x for x in ("num_hidden", "layers", "shape") if x in config):
        if key not in recipe.keys:
            raise InputError(f"model.{key} does not apply to the base {name}. Leave it unset.")
    count = checks.whole("model.num_experts", config.get("num_experts", _NUM_EXPERTS), 2)
    experts = [recipe.build(n, config, rngs=rngs, **options)]
    for number in range(1, count):
        if "order" in recipe.keys and not experts[0].columns.text:
            # Each pair reads both ways round from a start of its own. A random order would part
            # the neighbours of a sequence, which costs DNA seven nats.
            order = np.roll(experts[0].order, -(n * (number // 2) // -(-count // 2)))
            config = config.with_keys(order=order[:: -1 if number % 2 else 1].tolist())
        experts.append(recipe.build(n, config, rngs=rngs, **options))
    return ProductOfExperts(*experts)
