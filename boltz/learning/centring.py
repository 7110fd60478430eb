"""Centring (Montavon and Müller 2012; Melchior, Fischer and Wiskott 2016).

Written as G = (x − μ)ᵀW(x − μ)/2 + cᵀx, with μ the units' means, a machine learns the same
whichever value of a unit is called 1, and a step in W no longer shifts every unit's mean field.
Models hold b = c − Wμ, so only the optimiser sees (W, c).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from boltz.core.protocols import Parameters, once

Build = Callable[[Parameters], Any]  # to a pairwise model


def uncentre(build: Build, centred: Parameters, means: jax.Array) -> Parameters:
    """(W, c) -> (W, c − Wμ). It is linear, so it also maps a step in (W, c) to one in (W, b)."""
    model = build(centred)
    structure = once(model)
    bias = structure.bias - structure.couple(means)
    return model.parameters_of(dataclasses.replace(structure, bias=bias))


def centre_gradient(build: Build, gradient: Parameters, means: jax.Array) -> Parameters:
    """The gradient in (W, c), from the one in (W, b), by the chain rule."""
    _, pull_back = jax.vjp(lambda centred: uncentre(build, centred, means), gradient)
    return pull_back(gradient)[0]
