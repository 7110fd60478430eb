"""`boltz audit` reads whatever a sampler wrote, and names what is wrong with it."""

import json

import numpy as np
import pandas as pd
import pytest
import zoo
from reference import Exact

import boltz
from boltz.cli.main import run as cli

COUNT = 600


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audited(capsys, model, samples, *flags):
    boltz.save(model, "model.safetensors")
    status = cli(["audit", "--model=model.safetensors", f"--samples={samples}", "--json", *flags])
    out, err = capsys.readouterr()
    assert status in (0, 2)
    return err if status else json.loads(out, parse_constant=pytest.fail)


def spins(**schema):
    """Five visible spins, and two hidden bits."""
    model = zoo.rbm(5, 2, "spin", "binary")
    model.schema = boltz.Schema(5, **schema) if schema else None
    return model


def test_a_failed_audit_exits_0_unless_it_is_strict(capsys):
    np.save("hot.npy", Exact(spins(), temperature=2).draw(COUNT))
    found = audited(capsys, spins(), "hot.npy")
    assert (found["verdict"], found["passed"], found["missed_modes"]) == ("failed", False, [])
    assert found["effective_temperature"]["lower"] < 2 < found["effective_temperature"]["upper"]
    command = ["audit", "--model=model.safetensors", "--strict"]
    with pytest.raises(SystemExit, match="1"):
        cli([*command, "--samples=hot.npy"])
    assert "The samples are too hot" in capsys.readouterr().out
    np.save("right.npy", Exact(spins()).draw(COUNT))
    assert cli([*command, "--samples=right.npy"]) == 0
    assert capsys.readouterr().out.startswith("Verdict: passed.")


@pytest.mark.parametrize("names", [None, tuple("abcde")])
@pytest.mark.parametrize("width", [5, 7])
@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_visible_rows_and_whole_states_are_told_apart(capsys, names, width, suffix):
    samples = Exact(spins()).draw(COUNT)[:, :width]
    np.save("x.npy", samples)
    np.savetxt("x.csv", samples, "%d", ",")
    found = audited(capsys, spins(names=names), f"x.{suffix}")
    assert found["passed"]
    assert found["moments"]["num_means"] == width


def test_columns_are_matched_and_reported_by_name(capsys):
    frame = pd.DataFrame(Exact(spins()).draw(COUNT)[:, :5], columns=[*"abcde"])
    frame[[*"edcba"]].to_csv("x.csv")
    assert audited(capsys, spins(names=tuple("abcde")), "x.csv")["passed"]
    frame.assign(d=1)[[*"edcba"]].to_csv("x.csv")
    worst = audited(capsys, spins(names=tuple("abcde")), "x.csv")["moments"]["worst"][0]
    assert "d" in worst["name"].split()
    assert 3 in worst["columns"]


@pytest.mark.parametrize("column", ["num_occurrences", "reads"])
def test_counts_stand_for_repeated_rows(capsys, column):
    rows, counts = np.unique(Exact(spins()).draw(COUNT), axis=0, return_counts=True)
    frame = pd.DataFrame(rows.astype(int)).iloc[:, ::-1]
    frame.assign(energy=-goodness(rows), **{column: counts}).to_csv("x.csv")
    flags = ["--counts=reads", "--drop=energy"] if column == "reads" else []
    found = audited(capsys, spins(), "x.csv", *flags)
    assert (found["passed"], found["samples"]["count"]) == (True, COUNT)


@pytest.mark.parametrize(
    ("column", "energy"), [("Num Occurrences", 0), ("num_occurrences", "#DIV/0!")]
)
def test_counts_are_not_lost_to_their_spelling_or_to_a_bad_energy(capsys, key, column, energy):
    model = spins(names=tuple("abcde"))
    rows, counts = np.unique(Exact(model).draw(COUNT)[:, :5], axis=0, return_counts=True)
    energies = [energy] + [-1.5] * (len(rows) - 1)
    frame = pd.DataFrame(rows, columns=[*"abcde"]).assign(Energy=energies, **{column: counts})
    frame.to_csv("x.csv", index=False)
    assert audited(capsys, model, "x.csv")["samples"]["count"] == COUNT
    assert boltz.audit(model, frame, key).samples.count == COUNT


def goodness(states):
    return np.asarray(spins().goodness(states))


def test_sequences_are_read_with_the_models_alphabet(capsys, tmp_path):
    model = zoo.potts(4, 3)
    model.schema = boltz.Schema(4, alphabet="GCA")
    rows = Exact(model).draw(COUNT).astype(int)

    def write():
        text = "".join(f">{i}\n{''.join('GCA'[x] for x in row)}\n" for i, row in enumerate(rows))
        (tmp_path / "x.fasta").write_text(text)

    write()
    assert audited(capsys, model, "x.fasta")["passed"]
    rows[:, 1] = 2
    write()
    assert "site 2=" in audited(capsys, model, "x.fasta")["moments"]["worst"][0]["name"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:, :6], "has 6 columns, but the model has 5 visible units, or 7 with"),
        (lambda x: (x[:, :5] + 1) / 2, "found 0, but the unit is of the type spin"),
        (lambda x: 2.0 * (x > 0) - 1, "found -1, but the hidden unit is of the type binary"),
        (lambda x: x[:7], "holds 7 samples, which is too few"),
    ],
    ids=["width", "bits", "hidden spins", "few"],
)
def test_bad_samples_exit_2_and_are_named(capsys, change, message):
    np.savetxt("x.csv", change(Exact(spins()).draw(50)), "%d", ",")
    error = audited(capsys, spins(), "x.csv")
    assert message in error
    assert "Error: x.csv" in error


def test_a_threshold_from_training_does_not_hide_the_wrong_unit_type(capsys):
    model = zoo.machine(4, 0)
    model.schema = boltz.Schema(4, threshold=0.5)
    np.save("x.npy", 2 * Exact(model).draw(COUNT) - 1)
    assert "found -1, but the unit is of the type binary" in audited(capsys, model, "x.npy")
    assert audited(capsys, model, "x.npy", "--binarize=0")["passed"]
