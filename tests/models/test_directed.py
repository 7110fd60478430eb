"""Directed models against enumeration."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from directed_zoo import FAMILIES, KEY, LAYOUTS, build, every_row, shaken
from flax import nnx
from scipy import stats

import boltz


def agree(rows, given):
    return ((rows == given) | np.isnan(given)).all(1)


def chance_of(samples, rows, log_chances):
    """Of counts this far from those that are expected. Rare rows are pooled."""
    counts = np.array([(samples == row).all(1).sum() for row in rows])
    assert counts.sum() == len(samples)
    expected = len(samples) * np.exp(log_chances) / np.exp(log_chances).sum()
    bins = np.where(expected < 10, expected.argmax(), np.arange(len(rows)))
    counts, expected = (np.bincount(bins, x)[np.unique(bins)] for x in (counts, expected))
    return stats.chisquare(counts, expected).pvalue


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_normalised_and_its_samples_follow_it(family, layout):
    model = build(family, layout)
    rows, given = every_row(model), np.full(model.num_visible, np.nan)
    given[list(model.inputs)] = 1
    rows = rows[agree(rows, given)]
    log_chances = boltz.score(model, rows)
    assert np.exp(log_chances).sum() == pytest.approx(1, abs=1e-5)
    samples = boltz.sample(model, KEY, 30_000, given=given)
    assert chance_of(samples, rows, log_chances) > 1e-6
    assert chance_of(samples, rows, 0.8 * log_chances) < 1e-6


def test_an_fvsbn_by_hand():
    model = boltz.FVSBN.from_arrays(weights=[[0, np.log(3)], [0, 0]], bias=[np.log(4), 0])
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    np.testing.assert_allclose(np.exp(model.log_prob(rows)), [0.1, 0.1, 0.2, 0.6], 1e-6)
    np.testing.assert_allclose(np.exp(model.log_conditionals(rows)[2]), [0.8, 0.25], 1e-6)
    estimate = boltz.log_likelihood(model, rows, KEY, weights=[0, 0, 1, 3])
    assert estimate.value == pytest.approx((np.log(0.2) + 3 * np.log(0.6)) / 4, 1e-6)
    assert (estimate.method, estimate.reliable, estimate.per_row.dtype) == ("exact", True, "f8")
    assert estimate.lower == estimate.value == estimate.upper
    assert boltz.log_partition(model, KEY).value == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_a_field_sees_every_earlier_column_and_no_other(family):
    model = build(family, "bits")
    slopes = jax.jit(jax.jacrev(lambda x: model.fields(x).sum(0)))(every_row(model) - 0.5)
    ranks = np.argsort(model.order)
    np.testing.assert_array_equal(np.abs(slopes).sum(1) > 0, ranks[:, None] > ranks)


@pytest.mark.parametrize("layout", ["label", "mixed"])
def test_the_gradient_of_a_nade_is_that_of_its_formula(layout):
    model = build("nade", layout)
    ranks = model.turns.ranks
    centred, probe = np.random.default_rng(1).normal(size=(2, 7, len(ranks))).astype("f4")

    def formula(model, centred):
        earlier = (ranks[:, None] > ranks).astype("f4")
        sums = jnp.einsum("ij,bj,jh->bih", earlier, centred, model.hidden_weights[...])
        return (jax.nn.relu(model.hidden_bias[...] + sums) * model.output_weights[...]).sum(-1)

    def gradient(fields):
        total = jax.value_and_grad(lambda *x: (probe * fields(*x)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(total)(model, centred))

    for ours, theirs in zip(gradient(boltz.NADE.fields), gradient(formula), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize(
    "model",
    [
        boltz.FVSBN,
        functools.partial(boltz.NADE, num_hidden=64),
        functools.partial(boltz.MADE, layers=(64, 64)),
        FAMILIES["neural_fvsbn"],
    ],
)
def test_a_sample_does_not_repeat_the_forward_pass(model):
    from boltz.inference.directed import draw

    model, rows = model(64, rngs=nnx.Rngs(0)), np.zeros((8, 64), "f4")

    def products(jaxpr):
        total = 0
        for step in jaxpr.eqns:
            if step.primitive.name == "dot_general":
                (summed, _), _ = step.params["dimension_numbers"]
                total += step.outvars[0].aval.size * step.invars[0].aval.shape[summed[0]]
            if "jaxpr" in step.params:
                total += step.params.get("length", 1) * products(step.params["jaxpr"])
        return total

    work = products(jax.make_jaxpr(draw)(model, KEY, np.arange(8, dtype="u4"), rows))
    assert 0 < work <= 2 * len(rows) * sum(x.size for x in jax.tree.leaves(model))


def test_a_prefix_is_clamped_summed_over_and_completed():
    model = build("made", "mixed")
    rows = every_row(model)
    log_chances = boltz.score(model, rows)
    given = np.array([-1, 2, *[np.nan] * 4])
    kept = agree(rows, given)
    samples = boltz.sample(model, KEY, 30_000, given=given)
    assert chance_of(samples, rows[kept], log_chances[kept]) > 1e-6
    chances = np.exp(log_chances[kept])
    assert np.exp(boltz.score(model, [given])) == pytest.approx(chances.sum(), 1e-5)
    completed = boltz.complete(model, [given, rows[0]], KEY)
    exact = chances @ rows[kept][:, 2:] / chances.sum()
    assert 0 < completed.errors[0] < 0.02
    np.testing.assert_allclose(completed.means[0, 4:], exact, atol=5 * completed.errors[0])
    np.testing.assert_array_equal(completed.rows[1], rows[0])


def test_a_label_comes_last_and_is_completed_exactly():
    model = build("nade", "label")
    assert model.order == (0, 2, 1)
    chances = np.exp(boltz.score(model, [[1, code, 0] for code in range(3)]))
    completed = boltz.complete(model, [[1, np.nan, 0]], KEY)
    assert (completed.method, completed.rows[0, 1]) == ("exact", chances.argmax())
    np.testing.assert_allclose(completed.probabilities()[0], chances / chances.sum(), 1e-5)


def test_rows_that_break_a_group_share_what_is_left():
    model = build("fvsbn", "mixed")
    rows = np.array(list(itertools.product((-1, 1), range(3), *[(0, 1)] * 4)))
    broken = rows[:, 2] == rows[:, 4]
    assert np.exp(boltz.score(model, rows))[broken].sum() == pytest.approx(1e-6, 1e-4)
    np.testing.assert_array_equal(np.isneginf(model.log_prob(rows)), broken)


def test_each_sample_has_its_own_given_row_and_draws_whatever_the_chunks():
    model, given = build("fvsbn", "bits"), np.full((70_000, 4), np.nan)
    given[::3, 2], given[::6, 0] = 1, 0
    samples = boltz.sample(model, KEY, len(given), given=given)
    assert agree(samples, given).all()
    np.testing.assert_array_equal(samples[:9], boltz.sample(model, KEY, 9, given=given[:9]))
    assert (samples[:4000] != samples[65_536:][:4000]).any()


def test_as_a_goodness_it_can_clamp_anything():
    model, given = build("made", "bits"), np.array([np.nan, 1, np.nan, np.nan])
    machine, rows = boltz.Undirected(model, (4,)), every_row(model)
    assert boltz.log_partition(machine, KEY).value == pytest.approx(0, abs=1e-5)
    samples = boltz.sample(machine, KEY, 4000, given=given, num_sweeps=60)
    rows = rows[agree(rows, given)]
    assert chance_of(samples, rows, boltz.score(model, rows)) > 1e-6


GAP = np.array([[np.nan, 1, 0, 1]])


@pytest.mark.parametrize(
    "call",
    [
        lambda model: boltz.sample(model, KEY, 2, given=GAP),
        lambda model: boltz.complete(model, GAP, KEY),
        lambda model: boltz.log_likelihood(model, GAP, KEY),
        lambda model: boltz.fit(model, GAP.repeat(20, 0)),
        lambda model: model.log_prob(GAP),
    ],
)
def test_a_clamp_that_is_not_a_prefix_is_refused(call):
    with pytest.raises(
        boltz.InputError, match=r"unknown, but column 1 .*prefix.*RBM or BoltzmannM"
    ):
        call(build("nade", "bits"))


def test_the_refusal_names_a_label_and_a_broken_group(key):
    model = boltz.FVSBN(5, groups=[(1, 2, 3)], label=0, rngs=nnx.Rngs(0))
    with pytest.raises(
        boltz.InputError, match=r"the label, is known, and comes later.*model.order"
    ):
        boltz.sample(model, key, 1, given=[1] + [np.nan] * 4)
    with pytest.raises(boltz.InputError, match=r"same one-hot group.*all of the group or none"):
        boltz.sample(model, key, 1, given=[np.nan, 0] + [np.nan] * 3)


def test_compiled_code_gives_nan_for_such_a_row():
    found = jax.jit(build("fvsbn", "bits").log_prob)(np.vstack([GAP, [0, np.nan, 0, 1]]))
    assert np.isnan(found).tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: boltz.sample(m, KEY, 2, temperature=2), "temperature is for Markov chains"),
        (lambda m: boltz.sample(m, KEY, 2, num_sweeps=2), "num_sweeps is for Markov chains"),
        (lambda m: boltz.sample(m, KEY, 2, init=np.zeros(4)), "init is for Markov chains"),
        (lambda m: boltz.features(m, np.zeros((2, 4))), "no hidden units"),
        (lambda m: boltz.fit(m, np.zeros((9, 4)), num_chains=3), "num_chains is for the day/dream"),
        (lambda m: boltz.fit(m, np.zeros((9, 4)), dream=boltz.Gibbs()), "dream is for the day/d"),
        (lambda m: m.log_prob(np.zeros((2, 5))), "5 columns, but the model has 4"),
        (lambda m: m.log_prob(np.full((2, 4), 2)), "binary units take 0 or 1"),
        (lambda m: boltz.score(shaken(m, scale=np.inf), np.zeros((2, 4))), "NaN or infinite"),
        (lambda _: boltz.FVSBN(3, order=(0, 1, 1), rngs=nnx.Rngs(0)), "column 1 2 times"),
        (lambda _: boltz.FVSBN(3, order=(0, 1), rngs=nnx.Rngs(0)), "column 2 0 times"),
        (lambda _: boltz.FVSBN(2, order=(0, 1), inputs=[1], rngs=nnx.Rngs(0)), "begin with the in"),
        (lambda _: boltz.NADE(2, 0, rngs=nnx.Rngs(0)), "num_hidden is 0"),
        (lambda _: boltz.MADE(2, (), rngs=nnx.Rngs(0)), "layers is empty"),
        (lambda _: boltz.MADE(2, (10**12,), rngs=nnx.Rngs(0)), "GB"),
        (lambda _: boltz.FVSBN(2, units=boltz.Gaussian(), rngs=nnx.Rngs(0)), "are discrete"),
        (
            lambda _: boltz.FVSBN.from_arrays(weights=[[0, 0], [1, 0]], bias=[0, 0]),
            r"weights\[1, 0\] is not zero",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(boltz.InputError, match=message):
        call(build("fvsbn", "bits"))


@pytest.mark.parametrize("family", FAMILIES)
def test_one_column_is_a_coin(family):
    model = shaken(FAMILIES[family](1, rngs=nnx.Rngs(0)))
    rows = every_row(model)
    assert chance_of(boltz.sample(model, KEY, 9000), rows, boltz.score(model, rows)) > 1e-6


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_gives_the_model_back(family, tmp_path):
    model = build(family, "mixed")
    boltz.save(model, tmp_path)
    loaded, rows = boltz.load(tmp_path), every_row(model)
    assert (type(loaded), loaded.order) == (type(model), model.order)
    np.testing.assert_array_equal(boltz.score(loaded, rows), boltz.score(model, rows))
