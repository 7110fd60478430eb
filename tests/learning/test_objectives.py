"""The pseudolikelihood, penalties, ranges, masks and pseudocounts, against exact optima."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import zoo
from flax import nnx
from scipy import optimize, special

import boltz
from boltz.cli.main import run as cli
from boltz.learning.objectives import mean_pseudolikelihood
from boltz.learning.start import Start
from boltz.runs import masks

N = 6
PAIRS = np.triu_indices(N, 1)
STATES = np.array(list(itertools.product([-1.0, 1.0], repeat=N)))
FEATURES = np.hstack([STATES[:, PAIRS[0]] * STATES[:, PAIRS[1]], STATES])
QUICK = {"steps": 2000, "validations": 1, "weight_decay": 0, "num_chains": 512}


def chances(theta):
    return special.softmax(FEATURES @ theta)


def planted():
    """A chain of five couplings, and two terms that no pairwise model has."""
    couplings = np.diag([0.6, -0.5, 0.4, 0.5, -0.3], 1)
    goodness = FEATURES @ np.append(couplings[PAIRS], np.linspace(-0.3, 0.3, N))
    return special.softmax(goodness + 0.7 * STATES[:, :3].prod(1) + STATES[:, [0, 1, 3, 4]].prod(1))


SHARES = planted()


def fresh():
    return boltz.BoltzmannMachine(N, units="spin", rngs=nnx.Rngs(0))


def last_model(model, rows=STATES, weights=SHARES, **settings):
    run = boltz.fit(model, rows, weights=weights, **QUICK | settings)
    return run.model


def theta_of(model):
    arrays = model.to_arrays()
    return np.append(arrays["weights"][PAIRS], arrays["bias"])


def loss(theta):
    return -SHARES @ np.log(chances(theta))


def conditional_loss(theta):
    weights = np.zeros((N, N))
    weights[PAIRS] = theta[:-N]
    fields = STATES @ (weights + weights.T) + theta[-N:]
    return -SHARES @ special.log_expit(2 * STATES * fields).sum(1)


def least(function, bounds=None):
    return optimize.minimize(function, np.zeros(FEATURES.shape[1]), bounds=bounds, tol=1e-12).x


def by_enumeration(model, row):
    """Σ log p(site | the rest), from the goodness at each value of each site."""
    total, kinds = 0.0, [model.columns.type_of(i) for i in range(len(row))]
    for i in set(range(len(row))) - set(model.inputs):
        values = {"binary": [0, 1], "spin": [-1, 1]}.get(kinds[i])
        real = isinstance(kinds[i], boltz.Gaussian)
        values = values or (np.linspace(-20, 20, 2001) if real else range(kinds[i].num_states))
        others = np.tile(row, (len(values), 1))
        others[:, i] = values
        normaliser = special.logsumexp(model.goodness(others), b=0.02 if real else 1)
        total += model.goodness(row[None])[0] - normaliser
    return total


def mixed(**roles):
    units = ["binary", "spin", boltz.Categorical(3), boltz.Gaussian()]
    random = np.random.default_rng(0)
    weights = np.triu(random.normal(size=(6, 6)), 1)
    weights[2:5, 2:5] = 0
    return boltz.BoltzmannMachine.from_arrays(
        weights=weights + weights.T,
        bias=random.normal(size=6),
        units=units,
        centre=[1.0],
        log_scale=[0.3],
        **roles,
    )


def network():
    net = boltz.MLP(5, (8,), rngs=nnx.Rngs(0))
    net = jax.tree.map(lambda x: x + jax.random.normal(jax.random.key(1), x.shape), net)
    return boltz.Undirected(net, (3,), ["binary", "spin", boltz.Categorical(3)])


@pytest.mark.exactness
@pytest.mark.parametrize("make", [mixed, lambda: mixed(inputs=[1]), network])
@pytest.mark.full(beyond=2)
def test_the_pseudolikelihood_is_the_sum_of_enumerated_conditionals(make, key):
    model = make()
    rows = np.array([[0, 1, 2, 0.5], [1, -1, 0, -1.0], [1, 1, 1, 3.0]])[:, : model.num_visible]
    expected = np.average([by_enumeration(model, row) for row in rows], weights=[1, 2, 3])
    found = mean_pseudolikelihood(model, key, rows, np.array([1.0, 2, 3]), 1)
    assert found == pytest.approx(expected, abs=1e-4)


def test_an_unknown_entry_has_no_term(key):
    rows = np.array([[1, np.nan, -1]])
    found = mean_pseudolikelihood(zoo.ferromagnet(3, 0.0), key, rows, None, 2)
    assert found == pytest.approx(2 * np.log(0.5))


@pytest.mark.exactness
def test_the_pseudolikelihood_alone_reaches_its_own_optimum_and_is_called_one(tmp_path):
    settings = {"steps": 2000, "validations": 1, "weight_decay": 0, "workdir": tmp_path}
    run = boltz.fit(fresh(), STATES, weights=SHARES, objective="pseudolikelihood", **settings)
    wanted, theta = least(conditional_loss), theta_of(run.model)
    assert np.abs(wanted - least(loss)).max() > 0.03
    np.testing.assert_allclose(theta, wanted, atol=0.01)
    assert run.history[-1]["valid_pseudolikelihood"] == pytest.approx(-conditional_loss(theta))
    assert run.validation.value == pytest.approx(-loss(theta))
    assert "Pseudolikelihood" in (tmp_path / "report.html").read_text()


@pytest.mark.exactness
def test_a_start_by_pseudolikelihood_ends_at_the_likelihoods_optimum():
    seen = []
    model = last_model(
        fresh(), pseudolikelihood_start=0.5, callback=lambda m, _: seen.append(theta_of(m))
    )
    np.testing.assert_allclose(np.mean(seen[20:48], 0), least(conditional_loss), atol=0.015)
    np.testing.assert_allclose(theta_of(model), least(loss), atol=0.015)


def proximal_descent(gradient, shrink, size):
    theta = np.zeros(size)
    for _ in range(5000):
        theta = shrink(theta - 0.3 * gradient(theta), 0.3)
    return theta


@pytest.mark.exactness
@pytest.mark.parametrize("optimizer", [None, optax.adam(optax.cosine_decay_schedule(0.01, 2000))])
@pytest.mark.full(beyond=1)
def test_l1_reaches_the_lassos_optimum_with_its_exact_zeros(optimizer):
    l1 = np.append(np.full(len(PAIRS[0]), 0.1), np.zeros(N))
    wanted = proximal_descent(
        lambda theta: (chances(theta) - SHARES) @ FEATURES,
        lambda x, rate: x - np.clip(x, -rate * l1, rate * l1),
        len(l1),
    )
    # It starts where the likelihood is higher than at the penalised optimum.
    start = last_model(fresh(), steps=300)
    theta = theta_of(last_model(start, l1=0.1, optimizer=optimizer))
    np.testing.assert_allclose(theta, wanted, atol=0.015)
    np.testing.assert_array_equal(theta == 0, wanted == 0)
    assert 5 < (theta == 0).sum() < 12


@pytest.mark.exactness
@pytest.mark.full
def test_group_l1_removes_whole_pairs_of_sites():
    codes = np.array(list(itertools.product(range(3), repeat=3)))
    hot, pairs = np.eye(3)[codes], list(itertools.combinations(range(3), 2))
    products = [np.einsum("ra,rb->rab", hot[:, i], hot[:, j]).reshape(27, 9) for i, j in pairs]
    features, random = np.hstack([*products, hot.reshape(27, 9)]), np.random.default_rng(0)
    shares = special.softmax(features @ (random.normal(size=36) * np.repeat([1, 0.1, 1, 0.3], 9)))

    def shrink(x, rate):
        blocks = x[:27].reshape(3, 9)
        norms = np.linalg.norm(blocks, axis=1, keepdims=True) + 1e-30
        return np.append(blocks * np.maximum(1 - rate * 0.03 / norms, 0), x[27:])

    wanted = proximal_descent(
        lambda theta: (special.softmax(features @ theta) - shares) @ features, shrink, 36
    )
    model = boltz.Potts(3, 3, rngs=nnx.Rngs(0))
    weights = last_model(model, codes, shares, group_l1=0.03, pseudocount=0).to_arrays()["weights"]
    found = np.array([weights[i, :, j] for i, j in pairs])
    np.testing.assert_allclose(found.ravel(), wanted[:27], atol=0.03)
    assert found.any((1, 2)).tolist() == [True, False, True]


@pytest.mark.exactness
def test_ranges_and_masks_give_the_optimum_within_them():
    absent, frozen, weights = np.zeros((3, N, N))
    absent[0, 1] = frozen[5, 0] = 1
    weights[0, 1] = weights[1, 0] = weights[0, 5] = weights[5, 0] = 0.5
    start = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=np.zeros(N), units="spin")
    bounds = [(-0.2, 0.35)] * len(PAIRS[0]) + [(-0.1, 0.1)] * N
    bounds[0], bounds[4] = (0, 0), (0.5, 0.5)
    seen = []
    model = last_model(
        start,
        absent=absent,
        frozen=frozen,
        weight_range="-0.2,0.35",
        bias_range=0.1,
        callback=lambda m, _: seen.append(theta_of(m)),
    )
    np.testing.assert_allclose(theta_of(model), least(loss, bounds), atol=0.015)
    low, high = np.float32(bounds).T
    assert all(((low <= x) & (x <= high)).all() for x in [*seen, theta_of(model)])
    assert start.to_arrays()["weights"][0, 1] == 0.5


@pytest.mark.parametrize(
    ("model", "mask"),
    [
        (boltz.RBM(N, 2, units="spin", rngs=nnx.Rngs(0)), np.arange(12).reshape(N, 2) < 3),
        (boltz.DBM(N, (2, 2), units="spin", rngs=nnx.Rngs(0)), [np.eye(N, 2), np.eye(2)]),
        (boltz.GraphMachine.lattice((N,)), np.arange(N) % 2),
    ],
)
@pytest.mark.full(beyond=1)
def test_every_pairwise_family_takes_proximal_steps(model, mask):
    fitted = last_model(model, steps=60, absent=mask, weight_range=0.02, group_l1=1e-4)
    for weights, gone in zip(
        jax.tree.leaves(fitted.to_arrays()["weights"]), jax.tree.leaves(mask), strict=True
    ):
        assert not weights[gone == 1].any()
        assert 0 < np.abs(weights).max() <= np.float32(0.02)


def test_a_mask_file_keeps_its_axes_and_may_have_names(tmp_path):
    def zeros(model, name):
        start = Start(nnx.clone(model), None, 1, None)
        masks.applied(start, {"absent": tmp_path / name}, None)
        return start.model.to_arrays()["weights"] == 0

    potts = boltz.Potts(2, 3, rngs=nnx.Rngs(0))
    mask = potts.to_arrays()["weights"] <= 0
    np.save(tmp_path / "states.npy", mask)
    np.testing.assert_array_equal(zeros(potts, "states.npy"), mask)
    np.save(tmp_path / "edges.npy", [True, False, False])
    ring = boltz.GraphMachine.lattice((3,), weights=1.0)
    assert zeros(ring, "edges.npy").tolist() == [True, False, False]
    rbm = boltz.RBM(2, 2, rngs=nnx.Rngs(0))
    (tmp_path / "named.csv").write_text(",g,h\n0,False,True\n1,False,False\n")
    assert zeros(rbm, "named.csv").tolist() == [[False, True], [False, False]]
    (tmp_path / "words.csv").write_text("g,h\nkept,gone\nkept,gone\n")
    with pytest.raises(boltz.InputError, match="holds words"):
        zeros(rbm, "words.csv")
    (rows := tmp_path / "rows.csv").write_text("h,g\n0,1\n1,1\n")
    with pytest.raises(boltz.InputError, match="in another order"):
        boltz.fit(boltz.BoltzmannMachine(2, rngs=nnx.Rngs(0)), rows, absent=tmp_path / "named.csv")


@pytest.mark.exactness
def test_a_pseudocount_mixes_the_frequencies_with_uniform_ones(key):
    model = boltz.Potts(2, 3, rngs=nnx.Rngs(0))
    rows, codes = np.array([[0, 0], [1, 1]]), np.array(list(itertools.product(range(3), repeat=2)))
    fitted = last_model(model, rows, np.array([0.75, 0.25]), pseudocount=0.3)
    wanted = 0.7 * np.diag([0.75, 0.25, 0]).ravel() + 0.3 / 9
    found = np.exp(boltz.log_likelihood(fitted, codes, key).per_row)
    np.testing.assert_allclose(found, wanted, atol=0.005)


@pytest.mark.full
def test_a_proximal_run_takes_flags_and_resumes_bit_for_bit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", STATES[np.random.default_rng(0).choice(64, 500, p=SHARES)])
    np.savetxt("absent.csv", np.eye(N, k=1), "%d", ",")
    np.save("other.npy", np.eye(N, k=2))
    settings = {"l1": 0.02, "weight_range": "-inf,0.05", "objective": "pseudolikelihood"}
    settings |= {"absent": "absent.csv", "schedule": "constant", "validations": 1}
    train = ["train", "--data=rows.npy", "--config.model.num_hidden=0"]
    train += [f"--config.train.{name}={value}" for name, value in settings.items()]
    for workdir, steps in (("whole", 40), ("parts", 20), ("parts", 40)):
        assert cli([*train, f"--workdir={workdir}", f"--config.train.steps={steps}"]) == 0
    whole, parts = (theta_of(boltz.load(name)) for name in ("whole", "parts"))
    np.testing.assert_array_equal(whole, parts)
    assert (whole[0], whole[:-N].max()) == (0, pytest.approx(0.05))
    stored = json.loads((tmp_path / "whole/config.json").read_text())
    assert stored["train"]["weight_range"] == [None, 0.05]
    changed = ["--workdir=whole", "--config.train.steps=40", "--config.train.absent=other.npy"]
    assert cli([*train, *changed]) == 2
    assert "the mask of absent couplings is not the same" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (fresh, {"objective": "score"}, "objective"),
        (fresh, {"objective": "pseudolikelihood", "num_chains": 8}, "num_chains does not apply"),
        (fresh, {"pseudolikelihood_start": 100}, "must be below 1"),
        (fresh, {"l1": -1}, "l1 is -1"),
        (fresh, {"weight_range": (1, -1)}, "a lower and a higher"),
        (fresh, {"weight_range": "wide"}, "a lower and a higher"),
        (fresh, {"bias_range": 1, "centring": True}, "centring"),
        (fresh, {"absent": np.ones((5, 5))}, r"shape \[5, 5\].*\[6, 6\]"),
        (lambda: boltz.MaxEnt(N, pairs=False, units="spin"), {"absent": np.eye(N)}, "has none"),
        (fresh, {"frozen": 2 * np.eye(N)}, r"holds 2 at \[0, 0\]"),
        (
            lambda: boltz.RBM(N, 2, units="spin", rngs=nnx.Rngs(0)),
            {"objective": "pseudolikelihood"},
            "2 hidden",
        ),
        (lambda: boltz.FVSBN(N, units="spin", rngs=nnx.Rngs(0)), {"l1": 0.1}, "directed"),
        (
            lambda: boltz.Undirected(boltz.MLP(N, (2,), rngs=nnx.Rngs(0)), (N,), "spin"),
            {"l1": 0.1},
            "l1 is for pairwise",
        ),
    ],
)
def test_a_setting_that_cannot_be_met_is_refused(make, settings, message):
    with pytest.raises(boltz.InputError, match=message):
        boltz.fit(make(), jnp.asarray(STATES), **settings)


def test_a_range_that_leaves_out_zero_does_not_drag_the_biases():
    bounds = [(0.05, 1)] * len(PAIRS[0]) + [(None, None)] * N
    model = last_model(fresh(), weight_range=(0.05, 1))
    np.testing.assert_allclose(theta_of(model), least(loss, bounds), atol=0.015)


def test_keeping_the_last_model_keeps_one_that_has_overfitted():
    rows = STATES[np.random.default_rng(0).choice(64, 312)]
    data = {"train": rows[:12], "valid": rows[12:]}
    best, last = (
        boltz.fit(fresh(), data, **QUICK | {"validations": 5}, keep=keep)
        for keep in ("best", "last")
    )
    assert best.best_step < last.best_step == last.step
    assert best.validation.value > last.validation.value


@pytest.mark.parametrize("knee", [None, 0.1])
def test_weight_decay_rests_where_its_slope_meets_the_likelihoods(knee):
    """Two spins with ⟨s₁s₂⟩ = 0.8, so that 0.8 − tanh w = λw / (1 + w²/knee²)."""
    rows, strength = np.repeat([[1, 1], [-1, -1], [1, -1], [-1, 1]], [90, 90, 10, 10], 0), 0.5
    model = boltz.BoltzmannMachine(2, units="spin", rngs=nnx.Rngs(0))
    options = {"weight_decay": strength, "decay_knee": knee, "keep": "last", "validations": 1}
    run = boltz.fit(model, boltz.load_data(rows, split="none"), steps=1500, **options)
    w = np.linspace(0, 2, 2001)
    slope = strength * w / (1 + (w / knee) ** 2 if knee else 1)
    wanted = w[np.abs(0.8 - np.tanh(w) - slope).argmin()]
    assert run.model.to_arrays()["weights"][0, 1] == pytest.approx(wanted, abs=0.02)
