"""A replacement for scikit-learn's BernoulliRBM.

G is linear in each visible unit, so the rule takes a probability where it takes a bit. It then
climbs log Σₕ exp G(v, h) − log Z at those probabilities. The constants were chosen by the
accuracy of logistic regression on validation rows of MNIST and of the 8×8 digits.
"""

import copy
import hashlib
import time
import warnings
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special
from sklearn import exceptions, neural_network
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from boltz.core import checks, independent, labels, lazy
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Parameters
from boltz.inference import effort
from boltz.inference.likelihood import log_partition
from boltz.learning import defaults, step
from boltz.learning.batches import Batch
from boltz.learning.loop import advance, call_length
from boltz.learning.start import Start
from boltz.learning.state import State, TrainState
from boltz.models.rbm import RBM
from boltz.samplers.gibbs import Chains

__all__ = ["BernoulliRBM"]

_LOG_Z_SECONDS = 30
_ROUNDING = 1e-6  # a scaler can overshoot [0, 1] by this much
_CHUNK = 2**20  # entries at a time
_STEPS_IN_A_CALL = 64
_MERGED_ROWS = 128  # minibatches are merged up to this size,
_ENOUGH_STEPS = 2000  # while this many steps remain
_LEAST_CHAINS = 64  # with fewer, the weights of separate modes swing as single chains cross over
_FORGETTING_SWEEPS = 4
_TYPICAL_ROWS = 256
_LEAST_ODDS = 0.01  # that a hidden unit is on at the start


