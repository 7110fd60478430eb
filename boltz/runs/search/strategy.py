"""Which trial comes next, and which candidate wins. Both follow from the results so far alone.

In the short trials, each family climbs from its best candidate to the neighbours. The family that
leads gets the most turns, and one that is far behind gets none. A few finalists then run for
longer, and the most promising for longer again, to find where more steps stop helping.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from boltz.runs.search.candidates import Candidate, SearchSpace

SHORT_SHARE = 0.3  # of the budget
_ALL = 0.85  # that the trials may take, when no run follows them
_LONGER = 3
_FINALISTS = 3
_FAILURES = 3  # after which a family with no sound trial is dropped
_HOPE = 0.1  # how far behind a family may be after one trial, as a share of the best one's gain
_STEEP = 0.02  # a share of that gain. A candidate that adds it in one trial is far from its end
_WORTHWHILE = 0.001  # another share of it, which a change must bring
_USUAL_PAIRS, _MOST_PAIRS = 2, 4
_LEARNING, _COMPILING = 0.8, 10  # the share of a run that is not validation; seconds for a pair


class Trial(NamedTuple):
    candidate: Candidate
    length: int  # in short trials


class Result(NamedTuple):
    candidate: Candidate
    length: int
    steps: int
    value: float | None  # the validation log-likelihood; None if it diverged or cannot be trusted
    share: float  # of the budget, that it took
    seconds: float


class Ranked(NamedTuple):
    """A candidate's best result."""

    result: Result
    peaked: bool  # whether a longer trial did worse
    gain: float  # over its shorter trial, unless it has peaked

    @property
    def promise(self) -> float:
        """The run is longer again, and should add about half of what the last lengthening did."""
        return _value(self.result) + self.gain / 2


def next_trial(space: SearchSpace, results: Sequence[Result], independent: float) -> Trial | None:
    """`independent` is the validation log-likelihood of independent columns."""
    short, spent = [x for x in results if x.length == 1], sum(x.share for x in results)
    tried = {x.candidate for x in short}
    for candidate in space.first():
        if candidate not in tried:
            return Trial(candidate, 1)
    if len(short) == len(results) and (between := _interpolation(short, independent)):
        return Trial(between, 1)
    if len(short) == len(results) and spent < SHORT_SHARE:
        for top in _hopeful(short, independent):
            # Where every trial of a family has failed, only a stronger penalty can help.
            failed = top.value is None
            near = [top.candidate.decayed(9)] if failed else space.near(top.candidate)
            if untried := [x for x in near if x not in tried]:
                return Trial(untried[0], 1)
    done = {x.candidate for x in results if x.length > 1}
    waiting = [x for x in _finalists(short, independent) if x not in done]
    deep = [x for x in short if x.candidate.is_deep and x.value is not None]
    if deep and not any(x.is_deep for x in done):  # whose few short steps say little
        return Trial(_best(deep).candidate, _LONGER)
    if waiting and spent < 1.5 * SHORT_SHARE:
        return Trial(waiting[0], _LONGER)
    first, *others = ranking(results)
    if first.result.value is None:
        return None
    if worth_a_run(first, results, independent):
        steep = _is_steep(first, independent)
        # The run must still be able to go on for longer than that trial, by as much again.
        room = spent + first.result.share * _LONGER * (1 + _LONGER) < 1
        room &= not first.peaked  # a product's run has more experts instead
        # A longer trial that gave no sound estimate is not made again.
        new = _longer(first.result) not in {x[:2] for x in results}
        return _longer(first.result) if room and new and not steep else None
    # The best will get no better, so the time goes to those that are still gaining.
    rising = (x.result for x in others if x.gain and spent + x.result.share * _LONGER < _ALL)
    return next(map(_longer, rising), None)


def worth_a_run(ranked: Ranked, results: Sequence[Result], independent: float) -> bool:
    """Whether to train it anew for the time that is left, or else to keep its trial's model."""
    left, result = 1 - sum(x.share for x in results), ranked.result
    # A short trial's share is mostly compiling, and a hard model's may be mostly validation.
    room = result.length == 1 or left > (1 if _is_steep(ranked, independent) else 2) * result.share
    if result.candidate.is_product:
        return True
    # A run can fall back on its start, which no trial may have beaten.
    return _value(result) <= independent or (room and not ranked.peaked)


def product_run(
    ranked: Ranked, independent: float, seconds: float | None, pace: float
) -> tuple[int, int | None]:
    """How many experts learn in the `seconds` that are left, and for how many steps if not for all
    that time. `pace` is a pair's seconds for a step. They come in pairs."""
    gain = _value(ranked.result) - independent
    level = ranked.peaked or 0 < ranked.gain < _WORTHWHILE * gain
    steps = ranked.result.steps * _LONGER ** ((not level) + _is_steep(ranked, independent))
    pairs = _USUAL_PAIRS if seconds is None else _LEARNING * seconds / (steps * pace + _COMPILING)
    return 2 * int(min(max(pairs, 1), _MOST_PAIRS)), steps if level else None


