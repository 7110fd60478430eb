"""What boltz raises and warns, and the wording that its messages share."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

# For each module, its distribution and the extra of boltz that installs it.
_SOURCES = {
    "dimod": ("dimod", "ising"),
    "h5py": ("h5py", "hdf5"),
    "networkx": ("networkx", "ising"),
    "openpyxl": ("openpyxl", "excel"),
    "pyarrow": ("pyarrow", "parquet"),
    "s3fs": ("s3fs", "s3"),
    "tensorboardX": ("tensorboardX", "tensorboard"),
}


class InputError(ValueError):
    """A mistake that you can mend. The message says what was found, where, and what to do.

    Values are not checked while JAX is tracing them, as under `jit`.
    """


class ChangedCode(InputError):
    """Your own code no longer gives the goodness that it gave when a model was saved.

    The file holds G at 61 fixed states, at its parameters and at others near them. Loading or
    resuming compares those, up to a constant and rounding. A change that shows at none of them
    passes.
    """


class Overflow(InputError):
    """Finite parameters give no distribution, or a log-probability that is not finite."""


class DivergenceError(FloatingPointError):
    """In training, a parameter stopped being finite, or the model could no longer be normalised.

    Train again with a lower learning rate. From `fit`, its attribute `run` holds the run so far.
    """


class MixingWarning(UserWarning):
    """The chains could not be shown to have reached equilibrium.

    The result still comes back, but may hold the modes in the wrong shares. The message says what
    each trial saw. A larger `effort` allows longer ones.
    """


class MissingExtraError(InputError, ImportError):
    """An optional library is not installed."""


@contextlib.contextmanager
def blaming(what: str, remedy: str) -> Iterator[None]:
    """Whatever the user's code raises within becomes an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} failed: {type(error).__name__}: {error}\n{remedy}") from error


def need(module: str, purpose: str) -> Any:
    """Imports `module`, or says how to install it. `purpose` begins the message."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        distribution, extra = _SOURCES[module.partition(".")[0]]
        raise MissingExtraError(
            f"{purpose} needs {distribution}, which cannot be imported ({error}). Run: pip install "
            f'{distribution}   (in a checkout of boltz: pip install ".[{extra}]")'
        ) from error


def aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if cell is None else _printable(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def some(texts: Sequence[str], most: int = 12) -> str:
    """The first few, for a message."""
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
