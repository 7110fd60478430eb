"""The values of `model.family` that make a shipped network the goodness."""

import math
from typing import Any

import jax
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, width_of
from boltz.core.errors import InputError
from boltz.models import Config
from boltz.models.nets import MLP, ConvNet, ResNet, Transformer
from boltz.models.undirected import Undirected


@Undirected.recipe("num_hidden", "layers", "base", name="mlp")
def _mlp(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> Undirected:
    widths = config.sizes("layers", [config.get("num_hidden", min(max(2 * n, 32), 256))] * 2)
    net = _net(MLP, Columns.of(n, 0, units, None).space.size, widths, rngs=rngs)
    return Undirected(net, (n,), units, base=config.model("base"), **roles)


@Undirected.recipe("layers", "shape", "base", name="conv", units="two-valued", grouped=False)
def _conv(n: int, config: Config, **options: Any) -> Undirected:
    return _of_images(ConvNet, (16, 64), n, config, **options)


@Undirected.recipe("layers", "shape", "base", name="resnet", units="two-valued", grouped=False)
def _resnet(n: int, config: Config, **options: Any) -> Undirected:
    return _of_images(ResNet, (16, 32), n, config, **options)


def _of_images(
    kind: Any, usual: Any, n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any
) -> Undirected:
    shape, pixel = config.shape("or use the family mlp"), Columns.of(n, 0, units, None).units
    if isinstance(pixel, tuple) or len(shape) != 2:
        raise InputError("This family is for images: two axes, and one type of pixel. Use mlp.")
    states = (width_of(pixel),) if width_of(pixel) > 1 else ()
    net = _net(kind, (*shape, *states), config.sizes("layers", usual), rngs=rngs)
    return Undirected(net, shape, units, base=config.model("base"), **roles)


@Undirected.recipe("layers", "shape", "base", name="transformer")
def _transformer(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> Undirected:
    """A position is a column, or a row of an image. Where the columns differ in their number of
    states, it is a unit."""
    columns, length = Columns.of(n, 0, units, None), config.shape("or unset it", (n,))[0]
    size = columns.space.size
    if len(set(columns.widths)) > 1:
        if length != n:
            raise InputError(
                "The columns differ in their number of states, so they do not make rows that are "
                f"alike. Set model.shape to {n}."
            )
        length = size
    net = _net(Transformer, (length, size // length), config.sizes("layers", (32, 32)), rngs=rngs)
    return Undirected(net, (n,), units, base=config.model("base"), **roles)


def _net(kind: Any, *sizes: Any, rngs: nnx.Rngs) -> Any:
    outline = nnx.eval_shape(lambda: kind(*sizes, rngs=nnx.Rngs(0)))
    count = sum(math.prod(array.shape) for array in jax.tree.leaves(outline))
    checks.memory(f"{count:,} weights", 12 * count, "Use narrower layers.")
    return kind(*sizes, rngs=rngs)
