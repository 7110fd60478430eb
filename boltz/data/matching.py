"""Which of a source's columns are modelled: those that flags choose, or those of a schema."""

import logging
from collections import defaultdict
from typing import Any

from boltz.core.errors import InputError, some
from boltz.core.labels import is_reordering
from boltz.data.cells import Cells
from boltz.data.columns import Column, columns_at, suspects
from boltz.data.options import Options, by_column, columns_of, expanded, listed
from boltz.data.spelling import Spelling, folded, text_of

_SETTLED = ("label", "drop", "categorical", "missing")  # flags whose work a schema has done

_log = logging.getLogger("boltz")


class Choice:
    """The part that each of a source's columns plays. `options.like` is the schema, if any.

    Attributes:
        positions: Those of the modelled columns, with None for one that the source lacks.
        roles: That of each column that is not modelled, by position.
        spellings: How each of the source's columns is written.
        missing: The codes for unknown that the flags give: by position, and under None for all.
    """

    def __init__(self, cells: Cells, options: Options) -> None:
        self._cells, self.options, like = cells, options, options.like
        self.roles = dict.fromkeys(self.given("drop"), "other")
        for role in ("group", "id", "weights", "counts"):
            self.roles |= dict.fromkeys(self.given(role), role)
        if like and like.weighing and not (options.weighing or options.reweight or options.partial):
            role, name = like.weighing
            alike = cells.names or cells.width == (like.picked or (0,))[0]
            for position in range(cells.width) if alike else ():
                if cells.name(position) == name:
                    self.roles.setdefault(position, role)
        if (label := self.given("label")) and label[0] in self.roles:
            raise InputError(
                f"{cells.source}: the --label, column {cells.title(label[0])}, must be modelled, "
                "but is also given to --drop, --id, --weights, --counts or --split. Give it to one."
            )
        self.missing = self.listed_for("missing")
        shared = (*self._stored(like.missing if like else ()), *self.missing.get(None, ()))
        self.spellings = [Spelling(cells.dialect.decimal, shared)] * cells.width
        for position in self.missing.keys() - {None}:
            self._add_codes(position, self.missing[position])

        chosen = range(cells.width) if options.columns is None else self.given("columns") + label
        chosen = [x for x in dict.fromkeys(chosen) if x not in self.roles]
        self._margins: list[int] = []
        matched = like and _by_name(cells, chosen, like, options.partial)
        self.positions: list[int | None] = matched or self._by_place(chosen)
        if all(position is None for position in self.positions):
            raise InputError(
                f"{cells.source}: no column is left to model. Name some with --columns, or check "
                "the --delimiter."
            )
        for column, codes in like.missing_in.items() if like else ():
            self._add_codes(self.positions[column], self._stored(codes))
        self._set_the_rest_aside()

    def _stored(self, codes: tuple[str, ...]) -> tuple[str, ...]:
        """A file that is read with a threshold of its own may hold bits, which are no codes."""
        like, threshold = self.options.like, self.options.binarize
        if like is None or like.threshold is None or threshold in (None, like.threshold):
            return codes
        return tuple(code for code in codes if Spelling().number(code) not in (0, 1))

    def _add_codes(self, position: int | None, codes: tuple[str, ...]) -> None:
        if position is not None:
            own = self.spellings[position]
            self.spellings[position] = Spelling(own.decimal, (*own.missing, *codes))

    def given(self, name: str, value: Any = None, separator: str = ",") -> list[int]:
        """The positions that an option names. A later file may lack some, as it may the label."""
        cells, like = self._cells, self.options.like
        if (value := getattr(self.options, name) if value is None else value) is None:
            return []
        settled = name in _SETTLED or (self.options.later and name in ("group", "id"))
        if like and like.names and cells.names and settled and value not in [*cells.names]:
            absent = {str(x) for x in listed(value, separator) if any(map(str.isalpha, str(x)))}
            absent = (absent & {*like.names} if name == "missing" else absent) - {*cells.names}
            value = [x for x in listed(value, separator) if x not in absent]
        flag = "--split" if name == "group" else f"--{name}"
        found = columns_of(cells.names, cells.width, value, flag, cells.source, separator)
        if len(found) > 1 and name in ("label", "weights", "counts", "group"):
            raise InputError(f"{flag} names {len(found)} columns. Give one.")
        return found

    def listed_for(self, name: str) -> dict[Any, tuple[str, ...]]:
        """The values that an option such as --missing=trust:8+9 gives to each position."""
        found: dict[Any, tuple[str, ...]] = {}
        like, value = self.options.like, getattr(self.options, name)
        whole: set[str] = set()
        if name == "missing" and ":" in str(value):  # a code may hold a colon, as does -1:Refused
            whole = {*map(text_of, self._cells.vocabulary), *(like.missing if like else ())}
        for column, values in by_column(value, f"--{name}", whole):
            values = values if name == "bounds" else expanded(values, f"--{name}")
            if column is None and name != "missing":
                raise InputError(
                    f"--{name} holds {values[0]!r}. Name its column, as in age:1..5. Commas part "
                    "the columns, so join one column's values with +, as in size:S+M+L."
                )
            if column is None and found.keys() - {None}:
                _log.warning("--missing: %s is unknown in every column. For one: a:8+9.", values[0])
            for position in [None] if column is None else self.given(name, column, "+"):
                found[position] = (*found.get(position, ()), *values)
        return found

    def _by_place(self, chosen: list[int]) -> list[int | None]:
        cells, like = self._cells, self.options.like
        if like and like.picked and like.picked[0] == cells.width and self.options.columns is None:
            if cells.width != like.width:
                return [*like.picked[1:]]
            _log.warning(
                "%s: its columns are taken to be in the model's order. If they are in that of the "
                "training file, repeat --columns.",
                cells.source,
            )
        fits = like is not None and like.width == len(chosen) and not cells.names
        if not (cells.coded or fits or self.options.columns is not None):
            self._judge(chosen)
            chosen = [x for x in chosen if x not in self.roles and x not in self._margins]
        if like is None:
            return [*chosen]
        return _by_position(cells, chosen, like, self.options.later)

    def _judge(self, chosen: list[int]) -> None:
        """Sets aside margins, IDs, dates and free text."""
        cells, names, doubtful = self._cells, self._cells.names, suspects(self._cells)
        kept = {*self.given("label"), *self.given("categorical")}
        kept |= {*self.listed_for("levels"), *self.listed_for("bounds")}
        wanted = [x for x in chosen if (doubtful[x] or x in cells.index) and x not in kept]
        empty = self._empty([x for x in wanted if cells.textual[x] and not (names and names[x])])
        filled = [position for position in chosen if position not in empty] or [cells.width]
        if names or len(cells.values) > 1:  # with no header, only those at the edges
            self._margins = [x for x in empty if names or not filled[0] < x < filled[-1]]
        if self._margins:
            _log.warning(
                "%s: left out %d empty column(s) with no name. To keep one, write NA in it.",
                *(cells.source, len(self._margins)),
            )
        # With no header, numbers beyond the first column are measurements, whatever they look like.
        wanted = [x for x in wanted if names or x == filled[0] or cells.textual.any()]
        for column in columns_at(cells, [x for x in wanted if x not in empty], self.spellings):
            role, reason = column.aside(column.position == filled[0]) or (None, "")
            if role == "id" and self.options.id is not None:  # the user has said which are IDs
                role = "other" if column.words or "dates" in reason else None
            if role is not None:
                self.roles[column.position] = role
                _log.warning(
                    "%s: column %s is not modelled, since %s. To model it, give it to --columns.",
                    *(cells.source, cells.title(column.position), reason),
                )
            elif column.name == "":
                raise InputError(
                    f"{cells.source}: column {column.position} (counted from 0) has entries, but "
                    "no name in the header. Name it or --drop it. If the row is not a header, say "
                    "--noheader."
                )

    def _empty(self, positions: list[int]) -> set[int]:
        columns = columns_at(self._cells, positions, self.spellings)
        return {x.position for x in columns if not x.count and x.unknown.keys() <= {""}}

    def _set_the_rest_aside(self) -> None:
        """The IDs among them are those of the schema, or else those that look it."""
        cells, options = self._cells, self.options
        rest = sorted({*range(cells.width)} - {*self.positions, *self.roles, *self._margins})
        self.roles |= dict.fromkeys(rest, "other")
        stored = {*((options.like and options.like.ids) or ())}
        ids = [x for x in rest if cells.name(x) in stored]
        if rest and not (ids or cells.coded):
            doubtful = suspects(cells)
            wanted = [x for x in rest if doubtful[x] or x in cells.index]
            ids = [x.position for x in columns_at(cells, wanted, self.spellings) if _is_id(x)]
        self.roles |= dict.fromkeys(ids if options.id is None else (), "id")
        titles = some([cells.title(x) for x in rest if self.roles[x] != "id"])
        if titles and options.columns is None:
            _log.info("%s: column %s is not in the model, and is not used.", cells.source, titles)


