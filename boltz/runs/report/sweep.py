"""Several runs: which of them differ only by their seed, and what each such group comes to.

For the scores x₁ … xₙ of n seeds, with mean m and standard deviation s, the interval is

    m ± t(n − 1, (1 + level) / 2) · s / √n

It is for the mean over all seeds, on these rows. It says nothing of other rows.

Runs are grouped by their config.json. Two that differ only in code which that cannot describe, such
as an optimiser, look alike. What may follow from the seed, such as the split or the first weights,
parts no runs if each seed has its own.
"""

import collections
import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from boltz.core.errors import InputError, some
from boltz.core.estimate import Estimate
from boltz.learning.training import Record
from boltz.runs import lock, origin
from boltz.runs.identity import FREE, OWN
from boltz.runs.workdir import Workdir

LEVEL = 0.95
VALID, TEST = "valid_log_likelihood", "test_log_likelihood"

# These may follow from the seed, as when it chooses the split or the first weights.
_CODE = ("objective", "transform")
_SEEDED = ("data.sha256", "model.start", "model.base", "model.order", "model.graph", *_CODE)
_SIZES = ("model.family", "model.num_hidden", "model.layers")
_TEXT = "config.sha256"
_DIGESTS = (*_SEEDED, _TEXT, "model.handed_back", "train.frozen", "train.absent")
# How often a run is validated changes which model it keeps. The rest change nothing.
_RATES = ("train.learning_rate", "train.weight_decay", "train.decoupled_decay")
_IDLE = {"seed", *FREE} - {"train.validations"}


@dataclasses.dataclass(eq=False)
class Member:
    """One run.

    Attributes:
        name: Its work directory, as it was given.
        settings: Those of config.json, with the user's keys under their own names.
        chosen: The keys among them that are the user's own, or that the user set.
        scores: Its log-likelihoods, under `VALID` and `TEST`.
        rows: For each of those, the same text if the rows are the same.
        table: Likewise for its training and validation rows together.
    """

    name: str
    history: Sequence[Record]
    scores: dict[str, Estimate]
    scored_on: str = "valid"
    status: str = "finished"
    step: int | None = None
    seconds: float | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    chosen: frozenset[str] = frozenset()
    rows: dict[str, Any] = dataclasses.field(default_factory=dict)
    table: str | None = None

    @classmethod
    def at(cls, folder: Workdir) -> Self:
        identity = folder.identity() if folder.config.is_file() else None
        if identity is None:
            raise InputError(
                f"{folder.path} has no config.json. Give work directories of boltz train."
            )
        summary = folder.read_summary()
        status = summary.get("status", "running")
        if lock.is_running(folder.path):
            status = "running"
        elif status == "running":
            status = "interrupted"  # it died before it could say so
        own = {
            key.removeprefix(OWN): x for key, x in identity.values.items() if key.startswith(OWN)
        }
        settings = own | {k: x for k, x in identity.values.items() if not k.startswith(OWN)} | own
        for config in [job.get("config", {}) for job in folder.read_jobs()[:1]]:
            if config.get("has_code"):  # which no setting shows
                settings |= {"config": config["name"], _TEXT: config["sha256"]}
        try:
            history = folder.read_metrics()
        except (FileNotFoundError, ValueError):
            history = []
        known, sizes = origin.in_file(folder.path), () if own else _SIZES  # which own keys may set
        chosen = [key for key in identity.given if key.startswith("train.") or key in sizes]
        return cls(
            str(folder.path),
            history,
            {VALID: Estimate(**summary[VALID])} if summary.get(VALID) else {},
            summary.get("scored_on", "valid"),
            status,
            summary.get("step"),
            summary.get("seconds"),
            settings,
            frozenset([*own, *chosen]),
            {VALID: known.get("held_out")},
            origin.whole_table(known),
        )

    @classmethod
    def of(cls, run: Any, name: str) -> Self:
        """From what `fit` returned."""
        known, scores = run.model.origin or {}, {VALID: run.validation} if run.validation else {}
        rows, table = {VALID: known.get("held_out")}, origin.whole_table(known)
        scored_on = known.get("scored_on", "valid")
        return cls(name, run.history, scores, scored_on, rows=rows, table=table)

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed")

    def curve(self, name: str) -> np.ndarray:
        """[2, records]: the steps at which it has a finite `name`, and those values."""
        having = {x["step"]: x[name] for x in self.history if _is_number(x.get(name))}
        return np.array([[*having], [*having.values()]], float)

    def final(self, name: str) -> float | None:
        """A log-likelihood of the model that was kept, or the last of any other record."""
        if name in (VALID, TEST):
            value = self.scores[name].value if name in self.scores else None
        else:
            value = next((x[name] for x in reversed(self.history) if name in x), None)
        return float(value) if value is not None and _is_number(value) else None

    def rank(self) -> tuple[bool, bool, float]:
        if (estimate := self.scores.get(VALID)) is None:
            return True, True, math.inf
        return self.scored_on == "train", estimate.collapsed, -estimate.value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and math.isfinite(value)


