"""Text with one string on each line (`--format=lines`), or a list of strings.

A row holds a string's characters, and then the code 0, its end, to the last column. A line keeps
its case and its spaces, but in a file not those at its end, and an empty line is left out. An
accent is composed with its letter. A model of text reads a later `.txt` as lines with no flag.

The alphabet is that of the training and validation lines, and any other character is refused.
`--alphabet` declares them all in advance.

A row has room for the longest line and its end, but no line widens it that has over 255 characters,
or over 64 and four times as many as 99% of the lines. If lines of over 255 hold over 1% of the
text, it is prose, and a row has 64 columns. `--num_columns` sets another width. A line that is too
long is cut into *windows*, each a row, of which only the last has an end. They know
nothing of each other, and a sample is one window.

In a line to be completed, `_` or `?` stands for any one character, and a last `*` for any ending or
none. A mark that is in the model's alphabet is only a character. `--missing=#` names another for a
blank, and serves in training too.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError, some
from boltz.core.units import END
from boltz.data import limits, stored
from boltz.data.files import open_lines
from boltz.data.options import OPTIONS, Options, listed
from boltz.data.spelling import composed

BLANKS, ANY_ENDING = "_?", "*"  # in a line to be completed, unless they are characters of the model
_LONGEST, _WINDOW = 255, 64  # the longest line that is kept whole, and the windows of prose
_RARE = 0.01  # the share of the characters that may lie in longer lines, outside prose
_ODD = 4  # a line so many times as long as all but the rarest does not set the width
_TAKEN = ("format", "alphabet", "num_columns", "encoding", "missing", "split")

_log = logging.getLogger("boltz")


def read_lines(path: Path, options: Options) -> list[tuple[int, str]]:
    """Each line that holds more than spaces, after its number, and with none at its end."""
    with open_lines(path, options.encoding) as lines:
        return [(i, x.rstrip()) for i, x in enumerate(lines, 1) if not x.isspace()]


def numbered(strings: Any, source: str) -> list[tuple[int, str]]:
    """Likewise for strings, each of which counts, even an empty one."""
    found = list(enumerate([strings] if isinstance(strings, str) else strings, 1))
    for number, string in found:
        if not isinstance(string, str):
            raise InputError(f"{source}, row {number}: found {string!r}, but need a string.")
        if "\n" in string.rstrip("\r\n") or "\r" in string.rstrip("\r\n"):
            raise InputError(
                f"{source}, row {number}: the string has several lines. Give a list with each of "
                "them, as from splitlines()."
            )
    return [(number, string.rstrip("\r\n")) for number, string in found]


def encoded(
    lines: Sequence[tuple[int, str]], source: str, options: Options, schema: Any
) -> tuple[Any, Any, np.ndarray]:
    """The rows, their schema and their lines. `schema` is `options.like`, or else a blank one."""
    marks = _check(options, source)
    strings, known = [composed(text) for _, text in lines], schema.characters or ""
    if options.like is None:
        known = "".join(dict.fromkeys(composed(options.alphabet or "")))
        schema = replace(schema, width=_width(strings, options), missing=marks, ids=())
    marks += schema.missing
    if options.blanks and not marks:
        marks = tuple(x for x in BLANKS if x not in known)
    opens = options.blanks and ANY_ENDING not in (*known, *marks)
    open_ended = [opens and x.endswith(ANY_ENDING) for x in strings]
    strings = [x[:-1] if cut else x for x, cut in zip(strings, open_ended, strict=True)]
    for (number, _), string, cut in zip(lines, strings, open_ended, strict=True):
        if cut and string.endswith(marks):
            raise InputError(
                f"{source}, row {number}: a blank comes just before {ANY_ENDING}, which cannot be "
                f"told from {ANY_ENDING} alone. Leave one of them out."
            )

    new = sorted({*"".join(strings)} - {*known, *marks})
    if new and (options.alphabet or not (options.like is None or options.grows)):
        _refuse(new, strings, lines, source)
    characters = known + "".join(new)
    if strings and not 0 < len(characters) < limits.MAX_CATEGORIES:
        raise InputError(
            f"{source}: found {len(characters):,} different characters, but need from 1 to "
            f"{limits.MAX_CATEGORIES - 1:,}. Give lines of text, with the rarest characters merged."
        )
    counts = np.array([len(x) // schema.width + 1 for x in strings], int)
    limits.check_shape(source, int(counts.sum()), schema.width)
    if (counts > 1).any():
        told = "%s: %d line(s) of %d characters or more are cut into windows, each of them a row."
        _log.info(told, source, (counts > 1).sum(), schema.width)
    return (
        _rows(strings, open_ended, counts * schema.width, characters, marks, schema.width),
        replace(schema, characters=characters),
        np.repeat(np.array([number for number, _ in lines], int), counts),
    )


def _check(options: Options, source: str) -> tuple[str, ...]:
    """Returns the characters that stand for an unknown one."""
    for name in (x for x in OPTIONS if x not in _TAKEN and getattr(options, x) is not None):
        raise InputError(f"{source} is lines of text, so --{name} does not apply. Leave it out.")
    if (like := options.like) is not None and not like.characters:
        raise InputError(
            f"{source} is lines of text, but the model's columns are those of a table."
        )
    if like is not None and options.num_columns not in (None, like.width):
        raise InputError(f"--num_columns is for training, and the model has {like.width}.")
    given = options.missing
    marks = [] if given is None else [given] if given in (",", " ") else listed(given)
    if not all(isinstance(mark, str) and len(mark) == 1 for mark in marks):
        raise InputError(f"--missing is {given!r}, but for text it lists single characters: _,?")
    return tuple(marks)


def _width(strings: Sequence[str], options: Options) -> int:
    """That of the longest string with its end, or of a window if the text is prose."""
    if (given := options.num_columns) is not None:
        if given < 2:
            raise InputError(f"--num_columns is {given}, but a row of text needs 2 or more.")
        return given
    lengths = np.array([*map(len, strings)], int)
    if lengths[lengths > _LONGEST].sum() > _RARE * lengths.sum():
        return _WINDOW
    usual = max(_WINDOW, _ODD * np.quantile(lengths, 1 - _RARE)) if len(lengths) else 0
    return int(lengths[lengths <= min(_LONGEST, usual)].max(initial=1)) + 1


def _refuse(new: list[str], strings: Sequence[str], lines: Sequence, source: str) -> None:
    row, column = next((i, j) for i, x in enumerate(strings) for j, y in enumerate(x) if y in new)
    raise InputError(
        f"{source}, row {lines[row][0]}, column {column + 1}: found {strings[row][column]!r}, "
        f"which is not in the alphabet. That lacks {some([*map(repr, new)], 20)}. Mend the line, "
        "give such characters to --missing to read them as unknown, or train with them in "
        "--alphabet."
    )


def _rows(
    strings: Sequence[str],
    open_ended: Sequence[bool],
    sizes: np.ndarray,
    characters: str,
    marks: Collection[str],
    width: int,
) -> Any:
    """Line breaks, which no string holds, stand for its ends and for an unknown ending."""
    codes = np.zeros(1 + max(map(ord, [*characters, *marks, "\r"])), np.float32)
    codes[[*map(ord, characters)]] = END + 1 + np.arange(len(characters))
    codes[[*map(ord, [*marks, "\r"])]] = np.nan
    padded = zip(strings, sizes.tolist(), open_ended, strict=True)
    text = "".join(x.ljust(size, "\r" if is_open else "\n") for x, size, is_open in padded)
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").reshape(-1, width)
    if not len(points):
        return np.zeros((0, width), np.uint8)
    return stored.gather(codes[block] for block in stored.chunks(points))


def strings_of(rows: np.ndarray, characters: str) -> list[str]:
    """Each up to its first end, with the first of `BLANKS` for an unknown entry."""
    letters = np.array(["\n", *characters, BLANKS[0]], object)
    codes = np.nan_to_num(np.asarray(rows, float), nan=len(letters) - 1).astype(int)
    return ["".join(row).partition("\n")[0] for row in letters[codes]]


def rejoined(strings: Iterable[str], numbers: np.ndarray) -> Iterator[str]:
    """The lines of a source, from the string of each of its rows. Those it left out are empty."""
    line, pieces = 1, list[str]()
    for string, number in zip(strings, numbers.tolist(), strict=True):
        for _ in range(number - line):
            yield "".join(pieces)
            pieces = []
        line, pieces = number, [*pieces, string]
    yield "".join(pieces)