def _is_id(column: Column) -> bool:
    return (column.aside(column.position == 0) or ("other",))[0] == "id"


def _by_name(cells: Cells, chosen: list[int], like: Any, partial: bool) -> list[int | None] | None:
    """None if there are no names to go by. With `partial`, any column may be absent."""
    names = cells.names or (_numbers(cells.width) if cells.numbered else None)
    if names is None or (wanted := _wanted(cells, {names[x] for x in chosen}, like)) is None:
        return None
    if tuple(names[position] for position in chosen) == wanted:
        return [*chosen]
    exact, loose, known = defaultdict(list), defaultdict(list), {*wanted}
    for position in chosen:
        exact[names[position]].append(position)
        if names[position] not in known:
            loose[folded(names[position])].append(position)
    found = [exact.get(name) or loose.get(folded(name), []) for name in wanted]
    taken: set[int] = set()
    for name, positions in zip(wanted, found, strict=True):
        if len(positions) > 1 or taken & {*positions}:
            raise InputError(
                f'{cells.source}: more than one column is called "{name}", here or in the model, '
                "so they cannot be matched. Give the model's columns alone, in its order."
            )
        taken |= {*positions}
    absent = [column for column, positions in enumerate(found) if not positions]
    titles = some([f'"{wanted[column]}"' for column in absent])
    if absent and not (taken and (partial or absent == [like.label])):
        others = [cells.title(position) for position in chosen if position not in taken]
        raise InputError(
            f"{cells.source} lacks the column {titles}"
            + (f", and has {some(others)} instead" if others else "")
            + ". Columns are matched by name: rename it, or add it with its unknown cells empty."
        )
    if absent:
        _log.warning("%s lacks the column %s, which is taken as unknown.", cells.source, titles)
    return [positions[0] if positions else None for positions in found]


