import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz import GraphMachine


def test_one_edge_has_no_factor_of_two(key):
    model = GraphMachine.from_edges(edges=[(1, 0)], weights=[1], bias=[0, 0])
    assert boltz.log_partition(model, key).value == pytest.approx(1.8201, abs=1e-4)
    assert boltz.complete(model, [[1, np.nan]], key).means[0, 1] == pytest.approx(0.7616, abs=1e-4)


@pytest.mark.full
def test_a_graph_may_have_no_edges(key, tmp_path):
    boltz.save(GraphMachine.from_edges(edges=[], weights=[], bias=[1]), tmp_path)
    model = boltz.load(tmp_path)
    assert boltz.sample(model, key, 20_000).mean() == pytest.approx(0.7616, abs=0.02)
    assert boltz.fit(model, [[1], [-1]], steps=300, validations=1).validation.value > -0.7


@pytest.mark.parametrize(
    ("shape", "periodic", "count"),
    [
        ((5,), True, 5),
        ((3, 4), True, 24),
        ((3, 4), False, 17),
        ((2, 3), True, 9),
        ((1, 3, 3), True, 18),
    ],
)
def test_a_lattice_joins_nearest_neighbours(shape, periodic, count):
    model = GraphMachine.lattice(shape, periodic=periodic, weights=0.5, bias=np.ones(shape))
    steps = np.abs(np.diff(np.unravel_index(model.edges, shape)))[..., 0].T
    steps = np.minimum(steps, shape - steps) if periodic else steps
    assert steps.sum(1).tolist() == [1] * count
    assert model.goodness(np.ones((1, model.num_visible))) == count / 2 + np.prod(shape)


def test_an_even_lattice_takes_two_colours():
    assert GraphMachine.lattice((6, 8)).graph.wiring.colours.max() == 1


@pytest.mark.parametrize("kind", ["star", "complete", "scale-free"])
def test_tiles_hold_each_node_once_share_no_edge_and_grow_with_the_edges(kind):
    n = 60 if kind == "complete" else 20_000
    pairs = {
        "star": np.column_stack([np.zeros(n, int), np.arange(n)]),
        "complete": np.argwhere(np.ones((60, 60))),
        "scale-free": np.sort((n * np.random.default_rng(0).random((3 * n, 2)) ** 4).astype(int)),
    }[kind]
    edges = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    wiring = zoo.graph(edges, n).graph.wiring
    tiles = [tile[tile < n] for band in wiring.tiles for tile in band.nodes]
    np.testing.assert_array_equal(np.sort(np.concatenate(tiles)), np.arange(n))
    numbers = np.repeat(np.arange(len(tiles)), list(map(len, tiles)))[
        np.argsort(np.concatenate(tiles))
    ]
    assert np.diff(numbers[edges]).all()
    assert sum(band.neighbours.size for band in wiring.tiles) < 3 * (2 * len(edges) + n)


def test_a_graph_with_hidden_nodes_learns_its_source():
    source = zoo.MATRIX["graph"]()
    rows = ref.exact_rows(source, 5000)
    run = boltz.fit(GraphMachine(4, 3, edges=zoo.WHEEL, rngs=nnx.Rngs(0)), rows, steps=1000)
    fitted, true = (ref.log_likelihoods(x, rows[:500]).mean() for x in (run.model, source))
    assert fitted > true - 0.02
    np.testing.assert_array_equal(run.model.edges, zoo.WHEEL)


def test_a_crowded_graph_needs_no_array_of_states_by_edges():
    model = zoo.graph(np.argwhere(np.tri(200, k=-1)), 200, scale=0.1)
    states = np.random.default_rng(0).choice([-1.0, 1.0], (100, 200)).astype(np.float32)
    structure, (w, _) = model.structure(), ref.dense(model)
    np.testing.assert_allclose(model.goodness(states), ref.goodness(model, states), atol=1e-3)
    np.testing.assert_allclose(structure.couple(states), states @ w, atol=1e-4)
    for traced in (
        jax.jit(jax.grad(boltz.contrast)).trace(model, states, states),
        jax.jit(structure.couple).trace(states),
    ):
        assert traced.lower().compile().memory_analysis().temp_size_in_bytes < 100 * 19_900


def test_the_edges_are_neither_shared_nor_leaves():
    edges = np.array([[0, 1]], np.int32)
    model = GraphMachine.from_edges(edges=edges, weights=1, bias=[0, 0, 0])
    edges[0, 1] = 2
    model.to_arrays()["edges"][0, 1] = 2
    assert model.edges.tolist() == [[0, 1]]
    assert len(jax.tree.leaves(model)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [(0, 1), (2, 2)]}, r"edges\[1\] is a self-loop.*node 2"),
        ({"edges": [(0, 1), (1, 0)]}, r"edges\[0\] and edges\[1\].*given twice"),
        ({"edges": [(0, 1), (1, 3)]}, r"edges\[1\] is \[1, 3\].*out of range.*0 to 2"),
        ({"edges": [(0, 1), (-1, 1)]}, "out of range"),
        ({"edges": [(0, 1), (2**32 + 2, 1)]}, "out of range"),
        ({"edges": [(0, 1), (0.5, 1)]}, "whole numbers"),
        ({"edges": [(0, 1), (np.nan, 1)]}, "whole numbers"),
        ({"edges": [(0, 1, 2)]}, r"\[edges, 2\]"),
        ({"weights": [1]}, r"weights has the shape \[1\], but must be \[2\]"),
        ({"num_visible": 4}, "only 3 nodes"),
        ({"units": zoo.THREE}, "binary or spin"),
    ],
)
def test_bad_graphs_are_refused(arguments, message):
    good = {"edges": [(0, 1), (1, 2)], "weights": [1, 1], "bias": [0, 0, 0]}
    with pytest.raises(boltz.InputError, match=message):
        GraphMachine.from_edges(**{**good, **arguments})
