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
    flags.DEFINE_string("output", None, "The folder to write to. Studies can share one.", values)
    quick = (
        "A rehearsal of under two minutes, which needs no data and is too small to judge by. Its "
        "files begin NAME_quick."
    )
    flags.DEFINE_boolean("quick", False, quick, values)
    seeds = f"How many seeds, from {NUM_SEEDS} up."
    flags.DEFINE_integer("num_seeds", NUM_SEEDS, seeds, NUM_SEEDS, None, values)


@command(
    f"boltz study {'|'.join(CLAIMS)} --output=DIR [--quick]", _define_study, takes_arguments=True
)
def study(values: flags.FlagValues, names: list[str]) -> None:
    """Tests one of the project's claims, and writes a verdict, its numbers and a figure.

    Each study has one measure and one rule, which head its module in boltz.studies. Its verdict is
    supported, contradicted, mixed or undecided. Each seed's trial is kept in trials/, so the same
    command resumes a study that was stopped, or draws a finished one again. An edit to the study
    makes new trials.

    Studies, and their data:
      sampling    Do undirected models sample better than directed ones of equal likelihood? It
                  needs binarized_mnist, and gcide.dict.dz from Debian's dict-gcide, installed or in
                  BOLTZ_DATA.
      dreams      Does a machine forget its dreams, and stop learning when they match its days? It
                  needs binarized_mnist.
      scaling     Do simple models run out of steam? It needs gcide.dict.dz.
      validation  Does validation error fall, rise and level off? It needs ocr_letters and nips.
      mixing      Are dreams that are nearer to equilibrium worth their time? It needs
                  binarized_mnist.

    Files:
      NAME.md          The verdict, which is printed too.
      NAME.json        The study, claim, design, seeds and whether it was quick; the verdict, with
                       its outcome, its sentence and what is exploratory; the numbers of each seed;
                       the seconds and the machine; and the version of this layout.
      NAME_figure.png  The figure, which is in NAME_figure.pdf too.
    """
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
