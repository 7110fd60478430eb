"""Maximum-entropy models of neurons (Schneidman, Berry, Segev and Bialek 2006; Tkačik, Marre,
Amodei, Schneidman, Bialek and Berry 2014).

A model with triplets or V(K) learns in centred coordinates. Its terms are products of
y = (0/1 state) − rates, so that a step in one order leaves the lower ones much as they were
(Melchior, Fischer and Wiskott 2016). V is learned as

    V(K) = rises[0] + … + rises[K − 1] − (pairs and triplets, at the mean state with K on).

So the couplings cannot raise a number of active units that the data never reach, and when chains
stray above the data's largest K, every larger K falls too.

The arrays that a user gives and gets are in float64, in which a change of coordinates and its
inverse give back the same float32.
"""

import math
import re
from pathlib import Path
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import checks, lazy
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, Units
from boltz.core.errors import InputError
from boltz.core.graph import Graph
from boltz.core.protocols import Parameters
from boltz.core.space import backend
from boltz.core.structures import Dense, Sparse, Structure, product
from boltz.core.terms import HigherOrder, Terms, Triplets, converted, gauged
from boltz.core.units import OFF
from boltz.core.weights import of_rows
from boltz.models import Config, links, written
from boltz.models.base import Machine, check_room, dot
from boltz.models.machine import BoltzmannMachine

_LEARNED = ("bias", "couplings", "triplet_weights", "rises")  # in the order of `Terms`
_PRIOR = 2.0  # the standard deviation of a coupling between bits

_ROUNDING = 1e-11  # what a change of variable and its inverse leave of a zero


class MaxEnt(Machine, family="maxent"):
    """A maximum-entropy model, which matches the data's rates and any further statistics chosen.

        G(x) = bᵀx + xᵀWx/2 + Σₜ Tₜxᵢxⱼxₖ + V(K),    where K counts the units that are on

    With `synchrony` or `triplets` the attributes are in centred coordinates, so read the terms of G
    from `to_arrays`. Such a model has no native kernel, and takes no L1 penalty, range or mask.

    A fit is judged by its constraints, so by default `fit` keeps the last model, and the prior is
    faint: a coupling between bits has a standard deviation of 2. That alone sets the coupling of a
    pair that is never on together. `batch_size` and `num_chains` are 256, or 1,024 from 16,000
    rows.

    Args:
        num_visible: How many units there are. None is hidden.
        pairs: Whether it matches each pair's coincidences. With none of these three, the units are
            independent.
        synchrony: Whether it matches the distribution of K. With `pairs`, that is the K-pairwise
            model.
        triplets: Those whose coincidences it matches: [triplets, 3], counted from 0. They need
            `pairs`. See `choose_triplets`.
        units: "binary" or "spin", for all of them.
        rngs: Not used: every parameter starts at zero.
        **roles: Any `label` column, and `inputs` that are always given. See `Roles`.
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
        if triplets is not None and not np.iterable(triplets):
            raise InputError(
                f"triplets is {triplets!r}, but must list three units in each row. To choose some "
                "from data, pass boltz.MaxEnt.choose_triplets(rows, count)."
            )
        members = links.checked("triplets", [] if triplets is None else triplets, n)
        self._triplets = Triplets(members)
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
        return _most_active(rows, count, weights, counts)

    def goodness(self, states: Any) -> jax.Array:
        x = self.as_units(states)
        if not self._centred:
            pairs = dot(product(x, jnp.triu(self.couplings[...], 1)), x) if self.pairs else 0
            return dot(self.bias[...], x) + pairs
        terms = self._terms(jnp.asarray)
        potential = terms.potential[(x > 0).sum(-1)] if self.synchrony else 0
        return dot(terms.bias, x) + self._triplets.interaction(terms, x) + potential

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
        return _literal(terms, self._triplets, self._off, rates, means)

    def _set_rates(self, rates: np.ndarray) -> None:
        self.rates = nnx.Variable(jnp.asarray(np.clip(rates, 1e-6, 1 - 1e-6), jnp.float32))
        if self.synchrony:
            means = _mean_states(_on_host(self.rates[...]))
            self.means = nnx.Variable(jnp.asarray(means, jnp.float32))

    def _set_terms(self, terms: Terms, rates: np.ndarray | None) -> None:
        if self._centred:
            self._set_rates(special.expit((1 - self._off) * terms.bias) if rates is None else rates)
            means = _on_host(self.means[...]) if self.synchrony else None
            terms = _centred(terms, self._triplets, self._off, _on_host(self.rates[...]), means)
        terms = terms._replace(weights=np.triu(terms.weights, 1) if self.pairs else None)
        for name, value in zip(_LEARNED, terms, strict=True):
            if value is not None:
                getattr(self, name)[...] = jnp.asarray(value, jnp.float32)

    def parameters_of(self, structure: Dense | Sparse) -> Parameters:
        """The inverse of `structure`, for independent and pairwise models."""
        couplings = {"couplings": jnp.triu(structure.weights, 1)} if self.pairs else {}
        return {"bias": structure.bias, **couplings}

    def particulars(self) -> dict[str, Any]:
        count, digest = len(self.triplets), written.digest(self.triplets.tolist())
        triplets = f"{count} with the digest {digest}" if count else None
        return {"pairs": self.pairs, "synchrony": self.synchrony, "triplets": triplets}

    def _has_first_weights(self) -> bool:
        arrays = self.to_arrays()
        terms = [arrays[x] for x in ("weights", "triplet_weights", "potential") if x in arrays]
        return not any(map(np.any, terms)) if terms else self.is_untrained()

    def _is_untrained(self) -> bool:
        return not any(np.any(x) for x in jax.tree.leaves(nnx.state(self, nnx.Param)))

    def is_unstarted(self) -> bool:
        if not self._centred:
            return not np.any(self.bias[...])
        return bool(np.abs(self._terms(_on_host).bias).max() < 1e-6)  # what rounding leaves of 0

    def start(self, _: Coding, fields: np.ndarray) -> None:
        if self._centred:
            self._set_terms(self._terms(_on_host)._replace(bias=_on_host(fields)), None)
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
            triplets: The units of each: [triplets, 3].
            triplet_weights: T: [triplets].
            units: "binary" or "spin", which is also the convention of the arrays.
            rates: The chances of being on about which learning is centred. They leave G as it is.
        """
        n = len(checks.parameter("bias", bias, (None,)))
        if (triplets is None) != (triplet_weights is None):
            raise InputError("triplets and triplet_weights go together. Give both or neither.")
        pairs, synchrony = weights is not None, potential is not None
        model = cls(n, pairs=pairs, synchrony=synchrony, triplets=triplets, units=units, **roles)
        given = Terms(bias, weights, triplet_weights, potential)
        model._set_terms(_checked_terms(given, model.triplets, units), _optional("rates", rates, n))
        return model

    def to_arrays(self, *, convention: str | None = None) -> dict[str, Any]:
        """The arguments of `from_arrays`.

        With `convention`, "binary" or "spin", they give the same distribution over such units, in
        the gauge V(0) = V(1) = V(2) = 0. Those are the ones to compare or publish.
        """
        coupled = self.pairs or self.synchrony
        terms = self._terms(_on_host) if coupled else Terms(_on_host(self.bias[...]), None)
        if convention is not None:
            written.require_family_form(self, "its couplings")
            terms = _in_convention(convention, terms, self._triplets, self.columns.off, self.pairs)
        arrays = {
            **terms._replace(weights=terms.weights if self.pairs else None)._asdict(),
            "triplets": self.triplets.copy() if len(self.triplets) else None,
            "rates": np.array(self.rates[...]) if self._centred else None,
        }
        arrays = {name: array for name, array in arrays.items() if array is not None}
        return {**arrays, "units": convention or self.units, **self.columns.roles()}


