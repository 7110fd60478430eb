"""How a block of chains reads and writes its tiles: on a Hopper GPU, and in Pallas's interpreter.

A block is one warpgroup, and touches only its own chains. It streams states and weights through
shared memory, so what it needs there (90 KiB) does not depend on the number of units.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from boltz.kernels.gpu import split

BLOCK = 64  # chains: the rows of one `wgmma`
TILE = 64  # units: in bfloat16, one swizzled line of shared memory
_SHAPE, _STAGES = (BLOCK, TILE), 2


class Operands(NamedTuple):
    """Arrays outside the kernel, and references to them inside it."""

    states: Any  # [chains, units], before the sweep
    key: Any  # [2]
    beta: Any  # [chains], or None
    parts: Any  # [to tile, from tile, NUM_PARTS × TILE, TILE]: W without `onward`
    onward: Any  # [tiles, TILE, TILE]: W from each unit to the later ones of its tile
    chains: Any  # [chains]
    off: Any  # [units]
    bias: Any  # [units] or [chains, units]
    base: Any  # likewise, or None
    clamp: Any  # [chains, units], or None


class Memory:
    """Plain reads and writes, which the interpreter turns into array operations."""

    def __init__(self, refs: Operands, swept: Any, block: jax.Array) -> None:
        self.refs, self.swept, self.rows = refs, swept, pl.ds(block * BLOCK, BLOCK)

    def load(self, ref: Any, without: int | None = None) -> jax.Array:
        """A whole tile, or a vector that lacks one of a tile's axes."""
        return ref[...]

    def arrange(self, array: jax.Array) -> jax.Array:
        """Says which thread holds which element of a tile."""
        return array

    def places(self) -> jax.Array:
        return self.arrange(lax.broadcasted_iota(jnp.int32, _SHAPE, 1))

    def across(self, per_chain: jax.Array) -> jax.Array:
        return self.arrange(lax.broadcast_in_dim(per_chain, _SHAPE, (0,)))

    def down(self, ref: Any) -> jax.Array:
        return self.arrange(lax.broadcast_in_dim(self.load(ref, 0), _SHAPE, (1,)))

    def of_chains(self, ref: Any) -> jax.Array:
        return self.across(self.load(ref.at[self.rows], 1))

    def of_units(self, ref: Any, tile: jax.Array) -> jax.Array:
        if len(ref.shape) == 1:
            return self.down(ref.at[_span(tile)])
        return self.load(ref.at[self.rows, _span(tile)])

    def field(self, tile: jax.Array) -> jax.Array:
        """From the new states of earlier tiles, and the old states of the rest."""

        def add(source: jax.Array, field: jax.Array) -> jax.Array:
            new, old = (self.of_units(ref, source) for ref in (self.swept, self.refs.states))
            x = jnp.tile(jnp.where(source < tile, new, old), (1, split.NUM_PARTS))
            return field + split.product(x, self.refs.parts[tile, source])

        return lax.fori_loop(0, self.refs.parts.shape[0], add, jnp.zeros(_SHAPE, jnp.float32))

    def onward(self, tile: jax.Array, site: jax.Array) -> jax.Array:
        """A row of `Operands.onward`, for the tile whose `field` was last taken."""
        return self.down(self.refs.onward.at[tile, site])

    def write(self, tile: jax.Array, states: jax.Array) -> None:
        self.swept[self.rows, _span(tile)] = states


