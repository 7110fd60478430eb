"""How like real rows some samples are, beside how like them other real rows are."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from boltz.core import checks, labels, lazy, values
from boltz.core.columns import Columns, Units
from boltz.core.errors import InputError
from boltz.core.units import OFF, Categorical, Gaussian, Levels, Unit
from boltz.core.weights import of_rows
from boltz.evaluation import population, two_sample
from boltz.evaluation.two_sample import Comparison, Embedding
from boltz.inference.chains import generator

LEAST_ROWS = 16  # in each of the three sets
MEASURES = {
    "first_moments": "Error in first moments",
    "second_moments": "Error in second moments",
    "third_moments": "Error in third moments",
    "activity": "Share with {num_on} or fewer units on",
    "triplets": "Mean triplet correlation",
    "classifier": "Accuracy of a classifier",
    "kernel": "Squared kernel distance",
    "nearest_held_out": "To the nearest held-out row",
    "nearest_train": "To the nearest training row",
    "copies": "Share that copy a training row",
}

_SIGNIFICANT = 3  # standard errors
_MOST_ENTRIES = 2**23  # in each set, once categories are one-hot
_MOST_ROWS = 2**17
_MOST_COMPARING = 10**10  # products between two sets, unless `max_samples` is given
_MOST_PRODUCTS = 2e11  # in the search of the training rows
_PAIR_COST = 64  # what a pair of rows costs in either besides, in products
_MOST_COUNTED = 10**9 - 1  # NumPy's limit for drawing without replacement


@dataclasses.dataclass(frozen=True)
class SampleQuality:
    """What `sample_quality` returns. It prints as a table.

    Each measure is a `Comparison` of the samples with real rows, or None if it could not be taken.
    In the squared distance d², a two-valued column counts as 0 or 1, so that for bits d² is
    Hamming's. A category is one-hot, and a real column is scaled to a standard deviation of 1/2.

    Attributes:
        first_moments: The root mean square error in the means.
        second_moments: The same over every pair's product, about the real mean.
        third_moments: The same over every triple's.
        activity: The share in which at most `num_on` two-valued columns are on.
        num_on: That count, of up to 11 quantiles, at which samples and real rows differ most. The
            excess is lowered to allow for the choice.
        triplets: The connected correlation of three such columns, averaged over all triplets.
            Opposite signs cancel here, but not in `third_moments`. Very different means can raise
            its excess, and so can rare bursts in a few dozen samples.
        classifier: How often a network with 64 hidden units tells them from real rows that it has
            not seen (Lopez-Paz and Oquab 2017). Chance is 1/2. The best classifier would do better.
        kernel: The squared maximum mean discrepancy from real rows (Gretton et al. 2012), which is
            unbiased and so can be negative. The kernel is the mean of exp(−n d² / D) for n = 1, 4
            and 16, where D is the mean d² between real rows.
        nearest_held_out: The mean d² to the nearest reference row. Odd samples raise it, and overly
            typical ones lower it.
        nearest_train: The same to the nearest training row. Memorising lowers this one alone.
        copies: The share that equal their nearest training row wherever both are known. On narrow
            tables, or with many gaps, many real rows do too.
        num_samples: How many samples were used, and as many real rows in their place.
        population: How many samples and real rows `activity` and `triplets` used.
        num_train: How many training rows were searched. A copy of any other is missed.
        detail: What was left out, and why.
    """

    first_moments: Comparison | None = None
    second_moments: Comparison | None = None
    third_moments: Comparison | None = None
    classifier: Comparison | None = None
    kernel: Comparison | None = None
    nearest_held_out: Comparison | None = None
    nearest_train: Comparison | None = None
    copies: Comparison | None = None
    num_samples: int = 0
    num_train: int = 0
    detail: str = ""
    activity: Comparison | None = None
    triplets: Comparison | None = None
    num_on: int | None = None
    population: tuple[int, int] = (0, 0)

    @property
    def misfits(self) -> list[str]:
        """The names of the measures whose excess is beyond ±3."""
        found = {name: getattr(self, name) for name in MEASURES}
        return [name for name, x in found.items() if x and abs(x.excess) > _SIGNIFICANT]

    def __str__(self) -> str:
        tables: dict[tuple[int, int], list[str]] = {}
        for name, title in MEASURES.items():
            if (x := getattr(self, name)) is None:
                continue
            whole = name in ("activity", "triplets")
            m, n = self.population if whole else (self.num_samples,) * 2
            head = f"{'':32}{f'{m} samples':24}{f'{n} real rows':24}Excess"
            tables.setdefault((m, n), [head]).append(
                f"{title.format(num_on=self.num_on):32}{f'{x.value:.4g} ± {x.error:.2g}':24}"
                f"{f'{x.real:.4g} ± {x.real_error:.2g}':24}{x.excess:+6.1f}"
            )
        names = ", ".join(self.misfits) or "nothing"
        verdict = [f"Beyond {_SIGNIFICANT} standard errors: {names}."] * bool(tables)
        return "\n".join([*map("\n".join, tables.values()), *verdict, self.detail]).rstrip()

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return dataclasses.asdict(self) | {"misfits": self.misfits}


def sample_quality(
    samples: Any,
    rows: Any,
    key: jax.Array,
    *,
    train: Any = None,
    units: Units | None = None,
    weights: Any = None,
    counts: Any = None,
    paired: bool = False,
    max_samples: int | None = None,
) -> SampleQuality:
    """Whether `samples` pass for real rows, by ten two-sample measures.

    Two finite sets always differ. So half of `rows` are the reference, and each measure is taken
    twice: of the samples, and of as many rows from the other half, as a perfect sampler would give.
    `activity` and `triplets` need no reference, and compare up to 2²³ entries of each whole set.

    An excess beyond ±3 is a real difference. It grows with the number of rows, so compare two
    models by `value`, with the same rows, key and number of samples. A small excess shows only that
    these rows cannot tell: a fault in a few columns drowns among many.

    Args:
        samples: [samples, columns], from any source. The errors take them to be independent. Dreams
            that had not mixed measure the sampler as well as the model.
        rows: Independent held-out rows, [rows, columns], with NaN for unknown. The samples are
            given the same gaps, which is fair if those fall at random. Keep their repeats, or give
            `counts`: without them a perfect sampler looks too typical.
        key: A JAX random key. With the same key and sizes, the rows are divided in the same way.
        train: The training rows, for `nearest_train` and `copies`.
        units: The columns' types, such as `model.units`. By default a column is binary or spin if
            its values allow, and else Gaussian. Categories have to be declared.
        weights: How the `rows` compare: [rows]. Each is kept with a chance in proportion, so very
            uneven weights leave few.
        counts: In place of `weights`: how often each of `rows` was observed.
        paired: Whether `samples[i]` was drawn given part of `rows[i]`, as for a model with inputs.
            That row then stands in for the sample, and is kept out of the reference.
        max_samples: The most samples for the measures whose time grows as its square, which are
            all but `activity` and `triplets`. By default 7,800 of 100 columns, or 3,000 of 1,000.

    Returns:
        The measures. With fewer than 16 samples or 32 rows, each is None and `detail` says so.
    """
    given = {"rows": rows, "samples": samples} | ({} if train is None else {"train": train})
    tables, columns = _checked(given, units)
    rows, samples, random = tables["rows"], tables["samples"], generator(key)
    weights, counted = of_rows(weights, counts, len(rows)), counts is not None
    weights = np.ones(len(rows)) if weights is None else weights
    if paired and len(samples) > len(rows):
        raise InputError(
            f"There are {len(samples)} samples, but only {len(rows)} rows for them to be paired "
            "with. Draw at most one sample for each row."
        )
    room = int(np.clip(_MOST_ENTRIES // len(columns.owner), 4 * LEAST_ROWS, _MOST_ROWS))
    if max_samples is None:
        max_samples = math.isqrt(_MOST_COMPARING // (len(columns.owner) + _PAIR_COST))
    most = min(room, checks.whole("max_samples", max_samples, LEAST_ROWS))
    chosen = dealt(len(samples), weights, most, random, paired=paired, counted=counted)
    count = two_sample.usable(chosen.shape[1])
    if count < LEAST_ROWS:
        return SampleQuality(
            detail=f"Sample quality needs {LEAST_ROWS} samples and {2 * LEAST_ROWS} held-out rows "
            f"of full weight, but {len(samples)} samples and {len(rows)} rows give only {count} "
            f"and {2 * count}."
            + " If the weights count repeats, give them as counts."
            * bool(not counted and np.ptp(weights))
        )
    real, reference = rows[chosen[1, :count]], rows[chosen[2, :count]]
    seed = int(random.integers(2**32))
    kept = drawn(weights, len(rows) if paired else room, random, counted=counted and not paired)
    own = kept[kept < len(samples)] if paired else random.permutation(len(samples))
    of_bits = _of_bits(samples[own[:room]], rows[kept[:room]], columns)
    samples = np.where(np.isnan(real), np.nan, samples[chosen[0, :count]])

    # Bins would hide how the numbers lie within them.
    kinds = [Gaussian() if i in columns.binned else columns.type_of(i) for i in range(columns.size)]
    embed = Embedding(Columns.of(columns.size, 0, kinds, None), reference)
    points = embed(samples), embed(real), embed(reference)
    first, second, third, kernel = two_sample.discrepancies(*points)
    accuracy = two_sample.accuracy(*points, seed=seed)
    near, _ = two_sample.nearness(samples, real, reference, embed)
    found = SampleQuality(
        first, second, third, accuracy, kernel, near, num_samples=count, **of_bits
    )
    if train is None:
        return dataclasses.replace(
            found, detail="Memorising is not measured without training rows."
        )

    train, detail = tables["train"], ""
    limit = max(count, int(_MOST_PRODUCTS / (2 * count * (len(columns.owner) + _PAIR_COST))))
    if len(train) > limit:
        detail = f"Only {limit} of the {len(train)} training rows were searched."
        train = lazy.picked(train, np.sort(random.choice(len(train), limit, replace=False)))
    near, copies = two_sample.nearness(samples, real, train, embed)
    if copies.real == 1:
        detail += " Every held-out row is a training row too, so memorising cannot be seen."
    return dataclasses.replace(
        found, nearest_train=near, copies=copies, num_train=len(train), detail=detail.strip()
    )


def _of_bits(samples: np.ndarray, real: np.ndarray, columns: Columns) -> dict[str, Any]:
    """The fields of `SampleQuality` that are of the two-valued columns alone."""
    values_on = np.array([_value_on(columns.type_of(i)) for i in range(columns.size)], np.float32)
    bits = np.flatnonzero(~np.isnan(values_on)).tolist()
    if not bits or min(len(samples), len(real)) < LEAST_ROWS:
        return {}
    gaps = np.isnan(real[:, bits])
    samples, real = (
        np.where(np.resize(gaps, on.shape), np.float32("nan"), on)
        for on in (x[:, bits].astype(np.float32) == values_on[bits] for x in (samples, real))
    )
    activity, num_on = population.activity(samples, real)
    triplets = population.triplets(samples, real) if len(bits) > 2 else None
    sizes = len(samples), len(real)
    return {"activity": activity, "num_on": num_on, "triplets": triplets, "population": sizes}


def _value_on(kind: Unit) -> float:
    """The greater value of a two-valued column, and NaN for any other."""
    if isinstance(kind, Levels) and len(kind.values) == 2:
        return kind.values[1]
    return 1 if kind in (*OFF, Categorical(2)) else math.nan


def repeated(counts: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """Each row's index as often as it was counted, or `most` of those at random, in order."""
    if counts.sum() > _MOST_COUNTED:  # so many that replacement makes no difference
        shares = counts / counts.max()
        counts = random.multinomial(most, shares / shares.sum())
    elif counts.sum() > most:
        counts = random.multivariate_hypergeometric(counts.astype(np.int64), most)
    return np.repeat(np.arange(len(counts)), counts.astype(np.int64))


