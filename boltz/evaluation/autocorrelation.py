"""How many successive rows are worth one independent one, when nothing says where they came from.

Rows are averaged in blocks that double until neighbouring blocks are unrelated (Flyvbjerg and
Petersen 1989). With the blocks' length L, and the correlation ρ that is left between neighbours,

    τ = L · var(block means) / var(rows) · (1 + 2ρ).

Rows that show no correlation get exactly 1, so independent samples lose nothing to its noise.
"""

import numpy as np
from scipy import fft

from boltz.inference import diagnostics

_LEAST_BLOCKS = 8
_EVIDENT, _EVIDENT_AMONG_LAGS = 3.75, 5.25  # standard errors of a correlation
_MOST_SEARCHED = 2**15  # rows, for the number of chains
_MOST_POINTS = 512  # for the principal axes
_NUM_UNITS = 4


def slow_traces(states: np.ndarray) -> np.ndarray:
    """What may change slowly: the principal axes, their squares, and the stickiest units.

    [rows, units] -> [rows, traces].
    """
    mean, spread = states.mean(0, np.float64), states.var(0, np.float64)
    # The rows that the axes are fitted to stand out along them, so they must fall in no rhythm.
    some = np.random.default_rng(0).permutation(len(states))[:_MOST_POINTS]
    axes = diagnostics.leading_axes(states[some])
    along = states @ axes - mean @ axes
    products = np.einsum("ru,ru->u", states[1:], states[:-1]) / (len(states) - 1)
    sticky = np.argsort((mean**2 - products) / np.maximum(spread, 1e-9))[:_NUM_UNITS]
    return np.column_stack([along, along**2, states[:, sticky]])


def times(traces: np.ndarray) -> np.ndarray:
    """τ of each trace, of 1 or more: [rows, traces] -> [traces].

    The rows may be one chain, chains laid end to end, or chains that take turns.
    """
    traces = traces - traces.mean(0, np.float64)
    found = _blocked(traces)
    if (num_chains := _turns(traces[:_MOST_SEARCHED])) > 1:
        by_chain = np.argsort(np.arange(len(traces)) % num_chains, kind="stable")
        found = np.maximum(found, _blocked(traces[by_chain]))
    return found


def _blocked(traces: np.ndarray) -> np.ndarray:
    """One length of block serves every trace: a slow trace tells of a slow part in the others."""
    variance, blocks, levels, last = (
        np.maximum(traces.var(0), 1e-30),
        traces,
        list[np.ndarray](),
        -1,
    )
    while len(blocks) >= _LEAST_BLOCKS:
        centred = blocks - blocks.mean(0)
        products = centred[1:] * centred[:-1]
        if (products.sum(0) > _EVIDENT * np.sqrt(np.square(products).sum(0))).any():
            last = len(levels)
        spread = np.square(centred).sum(0) + 2 * np.maximum(products.sum(0), 0)
        # A variance of few blocks is rough, so one standard error of it is added.
        margin = 1 + np.sqrt(6 / len(blocks))
        levels.append(margin * 2 ** len(levels) * spread / (len(blocks) - 1) / variance)
        blocks = (blocks[:-1:2] + blocks[1::2]) / 2
    if last < 0:
        return np.ones(traces.shape[1])
    return np.clip(np.max(levels[last : last + 3], 0), 1, len(traces))


def _turns(traces: np.ndarray) -> int:
    """The number of chains that take turns: the lag at which rows are most alike, if any is."""
    count, lags = len(traces), np.arange(1, len(traces) // 2 + 1)

    def lagged(x: np.ndarray) -> np.ndarray:
        return fft.irfft(np.square(np.abs(fft.rfft(x, 2 * count, axis=0))), axis=0)[lags]

    scaled = (traces - traces.mean(0)) / np.maximum(traces.std(0), 1e-15)
    evidence = (lagged(scaled) / np.sqrt(np.maximum(lagged(scaled**2), 1))).max(1)
    if evidence.max() < _EVIDENT_AMONG_LAGS:
        return 1
    # Chains that are stuck are as alike at each multiple of their number.
    return int(lags[(evidence > 0.9 * evidence.max()).argmax()])
