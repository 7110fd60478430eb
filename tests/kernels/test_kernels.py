"""The kernels at sizes that span several tiles, and on large models with known answers."""

import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full
from flax import nnx
from scipy import special

import boltz
from boltz.kernels import random, sweeps

pytestmark = pytest.mark.exactness

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def with_hubs(n):
    pairs = np.sort((n * np.random.default_rng(0).random((2 * n, 2)) ** 3).astype(int))
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: zoo.machine(50, 21, "spin", "binary", scale=0.2),
        lambda: zoo.dbm(11, (7, 9, 5), "spin", "binary", scale=0.4),
        lambda: zoo.graph(with_hubs(3000), 3000, 2000, 0.2, hidden_units="binary"),
        *full(
            lambda: zoo.machine(33, 0, scale=0.3),
            lambda: zoo.machine(1, 0),
            lambda: zoo.rbm(37, 19, "binary", "spin", scale=0.3),
        ),
    ],
)
def test_kernels_match_a_site_by_site_chain_draw_for_draw(make, key):
    """On sizes that span several tiles, with a clamp, a base and a β for each sweep and chain."""
    model, rng = make(), np.random.default_rng(0)
    (w, b), n, off = ref.dense(model), model.columns.space.size, model.columns.space.off
    x = np.where(rng.random((40, n)) < 0.5, 1.0, off)
    clamp, base = rng.random(x.shape) < 0.3, rng.normal(size=x.shape).astype(np.float32)
    betas = rng.random((2, 40), np.float32)
    states, gaps = sweeps.along(
        model.structure(), key, x.astype("f4"), betas, base=base, clamp=clamp
    )

    order = np.arange(n)
    if isinstance(model, boltz.GraphMachine):
        order = np.argsort(model.graph.wiring.places)
    elif not isinstance(model, boltz.BoltzmannMachine):
        layers = model.structure().split(order)
        order = np.concatenate([*layers[1::2], *layers[::2]])
    for index, beta in enumerate(betas):
        words = random.for_sweep(random.words_of(key), jnp.int32(index))
        counter = (jnp.arange(40, dtype="u4")[:, None], jnp.arange(n, dtype="u4"))
        uniform = (np.asarray(random.threefry(words, counter)[0]) + 0.5) / 2**32
        for i in order:
            field = (1 - beta) * base[:, i] + beta * (x @ w[i] + b[i])
            drawn = np.where(uniform[:, i] < special.expit((1 - off[i]) * field), 1, off[i])
            x[:, i] = np.where(clamp[:, i], x[:, i], drawn)
        np.testing.assert_allclose(
            gaps[index],
            ref.goodness(model, x) - (base * x).sum(1),
            atol=1e-4,
            rtol=1e-5 * (n > 100),
        )
    np.testing.assert_array_equal(states, x)


@pytest.mark.full
def test_a_machine_spread_over_several_tiles_samples_exactly(key):
    parts = [zoo.machine(6, 0, seed=seed) for seed in range(12)]
    places = np.random.default_rng(0).permutation(72).reshape(12, 6)
    weights, bias = np.zeros((72, 72)), np.zeros(72)
    for part, place in zip(parts, places, strict=True):
        weights[np.ix_(place, place)], bias[place] = ref.dense(part)
    joined = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias)
    samples = boltz.sample(joined, key, 20_000, num_sweeps=40)
    for part, place in zip(parts, places, strict=True):
        assert ref.Exact(part).p_value(samples[:, place]) > ref.THRESHOLD
    estimate = boltz.log_partition(joined, key)
    assert estimate.method == "anneal"
    assert estimate.lower <= sum(map(ref.log_z, parts)) <= estimate.upper < estimate.lower + 0.11


@pytest.mark.full
@pytest.mark.parametrize("family", ["bm", "rbm"])
def test_a_table_of_many_kinds_of_column_samples_exactly(family, key):
    """Independent parts with categories of very different sizes, joined and shuffled."""
    make = zoo.machine if family == "bm" else zoo.rbm
    types = [[boltz.Categorical(q), zoo.REAL, "spin", zoo.THREE] for q in (2, 3, 5, 9, 9, 40, 2, 7)]
    parts = [make(4, 1, x, scale=0.5, seed=seed) for seed, x in enumerate(types)]
    # A column is (part, index). Each part has one hidden unit, with the index 4.
    columns = np.random.default_rng(0).permutation([(p, i) for p in range(8) for i in range(4)])
    columns = np.vstack([columns, [(p, 4) for p in range(8)]])
    units = [(p, u) for p, i in columns for u in np.flatnonzero(parts[p].columns.owner == i)]
    arrays = [ref.dense(part) for part in parts]
    weights = np.array([[arrays[p][0][u, v] if p == q else 0 for q, v in units] for p, u in units])
    bias = np.array([arrays[p][1][u] for p, u in units])
    options = {"units": [types[p][i] for p, i in columns[:32]]}
    for name in ("centre", "log_scale"):
        options[name] = [parts[p].to_arrays()[name][0] for p, i in columns if i == 1]
    if family == "bm":
        joined = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, **options)
    else:
        joined = boltz.RBM.from_arrays(
            weights=weights[:-8, -8:], visible_bias=bias[:-8], hidden_bias=bias[-8:], **options
        )
    samples = boltz.sample(joined, key, 10_000, num_sweeps=25, hidden=True)
    for p, part in enumerate(parts):
        own = [columns.tolist().index([p, i]) for i in range(5)]
        assert ref.Exact(part).p_value(samples[:, own]) > ref.THRESHOLD
    estimate = boltz.log_partition(joined, key, method="anneal")
    assert estimate.lower <= sum(map(ref.log_z, parts)) <= estimate.upper < estimate.lower + 0.11


@pytest.mark.parametrize(
    ("side", "log_z", "correlation"), [(8, 60.14178, 0.74579), *full((16, 238.64226, 0.72653))]
)
def test_the_critical_lattice_has_kaufmans_values(side, log_z, correlation, key):
    model = boltz.GraphMachine.lattice((side, side), weights=CRITICAL)
    samples = boltz.sample(model, key, 1000, init=np.ones(side**2), num_sweeps=2 * side**2)
    each = samples[:, model.edges].prod(-1).mean(1)
    assert abs(each.mean() - correlation) < 4 * each.std() / np.sqrt(len(each)) < 0.02
    estimate = boltz.log_partition(model, key, effort=3e8)
    assert estimate.lower < log_z < estimate.upper < estimate.lower + 0.3


@pytest.mark.full
def test_a_large_network_is_sampled_and_annealed_by_gradients(key):
    """Too many units to sweep one by one, in independent sets of five."""

    class Tiled(nnx.Module):
        def __init__(self, net):
            self.net = net

        def __call__(self, x):
            return self.net(x.reshape(-1, 5)).reshape(len(x), -1).sum(1)

    part = zoo.mlp(5, scale=0.6)
    model = boltz.Undirected(Tiled(part.net), (8, 5))
    samples = boltz.sample(model, key, 3000).reshape(-1, 5)
    assert ref.Exact(part).p_value(samples) > ref.THRESHOLD
    estimate = boltz.log_partition(model, key)
    assert estimate.lower < 8 * ref.log_z(part) < estimate.upper < estimate.lower + 0.11
    rows = ref.with_gaps(samples[:24], 0.8)
    estimate = boltz.log_likelihood(model, rows.reshape(3, 40), key)
    assert estimate.lower < ref.log_likelihoods(part, rows).sum() / 3 < estimate.upper
    assert estimate.upper < estimate.lower + 0.25
