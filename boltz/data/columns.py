"""What each column of a table is read as. All its training rows decide.

| A column of | Is read as |
|---|---|
| 0 and 1, or −1 and 1 | Bits, or spins |
| One pair such as yes/no, y/n, true/false, on/off or ja/nein, in any case | Bits |
| Other words, or numbers with leading zeros | Categories, coded from 0 in alphabetical order |
| Up to 11 numbers that recur; up to 32 if they are codes or a shared scale | Those levels |
| Counts, which thin out towards the top, and other whole numbers | Whole numbers in bins |
| Other numbers | Gaussian; or bins, if a bound is within six standard deviations |
| IDs: by their name, by counting the rows, or as text that never repeats | Metadata |
| Free text, dates or times | Metadata |

The bounds are 0 and up, or 0 to 1, if all the values keep to those. Where you know better, give
`--levels`, `--bounds` or `--categorical`. The pixels of images are all of one type, and are never
put in bins. Bits of which exactly one is on in every row are a one-hot group, except in images;
among more than 512 columns, only adjacent ones are found.

A *metadata column* stays with its rows but is not modelled, and a warning says so. `--columns`
models one after all. `boltz complete` writes it back, and `score` and `features` write the IDs.

`NA` is a word among short codes in capitals, such as `EU` and `APAC`. So are `Na`, `na` and `Null`
among other words, and in a frame any such text but `nan`. Where it may be either, a warning names
the column: settle it with `--missing=region:NA`, or by listing the words in `--levels`. In a later
file it is a word only if the model has it.
"""

import functools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from boltz.core.errors import InputError
from boltz.data import limits, spelling
from boltz.data.cells import Cells, whole_columns
from boltz.data.spelling import TRUTH, Spelling, composed, text_of

_WHO = "sample|subject|participant|respondent|patient|person|individual|user|customer|student"
_ID = re.compile(
    rf"(?i)|#?[fi]?id|unnamed: 0(\.[0-9]+)?|__index_level_[0-9]+__|({_WHO})[ _.-]?(id|n[or]\.?)"
)
_ID_SUFFIX = re.compile(r"(?i:.*[ _.-](id|uuid)|id[ _.-].*)|.*[a-z](ID|Id)")
_ID_WORD = re.compile(
    rf"(?i)#|idx|row[ ._]?names?|key|uuid|name|n[or]\.?|"
    rf"(index|row|case|record|{_WHO})([ _.-]?(id|n[or]\.?|num|number))?"
)
_WHEN = re.compile(
    r"(?i:(.*[ _.-])?(date|datum|datetime|timestamp|time|ts|epoch|day|month|dob|created|updated)"
    r"([ _.-].*)?|.*_(at|on)|birthdate)|.*[a-z](Date|Time)"
)
_FEW = 5  # fewer rows could count upward, or all differ, by chance
_MANY = 20

_log = logging.getLogger("boltz")


def is_id_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_ID, _ID_SUFFIX, _ID_WORD))


def suspects(cells: Cells) -> np.ndarray:
    """A mask of the columns that may be more than numbers to model. There may be very many."""
    first = np.asarray(cells.values[:_FEW], float)
    named = [is_id_name(x) or bool(_WHEN.fullmatch(x)) for x in cells.names or ()] or False
    rising = (np.diff(first, axis=0) > 0).all(0) & (len(first) == _FEW)
    large = ~(first < 36_500).any(0) & ~(first % 1 > 0).any(0)
    return cells.textual | named | rising | large


def columns_at(
    cells: Cells, positions: Sequence[int], spellings: Sequence[Spelling]
) -> Iterator["Column"]:
    for position, entries in whole_columns([cells.values], positions):
        yield Column(cells, position, entries, spellings[position])


