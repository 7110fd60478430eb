"""log Σ exp G over the hidden units and the unknown entries of each row.

Where that is annealed it is too low on average, and so understates a likelihood.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import independent
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.path import Base, Path
from boltz.core.structures import Dense, Layered, Network, Structure, in_float64
from boltz.inference import annealing, exact, importance, patterns
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter
from boltz.inference.partition import TOLERANCE
from boltz.inference.running import quenched
from boltz.inference.sides import MOST_ERROR, STRAY
from boltz.kernels.random import stream
from boltz.samplers import quench


def log_marginal(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    meter: Meter,
    *,
    shares: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
    two_sided: bool = True,
) -> Estimate:
    """The unnormalised log-probability of each of `rows`, exactly if that is cheap.

    `shares` weighs the rows in their mean. They sum to one.
    """
    shares = np.full(len(rows), 1 / len(rows)) if shares is None else shares
    per_row = np.zeros(len(rows))
    left = patterns.solve_cheap(exact.log_sum, structure, rows, meter.left, per_row.__setitem__)
    per_row += rows.log_factors()
    if not len(left):
        return Estimate.exactly(shares @ per_row, "hidden units summed exactly", per_row)

    share = shares[left].sum()
    inner = shares[left] / share if share else np.full(len(left), 1 / len(left))
    result, back, doubt, detail = _annealed(
        structure, key, rows, left, inner, meter, tolerance, two_sided
    )
    per_row[left] += result.values
    value = float(shares @ per_row)
    ends = (result.lower, result.upper + doubt)
    lower, upper = (float(value + share * (x - result.value)) for x in ends)
    estimate = Estimate(value, lower, upper, "anneal", False, result.collapsed, detail, per_row)
    if back is None:
        return estimate
    reliable = doubt <= tolerance and result.error <= MOST_ERROR and not result.collapsed
    if not reliable:
        cause = "reverse chains end higher" if doubt > tolerance else "the weights are too uneven"
        detail += f"; not reliable, as {cause}"
    reverse = float(value + share * (inner @ back - result.value))
    return dataclasses.replace(
        estimate, reliable=reliable, detail=detail, forward=value, reverse=reverse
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
        space, values = structure.space, patterns.with_zeros(rows, structure.space.num_hidden)

        def each(array: Any) -> np.ndarray:
            return np.repeat(np.asarray(array), num_chains, 0)

        if complete and isinstance(structure, Dense | Layered):
            hidden = structure.given_visible(jnp.asarray(rows, jnp.float32))
            base = Base.single(each(_base(hidden, _midway(hidden))))
            path = Path(dataclasses.replace(hidden, bias=jnp.asarray(each(hidden.bias))), base)
            return cls(path, None, each(in_float64(structure).goodness(values)), each(rows))
        clamp = np.pad(~np.isnan(rows), ((0, 0), (0, space.num_hidden)))
        fields = np.where(clamp, 0, _base(structure, np.where(clamp, values, _midway(structure))))
        path = Path(structure, Base.single(each(fields)))
        return cls(path, (each(values), each(clamp)), each(np.zeros(len(rows))), each(rows[:, :0]))

    def forward(
        self, key: jax.Array, places: np.ndarray, meter: Meter
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the log weights, and whole states."""
        options: dict[str, Any] = {"held": self.held, "tick": meter.spend}
        run = annealing.forward(self.path, key, len(self.known), places, **options)
        return self.known + run.log_weights, np.hstack([self.visible, run.states])

    def reverse(
        self, key: jax.Array, places: np.ndarray, meter: Meter, rows: np.ndarray | None
    ) -> np.ndarray:
        """The log weights of chains from dispersed quenches, and from each sum's own of `rows`."""
        structure, keys = self.path.structure, jax.random.split(key, 3)
        plan = quench.dispersed(structure.space, keys[0], len(self.known))
        if rows is not None and self.held is not None:
            each = jnp.float32(np.repeat(rows, len(self.known) // len(rows), 0))
            own, which = quench.from_rows(structure.space, keys[0], each), slice(2, None, 8)
            plan = jax.tree.map(lambda ours, theirs: ours.at[which].set(theirs[which]), plan, own)
        if self.held is not None:
            values, clamp = self.held
            plan = quench.holding(
                structure.space, keys[0], plan, jnp.float32(values), jnp.asarray(clamp)
            )
        states = np.asarray(quenched(structure, keys[1], plan).states)
        meter.spend(quench.SWEEPS * states.size)
        options: dict[str, Any] = {"held": self.held, "tick": meter.spend}
        return self.known + annealing.reverse(self.path, keys[2], states, places, **options)


class _Sums(NamedTuple):
    result: importance.LogMean
    reverse: np.ndarray | None  # [rows]
    doubt: float  # by how much the reverse chains say that the mean may be too low
    detail: str


def _annealed(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    which: np.ndarray,
    shares: np.ndarray,
    meter: Meter,
    tolerance: float,
    two_sided: bool,
) -> _Sums:
    """Clamped annealing, in rounds that grow until the error is small or the effort is spent."""
    space, structure = structure.space, efforts.quickened(structure, key)
    complete = isinstance(structure, Dense | Layered) and not any(
        np.isnan(rows[which[chunk]]).any()
        for chunk in patterns.equal_chunks(len(which), efforts.chains_at_a_time(space.size))
    )
    num_swept = space.num_hidden if complete else space.size
    num_chains = efforts.chains_for_each(len(which), 2048, 16, num_swept)
    keys = stream(key)

    whole = rows.with_outputs()

    def tallies(places: np.ndarray, *, reverse: bool) -> np.ndarray:
        """Forward, a `Tally`. Back, the logs of the harmonic mean weight and of the largest."""
        found, done = np.empty((2 if reverse else 3, len(which))), 0
        most = efforts.chains_at_a_time(num_swept) // num_chains
        for chunk in (which[x] for x in patterns.equal_chunks(len(which), most)):
            sums, key = Clamped.of(structure, rows[chunk], num_chains, complete), next(keys)
            if reverse:
                logs = sums.reverse(key, places, meter, None if whole is None else whole[chunk])
                logs = logs.reshape(-1, num_chains)
                tally = np.stack([-importance.Tally.of(-logs).values, logs.max(1)])
            else:
                logs = sums.forward(key, places, meter)[0].reshape(-1, num_chains)
                tally = np.stack(importance.Tally.of(logs))
            found[:, done : done + len(chunk)] = tally[:, : len(which) - done]
            done += len(chunk)
        return found

    def attempt(num_sweeps: int) -> tuple[_Sums, int]:
        """Also returns how long the next round should be, or zero."""
        places = annealing.even_schedule(num_sweeps)
        forward = importance.Tally(*tallies(places, reverse=False))
        result = importance.summarised(forward, num_chains, shares)
        # The mean of many rows can be precise while each is not, and users read `per_row` too.
        settled = result.error <= tolerance and result.effective_chains >= num_chains / 2
        detail = (
            f"hidden units by clamped annealing, {num_chains} chains a row "
            f"({result.effective_chains:.0f} effective) of {num_sweeps} sweeps"
        )

        def longer() -> int:
            left = meter.left // (len(which) * num_chains * num_swept)
            left = (left - quench.SWEEPS) // 2 if two_sided else left
            length = min(4 * num_sweeps, left // annealing.BLOCK * annealing.BLOCK)
            return length if length > num_sweeps else 0

        if not two_sided or (not settled and longer()):
            return _Sums(result, None, 0, detail), 0 if settled else longer()
        back, largest = tallies(places, reverse=True)
        # As for log Z, a reverse chain objects if its weight would have stood out going forward.
        doubt = float(
            shares @ np.maximum(0, largest - result.values - np.log(max(4, STRAY * num_chains)))
        )
        sums = _Sums(result, back, doubt, f"{detail}, and back")
        return sums, 0 if doubt <= tolerance else longer()

    sums, num_sweeps = attempt(annealing.BLOCK)
    while num_sweeps:
        sums, num_sweeps = attempt(num_sweeps)
    return sums


def _midway(structure: Structure) -> np.ndarray:
    return independent.mean(structure.space, np.zeros(structure.space.size))


def _base(structure: Structure, midway: np.ndarray) -> np.ndarray:
    """The field on each unit while the other free ones are half on, which favours no mode."""
    if isinstance(structure, Network):  # between its states a network can be anything
        return np.zeros(midway.shape)
    return np.asarray(structure.bias + structure.couple(jnp.asarray(midway, jnp.float32)))
