"""Receptive fields: the nearness found in rows, the decay that follows, and what it gains."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage

import boltz
from boltz.learning import defaults, priors
from boltz.learning.start import prepare


def chain(num_rows, width, seed=0, states=2):
    """Each column copies the one before, four times in five."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(states, size=(num_rows, width))
    for column in range(1, width):
        copied = rng.random(num_rows) < 0.8
        rows[copied, column] = rows[copied, column - 1]
    return rows.astype(np.float32)


def machine(width, num_hidden=0, **options):
    return boltz.BoltzmannMachine(width, num_hidden, rngs=nnx.Rngs(0), **options)


def ranks_in(shares, size):
    """Undoes the formula for a field of the least size."""
    return -size * np.log((1 / np.float64(shares) - 1) / 500)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_order_of_a_chain_is_found_in_shuffled_columns(gaps):
    rng = np.random.default_rng(1)
    rows, place = chain(4000, 30), rng.permutation(30)
    rows[rng.random(rows.shape) < gaps] = np.nan
    ranks = ranks_in(priors.decay_shares(machine(30), rows[:, place], 6), 6)
    apart = np.abs(place[:, None] - place)
    # At most 2d − 1 columns are nearer than one that is d away, and at least d.
    assert (ranks[apart == 1] < 2.1).all() and (ranks[apart == 1] > 0.9).all()
    assert (ranks[apart >= 10] > 7).all()


def test_a_hidden_units_field_is_a_patch_of_the_image():
    noise = np.random.default_rng(0).normal(size=(4000, 12, 12))
    rows = (ndimage.gaussian_filter(noise, (0, 1.2, 1.2)) > 0).reshape(-1, 144)
    shares = priors.decay_shares(boltz.RBM(144, 100, rngs=nnx.Rngs(0)), rows, 4)
    pixels = np.stack(np.divmod(np.argsort(shares, 0)[:5], 12))  # [2, nearest, hidden]
    assert np.abs(pixels - pixels[:, :1]).max() <= 2
    assert len(set(shares.argmin(0))) > 60  # the homes are spread out
    sizes = 4 * 500 / (1 / shares.min(0) - 1)
    assert 3.99 < sizes.min() < 4.1 and 90 < sizes.max() <= 112 and np.median(sizes) < 12


def test_the_states_of_a_site_share_its_decay():
    model = machine(12, 3, units="categorical:3")
    shares = priors.decay_shares(model, chain(2000, 12, states=3), 3)
    np.testing.assert_array_equal(shares, shares.T)
    blocks = shares[:36, :36].reshape(12, 3, 12, 3)
    assert not np.ptp(blocks, axis=(1, 3)).any()
    assert blocks[5, 0, 6, 0] < blocks[5, 0, 8, 0] < blocks[5, 0, 11, 0]
    assert (shares[36:, 36:] == 1).all()


@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_a_column_that_never_varies_is_no_home_and_is_near_to_nothing(value):
    rows = chain(500, 12)
    rows[:, 4] = value
    shares = priors.decay_shares(boltz.RBM(12, 20, rngs=nnx.Rngs(0)), rows, 2)
    np.testing.assert_array_equal(shares[4], shares.max(0))
    shares = priors.decay_shares(machine(12, 2), np.full((5, 12), value), 2)
    assert ((shares > 0) & (shares <= 1)).all()


def test_a_coupling_rests_where_its_own_decay_meets_the_likelihoods_slope():
    """Two spins with ⟨s₁s₂⟩ = 0.8, each the other's nearest, so that 0.8 − tanh w = λ₁₂w."""
    rows = np.repeat([[1, 1], [-1, -1], [1, -1], [-1, 1]], [90, 90, 10, 10], 0)
    data, w = boltz.load_data(rows, split="none"), np.linspace(0, 2, 2001)
    for size in (1, 4):  # the second must not be lent the first one's program
        options = {"weight_decay": 100, "receptive_field": size, "keep": "last", "validations": 1}
        run = boltz.fit(machine(2, units="spin"), data, steps=1500, **options)
        wanted = w[np.abs(0.8 - np.tanh(w) - 100 * w / (1 + 500 * np.exp(-1 / size))).argmin()]
        assert run.model.to_arrays()["weights"][0, 1] == pytest.approx(wanted, abs=0.02)


def test_fields_beat_every_uniform_decay_on_few_rows_and_follow_their_own_data():
    def score(order, **given):
        train, held = chain(60, 14)[:, order], chain(4000, 14, 1)[:, order]
        data = boltz.load_data(train, split="none")
        run = boltz.fit(machine(14), data, steps=600, keep="last", validations=1, **given)
        return boltz.log_likelihood(run.model, held, jax.random.key(0)).value

    uniform = max(score(np.arange(14), weight_decay=x) for x in (0.003, 0.01, 0.03))
    for order in (np.arange(14), np.random.default_rng(0).permutation(14)):
        assert score(order, weight_decay=1.0, receptive_field=1) > uniform + 0.1


@pytest.mark.full
def test_a_run_resumes_only_with_its_own_fields(tmp_path):
    model, rows = boltz.RBM(8, 4, rngs=nnx.Rngs(0)), chain(200, 8)
    options = {"workdir": tmp_path, "validations": 1, "weight_decay": 1.0}
    boltz.fit(model, rows, steps=10, receptive_field=2, **options)
    with pytest.raises(boltz.InputError, match="receptive_field is 2 there and None here"):
        boltz.fit(model, rows, steps=20, **options)
    assert boltz.fit(model, rows, steps=20, receptive_field=2, **options).step == 20


@pytest.mark.parametrize(
    ("make", "size", "message"),
    [
        (lambda: boltz.DBM(8, (4, 2), rngs=nnx.Rngs(0)), 3, "which this DBM is not"),
        (lambda: boltz.NADE(8, 4, rngs=nnx.Rngs(0)), 3, "NADE is a directed model"),
        (lambda: machine(8), 0, "receptive_field is 0"),
        (lambda: machine(8), 2.5, "receptive_field is 2.5"),
    ],
)
def test_fields_that_cannot_apply_are_refused(make, size, message):
    with pytest.raises(boltz.InputError, match=message):
        boltz.fit(make(), chain(50, 8), receptive_field=size)


def test_the_far_decay_is_strong_by_default_and_cannot_be_zero():
    start = prepare(machine(8, units="spin"), 2 * chain(200, 8) - 1)
    assert defaults.resolve({"receptive_field": 2}, start).weight_decay == 16 * 800 / 200
    with pytest.raises(boltz.InputError, match="weight_decay, which is 0"):
        defaults.resolve({"receptive_field": 2, "weight_decay": 0}, start)


def test_an_endless_field_spares_all_alike():
    np.testing.assert_allclose(priors.decay_shares(machine(8), chain(50, 8), 10**400), 1 / 501)
