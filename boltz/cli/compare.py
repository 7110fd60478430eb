"""`boltz compare`: runs side by side, means over their seeds, and a table or a figure of those."""

import contextlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from boltz.cli import command, common, keys, output
from boltz.core.buckets import BucketPath, is_pattern
from boltz.core.errors import InputError, aligned
from boltz.core.files import AnyPath, located
from boltz.data.named import names as named_sets

if TYPE_CHECKING:
    from boltz.runs.report.sweep import Group, Member

_FIELDS = ("mean", "lower", "upper", "std")

_log = logging.getLogger("boltz")


def _define(values: flags.FlagValues) -> None:
    written = (
        "A line for each group, as .csv, .tsv or .xlsx. Or their figure, 6.75 inches wide, as "
        ".png, .pdf or .svg: the mean validation curves in their bands, beside the final scores."
    )
    flags.DEFINE_string("output", None, written, values)
    flags.DEFINE_float("level", 0.95, "Of the intervals over seeds.", flag_values=values)
    metric = "A number in the runs' records, whose last value is averaged and drawn."
    flags.DEFINE_string("metric", None, metric, values)
    test = (
        "Score each finished run on the test split of its data, as boltz evaluate does. Its files "
        "must be unchanged. Repeat any flag that says how they are laid out, such as --transpose."
    )
    flags.DEFINE_boolean("test", False, test, values)
    data = "Test on this test split, or this whole table, instead. A run's own table is refused."
    flags.DEFINE_string("data", None, data, values)
    configs = (
        "To test a model with code of your own: the config file that built it. Repeat the flag for "
        "several, and each run takes the one with its config's name."
    )
    flags.DEFINE_multi_string("config", None, configs, values)
    common.define_json(values)
    common.define_effort(values)
    common.define_reading(values)


@command(
    "boltz compare DIR... [--test] [--config=FILE] [--output=F.csv|.png|.pdf] [--json]",
    _define,
    takes_arguments=True,
)
def compare(values: flags.FlagValues, paths: list[str]) -> None:
    """Lists runs with the settings in which they differ, best validation likelihood first.

    Runs that differ only by their seed are a group, which gets a mean and Student's t interval.
    That covers what the seed changes, but not the choice of the held-out rows. A run that is
    unfinished, has diverged or has no score is left out of the mean, and named. Runs on other data,
    or from config files that hold code and have other names, are kept apart.

    A run keeps its best validation score, which therefore flatters it; --test does not. A
    cross-validated or a training score is marked, and the latter is ranked last.

    Columns of a table, after the keys that differ:
      seeds, scored_on  The seeds that count, and what their validation score is of: valid, folds or
                        train.
      SCORE_n, SCORE_mean, SCORE_lower, SCORE_upper, SCORE_std
                        For valid_log_likelihood, test_log_likelihood and the --metric.
      interval, notes   The method, and what a reader of the means has to know.

    Keys of --json:
      runs             For each: its workdir; the settings that differ; its status (running,
                       interrupted, diverged or finished), step, seconds and scored_on; and
                       valid_log_likelihood and test_log_likelihood, as boltz evaluate gives one, or
                       null.
      groups           For each: its workdirs, settings, seeds, scored_on and notes; and its scores
                       by name, with n, mean, lower, upper and std.
      interval, notes  The method, and what stands in the way of comparing the groups.
    """
    from boltz.runs.report import sweep

    testing = values.test or values.data is not None
    if not 0 < values.level < 1:
        raise InputError(
            f"--level is {values.level:g}, but must lie between 0 and 1, as 0.95 does."
        )
    for name in () if testing else common.reading(values):
        raise InputError(f"--{name} says how to read the test rows. Add --test, or leave it out.")
    members, path = _members(paths), None
    if values.output is not None:
        folders = [located(x.name) for x in members]
        path = output.path_of(values, "output", (*output.SHEETS, *output.FIGURES), models=folders)
    if values.metric is not None:
        sweep.check_metric(members, values.metric)
    if testing:
        _test(values, [x for x in members if x.status == "finished"])
    groups = sweep.grouped(members)
    names = [sweep.VALID, *[sweep.TEST] * testing, *filter(None, [values.metric])]
    final, names = names[-1], [*dict.fromkeys(names)]
    members, ranked = sorted(members, key=sweep.Member.rank), sorted(groups, key=sweep.Group.rank)
    if values.json:
        print(json.dumps(_as_json(members, ranked, names, values.level)))
    else:
        print(_runs(members, testing))
        if len(groups) < len(members) or values.metric is not None:
            print(f"\n{_groups(ranked, names, values.level)}")
        for note in sweep.cautions(groups, names):
            print(note)
    if path is not None:
        _write(path, groups, names, final, values.level)
        _log.info("Wrote %s.", path)


