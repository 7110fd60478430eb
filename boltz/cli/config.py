"""Finding and running a config file, and telling the keys of boltz from those of the user.

`ml_collections.config_flags` cannot open a bare name, take an override before --config, or report a
mistake without a traceback, so `keys` defines the flags, and `overrides` applies them.

A file may add keys of its own, anywhere but in `train` and `read`. Something has to use each: the
file's code, or `model.build`, which gets those in `model` as keywords. With a `build`, every key in
`model` is the user's own, whatever boltz would mean by its name.
"""

import ast
import contextlib
import contextvars
import dataclasses
import difflib
import functools
import inspect
import numbers
import re
import runpy
import sys
import tokenize
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import config_dict
from ml_collections.config_dict import FieldReference

from boltz.cli import overrides
from boltz.cli.keys import CODE, DEFINERS, KEYS
from boltz.cli.overrides import Reading, Section
from boltz.core.errors import InputError, some
from boltz.core.files import expanded
from boltz.runs import provenance

_BUDGETS = ("train.steps", "train.minutes")
_CLOSED = ("train.", "read.")  # the sections that take no keys of the user's
_FLAG = re.compile(r"--?(no)?config\.([^=]+)(=.*)?", re.DOTALL)

_reading: contextvars.ContextVar[Reading | None] = contextvars.ContextVar("reading", default=None)


@dataclasses.dataclass(eq=False)
class Config(dict[str, Any]):
    """The keys of boltz that a file or a flag has set, by their dotted names.

    Attributes:
        path, text: Of the file.
        own: The user's keys. `model.build` has been given those that it takes.
        known: The names of which a key that nothing uses may be a misspelling.
    """

    path: Path
    text: str
    reading: Reading
    own: dict[str, Any]
    known: list[str]

    @property
    def has_code(self) -> bool:
        return any(key in self for key in CODE)

    def check_used(self) -> None:
        """Refuses an own key that nothing has read. The file's functions may yet, so one that names
        the key counts, if the key is set there under the same name."""
        nodes = [x for x in ast.walk(ast.parse(self.text)) if isinstance(x, ast.Attribute)]
        stored, loaded = (
            {ast.unparse(x) for x in nodes if isinstance(x.ctx, how)}
            for how in (ast.Store, ast.Load)
        )
        named = {name.partition(".")[2] for name in stored & loaded}
        for key in sorted(self.own.keys() - self.reading.used - named):
            name = key.removeprefix("model.")
            if key in KEYS:
                raise InputError(
                    f"model.build makes the model, so {key} has no effect. Unset it, or give "
                    f"model.build a parameter {name}."
                )
            use = f"give model.build a parameter {name}" if name != key else "read it in the file"
            raise InputError(
                f"{self.path} sets {key}, which is not a config key of boltz, and which nothing "
                f"uses.{_suggestion(key, self.known)} If it is a key of your own, {use}."
            )

    def script(self) -> provenance.Script:
        """What a run records of it."""
        read = {key: x for key, x in self.items() if key in self.reading.used and key in KEYS}
        return provenance.Script(self.path, self.text, self.own, read, self.has_code)


def default_config() -> config_dict.ConfigDict:
    """The config that every config file starts from. A key left at None takes its default.

    A config file is Python that defines `get_config`, and may import the modules beside it:

        def get_config():
            config = boltz.default_config()
            config.data = "votes.csv"
            config.model.num_hidden = 0
            config.train.weight_decay = 0.001
            return config

    `boltz train --config=FILE` runs it, and `boltz train --help` lists the keys. A flag such as
    `--config.train.steps=100` replaces the file's value as that is assigned, so whatever the file
    computes from the key follows the flag. A plain Python variable follows no flag.

    A file may add keys of its own: at the top, in `model`, or in new sections, as with
    `config.loss = {"weight": 0.1}`. Only `train` and `read` take none.

    - `model.build(num_columns, rngs, ...)` gets the keys in `model` that it has parameters for, or
      all of them if it takes `**keywords`. A section within `model` arrives as one `ConfigDict`.
      With a `build`, a name such as `layers` or `family` is yours too, of whatever type.
    - The file's code reads the others, at once or later, as in `optax.adam(config.rate)`.
    - A key that nothing uses is refused as a slip, and so is a flag for a key that the file does
      not set. `**keywords` and `config.to_dict()` use every key, and so hide such slips.
    - They are part of the run, which cannot be resumed with other values. The model's file keeps
      those that are numbers, text, booleans, None, or tuples or lists of them, so a later command
      needs only `--config=FILE`. For any other value, a path or a secret, repeat its flag.

    A flag for such a key takes the type of the file's value:

    | In the file | The flag's value |
    |---|---|
    | `8`, `0.5`, `"relu"`, a `Path` | The same type. Write `1.0` if a flag may be a fraction |
    | `True` | `true` or `false`; or none, as in `--config.KEY` and `--noconfig.KEY` |
    | `(64, 64)`, `[0.1]` | `32,32,32`, `(32,)` or nothing, with items of the file's type |
    | `config_dict.placeholder(float)` | That type. Without a flag the key is None |
    | `None` | Any Python literal, or else text |
    | A function, or another object | It can have no flag. Add a key of text, and choose by it |

    Returns:
        An `ml_collections.ConfigDict`, with the sections `read`, `model` and `train`.
    """
    config = config_dict.ConfigDict({"read": {}, "model": {}, "train": {}})
    for key, kind in {**KEYS, **dict.fromkeys(CODE, object)}.items():
        section, _, name = key.rpartition(".")
        kind = object if section == "model" else kind  # a `build` may want another
        (config[section] if section else config)[name] = config_dict.placeholder(kind)
    config.read.lock()
    config.train.lock()
    return Section.adopt(config, _reading.get() or Reading())


