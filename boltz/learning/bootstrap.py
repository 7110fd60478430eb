"""Bootstrap replicas: the model's own step and schedule, on its rows drawn again with replacement.

A resample is a weight for each row, and a pure function of (seed, replica). Only the model is
validated. The replicas follow what is decided for it, and it learns bit for bit as it does alone.

A penalty that cross-validation chose pulls couplings towards zero, as an early stop does, and
replicas that shared the pull would agree on a wrong value. So they are fitted to the end, with no
more than the usual decay, and are then marked as `settled`, which widens the intervals.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import fft

from boltz.core.attached import Replicas
from boltz.core.protocols import Parameters
from boltz.core.weights import shares_of
from boltz.learning.batches import Batches
from boltz.learning.loop import Hook, Stepper
from boltz.learning.settings import Settings
from boltz.learning.state import Decay, TrainState
from boltz.learning.training import ReplicaSet, Training, is_validated

_STRETCH, _COLUMNS = 2**15, 64  # on which the autocorrelation is measured
_LEAST_BLOCKS = 10
_WIDER = 1.25  # the growth in spread from which later replicas displace those of the best step
_SKETCH = 2**14  # parameters that stand for all
_MOST_BIAS = 0.5  # in standard errors. With it, a 90% interval holds 86%.
_MOST_DRIFT = 0.25  # in the second half of a cosine schedule, after which more may be left
_CHANCE = 2  # times what chance gives on average

_log = logging.getLogger("boltz")


class Resampling(NamedTuple):
    """Rows are drawn one by one, unless they have `clusters` or come in blocks.

    Attributes:
        weights: [rows], or None.
        block_rows: The blocks start anywhere and wrap around (Politis and Romano 1992).
        clusters: [rows]: numbered from 0, with no number left out.
        counted: Whether the weights count repeats, each of which is then drawn by itself.
    """

    num_rows: int
    weights: np.ndarray | None = None
    block_rows: int | None = None
    clusters: np.ndarray | None = None
    counted: bool = False

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        """The weight of each row in one resample: [rows]."""
        count, weights = self.num_rows, self.weights
        if self.clusters is not None:
            size = self.clusters.max() + 1
            times = np.bincount(random.randint(size, size=size), minlength=size)[self.clusters]
        elif weights is not None and not self.block_rows and (self.counted or all(weights == 1)):
            return random.multinomial(int(weights.sum()), shares_of(weights)) * 1.0
        else:
            length = self.block_rows or 1
            starts = random.randint(count, size=(-(-count // length), 1))
            times = np.bincount((starts + np.arange(length)).ravel()[:count] % count, None, count)
        return times * (1.0 if weights is None else weights)

    def streams(self, batches: Batches, size: int, seed: int) -> list[Batches]:
        """Each replica's batches, dealt from its own resample as the model's are from the rows.

        To weigh the model's own batches instead would double the noise of a step, and with small
        batches would even out the very weights that make the replicas differ.
        """
        # NumPy freezes the distributions of RandomState, and of no other generator.
        randoms = (np.random.RandomState(np.random.PCG64([seed, i, 2])) for i in range(size))
        return [
            batches.reweighted(self.draw(random), int(random.randint(2**62, dtype=np.int64)))
            for random in randoms
        ]


def autocorrelation_time(rows: Any) -> float:
    """How many neighbouring rows are worth one independent row: τ = 1 + 2 Σ ρₖ.

    It is that of the slowest among some columns and their sum, over a stretch from the middle.
    Each sum stops before the first pair of lags that is not positive (Geyer 1992).
    """
    first = max(0, (len(rows) - _STRETCH) // 2)
    series = rows[first : first + _STRETCH, :: -(-rows.shape[1] // _COLUMNS)].astype(np.float64)
    known = ~np.isnan(series)
    series = np.where(known, series - np.nansum(series, 0) / np.maximum(known.sum(0), 1), 0)
    series = np.column_stack([series, series.sum(1)])
    series, count = series[:, series.std(0) > 1e-9], len(series) // 2 * 2
    covariances = fft.irfft(np.abs(fft.rfft(series, 2 * len(series), 0)) ** 2, axis=0)[:count]
    pairs = (covariances[::2] + covariances[1::2]) / covariances[:1]
    return float(np.max(2 * (pairs * np.logical_and.accumulate(pairs > 0)).sum(0) - 1, initial=1))


def block_length(num_rows: int, time: float) -> int:
    """The length that gives the variance with the least squared error (Politis and White 2004),
    if correlations decay geometrically: ∛(3n/2 · ((τ − 1/τ)/2)²), but at least ∛n."""
    length = (num_rows * max(1, 1.5 * ((time - 1 / time) / 2) ** 2)) ** (1 / 3)
    return max(1, min(math.ceil(length - 1e-9), num_rows // _LEAST_BLOCKS))


def first_set(states: Sequence[TrainState]) -> ReplicaSet:
    kept = _averages(states)
    return ReplicaSet(tuple(states), kept, 0, _sketch(kept), 0)


class CatchUp(Hook):
    """Has each replica make the steps that the model has just made."""

    def __init__(self, settings: Settings, stepper: Stepper) -> None:
        self._usual, self._stepper = Decay(settings.weight_decay, settings.decay_knee), stepper

    def __call__(self, training: Training) -> Training:
        assert training.replicas is not None
        model, states = training.state, []
        if (choice := training.choice) is not None:
            # The penalty that predicts best pulls on couplings, and would in every replica alike.
            strength = min(choice.decay.strength, self._usual.strength)
            decay = self._usual._replace(strength=strength, hidden=choice.decay.hidden)
            rate = model.hyper.learning_rate / choice.rate
            model = model.tuned(decay=decay.numbers(), learning_rate=rate)
        for stream, state in enumerate(training.replicas.states, 1):
            states.append(
                self._stepper.advance_to(state.replace(hyper=model.hyper), training.step, stream)
            )
        return training.replace(replicas=training.replicas._replace(states=tuple(states)))


class Follow(Hook):
    """After each record, does to the replicas what was done to the model.

    They are kept with the best model. But one that was stopped before the data had their say has
    replicas that are too much alike, and lean as it does. So later ones take their place if they
    clearly spread more, or at the end if they have clearly moved on.
    """

    def __call__(self, training: Training) -> Training:
        assert training.replicas is not None
        replicas, step, record = training.replicas, training.step, training.history[-1]
        # The halfway mark is set again if the run is much extended.
        halfway = (
            0.5 <= training.progress < 1 and 3 * training.progress * replicas.halfway_step <= step
        )
        validated, best = is_validated(record), training.best.step == step
        if not (halfway or validated or best):
            return training
        averages = _averages(replicas.states)
        now = _sketch(averages)
        if validated:
            training = training.noted(replica_spread=_spread(now))
        spreads = {
            x["step"]: x["replica_spread"] for x in training.history if "replica_spread" in x
        }
        wider = validated and _spread(now) > _WIDER * spreads.get(training.best.step, 0)
        moved = training.finished and _has_moved(_sketch(replicas.kept), now, _MOST_BIAS)
        if record.get("setback"):
            replicas = replicas._replace(states=_rolled_back(training, replicas))
        elif best or wider or moved:
            replicas = replicas._replace(kept=averages, kept_step=step)
        if halfway:
            replicas = replicas._replace(halfway=now, halfway_step=step)
        return training.replace(replicas=replicas)


def _rolled_back(training: Training, replicas: ReplicaSet) -> tuple[TrainState, ...]:
    """To the best step, with chains that start at the data, as the model's now do."""
    model, own = training.state, replicas.kept_step == training.best.step
    return tuple(
        state.restarted(_nth(replicas.kept, i) if own else model.parameters).replace(
            dream=state.dream._replace(states=model.dream.states)
        )
        for i, state in enumerate(replicas.states)
    )


