"""What every undirected model shares."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import values
from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.structures import Structure
from boltz.core.units import Unit


class Machine(nnx.Module):
    """A Flax module with p(x) ∝ exp G(x). A family gives `structure`; the rest follows."""

    columns: Columns

    def structure(self) -> Structure:
        raise NotImplementedError

    def coding(self) -> Coding:
        return Coding(self.columns)

    def goodness(self, states: Any) -> jax.Array:
        """G: [batch, units] -> [batch]. The visible units come first; a category is its code."""
        states = jnp.asarray(states, jnp.float32)
        if states.shape[-1:] != (self.columns.size,):
            raise InputError(
                f"states has the shape {list(states.shape)}, but the model has {self.num_visible} "
                f"visible and {self.num_hidden} hidden units, so it must be [batch, "
                f"{self.columns.size}]. boltz.day adds the hidden units to rows of data."
            )
        if self.columns.widths.max() > 1 and not isinstance(states, jax.core.Tracer):
            values.codes(np.asarray(states), self.columns)
        return self.structure().goodness(self.coding().encode(states))

    @property
    def num_visible(self) -> int:
        return self.columns.num_visible

    @property
    def num_hidden(self) -> int:
        return self.columns.num_hidden

    @property
    def units(self) -> Unit | tuple[Unit, ...]:
        return self.columns.units

    @property
    def hidden_units(self) -> str:
        return self.columns.hidden_units

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return self.columns.groups

    @property
    def label(self) -> int | None:
        return self.columns.label

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.columns.inputs
