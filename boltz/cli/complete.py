"""Fills in each unknown entry with its most probable value, and can write the probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from absl import flags

from boltz.cli import common, output

if TYPE_CHECKING:
    from boltz.core.columns import Columns

USAGE = "boltz complete --model=DIR|FILE --data=NAME|FILE --output=F.npy|.csv [--probabilities=F]"


def define(values: flags.FlagValues) -> None:
    common.define_writer(values, "The file for the completed rows.")
    flags.DEFINE_string("probabilities", None, "A file for the probabilities.", values)
    flags.DEFINE_string("hide", None, "Columns to treat as unknown, such as 3,5-7.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.inference.completion import complete
    from boltz.kernels.random import key_of
    from boltz.runs.table_options import columns_of

    path, second = output.path_of("output", values.output, source=values.data), None
    if values.probabilities is not None:
        for source in (values.data, path):
            second = output.path_of("probabilities", values.probabilities, source=source)
    model = common.model_of(values)
    scored = common.scored(values, model)
    rows, names, added = scored.checked(model), scored.table.column_names, scored.table.added
    if values.hide is not None:
        hidden = np.array(columns_of(scored.data, values.hide, "--hide"), int)
        rows = rows.astype(np.result_type(rows, np.float32))
        rows[:, hidden if added is None else hidden + (hidden >= added)] = np.nan
    result = complete(model, rows, key_of(values.seed), effort=values.effort)
    output.write(path, len(rows), [result.rows], names)
    if second is not None:
        columns = model.columns
        off = columns.space.visible.off
        chances = (result.means - off) / (1 - off)  # a spin's mean becomes p(1)
        output.write(second, len(rows), [chances], _for_each_state(names, columns))
    count, method = np.isnan(rows).sum(), common.method(result.method, result.errors)
    print(f"Filled {count} entries of {scored} into {path}. {method}")


def _for_each_state(names: Sequence[str], columns: "Columns") -> list[str]:
    return [
        f"{name}={state}" if width > 1 else name
        for name, width in zip(names, columns.widths, strict=False)
        for state in range(width)
    ]