@MaxEnt.recipe("pairs", "synchrony", "triplets", units="two-valued", grouped=False)
def _recipe(n: int, config: Config, **options: Any) -> MaxEnt:
    pairs, synchrony = config.get("pairs", True), config.get("synchrony", False)
    triplets = _triplets_in(config, n) if "triplets" in config else None
    return MaxEnt(n, pairs=pairs, synchrony=synchrony, triplets=triplets, **options)


def _triplets_in(config: Config, n: int) -> Any:
    """A number to choose from the training rows, a file, or a list such as 0+1+2,3+4+5."""
    value = config.get("triplets")
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value):
        value = int(value)
    if isinstance(value, int | float | np.number):
        count = checks.whole("model.triplets", value, 0)
        rows, weights = config.training_rows()
        return _most_active(rows, count, weights)
    if isinstance(value, str) and re.fullmatch(r"[0-9]+([,-][0-9]+)+", value):
        raise InputError(f"model.triplets is {value}. Join three columns with +, as in 0+1+2.")
    if isinstance(value, str | Path) and ("+" not in str(value) or Path(value).suffix):
        return links.read("triplets", config, n)
    found = config.sets("triplets")
    for units in found:
        if len(units) != 3:
            raise InputError(f"model.triplets holds {units}. Give three columns each, as in 0+1+2.")
    return found


def _mean_states(rates: np.ndarray) -> np.ndarray:
    """The mean y of independent units under a common field that turns on K = 0, 1, … n of them on
    average: [units] -> [units + 1, units]."""
    odds, count = special.logit(rates), np.arange(len(rates) + 1)[:, None]
    field = np.zeros(count.shape)
    for step in 32 * 0.5 ** np.arange(40):
        field -= step * np.sign(special.expit(odds + field).sum(1, keepdims=True) - count)
    return special.expit(odds + field) - rates