class Mean(NamedTuple):
    """Over seeds. A single one has no spread, and so no interval."""

    mean: Any
    lower: Any
    upper: Any
    std: Any
    values: np.ndarray  # [seeds, ...]

    @classmethod
    def of(cls, values: Any, level: float) -> "Mean":
        values = np.asarray(values, float)
        mean, count = values.mean(0), len(values)
        if count == 1:
            return cls(mean, None, None, None, values)
        std = values.std(0, ddof=1)
        reach = special.stdtrit(count - 1, (1 + level) / 2) * std / math.sqrt(count)
        return cls(mean, mean - reach, mean + reach, std, values)

    def __str__(self) -> str:
        """With two digits of the interval."""
        if self.upper is None:
            return f"{self.mean:.6g} (one seed)"
        if not (reach := self.upper - self.mean):
            return f"{self.mean:.6g} ± 0"
        digits = int(np.clip(1 - math.floor(math.log10(reach)), 0, 12))
        return f"{self.mean:.{digits}f} ± {reach:.{digits}f}"


@dataclasses.dataclass(eq=False)
class Group:
    """Runs that differ only by their seed. `label` has the keys that tell it from the others."""

    members: list[Member]
    label: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={x}" if key else str(x) for key, x in self.label.items())

    @property
    def settings(self) -> dict[str, Any]:
        """Those that all its runs share."""
        varying = differing(x.settings for x in self.members)
        return {key: x for key, x in self.members[0].settings.items() if key not in varying}

    @property
    def counted(self) -> list[Member]:
        """The first finished run of each seed. A repeat is no further draw."""
        found: dict[str, Member] = {}
        for member in (x for x in self.members if x.status == "finished"):
            settings = {k: x for k, x in member.settings.items() if k not in FREE}
            records = [] if settings else [x | {"seconds": 0} for x in member.history]
            found.setdefault(_text([settings | {_TEXT: None}, records]), member)
        return sorted(found.values(), key=lambda x: x.seed or 0)

    def mean(self, name: str, level: float) -> Mean | None:
        values = [value for x in self.counted if (value := x.final(name)) is not None]
        return Mean.of(values, level) if values else None

    def curve(self, name: str, level: float) -> tuple[np.ndarray, Mean] | None:
        """At the steps that every seed has passed. Between its records, each is a straight line."""
        if not (curves := [curve for x in self.counted if (curve := x.curve(name)).size]):
            return None
        steps = np.unique(np.concatenate([x[0] for x in curves]))
        first, last = max(x[0, 0] for x in curves), min(x[0, -1] for x in curves)
        steps = steps[(steps >= first) & (steps <= last)]
        return (
            (steps, Mean.of([np.interp(steps, *x) for x in curves], level)) if len(steps) else None
        )

    def caveats(self, names: Sequence[str]) -> list[str]:
        """What a reader of its means of `names` has to know. It names seeds, and no paths."""
        counted, notes = self.counted, []

        def note(members: Iterable[Member], text: str) -> None:
            if seeds := [x.name if x.seed is None else f"seed {x.seed}" for x in members]:
                notes.append(text.format(some([*dict.fromkeys(seeds)], 6)))

        left = [x for x in self.members if x not in counted]
        note(
            (x for x in left if x.status == "diverged"),
            "{} diverged. The mean is of the rest, and so flatters.",
        )
        note(
            (x for x in left if x.status not in ("diverged", "finished")),
            "{} did not finish. The mean is of the rest.",
        )
        note((x for x in left if x.status == "finished"), "{} came twice. Only the first counts.")
        note(
            (x for x in counted if any(record.get("setback") for record in x.history)),
            "{} had a rollback, and went on at a lower rate.",
        )
        for name in names:
            what = words(name, self.members)
            scores = {x: x.scores[name] for x in counted if name in x.scores}
            doubted = (x for x, y in scores.items() if y.reverse is not None and not y.reliable)
            what = what.replace("{", "{{").replace("}", "}}")
            note((x for x in counted if x.final(name) is None), f"{{}} has no {what}.")
            note(
                (x for x, y in scores.items() if y.collapsed),
                f"the {what} of {{}} has a low effective sample size, and says little.",
            )
            note(
                (x for x in doubted if not scores[x].collapsed),
                f"the {what} of {{}} is not reliable: reverse annealing disagrees.",
            )
            if len({x.rows.get(name) for x in scores} - {None}) > 1:
                notes.append(f"each seed's {what} is of other rows, which widens the interval.")
        if _TEXT in (varying := differing(x.settings for x in counted)):
            notes.append("the config file was edited between its seeds.")
        for name in (x for x in _CODE if x in varying and "data.sha256" not in varying):
            notes.append(f"each seed's {name} gives other values, so its code may differ.")
        if others := [x for x in varying if x not in (*_IDLE, *_DIGESTS)]:
            notes.append(f"its runs also differ in {some(others)}.")
        return notes

    def rank(self) -> tuple[bool, bool, float]:
        ranks = [x.rank() for x in self.counted if VALID in x.scores] or [(True, True, math.inf)]
        trained, collapsed, values = zip(*ranks, strict=True)
        return any(trained), any(collapsed), float(np.mean(values))