class Column:
    """One column of a source.

    Attributes:
        words: How often each is found, under its commonest spelling.
        unknown: Likewise the spellings of an unknown entry.
        numbers: The distinct ones, in order.
        count: Of the known entries.
    """

    def __init__(self, cells: Cells, position: int, entries: np.ndarray, how: Spelling) -> None:
        self.position, self._cells, self._how = position, cells, how
        self._entries, self.name = entries, cells.names[position] if cells.names else None
        self.words, self.unknown = Counter[str](), Counter[str]()
        self._numerals: dict[float, str] = {}
        self._merged: tuple[str, ...] = ()  # two spellings of one number
        self._values = entries.astype(float)  # NaN but for numbers
        if cells.textual[position]:
            self._read()
        self._values[np.isin(self._values, how.missing_numbers)] = np.nan
        self.numbers = np.unique(known := self._values[~np.isnan(self._values)])
        self.count = len(known) + self.words.total()

    def _read(self) -> None:
        distinct, inverse, counts = np.unique(self._entries, False, True, True)
        values, spellings = np.full(len(distinct), np.nan), dict[str, str]()
        cells = self._cells.cells(self.position, distinct)
        for index in np.argsort(-counts, kind="stable").tolist():
            number, text = self._how.number(cells[index]), text_of(cells[index])
            if number is None:
                self.words[spellings.setdefault(composed(text), text)] += int(counts[index])
            elif number != number:
                self.unknown[text] += int(counts[index])
            else:
                values[index] = number
                if (other := self._numerals.setdefault(number, text)) != text:
                    self._merged = other, text
        self._values = values[inverse]

    @property
    def title(self) -> str:
        return f"{self._cells.source}, column {self._cells.title(self.position)}"

    @functools.cached_property
    def truths(self) -> tuple[str, str] | None:
        """Its words for 0 and 1, if it has only one such pair, and perhaps those numbers."""
        if not (pair := spelling.truths_of(self.words)) or not {*self.numbers} <= {0, 1}:
            return None
        seen = {TRUTH[word.lower()]: word for word, _ in reversed(self.words.most_common())}
        some = next(iter(seen.values()))
        case = str.upper if some.isupper() else str.title if some.istitle() else str.lower
        return seen.get(0, case(pair[0])), seen.get(1, case(pair[1]))

    @property
    def _padded(self) -> bool:
        return any(map(spelling.is_padded, self._numerals.values()))

    @property
    def _amounts(self) -> bool:
        return bool(self.words) and all(map(spelling.is_amount, self.words))

    def aside(self, first: bool) -> tuple[str, str] | None:
        """The role of a column that is not to be modelled, and the reason."""
        cells, name, count = self._cells, self.name, self.count
        if self.position in cells.index:
            return "id", "it is the index"
        if not count or self.truths:
            return None
        distinct = len(self.words) + len(self.numbers)
        unique, whole = distinct == count, (self.numbers == np.floor(self.numbers)).all()
        bits = not self.words and np.isin(self.numbers, (-1, 0, 1)).all()
        if name is not None:
            # The levels of an index come first, and may have no names.
            leading = name or first or not any((cells.names or ())[: self.position])
            exact = _ID.fullmatch(name) and leading and (unique or not bits)
            likely = _ID_SUFFIX.fullmatch(name) or (_ID_WORD.fullmatch(name) and unique)
            many = 2 * distinct > count or distinct > limits.MAX_CODES
            repeated = name.lower() in ("subject", "participant") and not self.words
            if exact or (whole and not bits and ((likely and many) or repeated)):
                return "id", "it is an ID"
        if self._holds_dates():
            return "id" if unique else "other", "it holds dates or times"
        if self._padded or (2 * len(self.words) > distinct and not self._amounts):
            numbered = all(re.search("[0-9]", word) for word in self.words)
            if unique and (count >= _FEW or (first and numbered and count > 1)):
                return "id" if first else "other", "no two of its entries are the same"
            if distinct > _MANY and 2 * distinct > count:
                return "other", "most of its entries differ, as free text does"
        if whole and unique and not self.words and count == len(self._values):
            steps = np.diff(self._values)
            if count >= (_FEW if first else _MANY) and (steps == 1).all():
                return "id", "it counts the rows"
            # A table may be sorted by a measurement, which then rises in larger steps.
            if first and count >= _MANY and steps.min() > 0 and np.median(steps) == 1:
                return "id", "it counts the rows"
        return None

    def _holds_dates(self) -> bool:
        if self.words:
            common = self.words.most_common(1000)
            dated = sum(count for word, count in common if spelling.is_date(word))
            return 2 * dated > sum(count for _, count in common) + self.count - self.words.total()
        low, high, named = self.numbers[0], self.numbers[-1], _WHEN.fullmatch(self.name or "")
        if named:  # Unix time, in seconds or a finer unit, or a spreadsheet's days
            unix = any(3e8 * x < low and high < 3e9 * x for x in (1, 1e3, 1e6, 1e9))
            if unix or (low > 2e4 and high < 6e4 and re.search("(?i)dat[eu]|dob", named[0])):
                return True
        if low > 36_500 and high < 48_000 and 2 < len(self.numbers) <= high - low + 1 < 2000:
            _log.warning("%s: if %g is a spreadsheet's date, --drop the column.", self.title, low)
        texts = (f"{x:.0f}" if x % 1 == 0 else "" for x in self.numbers)
        year, month, day = "(19|20)[0-9]{2}", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
        dates = f"{year}{month}{day}([0-2][0-9]([0-5][0-9]){{1,2}})?"
        if named or len(self.numbers) >= _FEW:
            dates += f"|{year}{month}" + f"|0?({day}{month}|{month}{day}){year}" * bool(named)
        zeros = (text.zfill(8) if len(text) == 7 else text for text in texts)
        return (bool(named) or len(self.numbers) > 1) and all(re.fullmatch(dates, x) for x in zeros)

    def levels(self, *, categorical: bool = False, label: bool = False) -> tuple[str, ...] | None:
        """The word for each code, or None for a column of numbers. A few words among numbers are
        more often slips than categories, so they are left to be refused with their place."""
        if label and not self.truths:  # classes are counted from 0, unless they are two spins
            categorical |= {*self.numbers} not in ({*range(len(self.numbers))}, {-1, 1})
        if not categorical:
            # F alone is as likely to be female as false.
            if self.truths and {*map(str.lower, self.words), *self.numbers} not in ({"f"}, {"t"}):
                return self.truths
            if self._amounts and not any(map(spelling.is_numeral, self.words)):
                raise InputError(
                    f"{self.first(next(iter(self.words)))}, which is a number with a sign or a "
                    "unit. Save the column as plain numbers, or give it to --categorical or --drop."
                )
            fillers = not any(word[0].isalnum() for word in self.words)  # such as - and #DIV/0!
            few = len(self.numbers) > (0 if fillers else max(len(self.words), _FEW))
            if (few or 2 * self.words.total() <= self.count) and not self._padded:
                return None
        words = sorted([*self.words, *self._lookalikes()], key=lambda x: (x.casefold(), x))
        if (count := len(self.numbers) + len(words)) > limits.MAX_CATEGORIES:
            raise InputError(
                f"{self.title}: found {count:,} categories, but the limit is "
                f"{limits.MAX_CATEGORIES:,}. Merge the rare ones, or give it to --id or --drop."
            )
        alike: dict[str, str] = {}
        for word in words:
            if (other := alike.setdefault(spelling.folded(word).rstrip("."), word)) != word:
                _log.warning("%s: %r and %r are two categories.", self.title, other, word)
                break
        if self._merged:
            _log.warning("%s: %r and %r are one category.", self.title, *self._merged)
        usual = [word for word, count in self.words.most_common() if count > 1]
        if len(self.words) > len(usual) > 1 and spelling.truths_of(usual):
            _log.warning(
                "%s, once among %s, so the column is read as categories. See --missing.",
                *(self.first(self.words.most_common()[-1][0]), " and ".join(map(repr, usual[:2]))),
            )
        narrow = np.float32 if self._entries.dtype == np.float32 else float
        numerals = [self._numerals.get(x) or text_of(narrow(x)) for x in self.numbers]
        return (*numerals, *words) or None

    def _lookalikes(self) -> list[str]:
        """Spellings of unknown that are words here."""
        found = []
        for text in self.unknown if self.words and not self.truths else ():
            if not text.isalpha() or text in self._how.missing:
                continue
            typed = bool(self._cells.types) and text not in ("nan", "NaN")  # a frame has its own
            if typed or spelling.may_be_word(text, self.words):
                found.append(text)
                if not text.istitle() and "" not in self.unknown:
                    _log.warning(
                        "%s: %r is read as a word. If it means unknown, give it to --missing.",
                        *(self.title, text),
                    )
            elif text == "NA":
                _log.warning(
                    "%s: 'NA' is read as unknown. If it is a word, list the column's words with "
                    "--levels.",
                    self.title,
                )
        return found

    def first(self, text: str) -> str:
        """Where a text is first found."""
        row = [*map(text_of, self._cells.cells(self.position, self._entries))].index(text)
        return f"{self._cells.place(row, self.position)}: found {text[:40]!r}"
