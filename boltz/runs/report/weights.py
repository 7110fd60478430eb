"""Which of a model's weights are shown, family by family."""

from typing import Any

import numpy as np

from boltz.runs import families
from boltz.runs.pictures import Look
from boltz.runs.report import matrices
from boltz.runs.report.matrices import Axis
from boltz.runs.report.panels import Chart, Panel, Series

_MOST_ARRAYS = 4


_HIDDEN = Axis("hidden units")


def panels(model: Any, look: Look) -> list[Panel]:
    if model.has_own_code():
        return _network(families.contents(model)[1], model.columns.space.size, look)
    family, arrays = families.family_of(model), model.to_arrays()
    if family in ("bm", "potts", "semi_rbm"):
        n, size = model.columns.space.num_visible, model.columns.space.size
        weights = arrays["weights"].reshape(size, size)
        found = [matrices.among("Visible to visible", weights[:n, :n], look)]
        if size > n:
            found.insert(0, matrices.onto_hidden("Visible to hidden", weights[:n, n:], look))
        if size > n and family != "semi_rbm":
            found.append(matrices.matrix("Hidden to hidden", weights[n:, n:], _HIDDEN, _HIDDEN))
        return found
    if family == "rbm":
        return [matrices.onto_hidden("Visible to hidden", arrays["weights"], look)]
    if family == "dbm":
        return _layers(arrays["weights"], look)
    if family == "graph":
        return [_graph(arrays["edges"], arrays["weights"], model.columns.size, look)]
    if family == "maxent":
        return _maxent(model.to_arrays(convention=model.units), look)
    if family == "undirected":
        return _network(arrays["net"], model.columns.space.size, look)
    return _directed(family, arrays, look)


def _maxent(arrays: dict[str, Any], look: Look) -> list[Panel]:
    pairs = arrays.get("weights")
    found = [] if pairs is None else [matrices.among("Couplings of pairs", pairs, look)]
    for name, title, across in (
        ("bias", "Biases", "unit"),
        ("triplet_weights", "Couplings of triplets", "triplet"),
        ("potential", "The potential V(K)", "active units"),
    ):
        if name in arrays:
            dots = Series(name, "dots", np.arange(len(arrays[name])), arrays[name])
            found.append(Chart(title, "In the gauge of boltz couplings.", across, "value", [dots]))
    return found


def _directed(family: str, arrays: dict[str, Any], look: Look) -> list[Panel]:
    if family == "nade":
        return [
            matrices.onto_hidden("Visible to hidden", arrays["hidden_weights"], look),
            matrices.onto_hidden("Hidden to the fields", arrays["output_weights"], look),
        ]
    if family == "neural_fvsbn":
        sizes, rows = matrices.by_column(np.linalg.norm(arrays["hidden_weights"], axis=2), look)
        networks = Axis("the sites' networks, in the order of drawing")
        return [matrices.matrix("Into each site's network", sizes, rows, networks, signed=False)]
    direct = matrices.among("From earlier columns to later", arrays["weights"], look)
    return [*_layers(arrays["hidden_weights"], look), direct] if family == "made" else [direct]


def _layers(weights: list[np.ndarray], look: Look) -> list[Panel]:
    found = [matrices.onto_hidden("Visible to layer 1", weights[0], look)]
    for k, matrix in enumerate(weights[1:_MOST_ARRAYS], 1):
        axes = Axis(f"layer {k}"), Axis(f"layer {k + 1}")
        found.append(matrices.matrix(f"Layer {k} to layer {k + 1}", matrix, *axes))
    return found


def _network(arrays: dict[str, np.ndarray], num_units: int, look: Look) -> list[Panel]:
    """Its largest arrays. One with a row for each unit is taken to act on the units."""
    filled = {name: x for name, x in arrays.items() if x.size}
    found = []
    for name in sorted(filled, key=lambda name: -filled[name].size)[:_MOST_ARRAYS]:
        array = filled[name].astype(np.float32)
        title = f"{name} {list(array.shape)}"
        if array.ndim == 2 and len(array) == num_units:
            found.append(matrices.onto_hidden(title, array, look, "outputs"))
        elif array.ndim >= 2:
            axes = Axis("its leading axes"), Axis("its last axis")
            found.append(matrices.matrix(title, array.reshape(-1, array.shape[-1]), *axes))
        else:
            entries = Series("entries", "dots", np.arange(array.size), array.ravel())
            few = array.size <= 2048
            chart = Chart(title, "Each entry of the array.", "entry", "value", [entries])
            found.append(chart if few else matrices.histogram(title, array, "entries"))
    return found


def _graph(edges: np.ndarray, weights: np.ndarray, size: int, look: Look) -> Panel:
    if size > matrices.MOST_CELLS:
        return matrices.histogram("Weights of the edges", weights, "edges")
    matrix, n = np.zeros((size, size), np.float32), look.schema.width
    matrix[tuple(edges.T)] = weights
    nodes = Axis("nodes", lambda i: look.name(i) if i < n else f"hidden {i - n}")
    return matrices.matrix("Weights of the edges", matrix + matrix.T, nodes, nodes)