def _members(paths: Sequence[str]) -> "list[Member]":
    from boltz.runs.report.sweep import Member
    from boltz.runs.workdir import Workdir

    if not paths:
        raise InputError(f"Name the work directories to compare.\nUsage: {compare.usage}")
    folders = [Workdir(path) for name in paths for path in _matching(name)]
    # A pattern such as runs/* also matches logs and the like.
    strays = [f for f in folders if f.path.exists() and not f.config.is_file()]
    for stray in strays if len(strays) < len(folders) else ():
        _log.warning("Leaving out %s, which holds no run.", stray.path)
        folders.remove(stray)
    return [*map(Member.at, folders)]


def _matching(name: str) -> Sequence[AnyPath]:
    """No shell can expand a pattern in a bucket, such as gs://bucket/seeds/*."""
    above, _, pattern = name.rstrip("/").rpartition("/")
    if not (is_pattern(pattern) and isinstance(folder := located(above), BucketPath)):
        return [located(name)]
    return folder.glob(pattern) or [folder / pattern]


def _test(values: flags.FlagValues, members: "Sequence[Member]") -> None:
    """Scores them as `evaluate` would. Every mistake shows before the first is scored."""
    from boltz.inference.likelihood import log_likelihood
    from boltz.kernels.random import key_of
    from boltz.runs.report.sweep import TEST

    if not members:
        raise InputError("No run has finished, so there is none to test. Resume them first.")
    # One model at a time, since all may not fit in memory. Training has spoken of their own data.
    for member in members:
        new = values.data is not None and member is members[0]
        with contextlib.nullcontext() if new else common.errors_only():
            _test_rows(values, member)
    for number, member in enumerate(members, 1):
        _log.info("Testing %s, %d of %d.", member.name, number, len(members))
        with common.errors_only():
            model, rows, weights = _test_rows(values, member)
        member.scores[TEST] = log_likelihood(
            model, rows, key_of(values.seed), weights=weights, effort=values.effort
        )


def _test_rows(values: flags.FlagValues, member: "Member") -> tuple[Any, np.ndarray, Any]:
    """Its model, the rows that it has not seen, and their weights. Notes which rows those are."""
    from boltz.runs import origin, sources
    from boltz.runs.report.sweep import TEST
    from boltz.runs.workdir import Workdir

    model = common.loaded(member.name, _config_of(member, values.config), keys.flagged(values))
    source, name = values.data, member.settings.get("data.name")
    if source is None:
        source = sources.data_of(Workdir(member.name)) or (name if name in named_sets() else None)
    if source is None:
        raise InputError(
            f"{member.name} was trained on {name}, which cannot be found, or has changed. "
            "Give the test rows with --data."
        )
    scored = common.scored(values, model, source=source)
    digest = origin.digest((scored.table.values, scored.weights if scored.data.counted else None))
    known = model.origin or {}
    seen = digest in (known.get("table"), known.get("held_out"), member.table)
    if scored.data.scored_name != "test" and not (values.data and scored.data.single and not seen):
        raise InputError(
            f"{scored.data.name} has no test split, and no rows that are new to {member.name}. "
            "Give such rows with --data, or leave out --test to compare validation scores."
        )
    member.rows[TEST] = digest
    return model, scored.checked(model), scored.weights


def _config_of(member: "Member", files: Sequence[str] | None) -> str | None:
    """Of several, the one that has the name of the run's own."""
    named = (x for x in files or () if Path(x).name == member.settings.get("config"))
    return next(named, files[0] if files else None)


