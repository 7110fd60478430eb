"""Mutants as people write them, such as A12G:C15T, and how far each changes the log-probability."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from boltz.core.errors import InputError
from boltz.core.files import expanded
from boltz.data import alignments
from boltz.data.alignments import GAPS
from boltz.data.options import Options
from boltz.data.proteins import Change, Focus, Mutants, changes_of, focus_of, read_mutants
from boltz.data.schema import Schema
from boltz.inference.likelihood import score_estimate
from boltz.inference.sampling import sample
from boltz.interop import potts
from boltz.models.potts import Potts

Changes = tuple[tuple[int, int], ...]  # the site and the new state of each substitution
_ENUMERATED = 20_000  # fillings of the unknown sites; beyond that they are drawn
_DRAWN = 8192
_BLOCK = 2**22  # numbers at a time
UNMODELLED = "a position that is not modelled"
_RESIDUES = {
    alignments.PROTEIN: "amino acids",
    alignments.RNA: "nucleotides",
    alignments.DNA: "nucleotides",
}

_log = logging.getLogger("boltz")


@dataclasses.dataclass(frozen=True, eq=False)
class Mutations:
    """Mutants, in the order in which they were given.

    Attributes:
        mutant: The name of each.
        score: log p(mutant) − log p(wild type), in nats. Below zero is less likely. NaN is
            for one that cannot be scored, such as a stop or an insertion.
        lower: The lower end of its bootstrap interval, or None for a model with no replicas.
        upper: The upper end.
        method: How the scores were found, with their Monte Carlo error if they have one.
        unscored: How many have no score, for each reason.
    """

    mutant: list[str]
    score: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None
    method: str
    unscored: dict[str, int] = dataclasses.field(default_factory=dict)


def mutations(
    model: Any,
    wild_type: str | Focus,
    mutants: Any = None,
    *,
    level: float = 0.9,
    alphabet: str | None = None,
    skip_unmodelled: bool | None = None,
    key: jax.Array | None = None,
    effort: int | None = None,
) -> Mutations:
    """log p(mutant) − log p(wild type) of each mutant (Figliuzzi et al. 2016; Hopf et al. 2017).

    Z cancels, so that is a difference of goodness. A multiple mutant is scored whole, and so with
    its epistasis. Hidden units, and the sites at which the wild type has an unknown letter, are
    summed out. For a Potts model that is exact up to 3 such sites of a protein or 6 of RNA, and
    beyond that they are drawn 8,192 times. Any other model gives the difference of its `score`.

    Names may be written as in ProteinGym, MaveDB (HGVS), Enrich2 or dms_variants:

    | Name | Score |
    |---|---|
    | `A12G`, `Ala12Gly`, `p.Ala12Gly`; for RNA or DNA, `n.12A>G` | That of the substitution |
    | `A12G:C15T` (or with `/` or `+`), `p.[Ala12Gly;Cys15Thr]` | That of the double mutant |
    | `A12-`, `A12del`, `p.Ala12_Cys15del` | That of gaps at those sites |
    | `WT`, `_wt`, `_sy`, `p.=`, `p.Ala12=` | 0 |
    | A stop, an unknown letter, an insertion, a frameshift, a position not modelled, `NA` | NaN |

    A mutant is refused if its name cannot be read, its wild-type letter does not match, a letter is
    not in the alphabet, or it changes a position twice.

    Args:
        model: A model of an alignment, of any family. With `replicas`, each score gets an interval.
            If they were fitted with `resample="none"`, it is instead the mean of all their scores.
        wild_type: What `focus` returns, or aligned letters, whose sites count from 1.
        mutants: A list of names, the same as text with commas, or a file. That has one on each
            line, or is a table with a column such as `mutant`, `variant`, `hgvs_pro` or
            `aa_substitutions`. By default, every change of one residue to another residue.
        level: That of the intervals.
        alphabet: For a model that has none. By default it is told from the wild type's letters.
        skip_unmodelled: By default a mutant that cannot be scored gets NaN, but a list that lies
            wholly outside the model is refused. True allows even that, and False allows no NaN.
        key: A JAX random key, for a sum that cannot be exact. By default, a fixed one.
        effort: The most updates to spend on such a sum, as for `boltz.sample`.

    Returns:
        A score in nats for each mutant, in the order given.
    """
    wild = WildType(model, wild_type, alphabet)
    table = Mutants([[x] for x in wild.singles()]) if mutants is None else mutants_of(mutants)
    names, parsed = table.names, list[Changes | Unscored]()
    if not names:
        raise InputError("There is no mutant to score. Give one, or a wild type that has residues.")
    for row, name in enumerate(names):
        try:
            parsed.append(wild.changes(name))
        except InputError as error:
            raise InputError(f"{table.place(row)}{error}") from None
    skipped = np.array([isinstance(x, Unscored) for x in parsed])
    unscored = collections.Counter(x.kind for x in parsed if isinstance(x, Unscored))
    if skip_unmodelled is False or (skip_unmodelled is None and unscored[UNMODELLED] == len(names)):
        for row, x in enumerate(parsed):
            if isinstance(x, Unscored):
                raise InputError(
                    f"{table.place(row)}{x.message} Check the mutant and the numbering, or give "
                    "--skip_unmodelled to leave its score empty."
                )
    if unscored:
        reasons = "; ".join(f"{count} with {kind}" for kind, count in unscored.most_common())
        _log.warning("%d of %d mutants have no score: %s.", skipped.sum(), len(names), reasons)
    changes = [() if isinstance(x, Unscored) else x for x in parsed]
    key, methods = jax.random.key(0) if key is None else key, []

    def scores(one: Any) -> np.ndarray:
        effects = _of_potts if potts.is_potts(one) and not one.inputs else _of_any_model
        found, method = effects(one, wild.codes, changes, key, effort)
        methods.append(method)
        return np.where(skipped, np.nan, found)

    if getattr(model.replicas, "resampled", None) == "none":  # so they differ by noise alone
        each = [scores(one) for one in itertools.chain([model], model.replicas)]
        method = f"the mean of {len(each)} fits, each {methods[0]}"
        return Mutations(names, np.mean(each, 0), None, None, method, dict(unscored))
    bounded = potts.with_bounds(model, scores, level)
    return Mutations(names, *bounded, method=methods[0], unscored=dict(unscored))


def mutants_of(given: Any) -> Mutants:
    """In text, commas, semicolons and spaces part one mutant from the next, but not in brackets."""
    if isinstance(given, Mutants):
        return given
    if isinstance(given, str | os.PathLike):
        path = expanded(given)
        if os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on a long list
            return read_mutants(path)
        if not isinstance(given, str) or re.search(r"\.[A-Za-z]{2,}$", given):
            raise InputError(f"{given}: found no such file. Give a file, or mutants such as A12G.")
        given = re.findall(r"(?:\[[^][]*\]|[^,;\s])+", re.sub(r"\s*([:/+])\s*", r"\1", given))
    if hasattr(given, "columns") or not isinstance(given, Iterable):
        raise InputError(
            f'mutants is a {type(given).__name__}. Give a list such as ["A12G"], or one column.'
        )
    return Mutants([[str(name)] for name in given])


class Unscored(NamedTuple):
    """Why a mutant has no score."""

    kind: str  # under which it is counted
    message: str


class WildType:
    """A sequence as `codes`, with NaN for an unknown letter, and the numbers of its sites."""

    def __init__(self, model: Any, given: str | Focus, alphabet: str | None) -> None:
        letters = potts.alphabet_of(model, alphabet)
        if isinstance(given, str):
            like = model.schema or Schema(model.num_visible)
            given = focus_of("the wild type", "".join(given.split()), like, "wild_type").by_sites()
        if not isinstance(given, Focus) or len(given.letters) != model.num_visible:
            raise InputError(
                f"wild_type is {given!r:.60}, but must be aligned letters, or what "
                "proteins.focus(model, alignment, ID) returns for this model."
            )
        self._focus, self._alphabet = given, letters or _guessed_alphabet(model, given.letters)
        self._table = alignments.codes_of(self._alphabet).tolist()
        self._of = _RESIDUES.get(alignments.named_alphabet(self._alphabet))
        self._sites = {number: site for site, number in enumerate(given.numbers)}
        codes = [
            self._code(letter, f"{given.name}, at site {site},")
            for site, letter in enumerate(given.letters, 1)
        ]
        self.codes = np.array(codes, np.float32)

    def _code(self, letter: str, where: str) -> float:
        code = self._table[ord(letter)] if letter.isascii() else alignments.FOREIGN
        if code == alignments.FOREIGN:
            raise InputError(
                f"{where} has the letter {letter!r}, which is not in "
                f"{alignments.describe(self._alphabet)}. Correct it, or leave it out."
            )
        return code

    def singles(self) -> list[str]:
        """A gap or an unknown letter is no residue to change."""
        known = zip(self._focus.numbers, self.codes.tolist(), strict=True)
        residues = [(number, self._alphabet[int(x)]) for number, x in known if x == x]
        others = [x for x in self._alphabet if x not in GAPS]
        return [f"{x}{at}{new}" for at, x in residues if x in others for new in others if new != x]

    def changes(self, name: str) -> Changes | Unscored:
        """Every wild-type letter is checked, even in a mutant that has no score."""
        if (parts := changes_of(name)) is None:
            raise InputError(
                f"{name[:60]!r} is not a mutant. Write the wild type's letter, the position and "
                "the new letter, as in A12G, A12G:C15T or p.Ala12Gly. Head a table's column "
                '"mutant".'
            )
        found, unscored = dict[int, int](), None
        for part in parts:
            self._check(part)
            if isinstance(states := self._states(part), Unscored):
                unscored = unscored or states
                continue
            for site in found.keys() & states:
                raise InputError(
                    f"{name[:60]} changes position {self._focus.numbers[site]} twice. Give each "
                    "as its own mutant."
                )
            found |= states
        return unscored or tuple(x for x in found.items() if x[1] != self.codes[x[0]])

    def _check(self, part: Change) -> None:
        focus = self._focus
        if part.of and self._of and part.of != self._of:
            raise InputError(
                f"{part.text} is a change of {part.of}, but the model is of {self._of}. Give "
                'those, and in a table head their column "mutant".'
            )
        for number, old in part.old:
            if (site := self._sites.get(number)) is None or np.isnan(self.codes[site]):
                continue
            if self._is_stop(old) or self._code(old, part.text) != self.codes[site]:
                raise InputError(
                    f"{part.text}: the wild-type letter {old} does not match, since {focus.name} "
                    f"has {focus.letters[site]} at position {number}. Check the numbering: with "
                    "--focus it is that sequence's, and else that of the sites."
                )

    def _is_stop(self, letter: str) -> bool:
        return letter in "*_" and letter not in self._alphabet

    def _states(self, part: Change) -> dict[int, int] | Unscored:
        """The new state of each site that it changes."""

        def unscored(kind: str) -> Unscored:
            return Unscored(kind, f"{part.text or 'This row'} has {kind}, and so no score.")

        if part.obstacle:
            return unscored(part.obstacle)
        if any(map(self._is_stop, part.new)):
            return unscored("a stop")
        if part.new == "-" and self._table[ord("-")] == alignments.FOREIGN:
            return unscored("a deletion, where the alphabet has no gap")
        found, states = {}, [self._code(letter, part.text) for letter in part.new]
        for number, state in zip(part.positions, itertools.cycle(states)):
            if (site := self._sites.get(number)) is None:
                return Unscored(UNMODELLED, f"{part.text}: {self._unmodelled(number)}")
            if np.isnan(state + self.codes[site]):
                return unscored("an unknown letter")
            found[site] = int(state)
        return found

    def _unmodelled(self, number: int) -> str:
        focus, numbers = self._focus, [x for x in self._sites if x is not None] or [0]
        why = f"the model covers {focus.name} from {min(numbers)} to {max(numbers)}"
        if number in focus.unmodelled:
            why = f"that residue of {focus.name} lies in an insert, or in a column left out"
        return f"position {number} is not modelled, since {why}."


def _guessed_alphabet(model: Any, letters: str) -> str:
    counts = np.bincount(list(letters.encode("ascii", "ignore")), minlength=128)
    widths = set(model.columns.widths[: model.num_visible].tolist())
    if widths == {len(alignments.PROTEIN)}:
        _log.info("The model has no alphabet, so its states are taken as %s.", alignments.PROTEIN)
        return alignments.PROTEIN
    if widths == {len(alignments.RNA)} and set(letters.upper()) <= set(f"ACGTUN?{GAPS}"):
        return alignments.choose_alphabet("The wild type", counts, Options())
    raise InputError(
        "The model has no alphabet, so its states have no letters. Give --alphabet, with the "
        "letters in the order of their codes, or train on an alignment."
    )


def _of_any_model(
    model: Any, wild: np.ndarray, mutants: Sequence[Changes], key: jax.Array, effort: int | None
) -> tuple[np.ndarray, str]:
    """log p(mutant) − log p(wild), and the method. `wild` has a code for each site, or NaN, which
    is summed out. Whole rows are scored in blocks, and the last of each is the wild type."""
    scores, method, step = np.zeros(len(mutants)), "exact", max(1, _BLOCK // len(wild))
    for start in range(0, len(mutants), step):
        some = mutants[start : start + step]
        rows = np.tile(wild, (len(some) + 1, 1))
        for row, changes in zip(rows, some, strict=False):
            row[[site for site, _ in changes]] = [state for _, state in changes]
        found = score_estimate(model, rows, jax.random.fold_in(key, start), effort=effort)
        assert found.per_row is not None
        changed = list(map(bool, some))
        scores[start : start + step] = np.where(changed, found.per_row[:-1] - found.per_row[-1], 0)
        if found.method != "exact":
            method = f"{found.detail}; the mean of log Σ exp G is {found}, and each errs more"
    return scores, method


def _of_potts(
    model: Any, wild: np.ndarray, mutants: Sequence[Changes], key: jax.Array, effort: int | None
) -> tuple[np.ndarray, str]:
    """ΔG = dᵀ(b + Wx) + dᵀWd/2 + log E exp(dᵀWu), where x is the known part of the wild type, d
    the change to it, and u the unknown part, with its distribution given x. All are one-hot."""
    coupled, blocks, bias = potts.arrays_of(model, "Scoring mutations")
    states, weights = bias.shape[1], functools.partial(coupled.entries, blocks)
    every = np.arange(bias.size)
    units = np.arange(len(wild)) * states + np.nan_to_num(wild).astype(int)
    fields = bias.ravel() + sum(np.float64(weights(x, every)) for x in units[~np.isnan(wild)])
    open_units = every.reshape(bias.shape)[np.isnan(wild)]
    fillings, log_shares, drawn = _fillings(weights, fields, open_units, key, effort)
    towards = weights(every[:, None], open_units.ravel()).astype(np.float64)
    scores, error = np.zeros(len(mutants)), 0.0
    for rows, changes in _by_order(mutants, max(fillings.shape)):
        new, old = changes[..., 0] * states + changes[..., 1], units[changes[..., 0]]
        pairs = (
            _among(weights, new, new) - 2 * _among(weights, new, old) + _among(weights, old, old)
        )
        shifts = (towards[new] - towards[old]).sum(1) @ fillings.T
        unknown = special.logsumexp(shifts + log_shares, axis=1)
        scores[rows] = (fields[new] - fields[old]).sum(1) + pairs / 2 + unknown
        if drawn:
            error = max(error, np.exp(shifts - unknown[:, None]).std(1).max() / _DRAWN**0.5)
    return scores, _method(len(open_units), error if drawn else None)


def _method(num_unknown: int, error: float | None) -> str:
    if error is not None:
        return (
            f"{num_unknown} unknown sites averaged over {_DRAWN:,} draws, with a standard error of "
            f"up to {error:.3f}"
        )
    return f"exact, with {num_unknown} unknown site(s) summed out" if num_unknown else "exact"


def _among(weights: Callable, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each mutant, Σ W between two sets of units, which are [mutants, substitutions]."""
    return weights(first[:, :, None], second[:, None, :]).sum((1, 2), np.float64)


