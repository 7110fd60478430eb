"""Two-sample tests of a population of bits: how many are on together, and their triplets.

Pairs fix neither, so they are where pairwise models of neurons fail (Tkačik et al. 2014). Their
time is linear in the rows, so they use far more than the tests that compare every two.
"""

import dataclasses
import math

import numpy as np
from scipy import special

from boltz.evaluation.two_sample import Comparison

_LEVELS = np.array([1, 2, 4, 8, 16, 32, 48, 56, 60, 62, 63]) / 64  # at which counts are compared
_CHUNK = 2**20  # entries at a time


def activity(samples: np.ndarray, real: np.ndarray) -> tuple[Comparison, int]:
    """The share of rows with at most k bits on, and that k: the one at which the two differ most.

    Both are [rows, bits], with NaN for unknown, which counts as off. The excess is lowered by
    Bonferroni's rule, so that the choice of k does not pass for a finding.
    """
    ours, theirs = ((x == 1).sum(1) for x in (samples, real))
    cuts = np.unique(np.quantile(np.r_[ours, theirs], _LEVELS, method="lower")).tolist()
    found = {k: _difference(1.0 * (ours <= k), 1.0 * (theirs <= k)) for k in cuts}
    k = max(found, key=lambda k: abs(found[k].excess))
    log_tail = special.log_ndtr(-abs(found[k].excess)) + math.log(len(cuts))
    excess = math.copysign(min(special.ndtri_exp(min(log_tail, -math.log(2))), 0), found[k].excess)
    return dataclasses.replace(found[k], excess=excess), k


def triplets(samples: np.ndarray, real: np.ndarray) -> Comparison:
    """The mean of ⟨δᵢδⱼδₖ⟩ over all i < j < k, where δ is a bit less its mean in its own set.

    The excess takes δ from the mean of both sets. A short set's own mean is far enough off to give
    its rows another spread, which would pass for a finding.
    """
    pooled = np.split(_triplet_terms(np.r_[samples, real]), [len(samples)])
    own = _difference(_triplet_terms(samples), _triplet_terms(real))
    return dataclasses.replace(own, excess=_difference(*pooled).excess)


def _triplet_terms(bits: np.ndarray) -> np.ndarray:
    """A number for each row, whose mean is the statistic, and whose spread gives its error.

    Newton's identities give the sum over triplets from the sums of δ, δ² and δ³. The second part of
    a term is the row's effect through the means, by the delta method, and averages to zero.
    """
    count, width = bits.shape
    means = np.nansum(bits, 0, np.float64) / np.maximum(np.isfinite(bits).sum(0), 1)
    parts = np.array_split(bits, -(-bits.size // _CHUNK))
    sums, slopes = [], np.zeros(width)
    for part in parts:
        deltas = np.nan_to_num(part - means)
        first, second, third = ((deltas**n).sum(1) for n in (1, 2, 3))
        sums.append((first**3 - 3 * first * second + 2 * third) / 6)
        slopes += (first**2 - second).sum() / 2 - first @ deltas + np.square(deltas).sum(0)
    shifts = np.concatenate([np.nan_to_num(x - means) @ slopes for x in parts]) / count
    unbiased = count**2 / ((count - 1) * (count - 2))
    return unbiased * (np.concatenate(sums) - shifts) / math.comb(width, 3)


def _difference(ours: np.ndarray, theirs: np.ndarray) -> Comparison:
    """Of the means of two lists, of any lengths.

    Rare bursts skew these lists, and a short one may hold none, and so understate its own error.
    The excess therefore takes its spread and skewness from both together, as if they were alike,
    and is made normal by Wilson and Hilferty's (1931) cube root.
    """
    pooled = np.r_[ours, theirs]
    pooled -= pooled.mean()
    m, n, excess = len(ours), len(theirs), 0.0
    if (error := math.sqrt(np.mean(pooled**2) * (1 / m + 1 / n))) > 0:
        score = (ours.mean() - theirs.mean()) / error
        skew = np.mean(pooled**3) * (1 / m**2 - 1 / n**2) / error**3
        root = np.cbrt(max(1 + skew * score / 2, 0))
        excess = float(3 * score / (root**2 + root + 1) + skew / 6)
    own, real = ((float(x.mean()), float(x.std(ddof=1)) / len(x) ** 0.5) for x in (ours, theirs))
    return Comparison(*own, *real, excess)