def _runs(members: "Sequence[Member]", testing: bool) -> str:
    from boltz.runs.origin import SCORES
    from boltz.runs.report.sweep import TEST, VALID, brief, differing

    varying = differing(x.settings for x in members)
    lines: list[list[object]] = [
        ["run", *varying, "status", "step", "seconds", "validation log-likelihood"]
    ]
    lines[0] += ["test log-likelihood"] * testing
    for x in members:
        settings = (
            x.settings.get(k) if k == "data.name" else brief(k, x.settings.get(k), 4)
            for k in varying
        )
        score: object = x.scores.get(VALID)
        if score is not None and x.scored_on != "valid":
            score = f"{score}, {SCORES[x.scored_on]}"
        tested = [x.scores.get(TEST)] * testing
        lines.append([x.name, *settings, x.status, x.step, x.seconds, score, *tested])
    return aligned(lines)


def _groups(groups: "Sequence[Group]", names: Sequence[str], level: float) -> str:
    from boltz.runs.report import sweep

    members = [x for group in groups for x in group.members]
    lines: list[list[object]] = [
        [*groups[0].label, "seeds", *(sweep.words(name, members) for name in names)]
    ]
    notes = [f"± is {sweep.method(level)}."]
    for group in groups:
        means = (group.mean(name, level) for name in names)
        lines.append([*group.label.values(), len(group.counted), *means])
        notes += [f"{group.title or 'Note'}: {text}" for text in group.caveats(names)]
    return "\n".join([aligned(lines), *(aligned([[note]]) for note in notes)])


def _as_json(
    members: "Sequence[Member]", groups: "Sequence[Group]", names: Sequence[str], level: float
) -> dict[str, Any]:
    from boltz.runs.report import sweep

    varying = sweep.differing(x.settings for x in members)
    runs = [
        {
            "workdir": x.name,
            "settings": {key: x.settings.get(key) for key in varying},
            **{key: getattr(x, key) for key in ("status", "step", "seconds")},
            sweep.VALID: None,
            "scored_on": x.scored_on,
            **({sweep.TEST: None} if sweep.TEST in names else {}),
            **{name: score.to_dict() for name, score in x.scores.items()},
        }
        for x in members
    ]
    summaries = [
        {"workdirs": [x.name for x in group.members], **summary}
        for group, summary in zip(groups, _summaries(groups, names, level), strict=True)
    ]
    notes = sweep.cautions(groups, names)
    return {"runs": runs, "groups": summaries, "interval": sweep.method(level), "notes": notes}


def _summaries(groups: "Sequence[Group]", names: Sequence[str], level: float) -> list[dict]:
    from boltz.runs.report import sweep

    varying = [*groups[0].label, *sweep.differing(x.settings for x in groups)]
    varying = [key for key in dict.fromkeys(varying) if key not in ("seed", "scored_on")]
    found = []
    for group in groups:
        scores: dict[str, Any] = dict.fromkeys(names)
        for name in names:
            if (mean := group.mean(name, level)) is not None:
                scores[name] = {x: getattr(mean, x) for x in _FIELDS} | {"n": len(mean.values)}
        found.append(
            {
                "settings": {key: group.settings.get(key) for key in varying},
                "seeds": [x.seed for x in group.counted],
                "scored_on": group.members[0].scored_on,
                "scores": scores,
                "notes": group.caveats(names),
            }
        )
    return found


def _write(
    path: Path, groups: "Sequence[Group]", names: Sequence[str], final: str, level: float
) -> None:
    from boltz.runs.report import sweep

    if (suffix := path.suffix.lower()) in output.FIGURES:
        from boltz.runs.report import figure

        output.write_bytes(path, figure.encoded_sweep(groups, final, level, suffix[1:]))
        return
    rows = []
    for summary in _summaries(groups, names, level):
        cells = [(key, _cell(key, x)) for key, x in summary["settings"].items()]
        cells += [("seeds", _cell("", summary["seeds"])), ("scored_on", summary["scored_on"])]
        for name, score in summary["scores"].items():
            cells += [(f"{name}_{x}", (score or {"n": 0}).get(x)) for x in ("n", *_FIELDS)]
        notes = " ".join([*summary["notes"], *sweep.cautions(groups, names)])
        rows.append([*cells, ("interval", sweep.method(level)), ("notes", notes or None)])
    table = np.array([[cell for _, cell in row] for row in rows], object)
    output.write_cells(path, len(rows), ([name for name, _ in rows[0]], iter([table])))


def _cell(key: str, value: Any) -> Any:
    from boltz.runs.report.sweep import brief

    if isinstance(value, list | dict | bool):
        return json.dumps(value)
    return brief(key, value) if key == "data.name" else value
