"""The text of --help, which is the full reference of the commands.

A command's docstring is printed as it stands: its paragraphs before the flags, and its tables, each
under a heading that ends in a colon, after them.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Mapping

from absl import flags

from boltz.cli import Command

WIDTH = 100

_WIDEST_NAME = 28  # a longer one has a line to itself
_FIRST_TABLE = re.compile(r"\n\n(?=.*:\n  )")

_GENERAL = (
    "boltz COMMAND --help describes each, and boltz --version prints the version. Flags are "
    "absl's: --NAME=VALUE, --noNAME to turn a switch off, and --flagfile=FILE for a file of flags. "
    "Messages go to standard error.",
    "A work directory or a model may be in a bucket, as gs://BUCKET/RUN or s3://BUCKET/RUN. Every "
    "other path is local. An output replaces an earlier file of its name, but is refused if it is, "
    "by any path or link, a file that the command uses, a file of any run, or one that the model's "
    "run read. A copy of a model file outside its work directory does not know what its run read.",
    "A model has learned nothing if its run kept step 0, as when a large one gets too little time, "
    "or if its couplings are still those of a new model. Train it for longer.",
)
_STATUSES = {
    "0": "Done.",
    "1": "Training diverged. Under audit --strict, the samples failed.",
    "2": "A mistake that you can mend, or a full disk. The message names it.",
    "3": "Another process of a run on several hosts was lost. Under audit --strict, undecided.",
    "128 + N": "Stopped by the signal N: Ctrl-C, SIGTERM or SIGUSR1. Training saves first.",
}
_VARIABLES = {
    "BOLTZ_DATA": "A folder in which named sets are looked for before they are downloaded.",
    "BOLTZ_CACHE": "The folder for downloads, and in compiled/ for up to 512 MiB of compiled "
    "programs, which spare a later command most of its start. It can be deleted at any time. "
    "Default: $XDG_CACHE_HOME/boltz, or else ~/.cache/boltz.",
    "BOLTZ_BACKEND": "The kernels: auto, native, jax, parallel or gpu. Default: auto.",
    "JAX_ENABLE_COMPILATION_CACHE": "With false, no compiled programs are kept.",
    "JAX_COMPILATION_CACHE_DIR": "JAX keeps them there instead, by its own settings.",
}
_KEYS = (
    "Config keys. A flag overrides the config file, which overrides these defaults. A flag for "
    "train.steps or train.minutes replaces both of the file's. In a model key, a column is its "
    "name, or its number from 0 among those that are modelled, with -1 for the last; a range "
    "includes both ends; and a file may give a Python list."
)


def overview(summaries: Mapping[str, str]) -> str:
    """That of `boltz --help`."""
    return "\n\n".join(
        [
            "Usage: boltz COMMAND [--flag=value ...]",
            _table("Commands:", summaries),
            *map(_wrapped, _GENERAL),
            _table("Exit status:", _STATUSES),
            _table("Environment:", _VARIABLES),
        ]
    )


def of_command(command: Command, values: flags.FlagValues) -> str:
    from boltz.data.options import OPTIONS

    own, reading, keys = {}, {}, {}
    for name in values:
        if name.startswith("config.read."):
            keys["--config.read.*"] = "Any other reading flag, as in --config.read.split=none."
        elif name.startswith("config."):
            keys[f"--{name}"] = _meaning(values[name])
        elif name in OPTIONS and values[name].help == OPTIONS[name]["help"]:
            reading[f"--{name}"] = _meaning(values[name])
        else:
            own[f"--{name}"] = _meaning(values[name])

    summary, *tables = _FIRST_TABLE.split(inspect.getdoc(command.run) or "", 1)
    parts = [_wrapped(f"Usage: {command.usage}", rest=" " * 13), summary, _table("Flags:", own)]
    if command.explains_reading:
        parts.append(_table("Reading flags:", reading))
    elif reading:
        names = _wrapped(", ".join(reading), "  ", "  ")
        parts.append(f"Reading flags, which boltz inspect --help explains:\n{names}")
    if keys:
        parts += [_table(_KEYS, keys), _table("Bundled configs:", _configs())]
    return "\n\n".join(parts + tables)


def _meaning(flag: flags.Flag) -> str:
    text = flag.help.partition(";\n")[0]  # absl adds that a flag may be repeated
    if flag.default is None or flag.default is False:
        return text
    if flag.default is True:
        return f"{text} On unless --no{flag.name} is given."
    return f"{text} Default: {flag.default}."


def _configs() -> dict[str, str]:
    """The first line of each one's docstring."""
    from boltz.cli.config import bundled

    trees = {name: ast.parse(path.read_bytes()) for name, path in bundled().items()}
    return {name: (ast.get_docstring(x) or "").partition("\n")[0] for name, x in trees.items()}


def _table(heading: str, rows: Mapping[str, str]) -> str:
    width = max(len(name) for name in rows if len(name) <= _WIDEST_NAME)
    lines, margin = [_wrapped(heading)], " " * (width + 4)
    for name, meaning in rows.items():
        text = "\n".join(_wrapped(line, margin, margin) for line in meaning.splitlines())
        fits = len(name) <= width
        lines.append(f"  {name:{width}}  {text.lstrip()}" if fits else f"  {name}\n{text}")
    return "\n".join(lines)


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