def as_models(training: Training, settings: Settings) -> Replicas | None:
    """Those that are kept, or None if they have yet to differ."""
    if (replicas := training.replicas) is None or not replicas.kept_step:
        return None
    blank, kept = training.state.replace(parameters={}, opt_state={}, dream=None), replicas.kept
    return Replicas(
        len(replicas.states),
        lambda i: blank.build(_nth(kept, i)),
        f"block of {settings.block_rows} rows" if settings.block_rows else settings.resample,
        settled=training.choice is not None or replicas.kept_step != training.best.step,
    )


def advise(training: Training, settings: Settings) -> None:
    """What the end of a run says of its intervals. What a fit has yet to move is a bias that all
    its replicas share, and so no interval covers."""
    # L-BFGS gives a verdict of its own, and replicas that differ only by seed give no intervals.
    if (replicas := training.replicas) is None or settings.lbfgs or settings.resample == "none":
        return
    if replicas.kept_step != training.best.step:
        _log.info(
            "Validation kept the model of step %d, from before the fit had settled. Its replicas "
            "are those of step %d, and its intervals reach from it to them.",
            *(training.best.step, replicas.kept_step),
        )
    elif _has_moved(replicas.halfway, _sketch(_averages(replicas.states)), _MOST_DRIFT):
        _log.warning(
            "The fit may not have settled: its parameters were still moving in the second half of "
            "the run, and no interval covers the way that is left. Raise steps or minutes."
        )
    if training.having("rebalanced") or training.having("last_lag"):
        _log.warning(
            "The replicas' biases are not rebalanced as the model's are, so intervals that rest "
            'on the biases include the drift of the chains. sampler="tempering" lessens that.'
        )


def _averages(states: Sequence[TrainState]) -> Parameters:
    return jax.tree.map(lambda *x: np.stack(x), *(state.averaged for state in states))


def _nth(stacked: Parameters, index: int) -> Parameters:
    return jax.tree.map(lambda x: np.array(x[index]), stacked)


def _sketch(stacked: Parameters) -> np.ndarray:
    """The same few parameters of each replica: [replicas, entries]."""
    leaves = [x.reshape(len(x), -1) for x in jax.tree.leaves(stacked)]
    share, random = _SKETCH / sum(x.shape[1] for x in leaves), np.random.RandomState(0)
    if share < 1:
        leaves = [x[:, random.randint(x.shape[1], size=int(share * x.shape[1]))] for x in leaves]
    return np.concatenate(leaves, 1)


def _spread(sketched: Any) -> float:
    """The root mean square, over the parameters, of their standard deviation among replicas."""
    return float(np.sqrt(np.asarray(sketched, np.float64).var(0, ddof=1).mean()))


def _has_moved(earlier: Any, later: Any, most: float) -> bool:
    """Whether the replicas have moved together, beyond chance, by `most` of their later spread."""
    moves = np.asarray(later, np.float64) - np.asarray(earlier)
    chance = _spread(moves) ** 2 / len(moves)
    return np.square(moves.mean(0)).mean() > _CHANCE * chance + (most * _spread(later)) ** 2
