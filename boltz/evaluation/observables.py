"""A user's function of the rows, as one that is known to give a value for each row."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.columns import Columns
from boltz.core.errors import InputError

_CHUNK = 2**20  # entries of the values, or of the rows, in one call
_NUM_SHUFFLES = 8
_CONTRACT = "It must give each row a value of its own: [batch, columns] -> [batch] or [batch, ...]."


class Observable:
    """`function` takes a batch of rows, or else one row, in NumPy or in JAX.

    Which of those it is shows on a few random rows, whose number is not that of the columns. What
    could be read in two ways is refused.

    Attributes:
        shape, dtype: Of one row's value.
        looped: Whether Python calls it for each row.
    """

    def __init__(self, name: str, function: Any, columns: Columns, *, hidden: bool) -> None:
        if not callable(function):
            raise InputError(f"{name} is {function!r}, but must be a function of the rows.")
        self._name, self._function, self.looped = name, function, False
        self._celled = columns.celled
        self._width = columns.size if hidden else columns.num_visible
        rows = _random_rows(columns, 37 if self._width != 37 else 41)[:, : self._width]
        rows = self._exact(rows)
        with np.errstate(all="ignore"):
            self._call = self._understood(rows)
            first = self._numbers(self._call(rows))
        self.shape, self.dtype = first.shape[1:], first.dtype

    def pieces(self, states: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The values of whole `states` ([batch, columns]), a bounded number at a time."""
        size = max(1, _CHUNK // max(self._width, int(np.prod(self.shape))))
        size = 1 << (size.bit_length() - 1)  # so that JAX meets few shapes
        for start in range(0, len(states), size):
            rows = self._exact(states[start : start + size, : self._width])
            values = self._numbers(self._call(rows))
            if values.shape != (len(rows), *self.shape):
                raise InputError(
                    f"For {len(rows)} rows {self._name} returned the shape {list(values.shape)}, "
                    f"but it should be {[len(rows), *self.shape]}, as it was for other rows."
                )
            yield slice(start, start + size), values

    def finite_pieces(self, states: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for span, values in self.pieces(states):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                index = np.argwhere(~np.isfinite(values))[0]
                row = np.array2string(states[span][index[0], : self._width], threshold=20)
                raise InputError(
                    f"{self._name} returned {values[tuple(index)]} for the row {row}, so it has "
                    "no average. Make it finite for every state."
                )
            yield span, values

    def _exact(self, rows: np.ndarray) -> np.ndarray:
        """So that a function can ask whether an entry equals a level such as 0.1."""
        rows = rows.astype(np.float64) if self._celled else rows
        for column, kind in self._celled.items():
            rows[:, column] = kind.exact(rows[:, column])
        return rows

    def _understood(self, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        failure = None
        try:
            batched = self._accepting(rows)
            result = batched(rows)
        except Exception as error:
            failure, found = error, f"failed ({type(error).__name__}: {error})"
        else:
            whole = self._numbers(result)
            found = f"returned the shape {list(whole.shape)}"
            if self._takes_batches(batched, rows, whole):
                return batched
        with contextlib.suppress(Exception):
            return self._row_by_row(rows)
        raise InputError(
            f"For rows of the shape {list(rows.shape)} {self._name} {found}, and it does not take "
            f"a single row either. {_CONTRACT}"
        ) from failure

    def _accepting(self, example: np.ndarray) -> Callable[[np.ndarray], Any]:
        """NumPy's arrays keep float64, and refuse an index that is out of range."""
        try:
            self._function(_on_host(example))
        except (AttributeError, TypeError):
            return lambda rows: self._function(_on_device(rows))
        return lambda rows: self._function(_on_host(rows))

    def _takes_batches(self, batched: Callable, rows: np.ndarray, whole: np.ndarray) -> bool:
        if whole.shape[:1] == (len(rows),):
            try:
                alone = np.reshape([self._numbers(batched(x[None])) for x in rows], whole.shape)
            except (ValueError, IndexError):
                return False
            if _close(alone, whole):
                return True
            raise InputError(
                f"What {self._name} gives for a row depends on the other rows in its batch, or on "
                f"chance. {_CONTRACT} Work along axis=-1."
            )
        shuffles = map(np.random.default_rng(0).permutation, [rows] * _NUM_SHUFFLES)
        varied = whole.size and whole.min() != whole.max()
        if varied and all(_close(self._numbers(batched(x)), whole) for x in shuffles):
            raise InputError(
                f"For {len(rows)} rows {self._name} returned the shape {list(whole.shape)}, so it "
                f"sums or averages over the batch itself. {_CONTRACT} For the means, give "
                "lambda x: x."
            )
        return False

    def _row_by_row(self, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        one = self._accepting(rows[0])

        def looped(rows: np.ndarray) -> Any:
            return np.stack([one(row) for row in rows])

        def mapped(rows: np.ndarray) -> Any:
            return jax.vmap(self._function)(_on_device(rows))

        values = self._numbers(looped(rows))
        if isinstance(one(rows[0]), jax.Array):  # for which a loop is slow
            with contextlib.suppress(Exception):
                if _close(self._numbers(mapped(rows)), values):
                    return mapped
        self.looped = True
        return looped

    def _numbers(self, result: Any) -> np.ndarray:
        values = np.asarray(result)
        if values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, jnp.floating):
            kind = type(result).__name__ if values.dtype == object else f"{values.dtype} values"
            raise InputError(
                f"{self._name} returned {kind}, but must return one array of real numbers. Join "
                "several with np.stack(..., axis=-1)."
            )
        return values if values.dtype.kind in "biuf" else values.astype(np.float32)


def _on_host(rows: np.ndarray) -> np.ndarray:
    return np.array(rows, np.float64)  # a copy, which the function may change


def _on_device(rows: np.ndarray) -> jax.Array:
    return jnp.asarray(rows, jnp.float32)


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    """But for float32's rounding."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, 1e-3 * scale + 1e-6, equal_nan=True)


def _random_rows(columns: Columns, count: int) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (count, columns.size)
    on = rng.random(shape) < rng.random((count, 1))  # so that some rows are sparse, and some full
    codes = on * rng.integers(1, np.maximum(columns.widths, 2), size=shape)
    rows = np.where(columns.real, rng.normal(size=shape), np.where(codes, codes, columns.off))
    for column, kind in columns.celled.items():
        rows[:, column] = rng.choice(kind.points, count)
    for group in columns.groups:
        rows[:, list(group)] = np.eye(len(group))[rng.integers(len(group), size=count)]
    return rows