def is_unstable(candidate: Candidate, results: Sequence[Result], independent: float) -> bool:
    """Whether a trial of its family, at its rate, lost half of the best gain. Too high a
    rate kills a network's units little by little, so a short trial may survive it and a run not."""
    least = independent + _best_gain(results, independent) / 2
    alike = (x for x in results if x.candidate.family == candidate.family)
    return any(_value(x) < least for x in alike if x.candidate.rate == candidate.rate)


def _is_steep(ranked: Ranked, independent: float) -> bool:
    return ranked.gain > _STEEP * abs(_value(ranked.result) - independent)


def _longer(result: Result) -> Trial:
    return Trial(result.candidate, _LONGER * result.length)


def ranking(results: Sequence[Result]) -> list[Ranked]:
    """Of the finalists, and of the best short trial. The most promising is first."""
    leading = _best([x for x in results if x.length == 1])
    found = []
    for candidate in dict.fromkeys(x.candidate for x in results if x.length > 1 or x is leading):
        own = [x for x in results if x.candidate == candidate]
        sound = [x for x in own if x.value is not None] or own[:1]
        best = max(sound, key=_value)
        rising = best is own[-1] and len(sound) > 1
        gain = _value(best) - _value(sound[-2]) if rising else 0.0
        found.append(Ranked(best, best is not sound[-1], gain))
    return sorted(found, key=lambda x: x.promise, reverse=True)


def fallback(results: Sequence[Result]) -> Result | None:
    """The best sound trial of the winner's family and size, which its run has to beat. A product's
    run has more experts, and so none."""
    winner = ranking(results)[0].result.candidate
    best = _best([x for x in results if x.candidate.shape == winner.shape])
    return None if best.value is None or winner.is_product else best


def reason(results: Sequence[Result]) -> str:
    """Why the first of the ranking wins, in words."""
    (best, peaked, _), *others = ranking(results)
    if best.value is None:
        return "No trial gave a sound estimate, and this had the strongest penalty."
    text = f"Its validation log-likelihood was {best.value:.2f} after {best.steps} steps"
    if best.candidate.is_product:
        text = f"Its score was {best.value:.2f} after {best.steps} steps"
    for second, _, _ in others[:1]:
        text += f", against {second.value:.2f} for the next ({second.candidate})"
        text += ", but it was gaining faster" * (_value(second) > best.value)
    return f"{text}." + " A longer trial did worse." * peaked


def _value(result: Result) -> float:
    return -math.inf if result.value is None else result.value


def _best(results: Sequence[Result], slack: float = 0) -> Result:
    """The first within `slack` of the highest, so that tiny gains do not lead a climb astray.
    If all have failed it is the last, which has the strongest penalty."""
    highest = max(map(_value, results))
    return next(
        (x for x in results if x.value is not None and x.value >= highest - slack), results[-1]
    )


def _best_gain(short: Sequence[Result], independent: float) -> float:
    return max(0, max(map(_value, short)) - independent)


def _interpolation(short: Sequence[Result], independent: float) -> Candidate | None:
    """A penalty between those tried on the best short trial, if that is worth a trial."""
    least = _WORTHWHILE * _best_gain(short, independent)
    if (best := _best(short, least)).value is None:
        return None
    found, rise = best.candidate.interpolated(
        {x.candidate: x.value for x in short if x.value is not None}
    )
    untried = found not in {x.candidate for x in short}
    return found if untried and rise > least else None


def _hopeful(short: Sequence[Result], independent: float) -> list[Result]:
    """The best of each family that may yet lead, by how much it might score."""
    best, gain, hopes = max(map(_value, short)), _best_gain(short, independent), {}
    for family in dict.fromkeys(x.candidate.family for x in short):
        own = [x for x in short if x.candidate.family == family]
        top = _best(own, _WORTHWHILE * gain)
        if top.value is not None:
            hopes[top] = top.value + _HOPE * gain / len(own)
        elif len(own) < _FAILURES:
            hopes[top] = math.inf
    return sorted((x for x in hopes if hopes[x] >= best), key=hopes.__getitem__, reverse=True)


def _finalists(short: Sequence[Result], independent: float) -> list[Candidate]:
    """The best of each architecture first, since short trials can flatter a small one."""
    least = max(map(_value, short)) - _HOPE * _best_gain(short, independent)
    ranked = sorted((x for x in short if x.value is not None), key=_value, reverse=True)
    near = [x.candidate for x in ranked if _value(x) >= least]
    each = {x.shape: x for x in reversed(near)}.values()
    return sorted(near, key=lambda x: x not in each)[:_FINALISTS]
