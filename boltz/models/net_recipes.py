"""The values of `model.family` that make a shipped network the goodness."""

import math
from typing import Any

import jax
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, width_of
from boltz.core.errors import InputError
from boltz.models import Config
from boltz.models.nets import MLP, ConvNet
from boltz.models.undirected import Undirected


@Undirected.recipe("num_hidden", "layers", name="mlp")
def _mlp(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> Undirected:
    widths = config.sizes("layers", [config.get("num_hidden", min(max(2 * n, 32), 256))] * 2)
    net = _net(MLP, Columns.of(n, 0, units, None).space.size, widths, rngs=rngs)
    return Undirected(net, (n,), units, **roles)


@Undirected.recipe("layers", "shape", name="conv", units="two-valued", grouped=False)
def _conv(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> Undirected:
    shape, kind = config.shape("or use the family mlp"), Columns.of(n, 0, units, None).units
    if isinstance(kind, tuple) or len(shape) != 2:
        raise InputError("The family conv is for images: two axes, and one type of pixel. Use mlp.")
    states = (width_of(kind),) if width_of(kind) > 1 else ()
    net = _net(ConvNet, (*shape, *states), config.sizes("layers", (16, 32)), rngs=rngs)
    return Undirected(net, shape, units, **roles)


def _net(kind: Any, *sizes: Any, rngs: nnx.Rngs) -> Any:
    outline = nnx.eval_shape(lambda: kind(*sizes, rngs=nnx.Rngs(0)))
    count = sum(math.prod(array.shape) for array in jax.tree.leaves(outline))
    checks.memory(f"{count:,} weights", 12 * count, "Use narrower layers.")
    return kind(*sizes, rngs=rngs)