class BernoulliRBM(neural_network.BernoulliRBM):
    """A subclass of scikit-learn's `BernoulliRBM` that boltz trains, and that scores by likelihood.

    Training is centred, with RMSProp, a cosine schedule and persistent chains. So the arguments
    keep their roles and defaults, but not the weights that they gave. The settings are chosen for
    features: for the best likelihood, use `boltz.fit`. The first fit of each shape compiles for a
    few seconds.

    Entries in [0, 1] are the probabilities of bits. Others are clipped, with a
    `DataConversionWarning`, and NaN is refused. It takes sparse matrices and frames, and can be
    cloned and pickled. A fitted one holds up to 256 samples of the model, as starts for annealing,
    but none of the training rows.

    The constructor is scikit-learn's, and its arguments mean:

    - `n_components=256`: The number of hidden units. They start mostly off, since sparse features
      classify better.
    - `learning_rate=0.1`: Sets the peak rate of RMSProp, which is √learning_rate / 12.
    - `batch_size=10`: The rows in a step. There are as many chains, but at least 64. A long fit
      merges batches into steps of up to 128 rows, as far as leaves 2,000 steps.
    - `n_iter=10`: Passes over the rows, which are shuffled for each.
    - `verbose=0`: Prints each pass's time and mean squared reconstruction error.
    - `random_state=None`: Fixes the fit and the draws of `gibbs`.

    Attributes:
        components_ (np.ndarray): The weights: [n_components, features].
        intercept_hidden_ (np.ndarray): The hidden units' biases.
        intercept_visible_ (np.ndarray): The visible units' biases.
        h_samples_ (np.ndarray): The hidden units of the first `batch_size` persistent chains.
    """

    _state: State | None = None  # all that training needs to go on, but the parameters
    # Where reverse annealing starts. They are dreams, not rows, since a pickle may be shared.
    _bits: np.ndarray | None = None
    _log_z: tuple[bytes, Estimate] | None = None  # with the digest of its parameters

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains afresh on the rows of `X`. `y` is ignored."""
        self._validate_params()
        table, rng = self._probabilities(X, reset=True), check_random_state(self.random_state)
        size = _rows_in_a_step(self.batch_size, table.shape[0], self.n_iter)
        parameters = _first_parameters(table, self.n_components, rng)
        state = _first_state(parameters, table, size, rng)
        rate, bits = _peak_rate(self.learning_rate), _typical_bits(table, rng)
        state = state.tuned(learning_rate=rate, steps=self.n_iter * -(-table.shape[0] // size))
        for i in range(self.n_iter):
            began = time.perf_counter()
            state = _one_pass(state, table, rng, size)
            if self.verbose:
                print(
                    f"[{type(self).__name__}] Iteration {i + 1}, reconstruction error = "
                    f"{_reconstruction_error(state.parameters, bits):.4f}, "
                    f"time = {time.perf_counter() - began:.2f}s"
                )
        return self._keep(state, table.dtype, bits, rng)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Makes one pass over `X`, in steps of `batch_size` rows, at half the peak rate.

        It goes on from the present parameters, whether those were fitted, imported or assigned. `y`
        is ignored.
        """
        self._validate_params()
        fitted = self.__sklearn_is_fitted__()
        table = self._probabilities(X, reset=not fitted)
        size = _rows_in_a_step(self.batch_size, table.shape[0], 0)
        rng = getattr(self, "random_state_", None) or check_random_state(self.random_state)
        if fitted:
            parameters, dtype = self._parameters(), self.components_.dtype
        else:
            parameters = _first_parameters(table, self.n_components, rng)
            dtype = table.dtype
        if self._state is None:
            state = _first_state(parameters, table, size, rng)
        else:
            state = _resumed(self._state, parameters)
        state = state.tuned(learning_rate=_peak_rate(self.learning_rate) / 2, cosine=0)
        state = _one_pass(state, table, rng, size)
        return self._keep(state, dtype, _typical_bits(table, rng), rng)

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

        scikit-learn's gives a random pseudolikelihood instead. At a row of probabilities this is a
        lower bound, by Jensen's inequality, on the mean log p of the rows of bits that are drawn
        with those probabilities. It is no density of grey levels, and cannot be compared with
        figures on binarised data. There is a `ConvergenceWarning` if log Z is not `reliable`.
        """
        check_is_fitted(self)
        parts = _chunks(self._probabilities(X), len(self.components_))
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
        """A new `boltz.RBM` with the fitted parameters. It takes bits, and no probabilities."""
        check_is_fitted(self)
        return RBM.from_arrays(**self._parameters())

    @property
    def log_partition_(self) -> Estimate:
        """log Z, as `boltz.log_partition` finds it in up to about 30 seconds, with a fixed key.

        It is found at its first use, and kept until the parameters change. So a pipeline that only
        transforms never pays for it.
        """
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
            X = labels.ordered(X, range(X.shape[1]) if titles is None else titles)
        table = validate_data(self, X, reset=reset, **form) if named else check_array(X, **form)
        if not reset and table.shape[1] != (expected := self.components_.shape[1]):
            raise InputError(f"Found {table.shape[1]} features, but the RBM has {expected}.")
        return _clipped(table)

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
        self._state = _kept(state)
        self._bits, self.random_state_ = _dreams_from(bits, state.parameters), rng
        return self


def _reconstruction_error(parameters: Parameters, rows: np.ndarray) -> float:
    p = jax.device_get(parameters)
    hidden = special.expit(rows @ p["weights"] + p["hidden_bias"])
    return float(np.mean((special.expit(hidden @ p["weights"].T + p["visible_bias"]) - rows) ** 2))


def _clipped(table: Any) -> Any:
    """A dense or CSR table, brought into [0, 1]. It is copied only if it must change."""
    if sparse.issparse(table) and not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    entries = table.data if sparse.issparse(table) else table
    low, high = entries.min(initial=1), entries.max(initial=0)
    if low >= 0 and high <= 1:
        return table
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        warnings.warn(
            f"X holds {high if high - 1 > -low else low:g}, but binary units take "
            f"probabilities, so {np.count_nonzero((entries < 0) | (entries > 1)):,} entries "
            "were clipped to [0, 1]. Scale X first, as MinMaxScaler(clip=True) does.",
            exceptions.DataConversionWarning,
            stacklevel=4,
        )
    if sparse.issparse(table):
        return type(table)((entries.clip(0, 1), table.indices, table.indptr), table.shape)
    return table.clip(0, 1)


def _chunks(table: Any, num_hidden: int = 1) -> Iterator[Any]:
    size = max(1, _CHUNK // max(table.shape[1], num_hidden))
    return (table[first : first + size] for first in range(0, table.shape[0], size))


def _typical_bits(table: Any, rng: np.random.RandomState) -> np.ndarray:
    """Rows of bits, drawn from random rows of probabilities."""
    rows = _dense(table[rng.randint(table.shape[0], size=min(table.shape[0], _TYPICAL_ROWS))])
    return rng.uniform(size=rows.shape) < rows


def _dreams_from(bits: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Gibbs chains begun at `bits`. They keep to the modes of those rows, and forget the rows."""
    p, rng = jax.device_get(parameters), np.random.default_rng(0)

    def draw(fields: np.ndarray) -> np.ndarray:
        return rng.random(fields.shape, np.float32) < special.expit(fields)

    for _ in range(_FORGETTING_SWEEPS):
        hidden = draw(bits @ p["weights"] + p["hidden_bias"])
        bits = draw(hidden @ p["weights"].T + p["visible_bias"])
    return bits