def grouped(members: Sequence[Member]) -> list[Group]:
    """In the order of their labels."""
    # A run that has saved no model yet does not know its table, but another may.
    tables = {x.settings.get("data.sha256"): x.table for x in members if x.table}

    def kind(member: Member) -> str:
        settings, data = member.settings, member.settings.get("data.sha256")
        shared = {
            key: bool(x) if key in (*_SEEDED, _TEXT) else x
            for key, x in settings.items()
            if key not in _IDLE and x is not None
        }
        return _text([shared, tables.get(data, data), member.scored_on])

    parts = _split(members, kind)
    for key in (*_SEEDED, _TEXT):
        parts = [smaller for part in parts for smaller in _unless_seeded(part, key)]
    return _labelled([Group(part) for part in parts])


def _unless_seeded(members: list[Member], key: str) -> list[list[Member]]:
    """Split by `key`, unless each seed has a value of its own. An edit to the config file may be
    to a comment, so that splits them only if some seed was run both before and after it."""
    pairs = {(x.seed, _text(x.settings.get(key))) for x in members}
    seeds, values = map(set, zip(*pairs, strict=True))
    if len(pairs) == len(seeds) and (key == _TEXT or len(pairs) == len(values)):
        return [members]
    return _split(members, lambda x: _text(x.settings.get(key)))


def _labelled(groups: list[Group]) -> list[Group]:
    """By each key that the user chose and that differs, and then by as few others as it takes.
    Defaults and checksums mostly follow from the first kind."""
    settings = [x.settings | {"scored_on": x.members[0].scored_on} for x in groups]
    chosen = {key for group in groups for x in group.members for key in x.chosen} - _IDLE
    first = ("model.family", "data.name", "config")
    candidates = sorted(
        differing(settings),
        key=lambda x: (
            x not in chosen,
            x in _IDLE and x not in first,
            x in (*_DIGESTS, "model.net"),
            first.index(x) if x in first else len(first),
        ),
    )
    keys: list[str] = []

    def count(keys: list[str]) -> int:
        return len({_text([brief(key, x.get(key)) for key in keys]) for x in settings})

    for key in candidates:
        if key in chosen or count([*keys, key]) > count(keys):
            keys.append(key)
    for group, values in zip(groups, settings, strict=True):
        group.label = {key: brief(key, values.get(key)) for key in keys}
    order = {x: [_order(y.get(key)) for key in keys] for x, y in zip(groups, settings, strict=True)}
    return sorted(groups, key=order.__getitem__)


