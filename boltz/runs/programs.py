"""Lending the compiled steps of one `fit` to the next.

JAX keeps a program with the function that it was traced from, and each run has a Rule of its own.
"""

import collections
import dataclasses
from typing import Any

import jax
from flax import nnx

from boltz.core.packing import packed
from boltz.core.protocols import is_directed
from boltz.kernels import backends
from boltz.learning.directed import DirectedRule
from boltz.learning.rule import BaseRule
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.step import Rule
from boltz.models.nets import NETS
from boltz.runs.families import FAMILIES
from boltz.samplers.gibbs import Gibbs
from boltz.samplers.informed import GibbsWithGradients, Langevin
from boltz.samplers.tempering import Tempering

SAMPLERS = (Gibbs, GibbsWithGradients, Langevin, Tempering)  # each is wholly told by its fields

_OURS = (*SAMPLERS, *FAMILIES.values(), *NETS.values(), nnx.Linear, nnx.List)
_MOST_BYTES = 2**26  # of a model, since a rule that is kept keeps its model
_UNCOMPILED = (
    "steps",
    "minutes",
    "validations",
    "log_errors",
    "tensorboard",
    "gap_tolerance",
    "checkpoint_every",
)

_kept: collections.deque[tuple[tuple, BaseRule]] = collections.deque(maxlen=4)


def rule_for(
    start: Start, settings: Settings, optimizer: Any, dream: Any, complete: bool
) -> BaseRule:
    """A new Rule, with the programs of a recent one if those are the same."""
    rule = (
        DirectedRule(start, settings, optimizer=optimizer)
        if is_directed(start.model)
        else Rule(start, settings, optimizer=optimizer, dream=dream, complete=complete)
    )
    # A user's code may read a global or a changed object, and would still equal itself.
    parts = [dream, *(module for _, module in nnx.iter_modules(start.model))]
    ours = optimizer is None and all(part is None or type(part) in _OURS for part in parts)
    if not ours or sum(x.nbytes for x in jax.tree.leaves(start.model)) > _MOST_BYTES:
        return rule
    graph, _, *constants = nnx.split(start.model, nnx.Param, ...)
    arrays = packed((constants, start.least_log_scale, start.decay_shares))
    # All that a program holds besides its arguments.
    built_in = (
        graph,
        [(array.dtype, array.shape, array.tobytes()) for array in arrays],
        {name: x for name, x in dataclasses.asdict(settings).items() if name not in _UNCOMPILED},
        (dream, complete, rule.devices, backends.asked()),
    )
    for theirs, earlier in list(_kept):
        if theirs == built_in:
            rule.advance, rule.alone, rule.observe = earlier.advance, earlier.alone, earlier.observe
            return rule
    _kept.append((built_in, rule))
    return rule
