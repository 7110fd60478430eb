"""A run described by a config."""

import contextlib
import json
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from boltz.core import checks, watching
from boltz.core.errors import InputError
from boltz.core.protocols import check_model, is_directed
from boltz.data.groups import adjacent_groups
from boltz.data.load import load_data
from boltz.kernels.random import key_of
from boltz.runs import hardware, recipes, sources, table_options
from boltz.runs.fit import fit_dataset
from boltz.runs.identity import Identity, section
from boltz.runs.job import Run
from boltz.runs.search import auto
from boltz.runs.workdir import Workdir

_DEFAULTED = ("num_hidden", "layers", "units", "hidden_units")
_HINT_ROWS = 2000

_log = logging.getLogger("boltz")


def run(chosen: Mapping[str, Any], folder: Workdir, read: Collection[Path] = ()) -> Run:
    """Trains with the config keys in `chosen`, and with defaults for the rest.

    `read` has the files that those came from.
    """
    if chosen.get("data") == "":
        raise InputError("This config has no data of its own. Give a table with --data.")
    options = {key: chosen.get(key) for key in ("weights", "counts")} | section(chosen, "read")
    data = load_data(str(chosen.get("data", "digits")), **options)
    data = table_options.as_begun(data, _stored_units(folder))
    seed = checks.whole("seed", chosen.get("seed", 0), 0)
    used = [*read, chosen.get("model.edges"), chosen.get("model.triplets")]
    sources.check(folder, data, used)  # before a search writes anything
    found, rival = None, None
    if chosen.get("model.family") == "auto":
        chosen, found, rival = auto.settled(chosen, data, seed, folder)
    keys, rngs, defaulted = section(chosen, "model"), nnx.Rngs(key_of(seed)), []
    if found is not None:
        model = found
    elif "build" in keys:
        for name in sorted(keys.keys() - {"build"}):
            raise InputError(
                f"model.build makes the model, so model.{name} has no effect. Unset it."
            )
        with watching.files_read() as opened:
            check_model(model := keys["build"](data.train.shape[1], rngs))
        used += opened
    else:
        # Two keys set the sizes of layers, so to choose one is to choose both.
        sized = {"num_hidden", "layers"} if keys.keys() & {"num_hidden", "layers"} else set()
        defaulted = [name for name in _DEFAULTED if name not in keys.keys() | sized]
        kept = _first_defaults(folder.identity(), keys.get("family", "bm"), defaulted)
        model = recipes.build(kept | keys, data, rngs)
        groupable = keys.get("family") != "graph" and not is_directed(model)
        if "groups" not in keys and model.units == "binary" and groupable:
            _hint_at_groups(data.train)
    _log.info(
        "%s with %s visible units and %d hidden, on %d rows of %s; %s.",
        type(model).__name__,
        table_options.describe(model),
        sum(model.layers) if is_directed(model) else model.columns.num_hidden,
        len(data.train),
        data.name,
        hardware.describe(model, jax.devices()),
    )
    return fit_dataset(
        model,
        data,
        section(chosen, "train"),
        seed=seed,
        optimizer=chosen.get("optimizer"),
        dream=chosen.get("dream"),
        workdir=folder.path,
        progress=True,
        defaulted=[f"model.{name}" for name in defaulted],
        # A function of the user's may load trained weights, but a network gives no sign of that.
        fresh=hasattr(model, "net"),
        rival=rival,
        read=used,
    )


def _stored_units(folder: Workdir) -> Any:
    """Those of the run in `folder`, or of the search that is yet to choose one."""
    if (stored := folder.identity()) is not None:
        return stored.values.get("model.units")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # the search will say
        return json.loads(folder.search.read_bytes())["terms"]["units"]
    return None


def _first_defaults(stored: Identity | None, family: str, names: list[str]) -> dict[str, Any]:
    """A run keeps the defaults that it began with."""
    values = {} if stored is None else section(stored.values, "model")
    stored_as = "undirected" if family in ("mlp", "conv") else family
    if stored is None or values.get("family") != stored_as:
        return {}
    kept = (x for x in names if x in recipes.keys_of(family) and f"model.{x}" not in stored.given)
    if family == "graph":  # it has hidden nodes only if they are asked for
        kept = (name for name in kept if name == "units")
    return {name: values[name] for name in kept if name in values}


def _hint_at_groups(rows: Any) -> None:
    if adjacent_groups(rows[:_HINT_ROWS]):
        _log.info(
            "Some columns look one-hot, and chains can hardly move between such bits. "
            "--config.model.groups=detect samples each group as one unit."
        )