def _literal(held: Terms, triplets: Triplets, off: float, rates: Any, means: Any) -> Terms:
    """The terms in the units' own values. `held.potential` holds the rises: [units]."""
    xp, scale = backend(held.bias), np.full(len(rates), 1 / (1 - off), np.float32)
    if held.potential is not None:
        potential = xp.pad(held.potential.cumsum(), (1, 0)) - triplets.interaction(held, means)
        held = held._replace(potential=potential - potential[0])
    return triplets.substituted(held, -off * scale - rates, scale)


def _centred(terms: Terms, triplets: Triplets, off: float, rates: Any, means: Any) -> Terms:
    """The inverse of `_literal`, in float64 on the host."""
    terms = triplets.substituted(terms, off + (1 - off) * rates, np.full(len(rates), 1 - off))
    # V is taken about the couplings as they will be held.
    terms = Terms._make(map(_rounded, terms))._replace(potential=terms.potential)
    if terms.potential is None:
        return terms
    rises = np.diff(terms.potential + triplets.interaction(terms, means))
    return terms._replace(potential=_rounded(rises))


def _rounded(array: np.ndarray | None) -> np.ndarray | None:
    if array is None:
        return None
    return np.where(np.abs(array) < _ROUNDING, 0, array).astype(np.float32).astype(np.float64)


def _checked_terms(given: Terms, triplets: np.ndarray, units: Units) -> Terms:
    """Half of W's diagonal joins the bias. Beside a potential, no W is a W of zeros."""
    bias, weights = _on_host(given.bias), given.weights
    n = len(bias)
    if weights is not None:
        checks.parameter("weights", weights, (n, n))
        BoltzmannMachine.from_arrays(weights=weights, bias=bias, units=units)  # for its checks
        weights = _on_host(weights)
        bias, weights = bias + np.diag(weights) / 2, np.triu(weights, 1) + np.triu(weights, 1).T
    elif given.potential is not None:
        weights = np.zeros((n, n))
    return Terms(
        bias,
        weights,
        _optional("triplet_weights", given.triplet_weights, len(triplets)),
        _optional("potential", given.potential, n + 1),
    )


def _in_convention(
    convention: str, terms: Terms, triplets: Triplets, off: np.ndarray, pairs: bool
) -> Terms:
    """The same distribution over "binary" or "spin" units, from units that are `off` or 1.

    The gauge is fixed for bits, and so is the same in both conventions.
    """
    checks.one_of("convention", convention, tuple(OFF))
    if terms.weights is None:  # independent units, which may be too many for a matrix
        return terms._replace(bias=terms.bias * (1 - off) / (1 - OFF[convention]))
    bits = gauged(converted(terms, triplets, off, 0), pairs=pairs)
    return converted(bits, triplets, 0 * off, OFF[convention])


def _on_host(array: Any) -> np.ndarray:
    return np.array(array, np.float64)


def _optional(name: str, value: Any, size: int) -> np.ndarray | None:
    """A checked vector, or None if it is absent or empty."""
    if value is None or not len(checks.parameter(name, value, (size,))):
        return None
    return _on_host(value)


def _most_active(rows: Any, count: int, weights: Any = None, counts: Any = None) -> np.ndarray:
    """The `count` triplets whose units are most often on together, the commonest first."""
    from scipy import sparse  # slow to import

    rows, count = checks.table("rows", rows), checks.whole("The number of triplets", count, 0)
    if rows.ndim != 2 or not len(rows):
        raise InputError(f"rows has the shape {list(rows.shape)}, but must be [rows, units].")
    n = rows.shape[1]
    if count > math.comb(n, 3):
        raise InputError(
            f"{count:,} triplets were asked for, but {n} units have only {math.comb(n, 3):,}. "
            "Ask for fewer: in a config, that is model.triplets."
        )
    weights = of_rows(weights, counts, len(rows))
    weights = np.ones(len(rows)) if weights is None else weights.astype(np.float32).astype(float)
    on = sparse.vstack([sparse.csr_array(rows[span] > 0) for span in lazy.spans(rows)], "csr")
    by_unit, best, totals = on.tocsc(), np.empty((0, 3), np.int32), np.empty(0)
    for i in range(n - 2):
        active = by_unit.indices[by_unit.indptr[i] : by_unit.indptr[i + 1]]
        later, (j, k) = on[active][:, i + 1 :], np.triu_indices(n - i - 1, 1)
        together = (later.T @ later.multiply(weights[active, None])).toarray()[j, k]
        best = np.vstack([best, np.column_stack([0 * j, j + 1, k + 1]) + i])
        totals = np.append(totals, together)
        kept = np.argsort(-totals, kind="stable")[:count]
        best, totals = best[kept], totals[kept]
    return best.astype(np.int32)
