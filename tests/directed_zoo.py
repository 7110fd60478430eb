"""Small directed models of every family, on several layouts of columns."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import boltz

KEY = jax.random.key(0)
FAMILIES = {
    "fvsbn": boltz.FVSBN,
    "neural_fvsbn": functools.partial(boltz.NeuralFVSBN, num_hidden=3),
    "nade": functools.partial(boltz.NADE, num_hidden=5),
    "made": functools.partial(boltz.MADE, layers=(9, 3)),
}
C3 = boltz.Categorical(3)
LAYOUTS = {
    "bits": (4, {"order": (2, 0, 3, 1)}),
    "label": (3, {"units": ["spin", C3, "binary"], "label": 1}),
    # Its widths change so often that every site is padded to the widest.
    "mixed": (
        6,
        {"units": ["spin", C3, *["binary"] * 4], "groups": [[2, 4]], "order": (0, 1, 3, 4, 5, 2)},
    ),
    "inputs": (4, {"inputs": [1, 3]}),
}


def shaken(model, seed=0, scale=0.7):
    """Every parameter is set, even those that the order forbids, which must count for nothing."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.float32(scale * random.normal(size=x.shape)), model)


@functools.cache
def build(family, layout):
    n, options = LAYOUTS[layout]
    return shaken(FAMILIES[family](n, **options, rngs=nnx.Rngs(0)))


def every_row(model):
    kinds = map(model.columns.type_of, range(model.num_visible))
    values = [{"binary": (0, 1), "spin": (-1, 1), C3: (0, 1, 2)}[kind] for kind in kinds]
    rows = np.array(list(itertools.product(*values)), np.float32)
    for group in model.groups:
        rows = rows[rows[:, list(group)].sum(1) == 1]
    return rows
