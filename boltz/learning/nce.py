"""Noise-contrastive estimation (Gutmann and Hyvärinen 2010), which needs neither chains nor Z."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, independent
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.protocols import check_model
from boltz.kernels import sharding, sweeps
from boltz.learning.phases import Ancestral
from boltz.learning.start import Start

_HALVINGS = 32  # of the interval that holds the offset
_MARGIN = 20.0  # nats, by which that interval reaches beyond the log-ratios


class _Columns(NamedTuple):
    """Noise whose columns are independent."""

    coding: Coding
    fields: np.ndarray  # [visible units]
    precision: np.ndarray

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        fields = jnp.broadcast_to(self.fields, (count, len(self.fields)))
        space = self.coding.columns.space.visible
        return self.coding.decode(sweeps.independent(space, key, fields, self.precision))

    def log_q(self, rows: jax.Array) -> jax.Array:
        x, real = self.coding.encode(rows), self.coding.columns.space.visible.real
        # A real unit is taken about its mean, or far from zero its two terms would cancel.
        normal = -self.precision * (x - self.fields / self.precision) ** 2 / 2
        return jnp.where(real, normal, self.fields * x).sum(-1)


class _Directed(NamedTuple):
    model: Any

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return Ancestral().init(key, self.model, count).states

    def log_q(self, rows: jax.Array) -> jax.Array:
        return lax.stop_gradient(_log_p(self.model, rows))


@dataclasses.dataclass(frozen=True, eq=False)
class NCE:
    """An objective: logistic regression tells the day from noise, by the log-odds

        s(x) = G(x) − log q(x) − c,    with the loss  E_day[softplus(−s)] + ν E_q[softplus(s)].

    At the optimum c = log Z + log ν. It is not learned: each batch takes the c with the least loss,
    whose bias falls as one over the batch size. If the data come from a model of the family, the
    loss is least there. The nearer q is to the data, the better: where the two are easily told
    apart, the loss falls to nearly zero and little is learned.

    Give it to `fit` as `objective`; "nce" is `NCE()`. With its noise given, it can also be a term
    of your own objective, as `nce(model, day, key=key)`. Hidden units must be independent given
    the visible ones, as in an RBM, and a model with inputs is refused.

    Attributes:
        noise: q, a directed model of the same columns. By default the model's `base` if it has
            one, and else independent columns that are fitted to the training rows.
        ratio: ν, the rows of noise for each row of data.
    """

    noise: Any = dataclasses.field(default=None, repr=False)
    ratio: int = dataclasses.field(default=4, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ratio", checks.whole("ratio", self.ratio, 1))
        if self.noise is None or isinstance(self.noise, _Columns):
            return
        if not getattr(self.noise, "normalised", False) or isinstance(self.noise, type):
            raise InputError(
                f"noise is a {type(self.noise).__name__}, but must be a directed model, whose "
                "log-probability is known. Fit a MADE, or leave it out."
            )
        check_model(self.noise)
        object.__setattr__(self, "noise", bare(self.noise))

    def __call__(
        self, model: Any, day: jax.Array, dream: Any = None, *, weights: Any = None, key: jax.Array
    ) -> jax.Array:
        """The loss for `day`: [batch, units]. `weights` have a mean of one. No dream is read."""
        q, rows = self._noise_for(model), jnp.asarray(day)[:, : model.columns.num_visible]
        noise = sharding.spread(q.draw(key, self.ratio * len(rows)), sharding.mesh_under(rows))
        real, fake = (_log_p(model, x) - q.log_q(x) for x in (rows, noise))
        weights = 1.0 if weights is None else weights

        def loss(c: jax.Array) -> jax.Array:
            missed = weights * jax.nn.softplus(c - real)
            return missed.mean() + self.ratio * jax.nn.softplus(fake - c).mean()

        return loss(_least(loss, jnp.concatenate([real, fake])))

    def fitted(self, start: Start) -> Self:
        """With the noise that it lacks."""
        if self.noise is not None or getattr(start.model, "base", None) is not None:
            return self
        assert start.independent is not None
        noise = _Columns(start.model.coding(), *start.independent[:2])
        return dataclasses.replace(self, noise=noise)

    def _noise_for(self, model: Any) -> _Columns | _Directed:
        if model.columns.inputs:
            raise InputError(
                "NCE finds one log Z, but a model with inputs has one for each row. Use the "
                "likelihood or the pseudolikelihood."
            )
        noise = getattr(model, "base", None) if self.noise is None else self.noise
        if noise is None:
            raise InputError(
                "NCE has no noise. Only as the objective of fit itself does it find one from the "
                "data, so give it a directed model: boltz.NCE(noise)."
            )
        if isinstance(noise, _Columns):
            return noise
        ours, theirs = model.columns, noise.columns
        for name in ("num_visible", "units", "groups", "inputs"):
            if getattr(ours, name) != getattr(theirs, name):
                raise InputError(
                    f"The noise has {name}={getattr(theirs, name)}, but the model has "
                    f"{getattr(ours, name)}. Build both with the same columns."
                )
        return _Directed(noise)


def _log_p(model: Any, rows: jax.Array) -> jax.Array:
    """Of visible rows, up to a constant, and with a column in bins counting by its bin alone."""
    columns, coding = model.columns, model.coding()
    if not columns.num_hidden:
        within = coding.log_within(rows).sum(-1) if hasattr(model, "log_prob") else 0
        return model.goodness(rows) - within
    if (fields := model.structure().hidden_fields(coding.encode(rows))) is None:
        raise InputError(
            f"NCE must sum out the hidden units, but those of this {type(model).__name__} are not "
            "independent given the visible ones. Use an RBM, no hidden units, or the likelihood."
        )
    on = jnp.ones_like(fields)  # p(v) = p(v, h) / p(h | v), for any h
    given = independent.log_chances(columns.space.hidden, fields, on).sum(-1)
    return model.goodness(jnp.concatenate([rows, on], 1)) - given


def _least(loss: Any, ratios: jax.Array) -> jax.Array:
    """Where the convex `loss` is least, by bisection. Its slope there is zero, so the gradient for
    the model need not follow that point."""

    def halve(_: int, ends: tuple) -> tuple:
        middle = (ends[0] + ends[1]) / 2
        rising = lax.stop_gradient(jax.grad(loss)(middle)) > 0
        return jnp.where(rising, ends[0], middle), jnp.where(rising, middle, ends[1])

    ratios = lax.stop_gradient(ratios)
    return lax.fori_loop(0, _HALVINGS, halve, (ratios.min() - _MARGIN, ratios.max() + _MARGIN))[0]
