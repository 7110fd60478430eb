"""search.json: the trials so far and the choice, so that the same command resumes a search.

At version 2 it has the `version`, the fields of a `Journal`, and its results as `trials`: each with
the fields of a `Result`, whose `candidate` has those of a `Candidate`. A field that an older file
lacks takes its default. There is no checksum.
"""

import dataclasses
import json
from typing import Any, Self

from boltz.core.errors import InputError
from boltz.core.files import AnyPath, replacing
from boltz.runs.search.candidates import Candidate
from boltz.runs.search.strategy import Result

VERSION = 2


@dataclasses.dataclass
class Journal:
    """A search, as far as it has come.

    Attributes:
        terms: The data's checksum, and the keys that the trials depend on.
        budget: The steps and the minutes, in which the trials' lengths are measured.
        independent: The validation log-likelihood of independent columns.
        chosen: The config keys of the winner, or None while the search goes on.
        kept: The steps of the trial whose model is the result, or None if a run trains it anew.
        reason: Why it won, in words.
        folds: Over how many the trials are cross-validated, or 0 if held-out rows score them.
    """

    terms: dict[str, Any]
    budget: list[float | None] | None = None
    independent: float | None = None
    results: list[Result] = dataclasses.field(default_factory=list)
    chosen: dict[str, Any] | None = None
    kept: int | None = None
    reason: str = ""
    folds: int = 0

    @property
    def seconds(self) -> float:
        return sum(x.seconds for x in self.results)

    @classmethod
    def at(cls, path: AnyPath, terms: dict[str, Any]) -> Self:
        """The search that lies there, which must have these terms, or else a new one."""
        terms = json.loads(json.dumps(terms, default=str))
        if not path.exists():
            return cls(terms)
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("version")) <= VERSION:
                journal = cls(results=list(map(_result, stored.pop("trials"))), **stored)
                differing = {
                    x for x in {*terms, *journal.terms} if terms.get(x) != journal.terms.get(x)
                }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is not from boltz. Restore it from a copy, or use a new "
                "work directory."
            ) from error
        if version > VERSION:
            raise InputError(f"{path} was written by a newer version of boltz. Upgrade boltz.")
        if differing:
            raise InputError(
                f"{path.parent} holds a different run: {', '.join(sorted(differing))} is not the "
                "same. Use a new work directory, or repeat that run's settings."
            )
        return journal

    def keep_to(self, budget: list[float | None], folder: AnyPath) -> None:
        """Trials under two budgets could not be compared."""
        if self.budget is not None and self.budget != budget:
            steps, minutes = self.budget
            raise InputError(
                f"{folder} holds an unfinished search with steps={steps} and minutes={minutes}. "
                "Repeat those to finish it, or use a new work directory."
            )
        self.budget = budget

    def write(self, path: AnyPath) -> None:
        fields = {name: x for name, x in vars(self).items() if name != "results"}
        trials = [{**x._asdict(), "candidate": x.candidate._asdict()} for x in self.results]
        with replacing(path) as file:
            text = json.dumps({"version": VERSION, **fields, "trials": trials}, indent=2)
            file.write(f"{text}\n".encode())


def _result(stored: dict[str, Any]) -> Result:
    return Result(**{**stored, "candidate": Candidate(**stored["candidate"])})
