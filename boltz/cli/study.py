"""`boltz study`."""

import logging
import textwrap

from absl import flags

from boltz.cli import command
from boltz.core.errors import InputError, aligned
from boltz.core.files import check_room, expanded
from boltz.studies import CLAIMS, NUM_SEEDS

_TRIAL_BYTES = 512  # the least that a file takes

_log = logging.getLogger("boltz")


def _define_study(values: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "The folder to write to.", values)
    flags.DEFINE_boolean("quick", False, "A small rehearsal, which needs no data.", values)
    flags.DEFINE_integer("num_seeds", NUM_SEEDS, "How many seeds.", NUM_SEEDS, None, values)


@command(
    f"boltz study {'|'.join(CLAIMS)} --output=DIR [--quick]", _define_study, takes_arguments=True
)
def study(values: flags.FlagValues, names: list[str]) -> None:
    """Tests one of the project's claims, and writes figures, numbers and a verdict.

    The same command resumes a study that was stopped."""
    if len(names) != 1 or names[0] not in CLAIMS:
        unknown = [name for name in names if name not in CLAIMS]
        found = f"There is no study {unknown[0]!r}. " if unknown else ""
        known = textwrap.indent(aligned([*CLAIMS.items()]), "  ")
        raise InputError(f"{found}Name one of these studies:\n{known}")
    if not values.output:
        raise InputError(f"Give a folder for the results with --output.\nUsage: {study.usage}")
    folder = expanded(values.output)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output={folder} is a file, but must be a folder.")
    seeds = values.num_seeds
    check_room(f"The trials of {seeds:,} seeds", _TRIAL_BYTES * seeds, folder, "Lower --num_seeds.")

    from boltz.cli.trials import conduct

    try:
        verdict, paths = conduct(names[0], folder, quick=values.quick, num_seeds=values.num_seeds)
    except (KeyboardInterrupt, SystemExit):
        _log.info("Stopped. The same command resumes the study.")
        raise
    print(verdict)
    print("Wrote", *paths, sep="\n  ")
