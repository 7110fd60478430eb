import itertools
import json

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import boltz
from boltz.evaluation import population, quality, two_sample
from boltz.evaluation.quality import MEASURES, sample_quality

CENTRES = np.random.default_rng(1).beta(0.5, 0.5, (4, 24))
NOISE = 4  # standard errors


@pytest.fixture
def random():
    return np.random.default_rng(0)


def clusters(random, count, modes=4, temperature=1):
    chances = CENTRES[random.integers(modes, size=count)]
    on, off = chances ** (1 / temperature), (1 - chances) ** (1 / temperature)
    return (random.random(chances.shape) < on / (on + off)).astype(np.float32)


def parities(random, count):
    free = random.integers(2, size=(count, 4, 2))
    return np.c_[free.reshape(count, -1), free.sum(2) % 2]


def excesses(found):
    return {name: x.excess for name in MEASURES if (x := getattr(found, name)) is not None}


def caught(found):
    return {name for name, excess in excesses(found).items() if abs(excess) > NOISE}


def test_the_discrepancies_are_their_definitions(random):
    ours, theirs, reference = np.float32(random.normal(size=(3, 130, 3)))[:, :129]
    *moments, kernel = two_sample.discrepancies(ours + 1, theirs, reference)
    for found, product in zip(moments, ("ni->i", "ni,nj->ij", "ni,nj,nk->ijk"), strict=True):
        order = product.count("n")
        for value, points in ((found.value, ours + 1), (found.real, theirs)):
            error = np.einsum(product, *[points] * order) - np.einsum(product, *[reference] * order)
            assert value == pytest.approx(np.sqrt(np.mean((error / 129) ** 2)), rel=1e-3)

    def mean_kernel(x, y):
        scaled = cdist(x, y, "sqeuclidean") / (2 * np.square(reference).sum(1).mean())
        values = np.mean([np.exp(-n * np.minimum(scaled, 5)) for n in (1, 4, 16)], 0)
        return values[~np.eye(129, dtype=bool)].mean()

    wanted = mean_kernel(ours + 1, ours + 1) + mean_kernel(reference, reference)
    assert kernel.value == pytest.approx(wanted - 2 * mean_kernel(ours + 1, reference), rel=1e-4)


def test_every_count_is_cut_to_equal_blocks_and_loses_few(random, key):
    for count in range(16, 5000):
        used = two_sample.usable(count)
        assert used % two_sample._block_size(used) == 0
        assert 0.97 * count < used <= count
    assert sample_quality(clusters(random, 257), clusters(random, 514), key).num_samples == 256


def test_rows_that_all_differ_alike_give_an_excess_of_at_most_their_number(key):
    found = excesses(sample_quality(np.ones((100, 7)), np.zeros((200, 7)), key))
    assert [found["first_moments"], max(found.values())] == pytest.approx([100, 100])


def test_held_out_rows_that_were_trained_on_are_pointed_out(random, key):
    samples, rows = clusters(random, 32), clusters(random, 64)
    assert "cannot be seen" in sample_quality(samples, rows, key, train=rows).detail
    assert not sample_quality(samples, rows, key, train=clusters(random, 64)).detail


def test_neighbours_are_found_across_chunks(random, key, monkeypatch):
    monkeypatch.setattr(two_sample, "_CHUNK", 1000)
    samples, train = clusters(random, 64), clusters(random, 300)
    samples[:3] = train[[0, 150, 299]]
    found = sample_quality(samples, clusters(random, 128), key, train=train)
    hamming = cdist(samples, train, "cityblock").min(1)
    assert found.nearest_train.value == pytest.approx(hamming.mean())
    assert found.nearest_train.error == pytest.approx(hamming.std(ddof=1) / 8)
    assert found.copies.value == (hamming == 0).mean() > 0


