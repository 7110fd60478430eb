"""Which of a grid's columns are modelled, and how each is coded. Its first rows decide."""

import logging
from collections.abc import Iterable
from typing import Any

from boltz.core.errors import InputError
from boltz.data import cells, coders, matching
from boltz.data.cells import Spelling
from boltz.data.grid import Block, Grid
from boltz.data.options import DECIMALS, Options
from boltz.data.selection import columns_of, listed, some
from boltz.data.survey import Survey, decimal_mark, is_padded

_SETTLED = ("label", "drop", "categorical")  # flags whose work a schema has done

_log = logging.getLogger("boltz")


def _present(value: Any, names: tuple[str, ...]) -> Any:
    """A flag's columns, less those that it names and a later file lacks, as it may a label."""
    if value is None or (isinstance(value, str) and value in names):
        return value
    return [x for x in listed(value) if x in names or not any(map(str.isalpha, str(x)))]


class Layout:
    """A *position* counts the source's columns.

    Attributes:
        positions: Those of the modelled columns, with None for one that the source lacks.
        numbers: The coder that all columns of numbers share.
        coders: That of each other column that is read, by position.
        roles: That of each column that is carried, by position.
        label: The class's index in `positions`.
    """

    def __init__(self, grid: Grid, head: Block, options: Options, index: Iterable[int]) -> None:
        self._grid, self._head, self._options = grid, head, options
        self._index = {*index}
        self.coders: dict[int, coders.Coder] = {}
        self.roles = dict.fromkeys(self._given("drop"), "other")
        for role in ("group", "id", "weights", "counts"):
            self.roles |= dict.fromkeys(self._given(role), role)
        label, categorical = self._given("label"), {*self._given("categorical")}
        if label and label[0] in self.roles:
            raise InputError(
                f"{grid.source}: the --label, column {grid.title(label[0])}, must be modelled, but "
                "is also given to --drop, --id, --weights, --counts or --split. Give it to one."
            )
        chosen = range(grid.width) if options.columns is None else self._given("columns") + label
        chosen = [x for x in dict.fromkeys(chosen) if x not in self.roles]

        matched = options.like and matching.by_name(grid, chosen, options.like, options.partial)
        self._read_spelling([x for x in matched or chosen if x is not None])
        self.positions = matched or self._by_position(chosen, {*label, *categorical})
        if all(position is None for position in self.positions):
            raise InputError(
                f"{grid.source}: no column is left to model. Name some with --columns, or check "
                "the --delimiter."
            )
        for column, position in enumerate(self.positions):
            if position is not None:
                forced = position in categorical or position in grid.categorical
                forced = forced or (position in label and self._survey(position).needs_codes)
                if (coder := self._coder(column, position, forced)) is not self.numbers:
                    self.coders[position] = coder
        self._carry_the_rest()
        self.label = next((i for i, x in enumerate(self.positions) if x in label[:1]), None)

    def _given(self, name: str) -> list[int]:
        grid, value = self._grid, getattr(self._options, name)
        like, later = self._options.like, self._options.later and name in ("group", "id")
        if like and like.names and grid.names and (later or name in _SETTLED):
            value = _present(value, grid.names)
        flag = "--split" if name == "group" else f"--{name}"
        found = (
            [] if value is None else columns_of(grid.names, grid.width, value, flag, grid.source)
        )
        if len(found) > 1 and name in ("label", "weights", "counts", "group"):
            raise InputError(f"{flag} names {len(found)} columns. Give one.")
        return found

    def _read_spelling(self, positions: list[int]) -> None:
        head, options = self._head, self._options
        seen: set[Any] = set()
        if head.cells.dtype == object:
            seen = {*head.cells[:, positions].ravel().tolist()}
        mark = DECIMALS[options.decimal] or decimal_mark(self._grid, head, positions, seen)
        self.spelling = Spelling(mark, options.spellings)
        self.numbers = coders.Numbers(self.spelling)
        # A table of numbers alone may be very wide, and its columns need no survey. True and
        # False hide among numbers in a set.
        self._plain = all(
            isinstance(x, str) and self.spelling.number(x) is not None and not is_padded(x.strip())
            for x in seen
        )

    def _survey(self, position: int) -> Survey:
        return Survey(self._grid, self._head, position, self.spelling)

    def _by_position(self, chosen: list[int], kept: set[int]) -> list[int | None]:
        grid, like = self._grid, self._options.like
        if like and like.picked and like.picked[0] == grid.width and self._options.columns is None:
            if grid.width != like.width:
                return [*like.picked[1:]]
            _log.warning(
                "%s: its columns are taken to be in the model's order. If they are in that of the "
                "training file, repeat --columns.",
                grid.source,
            )
        fits = like is not None and like.width == len(chosen) and not grid.names
        if not (grid.coded or fits or self._options.columns is not None):
            chosen = self._without_margins(chosen)
            suspects = chosen if grid.names or not self._plain else chosen[:1]
            for position in (x for x in suspects if x not in kept):
                self._judge(position, position == chosen[0])
            chosen = [position for position in chosen if position not in self.roles]
        if like is None:
            return [*chosen]
        return matching.by_position(grid, chosen, like, self._options.later)

    def _without_margins(self, chosen: list[int]) -> list[int]:
        """Columns with no name and no entry are dropped, but with no header only at the edges."""
        grid, head = self._grid, self._head
        if head.cells.dtype != object or (grid.names is None and len(head.cells) < 2):
            return chosen

        def empty(position: int) -> bool:
            return not any(map(cells.text_of, head.cells[:, position]))

        if grid.names:
            margins = {x for x in chosen if not grid.names[x] and empty(x)}
        else:
            first = next((x for x in chosen if not empty(x)), grid.width)
            last = next((x for x in reversed(chosen) if not empty(x)), 0)
            margins = {x for x in chosen if not first <= x <= last}
        if margins:
            _log.warning(
                "%s: left out %d empty column(s) with no name. To keep one, write NA in it.",
                *(grid.source, len(margins)),
            )
        self.coders |= {position: coders.Blanks(self.spelling) for position in margins}
        return [position for position in chosen if position not in margins]

    def _aside(self, position: int, first: bool) -> tuple[str, str] | None:
        if position in self._index:
            return "id", "it is the index"
        return self._survey(position).aside(first)

    def _judge(self, position: int, first: bool) -> None:
        grid = self._grid
        role, reason = self._aside(position, first) or (None, "")
        if role == "id" and self._options.id is not None:  # the user has said which are IDs
            role = "other" if self._survey(position).words else None
        if role is not None:
            self.roles[position] = role
            _log.warning(
                "%s: column %s is not modelled, since %s. To model it, give it to --columns.",
                *(grid.source, grid.title(position), reason),
            )
        elif grid.names and not grid.names[position]:
            raise InputError(
                f"{grid.source}: column {position} (counted from 0) has entries, but no name in "
                "the header. Name it or --drop it. If the row is not a header, say --noheader."
            )

    def _coder(self, column: int, position: int, forced: bool) -> coders.Coder:
        like = self._options.like
        if like is None:
            if self._plain and not forced:
                return self.numbers
            return self._survey(position).coder(self.numbers, categorical=forced)
        words = like.words(column)
        if self._grid.coded and not (words and all(map(cells.is_numeral, words))):
            return self.numbers
        if self._plain and not words:
            return self.numbers
        survey = self._survey(position)
        if words and not (len(words) == 2 and cells.are_truths(words)):
            if like.alphabet and survey.numbers:
                return self.numbers
            return coders.Words(self.spelling, words, grows=self._options.grows, folds=True)
        if survey.is_truth:
            return coders.Truths(self.spelling, survey.words)
        return coders.Truths(self.spelling, words) if words and not survey.numbers else self.numbers

    def _carry_the_rest(self) -> None:
        grid = self._grid
        rest = sorted({*range(grid.width)} - {*self.positions, *self.roles, *self.coders})
        for position in rest:
            aside = None if grid.coded else self._aside(position, position == 0)
            self.roles[position] = aside[0] if aside and self._options.id is None else "other"
        titles = some([grid.title(x) for x in rest if self.roles[x] != "id"])
        if titles and self._options.columns is None:
            _log.info("%s: column %s is not in the model, and is not used.", grid.source, titles)
