"""Keeping a model with Gaussian units normalisable while it learns."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from boltz.core.protocols import Parameters
from boltz.core.structures import Dense

_LARGEST_EIGENVALUE = 0.999


def within_limits(model: Any, least_log_scale: np.ndarray) -> Parameters:
    """The parameters of `model`, with no scale below the least, and with the couplings among its
    Gaussian units shrunk if I − W would not be positive definite."""
    structure = model.structure()
    real = np.flatnonzero(structure.space.real)
    if isinstance(structure, Dense) and len(real) > 1:
        among = np.ix_(real, real)
        largest = jnp.linalg.eigvalsh(structure.weights[among])[-1]
        factor = _LARGEST_EIGENVALUE / jnp.maximum(largest, _LARGEST_EIGENVALUE)
        weights = structure.weights.at[among].set(factor * structure.weights[among])
        structure = dataclasses.replace(structure, weights=weights)
    parameters = model.parameters_of(structure)
    return {**parameters, "log_scale": jnp.maximum(parameters["log_scale"], least_log_scale)}
