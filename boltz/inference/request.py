"""A request for samples, which the trials and the plans share."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.structures import Structure
from boltz.inference import effort as efforts
from boltz.inference import patterns
from boltz.inference.meter import Meter
from boltz.inference.starts import Starts


@dataclasses.dataclass(frozen=True)
class Request:
    """What `sample` was asked for, and what has gone wrong so far."""

    structure: Structure
    starts: Starts
    num_samples: int
    beta: float
    meter: Meter
    doubts: list[str] = dataclasses.field(default_factory=list)
    findings: list[str] = dataclasses.field(default_factory=list)  # how equilibrium was reached
    ancestors: list[int] | None = None  # if a list, it gets those of samples that were resampled

    @property
    def sweeps_left(self) -> int:
        """For each sample."""
        return self.meter.left // (self.num_samples * self.structure.space.size)

    def chunks(self, replicas: int = 1) -> Iterator[np.ndarray]:
        most = efforts.chains_at_a_time(self.structure.space.size) // replicas
        return patterns.equal_chunks(self.num_samples, most)

    def decoded(self, states: jax.Array | np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self.starts.decode(jnp.asarray(states), indices)[: self.num_samples - indices[0]]