def _wanted(cells: Cells, here: set[str], like: Any) -> tuple[str, ...] | None:
    """What the model's columns are called among the titles `here`.

    A side with no names has its numbers for names, if the other side uses those same numbers.
    """
    if cells.names and like.names:
        return like.names
    if not (cells.names or like.names):
        return like.titles if is_reordering(like.titles, _numbers(cells.width)) else None
    here = here - {""}
    numerals = {title for title in here if title.isdecimal()}
    of_source = (like.titles, like.picked[0] if like.picked else like.width)
    for titles, width in (of_source, (like.names or _numbers(like.width), like.width)):
        nested = here >= {*titles} or here <= {*titles}
        if numerals and nested and (like.names or numerals <= {*_numbers(width)}):
            return titles
    return None


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _by_position(cells: Cells, chosen: list[int], like: Any, split: bool) -> list[int | None]:
    """With `split`, `like` is that of the training rows, and not of a model."""
    if like.names and not cells.coded:
        _log.warning("%s has no header, so its columns are matched by position.", cells.source)
    if like.label is not None and len(chosen) == like.width - 1:
        _log.warning(
            "%s has one column too few, so the label, column %d from 0, is taken as unknown.",
            *(cells.source, like.label),
        )
        return [*chosen[: like.label], None, *chosen[like.label :]]
    if len(chosen) != like.width and split:
        raise InputError(
            f"{cells.source}: found {len(chosen)} columns, but the training rows have "
            f"{like.width}. Give every split the same columns."
        )
    if len(chosen) != like.width:
        raise InputError(
            f"{cells.source} has {len(chosen)} columns, but the model has {like.width}. Use data "
            "and a model of the same width, or choose with --columns or --drop."
        )
    return [*chosen]
