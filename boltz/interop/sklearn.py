"""A replacement for scikit-learn's BernoulliRBM. See docs/scikit-learn.md."""

import copy
import hashlib
import time
import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse, special
from sklearn import exceptions, neural_network
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from boltz.core import column_order, lazy
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Parameters
from boltz.inference import effort
from boltz.inference.partition import log_partition
from boltz.interop import _sklearn_training as training
from boltz.interop._sklearn_probabilities import clipped
from boltz.learning.state import State, TrainState
from boltz.models.rbm import RBM

__all__ = ["BernoulliRBM"]

_LOG_Z_SECONDS = 30


class BernoulliRBM(neural_network.BernoulliRBM):
    """A restricted Boltzmann machine that boltz trains, and that scores by log-likelihood.

    Entries in [0, 1] are the probabilities of bits. Others are clipped, with a warning.

    Args:
        n_components: The number of hidden units.
        learning_rate: Sets the peak rate of RMSProp, which is √learning_rate / 12.
        batch_size: The rows in a step. A long fit merges batches, up to 128 rows.
        n_iter: Passes over the rows.
        verbose: Prints a line for each pass.
        random_state: Fixes the fit and the draws of `gibbs`.

    Attributes:
        components_: [n_components, features].
        intercept_hidden_, intercept_visible_: The biases.
        h_samples_: The hidden units of the first `batch_size` persistent chains.
    """

    _state: State | None = None  # all that training needs to go on, but the parameters
    _bits: np.ndarray | None = (
        None  # starts for reverse annealing: dreams, as a pickle may be shared
    )
    _log_z: tuple[bytes, Estimate] | None = None  # with the digest of its parameters

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains afresh on the rows of `X`. `y` is ignored."""
        self._validate_params()
        table, rng = self._probabilities(X, reset=True), check_random_state(self.random_state)
        size = training.rows_in_a_step(self.batch_size, table.shape[0], self.n_iter)
        parameters = training.first_parameters(table, self.n_components, rng)
        state = training.first_state(parameters, table, size, rng)
        rate, bits = training.peak_rate(self.learning_rate), training.typical_bits(table, rng)
        state = state.tuned(learning_rate=rate, steps=self.n_iter * -(-table.shape[0] // size))
        for i in range(self.n_iter):
            began = time.perf_counter()
            state = training.one_pass(state, table, rng, size)
            if self.verbose:
                print(
                    f"[{type(self).__name__}] Iteration {i + 1}, reconstruction error = "
                    f"{_reconstruction_error(state.parameters, bits):.4f}, "
                    f"time = {time.perf_counter() - began:.2f}s"
                )
        return self._keep(state, table.dtype, bits, rng)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Trains on, by one pass over `X` in steps of `batch_size` rows. `y` is ignored."""
        self._validate_params()
        fitted = self.__sklearn_is_fitted__()
        table = self._probabilities(X, reset=not fitted)
        size = training.rows_in_a_step(self.batch_size, table.shape[0], 0)
        rng = getattr(self, "random_state_", None) or check_random_state(self.random_state)
        if fitted:
            parameters, dtype = self._parameters(), self.components_.dtype
        else:
            parameters = training.first_parameters(table, self.n_components, rng)
            dtype = table.dtype
        if self._state is None:
            state = training.first_state(parameters, table, size, rng)
        else:
            state = training.resumed(self._state, parameters)
        state = state.tuned(learning_rate=training.peak_rate(self.learning_rate) / 2, cosine=0)
        state = training.one_pass(state, table, rng, size)
        return self._keep(state, dtype, training.typical_bits(table, rng), rng)

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """A copy of a fitted `sklearn.neural_network.BernoulliRBM`, which is left as it is."""
        if not isinstance(fitted, neural_network.BernoulliRBM):
            raise InputError(
                f"from_sklearn was given a {type(fitted).__name__}, but takes a fitted "
                "BernoulliRBM. From a pipeline, take that step: pipeline[name]."
            )
        if not hasattr(fitted, "components_"):
            raise InputError("The BernoulliRBM has not been fitted. Call its fit first.")
        self = cls(**copy.deepcopy(fitted.get_params()))
        for name in ("components_", "intercept_hidden_", "intercept_visible_"):
            setattr(self, name, np.array(getattr(fitted, name)))
        for name in ("h_samples_", "feature_names_in_"):
            if hasattr(fitted, name):
                setattr(self, name, np.array(getattr(fitted, name)))
        self._n_features_out, self.n_features_in_ = self.components_.shape
        return self

    def transform(self, X: Any) -> np.ndarray:
        """p(h = 1 | row): [rows, n_components], in float32 if `X` is."""
        check_is_fitted(self)
        table = self._probabilities(X)
        fields = self._hidden_fields(table).astype(table.dtype, copy=False)
        return special.expit(fields, out=fields)

    def gibbs(self, v: Any) -> np.ndarray:
        """One sweep from each row: draws the hidden units, then the visible ones, as booleans."""
        check_is_fitted(self)
        if not sparse.issparse(v) and np.ndim(v) == 1:
            return self.gibbs(np.asarray(v)[None])[0]
        # A chain goes on from the array that this returns, even if it began at a frame.
        return super().gibbs(self._probabilities(v, named=hasattr(v, "columns")))

    def score_samples(self, X: Any) -> np.ndarray:
        """log p(row) = log Σₕ exp G(row, h) − log Z, in nats: float64 [rows].

        At a row of probabilities this is a lower bound, by Jensen's inequality, on the mean log p
        of the rows of bits that are drawn with those probabilities.
        """
        check_is_fitted(self)
        parts = training.chunks(self._probabilities(X), len(self.components_))
        sums = [
            rows @ self.intercept_visible_ + np.logaddexp(0, self._hidden_fields(rows)).sum(1)
            for rows in (part.astype(np.float64) for part in parts)
        ]
        log_z = self.log_partition_
        if not log_z.reliable:
            warnings.warn(
                f"log Z is {log_z}, so every score may be too high by the same amount. Rows still "
                "rank correctly. boltz.log_partition(estimator.model_, key) anneals for longer.",
                exceptions.ConvergenceWarning,
                stacklevel=2,
            )
        return np.concatenate(sums) - log_z.value

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`. `y` is ignored."""
        return float(self.score_samples(X).mean())

    @property
    def model_(self) -> RBM:
        """A new `boltz.RBM` with the fitted parameters."""
        check_is_fitted(self)
        return RBM.from_arrays(**self._parameters())

    @property
    def log_partition_(self) -> Estimate:
        """log Z, found at its first use with a fixed key, and kept while the parameters stand."""
        check_is_fitted(self)
        arrays = self._parameters().values()
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
        if self._log_z is None or self._log_z[0] != digest:
            model = self.model_
            budget = effort.updates_in(_LOG_Z_SECONDS, model.structure())
            estimate = log_partition(model, jax.random.key(0), init=self._bits, effort=budget)
            self._log_z = digest, estimate
        return self._log_z[1]

    def __dir__(self) -> list[str]:
        # scikit-learn reads every listed attribute to draw an estimator in a notebook, which must
        # not start any annealing.
        names = (name for name in object.__dir__(self) if name != "log_partition_")
        return [name for name in names if hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _probabilities(self, X: Any, *, reset: bool = False, named: bool = True) -> Any:
        """`X` as a dense or CSR table in [0, 1]. If `named`, its columns' names are checked."""
        form: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
        if named and reset:
            self._titles = tuple(X.columns) if lazy.is_frame(X) else None
        elif named and lazy.is_frame(X) and not hasattr(self, "feature_names_in_"):
            # scikit-learn checks only names that are text.
            titles = getattr(self, "_titles", X.columns)
            X = column_order.ordered(X, range(X.shape[1]) if titles is None else titles)
        table = validate_data(self, X, reset=reset, **form) if named else check_array(X, **form)
        if not reset and table.shape[1] != (expected := self.components_.shape[1]):
            raise InputError(f"Found {table.shape[1]} features, but the RBM has {expected}.")
        return clipped(table, exceptions.DataConversionWarning)

    def _hidden_fields(self, table: Any) -> np.ndarray:
        return table @ self.components_.T + self.intercept_hidden_

    def _parameters(self) -> Parameters:
        """The attributes alone hold them, so that what a user assigns there takes effect."""
        arrays = (self.components_.T, self.intercept_visible_, self.intercept_hidden_)
        copies = (np.array(array, np.float32, order="C") for array in arrays)
        return dict(zip(("weights", "visible_bias", "hidden_bias"), copies, strict=True))

    def _keep(self, state: TrainState, dtype: Any, bits: np.ndarray, rng: Any) -> Self:
        parameters = jax.tree.map(lambda array: np.array(array, dtype), state.parameters)
        self.components_ = parameters["weights"].T
        self.intercept_visible_ = parameters["visible_bias"]
        self.intercept_hidden_ = parameters["hidden_bias"]
        self._n_features_out, self.n_features_in_ = self.components_.shape
        chains = np.array(state.dream.states, dtype)
        self.h_samples_ = chains[: self.batch_size, self.n_features_in_ :]
        self._state = training.kept(state)
        self._bits, self.random_state_ = training.dreams_from(bits, state.parameters), rng
        return self


def _reconstruction_error(parameters: Parameters, rows: np.ndarray) -> float:
    p = jax.device_get(parameters)
    hidden = special.expit(rows @ p["weights"] + p["hidden_bias"])
    return float(np.mean((special.expit(hidden @ p["weights"].T + p["visible_bias"]) - rows) ** 2))
