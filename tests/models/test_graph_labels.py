"""Graphs with labelled nodes, and networkx."""

import dataclasses

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import reference as ref
from flax import nnx
from project import SAVED

import boltz
from boltz import GraphMachine

LABELS = (7, "a", (1, ("b", 2.5)), "7", frozenset({3, "c"}), b"\xff", 0)


def mixed():
    """A path, and one isolated node."""
    graph = nx.Graph()
    graph.add_nodes_from((label, {"bias": i / 4}) for i, label in enumerate(LABELS))
    graph.add_weighted_edges_from(zip(LABELS[1:6], LABELS, [1, -2, 3, -4, 5], strict=False))
    return graph


def same_labels(first, second):
    """Equal, and of the same types."""
    if isinstance(first, tuple) and type(second) is tuple:
        return len(first) == len(second) and all(map(same_labels, first, second))
    return first == second and type(first) is type(second)


@pytest.mark.exactness
@pytest.mark.parametrize("units", ["spin", "binary"])
def test_the_goodness_is_that_of_the_graphs_attributes_in_the_chosen_order(units):
    graph, visible = mixed(), [0, "7", 7]
    model = GraphMachine.from_networkx(graph, visible=visible, units=units)
    assert model.labels == (*visible, "a", LABELS[2], *LABELS[4:6])
    assert (model.num_visible, model.num_hidden, model.hidden_units) == (3, 4, units)
    states = ref.all_states(model)
    x = dict(zip(model.labels, states.T, strict=True))
    wanted = sum(w * x[u] * x[v] for u, v, w in graph.edges(data="weight"))
    wanted += sum(b * x[u] for u, b in graph.nodes(data="bias"))
    np.testing.assert_allclose(model.goodness(states), wanted, atol=1e-5)


def test_a_bare_graph_is_a_fresh_model_and_a_set_takes_the_graphs_order():
    graph = nx.Graph([(5, 2), (2, 9), (9, 0)])
    model = GraphMachine.from_networkx(graph, visible={0, 5, 9})
    assert model.labels == (5, 9, 0, 2)
    assert model.is_untrained() and model.weights[...].all()
    other = GraphMachine.from_networkx(graph, rngs=nnx.Rngs(1))
    assert (other.weights[...] != model.weights[...]).all()
    assert GraphMachine.from_networkx(mixed(), weights=None, bias=None).is_untrained()
    assert GraphMachine.from_networkx(nx.empty_graph("ab")).edges.shape == (0, 2)


def test_weights_and_biases_may_be_named_mapped_listed_or_shared():
    graph = nx.Graph([("a", "b", {"J": 1}), ("b", "c", {"J": 2})])
    nx.set_node_attributes(graph, {"c": 3}, "h")
    for weights, bias in (
        ("J", "h"),
        ({("c", "b"): 2, ("a", "b"): 1}, {"c": 3}),
        ([1, 2], np.array([0, 0, 3])),
    ):
        model = GraphMachine.from_networkx(graph, visible=["c"], weights=weights, bias=bias)
        assert model.edges.tolist() == [[1, 2], [2, 0]]
        assert (model.weights[...].tolist(), model.bias[...].tolist()) == ([1, 2], [3, 0, 0])
    model = GraphMachine.from_networkx(graph, weights=0.5, bias=-1)
    assert (model.weights[...].tolist(), model.bias[...].tolist()) == ([0.5] * 2, [-1] * 3)