def _rows_in_a_step(batch_size: int, num_rows: int, num_passes: int) -> int:
    """A step on ten rows costs nearly as much as one on fifty, since it rewrites every weight."""
    most = min(_MERGED_ROWS, num_rows * num_passes // _ENOUGH_STEPS)
    # A small table is padded, so that tables of any length share one compiled program.
    return int(min(batch_size * max(1, most // batch_size), max(num_rows, _MERGED_ROWS)))


def _peak_rate(learning_rate: float) -> float:
    """RMSProp's useful rates span half as many decades as those of plain gradient ascent."""
    return float(learning_rate) ** 0.5 / 12


def _first_parameters(table: Any, num_hidden: int, rng: np.random.RandomState) -> Parameters:
    """Small weights, visible biases that match the columns, and hidden units that are mostly off.

    Centring keeps a hidden unit's mean near where it starts, and sparse features classify better.
    """
    shape = (table.shape[1], int(num_hidden))
    what = f"Training {shape[0]:,} × {shape[1]:,} weights"
    checks.memory(what, 40 * shape[0] * shape[1], "Lower n_components, or use fewer features.")
    space = Columns.of(*shape, "binary", None).space.visible
    fields = independent.fitted(space, ((_dense(rows), None) for rows in _chunks(table))).fields
    # A wider table can lift a unit from further down. About one unit must be on, or none learns.
    bias = np.log(max(0.4 / shape[0] ** 0.5, 1 / num_hidden, _LEAST_ODDS))
    return {
        "weights": rng.normal(0, 0.01, shape).astype(np.float32),
        "visible_bias": fields,
        "hidden_bias": np.full(num_hidden, bias, np.float32),
    }


def _first_state(
    parameters: Parameters, table: Any, size: int, rng: np.random.RandomState
) -> TrainState:
    """For steps of `size` rows. Rows of the table start the chains and the centring offsets."""
    num_chains = max(size, _LEAST_CHAINS)
    rows = _dense(table[rng.randint(table.shape[0], size=max(num_chains, _TYPICAL_ROWS))])
    hidden = special.expit(rows @ parameters["weights"] + parameters["hidden_bias"])
    means = np.hstack([rows, hidden]).astype(np.float32)
    chains = Chains(jnp.asarray((rng.uniform(size=means.shape) < means)[:num_chains], jnp.float32))
    return _begun(parameters, means.mean(0), num_chains).replace(dream=chains)


def _kept(state: TrainState) -> State:
    """All that training needs to go on, but the parameters, as plain arrays."""
    optimizer = jax.tree.leaves(state.opt_state["base"])
    return jax.tree.map(
        np.array, State(state.step, {}, {}, optimizer, state.opt_state["means"], state.dream)
    )


def _resumed(kept: State, parameters: Parameters) -> TrainState:
    state = _begun(parameters, kept.means, len(kept.dream.states))
    base = jax.tree.unflatten(
        jax.tree.structure(state.opt_state["base"]), jax.tree.leaves(kept.optimizer)
    )
    opt_state = state.opt_state | {"base": base}
    return state.replace(step=kept.step, opt_state=opt_state, dream=kept.dream)


def _begun(parameters: Parameters, means: np.ndarray, num_chains: int) -> TrainState:
    start = Start(RBM.from_arrays(**parameters), means, 1, None)
    chosen = {"dream_sweeps": 1, "weight_decay": 0, "catch_up": False, "num_chains": num_chains}
    return step.init(start, defaults.resolve(chosen, start), 0)


def _one_pass(state: TrainState, table: Any, rng: np.random.RandomState, size: int) -> TrainState:
    """Visits each row once, in steps of `size` rows."""
    state = state.replace(key=jax.random.key(rng.randint(2**31 - 1)))
    num_steps = -(-table.shape[0] // size)
    order = np.full(num_steps * size, -1)
    order[: table.shape[0]] = rng.permutation(table.shape[0])
    order = order.reshape(size, num_steps).T  # dealt in turn, so that no step is nearly empty
    capacity = int(np.clip(_CHUNK // (size * table.shape[1]), 1, _STEPS_IN_A_CALL))
    capacity = call_length(num_steps, capacity)
    for some in np.split(order, range(capacity, num_steps, capacity)):
        state, _, finite = advance(state, _batches(table, some, capacity), len(some))
        if not finite:
            raise InputError("A weight stopped being finite in training. Lower learning_rate.")
    return state


def _batches(table: Any, order: np.ndarray, capacity: int) -> Batch:
    """The rows in `order` ([steps, size], with −1 for none), padded to `capacity` steps."""
    values = np.zeros((capacity, order.shape[1], table.shape[1]), np.float32)
    weights = np.zeros(values.shape[:2], np.float32)
    filled = np.nonzero(order >= 0)
    values[filled], weights[filled] = _dense(table[order[filled]]), 1
    return Batch(values, weights, complete=True)


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows
