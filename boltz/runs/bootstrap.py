"""The settings `bootstrap`, `resample` and `block_rows`, settled for the data of a run."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.weights import shares_of
from boltz.data import clusters
from boltz.data.dataset import Dataset
from boltz.learning.batches import Batches
from boltz.learning.bootstrap import Resampling, autocorrelation_time, block_length
from boltz.learning.phases import sampler_for, states_per_chain
from boltz.learning.settings import Settings

_BY_SPLIT = {"contiguous": "block", "cluster": "cluster", "group": "cluster"}
_FEW = 20  # independent parts, below which the spread among resamples is clearly too small
_ALIKE, _LEAST_ROWS = 2.0, 200  # the autocorrelation time that chance does not give so many rows
_COPIES = 8  # of a replica: present, averaged and kept, the optimiser's, and those being saved
_ROW_BYTES = 12  # a replica's share of each row, and its place in the epoch

_log = logging.getLogger("boltz")


def settled(settings: Settings, data: Dataset) -> Settings:
    """With the way of resampling stated, so that a run keeps it."""
    resample, length, count = settings.resample, settings.block_rows, len(data.train)
    if settings.bootstrap is None:
        if resample not in (None, "none") or length:
            raise InputError(
                f"{'resample' if resample else 'block_rows'} has no effect without bootstrap. "
                "Set that to the number of replicas, such as 20."
            )
        return settings
    if resample != "none":
        _check_sample(data)
    elif settings.lbfgs:
        raise InputError(
            'With resample="none" the replicas differ only by their seeds, and L-BFGS would fit '
            "them all alike. Leave resample unset."
        )
    if length and resample not in (None, "block"):
        raise InputError(f'block_rows is for resample="block", but resample is "{resample}".')
    if resample is None:
        # Sequences have relatives however they were split, and if they were not.
        usual = "cluster" if data.schema.alphabet else "row"
        resample = "block" if length else _BY_SPLIT.get(data.split_by or "", usual)
        # What is one cluster was not split by cluster either.
        if resample == "cluster" and not np.ptp(_relatives(data)):
            resample = "row"
    if resample == "block" and length is None:
        length = block_length(count, autocorrelation_time(data.train))
    if length and 2 * length > count:
        raise InputError(
            f"block_rows is {length:,}, but there are only {count:,} training rows. Use at most "
            "half of that, and better a twentieth."
        )
    return dataclasses.replace(settings, resample=resample, block_rows=length)


def _check_sample(data: Dataset) -> None:
    if data.enumerated:
        raise InputError(
            f"bootstrap needs a sample, but the rows of {data.name} list a whole distribution. "
            "Give the rows that were observed, or how often each was seen as counts."
        )
    if len(data.train) < 2:
        raise InputError("bootstrap needs rows to choose among, but there is one training row.")


def check_memory(model: Any, settings: Settings, data: Dataset, dream: Any) -> None:
    if settings.bootstrap is None:
        return
    count = sum(array.size for array in jax.tree.leaves(model))
    chains = settings.num_chains * states_per_chain(sampler_for(settings, dream))
    states = chains * model.columns.space.size
    each = 4 * _COPIES * count + 8 * states + 4 * settings.batch_size * model.columns.num_visible
    what = f"{settings.bootstrap:,} replicas of {count:,} parameters"
    remedy = "Lower bootstrap, or use a smaller model."
    checks.memory(f"{what},", (settings.bootstrap + 1) * each, remedy)
    checks.memory(
        f"{what}, on {len(data.train):,} rows,",
        (settings.bootstrap + 1) * (each + _ROW_BYTES * len(data.train)),
        remedy,
        on="host",
    )


def streams(settings: Settings, data: Dataset, batches: Batches, seed: int) -> list[Batches]:
    """Each replica's batches. The log says what is drawn, and what may be amiss."""
    if settings.bootstrap is None:
        return []
    count, given = len(data.train), data.weights.get("train")
    if settings.resample == "none":
        _log.info("Fitting %d replicas beside the model, with other seeds.", settings.bootstrap)
        seeds = np.random.SeedSequence([seed, 3]).generate_state(settings.bootstrap).tolist()
        return [batches.reweighted(given, x) for x in seeds]
    found = Resampling(count, given, settings.block_rows, counted=data.counted)
    if settings.resample == "cluster":
        labels = _clusters(data)
        found = found._replace(clusters=labels)
        worth = 1 / np.square(shares_of(np.bincount(labels, given))).sum()
        parts = f"{labels.max() + 1:,} clusters"
    elif settings.block_rows:
        worth, parts = count / settings.block_rows, f"blocks of {settings.block_rows:,} rows"
    else:
        worth = given.sum() if given is not None and data.counted else count
        parts = f"{int(worth):,} rows"
        if worth == count >= _LEAST_ROWS and (time := autocorrelation_time(data.train)) > _ALIKE:
            _log.warning(
                "Neighbouring rows are alike: about %.0f are worth one independent row. Unless "
                'they were merely sorted, intervals by row are too narrow. Use resample="block".',
                time,
            )
    _log.info(
        "Fitting %d bootstrap replicas beside the model, each on a resample of %s.%s",
        *(settings.bootstrap, parts),
        " They share its minutes, so it makes fewer steps." if settings.minutes else "",
    )
    if worth < _FEW:
        _log.warning(
            "The data are worth only about %.0f independent %ss, so the intervals will be rough, "
            "and too narrow.",
            *(worth, settings.resample),
        )
    return found.streams(batches, settings.bootstrap, seed)


def _relatives(data: Dataset) -> np.ndarray:
    return clusters.clusters(np.asarray(data.train)) if data.clusters is None else data.clusters


def _clusters(data: Dataset) -> np.ndarray:
    if not np.ptp(found := _relatives(data)):
        raise InputError(
            f'resample is "cluster", but the training rows of {data.name} are all of one cluster. '
            "Name their groups with --split=group:COLUMN, ask for closer relatives with "
            '--split=cluster:0.95, or use resample="row".'
        )
    return np.unique(found, return_inverse=True)[1]
