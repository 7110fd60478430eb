"""Switches off each heuristic of training in turn, and prints what that costs.

    python benchmarks/ablations.py [CASE ...]

A figure is the change in the validation log-likelihood of the model that `fit` keeps, in nats a
row: the mean over seeds, with its standard error. The likelihood is found anew, exactly or by
bidirectional AIS, since a validation's own estimate can flatter.
"""

import contextlib
import sys
from collections.abc import Callable
from unittest import mock

import jax
import numpy as np
import optax
from flax import nnx

import boltz
from boltz.core.structures import Layered
from boltz.learning import hooks, optimizer, validation

SEEDS, EFFORT = 4, 3 * 10**8


def digits() -> dict:
    data = boltz.load_data("digits")
    return {"train": data.train, "valid": data.valid}


def clusters() -> dict:
    """Three tight clusters of 48 bits, between which no chain crosses."""
    random = np.random.default_rng(0)
    centres = random.integers(0, 2, (3, 48))
    rows = centres[np.repeat([0, 1, 2], [1300, 500, 200])] ^ (random.random((2000, 48)) < 0.08)
    return {"train": rows, "valid": rows[::4]}


def small_mnist() -> dict:
    """Every other row and column of binarised MNIST."""
    data = boltz.load_data("binarized_mnist")
    splits = {"train": data.train, "valid": data.valid[:2000]}
    return {
        k: np.asarray(x).reshape(-1, 28, 28)[:, ::2, ::2].reshape(-1, 196)
        for k, x in splits.items()
    }


def with_momentum(train: boltz.TrainState) -> optax.GradientTransformation:
    return optax.chain(optax.scale_by_adam(b2=0.99, eps=3e-3), optax.scale(-1))


def without_momentum(train: boltz.TrainState) -> optax.GradientTransformation:
    return optax.chain(optax.scale_by_rms(0.999, bias_correction=True), optax.scale(-1))


STEP = {
    "centring": {"centring": False},
    "offsets that follow the day": mock.patch.object(optimizer, "_MEANS_RATE", 0),
    "averaging": {"averaging": 0},
    "no momentum": mock.patch.object(optimizer, "base", with_momentum),
}
HIDDEN_MEANS = {
    "hidden means": mock.patch.object(Layered, "with_hidden_means", lambda _, states: states)
}
LAG = {
    "rebalancing and rollback": {"catch_up": False},
    "the last rebalancing": mock.patch.object(
        validation.Validation, "_will_polish", lambda *_: False
    ),
}
RUNAWAY = {"steps": 600, "learning_rate": 2, "schedule": "constant", "dream_sweeps": 1}

# The model, its data, its settings, and what is switched off.
CASES: dict[str, tuple[Callable, Callable, dict, dict]] = {
    "rbm": (
        lambda rngs: boltz.RBM(64, 16, rngs=rngs),
        digits,
        {"steps": 1500},
        STEP | HIDDEN_MEANS,
    ),
    "mnist": (
        lambda rngs: boltz.RBM(196, 100, rngs=rngs),
        small_mnist,
        {"steps": 2000, "validations": 0},
        {name: (STEP | HIDDEN_MEANS)[name] for name in (*list(STEP)[:2], *HIDDEN_MEANS)},
    ),
    "clusters": (lambda rngs: boltz.RBM(48, 8, rngs=rngs), clusters, {"steps": 1000}, STEP | LAG),
    "runaway": (
        lambda rngs: boltz.RBM(48, 14, rngs=rngs),
        clusters,
        RUNAWAY,
        {
            "rollback": mock.patch.object(validation.Validation, "_has_run_away", lambda *_: False),
            "renewal after it": mock.patch.object(hooks, "_RENEWAL", 0),
        },
    ),
    "nade": (
        lambda rngs: boltz.NADE(64, 100, rngs=rngs),
        digits,
        {"steps": 4000},
        {
            "momentum": mock.patch.object(optimizer, "base", without_momentum),
            "the knee": {"decay_knee": 1e4},
        },
    ),
}


def scores(build: Callable, data: dict, settings: dict) -> np.ndarray:
    found = []
    for seed in range(SEEDS):
        model = boltz.fit(build(nnx.Rngs(seed)), data, seed=seed, **settings).model
        found.append(
            boltz.log_likelihood(model, data["valid"], jax.random.key(seed), effort=EFFORT).value
        )
    return np.array(found)


def main(names: list[str]) -> None:
    for name in names or CASES:
        build, load, settings, switches = CASES[name]
        data = load()
        usual = scores(build, data, settings)
        print(f"{name}: {usual.mean():.3f}", flush=True)
        for heuristic, off in switches.items():
            given, patch = (off, contextlib.nullcontext()) if isinstance(off, dict) else ({}, off)
            jax.clear_caches()
            with patch:
                change = scores(build, data, settings | given) - usual
            error = change.std(ddof=1) / SEEDS**0.5
            print(f"  without {heuristic}: {change.mean():+.3f} ± {error:.3f}", flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main(sys.argv[1:])
