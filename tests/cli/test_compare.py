"""`boltz compare` and `boltz.show` on several runs."""

import csv
import importlib.metadata
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from PIL import Image
from pytest import approx
from scipy import stats

import boltz
from boltz.cli.main import run as cli

ROWS = np.random.default_rng(0).integers(2, size=(120, 5))
VALID = "valid_log_likelihood"
SCORES = {8: [-3.0, -3.2, -3.7], 16: [-2.0, -2.1, -2.5]}


def fit(folder, data, seed=0):
    model = boltz.RBM(5, 2, rngs=nnx.Rngs(seed))
    return boltz.fit(model, data, steps=4, validations=1, seed=seed, workdir=folder)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    for name, rows in zip(("train", "valid", "test"), np.split(ROWS, [80, 100]), strict=True):
        (folder / "data").mkdir(exist_ok=True)
        np.savetxt(folder / f"data/{name}.csv", rows, "%d", ",")
    return folder, fit(folder / "real", str(folder / "data"))


@pytest.fixture(autouse=True)
def project(first, tmp_path, monkeypatch):
    shutil.copytree(first[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def made(name, seed, score, own=None, status="finished", steps=(0, 10), **estimate):
    """The real run's files, with another seed and score. Its curve rises by 1 to that score."""
    shutil.copytree("real", name, ignore=shutil.ignore_patterns("checkpoints"))
    edit(f"{name}/config.json", lambda x: x.update(seed=seed, own=own or {}))
    edit(f"{name}/summary.json", lambda x: x.update(status=status))
    edit(f"{name}/summary.json", lambda x: x[VALID].update(value=score, **estimate))
    records = [{"step": x, VALID: score - 1 + x / 10, "mine": seed + x} for x in steps]
    Path(name, "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    return name


def sweep():
    return [
        made(f"{width}-{seed}", seed, score, {"model.width": width})
        for width, scores in SCORES.items()
        for seed, score in enumerate(scores)
    ]


@pytest.fixture
def compared(capsys):
    def compare(*arguments):
        capsys.readouterr()
        assert cli(["compare", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return compare


def interval(values, level=0.95):
    return tuple(stats.ttest_1samp(values, 0).confidence_interval(level))


def test_fit_records_the_versions_of_the_libraries():
    (job,) = json.loads(Path("real/provenance.json").read_text())["jobs"]
    for name in ("jax", "flax", "optax", "numpy"):
        assert job["versions"][name] == importlib.metadata.version(name)


@pytest.mark.parametrize("level", [0.95, 0.5])
def test_seeds_are_grouped_and_get_students_interval(compared, level):
    found = compared(*sweep(), f"--level={level}")
    assert [x["settings"] for x in found["groups"]] == [{"model.width": 16}, {"model.width": 8}]
    for group in found["groups"]:
        score, values = group["scores"][VALID], SCORES[group["settings"]["model.width"]]
        assert (group["seeds"], score["n"], group["notes"]) == ([0, 1, 2], 3, [])
        assert score["mean"] == approx(np.mean(values))
        assert (score["lower"], score["upper"]) == approx(interval(values, level))
    assert f"Student's t interval ({100 * level:g}%)" in found["interval"]
    assert found["runs"][0]["settings"] == {"model.width": 16, "seed": 0}


def test_the_printed_table_and_the_csv_have_the_means(capsys):
    odd = made("odd", 0, -9.0, {"model.width": "=1+1"})
    assert cli(["compare", *sweep(), odd, "--output=new/t.csv", "--metric=mine"]) == 0
    lines = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert lines[1].split() == ["16", "3", "-2.20", "±", "0.66", "11.0", "±", "2.5"]
    assert "-9 (one seed)" in lines[3]
    with Path("new/t.csv").open() as file:
        narrow, _, single = csv.DictReader(file)
    assert (narrow["model.width"], narrow[f"{VALID}_n"], narrow["mine_mean"]) == ("8", "3", "11")
    assert float(narrow[f"{VALID}_lower"]) == approx(interval(SCORES[8])[0])
    assert (single["model.width"], single[f"{VALID}_lower"]) == ("'=1+1", "")


def test_what_cannot_count_is_left_out_and_named(compared):
    runs = [made("a", 0, -3.0), made("b", 1, -4.0), made("again", 1, -1.0)]
    runs += [made("c", 2, -1.0, status="diverged"), made("d", 3, -1.0, status="running")]
    runs += [made("e", 4, -1.0), made("f", 5, -5.0, collapsed=True), made("g", 6, -4.0)]
    edit("e/summary.json", lambda x: x.update({VALID: None}))
    edit("g/summary.json", lambda x: x[VALID].update(reliable=False, reverse=-9.0))
    (group,) = compared(*runs, "a")["groups"]
    assert (group["scores"][VALID]["n"], group["scores"][VALID]["mean"]) == (4, -4)
    notes = " ".join(group["notes"])
    for text in ("seed 2 diverged", "seed 3 did not finish", "seed 1, seed 0 came twice"):
        assert text in notes
    for text in ("seed 4 has no", "seed 5 has a low effective", "seed 6 is not reliable"):
        assert text in notes


def test_a_rollback_is_named_and_its_band_does_not_flatten_the_curves(compared):
    runs = [made(f"{seed}", seed, -3 - seed / 10, steps=range(11)) for seed in range(2)]
    records = [json.loads(x) for x in Path("1/metrics.jsonl").read_text().splitlines()]
    records[5] |= {VALID: -9, "setback": True}
    Path("1/metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    (group,) = compared(*runs)["groups"]
    assert group["notes"] == ["seed 1 had a rollback, and went on at a lower rate."]
    low, high = boltz.show(runs).axes[0].get_ylim()
    assert -9 < low < -6.25 and -3.05 < high < 0  # the band runs from −41 to 29


def test_a_default_rate_that_follows_the_width_is_named(compared):
    for name in (runs := sweep())[:3]:
        edit(f"{name}/config.json", lambda x: x["train"].update(learning_rate=0.5))
    (note,) = compared(*runs)["notes"]
    assert note == "The defaults of train.learning_rate differ between them too."


def test_first_weights_and_code_split_a_group_unless_they_follow_the_seed(compared):
    def sizes(starts, texts="aaaa", seeds=(0, 1, 2, 3), names="mmmm"):
        for i, (start, text, seed, name) in enumerate(
            zip(starts, texts, seeds, names, strict=True)
        ):
            edit(f"{i}/config.json", lambda x: x["model"].update(start=start))  # noqa: B023
            edit(f"{i}/config.json", lambda x: x.update(seed=seed))  # noqa: B023
            config = {"name": name, "sha256": text, "has_code": True}
            edit(f"{i}/provenance.json", lambda x: x["jobs"][0].update(config=config))  # noqa: B023
        return [(len(x["seeds"]), *x["notes"]) for x in compared(*"0123")["groups"]]

    for seed in range(4):
        made(str(seed), seed, -3.0 - seed)
    assert sizes("pqrs") == [(4,)]
    assert sizes("ppqq") == sizes("pppp", names="mmnn") == [(2,), (2,)]
    assert sizes("pppp", "aabb", (0, 1, 0, 1)) == [(2,), (2,)]
    assert sizes("pppp", "aabb") == [(4, "the config file was edited between its seeds.")]


def test_a_base_may_follow_the_seed_and_an_objective_that_seems_to_is_named(compared):
    for seed in range(2):
        made(str(seed), seed, -3.0 - seed)
        edit(f"{seed}/config.json", lambda x: x["model"].update(base=f"MADE:{x['seed']}"))
        edit(f"{seed}/config.json", lambda x: x.update(objective=[x["seed"], 1.0]))
    (group,) = compared("0", "1")["groups"]
    assert group["notes"] == ["each seed's objective gives other values, so its code may differ."]


def test_seeds_that_choose_the_split_are_one_group_but_other_data_are_not(compared):
    fit("swapped", {"train": ROWS[20:100], "valid": ROWS[:20]}, seed=1)
    found = compared("real", "swapped")
    assert [x["notes"] for x in found["groups"]] == [
        ["each seed's validation log-likelihood is of other rows, which widens the interval."]
    ]
    fit("other", {"train": ROWS[40:], "valid": ROWS[:20]}, seed=1)
    found = compared("real", "other")
    assert len(found["groups"]) == 2
    assert "data differ" in found["notes"][0]
    assert cli(["compare", "other", "--test"]) == 2  # nothing tells where those arrays are


def test_the_test_split_is_scored_on_request(compared, first, key):
    wanted = boltz.log_likelihood(first[1].model, ROWS[100:], key).value
    assert "test_log_likelihood" not in compared("real")["runs"][0]
    stopped = made("stopped", 1, -9.0, status="interrupted")
    for flag in ("--test", "--data=data/test.csv"):
        found = compared("real", stopped, flag)
        assert found["groups"][0]["scores"]["test_log_likelihood"]["mean"] == approx(wanted)
        assert found["runs"][1]["test_log_likelihood"] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data=data/train.csv", "no rows that are new to real"),
        ("--data=data/valid.csv", "no rows that are new to real"),
        ("--output=real/samples.png", "a file of the run in"),
        ("--output=unnamed/samples.png", "a file of the run in"),
        ("--output=data/test.csv", "that the run in"),
        ("--output=link.csv", "that the run in"),
        ("--output=new.csv --data=new.csv", "which this command uses"),
        ("--output=figure.jpg", ".png, .pdf"),
        ("--level=95", "between 0 and 1"),
        ("--metric=nothing", "They have: "),
        ("--transpose", "Add --test"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_replaced(flags, message, capsys):
    made("unnamed", 1, -3.0)
    shutil.copy("data/test.csv", "new.csv")
    Path("link.csv").symlink_to("data/train.csv")
    before = {x: x.read_bytes() for x in Path().rglob("*") if x.is_file()}
    assert cli(["compare", "real", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert before == {x: x.read_bytes() for x in Path().rglob("*") if x.is_file()}


def test_the_figure_has_the_means_and_intervals_of_the_table():
    curves, finals = (figure := boltz.show(sweep())).axes
    assert [x.get_text() for x in figure.legends[0].texts] == [
        "width=8 (n = 3)",
        "width=16 (n = 3)",
    ]
    assert [x.get_text() for x in finals.get_xticklabels()] == ["8", "16"]
    for index, values in enumerate(SCORES.values()):
        mean, (lower, upper) = np.mean(values), interval(values)
        assert curves.lines[index].get_ydata() == approx([mean - 1, mean])
        band = curves.collections[index].get_paths()[0].vertices[:, 1]
        assert (band.min(), band.max()) == approx((lower - 1, upper))
        bar = finals.containers[index].lines[2][0].get_segments()[0]
        assert bar[:, 1] == approx([lower, upper])


def test_curves_are_averaged_only_over_the_steps_that_every_seed_has_passed():
    runs = [made("a", 0, -3.0, steps=(0, 4, 8)), made("b", 1, -3.0, steps=(0, 6, 12))]
    line = boltz.show({"mine": runs}, metric="mine").axes[0].lines[0]
    assert line.get_xydata() == approx(np.array([[0, 0.5], [4, 4.5], [6, 6.5], [8, 8.5]]))


def test_show_takes_what_fit_returns(first):
    figure = boltz.show({"$a^$": [first[1], first[1]], "b": "real"}, title="$")
    assert [x.get_text() for x in figure.legends[0].texts] == ["$a^$ (n = 1)", "b (n = 1)"]
    assert "no intervals" in figure.get_label()
    assert "differ" not in figure.get_label()
    figure.savefig("shown.png")
    assert len(boltz.show(Path().glob("rea*")).axes) == len(boltz.show([first[1]]).axes) == 2
    with pytest.raises(boltz.InputError, match="other than runs"):
        boltz.show({"a": first[1], "b": ROWS})
    with pytest.raises(boltz.InputError, match="No run has finished"):
        boltz.show([made("stopped", 0, -3.0, status="interrupted")])


def test_a_figure_is_written_for_print():
    runs = [*sweep(), made("odd", 0, -3.0, {"model.width": r"$\nothing$"})]
    assert cli(["compare", *runs, "--output=real/f.png"]) == 0
    assert Image.open("real/f.png").width > 2000
    assert cli(["compare", *runs, "--output=f.pdf"]) == 0
    content = Path("f.pdf").read_bytes()
    assert content.startswith(b"%PDF")
    assert b"/Type3" not in content and b"/Image " not in content.replace(b"/ImageB", b"")
