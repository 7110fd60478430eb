"""Config files, and the --config.a.b flags that override them.

`ml_collections.config_flags` cannot open a bare name, take an override before --config, or report a
mistake without a traceback, so the flags are defined here from the config's known keys.
"""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import config_dict

from boltz.core.errors import InputError
from boltz.core.files import expanded
from boltz.data.options import OPTIONS
from boltz.learning.settings import RULES, TYPES

DEFINERS: dict[type, Callable] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    str: flags.DEFINE_string,
    object: flags.DEFINE_string,
}
AMOUNTS = ("weights", "counts")  # the options of reading whose keys are outside `read`

# A key of the type `object` is text as a flag, and may be a list or a number in a config file.
KEYS: dict[str, type] = {
    "data": str,
    **dict.fromkeys(AMOUNTS, object),
    **{f"read.{name}": option["kind"] for name, option in OPTIONS.items() if name not in AMOUNTS},
    "seed": int,
    "model.family": str,
    "model.num_hidden": int,
    "model.hidden_units": str,
    "model.periodic": bool,
    "model.pairs": bool,
    "model.synchrony": bool,
    "model.triplets": object,
    **{
        f"model.{name}": object
        for name in ("units", "layers", "shape", "edges", "groups", "label", "inputs", "order")
    },
    **{f"train.{name}": RULES[name].get("flag", kind) for name, kind in TYPES.items()},
}
CODE = ("model.build", "optimizer", "dream")  # keys that only a file can set
_BUDGETS = ("train.steps", "train.minutes")


def default_config() -> config_dict.ConfigDict:
    """The config that every config file starts from. A key left at None takes its default."""
    config = config_dict.ConfigDict({"read": {}, "model": {}, "train": {}})
    for key, kind in {**KEYS, **dict.fromkeys(CODE, object)}.items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = config_dict.placeholder(kind)
    return config.lock()


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", "bm", "A config file, or the name of a bundled one.", values)
    for key, kind in KEYS.items():
        meaning = f"Overrides {key}."
        if rules := RULES.get(key.removeprefix("train.")):
            choices = f" One of: {', '.join(rules['choices'])}." if "choices" in rules else ""
            meaning = rules["meaning"] + choices
        DEFINERS[kind](f"config.{key}", None, meaning, flag_values=values)


def chosen(values: flags.FlagValues) -> dict[str, Any]:
    """The keys that the config file or a flag has set, by their dotted names."""
    config = read(values.config)
    overrides = {
        key: values[f"config.{key}"].value for key in KEYS if values[f"config.{key}"].present
    }
    # A budget on the command line replaces the file's, in whichever unit that was.
    if any(key in overrides for key in _BUDGETS):
        config = {key: value for key, value in config.items() if key not in _BUDGETS}
    return config | overrides


def _find(name: str) -> Path:
    path = expanded(name)
    if path.is_file():
        return path
    # The wheel has them inside the package, and a checkout beside it.
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    bundled = {file.stem: file for file in sorted(folder.glob("[!_]*.py"))}
    if path.parent in (Path(), Path("configs")) and path.name.removesuffix(".py") in bundled:
        return bundled[path.stem]
    raise InputError(
        f"--config={name}: there is no such file. Give a path, or one of: {', '.join(bundled)}."
    )


@contextlib.contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Lets the file import the modules beside it, and names the line at which it fails."""
    sys.path.append(folder := str(path.resolve().parent))
    try:
        yield
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{where}: {kind}{error}\nMend the config file.") from error
    finally:
        sys.path.remove(folder)


def read(name: str) -> dict[str, Any]:
    """The keys that a config file sets, by their dotted names."""
    path = _find(name)
    with _users_code(path):
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    if not isinstance(config, config_dict.ConfigDict | Mapping):
        raise InputError(
            f"{path} must define get_config(), which returns a changed boltz.default_config()."
        )
    flat = _flatten(config, "")
    for key in flat.keys() - {*KEYS, *CODE}:
        raise InputError(
            f"{path} sets {key}, which is not a config key. The keys are: "
            f"{', '.join([*KEYS, *CODE])}."
        )
    if (build := flat.get("model.build")) is not None:
        if not callable(build) or hasattr(build, "columns"):
            raise InputError(f"{path}: model.build must be a function of (num_columns, rngs).")
        flat["model.build"] = _users_code(path)(build)
    return {key: value for key, value in flat.items() if value is not None}


def _flatten(config: Any, prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, config_dict.ConfigDict | Mapping)
        flat |= _flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat
