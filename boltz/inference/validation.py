"""What a validation measures of one model, at a cost in proportion to its effort.

Persistent chains that cannot cross between modes keep their shares of them, whatever the model's
own become. The rule then learns each mode well, but is blind to their weights, which drift by many
nats. Weighted fresh dreams show that lag along the data's leading directions, and a change of the
biases along those takes it back: rebalancing.

Adding a · u(x) to G changes the mean log-likelihood by a · E_day[u] − log E_dream[exp a · u], to
first order in the hidden units' response. That is concave in a, and weighted dreams give it.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import optimize, special

from boltz.core import lazy
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.path import FromBase, Path
from boltz.core.structures import Structure
from boltz.core.weights import shares_of
from boltz.inference import adaptive, annealing, exact, likelihood, mixing, overdispersed, rejection
from boltz.inference import effort as efforts
from boltz.inference.annealing import Annealed
from boltz.inference.effort import Meter
from boltz.samplers import clamped

NUM_CHAINS = 128  # on a CPU
TOLERANCE = 0.1

_BLOCK_SECONDS = 0.3  # a slower call has fewer chains
_LEAST_CHAINS, _LEAST_SWEEPS = 16, 256  # runs shorter than this have fewer chains, if they are slow
_MOST_BYTES = 2**27  # of dreams
_DIRECTIONS = 8
_AXES_ROWS = 1024
_RIDGE = 1e-3  # keeps the change of biases finite where no dream lies beyond the day's mean
_LEAST_SECONDS = 2.0  # the most that a validation takes beyond its share
_LEAST_EFFECTIVE = 24
_BEYOND_CHANCE = special.chdtri(_DIRECTIONS, 1e-3)

Weighted = tuple[np.ndarray, np.ndarray | None]  # rows, and their weights


class Population(NamedTuple):
    """Weighted fresh dreams."""

    states: np.ndarray  # [chains, units]
    log_weights: np.ndarray  # [chains]; the mean weight is Z
    detail: str = ""

    @property
    def result(self) -> annealing.LogMean:
        return annealing.log_mean(self.log_weights[None])

    def tilted(self, bias: np.ndarray) -> "Population":
        """The same chains, for the model with `bias` added."""
        return self._replace(log_weights=self.log_weights + self.states @ np.float32(bias))

    def estimate(self, shift: float) -> Estimate:
        _, *ends, effective, collapsed = self.result
        detail = f"log Z by annealing {self.detail}, {len(self.states)} chains"
        value, lower, upper = (x + shift for x in ends)
        detail += f" ({effective:.0f} effective)"
        return Estimate(value, lower, upper, "anneal", False, collapsed, detail)


class Validated(NamedTuple):
    model: Any  # rebalanced, if the record says so
    estimate: Estimate
    dreams: Population | None  # fresh ones, if there was need of them
    record: dict[str, Any]


def validate(
    model: Any,
    key: jax.Array,
    valid: Weighted,
    typical: np.ndarray,
    effort: int,
    *,
    chains: np.ndarray | None = None,
    day_sweeps: int | None = None,
    rebalance: bool = False,
    wanted: int = 0,
) -> Validated:
    """The mean log-likelihood of the `valid` rows. Whatever is annealed is so only forward.

    Args:
        typical: Training rows in a random order.
        effort: In updates.
        chains: Training's own, as units.
        day_sweeps: If given, the lag is measured too, as it must be where the chains are slow.
        rebalance: Whether to mend a lag that is clear; with `wanted`, any that is worth it.
        wanted: How many effective dreams the lag should rest on.
    """
    keys, structure, coding = jax.random.split(key, 3), model.structure(), model.coding()
    model.check_normalisable()
    anneals, dreams, day, record = _anneals(model, structure, effort), None, None, dict[str, Any]()
    if anneals and rejection.serves(structure):
        log_z = rejection.log_partition(model, keys[1], Meter(effort), TOLERANCE)
        if log_z.collapsed:  # annealing could take longer than the training, and the bound is safe
            log_z = dataclasses.replace(log_z, value=log_z.upper, collapsed=False)
        estimate = likelihood.normalise(_score(model, structure, keys[2], *valid, effort), log_z)
        return Validated(model, dataclasses.replace(estimate, per_row=None), None, record)
    if anneals or day_sweeps is not None:
        meter, rows = Meter(effort), Rows(coding, typical)
        quick, shape = efforts.quickened(structure, key, meter), _batches(structure, effort)
        likelihood.check_memory(structure, NUM_CHAINS)
        measurable = np.prod(shape) >= NUM_CHAINS and quick.space.size <= overdispersed.MOST_MIXED
        if day_sweeps is not None and measurable:
            day = Day.of(quick, keys[0], rows[:], day_sweeps)
        dreams = _fresh(quick, keys[1], rows, chains, day, shape, wanted, meter)
    if dreams and day and (lag := day.lag(dreams)).effective >= _LEAST_EFFECTIVE:
        record |= {"lag": lag.nats, "behind": lag.clear}
        if rebalance and structure.pairwise and (lag.worth_mending if wanted else lag.clear):
            structure = dataclasses.replace(structure, bias=structure.bias + np.float32(lag.bias))
            nnx.update(model := nnx.clone(model), model.parameters_of(structure))
            dreams, record["rebalanced"] = dreams.tilted(lag.bias), True

    estimate = _score(model, structure, keys[2], *valid, effort)
    if dreams and anneals:
        estimate = likelihood.normalise(estimate, dreams.estimate(coding.log_volume()))
    elif not likelihood.scores_are_normalised(model, structure):
        estimate = likelihood.normalise(estimate, exact.log_partition(structure, coding))
    return Validated(model, dataclasses.replace(estimate, per_row=None), dreams, record)


def needs_dreams(model: Any, effort: int) -> bool:
    """Whether its log Z does."""
    return _anneals(model, model.structure(), effort)


def _anneals(model: Any, structure: Structure, effort: int) -> bool:
    """For a caller that has the structure, which can be as large as the weights to build again."""
    return not model.columns.inputs and not exact.is_cheap(structure, effort)


def least_effort(structure: Structure) -> int:
    """A few hundred sweeps, or a small enumeration, unless that would take too long."""
    least = max(512 * NUM_CHAINS * efforts.scale(structure).training * structure.space.size, 2**24)
    return min(least, efforts.updates_in(_LEAST_SECONDS, structure))


def score(
    model: Any, key: jax.Array, rows: np.ndarray, weights: np.ndarray | None, effort: int
) -> Estimate:
    """The mean log-probability of `rows`, plus log Z. With inputs, it has no such constant."""
    return _score(model, model.structure(), key, rows, weights, effort)


def _score(
    model: Any, structure: Structure, key: jax.Array, rows: Any, weights: Any, effort: int
) -> Estimate:
    """Where each row needs a sum of its own, a fixed subset of them serves."""
    space, most = structure.space, len(rows)
    if not structure.normalised and (model.columns.inputs or lazy.has_gaps(rows)):
        most = int(np.clip(2**16 // space.size, 128, 1024))
    elif exact.log2_enumerated(structure, np.arange(space.size) >= space.num_visible):
        most = max(256, 2**17 // space.num_hidden)
    chosen = efforts.evenly_spaced(len(rows), most)
    rows = lazy.picked(rows, chosen)
    shares = None if weights is None else shares_of(weights[chosen])
    options: dict[str, Any] = {"tolerance": TOLERANCE, "rough": True}
    return likelihood.scores(model, structure, key, rows, shares, effort, effort, **options)


def autocorrelation(before: np.ndarray, after: np.ndarray, day: np.ndarray) -> float:
    """The largest correlation of the chains across one step, along their own leading directions.

    It is taken about the day's mean, so chains that have all left the data count as slow too.
    """
    before, after = (states[:_AXES_ROWS] - day.mean(0) for states in (before, after))
    axes = mixing.leading_axes(np.concatenate([before, -before]))
    before, after = before @ axes, after @ axes
    scale = np.sqrt(np.square(before).sum(0) * np.square(after).sum(0))
    return float(((before * after).sum(0) / np.maximum(scale, 1e-9)).max())


class Lag(NamedTuple):
    nats: float  # that the model loses on each row
    bias: np.ndarray  # that gains them back
    effective: float  # chains, on which that rests

    @property
    def clear(self) -> bool:
        """With no lag, twice the gain times the sample size is χ² in as many directions."""
        return bool(2 * self.nats * self.effective > _BEYOND_CHANCE)

    @property
    def worth_mending(self) -> bool:
        """Whether the lag is likely to cost more than the noise in `bias` would."""
        return self.nats * self.effective > _DIRECTIONS


class Day(NamedTuple):
    target: np.ndarray  # [units]: the mean state
    axes: np.ndarray  # [units, directions], scaled so that the spread along each is one

    @classmethod
    def of(cls, structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int) -> "Day":
        """`rows` are visible units, in a random order."""
        found, most = [], efforts.chains_at_a_time(structure)
        for chunk in efforts.equal_chunks(len(rows), most):
            some, chunk_key = jnp.float32(rows[chunk]), jax.random.fold_in(key, chunk[0])
            found.append(_day(structure, chunk_key, some, num_sweeps))
        means, draws = (np.concatenate(part)[: len(rows)] for part in zip(*found, strict=True))
        axes = mixing.leading_axes(means[:_AXES_ROWS], _DIRECTIONS)
        return cls(means.mean(0, dtype=np.float64), axes / np.maximum((draws @ axes).std(0), 0.1))

    def lag(self, dreams: Population) -> Lag:
        """The best change of biases makes the dreams' mean along each axis that of the day."""
        u = dreams.states @ np.float32(self.axes) - self.target @ self.axes
        log_shares = special.log_softmax(dreams.log_weights)

        def loss(a: np.ndarray) -> tuple[float, np.ndarray]:
            tilted = log_shares + u @ a
            value = special.logsumexp(tilted) + _RIDGE * a @ a / 2
            return value, special.softmax(tilted) @ u + _RIDGE * a

        a = optimize.minimize(loss, np.zeros(_DIRECTIONS), jac=True, method="BFGS").x
        nats, bias = -float(special.logsumexp(log_shares + u @ a)), self.axes @ a
        return Lag(nats, bias, dreams.tilted(bias).result.effective_chains)