def test_a_model_comes_back_from_networkx():
    options = {"visible": ["7", 0], "units": ["spin", "binary"], "hidden_units": "spin"}
    model = GraphMachine.from_networkx(mixed(), **options)
    back = GraphMachine.from_networkx(model.to_networkx())
    assert (back.labels, back.columns) == (model.labels, model.columns)
    for ours, theirs in zip(ref.dense(model), ref.dense(back), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert model.to_networkx().edges["a", 7] == {"weight": 1}


def test_labels_survive_copies_training_and_files(tmp_path):
    model = GraphMachine.from_networkx(mixed(), visible=LABELS[:3], weights=None)
    rows = np.random.default_rng(0).choice([-1, 1], (50, 3))
    fitted = boltz.fit(model, rows, steps=2, validations=1).model
    boltz.save(fitted, tmp_path)
    copies = (nnx.clone(model), jax.jit(lambda x: x)(model), fitted, boltz.load(tmp_path))
    for copy in (*copies, GraphMachine.from_edges(**model.to_arrays())):
        assert same_labels(copy.labels, LABELS)


def test_a_compiled_call_does_not_confuse_labels_that_are_equal():
    through = jax.jit(lambda x: x)
    for labels in ((1, 0), (1.0, 0.0), (True, False)):
        model = GraphMachine.from_networkx(nx.Graph([labels]))
        assert same_labels(through(model).labels, labels)


def test_numpys_scalars_become_pythons(tmp_path):
    graph = nx.Graph([(np.int64(4), (np.int32(1), np.str_("x")))])
    boltz.save(GraphMachine.from_networkx(graph, visible=np.array([4])), tmp_path)
    assert same_labels(boltz.load(tmp_path).labels, (4, (1, "x")))


def test_a_label_that_no_file_can_hold_works_but_is_refused_before_anything_is_written(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Qubit:
        number: int

    model = GraphMachine.from_networkx(nx.Graph([(Qubit(1), (0, Qubit(2)))]))
    assert GraphMachine.from_edges(**model.to_arrays()).labels == (Qubit(1), (0, Qubit(2)))
    with pytest.raises(boltz.InputError, match=r"cannot be saved.*Qubit\(number=1\)"):
        boltz.save(model, tmp_path)
    with pytest.raises(boltz.InputError, match="cannot be saved"):
        boltz.fit(model, np.ones((20, 2)), workdir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_saved_labelled_graph_opens_and_an_unlabelled_one_keeps_its_bytes(tmp_path):
    model = boltz.load(SAVED / "graph-labels_v2.safetensors")
    assert same_labels(model.labels, LABELS)
    assert (model.num_visible, model.offset) == (3, 1.5)
    assert model.goodness([[1, 1, 1, 1, 1, 1, 1], [1, -1, 1, -1, 1, -1, 1]]).tolist() == [
        8.25,
        -2.25,
    ]
    plain = boltz.load(SAVED / "graph_v2.safetensors")
    assert plain.labels == tuple(range(plain.columns.size))
    boltz.save(GraphMachine.from_edges(**plain.to_arrays(), labels=plain.labels), tmp_path / "m")
    boltz.save(plain, tmp_path / "plain")
    assert (tmp_path / "m").read_bytes() == (tmp_path / "plain").read_bytes()
    assert b"labels" not in (tmp_path / "m").read_bytes()


def _dimods():
    graph = nx.Graph()
    graph.add_node("a", bias=1.0, vartype="SPIN")
    return graph


PAIR = nx.Graph(["ab"])


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([(0, 1)], {}, "must be a networkx.Graph"),
        (nx.DiGraph(["ab"]), {}, "directed"),
        (nx.MultiGraph(["ab"]), {}, "multigraph"),
        (nx.Graph(["ab", "bb"]), {}, "self-loop at the node 'b'"),
        (nx.Graph(), {}, "graph is empty"),
        (_dimods(), {}, "opposite sign"),
        (PAIR, {"visible": ["a", "z"]}, "'z', which is not in the graph"),
        (PAIR, {"visible": ["a", "a"]}, "'a' more than once"),
        (PAIR, {"visible": []}, "visible is empty"),
        (PAIR, {"visible": "a"}, "must be a list"),
        (PAIR, {"visible": [{"a"}]}, "hashable"),
        (PAIR, {"weights": "J"}, "no edge has that attribute"),
        (PAIR, {"weights": {("a", "z"): 1}}, "no edge of the graph"),
        (PAIR, {"weights": {("a", "b"): 1, ("b", "a"): 1}}, "twice"),
        (PAIR, {"bias": {"a": np.nan}}, "bias of the node 'a' is nan"),
        (nx.Graph([(0, 1, {"weight": "x"})]), {}, r"weight of the edge \(0, 1\) is 'x'"),
        (nx.Graph([(0, 1, {"weight": 1}), (1, 2)]), {}, r"edge \(1, 2\) has no weight"),
    ],
)
def test_a_bad_graph_is_named(graph, options, message):
    with pytest.raises(boltz.InputError, match=message):
        GraphMachine.from_networkx(graph, **options)


def test_columns_named_as_the_nodes_must_be_in_their_order():
    frame = pd.DataFrame(np.random.default_rng(0).choice([-1, 1], (20, 2)), columns=["b", "a"])
    with pytest.raises(boltz.InputError, match="'b' stands where the model has 'a'"):
        boltz.fit(GraphMachine.from_networkx(PAIR), frame)
    model = GraphMachine.from_networkx(PAIR, visible=frame.columns)
    assert boltz.fit(model, frame, steps=0).model.schema.names == model.labels == ("b", "a")


def test_there_is_one_label_for_each_node():
    with pytest.raises(boltz.InputError, match="names 2 nodes, but there are 3"):
        GraphMachine(2, 1, edges=[], labels=["a", "b"], rngs=nnx.Rngs(0))
