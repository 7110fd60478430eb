"""Small models of every family, and the matrix of models and samplers that is tested."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import boltz

THREE, REAL = boltz.Categorical(3), boltz.Gaussian()
TABLE = ["binary", THREE, REAL, "spin", REAL]


def _sites(num_visible, num_hidden, units, groups):
    """A number for each unit, shared by the states of a category and the bits of a group."""
    kinds = units if isinstance(units, list) else [units] * num_visible
    numbers = np.arange(num_visible + num_hidden)
    for group in groups or ():
        numbers[group] = group[0]
    return np.repeat(
        numbers, [getattr(x, "num_states", 1) for x in kinds] + [1] * num_hidden
    ), kinds


def _scales(rng, kinds):
    count = kinds.count(REAL)
    return (
        {"centre": rng.normal(5, 2, count), "log_scale": rng.normal(0, 0.7, count)} if count else {}
    )


def machine(num_visible, num_hidden, units="binary", hidden_units=None, scale=0.8, seed=0, **roles):
    rng = np.random.default_rng(seed)
    sites, kinds = _sites(num_visible, num_hidden, units, roles.get("groups"))
    upper = np.triu(rng.normal(0, scale, (len(sites),) * 2), 1) * (sites[:, None] != sites)
    return boltz.BoltzmannMachine.from_arrays(
        weights=upper + upper.T,
        bias=rng.normal(0, 0.4, len(sites)),
        num_visible=num_visible,
        units=units,
        hidden_units=hidden_units,
        **_scales(rng, kinds),
        **roles,
    )


def rbm(num_visible, num_hidden, units="binary", hidden_units=None, scale=0.8, seed=0, **roles):
    rng, (sites, kinds) = np.random.default_rng(seed), _sites(num_visible, 0, units, None)
    return boltz.RBM.from_arrays(
        weights=rng.normal(0, scale, (len(sites), num_hidden)),
        visible_bias=rng.normal(0, 0.4, len(sites)),
        hidden_bias=rng.normal(0, 0.4, num_hidden),
        units=units,
        hidden_units=hidden_units,
        **_scales(rng, kinds),
        **roles,
    )


def semi_rbm(num_visible, num_hidden, *args, **options):
    arrays = machine(num_visible, num_hidden, *args, **options).to_arrays()
    arrays["weights"][-num_hidden:, -num_hidden:] = 0
    return boltz.SemiRBM.from_arrays(**arrays)


def dbm(num_visible, layers, units="binary", hidden_units=None, scale=1.0, seed=0):
    rng, (sites, kinds) = np.random.default_rng(seed), _sites(num_visible, 0, units, None)
    sizes = (len(sites), *layers)
    return boltz.DBM.from_arrays(
        weights=[rng.normal(0, scale, pair) for pair in itertools.pairwise(sizes)],
        biases=[rng.normal(0, 0.4, size) for size in sizes],
        units=units,
        hidden_units=hidden_units,
        **_scales(rng, kinds),
    )


def potts(num_sites, num_states, scale=0.8, seed=0):
    arrays = machine(
        num_sites, 0, boltz.Categorical(num_states), scale=scale, seed=seed
    ).to_arrays()
    shape = (num_sites, num_states)
    return boltz.Potts.from_arrays(
        weights=arrays["weights"].reshape(shape * 2), bias=arrays["bias"].reshape(shape)
    )


def sparse_potts(num_sites, num_states, share=0.6, scale=0.8, seed=0):
    """Its edges come in any order, and either way round. The last site has none."""
    rng, pairs = np.random.default_rng(seed), np.column_stack(np.triu_indices(num_sites - 1, 1))
    edges = rng.permuted(rng.permutation(pairs)[: int(np.ceil(share * len(pairs)))], axis=1)
    return boltz.Potts.from_arrays(
        weights=rng.normal(0, scale, (len(edges), num_states, num_states)),
        bias=rng.normal(0, 0.5, (num_sites, num_states)),
        edges=edges,
    )


def protein(num_sites, num_states, num_hidden):
    rng, shape = np.random.default_rng(0), (num_sites, num_states)
    return boltz.ProteinRBM.from_arrays(
        weights=rng.normal(0, 0.8, (*shape, num_hidden)),
        bias=rng.normal(0, 0.4, shape),
        hidden_bias=rng.normal(0, 0.4, num_hidden),
        log_gain=rng.normal(0, 0.3, num_sites),
        likeness=np.eye(num_states) + rng.normal(0, 0.3, (num_states, num_states)),
        frequencies=rng.dirichlet(np.full(num_states, 9), num_sites),
    )


def graph(edges, num_nodes, num_visible=None, scale=0.5, seed=0, **options):
    rng = np.random.default_rng(seed)
    return boltz.GraphMachine.from_edges(
        edges=edges,
        weights=rng.normal(0, scale, len(edges)),
        bias=rng.normal(0, 0.4, num_nodes),
        num_visible=num_visible,
        **options,
    )


def maxent(n, units="binary", *, pairs=True, synchrony=False, triplets=None, scale=0.6, seed=0):
    rng, arrays = np.random.default_rng(seed), machine(n, 0, scale=scale, seed=seed).to_arrays()
    return boltz.MaxEnt.from_arrays(
        bias=arrays["bias"],
        weights=arrays["weights"] if pairs else None,
        potential=np.append(0, rng.normal(0, 0.7, n)) if synchrony else None,
        triplets=triplets,
        triplet_weights=None if triplets is None else rng.normal(0, scale, len(triplets)),
        units=units,
    )


def ferromagnet(n, coupling, bias=0.0):
    return boltz.BoltzmannMachine.from_arrays(
        weights=coupling * (1 - np.eye(n)), bias=np.full(n, bias), units="spin"
    )


def narrow_mode(signs=1):
    """Its log Z is 74.3214, but all that annealing finds of it is 69.31."""
    return boltz.RBM.from_arrays(
        weights=3 * np.ones((100, 1)) * signs,
        visible_bias=np.zeros(100),
        hidden_bias=[5 - 100 * np.log(np.cosh(3))],
        units="spin",
        hidden_units="binary",
    )


def shaken(net, scale, seed=0):
    rng = np.random.default_rng(seed)
    for _, parameter in nnx.to_flat_state(nnx.state(net, nnx.Param)):
        parameter[...] += rng.normal(0, scale, parameter.shape).astype(np.float32)
    return net


def filters(*sizes, scale=0.5, **options):
    model = shaken(boltz.ConvMachine(*sizes, **options, rngs=nnx.Rngs(0)), scale)
    model.filter_bias[...] += 3.5
    model.bias[...] = model.bias[...].at[-sizes[2] :].add(3.5)
    # A bias has two parts. These are the ones that its structure gives back, with no rounding.
    model = jax.tree.map(lambda x: (1024 * x).round() / 1024, model)
    nnx.update(model, model.parameters_of(model.structure()))
    return model


def mlp(num_columns, units="binary", scale=0.4, **roles):
    size = len(_sites(num_columns, 0, units, None)[0])
    net = shaken(boltz.MLP(size, (6,), rngs=nnx.Rngs(0)), scale)
    return boltz.Undirected(net, (num_columns,), units, **roles)


class Cubic(nnx.Module):
    """Affine in columns 0 and 1, and in 2 and 3. Column 4 enters through a curve."""

    def __init__(self, states=()):
        rng = np.random.default_rng(0)
        size = 2 * int(np.prod(states))
        self.w = nnx.Param(jnp.asarray(rng.normal(0, 0.8, (size, size)), jnp.float32))
        self.b = nnx.Param(jnp.asarray(rng.normal(0, 0.5, (5, *states)), jnp.float32))

    def __call__(self, x):
        a, b, c = (part.reshape(len(x), -1) for part in (x[:, :2], x[:, 2:4], x[:, 4]))
        pairs = (a @ self.w[...] * b).sum(1) * jnp.cos(2 * c[:, 0])
        return pairs + (x * self.b[...]).reshape(len(x), -1).sum(1)


class Gated(nnx.Module):
    """Affine in its hidden units, whose fields are curved in the visible ones."""

    def __init__(self, size, num_hidden, scale=0.8, seed=0):
        self.fields = shaken(nnx.Linear(size, num_hidden, rngs=nnx.Rngs(seed)), scale, seed)
        self.own = shaken(boltz.MLP(size, (4,), rngs=nnx.Rngs(seed)), 0.3, seed)

    def __call__(self, visible, hidden):
        flat = visible.reshape(len(visible), -1)
        return self.own(flat) + (2 * jnp.sin(self.fields(flat)) * hidden).sum(1)


class Mixture(nnx.Module):
    """Of independent bits."""

    def __init__(self, n, seed=0, scale=1.5):
        self.logits = nnx.Param(scale * jax.random.normal(jax.random.key(seed), (2, n)))

    def log_prob(self, rows):
        each = rows @ self.logits[...].T - jax.nn.softplus(self.logits[...]).sum(1)
        return jax.nn.logsumexp(each, 1) - np.log(2)

    def sample(self, key, num_samples):
        first, second = jax.random.split(key)
        logits = self.logits[...][jax.random.randint(first, (num_samples,), 0, 2)]
        return jax.random.bernoulli(second, jax.nn.sigmoid(logits))


def made(n, scale=0.5, seed=0, **options):
    model = shaken(boltz.MADE(n, (5,), rngs=nnx.Rngs(seed), **options), scale, seed)
    return boltz.MADE.from_arrays(**model.to_arrays())  # with zero where the order forbids


def network(n, num_hidden=0, units=None, base=None, scale=0.4, seed=0, **options):
    """An MLP of the visible and the hidden units together."""
    size = len(_sites(n, 0, base.units if base else units, None)[0]) + num_hidden
    net = shaken(boltz.MLP(size, (6,), rngs=nnx.Rngs(seed)), scale, seed)
    return boltz.Undirected(net, n, units, num_hidden=num_hidden, base=base, **options)


WHEEL = [(0, 1), (2, 1), (2, 3), (3, 0), (0, 4), (1, 4), (4, 2), (3, 4), (4, 5), (5, 0)]
TRIPLETS = [(0, 1, 2), (4, 0, 3), (5, 2, 0), (1, 3, 5)]
BLOCKS = [[0, 1], [2, 3]]

# A new family is one line here.
MATRIX = {
    "bm-visible": lambda: machine(6, 0),
    "bm": lambda: machine(4, 3),
    "bm-spin": lambda: machine(4, 3, "spin", scale=0.4),
    "bm-mixed": lambda: machine(4, 3, "binary", "spin", scale=0.6),
    "bm-groups": lambda: machine(6, 1, groups=[[0, 3, 5], [2, 4]]),
    "bm-table": lambda: machine(5, 1, TABLE, scale=0.4),
    "rbm": lambda: rbm(4, 3, scale=1.2),
    "rbm-spin": lambda: rbm(4, 3, "spin", scale=0.5),
    "rbm-mixed": lambda: rbm(4, 3, "spin", "binary"),
    "rbm-groups": lambda: rbm(6, 2, scale=1.2, groups=[[0, 3, 5], [2, 4]]),
    "rbm-categorical": lambda: rbm(4, 2, THREE, scale=1.0),
    "rbm-gaussian": lambda: rbm(4, 2, REAL, scale=0.6),
    "dbm": lambda: dbm(4, (2, 2, 1)),
    "dbm-table": lambda: dbm(5, (2, 1), TABLE, "spin", scale=0.5),
    "semi-rbm": lambda: semi_rbm(6, 2, groups=[[0, 3, 5]]),
    "potts": lambda: potts(4, 3),
    "potts_sparse": lambda: sparse_potts(5, 3, seed=1),
    "protein": lambda: protein(4, 3, 2),
    "filters": lambda: filters((2, 3), 1, 1, size=4, radius=1),
    "graph": lambda: graph(WHEEL, 7, 4),
    "graph-restricted": lambda: graph(WHEEL[:8], 6, 4, 1.0, units="binary"),
    "maxent": lambda: maxent(6, "spin", synchrony=True, triplets=TRIPLETS, scale=0.3),
    "mlp": lambda: mlp(6, "spin"),
    "mlp-table": lambda: mlp(6, ["binary", THREE, "spin", *["binary"] * 3], groups=[[0, 3, 5]]),
    "mlp-hidden": lambda: network(4, 2, hidden_units="spin"),
    "mlp-base": lambda: network(4, base=made(4, units=THREE)),
    "mlp-hidden-base": lambda: boltz.Undirected(Gated(5, 2), 5, num_hidden=2, base=made(5)),
    "conv": lambda: boltz.Undirected(
        shaken(boltz.ConvNet((2, 3), (4,), rngs=nnx.Rngs(0)), 0.5), (2, 3)
    ),
    "blocks": lambda: boltz.Undirected(Cubic(), (5,), "spin", BLOCKS),
    "blocks-categorical": lambda: boltz.Undirected(Cubic((3,)), (5,), THREE, BLOCKS),
}
NETWORKS = [name for name in MATRIX if name.startswith(("maxent", "mlp", "conv", "blocks"))]
GAUSSIAN = ["bm-table", "rbm-gaussian", "dbm-table"]

SAMPLERS = {
    "gibbs": lambda count: boltz.Gibbs(num_sweeps=count),
    "gradients": lambda count: boltz.GibbsWithGradients(num_moves=3 * count),
    "langevin": lambda count: boltz.Langevin(num_moves=4 * count, step_size=0.5, warm_up=0),
    "tempering": lambda count: boltz.Tempering(num_sweeps=count, ladder=[0.2, 0.6, 1]),
}
PAIRS = [(m, s) for m in MATRIX for s in SAMPLERS]
