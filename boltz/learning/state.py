"""What a step of learning is given, and what it hands on.

A `Rule` holds all that shapes the compiled step, and `Hyperparameters` all that is only a number
in it. So two runs with equal rules share one program, whatever their rates, penalties and lengths.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx, struct

from boltz.core.protocols import Diagnostics, Parameters, dotted

_NO_KNEE = 1e4  # so far out that the penalty is a square


class Phase(NamedTuple):
    """The day or the dream."""

    states: jax.Array  # [batch, columns], hidden ones included
    weights: Any = None  # [batch], with a mean of one
    known: Any = None  # [batch, visible]: what the data gave


class Objective(Protocol):
    def __call__(self, model: Any, day: Phase, dream: Any, key: jax.Array) -> jax.Array:
        """The loss. `dream` is a Phase, or None under a rule with no sampler."""


class Metrics(NamedTuple):
    """What a step saw, before its update."""

    day: Any  # a Phase, or None under L-BFGS
    dream: Phase | None
    diagnostics: Diagnostics  # the sampler's


class Decay(NamedTuple):
    """The penalty λ/2 Σ k² log(1 + W²/k²), which without a knee k is λ/2 Σ W²."""

    strength: Any
    knee: Any = None
    hidden: Any = None  # in a fully connected machine: a λ, with no knee, for the hidden units

    def numbers(self) -> np.ndarray:
        """(λ, k) between visible units, and then for the hidden ones."""
        usual = self.strength, self.knee or _NO_KNEE
        return np.array(
            [usual, usual if self.hidden is None else (self.hidden, _NO_KNEE)], np.float32
        )

    def __str__(self) -> str:
        knee = "" if self.knee is None else f" with decay_knee {self.knee:g}"
        hidden = "" if self.hidden is None else f", and {self.hidden:g} for the hidden units"
        return f"weight decay {self.strength:g}{knee}{hidden}"


class Hyperparameters(NamedTuple):
    """float32, and named as their settings are. None is a part that the step goes without."""

    steps: Any
    learning_rate: Any  # or a factor on the steps of the user's own optimiser
    cosine: Any  # 1 for that schedule, and 0 for a constant rate
    decay: Any  # `Decay.numbers`
    decoupled_decay: Any
    averaging: Any
    l1: Any  # and `group_l1`: [2]
    weight_range: Any  # [2]
    bias_range: Any
    pseudocount: Any
    pseudolikelihood_start: Any
    renewal: Any  # the chance that a step restarts a chain from a day state


class Constants(NamedTuple):
    """Arrays that no step changes."""

    variables: Any  # the model's, other than its parameters
    least_log_scale: Any  # [Gaussian columns]
    held: Any  # a mask of the couplings that do not learn, shaped as a structure's weights
    decay_shares: Any  # a factor on the decay of each coupling
    silent: Any  # a mask of the parameters that get no gradient


@dataclasses.dataclass(frozen=True)
class Rule:
    """`code` stands for the sampler and the user's functions in a comparison; see `step.init`."""

    graph: Any  # the model, without its arrays
    objective: Objective
    sampler: Any = dataclasses.field(compare=False)
    optimizer: optax.GradientTransformation | None = dataclasses.field(compare=False)  # the user's
    day: str | None  # the method. None leaves the rows as they are
    day_sweeps: int
    persistent: bool
    centring: bool
    code: Any
    transform: Callable | None = dataclasses.field(default=None, compare=False)
    fixed: frozenset[str] = frozenset()  # the parameters that do not learn, as in `by_name`
    waiting: bool = False  # whether the chains wait for dreams to begin
    lbfgs: bool = False


@struct.dataclass
class TrainState:
    """All that one step hands to the next. It is a pytree.

    Attributes:
        step: How many steps have been made.
        parameters: The model's, as a dict of arrays.
        opt_state: The optimiser's state, as a dict.
        dream: The sampler's state, or None if the objective needs no dreams.
    """

    rule: Rule = struct.field(pytree_node=False)
    hyper: Hyperparameters
    constants: Constants
    key: jax.Array
    step: Any
    parameters: Parameters
    opt_state: dict[str, Any]
    dream: Any

    @property
    def model(self) -> Any:
        """The model as it now is."""
        return self.build(self.parameters)

    @property
    def average(self) -> Any:
        """The model whose parameters are the running average. `fit` validates and keeps this."""
        return self.build(self.averaged)

    @property
    def averaged(self) -> Parameters:
        """The parameters of `average`. L-BFGS has no noise to average out."""
        return self.opt_state.get("average", self.parameters)

    def build(self, parameters: Parameters) -> Any:
        arrays = jax.tree.map(jnp.asarray, (parameters, self.constants.variables))
        return nnx.merge(self.rule.graph, *arrays, copy=True)

    def replace(self, **changes: Any) -> "TrainState":
        return dataclasses.replace(self, **changes)

    def tuned(self, **numbers: Any) -> "TrainState":
        """With other hyperparameters, such as `learning_rate`, `steps` or `averaging`.

        That compiles nothing. The cosine schedule reaches zero at `steps`, and stays there.
        """
        changes = {name: np.asarray(x, np.float32) for name, x in numbers.items()}
        return self.replace(hyper=self.hyper._replace(**changes))

    def decayed(self, decay: Decay) -> "TrainState":
        """A `decay` with no knee keeps the one that there is."""
        return self.tuned(decay=decay._replace(knee=decay.knee or self.hyper.decay[0, 1]).numbers())

    def restarted(self, parameters: Parameters) -> "TrainState":
        return self.replace(
            parameters=parameters, opt_state=self.opt_state | {"average": parameters}
        )

    def learned(self) -> dict[str, Any]:
        """The fields that a step changes, and so a checkpoint holds."""
        return {name: getattr(self, name) for name in ("step", "parameters", "opt_state", "dream")}


class State(NamedTuple):
    """What the scikit-learn estimator keeps between calls. Its pickles name this class."""

    step: Any
    parameters: Any
    average: Any
    optimizer: Any
    means: Any
    dream: Any
    replicas: Any = None


def parameters_of(model: Any) -> Parameters:
    return nnx.to_pure_dict(nnx.state(model, nnx.Param))


def by_name(parameters: Parameters) -> dict[str, Any]:
    return {dotted(path): x for path, x in jax.tree.leaves_with_path(parameters)}


def where_fixed(fixed: frozenset[str], these: Parameters, others: Parameters) -> Parameters:
    """`these` for the parameters that are named, and `others` for the rest."""
    these = by_name(these)
    leaves = (these[name] if name in fixed else x for name, x in by_name(others).items())
    return jax.tree.unflatten(jax.tree.structure(others), leaves)


def moves_any(fixed: frozenset[str], before: Any, after: Any) -> bool:
    """Whether two models differ in a parameter that is named."""
    old, new = (by_name(parameters_of(model)) for model in (before, after))
    return not all(np.array_equal(old[name], new[name]) for name in fixed)
