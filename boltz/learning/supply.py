"""Dreams that the host fetches between one compiled step and the next.

A callback could do it within the step, but there an exception would cost the state, and a sampler
that itself uses JAX would wait for ever on one core.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from boltz.core.protocols import Diagnostics, Model
from boltz.learning.state import State
from boltz.samplers.external import Dreams
from boltz.samplers.gibbs import Chains


class Reads(NamedTuple):
    states: jax.Array  # [chains, units]: the last step's
    coming: jax.Array  # the next step's
    num_reads: jax.Array  # how many reads those were made from


@dataclasses.dataclass(frozen=True)
class Supplied:
    """A sampler that hands on what `fetched` has left for it, and so is good for one step."""

    source: Dreams

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Reads:
        noise = self.source.init(key, model, num_chains).states
        return Reads(noise, noise, jnp.float32(0))

    def step(self, key: jax.Array, model: Model, state: Reads) -> tuple[Reads, Diagnostics]:
        return state._replace(states=state.coming), {"reads": state.num_reads}


def is_external(dream: Any) -> bool:
    """Whether it is a dimod sampler, bare or in its adapter."""
    bare = hasattr(dream, "sample_ising") and not hasattr(dream, "step")
    return bare or isinstance(dream, Dreams)


def supplied(dream: Any) -> Supplied:
    return Supplied(dream if isinstance(dream, Dreams) else Dreams(dream))


def fetched(rule: Any, state: State, key: jax.Array) -> State:
    """`state`, with dreams for its coming step, and for that of each bootstrap replica."""
    if not isinstance(state.dream, Reads):
        return state
    step_key = jax.random.fold_in(key, state.step)
    model, last = rule.build(state.parameters), state.dream.states
    chains, diagnostics = rule.sampler.source.step(step_key, model, Chains(last))
    state = state._replace(dream=Reads(last, chains.states, diagnostics["reads"]))
    if (ensemble := state.replicas) is None:
        return state
    each = []
    for i in range(len(ensemble.states.step)):
        own = jax.tree.map(lambda x, i=i: x[i], ensemble.states._replace(optimizer=None))
        each.append(fetched(rule, own, jax.random.fold_in(step_key, 2**31 + i)).dream)
    dreams = jax.tree.map(lambda *x: jnp.stack(x), *each)
    return state._replace(replicas=ensemble._replace(states=ensemble.states._replace(dream=dreams)))