def _order(value: Any) -> tuple[int, Any]:
    if isinstance(value, list):
        return 2, [*map(_order, value)]
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _split(members: Iterable[Member], by: Callable[[Member], Hashable]) -> list[list[Member]]:
    parts = collections.defaultdict(list)
    for member in members:
        parts[by(member)].append(member)
    return [*parts.values()]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def differing(settings: Iterable[dict[str, Any]]) -> list[str]:
    settings = list(settings)
    keys = dict.fromkeys(key for x in settings for key in x)
    return [key for key in keys if len({_text(x.get(key)) for x in settings}) > 1]


def brief(key: str, value: Any, digits: int = 6) -> Any:
    """A setting for a table or a legend."""
    if key in _DIGESTS and value:
        digest = (
            value if isinstance(value, str) else hashlib.sha256(_text(value).encode()).hexdigest()
        )
        return digest[:8]
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, list):
        text = ",".join(str(brief("", x)) for x in value) or "[]"
        return text if len(text) <= 40 else f"{text[:36]} ..."
    if key == "data.name" and value:
        return PurePath(value).name or value
    return value


def words(name: str, members: Iterable[Member]) -> str:
    """What a score is."""
    if name == VALID:
        kinds = {origin.SCORES[x.scored_on] for x in members if VALID in x.scores} or {"validation"}
        return f"{' or '.join(sorted(kinds, reverse=True))} log-likelihood"
    return "test log-likelihood" if name == TEST else f"last {name}"


def method(level: float) -> str:
    return f"Student's t interval ({100 * level:g}%) for the mean over seeds"


def cautions(groups: Sequence[Group], names: Sequence[str]) -> list[str]:
    """What stands in the way of comparing one group with another."""
    notes, members = [], [x for group in groups for x in group.members]
    scored = [x for x in members if VALID in x.scores]
    if VALID in names:
        if len({x.scored_on for x in scored}) > 1:
            notes.append("The runs were scored on different rows, so compare them on a test split.")
        if any(x.status == "finished" and VALID not in x.scores for x in members):
            notes.append("A run that was not validated has no score. boltz evaluate measures one.")
        if _differ(groups, lambda x: x.settings.get("data.sha256")) or _differ(
            groups, lambda x: x.table and (x.table, x.rows[VALID])
        ):
            notes.append("The runs' data differ, so their likelihoods cannot be compared.")
    if TEST in names and _differ(groups, lambda x: x.rows.get(TEST)):
        notes.append("The runs' test rows differ, so their likelihoods cannot be compared.")
    chosen = {key for x in members for key in x.chosen}
    if len(groups) > 1 and not _differ(groups, lambda x: x.settings.get("model.family")):
        varying = differing(x for group in groups if (x := group.members[0].settings))
        if followed := [key for key in _RATES if key in varying and key not in chosen]:
            notes.append(f"The defaults of {' and '.join(followed)} differ between them too.")
    return notes


def _differ(groups: Sequence[Group], rows_of: Callable[[Member], Hashable]) -> bool:
    """Groups whose seeds chose the same splits are on an equal footing. None is unknown."""
    found = {frozenset(filter(None, map(rows_of, group.members))) for group in groups}
    return len(found - {frozenset()}) > 1


def check_metric(members: Sequence[Member], name: str) -> None:
    records = (record for x in members for record in x.history)
    known = sorted({key for record in records for key, x in record.items() if _is_number(x)})
    if name not in known:
        raise InputError(f"No run has a record of {name!r}. They have: {', '.join(known)}.")
