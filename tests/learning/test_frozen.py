"""What gets no gradient does not move."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import boltz

ROWS = np.random.default_rng(0).integers(2, size=(200, 2)).repeat(2, 1)
QUICK = {"steps": 60, "num_chains": 32, "validations": 1, "keep": "last"}


class Corrected(nnx.Module):
    """A directed model that is held still, and a network of which the first row is too."""

    def __init__(self, base):
        rngs = nnx.Rngs(0)
        self.base, self.first = base, nnx.Linear(4, 8, rngs=rngs)
        self.last = nnx.Linear(8, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, x):
        kernel = self.first.kernel[...]
        kernel = jnp.concatenate([jax.lax.stop_gradient(kernel[:1]), kernel[1:]])
        correction = self.last(nnx.silu(x @ kernel + self.first.bias[...]))[:, 0]
        return jax.lax.stop_gradient(self.base.log_prob(x)) + correction


@pytest.fixture(scope="module")
def start():
    made = boltz.fit(boltz.MADE(4, [8], rngs=nnx.Rngs(0)), ROWS, steps=20).model
    return boltz.Undirected(Corrected(made), 4)


def test_weight_decay_leaves_a_frozen_part_as_it_was(start):
    before, after = start.net, boltz.fit(start, ROWS, **QUICK).model.net
    for old, new in zip(*map(jax.tree.leaves, (before.base, after.base)), strict=True):
        np.testing.assert_array_equal(new, old)
    moved = np.asarray(after.first.kernel[...] != before.first.kernel[...])
    assert not moved[0].any()
    assert moved[1:].all()


def test_a_layer_that_zeros_hide_for_now_still_decays(start):
    options = {**QUICK, "steps": 1, "optimizer": optax.sgd(0.1), "weight_decay": 1.0}
    after = boltz.fit(start, ROWS, **options).model.net
    np.testing.assert_allclose(after.first.kernel[1:], 0.9 * start.net.first.kernel[1:], rtol=1e-5)


@pytest.mark.full
def test_rows_that_the_frozen_part_has_learned_are_no_test():
    made = boltz.fit(boltz.MADE(4, [8], rngs=nnx.Rngs(0)), ROWS, steps=200).model
    model = boltz.Undirected(Corrected(made), 4)
    run = boltz.fit(model, ROWS, steps=1, num_chains=32, validations=1)
    assert "training rows" in run.validation.detail