@pytest.mark.full
def test_a_perfect_sampler_scores_as_real_rows_do_within_honest_errors(random, key):
    found = [
        sample_quality(*(clusters(random, n) for n in (128, 256)), key, train=clusters(random, 300))
        for _ in range(50)
    ]
    for name in MEASURES:
        value, error, real, excess = np.array(
            [[getattr(getattr(x, name), part) for x in found]
             for part in ("value", "error", "real", "excess")]
        )  # fmt: skip
        assert abs(excess.mean()) < NOISE / 50**0.5, name
        assert abs(value.mean() - real.mean()) < NOISE * (value - real).std() / 50**0.5, name
        assert 0.5 < excess.std() < 1.35, name
        if name != "activity":  # whose value is of another count each time
            assert 0.5 < value.std() / np.sqrt(np.mean(error**2)) < 1.35, name


def test_the_errors_hold_for_a_wrong_sampler_too(random):
    found = [
        two_sample.discrepancies(
            *np.float32(random.normal([[[0.5]], [[0]], [[0]]], 1, (3, 256, 4)))
        )
        for _ in range(100)
    ]
    for each in zip(*found, strict=True):
        assert 0.7 < np.std([x.value for x in each]) / np.mean([x.error for x in each]) < 1.3


def test_shuffled_columns_are_caught_by_all_but_the_means(random, key):
    samples = random.permuted(clusters(random, 1024), axis=0)
    found = sample_quality(samples, clusters(random, 2048), key)
    assert caught(found) == excesses(found).keys() - {"first_moments"}


@pytest.mark.parametrize("temperature", [0.6, 1.5])
def test_a_wrong_temperature_is_caught_and_its_side_is_told(random, key, temperature):
    found = sample_quality(clusters(random, 1024, 4, temperature), clusters(random, 2048), key)
    assert caught(found) >= {"classifier", "kernel", "nearest_held_out"}
    assert np.sign(found.nearest_held_out.excess) == np.sign(temperature - 1)


def test_a_dropped_mode_is_caught(random, key):
    found = sample_quality(clusters(random, 1024, modes=3), clusters(random, 2048), key)
    assert caught(found) >= {"first_moments", "second_moments", "classifier", "kernel"}


def test_broken_parity_shows_only_from_the_third_order(random, key):
    found = sample_quality(random.integers(2, size=(1024, 12)), parities(random, 2048), key)
    assert caught(found) == excesses(found).keys() - {"first_moments", "second_moments"}
    assert 0.9 < found.classifier.value < 1 - 1 / 32 + NOISE * found.classifier.error


def test_copies_of_training_rows_fool_all_but_the_neighbours(random, key):
    train = clusters(random, 1024)
    found = sample_quality(train, clusters(random, 2048), key, train=train)
    assert caught(found) == {"nearest_train", "copies"}
    assert (found.copies.value, found.nearest_train.value) == (1, 0)
    assert found.nearest_train.excess < 0 < found.copies.excess


def bursts(random, count, rates=(0.05, 0.6), shares=(0.99, 0.01)):
    """Thirty cells that share a rate, whose first three moments are those of pairs and triplets."""
    return np.float32(random.random((count, 30)) < random.choice(rates, (count, 1), p=shares))


def test_activity_and_triplets_are_their_definitions(random, key):
    samples, rows = clusters(random, 300, 3)[:, :7], clusters(random, 200)[:, :7]
    found = sample_quality(np.c_[samples, samples[:, 0] + 0.5], np.c_[rows, rows[:, 0] + 0.5], key)
    assert found.population == (300, 200)
    for side, x in (("value", samples), ("real", rows)):
        deltas, n = x - x.mean(0, np.float64), len(x)
        each = [deltas[:, three].prod(1).sum() for three in itertools.combinations(range(7), 3)]
        unbiased = np.mean(each) * n / ((n - 1) * (n - 2))
        assert getattr(found.triplets, side) == pytest.approx(unbiased)
        assert getattr(found.activity, side) == pytest.approx(np.mean(x.sum(1) <= found.num_on))
    assert f"{found.num_on} or fewer units on" in str(found)


