"""The serial kernels and the waits for the host in a default training step of each family.

    python benchmarks/count_launches.py [--cards H100 T4] [--families NAME ...] [--steps 512]

It runs on a CPU. The cards need JAX's CUDA plugin and `ptxas`, but no GPU. Each cell has the
sequential kernels with a CPU's sizes, and then the default of an accelerator.
"""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from tabulate import tabulate

import boltz
from boltz.bench import families, launches
from boltz.core import platforms
from boltz.kernels import backends

STEPS, MEASURED_STEPS = 32, 2  # in the call that is counted, and in the one that is run


@contextlib.contextmanager
def as_on(card: str | None, backend: str) -> Iterator[None]:
    """With the sizes and the products that the defaults choose on that card, or on a CPU."""
    rule = backends.uses_matrix_units

    def uses_matrix_units(*arguments: Any) -> bool:
        with backends.using("auto"):
            return bool(card and launches.CARDS[card].capability >= (8, 0) and rule(*arguments))

    jax.clear_caches()
    with (
        backends.using(backend),
        mock.patch.object(platforms, "is_accelerator", lambda: card is not None),
        mock.patch.object(backends, "uses_matrix_units", uses_matrix_units),
    ):
        yield


def trained(model: Any, rows: Any, steps: int) -> boltz.TrainState:
    """After the first steps of a default fit on the CPU."""
    with as_on(None, "auto"):
        state, batches = families.begun(model, rows)
        for _ in range(steps // STEPS):
            advance, *arguments = launches.training_call(state, batches, STEPS)
            state = advance(*arguments)[0]
    return state


def sequential(model: Any, rows: Any, cards: list[str | None]) -> list[launches.Count]:
    """The first of the `cards` is None, the CPU, which can run the call."""
    with as_on(None, "jax"):
        call = launches.training_call(*families.begun(model, rows), STEPS)
        programs = [launches.program(*call, card=card) for card in cards]
        trips = launches.trips_taken(programs[0], *call[1:-1], MEASURED_STEPS)
    trips[min(trips, key=len)] = STEPS  # the outermost loop
    return [launches.count(x, trips.__getitem__).over(STEPS) for x in programs]


def parallel(model: Any, rows: Any, card: str | None, later: Callable) -> tuple:
    """And the trips of its tests of convergence, which a CPU takes with the `later` weights."""
    with as_on(card, "parallel"):
        state, batches = families.begun(model, rows)
        compiled = launches.program(*launches.training_call(state, batches, STEPS), card=card)
        found, trips = launches.count(compiled), {}
        if found.other_waits:
            raise SystemExit(f"It waits for more than convergence: {', '.join(found.other_waits)}")
        if found.waits:
            states = np.resize(later().dream.states, state.dream.states.shape)
            state = state.replace(
                **later().learned() | {"dream": state.dream._replace(states=states)}
            )
            call = launches.training_call(state, batches, MEASURED_STEPS)
            trips = launches.trips_taken(launches.program(*call), *call[1:])
    return launches.count(compiled, trips.__getitem__).over(STEPS), trips


def row(name: str, cards: list[str | None], steps: int) -> list[str]:
    model, rows = families.build(name)
    later = functools.cache(lambda: trained(model, rows, steps))
    cells = [families.FAMILIES[name].description]
    for card, before in zip(cards, sequential(model, rows, cards), strict=True):
        after, trips = parallel(model, rows, card, later)
        blocks = ", ".join(f"{1 + x:.1f}" for x in trips.values())
        cells.append(f"{before.kernels:,.0f} → {after.kernels:,.0f}")
        waits = " → ".join(f"{sum(x.waits.values()):,.0f}" for x in (before, after))
        cells.append(waits + (blocks and f" ({blocks})"))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cards", nargs="*", choices=launches.CARDS, default=[])
    parser.add_argument("--families", nargs="+", choices=families.FAMILIES)
    parser.add_argument("--steps", type=int, default=512, help="of training, before the count")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    rows = []
    for name in options.families or families.FAMILIES:
        rows.append(row(name, [None, *options.cards], options.steps))
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = [x for name in ("CPU", *options.cards) for x in (name, "Waits (blocks)")]
    print(tabulate(rows, ["Model", *header], "github"))


if __name__ == "__main__":
    main()
