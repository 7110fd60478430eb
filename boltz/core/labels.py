"""The names of a graph's nodes, which are any hashable values, and the order of a frame's columns
for a model that knows them only by number or label."""

import dataclasses
import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from boltz.core.errors import InputError


class Labels:
    """One for each node. Compiled code treats them as fixed."""

    def __init__(self, values: Iterable[Any], num_nodes: int) -> None:
        self.values = distinct("labels", values)
        if len(self.values) != num_nodes:
            raise InputError(
                f"labels names {len(self.values)} nodes, but there are {num_nodes}, visible and "
                "hidden. Give one for each, the visible ones first."
            )

    def __hash__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        # 1, 1.0 and True are equal, but a compiled call must not hand back one for another.
        return self is other or (
            isinstance(other, Labels)
            and self.values == other.values
            and repr(self.values) == repr(other.values)
        )

    def are_numbers(self) -> bool:
        """Whether each node is called by its place, as in a graph without labels."""
        return all(type(label) is int and label == i for i, label in enumerate(self.values))

    def to_json(self) -> tuple[Any, ...]:
        """What JSON cannot say at all is left as it is, for the writer to refuse."""
        return tuple(map(_spelled, self.values))


def labels_of(model: Any) -> tuple[Hashable, ...]:
    """Of a model's columns, visible and hidden. Only a graph has any but their numbers."""
    return getattr(model, "labels", None) or tuple(range(model.columns.size))


def check_order(names: Sequence[str] | None, model: Any) -> None:
    """Columns are taken by their place, which must not contradict their names."""
    if names is None or not hasattr(model, "labels") or model.schema is not None:
        return
    wanted = [str(label) for label in model.labels[: model.num_visible]]
    if sorted(names) == sorted(wanted) and list(names) != wanted:
        name, label = next(pair for pair in zip(names, wanted, strict=True) if pair[0] != pair[1])
        raise InputError(
            f"The data's columns are the graph's visible nodes in another order: {name!r} stands "
            f"where the model has {label!r}. Put them in the order of model.labels, or build the "
            "model with visible= in the data's order."
        )


def distinct(name: str, values: Any) -> tuple[Hashable, ...]:
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise InputError(f"{name} is {values!r}, but must be a list of the nodes' labels.")
    found: dict[Hashable, None] = {}
    for label in map(_plain, values):
        try:
            repeated = label in found
        except TypeError:
            raise InputError(
                f"{name} holds {label!r}, but a label must be hashable, as numbers, strings and "
                "tuples are."
            ) from None
        if repeated:
            raise InputError(f"{name} holds {label!r} more than once. Give each node once.")
        found[label] = None
    return tuple(found)


def visible_first(nodes: Iterable[Any], visible: Any, of: str) -> tuple[tuple[Hashable, ...], int]:
    """Returns the `nodes` of `of` in a model's order, and how many of them are visible."""
    known = {node: node for node in distinct(of, nodes)}
    if not known:
        raise InputError(f"{of.capitalize()} is empty, but a model needs at least one unit.")
    chosen = tuple(known) if visible is None else distinct("visible", visible)
    for label in chosen:
        if label not in known:
            some = ", ".join(map(repr, list(known)[:5])) + ", …" * (len(known) > 5)
            raise InputError(f"visible holds {label!r}, which is not in {of}. Choose among {some}.")
    if not chosen:
        raise InputError(f"visible is empty. Name at least one label of {of}.")
    if isinstance(visible, set | frozenset):  # whose order differs from one process to the next
        members = set(chosen)
        chosen = tuple(node for node in known if node in members)
    first = tuple(known.pop(label) for label in chosen)
    return (*first, *known), len(first)


def _plain(label: Any) -> Any:
    """NumPy's scalars as Python's, and the inverse of `_spelled`. No label is a list or a dict."""
    match label:
        case np.number() | np.bool_() | np.str_():
            return label.item()
        case {"frozenset": members}:
            return frozenset(map(_plain, members))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
    return tuple(map(_plain, label)) if type(label) in (tuple, list, np.ndarray) else label


def _spelled(label: Any) -> Any:
    if isinstance(label, frozenset):
        members = map(_spelled, label)
        return {"frozenset": sorted(members, key=lambda x: json.dumps(x, default=repr))}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, tuple):
        return tuple(map(_spelled, label))
    return _plain(label)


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