def test_right_pairs_with_wrong_bursts_show_in_activity_and_triplets(random, key):
    rows = bursts(random, 4000, (0.05, 0.15), (0.5, 0.5))
    samples = bursts(random, 16000, (0.09, 0.35), (25 / 26, 1 / 26))  # the same mean and variance
    found = sample_quality(samples, rows, key, max_samples=256)
    assert found.misfits == ["activity", "triplets", "nearest_held_out"]
    assert "standard errors: activity, triplets, nearest_held_out." in str(found)
    assert found.triplets.value == pytest.approx(6e-4, abs=NOISE * found.triplets.error)
    assert found.triplets.real == pytest.approx(0, abs=NOISE * found.triplets.real_error)


@pytest.mark.parametrize("sizes", [(1024, 64), (64, 1024), (2048, 512)])
def test_rare_bursts_that_a_short_set_misses_are_no_finding(random, sizes):
    sets = [[bursts(random, n) for n in sizes] for _ in range(200)]
    for found in (
        [population.activity(*x)[0].excess for x in sets],
        [population.triplets(*x).excess for x in sets],
    ):
        assert np.abs(found).max() < NOISE
        assert 0.5 < np.std(found) < 1.2


def test_tight_clusters_in_few_rows_are_no_finding_of_triplets(random):
    def draw(count):
        return bursts(random, count, (0.02, 0.98), (0.8, 0.2))

    found = [population.triplets(draw(1000), draw(40)).excess for _ in range(100)]
    assert np.abs(found).max() < NOISE


@pytest.mark.parametrize(
    ("units", "values"), [(boltz.Categorical(2), (0, 1)), (boltz.Levels((0.1, 0.3)), (0.1, 0.3))]
)
def test_any_two_values_make_a_population(random, key, units, values):
    samples, rows = clusters(random, 128, 3).astype(int), clusters(random, 256).astype(int)
    bits = sample_quality(samples, rows, key)
    coded = sample_quality(np.take(values, samples), np.take(values, rows), key, units=units)
    assert (coded.activity, coded.triplets) == (bits.activity, bits.triplets) != (None, None)


def test_spins_score_as_their_bits(random, key):
    samples, rows = clusters(random, 128, 3), clusters(random, 256)
    bits, spins = (
        sample_quality(samples, rows, key),
        sample_quality(2 * samples - 1, 2 * rows - 1, key),
    )
    assert excesses(spins) == pytest.approx(excesses(bits), abs=1e-3)


def test_categories_are_not_numbers(random, key):
    rows, samples = random.integers(3, size=(1024, 2)), 2 * random.integers(2, size=(512, 2))
    assert "first_moments" in caught(sample_quality(samples, rows, key, units="categorical:3"))
    assert "first_moments" not in caught(sample_quality(samples, rows, key))


def test_real_columns_count_alike_whatever_their_units(random, key):
    rows, samples = random.normal(size=(2048, 3)), random.normal(size=(1024, 3)) * [1, 1.6, 1]
    rows[:, 2] = samples[:, 2] = 0.1
    plain = sample_quality(samples, rows, key)
    moved = sample_quality(*(x * [1e6, 1e-6, 1] + [1e9, 0, 0] for x in (samples, rows)), key)
    assert "second_moments" in caught(plain)
    assert "first_moments" not in caught(plain)
    assert moved.second_moments.value == pytest.approx(plain.second_moments.value, rel=1e-3)
    wild = sample_quality(samples * 1e25, rows, key)
    json.dumps(wild.to_dict(), allow_nan=False)
    assert wild.classifier.value > 0.95


def test_unknown_entries_neither_betray_real_rows_nor_hide_faults(random, key):
    rows, whole = clusters(random, 2048), clusters(random, 1024)
    rows, train = (np.where(random.random(x.shape) < 0.2, np.nan, x) for x in (rows, whole))
    rows[:, 0] = rows[0] = np.nan
    assert not caught(sample_quality(clusters(random, 1024), rows, key, train=train))
    assert "nearest_train" in caught(sample_quality(whole, rows, key, train=train))
    assert "classifier" in caught(sample_quality(random.permuted(whole, axis=0), rows, key))


