"""log Σ exp G over the hidden units and the unknown entries of each row.

Where that is annealed it is too low on average, and so understates a likelihood.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import independent
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.path import Base, Path
from boltz.core.structures import Structure, in_float64
from boltz.inference import adaptive, annealing, exact, overdispersed
from boltz.inference import effort as efforts
from boltz.inference.annealing import Annealed
from boltz.inference.effort import Meter
from boltz.inference.mover import Mover

TOLERANCE = 0.05  # annealing stops once the interval reaches no further than this, in nats


def log_marginal(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    meter: Meter,
    *,
    shares: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
    rough: bool = False,
    mover: Mover | None = None,
) -> Estimate:
    """The unnormalised log-probability of each of `rows`, exactly if that is cheap.

    `shares` weighs the rows in their mean. They sum to one. A `rough` estimate is annealed only
    forward, and a large machine's exact sums are then in float32.
    """
    shares = np.full(len(rows), 1 / len(rows)) if shares is None else shares
    per_row = np.zeros(len(rows))
    left = exact.solve_cheap(exact.log_sum, structure, rows, meter.left, per_row.__setitem__, rough)
    per_row += rows.log_factors()
    if not len(left):
        summed = "hidden units" if structure.space.num_hidden else "any unknown entries"
        return Estimate.exactly(shares @ per_row, f"{summed} summed exactly", per_row)

    share = shares[left].sum()
    inner = shares[left] / share if share else np.full(len(left), 1 / len(left))
    route = _EachRow.of(
        efforts.quickened(structure, key, meter, mover), rows, left, inner, tolerance
    )
    found = adaptive.anneal([route], key, meter, tolerance=tolerance, bidirectional=not rough)
    result, verdict = found.result, found.verdict
    per_row[left] += result.values
    value = float(shares @ per_row)
    ends = (result.lower, result.upper if verdict is None else verdict.upper)
    lower, upper = (float(value + share * (x - result.value)) for x in ends)
    detail = "hidden units by " + str(found).replace(" chains", " chains a row")
    estimate = Estimate(value, lower, upper, "anneal", False, result.collapsed, detail, per_row)
    if verdict is None:
        return estimate
    detail += ", and back" + (f"; not reliable, as {verdict.doubt}" if verdict.doubt else "")
    reverse = float(value + share * (inner @ verdict.reverse - result.value))
    return dataclasses.replace(
        estimate, reliable=not verdict.doubt, detail=detail, forward=value, reverse=reverse
    )


class Clamped(NamedTuple):
    """The sums of some rows, laid out for annealing, with as many chains for each."""

    path: Path
    held: annealing.Held
    known: np.ndarray  # [chains]: the part of G that `path` leaves out
    visible: np.ndarray  # [chains, the visible units that it leaves out]

    @classmethod
    def of(cls, structure: Structure, rows: np.ndarray, num_chains: int, complete: bool) -> Self:
        """For `complete` rows only the machine of the hidden units is swept."""
        space, values = structure.space, exact.with_zeros(rows, structure.space.num_hidden)

        def each(array: Any) -> np.ndarray:
            return np.repeat(np.asarray(array), num_chains, 0)

        if complete and structure.foldable:
            hidden = structure.given_visible(jnp.asarray(rows, jnp.float32))
            base = Base.single(each(_base(hidden, _midway(hidden))))
            path = Path(dataclasses.replace(hidden, bias=jnp.asarray(each(hidden.bias))), base)
            return cls(path, None, each(in_float64(structure).goodness(values)), each(rows))
        clamp = np.pad(~np.isnan(rows), ((0, 0), (0, space.num_hidden)))
        fields = np.where(clamp, 0, _base(structure, np.where(clamp, values, _midway(structure))))
        path = Path(structure, Base.single(each(fields)))
        return cls(path, (each(values), each(clamp)), each(np.zeros(len(rows))), each(rows[:, :0]))

    def forward(self, key: jax.Array, betas: np.ndarray, meter: Meter) -> Annealed:
        """With whole states."""
        count = len(self.known)
        run = annealing.forward(self.path, key, count, betas, held=self.held, tick=meter.spend)
        states = np.hstack([self.visible, run.states])
        return run._replace(log_weights=self.known + run.log_weights, states=states)

    def reverse(
        self, key: jax.Array, betas: np.ndarray, meter: Meter, rows: np.ndarray | None
    ) -> np.ndarray:
        """The log weights of chains from overdispersed starts, and from each sum's own row."""
        space, keys = self.path.structure.space, jax.random.split(key, 3)
        plan = overdispersed.plan(space, keys[0], len(self.known))
        if rows is not None and self.held is not None:
            each = jnp.float32(np.repeat(rows, len(self.known) // len(rows), 0))
            own, which = overdispersed.from_rows(space, keys[0], each), slice(2, None, 8)
            plan = jax.tree.map(lambda ours, theirs: ours.at[which].set(theirs[which]), plan, own)
        if self.held is not None:
            values, clamp = jnp.float32(self.held[0]), jnp.asarray(self.held[1])
            plan = overdispersed.holding(space, keys[0], plan, values, clamp)
        states = np.asarray(overdispersed.settled(self.path.structure, keys[1], plan).states)
        meter.spend(overdispersed.SWEEPS * states.size)
        options: dict[str, Any] = {"held": self.held, "tick": meter.spend}
        return self.known + annealing.reverse(self.path, keys[2], states, betas, **options)


@dataclasses.dataclass(frozen=True)
class _EachRow(adaptive.Route):
    """To the sum of each of `rows[which]`, a bounded number of them at a time."""

    structure: Structure
    rows: Rows
    which: np.ndarray
    tolerance: float
    complete: bool
    num_swept: int  # units
    num_chains: int  # for each row
    shares: np.ndarray | None = None
    name = "clamped annealing"

    @classmethod
    def of(
        cls, structure: Structure, rows: Rows, which: np.ndarray, shares: Any, tolerance: float
    ) -> Self:
        space = structure.space
        chunks = efforts.equal_chunks(len(which), efforts.chains_at_a_time(structure))
        complete = structure.foldable and not any(np.isnan(rows[which[x]]).any() for x in chunks)
        num_swept = space.num_hidden if complete else space.size
        num_chains = efforts.chains_for_each(len(which), 2048, 16, structure, num_swept)
        return cls(structure, rows, which, tolerance, complete, num_swept, num_chains, shares)

    @property
    def cost(self) -> float:
        return len(self.which) * self.num_chains * self.num_swept

    def reverse_cost(self, num_sweeps: float) -> float:
        return (num_sweeps + overdispersed.SWEEPS) * self.cost

    def _chunks(self, key: jax.Array) -> Iterator[tuple[jax.Array, np.ndarray, Clamped]]:
        most = efforts.chains_at_a_time(self.structure, self.num_swept) // self.num_chains
        for index, chunk in enumerate(efforts.equal_chunks(len(self.which), most)):
            some = self.which[chunk]
            sums = Clamped.of(self.structure, self.rows[some], self.num_chains, self.complete)
            yield jax.random.fold_in(key, index), some, sums

    def _by_row(self, logs: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(logs).reshape(-1, self.num_chains)[: len(self.which)]

    def forward(self, key: jax.Array, betas: np.ndarray, meter: Meter) -> Annealed:
        """It keeps only the weights: [rows, chains]."""
        runs = (sums.forward(chunk_key, betas, meter) for chunk_key, _, sums in self._chunks(key))
        logs = self._by_row([run.log_weights for run in runs])
        return Annealed(logs, np.empty(0), np.empty(0), np.empty((0, 0)))

    def judged(self, key: jax.Array, attempt: adaptive.Attempt, meter: Meter) -> adaptive.Verdict:
        """As for log Z, a reverse chain objects if its weight would stand out going forward."""
        whole, result, logs = self.rows.with_outputs(), attempt.result, []
        for chunk_key, some, sums in self._chunks(key):
            rows = None if whole is None else whole[some]
            logs.append(sums.reverse(chunk_key, attempt.betas, meter, rows))
        back, bar = self._by_row(logs), np.log(max(4, adaptive.STRAY * attempt.num_chains))
        excess = np.average(np.maximum(0, back.max(1) - result.values - bar), weights=self.shares)
        doubt = ""
        if excess > self.tolerance:
            doubt = "reverse chains end higher"
        elif result.error > adaptive.MOST_ERROR or result.collapsed:
            doubt = "the weights are too uneven"
        return adaptive.Verdict(-annealing.log_mean(-back).values, result.upper + excess, doubt)


def _midway(structure: Structure) -> np.ndarray:
    return independent.mean(structure.space, np.zeros(structure.space.size))


def _base(structure: Structure, midway: np.ndarray) -> np.ndarray:
    """The field on each unit while the other free ones are half on, which favours no mode."""
    if not structure.pairwise:  # between its states a network can be anything
        return np.zeros(midway.shape)
    return np.asarray(structure.fields(jnp.asarray(midway, jnp.float32)))
