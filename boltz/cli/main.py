"""`boltz COMMAND`: parses a command's flags, runs it, and turns what goes wrong into a message."""

import contextlib
import errno
import importlib
import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

from absl import flags

import boltz
from boltz.cli import Command, cache, helping
from boltz.core.buckets import BucketError
from boltz.core.errors import DivergenceError, InputError

# The module that has each, and its line of the help.
COMMANDS = {
    "inspect": ("listing", "Show what is understood of a data file."),
    "train": ("train", "Train a model, or resume its run."),
    "sample": ("rows", "Write samples from a model to a file."),
    "evaluate": ("evaluate", "Print a model's log-likelihood on data."),
    "score": ("rows", "Write each row's unnormalised log-probability."),
    "features": ("rows", "Write each row's hidden units."),
    "complete": ("rows", "Fill in unknown entries, or labels."),
    "couplings": ("couplings", "Write the network between columns, or a model's terms."),
    "contacts": ("couplings", "Rank pairs of sites by their coupling."),
    "mutations": ("couplings", "Score mutations of a sequence."),
    "convert": ("couplings", "Read or write adabmDCA's parameter file."),
    "audit": ("audit", "Test whether samples come from a model."),
    "compare": ("compare", "Compare runs, as a table or a figure."),
    "study": ("study", "Test one of the project's claims."),
    "bench": ("bench", "Time the Gibbs kernels beside their baselines."),
}
_HELP = ("--help", "-h", "--helpfull")

_log = logging.getLogger("boltz")


def main(command: str | None = None) -> NoReturn:
    # As exceptions, these leave no half-written file behind. Training has handlers of its own.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:], cached=True))


def run(argv: Sequence[str], *, cached: bool = False) -> int:
    """Returns the exit status: 2 for what the user can mend, 1 for divergence, 128 + a signal.

    `cached` keeps compiled programs on disk, which changes JAX's settings for the whole process.
    """
    with _messages_on_stderr():
        try:
            _dispatch(argv, cached)
        except InputError as error:
            return _fail(str(error), 2)
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except OSError as error:
            return _fail(_describe(error), 2)
        except DivergenceError as error:
            return _fail(f"{error} The checkpoints and the best model so far are intact.", 1)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
    return 0


def find(name: str) -> Command:
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. Use one of: {', '.join(COMMANDS)}.")
    return getattr(importlib.import_module(f"boltz.cli.{COMMANDS[name][0]}"), name)


def _dispatch(argv: Sequence[str], cached: bool) -> None:
    if not argv or argv[0] in (*_HELP, "help"):
        return print(helping.overview({name: line for name, (_, line) in COMMANDS.items()}))
    if argv[0] == "--version":
        return print(boltz.__version__)
    command = find(argv[0])
    command.define(values := flags.FlagValues())
    if any(argument in _HELP for argument in argv[1:]):
        return print(helping.of_command(command, values))
    try:
        arguments = values.read_flags_from_files(argv[1:], force_gnu=False)
        if "config" in values:
            from boltz.cli import config

            config.admit(values, arguments)
        arguments = values([argv[0], *arguments])[1:]
    except flags.Error as error:
        raise InputError(f"{error}\nUsage: {command.usage}\n--help lists every flag.") from error
    if arguments and not command.takes_arguments:
        raise InputError(f"{arguments[0]!r} is not a flag.\nUsage: {command.usage}")
    with cache.compiled_programs() if cached and command.cached else contextlib.nullcontext():
        return command.run(values, arguments)


@contextlib.contextmanager
def _messages_on_stderr() -> Iterator[None]:
    """Every message, and every warning without its place in the code."""
    handler, level, propagate = logging.StreamHandler(sys.stderr), _log.level, _log.propagate
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", boltz.MixingWarning)
            warnings.showwarning = lambda message, kind, *_: _log.warning(
                "%s: %s", kind.__name__, message
            )
            yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = propagate


def _describe(error: OSError) -> str:
    if isinstance(error, BucketError):
        return str(error)
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause}. Make room on the disk and repeat the command; a run will resume."
    return f"{cause}. Check the path and its permissions."


def _fail(message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status
