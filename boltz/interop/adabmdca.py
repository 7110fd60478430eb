"""The parameter file of adabmDCA (Rosset et al. 2025), whose energy is −G.

It is text, with sites from 0: "J i j a b value" for a coupling, and "h i a value" for a bias. A
state is a letter or, in older files, a number from 0. What is not listed is zero.
"""

import dataclasses
import itertools
import logging
import math
import os
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.files import expanded, replacing
from boltz.data import alignments, limits
from boltz.data.files import open_lines
from boltz.data.schema import Schema
from boltz.data.stored import compact
from boltz.interop import potts
from boltz.models.potts import Potts

__all__ = ["read", "write"]

_USUAL = {len(x): x for x in (alignments.PROTEIN, alignments.RNA)}  # for states with no letters
_COPIES = 6  # of the couplings, while a model is made of them
_FORMS = {"J": "J site site state state value", "h": "h site state value"}
_SITES = {"J": 2, "h": 1}
_LINES = 2**15
_LARGEST = float(np.finfo(np.float32).max)

_log = logging.getLogger("boltz")


def read(path: str | os.PathLike[str], *, alphabet: str | None = None) -> Potts:
    """The Potts model in one of adabmDCA's parameter files, which may be gzipped.

    The file has a line "J i j a b value" for each coupling and "h i a value" for each bias, with
    sites from 0, and what it does not list is zero. As in adabmDCA, a pair that is listed both ways
    round gets the sum of the two.

    Args:
        path: The file.
        alphabet: "protein", "rna", "dna", or the letters in the order of the model's codes. By
            default they are the file's. Numbered states are taken as protein if there are 21, and
            as RNA if there are 5.

    Returns:
        A model in float32, whose goodness is minus adabmDCA's energy.
    """
    records = _read_records(path := expanded(path))
    letters, codes = _states(path, records, potts.letters_of(alphabet))
    shape = (records.num_sites, len(letters) if letters else int(codes.max()) + 1)
    if shape[1] < 2:
        raise InputError(f"{path} has only one state. Check that it is whole, or give --alphabet.")
    size = shape[0] * shape[1]
    what = f"{path}: {shape[0]:,} sites of {shape[1]:,} states"
    checks.memory(what, 4 * _COPIES * size**2, "Check the file's largest numbers.")
    bias = records.gathered("h", shape, codes)
    if absent := int(np.isnan(bias).sum()):
        _log.warning(
            "%s lacks %d of its %d biases, which are taken as zero. Check that the file is whole.",
            *(path, absent, size),
        )
    bias = np.nan_to_num(bias, copy=False)
    weights = np.nan_to_num(records.gathered("J", shape, codes), copy=False)
    twice = False
    for i in range(shape[0]):
        bias[i] += weights[i, :, i].diagonal()  # a state is always on with itself
        weights[i, :, i] = 0
        above, below = weights[i, :, i + 1 :], weights[i + 1 :, :, i].transpose(2, 0, 1)
        twice = twice or bool(np.logical_and(above, below).any())
        above += below
        below[...] = above
    if twice:
        _log.warning("%s lists couplings both ways round. They are added, as adabmDCA does.", path)
    model: Any = Potts.from_arrays(weights=weights, bias=bias)
    model.schema = Schema(shape[0], alphabet=letters) if letters else None
    return model


def write(model: Any, path: str | os.PathLike[str], *, alphabet: str | None = None) -> None:
    """Writes a Potts model as adabmDCA's parameter file, without the couplings that are zero.

    States are written as letters, so the order of the model's alphabet does not matter.

    Args:
        model: The model. Its parameters are written as they are, with all their digits.
        path: The file.
        alphabet: For a model that has none. By default 21 states are taken as protein and 5 as
            RNA, and others are written as numbers.
    """
    letters = potts.alphabet_of(model, alphabet)
    coupled, blocks, bias = potts.arrays_of(model, "adabmDCA's parameter file")
    count, path = bias.shape[1], expanded(path)
    states = list(letters or _assumed("The model", count) or map(str, range(count)))
    pairs = [f"{a} {b}" for a in states for b in states]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        for (i, j), weights in zip(coupled.ends.tolist(), blocks, strict=True):
            block, start = zip(pairs, weights.ravel().tolist(), strict=True), f"J {i} {j}"
            file.write("".join(f"{start} {pair} {x:.9g}\n" for pair, x in block if x).encode())
        for i, row in enumerate(bias.tolist()):
            block = zip(states, row, strict=True)
            file.write("".join(f"h {i} {state} {x:.9g}\n" for state, x in block).encode())


def _assumed(owner: object, count: int) -> str | None:
    if letters := _USUAL.get(count):
        _log.info(
            "%s has no letters, so its states are taken as %s. See --alphabet.", owner, letters
        )
    return letters


def _states(path: Path, records: "_Records", given: str | None) -> tuple[str | None, np.ndarray]:
    """The alphabet, and the code of each of the file's states."""
    states = list(records.states)
    spelled = given is not None and set(states) <= set(given)
    if not spelled and all(x.isdecimal() and len(x) < 5 for x in states):
        codes = np.array([*map(int, states)])
        if given and len(given) != codes.max() + 1:
            raise InputError(
                f"{path} has {codes.max() + 1} states, but the alphabet {given!r} has "
                f"{len(given)} letters. Give the one that the model was trained with."
            )
        return given or _assumed(path, codes.max() + 1), codes
    letters = given or _alphabet(records)
    for state in states:
        if len(state) > 1 or state not in letters or not "!" <= state <= "~":
            wanted = f"in {alignments.describe(given)}" if given else "one ASCII letter"
            raise InputError(
                f"{path}, row {records.states[state]}: found the state {state[:20]!r}, which is "
                f"not {wanted}. Correct it, or give --alphabet with all the letters."
            )
    return letters, np.array([*map(letters.index, states)])


