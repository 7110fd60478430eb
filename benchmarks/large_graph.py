"""Builds, colours and sweeps a graph of a million nodes, and prints the time and the peak memory.

python benchmarks/large_graph.py [random | hub | lattice]
"""

import resource
import sys
import time

import jax
import numpy as np

import boltz

NODES, EDGES = 10**6, 2 * 10**6


def edges_of(kind: str, rng: np.random.Generator) -> np.ndarray:
    if kind == "lattice":
        grid = np.arange(NODES).reshape(1000, 1000)
        return np.stack([np.stack([grid, np.roll(grid, 1, a)], -1) for a in (0, 1)]).reshape(-1, 2)
    pairs = rng.integers(0, NODES, (EDGES + 1000, 2))
    if kind == "hub":
        pairs[:NODES] = np.column_stack([np.zeros(NODES), np.arange(NODES)])
    codes = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]) @ [NODES, 1])
    return np.column_stack(np.divmod(rng.permutation(codes)[:EDGES], NODES))


def main(kind: str = "random") -> None:
    rng = np.random.default_rng(0)
    edges = edges_of(kind, rng)
    start = time.perf_counter()
    model = boltz.GraphMachine.from_edges(
        edges=edges, weights=rng.normal(0, 0.3, len(edges)), bias=np.zeros(NODES)
    )
    boltz.sample(model, jax.random.key(0), 8, num_sweeps=10)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    degree = np.bincount(edges.ravel()).max()
    print(f"{len(edges):,} edges, largest degree {degree:,}: {seconds:.1f} s, {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
