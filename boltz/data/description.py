"""What was understood of a `Dataset`, as JSON or in words."""

import math
from collections import Counter
from typing import Any

from boltz.core import units as types
from boltz.core.errors import aligned, some
from boltz.data.census import Extent
from boltz.data.groups import spelled_group
from boltz.data.splits import SPLITS

_LISTED = 60  # columns


def describe(data: Any) -> dict[str, Any]:
    """Counts, but not types, are over all the splits. A column of words has its codes' mean."""
    return _facts(data, _census(data))


def _census(data: Any) -> Extent:
    return Extent(data.tables) if len(data.test) else data.census.extent


def _facts(data: Any, census: Extent) -> dict[str, Any]:
    schema, units = data.schema, data.units
    rows = sum(len(table.values) for table in data.tables)
    totals = zip(census.sums.tolist(), census.known.tolist(), strict=True)
    return {
        "source": data.name,
        "rows": rows,
        "columns": schema.width,
        "units": units if isinstance(units, str) else "mixed",
        "missing": int((rows - census.known).sum()),
        "column_means": [x / count if count and math.isfinite(x) else None for x, count in totals],
        "column_names": schema.names,
        "column_units": [units] * schema.width if isinstance(units, str) else units,
        "column_missing": (rows - census.known).tolist(),
        "column_words": [schema.levels.get(column) for column in range(schema.width)],
        "column_bounds": [schema.bounds.get(column) for column in range(schema.width)],
        "groups": data.groups,
        "label": schema.label,
        "alphabet": schema.alphabet or schema.characters,
        "shape": schema.shape,
        "set_aside": [{"name": x.name, "role": x.role} for x in data.tables[0].metadata],
        "splits": {name: len(getattr(data, name)) for name in SPLITS},
        "split": data.split,
        "reweight": data.reweight,
        "effective_rows": data.reweight and {x: float(w.sum()) for x, w in data.weights.items()},
    }


def in_words(data: Any) -> str:
    census, schema = _census(data), data.schema
    found = _facts(data, census)
    briefly = {x: getattr(types.parse("units", x), "brief", x) for x in {*found["column_units"]}}
    counts = Counter(briefly[kind] for kind in found["column_units"])
    kinds = some([f"{count:,} {kind}" for kind, count in counts.items()])
    sizes = ", ".join(f"{count:,} {name}" for name, count in found["splits"].items() if count)
    counted = ", ".join(f"{n:,.1f} {name}" for name, n in (found["effective_rows"] or {}).items())
    facts = [
        ("Rows", f"{found['rows']:,}: {sizes}" + f" (split: {data.split})" * bool(data.split)),
        ("Effective rows", data.reweight and f"{counted} (reweighted at {data.reweight:g})"),
        ("Columns", f"{schema.width:,}: {kinds}"),
        ("One-hot groups", some([spelled_group(group) for group in schema.groups])),
        ("Unknown", f"{found['missing']:,} entries"),
        ("Alphabet", schema.alphabet or (schema.characters and repr(schema.characters))),
        ("Images", schema.shape and " × ".join(map(str, schema.shape))),
        ("Not modelled", some([f"{x['name']} ({x['role']})" for x in found["set_aside"]])),
    ]
    lines = [aligned([("Source", data.name), *(fact for fact in facts if fact[1])])]
    if schema.names or schema.levels or (found["units"] == "mixed" and not schema.shape):
        listing: list[tuple] = [("Column", "Units", "Unknown", "Values")]
        for column in range(min(schema.width, _LISTED)):
            mean, values = found["column_means"][column], None
            if words := schema.levels.get(column):
                values = some([word[:24] for word in words], 8)
            elif mean is not None:
                values = f"{census.low[column]:g} to {census.high[column]:g}, mean {mean:.4g}"
            name = schema.names[column] if schema.names else column
            units = briefly[found["column_units"][column]] + " (label)" * (column == schema.label)
            listing.append((name, units, found["column_missing"][column], values))
        lines += ["", aligned(listing)]
        lines += [f"and {schema.width - _LISTED:,} more"] * (schema.width > _LISTED)
    elif census.known.any() and not schema.characters:
        lines += [f"\nValues run from {census.low.min():g} to {census.high.max():g}."]
        lines[-1] += " --binarize=T makes bits of them." * bool(census.high.max() > 32)
    return "\n".join(lines)