class Hopper(Memory):
    """Asynchronous copies through shared memory, and products on the matrix units."""

    def __init__(self, refs: Operands, swept: Any, block: jax.Array, *scratch: Any) -> None:
        super().__init__(refs, swept, block)
        self.x, self.parts, self.inside, self.drawn, self.arrived, self.inside_arrived = scratch

    @staticmethod
    def scratch() -> list[Any]:
        swizzled = (plgpu.TilingTransform((8, TILE)), plgpu.SwizzleTransform(128))
        return [
            plgpu.SMEM((_STAGES, *_SHAPE), jnp.bfloat16, transforms=swizzled),
            plgpu.SMEM((_STAGES, split.NUM_PARTS * TILE, TILE), jnp.bfloat16, transforms=swizzled),
            plgpu.SMEM((TILE, TILE), jnp.float32),
            plgpu.SMEM(_SHAPE, jnp.bfloat16, transforms=swizzled),
            plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
            plgpu.Barrier(num_arrivals=1),
        ]

    def load(self, ref: Any, without: int | None = None) -> jax.Array:
        layout = plgpu.Layout.WGMMA if without is None else plgpu.Layout.WGMMA.reduce(without)
        # JAX 0.10 requires an index, and 0.12 takes none.
        index = [()] if "idx" in inspect.signature(plgpu.load).parameters else []
        return plgpu.load(ref, *index, layout=layout, optimized=False)

    def arrange(self, array: jax.Array) -> jax.Array:
        return plgpu.layout_cast(array, plgpu.Layout.WGMMA)

    def field(self, tile: jax.Array) -> jax.Array:
        num_tiles = self.refs.parts.shape[0]

        def fetch(source: Any, stage: Any) -> None:
            def copy(ref: Any, to: Any) -> None:
                plgpu.copy_gmem_to_smem(ref, to.at[stage], self.arrived.at[stage])

            where = self.rows, _span(source)
            pl.when(source < tile)(lambda: copy(self.swept.at[where], self.x))
            pl.when(source >= tile)(lambda: copy(self.refs.states.at[where], self.x))
            copy(self.refs.parts.at[tile, source], self.parts)

        def add(source: jax.Array, field: jax.Array) -> jax.Array:
            stage = lax.rem(source, jnp.int32(_STAGES))

            def multiply(total: Any) -> jax.Array:
                for part in range(split.NUM_PARTS):
                    plgpu.wgmma(total, self.x.at[stage], self.parts.at[stage, _span(part)])
                return total[...]

            plgpu.barrier_wait(self.arrived.at[stage])
            # The matrix units truncate their sums, so the long sum is made outside them.
            field += pl.run_scoped(multiply, plgpu.ACC(_SHAPE, jnp.float32))
            plgpu.commit_smem()  # every warp is done with this stage before it is refilled
            pl.when(source + _STAGES < num_tiles)(lambda: fetch(source + _STAGES, stage))
            return field

        for stage in range(min(_STAGES, num_tiles)):
            fetch(stage, stage)
        plgpu.copy_gmem_to_smem(self.refs.onward.at[tile], self.inside, self.inside_arrived)
        field = lax.fori_loop(0, num_tiles, add, self.arrange(jnp.zeros(_SHAPE, jnp.float32)))
        plgpu.barrier_wait(self.inside_arrived)
        return field

    def onward(self, tile: jax.Array, site: jax.Array) -> jax.Array:
        return self.down(self.inside.at[site])

    def write(self, tile: jax.Array, states: jax.Array) -> None:
        self.drawn[...] = states
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(self.drawn, self.swept.at[self.rows, _span(tile)])
        plgpu.wait_smem_to_gmem(0)  # until it has landed: the next tile reads it back


def _span(tile: Any) -> Any:
    return pl.ds(tile * TILE, TILE)


def launch(
    body: Callable[[Operands, Memory], None], operands: Operands, interpret: bool
) -> jax.Array:
    """Runs `body` for each block of chains. Returns the states that it wrote."""
    arrays, tree = jax.tree.flatten(operands)
    result = jax.ShapeDtypeStruct(operands.states.shape, jnp.bfloat16)
    grid, count = (len(operands.states) // BLOCK,), len(arrays)

    def sequential_sweep(*refs: Any) -> None:
        inputs, swept = jax.tree.unflatten(tree, refs[:count]), refs[count]
        if interpret:
            body(inputs, Memory(inputs, swept, pl.program_id(0)))
        else:
            body(inputs, Hopper(inputs, swept, lax.axis_index("block"), *refs[count + 1 :]))

    if interpret:
        return pl.pallas_call(sequential_sweep, result, grid=grid, interpret=True)(*arrays)
    return plgpu.kernel(
        sequential_sweep,
        out_type=result,
        scratch_types=Hopper.scratch(),
        grid=grid,
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
    )(*arrays)
