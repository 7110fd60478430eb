"""Sequence weights, and the clusters that a data set keeps."""

import json

import numpy as np
import pytest
from flax import nnx

import boltz
from boltz.cli.main import run
from boltz.data import clusters
from boltz.data.weights import weighted
from boltz.learning.start import prepare


def family(count, width, founders, seed=0):
    """Each row is a founder with about a tenth of its sites drawn anew."""
    random = np.random.default_rng(seed)
    rows = random.integers(0, 21, (founders, width))[random.integers(0, founders, count)]
    changed = random.random(rows.shape) < random.uniform(0, 0.2, (count, 1))
    return np.where(changed, random.integers(0, 21, rows.shape), rows)


def counted(rows, identity):
    rows = np.nan_to_num(rows, nan=-1)
    return np.array([((rows == row).sum(1) / len(row) >= identity).sum() for row in rows])


@pytest.fixture
def fasta(tmp_path):
    letters = np.array(list("-ACDEFGHIKLMNPQRSTVWY"))
    lines = (f">s{i}\n{''.join(letters[row])}\n" for i, row in enumerate(family(200, 20, 40)))
    (path := tmp_path / "family.fasta").write_text("".join(lines))
    return path


@pytest.mark.parametrize("identity", [0.5, 0.8, 1.0])
@pytest.mark.parametrize(("width", "founders"), [(10, 60), (300, 60), (300, 2)])
def test_neighbours_are_those_of_a_direct_count(monkeypatch, width, founders, identity):
    monkeypatch.setattr(clusters, "TILE", 100)
    rows = family(330, width, founders).astype(np.float32)
    rows[rows == 20] = np.nan
    rows[:30] = rows[30:60]
    np.testing.assert_array_equal(clusters.neighbours(rows, identity), counted(rows, identity))


@pytest.mark.parametrize("split", ["cluster", "random"])
def test_each_split_is_weighted_and_training_counts_the_effective_rows(fasta, split):
    data = boltz.load_data(fasta, reweight=0.8, split=split)
    for name in ("train", "valid"):
        np.testing.assert_array_equal(data.weights[name], 1 / counted(getattr(data, name), 0.8))
    start = prepare(boltz.Potts(20, 21, rngs=nnx.Rngs(0)), data.train, data.weights["train"])
    assert start.num_rows == data.weights["train"].sum() < len(data.train) / 2


def test_auto_is_for_alignments_alone(fasta):
    assert boltz.load_data(fasta, reweight="auto").reweight == 0.8
    assert not boltz.load_data(family(60, 5, 3), reweight="auto").weights
    assert boltz.load_data(family(60, 5, 3), reweight="0.6").reweight == 0.6
    for off in (None, "none", False, 0):
        assert not boltz.load_data(fasta, reweight=off).weights


@pytest.mark.parametrize("value", [80, -0.2, "most", float("nan")])
def test_a_bad_identity_is_refused(fasta, value):
    with pytest.raises(boltz.InputError, match=r"--reweight is .* such as 0\.8"):
        boltz.load_data(fasta, reweight=value)


def test_weights_of_ones_own_overrule_auto_and_clash_with_an_identity():
    rows = np.array([[0, 1, 2], [0, 1, 3], [1, 1, 1]])
    data = boltz.load_data(rows, weights=2, reweight="auto")
    assert data.reweight is None
    np.testing.assert_allclose(data.weights["train"], [1, 1.5, 0.5])
    with pytest.raises(boltz.InputError, match="Both --weights and --reweight"):
        boltz.load_data(rows, weights=2, reweight=0.8)


def test_inspect_shows_the_effective_number(fasta, capsys):
    total = (1 / counted(boltz.load_data(fasta, split="none").train, 0.8)).sum()
    assert run(["inspect", str(fasta), "--reweight=0.8", "--split=none", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["effective_rows"] == {"train": pytest.approx(total)}
    assert run(["inspect", str(fasta), "--reweight=0.8", "--split=none"]) == 0
    assert f"{total:.1f} train" in capsys.readouterr().out


def test_a_data_set_keeps_the_clusters_of_its_training_rows(fasta):
    data = boltz.load_data(fasta)
    assert data.split_by == "cluster"
    own = clusters.clusters(data.train)
    np.testing.assert_array_equal(data.clusters[:, None] == data.clusters, own[:, None] == own)
    other = boltz.load_data(fasta, split="contiguous")
    assert (other.split_by, other.clusters) == ("contiguous", None)


@pytest.mark.parametrize("whole", [False, True])
def test_groups_follow_their_rows_when_some_weigh_nothing(whole):
    group = np.arange(200) // 5
    data = boltz.load_data(np.stack([group, group], 1), split="group:0")
    data = weighted(data, np.arange(200 if whole else len(data.train)) % 3 / 2)
    assert data.split_by == "group"
    np.testing.assert_array_equal(data.clusters, data.train[:, 0])
