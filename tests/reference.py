"""Brute force in NumPy, sharing no code with boltz."""

import itertools
import re

import jax
import numpy as np
from scipy import special, stats

import boltz

THRESHOLD = 1e-6


def kinds(model):
    visible = model.units if isinstance(model.units, tuple) else [model.units] * model.num_visible
    return [*visible, *[model.hidden_units] * model.num_hidden]


def values_of(kind):
    """Empty for a Gaussian column."""
    return {"binary": (0, 1), "spin": (-1, 1)}.get(kind, range(getattr(kind, "num_states", 0)))


def expanded(model, states):
    """With each category one-hot."""
    return np.hstack(
        [
            column[:, None] == np.arange(kind.num_states)
            if isinstance(kind, boltz.Categorical)
            else column[:, None]
            for kind, column in zip(kinds(model), states.T, strict=False)
        ]
    ).astype(float)


def dense(model):
    """(W, b) over all the units, in float64."""
    arrays = model.to_arrays()
    if "filters" in arrays:
        return _convolutional(**arrays)
    arrays = _protein(model.structure(), **arrays) if "likeness" in arrays else arrays
    if "visible_bias" in arrays:
        arrays = {
            "weights": [arrays["weights"]],
            "biases": [arrays["visible_bias"], arrays["hidden_bias"]],
        }
    b = (np.concatenate(arrays["biases"]) if "biases" in arrays else arrays["bias"]).ravel()
    w = np.zeros((len(b), len(b)))
    if "biases" in arrays:
        ends = np.cumsum([0, *map(len, arrays["biases"])])
        for k, matrix in enumerate(arrays["weights"]):
            w[ends[k] : ends[k + 1], ends[k + 1] : ends[k + 2]] = matrix
    elif "edges" in arrays and arrays["weights"].ndim == 3:
        w.reshape(arrays["bias"].shape * 2)[arrays["edges"][:, 0], :, arrays["edges"][:, 1]] = (
            arrays["weights"]
        )
    elif "edges" in arrays:
        w[tuple(arrays["edges"].T)] = arrays["weights"]
    else:
        w += np.triu(arrays["weights"].reshape(w.shape))
    return w + w.T, b.astype(float)


def _protein(structure, weights, bias, hidden_bias, log_gain, likeness, frequencies, **_):
    """As an RBM. Its arrays are the formula's, as the model rounds them to float32."""
    w = np.einsum("i,ab,ibh->iah", np.exp(log_gain), likeness, weights, dtype=float)
    a = np.exp(log_gain)[:, None] * (bias @ likeness.T) + np.log(frequencies.mean(0)) - w.sum(2) / 2
    c = hidden_bias - np.einsum("ia,iah->h", frequencies, w)
    weights, biases = map(np.asarray, structure.arrays)
    np.testing.assert_allclose(weights, w.reshape(a.size, -1), atol=1e-6)
    np.testing.assert_allclose(biases, np.append(a, c), atol=1e-6)
    return {"weights": weights, "visible_bias": biases[: a.size], "hidden_bias": biases[a.size :]}