def drawn(
    weights: np.ndarray, most: int, random: np.random.Generator, *, counted: bool = False
) -> np.ndarray:
    """The indices of up to `most` rows that count equally, in a random order.

    To draw with replacement would put one row on both sides of a comparison. So if the weights are
    `counted`, each repeat is used once, and otherwise they give a row's chance of being kept.
    """
    largest = weights.max(initial=0)
    if counted and largest > 1:
        return random.permutation(repeated(weights, most, random))
    kept = np.flatnonzero(random.random(len(weights)) * largest < weights)
    return random.permutation(kept)[:most]


def dealt(
    num_samples: int,
    weights: np.ndarray,
    most: int,
    random: np.random.Generator,
    *,
    paired: bool,
    counted: bool = False,
) -> np.ndarray:
    """The indices of samples, of the rows that stand in for them, and of the reference: [3, count].

    A sample that was drawn given part of a row has that row as its stand-in. In the reference,
    the row would make the sample look better than it is.
    """
    if not paired:
        order = drawn(weights, 2 * most, random, counted=counted)
        count = min(num_samples, len(order) // 2)
        return np.stack([random.permutation(num_samples)[:count], *np.split(order[: 2 * count], 2)])
    order = drawn(weights, len(weights), random)
    own = order[order < num_samples][: min(most, len(order) // 2)]
    return np.stack([own, own, order[~np.isin(order, own)][: len(own)]])


def _checked(given: dict[str, Any], units: Units | None) -> tuple[dict[str, np.ndarray], Columns]:
    frames = {name: table for name, table in given.items() if lazy.is_frame(table)}
    if frames:  # beside an array, whose columns have only their numbers, a frame goes by those
        first = next(iter(frames.values())).columns
        numbered = len(frames) < len(given) and labels.is_reordering(first, range(len(first)))
        titles = range(len(first)) if numbered else first
        given = given | {name: labels.ordered(x, titles) for name, x in frames.items()}
    tables = {
        name: checks.table(name, values.readable(None, table)) for name, table in given.items()
    }
    for name, table in tables.items():
        if table.ndim != 2 or not table.size:
            raise InputError(
                f"{name} has the shape {list(table.shape)}, but must be a table with some rows "
                "and columns. Flatten each image."
            )
        if table.shape[1] != tables["rows"].shape[1]:
            raise InputError(
                f"{name} has {table.shape[1]} columns, but rows has {tables['rows'].shape[1]}. "
                "Give the same columns, and no hidden units."
            )
    kinds = _guessed(list(tables.values())) if units is None else units
    columns = Columns.of(tables["rows"].shape[1], 0, kinds, None)
    for name, table in tables.items():
        values.visible_rows(name, table, columns)
    for span in lazy.spans(tables["samples"]):
        for row, column in np.argwhere(np.isnan(tables["samples"][span]))[:1].tolist():
            at = f"samples[{span.start + row}, {column}]"
            raise InputError(f"{at} is NaN. Only real rows can have gaps.")
    return tables, columns


def _guessed(tables: list[np.ndarray]) -> list[Unit]:
    kinds: list[Unit] = [Gaussian()] * tables[0].shape[1]
    for kind, off in OFF.items():
        chunks = (chunk for table in tables for chunk in lazy.chunks(table))
        fits = [((x == 1) | (x == off) | np.isnan(x)).all(0) for x in chunks]
        for column in np.flatnonzero(np.all(fits, 0)):
            kinds[column] = kind
    return kinds
