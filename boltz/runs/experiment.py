"""A run described by a config."""

import contextlib
import dataclasses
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
from boltz.data.dataset import Dataset
from boltz.data.groups import spelled_group
from boltz.data.load import load_data
from boltz.kernels.random import key_of
from boltz.runs import hardware, model_file, recipes, sources, table_options
from boltz.runs.identity import Identity, section
from boltz.runs.job import Plan
from boltz.runs.search import auto
from boltz.runs.workdir import Workdir

_DEFAULTED = ("num_hidden", "layers", "units", "hidden_units", "groups")

_log = logging.getLogger("boltz")


def plan(chosen: Mapping[str, Any], folder: Workdir, read: Collection[Path] = ()) -> Plan:
    """To train with the config keys in `chosen`, and with defaults for the rest.

    `read` has the files that those came from.
    """
    if chosen.get("data") == "":
        raise InputError("This config has no data of its own. Give a table with --data.")
    options = {key: chosen.get(key) for key in ("weights", "counts")} | section(chosen, "read")
    data = _as_begun(str(chosen.get("data", "digits")), options, folder)
    seed = checks.whole("seed", chosen.get("seed", 0), 0)
    used = [*read, chosen.get("model.edges"), chosen.get("model.triplets")]
    sources.check(folder, data, used)  # before a search writes anything
    found, incumbent = None, None
    if chosen.get("model.family") == "auto":
        chosen, found, incumbent = auto.settled(chosen, data, seed, folder)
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
    if groups := model.columns.groups:
        listing = ",".join(map(spelled_group, groups))
        _log.info("Each of %d one-hot groups is one unit: %s", len(groups), listing)
    _log.info(
        "%s with %s visible units and %d hidden, on %d rows of %s; %s.",
        type(model).__name__,
        table_options.describe(model),
        sum(model.layers) if is_directed(model) else model.columns.num_hidden,
        len(data.train),
        data.name,
        hardware.describe(model, jax.devices()),
    )
    return Plan(
        model,
        data,
        section(chosen, "train"),
        seed=seed,
        optimizer=chosen.get("optimizer"),
        dream=chosen.get("dream"),
        defaulted=[f"model.{name}" for name in defaulted],
        # A function of the user's may load trained weights, but a network gives no sign of that.
        fresh=hasattr(model, "net"),
        incumbent=incumbent,
        read=used,
    )


def _as_begun(source: str, options: dict[str, Any], folder: Workdir) -> Dataset:
    """The data. A run of 0.1.0 judged its columns by other rules, and keeps what it found."""
    data, begun = load_data(source, **options), _begun(folder)
    if not begun or options.get("levels") or options.get("bounds"):
        return data
    if (schema := model_file.schema_in(folder.model)) is not None:
        if schema.ids is not None:
            return data
        with contextlib.suppress(InputError):
            if (old := load_data(source, like=schema, **options)).fingerprint() == begun["data"]:
                data = old
    if data.fingerprint() != begun["data"] or begun.get("units") in (None, "mixed", "categorical"):
        return data
    units, groups = begun["units"], begun.get("groups")
    schema = dataclasses.replace(
        data.schema,
        units=units if isinstance(units, str) else tuple(units),
        groups=tuple(map(tuple, groups)) if isinstance(groups, list) else (),
        ids=data.schema.ids if not folder.model.exists() else None,
    )
    return dataclasses.replace(data, schema=schema)


def _begun(folder: Workdir) -> dict[str, Any]:
    """The data's checksum and the model of the run in `folder`, or of its unfinished search."""
    if (stored := folder.identity()) is not None:
        return {"data": stored.values.get("data.sha256"), **section(stored.values, "model")}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # the search will say
        return {"data": None, **json.loads(folder.search.read_bytes())["terms"]}
    return {}


def _first_defaults(stored: Identity | None, family: str, names: list[str]) -> dict[str, Any]:
    """A run keeps the defaults that it began with."""
    values = {} if stored is None else section(stored.values, "model")
    stored_as = "undirected" if family in ("mlp", "conv") else family
    if stored is None or values.get("family") != stored_as:
        return {}
    kept = (x for x in names if x in recipes.keys_of(family) and f"model.{x}" not in stored.given)
    if family == "graph":  # it has hidden nodes only if they are asked for
        kept = (name for name in kept if name == "units")
    values.setdefault("groups", "none")
    return {name: values[name] for name in kept if name in values}
