"""Where samples lie, beside the reference: their means and pair correlations, and their modes."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

from boltz.core.quadratic import couplings
from boltz.evaluation.audit_intake import name_of, pattern_of
from boltz.evaluation.audit_reference import CHANCE, Averages, Reference, errors, limit
from boltz.inference.overdispersed import far_apart
from boltz.kernels import sweeps

MOST_UNITS = 1200  # up to here, every pair is tested
NUM_PAIRS = 2**14  # and beyond, this many
CLIMB, STAY = 8, 2  # sweeps to a local maximum, and those that a mode must keep its chains for

_CHUNK = 2**21  # entries at a time
_NUM_WORST = 5
_GREEDY = 1e3  # β
_MOST_FITTED, _FITTED_ENTRIES = 8192, 2**23  # of the states from which the modes are learned
_NUM_CELLS, _ROUNDS = 64, 6  # of k-means
_LEAST_CHAINS = 32  # from a cell
_MOST_LEAVING = 1 / 3  # of a mode's chains
_MISSED = 0.1  # of its share: a mode that has less is missed


@dataclasses.dataclass(frozen=True)
class Moment:
    """The mean of one unit, or of a product of two.

    Attributes:
        name: Such as "x[3]", or "x[3] * x[5]".
        columns: Those of its units, counted from 0.
        samples: Its mean over the samples. A Gaussian column is standardised.
        reference: Its mean over the reference.
        error: Their difference, in standard errors.
    """

    name: str
    columns: tuple[int, ...]
    samples: float
    reference: float
    error: float  # in standard errors


@dataclasses.dataclass(frozen=True)
class Moments:
    """The errors in an audit's means and pairs, in standard errors.

    Attributes:
        num_means: How many means were tested. One that varies in neither set is not.
        num_pairs: Likewise, how many pairs.
        rms: The root mean square error. By chance alone, it is about 1 or less.
        largest: The size of the largest error.
        limit: The size that any of so many errors passes with a chance of 0.001 at most.
        num_beyond: How many passed it.
        worst: The five largest.
    """

    num_means: int
    num_pairs: int
    rms: float
    largest: float
    limit: float
    num_beyond: int
    worst: tuple[Moment, ...]

    def __str__(self) -> str:
        return (
            f"{self.num_beyond:,} beyond the limit of {self.limit:.1f} standard errors "
            f"(largest {self.largest:.1f}, root mean square {self.rms:.2f})"
        )

    def reason(self, at_temperature: "Moments | None") -> str:
        worst, count = self.worst[0], self.num_means + self.num_pairs
        reason = (
            f"Moments are off: {self.num_beyond:,} of {count:,}, the worst being {worst.name}, by "
            f"{worst.error:+.1f} standard errors."
        )
        if at_temperature is None:
            return reason
        if at_temperature.num_beyond:
            return f"{reason} The effective temperature does not account for that."
        return f"{reason} At the effective temperature, none is."


def pairs_of(structure: Any, num_units: int, random: np.random.Generator) -> np.ndarray:
    """The pairs to test among the first `num_units`: [pairs, 2]. A real unit pairs with itself too.

    In a large model, half are the most strongly coupled, and the rest are drawn at random.
    """
    if num_units <= MOST_UNITS:
        pairs = np.column_stack(np.triu_indices(num_units))
    else:
        strong = np.empty((0, 2), int)
        if structure.pairwise:
            i, j, weights = couplings(structure)
            seen = np.flatnonzero(np.maximum(i, j) < num_units)
            kept = min(NUM_PAIRS // 2, len(seen))
            top = seen[np.argpartition(-np.abs(weights[seen]), kept - 1)[:kept]]
            strong = np.column_stack([i[top], j[top]])
        others = random.integers(num_units, size=(NUM_PAIRS - len(strong), 2))
        pairs = np.unique(np.sort(np.vstack([strong, others]), 1), axis=0)
    space, (i, j) = structure.space, pairs.T
    apart = ~space.grouped[i] | (space.group[i] != space.group[j])
    return pairs[np.where(i == j, space.real[i], apart)]


def averages(
    states: np.ndarray, pairs: np.ndarray, size: float, shares: np.ndarray | None = None
) -> Averages:
    """Of each unit, and then of the product of each of `pairs` ([pairs, 2]).

    `shares` weighs the states, and sums to one.
    """
    num_units, (i, j) = states.shape[1], pairs.T
    shares = np.full(len(states), 1 / len(states)) if shares is None else shares
    every = num_units <= MOST_UNITS
    sums, step = np.zeros((2, num_units + len(pairs))), _CHUNK // (num_units if every else len(i))
    for start in range(0, len(states), step):
        x, w = states[start : start + step].astype(np.float64), shares[start : start + step]
        for total, y in zip(sums, (x, x * x), strict=True):
            total += np.append(w @ y, ((y.T * w) @ y)[i, j] if every else w @ (y[:, i] * y[:, j]))
    return Averages(sums[0], np.maximum(sums[1] - sums[0] ** 2, 0), size)


def moment_errors(model: Any, pairs: np.ndarray, ours: Averages, theirs: Averages) -> Moments:
    found, num_units = errors(ours, theirs), len(ours.mean) - len(pairs)
    tested = np.flatnonzero((np.maximum(ours.variance, theirs.variance) > 1e-9) | (abs(found) > 1))
    sizes, most = np.abs(found[tested]), limit(len(tested))

    def moment(index: int) -> Moment:
        units = [index] if index < num_units else pairs[index - num_units].tolist()
        name = " * ".join(name_of(model, unit) for unit in units)
        numbers = (float(x[index]) for x in (ours.mean, theirs.mean, found))
        return Moment(name, tuple(model.columns.owner[units].tolist()), *numbers)

    return Moments(
        num_means=int((tested < num_units).sum()),
        num_pairs=int((tested >= num_units).sum()),
        rms=float(np.sqrt(np.square(sizes).sum() / max(1, len(sizes)))),
        largest=float(sizes.max(initial=0)),
        limit=most,
        num_beyond=int((sizes > most).sum()),
        worst=tuple(map(moment, tested[np.argsort(-sizes, kind="stable")[:_NUM_WORST]].tolist())),
    )


@dataclasses.dataclass(frozen=True)
class Mode:
    """A region that Gibbs chains are slow to leave.

    Attributes:
        status: "right" if its shares agree. Otherwise "missed" if the samples have under a tenth
            of its share, and else "wrong share".
        reference_share: The share of the reference that lies in it.
        samples_share: That of the samples.
        p_value: Of their difference, before allowing for the number of modes.
        goodness: Of the best state that was found in it.
        state: That state, with the columns of a sample.
        pattern: The beginning of that state, as text.
    """

    status: str
    reference_share: float
    samples_share: float
    p_value: float
    goodness: float
    state: tuple[float, ...] = dataclasses.field(repr=False)
    pattern: str


class Basins(NamedTuple):
    samples: np.ndarray  # the mode of each
    reference: np.ndarray
    best: np.ndarray  # [modes, units]: the best state that was found in each
    goodness: np.ndarray  # [modes], of those


def basins(reference: Reference, states: np.ndarray) -> Basins:
    """Divides the samples and the reference's `states` into modes.

    Greedy sweeps take each state to a local maximum, and k-means divides the maxima into cells. A
    cell that chains leave within a few sweeps is no mode, and joins the one that they go to. None
    of this knows which set a state is from, so the test of the shares is exact for independent
    states, however well the cells suit the model.
    """

    def swept(x: Any, count: int, beta: float) -> Any:
        key = next(reference.keys)
        return sweeps.gibbs(reference.structure, key, x, count, beta=jnp.float32(beta))

    def climbed(rows: np.ndarray, stay: int = 0) -> np.ndarray:
        whole = reference.filled(rows)
        return np.asarray(swept(swept(whole, stay, 1) if stay else whole, CLIMB, _GREEDY))

    def cells_of(rows: np.ndarray, stay: int = 0) -> np.ndarray:
        return reference.each(lambda x: _nearest(climbed(x, stay), centres), rows)

    samples, total = reference.samples, len(reference.samples) + len(states)
    count = min(total, _MOST_FITTED, max(512, _FITTED_ENTRIES // reference.space.size))
    chosen = reference.random.choice(total, count, replace=False)
    ours = chosen < len(samples)
    fitted = np.vstack([samples[chosen[ours]], states[chosen[~ours] - len(samples)]])
    maxima = reference.each(climbed, fitted)
    centres = _centres(maxima)
    cells = _nearest(maxima, centres)
    # So many chains run from each state that a small cell keeps none by chance.
    repeats = -(-_LEAST_CHAINS // np.bincount(cells)[cells])
    starts = np.repeat(np.arange(count), repeats)
    ends = cells_of(fitted[starts], STAY)
    mode = _joined(cells[starts], ends, 1 / repeats[starts], len(centres))

    goodness = reference.goodness(maxima)
    best = [np.where(mode[cells] == x, goodness, -np.inf).argmax() for x in range(mode.max() + 1)]
    own, theirs = (
        mode[cells_of(x)] if mode.any() else np.zeros(len(x), int) for x in (samples, states)
    )
    return Basins(own, theirs, maxima[best], goodness[best])


def _centres(maxima: np.ndarray) -> np.ndarray:
    """Of the cells, which grow from the commonest maxima and from those far from them."""
    keys = maxima @ np.random.default_rng(0).random(maxima.shape[1])
    _, first, counts = np.unique(keys.round(9), return_index=True, return_counts=True)
    if len(first) <= _NUM_CELLS:
        return maxima[first]
    ranked = np.argsort(-counts, kind="stable")[: np.clip((counts > 2).sum(), 1, _NUM_CELLS // 2)]
    found = maxima[far_apart(maxima, _NUM_CELLS, first[ranked])]
    for _ in range(_ROUNDS):
        members = _nearest(maxima, found)[:, None] == np.arange(len(found))
        members = members[:, members.any(0)]
        found = (members / members.sum(0)).T.astype(np.float32) @ maxima
    return found


def _nearest(maxima: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.square(centres).sum(1) - 2 * maxima @ centres.T).argmin(1)


def _joined(before: np.ndarray, after: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The mode of each of `count` cells, from chains' cells `before` and `after` a few sweeps."""
    mode = np.arange(count)
    # A cell that nothing started in goes where the first chain that reached it came from.
    for cell in np.setdiff1d(mode, before):
        mode[cell] = before[(after == cell).argmax()]
    while True:
        moves = np.zeros((count, count))
        np.add.at(moves, (mode[before], mode[after]), weights)
        sizes = moves.sum(1)
        np.fill_diagonal(moves, 0)
        leaving = moves.sum(1) / np.maximum(sizes, 1e-9)
        if leaving.max() <= _MOST_LEAVING:
            return np.unique(mode, return_inverse=True)[1]
        mode[mode == leaving.argmax()] = moves[leaving.argmax()].argmax()