def _convolutional(filters, wide, near, near_here, bias, filter_bias, units):
    (_, height, width), half = near_here.shape, int(filters.shape[1] ** 0.5) // 2
    pixels = {x: i for i, x in enumerate(np.ndindex(height, width))}
    places, w = list(np.ndindex(-(-height // half), -(-width // half))), np.zeros((len(bias),) * 2)
    b, near = bias.copy(), near.astype(float)  # a bias is the float32 sum of its two parts
    radius = int((len(near) // 2) ** 0.5)
    for unit, (k, (row, column)) in enumerate(
        itertools.product(range(len(filters)), places), len(pixels)
    ):
        b[unit] += filter_bias[k]
        for weight, (p, q, i, j) in zip(filters[k], np.ndindex(2, 2, half, half), strict=True):
            pixel = (row + p) * half + i - half // 2, (column + q) * half + j - half // 2
            if pixel in pixels:
                w[pixels[pixel], unit] = weight
    w[: len(pixels), -len(wide) :] = wide.T
    span = range(-radius, radius + 1)
    for k, (down, right) in enumerate(x for x in itertools.product(span, span) if x > (0, 0)):
        for (i, j), pixel in pixels.items():
            if (i + down, j + right) in pixels:
                w[pixel, pixels[i + down, j + right]] = near[k] + near_here[k, i, j]
    return w + w.T, b.astype(float)


def maxent_goodness(arrays, x):
    total = x @ arrays["bias"]
    if "weights" in arrays:
        total = total + (x @ arrays["weights"] * x).sum(1) / 2
    if "triplets" in arrays:
        total = total + x[:, np.array(arrays["triplets"])].prod(-1) @ arrays["triplet_weights"]
    return total + (arrays["potential"][(x > 0).sum(1)] if "potential" in arrays else 0)


def goodness(model, states):
    if isinstance(model, boltz.MaxEnt):
        return maxent_goodness(model.to_arrays(), np.asarray(states, float))
    if isinstance(model, boltz.ProductOfExperts):  # which test_experts holds to its definition
        return np.asarray(model.goodness(states), float)
    if isinstance(model, boltz.Undirected):
        visible, hidden = np.split(np.asarray(states, np.float32), [model.num_visible], 1)
        x = expanded(model, visible).astype(np.float32)
        if not isinstance(model.units, tuple):
            x = x.reshape(len(x), *model.shape, -1)
            x = x if isinstance(model.units, boltz.Categorical) else x[..., 0]
        with jax.default_matmul_precision("highest"):
            found = np.asarray(model.net(x, hidden) if model.num_hidden else model.net(x), float)
        return found if model.base is None else found + np.asarray(model.base.log_prob(visible))
    states, real = np.array(states, float), [kind == boltz.Gaussian() for kind in kinds(model)]
    if any(real):
        arrays = model.to_arrays()
        states[:, real] -= arrays["centre"]
        states[:, real] /= np.exp(arrays["log_scale"].astype(float))
    (w, b), x = dense(model), expanded(model, states)
    return (x @ w * x).sum(1) / 2 + x @ b - (states[:, real] ** 2).sum(1) / 2


def matching(states, row):
    """Which states agree with `row`, which may be short and have NaN for unknown."""
    row = np.asarray(row, float)
    return ((states[:, : len(row)] == row) | np.isnan(row)).all(1)


class Exact:
    """p ∝ exp(G / temperature), where `given` is NaN or has ended.

    `states` lists the discrete states, with each free Gaussian column at its conditional mean.
    """

    def __init__(self, model, given=(), temperature=1):
        options = [values_of(kind) for kind in kinds(model)]
        given = np.append(given, [np.nan] * (len(options) - len(given)))
        self.real = np.isnan(given) & [not len(values) for values in options]
        options = [(x or [0]) if np.isnan(g) else [g] for x, g in zip(options, given, strict=True)]
        states = np.array(list(itertools.product(*options)), float)
        for group in model.groups:
            states = states[states[:, list(group)].sum(1) == 1]

        def g(shift=0):
            return goodness(model, states + shift) / temperature

        # G is quadratic in the Gaussian columns, so differences give its derivatives exactly.
        steps, log_volume = np.eye(len(options))[self.real], 0
        self.root = np.zeros((len(steps), len(steps)))  # of the conditional covariance
        if len(steps):
            curve = [[(g(a) + g(b) - g(a + b) - g())[0] for a in steps] for b in steps]
            self.root = np.linalg.cholesky(np.linalg.inv(curve))
            slope = np.stack([(g(a) - g(-a)) / 2 for a in steps], 1)
            states[:, self.real] = slope @ np.linalg.inv(curve)
            log_volume = np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum()
        self.states, self.p = states, special.softmax(g())
        self.log_z = special.logsumexp(g()) + log_volume

    def draw(self, count, seed=0):
        rng = np.random.default_rng(seed)
        states = self.states[rng.choice(len(self.p), count, p=self.p)]
        states[:, self.real] += rng.normal(size=(count, len(self.root))) @ self.root.T
        return states.astype(np.float32).astype(float)

    def quadrature(self):
        """States and weights that average any quadratic function of the Gaussian columns."""
        shifts = np.zeros((max(1, 2 * len(self.root)), self.states.shape[1]))
        if len(self.root):
            shifts[:, self.real] = np.sqrt(len(self.root)) * np.vstack([self.root.T, -self.root.T])
        states = (self.states[:, None] + shifts).reshape(-1, shifts.shape[1])
        return states, np.repeat(self.p / len(shifts), len(shifts))

    def p_value(self, samples):
        """A chi-square test of independent whole states, or of discrete visible rows."""
        samples = np.asarray(samples, float)
        discrete = np.flatnonzero(~self.real[: samples.shape[1]])
        both = np.vstack([self.states[:, discrete], samples[:, discrete]]).astype(np.float32)
        codes = np.unique(_numbered(both), return_inverse=True)[1]
        known, codes = np.split(codes, [len(self.p)])
        expected = np.bincount(known, self.p, max(known.max(), codes.max()) + 1)
        if not expected[codes].all():
            return 0.0
        if not self.real.any():
            return _chi_square(codes, expected)
        # Whitened, each Gaussian residual is standard normal, whatever the discrete state is.
        residuals = (samples - self.states[np.argsort(known)[codes]])[:, self.real]
        bins = np.floor(6 * special.ndtr(np.linalg.solve(self.root, residuals.T))).clip(0, 5)
        tests = [_chi_square(6 * codes + x.astype(int), np.repeat(expected / 6, 6)) for x in bins]
        joint = ((bins // 2).T @ 3 ** np.arange(len(bins))).astype(int)
        return min(*tests, _chi_square(joint, np.full(3 ** len(bins), 3.0 ** -len(bins))))


def _numbered(rows):
    numbers = np.zeros(len(rows), int)
    for column in rows.T:
        values, digits = np.unique(column, return_inverse=True)
        numbers = numbers * len(values) + digits
    return numbers


def _chi_square(codes, expected):
    counts, wanted = np.bincount(codes, minlength=len(expected)), expected * len(codes)
    common, rare = wanted >= 10, (wanted > 0) & (wanted < 10)
    counts = np.append(counts[common], counts[rare].sum())
    wanted = np.append(wanted[common], wanted[rare].sum())
    cells = wanted > 0
    return stats.chi2.sf(((counts - wanted)[cells] ** 2 / wanted[cells]).sum(), cells.sum() - 1)


class Grid:
    """Quadrature for a network of two Gaussian columns, which come last, given what is not NaN.

    Its base is a standard normal distribution of each standardised column, or else a `density`.
    """

    def __init__(self, model, given=(), density=None, reach=9, points=241):
        arrays, options = model.to_arrays(), [values_of(kind) for kind in kinds(model)]
        self.real = [not len(x) for x in options]
        given = np.append(given, [np.nan] * (len(options) - len(given)))
        centre, scale = arrays["centre"].astype(float), np.exp(arrays["log_scale"].astype(float))
        axes = iter(centre[:, None] + scale[:, None] * np.linspace(-reach, reach, points))
        options = [x or next(axes) for x in options]
        free = np.isnan(given)[self.real]
        options = [x if np.isnan(g) else [g] for x, g in zip(options, given, strict=True)]
        self.states = np.stack(np.meshgrid(*options, indexing="ij"), -1).reshape(-1, len(options))
        self.width = 2 * reach / (points - 1) * scale * free
        units = self.states.copy()
        z = units[:, self.real] = (units[:, self.real] - centre) / scale
        visible, hidden = np.split(units.astype(np.float32), [model.num_visible], 1)
        x = expanded(model, visible).astype(np.float32)
        logs = np.asarray(model.net(x, hidden) if model.num_hidden else model.net(x), float)
        if density is None:
            logs += (stats.norm.logpdf(z) - np.log(scale)).sum(1)
        else:
            logs += density(self.states[:, : model.num_visible])
        self.p = special.softmax(logs)
        self.log_z = special.logsumexp(logs) + np.log(self.width[free]).sum()

    def draw(self, count, seed=0):
        rng = np.random.default_rng(seed)
        states = self.states[rng.choice(len(self.p), count, p=self.p)]
        states[:, self.real] += self.width * (rng.random((count, 2)) - 0.5)
        return states

    def p_value(self, samples):
        """Over the discrete states, and a 5 × 5 table of the quantiles of the real columns."""

        def cells(states):
            parts = [x for x, real in zip(states.T, self.real, strict=False) if not real]
            for column, width in zip(np.flatnonzero(self.real), self.width, strict=True):
                values, which = np.unique(self.states[:, column], return_inverse=True)
                cuts = values[
                    np.searchsorted(np.bincount(which, self.p).cumsum(), [0.1, 0.3, 0.7, 0.9])
                ]
                parts.append(np.searchsorted(cuts + width / 2, states[:, column]) * (width > 0))
            return np.column_stack(parts)

        both = np.vstack([cells(self.states[:, : samples.shape[1]]), cells(np.asarray(samples))])
        known, codes = np.split(np.unique(_numbered(both), return_inverse=True)[1], [len(self.p)])
        return _chi_square(codes, np.bincount(known, self.p, max(known.max(), codes.max()) + 1))


def all_states(model):
    return Exact(model).states


def log_z(model):
    return Exact(model).log_z


def log_likelihoods(model, rows):
    """A group that is at all known is one-hot with the probability 1 − 10⁻⁶."""
    rows = np.asarray(rows, float)
    seen = sum(~np.isnan(rows[:, list(group)]).all(1) for group in model.groups)
    return [Exact(model, row).log_z for row in rows] - log_z(model) + seen * np.log1p(-1e-6)


def exact_rows(model, count, seed=0):
    return Exact(model).draw(count, seed)[:, : model.num_visible]


def with_gaps(rows, share=0.3):
    return np.where(np.random.default_rng(0).random(rows.shape) < share, np.nan, rows)


def same_parameters(first, second):
    (a, shape), (b, other) = (jax.tree.flatten(model.to_arrays()) for model in (first, second))
    return shape == other and all(map(np.array_equal, a, b))


def is_unrounded(product):
    """Whether a lowered `dot_general` keeps every bit of its factors, and sums in float32."""
    in_bfloat16 = re.search(r"xbf16>, tensor<\w+xbf16>\) -> tensor<\w+xf32>", product)
    return "precision = [HIGHEST, HIGHEST]" in product or bool(in_bfloat16)
