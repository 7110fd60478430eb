"""Finding a model's columns in a later source. None stands for a column that is absent."""

import logging
import unicodedata
from collections import defaultdict

from boltz.core.column_order import is_reordering
from boltz.core.errors import InputError
from boltz.data.grid import Grid
from boltz.data.schema import Schema
from boltz.data.selection import some

_log = logging.getLogger("boltz")


def by_name(grid: Grid, chosen: list[int], like: Schema, partial: bool) -> list[int | None] | None:
    """None if there are no names to go by. With `partial`, any column may be absent."""
    names = grid.names or (_numbers(grid.width) if grid.numbered else None)
    if names is None or (wanted := _wanted(grid, {names[x] for x in chosen}, like)) is None:
        return None
    if tuple(names[position] for position in chosen) == wanted:
        return [*chosen]
    exact, loose, known = defaultdict(list), defaultdict(list), {*wanted}
    for position in chosen:
        exact[names[position]].append(position)
        if names[position] not in known:
            loose[_folded(names[position])].append(position)
    found = [exact.get(name) or loose.get(_folded(name), []) for name in wanted]
    taken: set[int] = set()
    for name, positions in zip(wanted, found, strict=True):
        if len(positions) > 1 or taken & {*positions}:
            raise InputError(
                f'{grid.source}: more than one column is called "{name}", here or in the model, so '
                "they cannot be matched. Give the model's columns alone, in its order."
            )
        taken |= {*positions}
    absent = [column for column, positions in enumerate(found) if not positions]
    titles = some([f'"{wanted[column]}"' for column in absent])
    if absent and not (taken and (partial or absent == [like.label])):
        others = [grid.title(position) for position in chosen if position not in taken]
        raise InputError(
            f"{grid.source} lacks the column {titles}"
            + (f", and has {some(others)} instead" if others else "")
            + ". Columns are matched by name: rename it, or add it with its unknown cells empty."
        )
    if absent:
        _log.warning("%s lacks the column %s, which is taken as unknown.", grid.source, titles)
    return [positions[0] if positions else None for positions in found]


def _wanted(grid: Grid, here: set[str], like: Schema) -> tuple[str, ...] | None:
    """What the model's columns are called among the titles `here`.

    A side with no names has its numbers for names, if the other side uses those same numbers.
    """
    if grid.names and like.names:
        return like.names
    if not (grid.names or like.names):
        return like.titles if is_reordering(like.titles, _numbers(grid.width)) else None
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


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def by_position(grid: Grid, chosen: list[int], like: Schema, split: bool) -> list[int | None]:
    """With `split`, `like` is that of the training rows, and not of a model."""
    if like.names and not grid.coded:
        _log.warning("%s has no header, so its columns are matched by position.", grid.source)
    if like.label is not None and len(chosen) == like.width - 1:
        _log.warning(
            "%s has one column too few, so the label, column %d from 0, is taken as unknown.",
            *(grid.source, like.label),
        )
        return [*chosen[: like.label], None, *chosen[like.label :]]
    if len(chosen) != like.width and split:
        raise InputError(
            f"{grid.source}: found {len(chosen)} columns, but the training rows have {like.width}. "
            "Give every split the same columns."
        )
    if len(chosen) != like.width:
        raise InputError(
            f"{grid.source} has {len(chosen)} columns, but the model has {like.width}. Use data "
            "and a model of the same width, or choose with --columns or --drop."
        )
    return [*chosen]
