"""Other libraries' samplers. They come with the `bench` extra."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from boltz.models.graph import GraphMachine


def thrml_sweeps(model: GraphMachine, num_sweeps: int) -> Callable | None:
    """(key, states) -> states by THRML's block Gibbs on the same colours, or None without it."""
    try:
        import equinox
        import thrml
        from thrml.models import IsingEBM, IsingSamplingProgram
    except ImportError:
        return None
    nodes, colours = (
        [thrml.SpinNode() for _ in range(model.num_visible)],
        model.graph.wiring.colours,
    )
    edges = [(nodes[i], nodes[j]) for i, j in model.edges]
    ising = IsingEBM(nodes, edges, model.bias[...], model.weights[...], jnp.float32(1))
    members = [np.flatnonzero(colours == colour) for colour in np.unique(colours)]
    blocks = [thrml.Block([nodes[i] for i in block]) for block in members]
    schedule = thrml.SamplingSchedule(n_warmup=num_sweeps, n_samples=1, steps_per_sample=1)
    everything = [thrml.Block(nodes)]

    @equinox.filter_jit
    def sweeps(program: IsingSamplingProgram, key: jax.Array, states: jax.Array) -> jax.Array:
        def chain(key: jax.Array, state: jax.Array) -> jax.Array:
            start = [state[block] > 0 for block in members]
            return thrml.sample_states(key, program, schedule, start, [], everything)[0][0]

        return jnp.where(jax.vmap(chain)(jax.random.split(key, len(states)), states), 1.0, -1.0)

    return functools.partial(sweeps, IsingSamplingProgram(ising, blocks, clamped_blocks=[]))
