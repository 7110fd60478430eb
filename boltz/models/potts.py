"""The Potts model: categorical sites that are coupled in pairs, with none hidden."""

import logging
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.blocks import Blocks
from boltz.core.columns import Columns, Roles
from boltz.core.couple import couple
from boltz.core.errors import InputError
from boltz.core.pairs import Pairs
from boltz.core.protocols import Parameters
from boltz.core.units import Categorical
from boltz.models import Config, links, screening, written
from boltz.models.base import check_room, dot
from boltz.models.pairwise import Pairwise

_MOST_COUPLINGS = 2**26  # that a config's model has by default: all those of 552 protein sites

_log = logging.getLogger("boltz")


class Potts(Pairwise, family="potts"):
    """A Potts model: categorical sites that are coupled in pairs, with none hidden.

        G(x) = Σᵢ<ⱼ W[i, xᵢ, j, xⱼ] + Σᵢ b[i, xᵢ]

    Many (W, b) give one distribution, since a function of xᵢ alone can move between them.
    `to_arrays(gauge="zero_sum")` picks the one to compare or publish.

    By default `fit` climbs the likelihood of up to 2²⁰ couplings, which is 69 protein sites, and
    beyond that the pseudolikelihood, by L-BFGS. That is much faster, and as good for contacts and
    mutations, but its samples are poorer. `weight_decay` is c × neighbours × (states − 1) / rows,
    where c is 0.02 for the first and 0.05 for the second.

    Args:
        num_sites: How many columns a row has.
        num_states: Each site takes the codes from 0 to one below this.
        edges: The pairs of sites that are coupled, counted from 0: [edges, 2]. By default, all.
        rngs: Not used: every parameter starts at zero.
        **roles: Any `label` column, and `inputs` that are always given. See `Roles`.

    Attributes:
        couplings: W[i, :, j, :] for each (i, j) of `edges`: [edges, states, states].
        bias: b: [sites × states].
    """

    def __init__(
        self,
        num_sites: int,
        num_states: int,
        *,
        edges: Any = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        num_sites, kind = checks.whole("num_sites", num_sites, 1), Categorical(num_states)
        ends = None if edges is None else _sorted(edges, num_sites)[0]
        count = num_sites * (num_sites - 1) // 2 if ends is None else len(ends)
        check_room(*(shape := (count, kind.num_states, kind.num_states)))
        super().__init__(Columns.of(num_sites, 0, kind, None, **roles))
        self.pairs = Pairs(num_sites, ends)
        self.couplings = nnx.Param(jnp.zeros(shape, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(num_sites * kind.num_states, jnp.float32))

    def goodness(self, states: Any) -> jax.Array:
        x = self.as_units(states)  # one-hot, so a product picks out W[i, xᵢ, j, xⱼ] and b[i, xᵢ]
        return dot(couple(self.pairs, self.couplings[...], x), x) / 2 + dot(self.bias[...], x)

    def structure(self) -> Blocks:
        return Blocks(self.couplings[...], self.bias[...], self.columns.space, self.pairs)

    def _parameters_of(self, structure: Blocks) -> Parameters:
        return {"couplings": structure.weights, "bias": structure.bias}

    @property
    def num_sites(self) -> int:
        return self.num_visible

    @property
    def num_states(self) -> int:
        return int(self.columns.widths[0])

    @property
    def edges(self) -> np.ndarray:
        """Sorted, with i < j in each: [edges, 2]."""
        return self.pairs.ends.copy()

    def particulars(self) -> dict[str, Any]:
        return {} if self.pairs.complete else {"graph": self.pairs.digest[:8]}

    @classmethod
    def from_arrays(
        cls, *, weights: Any, bias: Any, edges: Any = None, **roles: Unpack[Roles]
    ) -> Self:
        """The model with these parameters.

        Args:
            weights: [sites, states, sites, states], with W[i, a, j, b] = W[j, b, i, a], and zero
                where i = j. Or W[i, :, j, :] for each (i, j) of `edges`: [edges, states, states].
            bias: [sites, states].
            edges: [edges, 2]. By default every i < j, in the order of `numpy.triu_indices`.
        """
        bias = checks.parameter("bias", bias, (None, None))
        (count, states), weights = bias.shape, checks.numeric("weights", weights)
        if edges is None and weights.ndim != 3:
            blocks = _blocks_of(checks.parameter("weights", weights, bias.shape * 2))
        elif edges is None:
            blocks = checks.parameter("weights", weights, (len(Pairs(count)), states, states))
        else:
            ends, order, turned = _sorted(edges, count)
            blocks = checks.parameter("weights", weights, (len(ends), states, states))
            blocks[turned] = blocks[turned].swapaxes(1, 2)
            blocks = blocks[order]
        model = cls._outline(count, states, **({} if edges is None else {"edges": edges}), **roles)
        model.couplings = nnx.Param(jnp.asarray(blocks))
        model.bias = nnx.Param(jnp.asarray(bias.ravel()))
        return model

    def to_arrays(self, *, gauge: str | None = None) -> dict[str, Any]:
        """The arguments of `from_arrays`. A model that couples every pair gives the whole of W.

        With `gauge="zero_sum"`, each site's biases and each row and column of a pair's couplings
        sum to zero. That shifts G by a constant, and leaves the distribution as it is.
        """
        arrays = self.to_file()[0]
        weights, bias = arrays["weights"], arrays["bias"]
        if gauge is not None:
            checks.one_of("gauge", gauge, ("zero_sum",))
            written.require_family_form(self, "its couplings in a gauge")
            weights, bias = zero_sum_weights(weights), zero_sum_bias(self.pairs, weights, bias)
        weights, bias = np.array(weights, np.float32), np.array(bias, np.float32)
        if self.pairs.complete:
            weights = self.pairs.matrix(weights).reshape(bias.shape * 2)
        return arrays | {"weights": weights, "bias": bias}

    def to_file(self) -> tuple[dict[str, Any], dict[str, Any]]:
        bias = np.asarray(self.bias[...]).reshape(self.num_sites, self.num_states)
        arrays = {"weights": np.asarray(self.couplings[...]), "bias": bias}
        edges = {} if self.pairs.complete else {"edges": self.edges}
        return arrays | edges | self.columns.roles(), {}


def zero_sum_weights(blocks: np.ndarray) -> np.ndarray:
    """Each of [..., states, states], less the means of its rows and columns, in float64."""
    blocks = blocks.astype(np.float64)
    blocks -= blocks.mean(-2, keepdims=True)
    blocks -= blocks.mean(-1, keepdims=True)
    return blocks


def zero_sum_bias(pairs: Pairs, blocks: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """The biases beside `zero_sum_weights`, which take up the means that those lose."""
    bias = bias.astype(np.float64)
    for sites, axis in zip(pairs.ends.T, (2, 1), strict=True):
        np.add.at(bias, sites, blocks.mean(axis, np.float64))
    return bias - bias.mean(1, keepdims=True)


def norms_of(pairs: Pairs, blocks: np.ndarray, kept: Any = slice(None)) -> np.ndarray:
    """The Frobenius norm of each zero-sum block, over the `kept` states: [sites, sites]."""
    parts = map(zero_sum_weights, np.array_split(blocks, 1 + blocks.size // 2**20))
    return pairs.table(
        np.concatenate([np.linalg.norm(x[:, kept][..., kept], axis=(1, 2)) for x in parts])
    )


def _sorted(edges: Any, num_sites: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Pairs` has them; where each came from; and which of `edges` were turned round."""
    given = links.checked("edges", edges, num_sites)
    ends, order = np.unique(np.sort(given), return_index=True, axis=0)
    return ends, order, given[:, 0] > given[:, 1]


def _blocks_of(weights: np.ndarray) -> np.ndarray:
    mirrored = weights.transpose(2, 3, 0, 1)
    uneven = np.abs(weights - mirrored) > 1e-6 * np.abs(weights).max(initial=0)
    for i, a, j, b in np.argwhere(uneven)[:1].tolist():
        raise InputError(
            f"weights is not symmetric: [{i}, {a}, {j}, {b}] is {weights[i, a, j, b]:g}, but "
            f"[{j}, {b}, {i}, {a}] is {weights[j, b, i, a]:g}. If it holds each pair of sites "
            "once, pass J + J.transpose(2, 3, 0, 1). If you mean xᵀWx/2, pass half of that."
        )
    for i, a, b in np.argwhere(np.einsum("iaib->iab", weights))[:1].tolist():
        raise InputError(
            f"weights[{i}, {a}, {i}, {b}] is {weights[i, a, i, b]:g}, but a site has no "
            "coupling to itself. Set the diagonal blocks to zero."
        )
    i, j = np.triu_indices(len(weights), 1)
    return weights[i, :, j]


def num_states_of(num_columns: int, units: Any, otherwise: str) -> int:
    """For the recipe of a family whose columns are alike. `otherwise` is one that takes any."""
    if not isinstance(kind := Columns.of(num_columns, 0, units, None).units, Categorical):
        raise InputError(
            "This family's columns are all categorical, with one number of states. Leave "
            f"model.units unset, or use the family {otherwise}."
        )
    return kind.num_states


@Potts.recipe("num_edges", units="categorical", grouped=False)
def _recipe(n: int, config: Config, *, units: Any, **options: Any) -> Potts:
    states = num_states_of(n, units, "bm")
    usual, whole = max(n, _MOST_COUPLINGS // states**2), n * (n - 1) // 2
    count = checks.whole("model.num_edges", config.get("num_edges", usual), 1)
    if count >= whole:
        return Potts(n, states, **options)
    _log.info(
        "Of the %s pairs of sites, the %s that share the most information are coupled. "
        "model.num_edges sets that number.",
        *(f"{whole:,}", f"{count:,}"),
    )
    edges = screening.strongest(*config.training_rows(), states, count)
    return Potts(n, states, edges=edges, **options)
