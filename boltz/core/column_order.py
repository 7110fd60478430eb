"""Frames for a model that has no names for its columns, and so knows them by number or label."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from boltz.core.errors import InputError


def is_reordering(found: Iterable[Any], wanted: Iterable[Any]) -> bool:
    """Whether these are the same distinct titles, in another order. 1 and "1" are one title."""
    here, there = [*map(str, found)], [*map(str, wanted)]
    return here != there and len(here) == len({*here}) and sorted(here) == sorted(there)


def ordered(frame: Any, titles: Iterable[Any]) -> Any:
    """`frame` in the order of `titles`, if those are its columns, and else as it is."""
    if not is_reordering(frame.columns, wanted := [*map(str, titles)]):
        return frame
    places = {str(title): place for place, title in enumerate(frame.columns)}
    return frame.iloc[:, [places[title] for title in wanted]]


def titles_of(model: Any) -> tuple[str, ...]:
    """A graph's labels, or else the numbers of the visible columns."""
    labels = getattr(model, "labels", None) or range(model.columns.num_visible)
    return tuple(map(str, labels[: model.columns.num_visible]))


def schema_for(model: Any, schema: Any) -> Any:
    """`schema`, with names if the model is a graph whose labels are its numbers in another order.

    Without them, a column called 2 would be matched with the third node, and not with node 2.
    """
    if not hasattr(model, "labels") or schema is None or schema.names:
        return schema
    if not is_reordering(titles := titles_of(model), range(schema.width)):
        return schema
    return dataclasses.replace(schema, names=titles)


def for_model(frame: Any, model: Any) -> Any:
    """`frame` in the order of `titles_of(model)`, unless a schema says what the columns are."""
    schema = getattr(model, "schema", None)
    if not hasattr(model, "columns") or (schema is not None and (schema.names or schema.picked)):
        return frame
    titles, found = titles_of(model), [*map(str, frame.columns)]
    if found == [*map(str, range(len(found)))] and is_reordering(found, titles):
        raise InputError(
            "The frame's columns 0, 1, ... may be the graph's nodes or their places, which differ. "
            "Give frame[list(model.labels[: model.num_visible])] if they are the nodes, and "
            "frame.to_numpy() if they are in the model's order."
        )
    return ordered(frame, titles)
