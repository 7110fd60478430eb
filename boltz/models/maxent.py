"""Maximum-entropy models of neurons (Schneidman, Berry, Segev and Bialek 2006; Tkačik, Marre,
Amodei, Schneidman, Bialek and Berry 2014)."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import checks
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, Units
from boltz.core.errors import InputError
from boltz.core.graph import Graph
from boltz.core.protocols import Parameters
from boltz.core.space import backend
from boltz.core.structures import Dense, Sparse, Structure
from boltz.core.terms import HigherOrder, Terms, Triplets
from boltz.core.units import OFF
from boltz.models import centred, written
from boltz.models.base import Machine, check_room
from boltz.models.maxent_arrays import checked_terms, in_convention, on_host, optional
from boltz.models.triplets import checked_triplets, most_active

_LEARNED = ("bias", "couplings", "triplet_weights", "rises")  # in the order of `Terms`
_PRIOR = 2.0  # the standard deviation of a coupling between bits


class MaxEnt(Machine):
    """G(x) = bᵀx + xᵀWx/2 + Σₜ Tₜxᵢxⱼxₖ + V(K), where K counts the units that are on.

    Fitted, it is the distribution of most entropy that has the data's rates, and:

    Args:
        pairs: Each pair's coincidences. Without any of the three, the units are independent.
        synchrony: The distribution of K. With `pairs`, that is the K-pairwise model.
        triplets: The coincidences of these: [triplets, 3], counted from 0. See `choose_triplets`.
        units: "binary" or "spin".
        rngs: Not used: every parameter starts at zero.

    With `synchrony` or `triplets` the attributes are in the coordinates of `models.centred`, so
    read the arrays of G from `to_arrays`.
    """

    def __init__(
        self,
        num_visible: int,
        *,
        pairs: bool = True,
        synchrony: bool = False,
        triplets: Any = None,
        units: Units = "binary",
        rngs: nnx.Rngs | None = None,
        **roles: Unpack[Roles],
    ) -> None:
        self.columns = Columns.of(num_visible, 0, units, None, **roles)
        if self.units not in OFF or self.groups:
            raise InputError(
                "A MaxEnt model's units are all binary or all spin, and in no group. Turn spike "
                "counts into bits with binarize=0, or use a BoltzmannMachine or a Potts model."
            )
        for name, value in (("pairs", pairs), ("synchrony", synchrony)):
            if not isinstance(value, bool | np.bool_ | int) or value not in (True, False):
                raise InputError(f"{name} is {value!r}, but must be True or False.")
        n, self.pairs, self.synchrony = self.num_visible, bool(pairs), bool(synchrony)
        self._triplets = Triplets(checked_triplets(triplets, n))
        if len(self.triplets) and not pairs:
            raise InputError(
                "triplets need pairs. Without them, 0/1 and ±1 would give different models."
            )
        self._off = float(self.columns.off[0])
        self._centred = self.synchrony or len(self.triplets) > 0
        self.bias = nnx.Param(jnp.zeros(n, jnp.float32))
        if pairs or synchrony:
            check_room(n, n)
        else:
            self._graph = Graph(np.empty((0, 2), np.int32), n)
        if pairs:
            self.couplings = nnx.Param(jnp.zeros((n, n), jnp.float32))
        if len(self.triplets):
            self.triplet_weights = nnx.Param(jnp.zeros(len(self.triplets), jnp.float32))
        if synchrony:
            self.rises = nnx.Param(jnp.zeros(n, jnp.float32))
        if self._centred:
            self._set_rates(np.full(n, 0.5))

    @property
    def triplets(self) -> np.ndarray:
        return self._triplets.members

    @staticmethod
    def choose_triplets(
        rows: Any, count: int, *, weights: Any = None, counts: Any = None
    ) -> np.ndarray:
        """The `count` triplets that are most often on together in `rows`: [count, 3]."""
        return most_active(rows, count, weights, counts)

    def structure(self) -> Structure:
        space = self.columns.space
        if self._centred:
            return HigherOrder.of(self._terms(jnp.asarray), self._triplets, space)
        if self.pairs:
            return Dense(self._terms(jnp.asarray).weights, self.bias[...], space)
        return Sparse(jnp.zeros(0, jnp.float32), self.bias[...], self._graph.wiring, space, False)

    def _terms(self, array: Any) -> Terms:
        """The arrays of G, computed from `array` of each attribute."""
        bias = array(self.bias[...])
        couplings, *rest, rates, means = (
            array(getattr(self, name)[...]) if hasattr(self, name) else None
            for name in (*_LEARNED[1:], "rates", "means")
        )
        xp = backend(bias)
        upper = xp.triu(couplings, 1) if self.pairs else xp.diag(0 * bias)
        terms = Terms(bias, upper + upper.T, *rest)
        if not self._centred:
            return terms
        return centred.literal(terms, self._triplets, self._off, rates, means)

    def _set_rates(self, rates: np.ndarray) -> None:
        self.rates = nnx.Variable(jnp.asarray(np.clip(rates, 1e-6, 1 - 1e-6), jnp.float32))
        if self.synchrony:
            means = centred.mean_states(on_host(self.rates[...]))
            self.means = nnx.Variable(jnp.asarray(means, jnp.float32))

    def _set_terms(self, terms: Terms, rates: np.ndarray | None) -> None:
        if self._centred:
            self._set_rates(special.expit((1 - self._off) * terms.bias) if rates is None else rates)
            means = on_host(self.means[...]) if self.synchrony else None
            terms = centred.held(terms, self._triplets, self._off, on_host(self.rates[...]), means)
        terms = terms._replace(weights=np.triu(terms.weights, 1) if self.pairs else None)
        for name, value in zip(_LEARNED, terms, strict=True):
            if value is not None:
                getattr(self, name)[...] = jnp.asarray(value, jnp.float32)

    def parameters_of(self, structure: Dense | Sparse) -> Parameters:
        """The inverse of `structure`, for independent and pairwise models."""
        couplings = {"couplings": jnp.triu(structure.weights, 1)} if self.pairs else {}
        return {"bias": structure.bias, **couplings}

    def check(self) -> None:
        """Any finite parameters give a distribution."""

    def check_as_it_learns(self, rows: np.ndarray, *, everywhere: bool) -> None:
        """Likewise, since no code of the user's computes G."""

    def is_untrained(self) -> bool:
        return not any(np.any(x) for x in jax.tree.leaves(nnx.state(self, nnx.Param)))

    def is_unstarted(self) -> bool:
        if not self._centred:
            return not np.any(self.bias[...])
        return bool(np.abs(self._terms(on_host).bias).max() < 1e-6)  # what rounding leaves of 0

    def start(self, _: Coding, fields: np.ndarray) -> None:
        if self._centred:
            self._set_terms(self._terms(on_host)._replace(bias=on_host(fields)), None)
        else:
            self.bias[...] = jnp.asarray(fields, jnp.float32)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """A fit is judged by its constraints, so the prior is faint and there is no early stop."""
        n, scale = self.num_visible, (1 - self._off) ** 2
        rate = min(0.05, (0.15 if self._centred else 0.4) / n**0.5)
        # The noise of the steps must fall below that of the data, even for the rarest coincidence.
        batch = 1024 if num_rows >= 16_000 else 256
        return {
            "batch_size": batch,
            "num_chains": batch,
            "dream_sweeps": min(max(128 // n, 2), 8) if self.pairs or self.synchrony else 1,
            "learning_rate": rate if self._centred else rate / scale,
            "weight_decay": float(f"{scale**2 / _PRIOR**2 / num_rows:.3g}"),
            "keep": "last",
            "validations": 1,
        }

    @classmethod
    def from_arrays(
        cls,
        *,
        bias: Any,
        weights: Any = None,
        potential: Any = None,
        triplets: Any = None,
        triplet_weights: Any = None,
        units: Units = "binary",
        rates: Any = None,
        **roles: Unpack[Roles],
    ) -> Self:
        """The model with these terms, and no others.

        Args:
            bias: b: [units].
            weights: W, symmetric: [units, units], as `BoltzmannMachine.from_arrays` takes it.
            potential: V for K = 0, 1, …: [units + 1]. It is taken relative to V(0).
            triplets, triplet_weights: [triplets, 3], and T: [triplets].
            units: "binary" or "spin", which is also the convention of the arrays.
            rates: The chances of being on about which learning is centred. They leave G as it is.
        """
        n = len(checks.parameter("bias", bias, (None,)))
        if (triplets is None) != (triplet_weights is None):
            raise InputError("triplets and triplet_weights go together. Give both or neither.")
        pairs, synchrony = weights is not None, potential is not None
        model = cls(n, pairs=pairs, synchrony=synchrony, triplets=triplets, units=units, **roles)
        given = Terms(bias, weights, triplet_weights, potential)
        model._set_terms(checked_terms(given, model.triplets, units), optional("rates", rates, n))
        return model

    def to_arrays(self, *, convention: str | None = None) -> dict[str, Any]:
        """The arguments of `from_arrays`.

        With `convention`, "binary" or "spin", they give the same distribution over such units, in
        the gauge V(0) = V(1) = V(2) = 0. Those are the ones to compare or publish.
        """
        coupled = self.pairs or self.synchrony
        terms = self._terms(on_host) if coupled else Terms(on_host(self.bias[...]), None)
        if convention is not None:
            written.require_family_form(self, "its couplings")
            terms = in_convention(convention, terms, self._triplets, self.columns.off, self.pairs)
        arrays = {
            **terms._replace(weights=terms.weights if self.pairs else None)._asdict(),
            "triplets": self.triplets.copy() if len(self.triplets) else None,
            "rates": np.array(self.rates[...]) if self._centred else None,
        }
        arrays = {name: array for name, array in arrays.items() if array is not None}
        return {**arrays, "units": convention or self.units, **self.columns.roles()}