def test_counts_are_repeats_and_weights_are_chances(random, key):
    rows, counts = np.unique(clusters(random, 4000)[:, :6], axis=0, return_counts=True)
    samples = clusters(random, 1024)[:, :6]
    for repeats in (counts, 10**9 * counts):
        found = sample_quality(samples, rows, key, counts=repeats)
        assert (found.num_samples, caught(found)) == (1024, set())
    rows = np.r_[clusters(random, 1500), np.ones((1500, 24))]
    samples, weights = clusters(random, 512), np.repeat([0.3, 1e-6], 1500)
    assert not caught(sample_quality(samples, rows, key, weights=weights))
    assert "kernel" in caught(sample_quality(samples, rows, key))


def test_paired_samples_never_meet_their_own_rows_in_the_reference(random, key):
    samples, real, reference = quality.dealt(70, np.ones(100), 2048, random, paired=True)
    assert samples.tolist() == real.tolist()
    assert len({*real, *reference}) == 100
    rows = random.normal(size=(1024, 9))
    samples = np.c_[rows[:, :8], random.normal(size=1024)]
    assert not caught(sample_quality(samples, rows, key, paired=True))
    assert sample_quality(samples, rows, key).nearest_held_out.excess < -NOISE


def test_the_work_is_bounded_and_says_so(random, key, monkeypatch):
    monkeypatch.setattr(quality, "_MOST_ENTRIES", 24 * 128)
    monkeypatch.setattr(quality, "_MOST_PRODUCTS", 1)
    found = sample_quality(*(clusters(random, 999) for _ in "ab"), key, train=clusters(random, 500))
    assert (found.num_samples, found.num_train) == (128, 128)
    assert "128 of the 500 training rows" in found.detail


def test_what_cannot_be_measured_is_none_with_a_reason(random, key):
    few = sample_quality(clusters(random, 100), clusters(random, 31), key)
    assert (excesses(few), few.num_samples) == ({}, 0)
    assert "32 held-out rows" in str(few)
    rows, repeats = clusters(random, 40), np.r_[1000, np.ones(39)]
    assert "as counts" in sample_quality(rows, rows, key, weights=repeats).detail
    assert "as counts" not in few.detail
    same = sample_quality(np.ones((16, 1)), np.ones((32, 1)), key)
    assert set(excesses(same).values()) == {0}
    assert same.copies is None
    assert "without training rows" in str(same)


def test_a_key_fixes_the_answer(random):
    samples, rows = clusters(random, 32), clusters(random, 64)
    first, again, other = (sample_quality(samples, rows, jax.random.key(n)) for n in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": np.ones((40, 4))}, "samples has 4 columns, but rows has 3"),
        ({"samples": np.ones((40, 3, 1))}, "must be a table"),
        ({"samples": np.full((40, 3), np.nan)}, r"samples\[0, 0\] is NaN"),
        ({"samples": np.full((40, 3), np.inf)}, "found inf"),
        ({"train": np.ones((0, 3))}, "train has the shape"),
        ({"train": np.full((4, 3), 2), "units": "binary"}, r"train\[0, 0\]: found 2"),
        ({"weights": np.ones(3)}, "there are 40 rows"),
        ({"samples": np.ones((41, 3)), "paired": True}, "at most one sample for each row"),
        ({"max_samples": 3}, "16 or more"),
        ({"key": 0}, "jax.random.key"),
    ],
)
def test_bad_input_is_named(key, change, message):
    arguments = {"samples": np.ones((40, 3)), "rows": np.ones((40, 3)), "key": key}
    with pytest.raises(boltz.InputError, match=message):
        sample_quality(**arguments | change)
