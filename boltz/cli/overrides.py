"""How a --config.KEY flag takes the place of a config file's value.

It does so as the file assigns the value, so whatever the file goes on to make of it follows the
flag: `optax.adam(config.rate)` as much as a function that reads `config.rate` later.
"""

import ast
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections.config_dict import ConfigDict, FieldReference

from boltz.core.errors import InputError
from boltz.data.options import listed

_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WORDS = {"true": True, "false": False, "none": None}
_NAMES = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclasses.dataclass(eq=False)
class Reading:
    """One run of a config file.

    Attributes:
        texts: The flags that take their type from the file. One with no value is a bool.
        values: What else replaces the file's values.
        written: What the file itself assigned. For an empty placeholder, that placeholder.
        used: The keys whose values have been read.
    """

    texts: Mapping[str, str | bool] = dataclasses.field(default_factory=dict)
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    written: dict[str, Any] = dataclasses.field(default_factory=dict)
    used: set[str] = dataclasses.field(default_factory=set)

    def __deepcopy__(self, _: Any) -> "Reading":
        """A copy of a config is still part of the same run of its file."""
        return self

    def value(self, key: str, like: Any) -> Any:
        """Of a key that is overridden, and to which the file gave the value `like`."""
        return parsed(key, self.texts[key], like) if key in self.texts else self.values[key]


class Section(ConfigDict):
    """A ConfigDict that applies a `Reading`'s overrides, and tells it what is set and read."""

    _reading: Reading | None = None
    _prefix = ""

    @classmethod
    def adopt(cls, config: ConfigDict, reading: Reading, prefix: str = "") -> ConfigDict:
        """In place, since the file may go on to fill it through a name of its own."""
        object.__setattr__(config, "__class__", cls)
        vars(config).update(_reading=reading, _prefix=prefix)
        for name in [*config._fields]:
            config._settle(name)
        return config

    def is_of(self, reading: Reading) -> bool:
        return self._reading is reading

    def __setitem__(self, name: Any, value: Any) -> None:
        if self.is_locked and name not in self:  # ConfigDict's own message prints every object
            raise KeyError(
                self._generate_did_you_mean_message(
                    name,
                    f"{self._prefix}{name} is not a config key, and its section takes no more.",
                ).replace("\n", " ")
            )
        super().__setitem__(name, value)
        self._settle(name)
        if value is None and self._reading is not None:
            self._reading.written[f"{self._prefix}{name}"] = None  # as against never assigned

    def __getitem__(self, name: Any) -> Any:
        self._note(name)
        return super().__getitem__(name)

    def get_ref(self, name: Any) -> Any:
        self._note(name)
        field = self._fields[name]
        if field is not None and not isinstance(field, FieldReference):
            self._fields[name] = FieldReference(field)  # which is no assignment of the file's
        return super().get_ref(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in state.keys() & {"_reading", "_prefix"}:
            object.__setattr__(self, name, state[name])

    def __repr__(self) -> str:
        """To print a key is not to use it."""
        return "".join(f"{key}: {value!r}\n" for key, value in leaves(self, ()))

    __str__ = __repr__

    def _note(self, name: Any) -> None:
        if self._reading is not None:
            self._reading.used.add(f"{self._prefix}{name}")

    def _settle(self, name: Any) -> None:
        reading, key, field = self._reading, f"{self._prefix}{name}", self._fields[name]
        if reading is None:
            return
        if type(field) in (ConfigDict, Section):
            Section.adopt(field, reading, f"{key}.")
            return
        like = field.get() if isinstance(field, FieldReference) else field
        if like is None and isinstance(field, FieldReference):
            like = FieldReference(None, field.get_type())
        reading.written[key] = like
        # A flag that does not suit this value is judged once the file has given its last.
        with contextlib.suppress(InputError, KeyError):
            value = reading.value(key, like)
            if isinstance(field, FieldReference):
                field.set(value, type_safe=False)
            else:
                self._fields[name] = value


def leaves(config: Any, whole: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key and its value, none of which counts as read. Those in `whole` are values
    even if they are mappings."""
    entries = config._fields if isinstance(config, ConfigDict) else config
    for name, field in entries.items():
        key, value = f"{prefix}{name}", field.get() if isinstance(field, FieldReference) else field
        if isinstance(value, ConfigDict | Mapping) and key not in whole:
            yield from leaves(value, whole, f"{key}.")
        else:
            yield key, value


def parsed(key: str, text: str | bool, like: Any) -> Any:
    """A flag's value, of the type of `like`, which may be an empty placeholder."""
    kind = like.get_type() if isinstance(like, FieldReference) else _kind(like)
    if isinstance(text, bool):
        if kind in (bool, object):
            return text
        raise InputError(f"--config.{key} needs a value, as in --config.{key}=VALUE.")
    try:
        return _converted(text, kind, like)
    except (KeyError, ValueError):
        wanted = _NAMES.get(kind, f"items such as those of {like!r}, with commas between")
        has = "" if isinstance(like, FieldReference) else f" The config file has {like!r}."
        raise InputError(f"--config.{key}={text}: give {wanted}.{has}") from None
    except TypeError:
        raise InputError(
            f"--config.{key}={text}: a flag cannot give a {kind.__name__}. Add a key of text, "
            "and let the config file choose by it."
        ) from None


def _kind(value: Any) -> type:
    value = value.item() if isinstance(value, np.generic) else value
    return object if value is None else type(value)


def _converted(text: str, kind: type, like: Any = None) -> Any:
    if kind is bool:
        return _TRUTH[text.lower()]
    if kind in (int, float, str):
        return kind(text)
    if kind is object:
        return literal(text)
    if issubclass(kind, os.PathLike):
        return Path(text)
    if kind not in (tuple, list):
        raise TypeError(kind)
    kinds = set() if isinstance(like, FieldReference) else {*map(_kind, like)}
    if len(kinds) == 1 and kinds <= {bool, int, float, str}:
        return kind(_converted(item, *kinds) for item in _items(text))
    value = literal(text)
    return kind(value if isinstance(value, tuple | list) else map(literal, _items(text)))


def _items(text: str) -> list[str]:
    return [item.strip(" '\"") for item in listed(text.strip("()[] "))]


def literal(text: str) -> Any:
    """The Python value that `text` spells, or else the text."""
    for reader in (ast.literal_eval, float):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return reader(text)
    if kind := {"()": tuple, "[]": list}.get(text[:1] + text[-1:]):
        return kind(map(literal, _items(text)))
    return _WORDS.get(text.lower(), text)