def _alphabet(records: "_Records") -> str:
    """A named one if the file has its letters, or lists only some of the biases of such a one."""
    own, complete = records.in_order(), records.has_every_bias()
    for letters in (alignments.DNA, alignments.RNA, alignments.PROTEIN):
        if set(own) == set(letters) or (not complete and set(own) < set(letters)):
            return letters
    return "".join(own)


class _Block(NamedTuple):
    sites: np.ndarray  # [1 or 2, records]
    states: np.ndarray  # the same: indices into `_Records.states`
    values: np.ndarray  # float32 [records]


@dataclasses.dataclass
class _Records:
    """A file's lines, read a block at a time and kept as small integers."""

    path: Path
    states: dict[str, int] = dataclasses.field(default_factory=dict)  # with the first row of each
    blocks: dict[str, list[_Block]] = dataclasses.field(default_factory=lambda: {"J": [], "h": []})

    @property
    def num_sites(self) -> int:
        return 1 + max(int(x.sites.max()) for blocks in self.blocks.values() for x in blocks)

    def has_every_bias(self) -> bool:
        return sum(len(x.values) for x in self.blocks["h"]) >= self.num_sites * len(self.states)

    def in_order(self) -> list[str]:
        """The states, in the order of the biases."""
        states, first = list(self.states), self.blocks["h"][0].states[0]
        return list(dict.fromkeys([*(states[x] for x in first), *states]))

    def gathered(self, kind: str, shape: tuple[int, int], codes: np.ndarray) -> np.ndarray:
        """The biases or the couplings, with NaN for those not listed. It uses up their blocks."""
        array = np.full(shape * _SITES[kind], np.nan, np.float32)
        flat, blocks = array.reshape(-1), self.blocks[kind]
        while blocks:
            block = blocks.pop()
            units = block.sites.astype(np.intp) * shape[1] + codes[block.states]
            places = np.ravel_multi_index(tuple(units), (math.prod(shape),) * len(units))
            order = np.argsort(places, kind="stable")
            repeated = ~np.isnan(flat[places])
            repeated[order[1:]] |= np.diff(places[order]) == 0
            for index in np.flatnonzero(repeated)[:1]:
                states = [list(self.states)[x] for x in block.states[:, index]]
                record = " ".join([kind, *map(str, block.sites[:, index]), *states])
                raise InputError(f'{self.path} lists "{record}" twice. Keep one of the two.')
            flat[places] = block.values
        return array

    def add(self, kind: str, lines: list[int], texts: list[str]) -> None:
        """`texts` are split all at once, which is several times as fast as one by one."""
        count, words = _SITES[kind], " ".join(texts).split()
        columns = [words[start :: 2 * count + 2] for start in range(2 * count + 2)]
        try:
            sites = np.array([[*map(int, x)] for x in columns[1 : 1 + count]], np.int64)
            values = np.array([*map(float, columns[-1])])
            sound = len(values) == len(texts) and columns[0] == [kind] * len(texts)
            sound = sound and (np.abs(values) <= _LARGEST).all()
            sound = sound and sites.min() >= 0 and sites.max() < limits.MAX_COLUMNS
        except (ValueError, OverflowError):
            sound = False
        if not sound:
            if len(texts) == 1:
                self.refuse(lines[0], texts[0])
            for half in (slice(len(texts) // 2), slice(len(texts) // 2, None)):
                self.add(kind, lines[half], texts[half])  # one of them is at fault
            return
        spelled = columns[1 + count : -1]
        for column in spelled:
            for state in [x for x in dict.fromkeys(column) if x not in self.states]:
                self.states[state] = lines[column.index(state)]
                if len(self.states) > limits.MAX_CATEGORIES:
                    self.refuse(self.states[state], texts[column.index(state)])
        index = {state: i for i, state in enumerate(self.states)}
        states = np.array([[*map(index.__getitem__, x)] for x in spelled])
        self.blocks[kind].append(_Block(compact(sites), compact(states), values.astype(np.float32)))

    def refuse(self, line: int, text: str) -> NoReturn:
        words = text.split()
        forms = [_FORMS[words[0]]] if words[0] in _FORMS else _FORMS.values()
        wanted = " or ".join(f'"{form}"' for form in forms)
        raise InputError(
            f"{self.path}, row {line}: found {' '.join(words)[:60]!r}, but adabmDCA's parameter "
            f"file has {wanted}, with sites from 0 and a finite value. Correct the line, or put "
            '"#" before a note.'
        )


def _read_records(path: Path) -> _Records:
    if not path.is_file():
        raise InputError(f"{path}: found no such file. Give adabmDCA's, such as params.dat.")
    records = _Records(path)
    with open_lines(path) as lines:
        first = 1
        while block := list(itertools.islice(lines, _LINES)):
            starts = np.array([text.lstrip()[:1] for text in block])
            for index in np.flatnonzero(~np.isin(starts, [*_FORMS, "#", ""]))[:1]:
                records.refuse(first + index, block[index])
            for kind in _FORMS:
                if own := np.flatnonzero(starts == kind).tolist():
                    records.add(kind, [first + x for x in own], [block[x] for x in own])
            first += len(block)
    if not records.blocks["h"]:
        raise InputError(
            f'{path} has no line "{_FORMS["h"]}". They come last, so check that the file is whole.'
        )
    return records
