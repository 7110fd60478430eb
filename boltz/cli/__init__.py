"""The commands. `main.COMMANDS` says which module has each.

JAX takes seconds to import. So that --help and a mistyped flag are answered at once, whatever needs
it is imported inside the function that uses it.
"""

import dataclasses
from collections.abc import Callable

from absl import flags

Define = Callable[[flags.FlagValues], None]
Run = Callable[[flags.FlagValues, list[str]], None]


@dataclasses.dataclass
class Command:
    usage: str
    define: Define  # its flags
    run: Run  # given them, and the arguments that are no flag. Its docstring is the help
    takes_arguments: bool = False
    cached: bool = True  # whether it keeps compiled programs on disk
    explains_reading: bool = False  # or else its help only names the reading flags


def command(usage: str, define: Define, **options: bool) -> Callable[[Run], Command]:
    """Makes a command of the function that runs it."""
    return lambda run: Command(usage, define, run, **options)