def admit(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    """Defines as text the flags among `arguments` whose type only the config file can tell."""
    bare: dict[str, bool] = {}
    for argument, following in zip(arguments, [*arguments[1:], "--end"], strict=False):
        if (flag := _FLAG.fullmatch(argument)) and _is_open(key := flag[2]):
            alone = not flag[3] and (flag[1] or re.match(r"-(-|(?!inf$)[A-Za-z])", following))
            bare[key] = bare.get(key, False) or bool(alone)
    for key, alone in bare.items():
        if f"config.{key}" in values:
            delattr(values, f"config.{key}")
        DEFINERS[bool if alone else str](f"config.{key}", None, "", flag_values=values)


def _is_open(key: str) -> bool:
    """Whether it may be a key of the user's."""
    builtin = key in KEYS and not key.startswith("model.")
    return not (builtin or key in CODE or key.startswith(_CLOSED))


def bundled() -> dict[str, Path]:
    """By name. The wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("[!_]*.py"))}


def _find(name: str) -> Path:
    path = expanded(name)
    if path.is_file():
        return path
    files = bundled()
    if path.parent in (Path(), Path("configs")) and path.name.removesuffix(".py") in files:
        return files[path.stem]
    raise InputError(
        f"--config={name}: there is no such file. Give a path, or one of: {', '.join(files)}."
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


def read(
    name: str, given: Mapping[str, Any] | None = None, recorded: Mapping[str, str] | None = None
) -> Config:
    """Runs a config file.

    Args:
        name: Its path, or the name of a bundled one.
        given: The values of the --config.KEY flags.
        recorded: Those that a model was built with, as Python literals. A flag comes first.
    """
    path, given = _find(name), given or {}
    texts = {key: x for key, x in given.items() if _is_open(key)}
    values = {key: overrides.literal(x) for key, x in (recorded or {}).items()}
    reading = Reading(texts, values | {key: given[key] for key in given.keys() - texts.keys()})
    text, config = _run(path, reading)
    tracked = isinstance(config, Section) and config.is_of(reading)
    flat = dict(overrides.leaves(config, (*KEYS, *CODE)))
    for key in sorted(texts.keys() - {*flat, *KEYS}):
        raise InputError(
            f"Unknown flag --config.{key}.{_suggestion(key, [*KEYS, *flat], '--config.')} A key "
            f"of your own must have a value in {path} before a flag can override it."
        )
    build, likes = flat.get("model.build"), flat | (reading.written if tracked else {})
    if build is not None and (not callable(build) or hasattr(build, "columns")):
        raise InputError(f"{path}: model.build must be a function of (num_columns, rngs).")
    if build is None and tracked:
        _check_types(path, likes)
    taken = _keywords(build)
    own = [key for key in flat if key not in (*KEYS, *CODE)]
    own += _borrowed(reading, likes, taken) if build else []
    for key in {*reading.values, *texts} & {*own, *KEYS}:
        flat[key] = reading.value(key, _like(key, likes, own=key in own))

    # A budget on the command line replaces the file's, in whichever unit that was.
    dropped = set(_BUDGETS) - given.keys() if given.keys() & set(_BUDGETS) else set()
    known = [*KEYS, *CODE, *(f"model.{x}" for x in taken or ())]
    found = Config(path, text, reading, {key: flat[key] for key in sorted(own)}, known)
    found.update({x: flat[x] for x in flat if x not in (*own, *dropped) and flat[x] is not None})
    keywords: dict[str, Any] = {}
    for key, value in found.own.items():
        section, *parts = key.split(".")
        if section == "model" and parts and (taken is None or parts[0] in taken):
            reading.used.add(key)
            _place(keywords, parts, value)
        elif key.startswith(_CLOSED) or not (tracked or key in KEYS):  # no flag could reach it
            raise InputError(
                f"{path} sets {key}, which is not a config key.{_suggestion(key, known)} For keys "
                "of your own, start from boltz.default_config(), and keep out of train and read."
            )
    if build is not None:
        found["model.build"] = _users_code(path)(functools.partial(build, **keywords))
    return found


def _borrowed(
    reading: Reading, likes: Mapping[str, Any], taken: Collection[str] | None
) -> list[str]:
    """The keys in `model` that have a name of boltz's, and a value for a `build`. None is one only
    if the file says so and `build` asks for it."""
    wanted = {f"model.{name}" for name in taken or ()}
    nones = {key for key, x in reading.written.items() if x is None and key in wanted}
    stated = {*reading.texts, *reading.values, *nones}
    return [x for x in KEYS if x.startswith("model.") and (x in stated or _is_set(likes, x))]


def _like(key: str, likes: Mapping[str, Any], *, own: bool) -> Any:
    """What gives a flag its type: the file's value of an own key, and else boltz."""
    if own and (key not in KEYS or _is_set(likes, key)):
        return likes[key]
    return config_dict.placeholder(str if KEYS[key] is object and not own else KEYS[key])


def _run(path: Path, reading: Reading) -> tuple[str, Any]:
    """The file's text, and what its `get_config` returns."""
    token = _reading.set(reading)
    try:
        with _users_code(path):
            with tokenize.open(path) as file:
                text = file.read()
            get_config = runpy.run_path(str(path)).get("get_config")
            config = get_config() if callable(get_config) else None
    finally:
        _reading.reset(token)
    if not isinstance(config, config_dict.ConfigDict | Mapping):
        raise InputError(
            f"{path} must define get_config(), which returns a changed boltz.default_config()."
        )
    return text, config


def _is_set(likes: Mapping[str, Any], key: str) -> bool:
    like = likes.get(key)
    return like.get_type() is not object if isinstance(like, FieldReference) else like is not None


def _check_types(path: Path, likes: Mapping[str, Any]) -> None:
    """Of the keys in `model`, once it is known that they are boltz's."""
    for key, kind in KEYS.items():
        like, wanted = likes.get(key), numbers.Integral if kind is int else kind
        if key.startswith("model.") and not isinstance(like, wanted | FieldReference | None):
            raise InputError(f"{path} sets {key} to {like!r}, but it takes a {kind.__name__}.")


def _keywords(build: Callable | None) -> Collection[str] | None:
    """Those that it takes after (num_columns, rngs). None stands for any."""
    try:
        parameters = [*inspect.signature(build).parameters.values()] if build else []
    except (TypeError, ValueError):
        return ()
    if any(x.kind is x.VAR_KEYWORD for x in parameters):
        return None
    return [
        x.name
        for index, x in enumerate(parameters)
        if x.kind is x.KEYWORD_ONLY or (index > 1 and x.kind is x.POSITIONAL_OR_KEYWORD)
    ]


def _place(keywords: Any, parts: list[str], value: Any) -> None:
    """A section within `model` is one keyword, which holds a ConfigDict."""
    for part in parts[:-1]:
        if part not in keywords:
            keywords[part] = config_dict.ConfigDict()
        keywords = keywords[part]
    keywords[parts[-1]] = value


def _suggestion(key: str, known: Iterable[str], prefix: str = "") -> str:
    """Of keys that are spelt much the same, or that have this name in another section."""
    known, (section, _, name) = [x for x in dict.fromkeys(known) if x != key], key.rpartition(".")
    beside = {x.rpartition(".")[2]: x for x in known if x.rpartition(".")[0] == section}
    close = [beside[x] for x in difflib.get_close_matches(name, beside, 1)]
    close = [x for x in known if x.rpartition(".")[2] == name] or close
    close = close or difflib.get_close_matches(key, known, 1, 0.85)
    return f" Did you mean: {some([prefix + x for x in close])}?" if close else ""
