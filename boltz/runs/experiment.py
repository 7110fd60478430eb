"""A run described by a config."""

import contextlib
import json
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from boltz.core import checks, files
from boltz.core.errors import InputError
from boltz.core.protocols import check_model
from boltz.data.groups import spelled_group
from boltz.kernels.random import key_of
from boltz.runs import hardware, migrations, model_file, recipes, sources
from boltz.runs.identity import Identity, section
from boltz.runs.plan import Plan
from boltz.runs.search import auto
from boltz.runs.workdir import Workdir

_DEFAULTED = ("num_hidden", "layers", "units", "hidden_units", "groups")
_PARTS = ("optimizer", "dream", "objective", "transform", "metrics", "trainable")

_log = logging.getLogger("boltz")


def plan(chosen: Mapping[str, Any], folder: Workdir, read: Collection[Path] = ()) -> Plan:
    """To train with the config keys in `chosen`, and with defaults for the rest.

    `read` has the files that those came from.
    """
    if chosen.get("data") == "":
        raise InputError("This config has no data of its own. Give a table with --data.")
    options = {key: chosen.get(key) for key in ("weights", "counts")} | section(chosen, "read")
    source, schema = str(chosen.get("data", "digits")), model_file.schema_in(folder.model)
    data = migrations.dataset(
        source, options, _begun(folder), schema, has_model=folder.model.exists()
    )
    seed = checks.whole("seed", chosen.get("seed", 0), 0)
    used = [*read, *(chosen.get(f"model.{x}") for x in ("edges", "triplets", "base"))]
    sources.check(folder, data, used)  # before a search writes anything
    found, incumbent, unset = None, None, {"train.validations"} - chosen.keys()
    if chosen.get("model.family") == "auto":
        chosen, found, incumbent = auto.settled(chosen, data, seed, folder)
    keys, rngs, defaulted = section(chosen, "model"), nnx.Rngs(key_of(seed)), []
    if found is not None:
        model = found
    elif "build" in keys:
        with files.files_read() as opened:
            check_model(model := keys["build"](data.train.shape[1], rngs))
        used += opened
    else:
        # Two keys set the sizes of layers, so to choose one is to choose both.
        sized = {"num_hidden", "layers"} if keys.keys() & {"num_hidden", "layers"} else set()
        defaulted = [name for name in _DEFAULTED if name not in keys.keys() | sized]
        kept = _first_defaults(folder.identity(), keys.get("family"), defaulted)
        model = recipes.build(kept | keys, data, rngs)
    if groups := model.columns.groups:
        listing = ",".join(map(spelled_group, groups))
        _log.info("Each of %d one-hot groups is one unit: %s", len(groups), listing)
    _log.info(
        "%s with %s visible units and %d hidden, on %d rows of %s; %s.",
        type(model).__name__,
        recipes.units_in_words(model),
        model.num_hidden or sum(getattr(model, "layers", ())),
        len(data.train),
        data.name,
        hardware.describe(model, jax.devices()),
    )
    parts: dict[str, Any] = {name: chosen.get(name) for name in _PARTS}
    return Plan(
        model,
        data,
        section(chosen, "train"),
        seed=seed,
        defaulted=[*unset, *(f"model.{name}" for name in defaulted)],
        # A function of the user's may load trained weights, but a network gives no sign of that.
        fresh=hasattr(model, "net"),
        incumbent=incumbent,
        read=used,
        **parts,
    )


def _begun(folder: Workdir) -> dict[str, Any]:
    """The data's checksum and the model of the run in `folder`, or of its unfinished search."""
    if (stored := folder.identity()) is not None:
        return {"data": stored.values.get("data.sha256"), **section(stored.values, "model")}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # the search will say
        return {"data": None, **json.loads(folder.search.read_bytes())["terms"]}
    return {}


def _first_defaults(
    stored: Identity | None, family: str | None, names: list[str]
) -> dict[str, Any]:
    """A run keeps the defaults that it began with."""
    values = {} if stored is None else section(stored.values, "model")
    if stored is None or values.get("family") != recipes.recipe_of(family).family:
        return {}
    if not values.get("num_hidden"):  # so they have no type
        values.pop("hidden_units", None)
    kept = (x for x in names if x in recipes.keys_of(family) and f"model.{x}" not in stored.given)
    values.setdefault("groups", "none")
    return {name: values[name] for name in kept if name in values}
