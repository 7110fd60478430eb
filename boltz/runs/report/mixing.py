"""A verdict on mixing, from the trial of the last dreams and from the run's records."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boltz.learning.training import Record
from boltz.learning.validation import SLOW
from boltz.runs.report.dreams import UNTESTED_SWEEPS, Dreams

_ADVICE = (
    'More weight_decay or dream_sweeps, or sampler="tempering", tends to give a model that mixes '
    "better."
)


class Verdict(NamedTuple):
    tone: str  # "good", "doubtful" or "unknown"
    headline: str
    reasons: list[str]


def verdict(history: Sequence[Record], dreams: Dreams | None, *, directed: bool) -> Verdict:
    if directed:
        why = "A directed model draws its columns one after another, so its samples are exact."
        return Verdict("good", "There are no chains to mix", [why])
    signs = list(_signs(history))
    troubled = any(bad for bad, _ in signs)
    seen = [text for _, text in signs] + [_ADVICE] * troubled
    if dreams is None or not dreams.tested:
        why = "This report was written without fresh dreams."
        if dreams is not None and dreams.persistent:
            why = "The minutes left no time for fresh dreams, so these are training's own chains."
        elif dreams is not None:
            why = (
                "The model is too large for the test to be run here. Its dreams are plain Gibbs "
                f"chains, {UNTESTED_SWEEPS} sweeps from noise."
            )
        return Verdict("doubtful" if troubled else "unknown", "Mixing was not tested", [why, *seen])
    if dreams.doubts:
        why = (
            f"{'. '.join(dreams.doubts)}. The dreams may hold the model's modes in the wrong "
            "shares. The test had the effort of a few seconds, and boltz sample makes a longer one."
        )
        return Verdict("doubtful", "Mixing was not confirmed", [why, *seen])
    why = "".join(f"{finding}. " for finding in dreams.findings) + (
        "Chains that started far apart forgot their starts. No test can see a mode that none of "
        "its starts leads to, and mixing says nothing of how well the model fits."
    )
    headline = "Fresh dreams passed the test of mixing"
    if troubled:
        return Verdict("doubtful", f"{headline}, but training saw trouble", [why, *seen])
    return Verdict("good", headline, [why, *seen])


def _signs(history: Sequence[Record]) -> Iterator[tuple[bool, str]]:
    """What training measured of its own chains, and whether that is trouble."""
    validations = [record for record in history if "valid_log_likelihood" in record]

    def having(key: str) -> list[Record]:
        return [record for record in validations if record.get(key) is not None]

    def often(key: str) -> str:
        return f"{sum(bool(x.get(key)) for x in validations)} of {len(validations)} validations"

    for last in having("dream_memory")[-1:]:
        slow = last["dream_memory"] >= SLOW
        memory = math.floor(round(100 * last["dream_memory"], 9)) / 100  # never up to the limit
        judged = f"From {SLOW} up, that is slow." if slow else f"Below {SLOW}, that is not slow."
        text = (
            f"At step {last['step']:,}, the training chains had a correlation of {memory:.2f} "
            f"across one step. {judged}"
        )
        yield slow, text
    if behind := [record for record in having("behind") if record["behind"]]:
        mended = all(record.get("rebalanced") for record in behind)
        text = (
            f"At {often('behind')} they had fallen behind the model, by up to "
            f"{max(record['lag'] for record in behind):.2f} nats a row."
        )
        yield True, text + " Each of those models had its biases rebalanced." * mended
    if having("setback"):
        yield True, f"At {often('setback')} the model had run away from them, and was set back."
    if any(record.get("valid_collapsed") for record in validations):
        yield True, f"At {often('valid_collapsed')} the importance weights collapsed."
    for last in having("fresh_mixed")[-1:]:
        text = f"At {often('fresh_mixed')} the dreams for gap_tolerance were seen to mix."
        yield not last["fresh_mixed"], text