def mode_shares(
    reference: Reference, found: Basins, size: float, reference_size: float
) -> tuple[Mode, ...]:
    """By Fisher's exact test, two-sided, on what each set is worth in independent states."""
    ours, theirs = (np.bincount(x, minlength=len(found.best)) / len(x) for x in found[:2])
    own = np.round(ours * size)
    both = own + np.round(theirs * reference_size)
    chance = stats.hypergeom(max(both.sum(), 1), both, own.sum())
    p_values = np.minimum(1, 2 * np.minimum(chance.cdf(own), chance.sf(own - 1)))
    wrong = p_values * len(p_values) < CHANCE
    status = np.where(wrong, np.where(ours < _MISSED * theirs, "missed", "wrong share"), "right")
    model = reference.model
    states = model.coding().on_host().decode(found.best[:, : reference.width].astype(np.float64))

    def mode(k: int) -> Mode:
        shares, state = (float(theirs[k]), float(ours[k])), tuple(states[k].tolist())
        numbers = float(p_values[k]), float(found.goodness[k])
        return Mode(str(status[k]), *shares, *numbers, state, pattern_of(model, states[k]))

    return tuple(mode(k) for k in np.argsort(-theirs, kind="stable") if ours[k] or theirs[k])


def mode_reasons(shares: tuple[Mode, ...]) -> list[str]:
    """What is missed swells the other modes, which is no news."""
    if missed := [x for x in shares if x.status == "missed"]:
        theirs, ours = np.sum([(x.reference_share, x.samples_share) for x in missed], 0)
        subject = "A mode is" if len(missed) == 1 else f"{len(missed)} modes are"
        return [f"{subject} missed: {theirs:.2%} of the reference, and {ours:.2%} of the samples."]
    wrong = sorted((x for x in shares if x.status != "right"), key=lambda x: x.p_value)
    return [
        f"Modes are in the wrong shares: one holds {x.reference_share:.2%} of the reference, and "
        f"{x.samples_share:.2%} of the samples."
        for x in wrong[:1]
    ]
