"""A sequential sweep with no loop over sites.

Once its random numbers are drawn, a sweep gives each site as a function of the new values of the
earlier sites and the old values of the later ones:

    xᵢ = drawᵢ(x₁ … xᵢ₋₁, oldᵢ₊₁ … oldₙ).

A *pass* evaluates all of these at once, from a guess at x. The first site is right after one pass,
the second after two, and so on. A guess that a pass leaves unchanged satisfies every equation, and
so is the sweep's own result (Song, Meng, Liao and Ermon 2021). A wrong guess at one site seldom
changes another's draw, so that takes far fewer passes than there are sites: a trained model needs
8 to 24. Their number is never capped, since a strongly coupled chain can need one for each site.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from boltz.kernels import sharding

PASSES = 8  # between two tests of convergence, for each of which a GPU's host must wait

_PASS_PRODUCTS = 2**28  # that matrix units make in about the time of a launch
_TILES = (128, 1024)  # the least and the most units


def tile_size(num_chains: int, *, matrix_units: bool) -> int:
    """A larger tile takes fewer kernels in all, but each pass multiplies by its whole block."""
    products = _PASS_PRODUCTS if matrix_units else _PASS_PRODUCTS // 4
    return min(max(math.isqrt(products // max(num_chains, 1)), _TILES[0]), _TILES[1])


def solve(one_pass: Callable[[jax.Array], jax.Array], old: jax.Array, num_sites: int) -> jax.Array:
    """The x that `one_pass` leaves unchanged, starting from the guess that no site changes."""

    def passes(count: int, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        def one(_: jax.Array, pair: tuple) -> tuple:
            return pair[1], one_pass(pair[1])

        return lax.fori_loop(0, count, one, (x, x), unroll=True)

    if num_sites <= PASSES:
        return passes(num_sites, old)[1]

    def block(carry: tuple) -> tuple:
        before, after = passes(PASSES, carry[0])
        # With a pass for each site, x is right without a test.
        made = carry[1] + PASSES
        return after, made, (made < num_sites) & (before != after).any()

    # The first block stands outside the loop, whose first test would otherwise be a wasted wait.
    first = sharding.varying_alike(block((old, jnp.int32(0))))
    with jax.named_scope("fixed_point"):
        return lax.while_loop(lambda carry: carry[2], block, first)[0]
