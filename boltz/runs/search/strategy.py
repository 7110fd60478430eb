"""Which trial comes next, and which candidate wins. Both follow from the results so far alone.

In the heats, each family climbs from its best candidate to the neighbours. The family that leads
gets the most turns, and one that is far behind gets none. A few finalists then run for longer.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from boltz.runs.search.candidates import Candidate, Field

HEATS = 0.3  # of the budget
_FINALISTS = 3
_HOPE = 0.1  # how far behind a family may be after one trial, as a share of the leader's gain


class Result(NamedTuple):
    candidate: Candidate
    final: bool
    steps: int
    value: float | None  # the validation log-likelihood; None if it diverged or cannot be trusted
    share: float  # of the budget, that it took
    seconds: float


class Trial(NamedTuple):
    candidate: Candidate
    final: bool


def next_trial(field: Field, results: Sequence[Result], independent: float) -> Trial | None:
    """`independent` is the validation log-likelihood of independent columns."""
    heats = [x for x in results if not x.final]
    tried = {x.candidate for x in heats}
    for candidate in field.first():
        if candidate not in tried:
            return Trial(candidate, False)
    if len(heats) == len(results) and sum(x.share for x in heats) < HEATS:
        for leader in _hopeful(heats, independent):
            # Where every trial of a family has failed, only a stronger penalty can help.
            failed = leader.value is None
            near = [leader.candidate.decayed(9)] if failed else field.near(leader.candidate)
            if untried := [x for x in near if x not in tried]:
                return Trial(untried[0], False)
    if sum(x.share for x in results) > 1.5 * HEATS:
        return None
    done = {x.candidate for x in results if x.final}
    return next((Trial(x, True) for x in _finalists(heats, independent) if x not in done), None)


def winner(results: Sequence[Result]) -> tuple[Result, str]:
    """The result to build on, and why, in words."""
    finals = [x for x in results if x.final and x.value is not None]
    if len(finals) < 2:
        best = max(reversed(results), key=_value)
        if best.value is None:
            return best, "No trial gave a sound estimate, and this had the strongest penalty"
        return best, f"It had the best validation log-likelihood of {len(results)} trials"
    before = {x.candidate: _value(x) for x in results if not x.final}

    def promise(x: Result) -> float:
        """The run is longer again, and should add about half of what a longer trial did."""
        return _value(x) + max(0, _value(x) - before[x.candidate]) / 2

    best, second = sorted(finals, key=promise, reverse=True)[:2]
    gains = "" if _value(best) >= _value(second) else ", but was still gaining faster"
    return best, (
        f"In the longer trials its validation log-likelihood was {best.value:.2f}, against "
        f"{second.value:.2f} for the next ({second.candidate}){gains}"
    )


def _value(result: Result) -> float:
    return -math.inf if result.value is None else result.value


def _margin(heats: Sequence[Result], independent: float) -> float:
    return _HOPE * max(0, max(map(_value, heats)) - independent)


def _hopeful(heats: Sequence[Result], independent: float) -> list[Result]:
    """The best of each family that may yet lead, by how much it might score."""
    best, hopes = max(map(_value, heats)), {}
    for family in dict.fromkeys(x.candidate.family for x in heats):
        own = [x for x in heats if x.candidate.family == family]
        leader = max(reversed(own), key=_value)
        if leader.value is None:
            hopes[leader] = math.inf if len(own) < 3 else -math.inf
        else:
            hopes[leader] = leader.value + _margin(heats, independent) / len(own)
    return sorted((x for x in hopes if hopes[x] >= best), key=hopes.__getitem__, reverse=True)


def _finalists(heats: Sequence[Result], independent: float) -> list[Candidate]:
    """The best of each architecture first, since short trials can flatter a small one."""
    ranked = sorted((x for x in heats if x.value is not None), key=_value, reverse=True)
    near = [
        x.candidate for x in ranked if _value(x) >= _value(ranked[0]) - _margin(heats, independent)
    ]
    each = {x[:2]: x for x in reversed(near)}.values()
    finalists = sorted(near, key=lambda x: x not in each)[:_FINALISTS]
    return finalists if len(finalists) > 1 else []
