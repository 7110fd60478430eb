"""An RBM for alignments, in which alike letters share their weights and each site has a gain."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import checks
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles
from boltz.core.errors import InputError
from boltz.core.structures import Layered, Square, product
from boltz.core.units import Categorical
from boltz.models import Config
from boltz.models.base import Machine, dot
from boltz.models.pairwise import small_weights
from boltz.models.potts import num_states_of

_APART = 0.05  # the share of the prior's variance that an amino acid has in common with no other
_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_ARRAYS = ("weights", "bias", "hidden_bias", "log_gain", "likeness", "frequencies")


class ProteinRBM(Machine, family="protein"):
    """An RBM for alignments, in which alike letters share their weights and each site has a gain.

        G(v, h) = Σᵢ gᵢ (vᵢ − fᵢ)ᵀ A (Wᵢ (h − ½) + bᵢ) + Σᵢ vᵢᵀ log f̄ + cᵀh,    with each vᵢ one-hot

    Weight decay acts on W and b, so AAᵀ is the prior's covariance between letters, and a letter
    that a site has never shown is judged by its like. The gain g escapes decay: a conserved site
    grows sharp as a whole, and its rare letters keep their order. Riesselman, Ingraham and Marks
    (2018) share letters and gate sites in a variational autoencoder.

    It is for the effects of mutations, and gives no contacts. One alone is noisy, so average the
    scores of many. Its training defaults are a `batch_size` and `num_chains` of 64, a
    `learning_rate` of 0.025, and a `weight_decay` of 7 / rows.

    Args:
        num_sites: How many columns a row has.
        num_states: How many letters a site can take, with the gap.
        num_hidden: How many hidden bits there are.
        alphabet: The letter of each state. Only amino acids are taken to be alike, by BLOSUM62.
        rngs: For the first weights.
        **roles: Any `label` column, and `inputs` that are always given. See `Roles`.

    Attributes:
        weights: W: [sites, states, hidden].
        bias: b: [sites, states].
        hidden_bias: c: [hidden].
        log_gain: log g: [sites].
        likeness: A, which is fixed: [states, states].
        frequencies: f, which `fit` takes from the data. f̄ is its mean over the sites.
    """

    def __init__(
        self,
        num_sites: int,
        num_states: int,
        num_hidden: int,
        *,
        alphabet: str | None = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        kind, num_hidden = Categorical(num_states), checks.whole("num_hidden", num_hidden, 1)
        shape = checks.whole("num_sites", num_sites, 1), kind.num_states
        if alphabet is not None and len(alphabet) != shape[1]:
            raise InputError(f"alphabet is {alphabet!r}, but must have {shape[1]} letters.")
        self.columns = Columns.of(shape[0], num_hidden, kind, "binary", **roles)
        self.weights = nnx.Param(small_weights(rngs, *shape, num_hidden))
        self.bias = nnx.Param(jnp.zeros(shape, jnp.float32))
        self.hidden_bias = nnx.Param(jnp.zeros(num_hidden, jnp.float32))
        self.log_gain = nnx.Param(jnp.zeros(shape[0], jnp.float32))
        self.likeness = nnx.Variable(jnp.float32(_likeness(alphabet, shape[1])))
        self.frequencies = nnx.Variable(jnp.full(shape, 1 / shape[1], jnp.float32))

    def goodness(self, states: Any) -> jax.Array:
        """Less a constant, Σᵢ gᵢ fᵢᵀ A (bᵢ − Wᵢ · ½)."""
        (w, a, c), units = self._as_rbm(), self.as_units(states)
        v, h = jnp.split(units, [len(a)], -1)
        return dot(product(v, w), h) + dot(a, v) + dot(c, h)

    def structure(self) -> Layered:
        weights, *biases = self._as_rbm()
        return Layered((weights,), jnp.concatenate(biases), self.columns.space)

    def _as_rbm(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        f, likeness = self.frequencies[...], self.likeness[...]
        onto = jnp.exp(self.log_gain[...])[:, None, None] * likeness
        weights = product(onto, self.weights[...])
        bias = dot(onto, self.bias[...][:, None]) + jnp.log(f.mean(0)) - weights.sum(-1) / 2
        weights = weights.reshape(f.size, -1)
        return weights, bias.ravel(), self.hidden_bias[...] - product(f.ravel(), weights)

    def squared_couplings(self, square: Square) -> jax.Array:
        """What weight decay lowers, in place of its structure's."""
        return square(self.weights[...]).sum() + square(self.bias[...]).sum()

    def is_unstarted(self) -> bool:
        return not self.bias[...].any()

    def start(self, coding: Coding, fields: np.ndarray) -> None:
        frequencies = special.softmax(fields.reshape(self.bias.shape), 1)
        odds = np.log(frequencies / frequencies.mean(0))
        odds -= odds.mean(1, keepdims=True)
        self.bias[...] = jnp.float32(np.linalg.solve(self.likeness[...], odds.T).T)
        self.frequencies[...] = jnp.float32(frequencies)

    def _is_untrained(self) -> bool:
        return self.is_unstarted() and self._has_first_weights()

    def _has_first_weights(self) -> bool:
        return not (self.log_gain[...].any() or self.hidden_bias[...].any())

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """The constants were chosen on β-lactamase's mutations."""
        chosen = {"batch_size": 64, "num_chains": 64, "learning_rate": 0.025}
        return chosen | {"weight_decay": float(f"{7 / num_rows:.3g}")}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        return {x: np.array(getattr(self, x)[...]) for x in _ARRAYS} | self.columns.roles()

    @classmethod
    def from_arrays(cls, **arguments: Any) -> Self:
        """The inverse of `to_arrays`."""
        if not arguments.keys() >= {*_ARRAYS}:
            raise InputError(f"from_arrays takes {', '.join(_ARRAYS)}.")
        arrays = {name: arguments.pop(name) for name in _ARRAYS}
        shape = checks.parameter("weights", arrays["weights"], (None,) * 3).shape
        model = cls._unfilled(*shape, **arguments)
        model._assign(arrays)
        if not (model.frequencies[...] > 0).all():
            raise InputError("frequencies must all be above zero.")
        return model


def _likeness(alphabet: str | None, num_states: int) -> np.ndarray:
    """A, for which AAᵀ is mostly BLOSUM62 (Henikoff and Henikoff 1992), centred. The letters of
    any other alphabet are unrelated."""
    covariance = np.eye(num_states)
    if alphabet and set(_AMINO_ACIDS) <= set(alphabet):
        from Bio.Align import substitution_matrices

        blosum, centring = substitution_matrices.load("BLOSUM62"), np.eye(20) - 1 / 20
        scores = centring @ [[blosum[a][b] for b in _AMINO_ACIDS] for a in _AMINO_ACIDS] @ centring
        places = [alphabet.index(letter) for letter in _AMINO_ACIDS]
        covariance[np.ix_(places, places)] = scores / scores.diagonal().mean()
    variances, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt((1 - _APART) * np.maximum(variances, 0) + _APART) @ vectors.T


@ProteinRBM.recipe("num_hidden", units="categorical", grouped=False)
def _recipe(n: int, config: Config, *, units: Any, **options: Any) -> ProteinRBM:
    sizes = n, num_states_of(n, units, "rbm"), config.get("num_hidden", 128)
    return ProteinRBM(*sizes, alphabet=config.alphabet(), **options)
