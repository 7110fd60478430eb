"""What one cell says: a number, yes or no, a date, a word, or nothing."""

import dataclasses
import datetime
import functools
import logging
import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from boltz.core.errors import InputError

UNKNOWN = frozenset(
    {"", "?", ".", "na", "n/a", "nan", "-nan", "null", "<na>", "\\n", "#n/a", "#nv", "#null!"}
)
TRUTHS = (
    *(("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("off", "on")),
    *(("falsch", "wahr"), ("faux", "vrai"), ("falso", "verdadero"), ("onwaar", "waar")),
    *(("nein", "ja"), ("non", "oui"), ("no", "sí"), ("nee", "ja")),
)
TRUTH = {word: value for pair in TRUTHS for value, word in enumerate(pair)}
FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run text that starts so

_log = logging.getLogger("boltz")


def _pattern(point: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}' \u00a0\u202f][0-9]{{3}})+)"
    power = "(?:[eE][+-]?[0-9]+|D[+-][0-9]+)?"  # Fortran writes a D
    return re.compile(rf"[+−-]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+){power}")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    point: str.maketrans({**dict.fromkeys(".,' \u00a0\u202f"), point: ".", "−": "-", "D": "e"})
    for point in ".,"
}
_AMOUNT = re.compile(r"[-+(]?\s*[$€£¥]?\s*[-+]?[0-9][0-9.,'\s]*[%$€£¥]?[-)]?")

_YEAR, _DAY = r"(?:1[89]|2[01])\d\d", r"[0-3]?\d(?:st|nd|rd|th|er|\.)?"
_MONTH = (  # in English, German, French, Spanish, Italian and Dutch
    r"(?:jan|ene|gen|f[eé][bv]|m[aä]+r|mrz|mrt|a[pvb]r|ma[yi]|mei|mag|ju[nli]|giu|lug|aug|ao[uû]|"
    r"ago|se[pt]|o[ckt]t|nov|d[eéi][cz])[^\W\d]{0,7}\.?"
)
_ENGLISH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_TIME = r"\d\d?(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?(?: ?(?:[a-z]{1,4}|[+-]\d\d:?\d\d))?"
_DAYS = (
    r"\d{1,4}(?:-\d\d?-|/\d\d?/|\. ?\d\d?\. ?)\d{1,4}\.?",
    rf"{_YEAR}[-/_](?:0?[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])[-/]{_YEAR}|{_YEAR}_\d\d_\d\d",
    rf"{_YEAR}[- /]?[qhwm]\d\d?(?:-\d)?|q[1-4][- /]?{_YEAR}|{_YEAR}年\d\d?月(?:\d\d?日)?",
    rf"(?:{_DAY}(?: de| of)?[- /]?){_MONTH}(?: de|,)?[- /]?(?:{_YEAR}|\d\d)",
    rf"{_MONTH}(?: de)?[- /]?(?:{_DAY}(?:, ?|[- /])(?:{_TIME} )?)?{_YEAR}",
    rf"{_YEAR}[- /]{_MONTH}(?:[- /]{_DAY})?|\d\d?[- ]{_ENGLISH}|{_ENGLISH}[- ]\d\d?",
    rf"{_YEAR}[01]\d[0-3]\d(?=[T _])|-?\d+ days(?= \+?\d\d:)",
)
_DATE = re.compile(
    rf"(?i)(?:[^\W\d]{{2,10}}\.?,? (?=.*{_YEAR}.*\d|.*\d.*{_YEAR}))?"  # the day of the week
    rf"(?:{'|'.join(_DAYS)})(?:(?:[T _]|, | at )\+?\d.*)?|{_TIME}"
)


def text_of(cell: Any) -> str:
    """Without the spaces round it, or the apostrophe that kept it from being a formula."""
    if isinstance(cell, str):
        text = cell.strip()
        return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA) else text
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def composed(text: str) -> str:
    """One spelling for a letter with an accent, of the two that look the same."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """Without what a reader overlooks: case, width and runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_numeral(text: str) -> bool:
    """With either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def is_word(text: str) -> bool:
    return text.lower() not in UNKNOWN and not is_numeral(text)


def is_padded(text: str) -> bool:
    """Postcodes and the like would lose their leading zeros as numbers."""
    return len(text) > 2 and text[0] == "0" and text.isdecimal()


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def is_amount(text: str) -> bool:
    """A number with a currency, a per cent sign, brackets or a minus at its end."""
    return _AMOUNT.fullmatch(text) is not None


def is_typed_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Real) and not isinstance(cell, bool)


def truths_of(words: Iterable[str]) -> tuple[str, str] | None:
    """The pair, such as no and yes, of which every word is one or its initial."""
    lower = {word.lower() for word in words}
    for no, yes in TRUTHS if lower else ():
        if lower & {no, yes} and lower <= {no, yes, *{no[0], yes[0]} & {*"nyft"}}:
            return no, yes
    return None


def may_be_word(text: str, others: Collection[str]) -> bool:
    """Whether a spelling of unknown is likely a word among these: NA beside EU, or Na beside K."""
    if not (others and text.isalpha()) or truths_of(others):
        return False
    short = [word for word in others if re.fullmatch("[A-Z][A-Z0-9&/-]{0,5}", word)]
    among_codes = 2 * len(short) > len(others) and max(map(len, short)) > 1
    return text.istitle() or text == "na" or (text == "NA" and among_codes)


def marks_for(text: str) -> str:
    """The decimal marks under which `text` is a number."""
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text))


def decimal_mark(
    texts: Collection[str],
    place: Callable[[str], str],
    delimiter: str,
    like: Any,
    remedy: str = "Set --decimal to point or comma.",
) -> str:
    """That of a table whose distinct cells are `texts`. Others must settle 1,234 and 1.234."""
    examples: dict[str, str] = {}
    for text in texts:
        if "," in text or "." in text:
            marks = marks_for(text.strip())
            examples.setdefault(marks if len(marks) < 2 else "?" + ",."["." in text], text)

    def found(kind: str) -> str:
        return f"{place(examples[kind])}: found {examples[kind]!r}"

    if "." in examples and "," in examples:
        raise InputError(f"{found(',')}, but also {examples['.']!r}, with a point. {remedy}")
    european = delimiter == ";" or (delimiter != "," and like is not None and like.decimal == ",")
    if "," in examples or (european and "?," in examples and not examples.keys() & {".", "?."}):
        _log.info("%s, so the comma is the decimal mark.", found("," if "," in examples else "?,"))
        return ","
    for kind in examples.keys() & ({"?,", "?."} if european else {"?,"}):
        if "." not in examples:
            raise InputError(f"{found(kind)}, which may be decimal or in thousands. {remedy}")
    doubtful = examples.keys() == {"?."} and delimiter in ("\t", "|")
    if doubtful and any(re.fullmatch("[1-9][0-9]{2}", text) for text in texts):
        _log.warning("%s, and read its point as decimal, not thousands. %s", found("?."), remedy)
    return "."


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a column writes its numbers, and the codes that it has for an unknown entry."""

    decimal: str = "."
    missing: tuple[str, ...] = ()

    @functools.cached_property
    def missing_numbers(self) -> list[float]:
        """A code may come from a flag or from another file, and so have either decimal mark."""
        marks = ((text, marks_for(text)[:1]) for text in self.missing)
        return [float(text.translate(_PLAIN[mark])) for text, mark in marks if mark]

    def number(self, cell: Any) -> float | None:
        """NaN if the entry is unknown, and None if it is a word."""
        if is_typed_number(cell):
            value = float(cell)
        elif (text := text_of(cell)).lower() in UNKNOWN or text in self.missing:
            return math.nan
        elif _NUMBER[self.decimal].fullmatch(text):
            value = float(text.translate(_PLAIN[self.decimal]))
        else:
            return None
        return math.nan if value in self.missing_numbers else value
