"""What makes two commands the same run: its data's content and its settings, in config.json.

That file has the `version`, and each value nested by its dotted name: `seed`, `data`, `model`,
`train`, the user's keys under `own`, and what is known of their code. `given` lists the keys that
must match on resuming. The rest were defaults, which a run keeps whatever later releases choose.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from boltz.core.errors import InputError
from boltz.core.files import AnyPath
from boltz.learning.settings import RULES, Settings
from boltz.runs import migrations

VERSION = 1
OWN = "own."  # before each config key of the user's, since it may have the name of one of boltz's

_BUDGETS = ("train.steps", "train.minutes")
FREE = (
    *(f"train.{name}" for name, rules in RULES.items() if rules.get("free")),
    *("data.name", "model.handed_back"),
)
_DERIVED = {
    "model.graph": "the graph",
    "model.order": "the order of the columns",
    "model.net": "the network",
    "model.base": "the base",
    "data.sha256": "the data",
    "objective": "the objective",
    "transform": "the transform",
    "fixed": "the choice of trainable parameters",
    "train.frozen": "the mask of frozen couplings",
    "train.absent": "the mask of absent couplings",
    "model.start": "the model that training starts from",
}


def section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values under "name.", without that prefix."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in values.items() if key.startswith(prefix)}


@dataclasses.dataclass(frozen=True)
class Identity:
    values: dict[str, Any]  # every setting under its dotted name, defaults included
    given: frozenset[str]  # those that the user chose, or that follow from the data and the model
    hint: str = ""  # added to a refusal if the data differ

    @property
    def settings(self) -> Settings:
        return Settings(**section(self.values, "train"))

    def to_json(self) -> dict[str, Any]:
        nested: dict[str, Any] = {"version": VERSION}
        for key, value in self.values.items():
            section, _, name = key.partition(".")
            (nested.setdefault(section, {}) if name else nested)[name or section] = value
        return {**nested, "given": sorted(self.given)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], source: AnyPath) -> "Identity":
        kinds = {"version": int, "given": list, "data": dict, "model": dict, "train": dict}
        if not all(isinstance(stored.get(name), kind) for name, kind in kinds.items()):
            raise InputError(
                f"{source} is damaged, or is not from a boltz run. Use another work directory."
            )
        if stored["version"] > VERSION:
            raise InputError(f"{source} was written by a newer version of boltz. Upgrade boltz.")
        values: dict[str, Any] = dict(migrations.UNSTATED)
        for key, value in stored.items():
            if isinstance(value, dict):
                values |= {f"{key}.{name}": x for name, x in value.items()}
            elif key not in ("version", "given"):
                values[key] = value
        return cls(values, frozenset(stored["given"]))

    def continuing(self, stored: "Identity", folder: AnyPath) -> "Identity":
        """This command as the continuation of the `stored` run. Refuses if it is another run.

        A setting that neither command chose keeps its stored value, whatever the default now is.
        """
        values, differences = {**self.values, **stored.values}, []
        for key in sorted(self.given | stored.given, key=lambda x: (not x.startswith(OWN), x)):
            old, new = stored.values.get(key), self.values.get(key)
            raised = key in _BUDGETS and old is not None and new is not None and new > old
            if key in FREE or raised:
                values[key] = new
            elif key in _DERIVED and old != new:
                differences.append(f"{_DERIVED[key]} is not the same")
            elif old != new:
                differences.append(f"{key.removeprefix(OWN)} is {old} there and {new} here")
        if differences:
            other_data = self.values.get("data.sha256") != stored.values.get("data.sha256")
            raise InputError(
                f"{folder} holds a different run: {'; '.join(differences)}. Use a new work "
                "directory, or repeat that run's settings. Its steps or minutes may be raised."
                f"{self.hint if other_data else ''}"
            )
        return Identity(values, self.given | stored.given)