@functools.partial(jax.jit, static_argnums=3)
def _day(structure: Structure, key: jax.Array, rows: jax.Array, num_sweeps: int) -> tuple:
    states = clamped.fill(structure, key, rows, num_sweeps)
    return structure.with_hidden_means(states), states


def _batches(structure: Structure, effort: int) -> tuple[int, int]:
    """The chains in a call, and the calls in a run. Only the second depends on the effort, so that
    another effort compiles nothing."""
    # As many more as dream in training, so that both take as many sweeps as on a CPU.
    whole = batch = NUM_CHAINS * efforts.scale(structure).training
    size = structure.space.size
    most = efforts.updates_in(_BLOCK_SECONDS, structure) // (annealing.BLOCK * size)
    while batch > max(_LEAST_CHAINS, most):
        batch //= 2
    return batch, int(np.clip(effort // (_LEAST_SWEEPS * batch * size), 1, whole // batch))


@dataclasses.dataclass(frozen=True)
class _Rebalanced(adaptive.Free):
    """Its weights are to be even once the lag is mended. The model's own may be far from that, and
    a mixture that followed them would starve the modes that the lag is measured in."""

    day: Day | None = None

    def log_weights(self, run: Annealed) -> np.ndarray:
        if self.day is None:
            return run.log_weights[None]
        bias = self.day.lag(dreams := Population(run.states, run.log_weights)).bias
        return dreams.tilted(bias).log_weights[None] - self.day.target @ bias


def _fresh(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    chains: np.ndarray | None,
    day: Day | None,
    shape: tuple[int, int],
    wanted: int,
    meter: Meter,
) -> Population:
    """From the base, or else from independent units like the `rows`. Only if that does not serve
    are modes searched for."""
    space, (search_key, key) = structure.space, jax.random.split(key)

    def route(name: str, path: Path) -> adaptive.Route:
        return _Rebalanced(name, path, *shape, day=day)

    def others(_: Any = None) -> list[adaptive.Route]:
        if space.size > overdispersed.MOST_MIXED:
            return []
        count = shape[0] * (4 if wanted else 1)
        modes = overdispersed.search(
            structure, search_key, count, meter, rows=rows, chains=chains, share=1 / 3
        )
        return [route(adaptive.MIXTURE, Path(structure, modes.mixture(space)))]

    if structure.anchored:
        routes = [route(adaptive.BASE, FromBase.of(structure))]
    else:
        means = overdispersed.conditional_means(structure, rows)
        routes = [route(adaptive.MATCHED, Path(structure, overdispersed.matched(space, means)))]
    if day is not None:  # slow chains are a sign of modes, so even weights in one show nothing
        routes += others()
    best = adaptive.anneal(
        routes,
        key,
        meter,
        tolerance=TOLERANCE,
        others=others if day is None else None,
        most_chains=_MOST_BYTES // (4 * space.size) if wanted else 0,
        wanted=wanted,
    )
    return Population(best.run.states, best.run.log_weights, best.route.name)
