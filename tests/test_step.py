"""The compiled training step of each family and sampler."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo

from boltz.kernels import sweeps
from boltz.learning import settings
from boltz.learning.batches import Batches
from boltz.learning.start import prepare
from boltz.learning.step import Rule

pytestmark = pytest.mark.exactness

CASES = [
    ("bm", {}),
    ("rbm", {}),
    ("bm-table", {}),
    ("dbm-table", {"day": "mean_field"}),
    ("potts", {"sampler": "gradients"}),
    ("graph", {"persistent": False}),
    ("conv", {"sampler": "langevin"}),
    ("blocks-categorical", {}),
    ("rbm-gaussian", {"sampler": "tempering"}),
]


@pytest.mark.parametrize(("name", "given"), CASES)
def test_the_step_traces_once_resumes_bit_for_bit_and_lowers(name, given, key):
    model = zoo.MATRIX[name]()
    rows = ref.exact_rows(model, 13)
    start, batches = prepare(model, rows), Batches(rows, model.columns, 10, 0)
    rule = Rule(start, settings.resolve({"batch_size": 10, "num_chains": 8, **given}, start))

    def arguments(state, num_steps):
        first = int(state.step)
        progress = np.arange(first, first + 8, dtype=np.float32) / 20
        return state, key, batches.chunk(first, num_steps, 8), progress, num_steps

    chex.clear_trace_counter()
    rule.step = chex.assert_max_traces(rule.step, n=1)
    whole, _ = rule.advance(*arguments(rule.init(key), 8))
    parts = rule.init(key)
    for count in (1, 4, 3):
        parts, _ = rule.advance(*arguments(jax.tree.map(jnp.array, jax.device_get(parts)), count))
    assert whole.step == 8
    chex.assert_trees_all_equal(whole, parts)

    states = model.coding().encode(whole.dream.states)
    for traced in (
        rule.advance.trace(*arguments(whole, 8)),
        sweeps.along.trace(model.structure(), key, states, jnp.ones(4), base=states[0]),
    ):
        for platform in ("cuda", "tpu"):
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            products = [line for line in text.splitlines() if "dot_general" in line]
            assert products or name == "graph"
            assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
