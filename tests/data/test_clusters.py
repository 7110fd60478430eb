import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import boltz
from boltz.data import clusters as module
from boltz.data.clusters import clusters


def family(rng, rows, sites, states):
    """Each row is a mutant of an earlier one."""
    found = rng.integers(states, size=(rows, sites))
    for row in range(1, rows):
        kept = rng.random(sites) > rng.choice([0, 0.1, 0.3, 0.8])
        found[row, kept] = found[rng.integers(row), kept]
    return rng.permutation(found)


@pytest.mark.parametrize("states", [2, 5, 21, 300])
@pytest.mark.parametrize("identity", [0.5, 0.8, 1])
def test_clusters_are_the_components_of_all_close_pairs(states, identity, monkeypatch):
    monkeypatch.setattr(module, "TILE", 64)
    monkeypatch.setattr(module, "BATCH", 2000)
    rows = family(np.random.default_rng(states), 200, 30, states)
    close = (rows[:, None] == rows).mean(axis=2) >= identity
    assert clusters(rows, identity).tolist() == connected_components(close)[1].tolist()


@pytest.mark.parametrize("classes", [2, 4, 8])
def test_the_screen_keeps_every_close_pair_and_few_others(classes):
    rows = family(np.random.default_rng(0), 200, 100, 21)
    passed = module._screen(rows, 80, classes)[0](rows, rows)
    assert passed[(rows[:, None] == rows).sum(axis=2) >= 80].all() and passed.mean() < 0.2


@pytest.mark.parametrize(("identity", "equal"), [(0.07, 7), (0.29, 29), (0.8, 80), (0.801, 81)])
def test_the_threshold_itself_links(identity, equal):
    def pair(count):
        return np.stack([np.zeros(100), np.arange(100) >= count])

    assert clusters(pair(equal), identity).tolist() == [0, 0]
    assert clusters(pair(equal - 1), identity).tolist() == [0, 1]


def test_a_gap_equals_a_gap_and_an_unknown_only_an_unknown():
    nan = np.nan
    rows = [[nan, nan, nan, 1], [0, 0, 0, 1], [nan, nan, nan, 2], [0, 0, 0, 2], [-1, -1, -1, 1]]
    assert clusters(np.array(rows), 0.75).tolist() == [0, 1, 0, 1, 2]


def test_a_long_wait_is_announced_with_a_way_round(monkeypatch, caplog):
    rows = np.eye(20)
    clusters(rows)
    monkeypatch.setattr(module, "_SLOW", 1000)
    clusters(rows, 1)
    assert not caplog.text
    clusters(rows)
    assert "20 different rows" in caplog.text and "--split=cluster:1" in caplog.text


def test_no_rows_one_row_and_a_wrong_identity():
    assert clusters(np.zeros((0, 3))).tolist() == [] and clusters(np.zeros((1, 3))).tolist() == [0]
    for identity in (0, 80, np.nan):
        with pytest.raises(boltz.InputError, match=r"try 0\.8"):
            clusters(np.zeros((2, 3)), identity)
