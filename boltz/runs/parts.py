"""`objective`, `transform` and `trainable`, tried out before a run, and told from another run's."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from boltz.core import checks, values
from boltz.core.errors import InputError, blaming, some
from boltz.data.dataset import Dataset
from boltz.inference.effort import evenly_spaced
from boltz.learning import phases
from boltz.learning.nce import NCE
from boltz.learning.parts import OwnObjective, transformed
from boltz.learning.settings import Settings, needing
from boltz.learning.start import Start
from boltz.learning.state import Phase, by_name, parameters_of
from boltz.learning.training import Record
from boltz.models import written
from boltz.samplers.gibbs import first_states

_CHUNK = 256  # rows that a transform is given at once, outside the step
_LEAST_ROWS, _MOST_ROWS = 2**11, 2**14  # that stand for all that it makes
_CLEAR = 0.1  # nats a row
_MARK_ROWS, _MARK_TOLERANCE = 64, 1e-3

_log = logging.getLogger("boltz")


def check_callable(name: str, value: Any, arguments: str) -> None:
    if value is not None and (not callable(value) or isinstance(value, type)):
        hint = " It is a class, so make an instance." * isinstance(value, type)
        raise InputError(f"{name} is {value!r}, but must be a function of ({arguments}).{hint}")


def fixed(model: Any, trainable: Any) -> frozenset[str]:
    """The names of the parameters that the NNX filter `trainable` leaves out."""
    if trainable is None:
        return frozenset()
    with blaming("The filter trainable", 'Give an NNX filter, such as nnx.PathContains("bias").'):
        chosen = by_name(nnx.to_pure_dict(nnx.state(model, nnx.All(nnx.Param, trainable))))
    names = by_name(parameters_of(model))
    if not chosen:
        raise InputError(
            f"trainable is {trainable!r}, which matches no parameter. The model has: "
            f"{some([*names])}. nnx.PathContains(NAME) matches each that has NAME as one part of "
            "its path; a bare string is taken for a tag."
        )
    return frozenset(names.keys() - chosen.keys())


class Transform:
    """What a transform makes of whole tables. The keys are fixed, whatever the run's seed is."""

    def __init__(self, function: Callable, model: Any) -> None:
        self._model, self.apply = model, jax.jit(functools.partial(transformed, function))

    def __call__(self, name: str, rows: Any, indices: np.ndarray, stream: int = 0) -> np.ndarray:
        """Of the `rows` with these `indices`, checked."""
        columns, key, found = self._model.columns, jax.random.key(stream), []
        directed, size = self._model.structure().normalised, 8 * len(indices) * rows.shape[1]
        checks.memory(f"{name}, transformed,", size, "Use fewer rows.", on="host")
        for first in range(0, len(indices), _CHUNK):
            chosen = indices[first : first + _CHUNK]
            given = np.asarray(rows[np.resize(chosen, _CHUNK)], np.float32)
            made = np.asarray(self.apply(jax.random.fold_in(key, first), given))[: len(chosen)]

            def place(row: int, column: int, chosen: np.ndarray = chosen) -> str:
                return f"What the transform made of {name}[{chosen[row]}, {column}]"

            values.one_hot(name, values.observed(name, made, columns, place), columns, place)
            if directed:
                self._model.turns.check_prefixes(name, made, place)
            found.append(made if np.isnan(made).any() else made.astype(columns.dtype))
        return np.concatenate(found)

    def sample(self, rows: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Transformed rows, and weights with which they count as much as all the `rows`."""
        chosen = np.tile(evenly_spaced(len(rows), _MOST_ROWS), -(-_LEAST_ROWS // len(rows)))
        weights = np.ones(len(rows)) if weights is None else weights
        shares = weights[chosen] / weights[chosen].sum()
        return self("data.train", rows, chosen), shares * weights.sum()

    def suited(self, data: Dataset) -> Dataset:
        """`data` itself, unless only the transform gives its rows values that the model can take,
        as when it binarises grey levels. Then whatever needs fixed rows gets one draw of them."""
        if self._suits(data.train) or data.train.shape[1] != self._model.num_visible:
            return data
        splits = {"train": data.train}
        if len(data.valid) and (data.held is not None or not self._suits(data.valid)):
            splits["valid"] = data.valid
        drawn: dict[str, Any] = {
            name: self(f"data.{name}", rows, np.arange(len(rows)), stream)
            for stream, (name, rows) in enumerate(splits.items())
        }
        _log.info("The rows suit the model only once transformed, so one fixed draw is scored.")
        return dataclasses.replace(data, **drawn)

    def _suits(self, rows: Any) -> bool:
        with contextlib.suppress(InputError):
            values.visible_rows("rows", rows, self._model.columns)
            return True
        return not len(rows)

    def marks(self, rows: Any) -> list[float]:
        """Numbers that another transform would change. See `as_stored`."""
        made = self("data.train", rows, chosen := _spanning(len(rows), _CHUNK))
        change = np.nan_to_num(made - np.asarray(rows[chosen], np.float32))
        factors = np.random.RandomState(0).random_sample(made.shape)
        return [float((factors * x).sum()) for x in (change, np.abs(change), np.isnan(made))]


def _spanning(num_rows: int, count: int) -> np.ndarray:
    return np.linspace(0, num_rows - 1, count).astype(int)


def objective(
    function: Callable, start: Start, settings: Settings, rows: Any, size: int
) -> OwnObjective:
    """`function`, once it has been tried on a batch of `size` of the `rows`."""
    own = OwnObjective(function.fitted(start) if isinstance(function, NCE) else function)
    model, parameters = start.model, parameters_of(start.model)
    num_days = phases.num_days(settings, size)
    paired = model.columns.inputs or not settings.persistent
    rows, key = rows[_spanning(len(rows), num_days)], jax.random.key(0)
    day, dream = _states(model, rows, num_days if paired else settings.num_chains)

    jaxpr = jax.make_jaxpr(functools.partial(_loss, own, model))(parameters, day, dream, key).jaxpr
    used = {id(x) for x in (*jaxpr.outvars, *(x for step in jaxpr.eqns for x in step.invars))}
    *reads_parameters, _, reads_dream, _ = (id(x) in used for x in jaxpr.invars)
    if not any(reads_parameters):
        raise InputError(
            "The objective does not depend on the model that it is given, so nothing would be "
            "learned. Use its first argument, and not a model from outside the function."
        )
    if not (reads_dream or settings.pseudolikelihood_start):
        with contextlib.suppress(InputError):  # it may still ask for their shape
            jax.eval_shape(functools.partial(_loss, own, model), parameters, day, None, key)
            own, dream = dataclasses.replace(own, dreams=False), None

    with blaming("The objective's gradient", "It must work under jax.grad."):
        loss, gradient = _with_gradient(own, model, parameters, day, dream)
    for name, slope in by_name(gradient).items():
        if name not in start.fixed and not np.isfinite(slope).all():
            raise InputError(
                f"At the first parameters the objective is {float(loss):g}, and its gradient for "
                f"{name} is not finite. Look for a logarithm, a root or a norm that is taken at 0."
            )
    return own


def _states(model: Any, rows: np.ndarray, num_dreams: int) -> tuple[jax.Array, Any]:
    """A day and a dream, with noise for all that `rows` do not give."""
    noise = np.asarray(first_states(jax.random.key(0), model, len(rows) + num_dreams))
    rows = np.pad(np.float32(rows), ((0, 0), (0, model.num_hidden)), constant_values=np.nan)
    return jnp.asarray(np.where(np.isnan(rows), noise[: len(rows)], rows)), noise[len(rows) :]


def _loss(
    own: OwnObjective, model: Any, parameters: Any, day: Any, dream: Any, key: jax.Array
) -> jax.Array:
    nnx.update(model := nnx.clone(model), parameters)
    return own(model, Phase(day), None if dream is None else Phase(dream), key)


def _with_gradient(own: OwnObjective, model: Any, *arguments: Any) -> tuple[jax.Array, Any]:
    with jax.default_matmul_precision("highest"):
        both = jax.value_and_grad(functools.partial(_loss, own), 1)
        return jax.jit(both)(model, *arguments, jax.random.key(0))


def marks(own: OwnObjective, model: Any, rows: Any) -> list[float]:
    """Its loss and the size of its gradient, at parameters and states that are the same on every
    machine. Empty if it does not work there. See `as_stored`."""
    parameters = written.shaken(jax.tree.map(np.zeros_like, parameters_of(model)))
    nnx.update(model := nnx.clone(model), parameters)
    day, dream = _states(model, rows[_spanning(len(rows), _MARK_ROWS)], _MARK_ROWS)
    with contextlib.suppress(InputError):
        loss, gradient = _with_gradient(own, model, parameters, day, dream if own.dreams else None)
        if np.isfinite(found := [float(loss), float(optax.tree.norm(gradient))]).all():
            return found
    return []


def as_stored(found: list[float], stored: Any) -> list[float]:
    """The marks of a stored run, if those `found` differ from them only as rounding would.

    Source and traced code both change while a function stays the same, so its results are compared.
    """
    if not isinstance(stored, list) or len(stored) != len(found):
        return found
    least = 0.01 * _MARK_TOLERANCE * max([1, *map(abs, found)])
    return stored if np.allclose(found, stored, _MARK_TOLERANCE, least) else found


def settled(
    settings: Settings,
    given: Mapping[str, Any],
    own: OwnObjective | None,
    dream: Any,
    *,
    plain: bool,
) -> Settings:
    """Rebalancing, rollbacks and the choice of a model all serve the likelihood of the rows as they
    are. So they are not the default where the run has another aim. `plain` is with no transform."""
    changes: dict[str, Any] = {} if plain and own is None else {"catch_up": False}
    if has_own_aim(own):
        changes["keep"] = "last"
    changes = {name: x for name, x in changes.items() if name not in given}
    if own is not None and not own.dreams:
        changes["catch_up"] = False
        asked = given.keys() & set(needing("dreams")) - {"gap_tolerance"}
        if idle := sorted(asked) + ["dream"] * (dream is not None):
            _log.warning("The objective reads no dreams, so these do nothing: %s.", some(idle))
    return dataclasses.replace(settings, **changes)


def advise(history: Sequence[Record]) -> None:
    """The last model was kept, but an earlier one may be more likely."""
    scored = [x for x in history if "valid_log_likelihood" in x and not x["valid_collapsed"]]
    best = max(scored, key=lambda x: x["valid_lower"], default=None)
    if best and best["valid_lower"] > scored[-1]["valid_upper"] + _CLEAR:
        _log.warning(
            "Under your own objective the last model is kept, but that of step %d had a higher "
            'validation log-likelihood: %.2f, against %.2f. keep="best" chooses by that.',
            *(best["step"], best["valid_log_likelihood"], scored[-1]["valid_log_likelihood"]),
        )


def has_own_aim(own: OwnObjective | None) -> bool:
    """NCE only estimates the model that the likelihood does, and so may be judged by that."""
    return own is not None and not isinstance(own.function, NCE)