def _by_order(mutants: Sequence[Changes], width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields some mutants with one number of substitutions, and those: [mutants, number, 2]."""
    orders = np.array([*map(len, mutants)])
    for order in np.unique(orders[orders > 0]):
        rows, step = np.flatnonzero(orders == order), max(1, _BLOCK // (order * (order + width)))
        for some in np.split(rows, range(step, len(rows), step)):
            yield some, np.array([mutants[row] for row in some])


def _fillings(
    weights: Callable, fields: np.ndarray, units: np.ndarray, key: jax.Array, effort: int | None
) -> tuple[np.ndarray, np.ndarray, bool]:
    """One-hot states of the sites whose `units` [sites, states] are open, the log of each one's
    share, and whether they were drawn."""
    (count, states), among = units.shape, weights(*np.ix_(units.ravel(), units.ravel()))
    if drawn := states**count > _ENUMERATED:
        part = Potts.from_arrays(weights=among.reshape(units.shape * 2), bias=fields[units])
        codes = np.asarray(sample(part, key, _DRAWN, effort=effort)).astype(int)
    else:
        codes = np.indices((states,) * count, int).reshape(count, states**count).T
    hot = np.eye(states)[codes].reshape(len(codes), units.size)
    goodness = hot @ fields[units.ravel()] + (hot @ among * hot).sum(1) / 2
    return hot, special.log_softmax(0 * goodness if drawn else goodness), drawn
