"""An objective, a transform, metrics and a choice of parameters of one's own, in `fit`."""

import functools
import json
import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz

TRUTH = zoo.machine(4, 0)
ROWS = ref.exact_rows(TRUTH, 2000)
STATES = ref.all_states(TRUTH)
QUICK = {"steps": 300, "num_chains": 64, "validations": 4, "folds": 0}
BIASES, WEIGHTS = nnx.PathContains("bias"), nnx.PathContains("weights")


def fresh():
    return boltz.BoltzmannMachine(4, rngs=nnx.Rngs(0))


def rbm(**options):
    return boltz.RBM(4, 2, rngs=nnx.Rngs(0), **options)


def plain(model, day, dream):
    return model.goodness(dream).mean() - model.goodness(day).mean()


def held_down(model, day, dream, strength=0.1):
    return plain(model, day, dream) + strength * (model.goodness(day) ** 2).mean()


def flips(key, rows, chance=0.1):
    return jnp.where(jax.random.bernoulli(key, chance, rows.shape), 1 - rows, rows)


def norm(model):
    return {"valid_norm": jnp.linalg.norm(model.couplings[...]), "$cost$ <b>": 1}


def distance(model, p=None):
    """In total variation, over the visible states."""
    found = ref.Exact(model).p.reshape(16, -1).sum(1)
    return np.abs(found - (ref.Exact(TRUTH).p if p is None else p)).sum() / 2


def bits(model):
    leaves = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {".".join(map(str, path)): np.asarray(x[...]).tobytes() for path, x in leaves}


def test_an_objective_ends_where_its_exact_gradient_is_zero(caplog):
    objective = functools.partial(held_down, strength=1.0)
    run = boltz.fit(fresh(), {"train": ROWS, "valid": ROWS}, objective=objective, **QUICK)

    def exact(model):
        day = model.goodness(ROWS)
        return jax.nn.logsumexp(model.goodness(STATES)) - day.mean() + (day**2).mean()

    steepest = [optax.tree.norm(jax.grad(exact)(model)) for model in (run.model, TRUTH)]
    assert steepest[0] < 0.03 < 1 < steepest[1]
    # The first model is the most likely, but it is not what was asked for.
    assert run.best_step == 300
    assert run.validation.value < run.history[0]["valid_log_likelihood"] - 0.1
    assert 'keep="best"' in caplog.text
    assert all(np.isfinite(record["batch_loss"]) for record in run.history)


@pytest.mark.full
def test_contrast_is_the_default_objective_and_a_function_of_it_learns_as_much():
    usual = boltz.fit(rbm(), ROWS, **QUICK)
    assert bits(boltz.fit(rbm(), ROWS, objective=boltz.contrast, **QUICK).model) == bits(
        usual.model
    )
    wrapped = boltz.fit(rbm(), ROWS, objective=lambda *x: boltz.contrast(*x), **QUICK)
    assert wrapped.validation.value == pytest.approx(usual.validation.value, abs=0.02)


def mean_of_day(model, day, dream):
    return -model.goodness(day).mean()


def weighted_day(model, day, dream, *, weights):
    return -(weights * model.goodness(day)).mean()


def mean_of_dream(model, day, dream, weights):
    """Each dream's input is that of its day, so this is the day's mean only if they stay paired."""
    return -(weights * model.bias[0] * dream[:, 0] * day[:, 0]).mean()


@pytest.mark.parametrize("objective", [mean_of_day, weighted_day, mean_of_dream])
@pytest.mark.full(beyond=1)
def test_a_plain_mean_ignores_the_row_that_fills_out_a_batch_and_counts_a_pseudocount(objective):
    """Under SGD at a rate of one, a bias sums the means that the objective saw."""
    rows = np.eye(4)[[0, 1, 1]]  # in batches of two and of one
    model = boltz.BoltzmannMachine(4, inputs=[0], rngs=nnx.Rngs(0))
    state, batches = boltz.init(
        *(model, {"train": rows, "valid": rows}),
        objective=objective,
        optimizer=optax.sgd(1),
        steps=2,
        batch_size=2,
        pseudocount=0.2,
        centring=False,
        folds=0,
    )
    batch = type(next(batches))(np.float32(rows[:2]), np.float32([1, 0]))
    last = jax.lax.scan(lambda x, _: (boltz.step(x, batch)[0], None), state, length=500)[0]
    seen = (last.model.bias[0] - state.model.bias[0]) / 500
    assert seen == pytest.approx(0.8 + 0.2 / 2, abs=0.01)


def test_dreams_that_are_not_read_are_not_made(caplog):
    def exact(model, day, dream):
        return jax.nn.logsumexp(model.goodness(STATES)) - model.goodness(day).mean()

    shares = ref.Exact(TRUTH).p
    run = boltz.fit(fresh(), STATES, weights=shares, objective=exact, catch_up=True, **QUICK)
    assert distance(run.model) < 0.05 < distance(fresh())
    assert not any(key.startswith("dream") for record in run.history for key in record)
    assert "these do nothing: catch_up, num_chains" in caplog.text


@pytest.mark.parametrize("inputs", [None, [0]])
@pytest.mark.full
def test_a_directed_model_dreams_exact_samples(inputs):
    model = boltz.FVSBN(4, inputs=inputs, rngs=nnx.Rngs(0))
    own, usual = (boltz.fit(model, ROWS, objective=x, steps=600) for x in (plain, None))
    assert own.validation.value == pytest.approx(usual.validation.value, abs=0.02)
    assert own.validation.value > own.history[0]["valid_log_likelihood"] + 0.02
    assert {"batch_log_likelihood", "dream_goodness"} <= own.history[-1].keys()


@pytest.mark.full
def test_objectives_that_differ_only_in_a_compiled_constant_do_not_share_a_program():
    def towards(target):
        return jax.jit(lambda model, day, dream: ((model.bias[...] - target) ** 2).sum())

    for value in (1.0, -1.0):
        run = boltz.fit(fresh(), ROWS, objective=towards(jnp.full(4, value)), **QUICK)
        np.testing.assert_allclose(run.model.bias[...], value, atol=0.05)


def test_a_transform_is_drawn_anew_and_sets_the_first_biases():
    zeros = {"train": np.zeros((200, 4)), "valid": np.zeros((200, 4))}
    state, batches = boltz.init(fresh(), zeros, transform=flips, **QUICK)
    np.testing.assert_allclose(jax.nn.sigmoid(state.model.bias[...]), 0.1, atol=0.03)
    state, first = boltz.step(state, batch := next(batches))
    days = first.day.states, boltz.step(state, batch)[1].day.states
    assert np.mean(days, (1, 2)) == pytest.approx([0.1, 0.1], abs=0.04)
    assert (days[0] != days[1]).mean() > 0.1


@pytest.mark.full
def test_entries_that_a_transform_hides_are_drawn_and_validation_sees_the_rows_as_they_are():
    def hide(key, rows):
        return jnp.where(jax.random.bernoulli(key, 0.3, rows.shape), jnp.nan, rows)

    run = boltz.fit(fresh(), {"train": ROWS, "valid": ROWS[:200]}, transform=hide, **QUICK)
    assert distance(run.model) < 0.06
    likelihood = ref.log_likelihoods(run.model, ROWS[:200]).mean()
    assert run.validation.value == pytest.approx(likelihood, abs=1e-4)


@pytest.mark.parametrize(("count", "options"), [(1200, QUICK), (100, {"steps": 300})])
@pytest.mark.full
def test_grey_levels_are_binarised_at_each_step(count, options, tmp_path):
    grey = 51 + 153 * ROWS[:count]  # of 255, so each bit is flipped with the chance 0.2

    def binarised(key, rows):
        return jax.random.bernoulli(key, rows / 255)

    run = boltz.fit(fresh(), grey, transform=binarised, workdir=tmp_path, **options)
    chances = grey[:, None] / 255
    wanted = np.where(STATES, chances, 1 - chances).prod(-1).mean(0)
    assert distance(run.model, wanted) < 0.05
    assert (tmp_path / "report.html").exists()
    assert np.isfinite(boltz.score(boltz.load(tmp_path), STATES)).all()


@pytest.mark.parametrize(
    ("make", "trainable", "options", "moving"),
    [
        (rbm, WEIGHTS, {"optimizer": optax.adamw(0.01, weight_decay=0.1)}, {"weights"}),
        (
            lambda: zoo.rbm(4, 2),
            nnx.Not(WEIGHTS),
            {"l1": 0.1, "weight_range": 0.1, "weight_decay": 0.1, "bootstrap": 2},
            {"visible_bias", "hidden_bias"},
        ),
        (
            lambda: rbm(units=boltz.Gaussian()),
            nnx.Not(nnx.PathContains("log_scale")),
            {},
            {"weights", "visible_bias", "hidden_bias"},
        ),
        (
            lambda: boltz.Undirected(boltz.MLP(4, (3, 3), rngs=nnx.Rngs(0)), 4),
            [nnx.PathContains(1), nnx.PathContains("readout")],
            {},
            {"net.layers.1.kernel", "net.layers.1.bias", "net.readout"},
        ),
        (lambda: boltz.FVSBN(4, rngs=nnx.Rngs(0)), WEIGHTS, {}, {"weights"}),
    ],
)
@pytest.mark.full(beyond=1)
def test_only_trainable_parameters_move(make, trainable, options, moving):
    model = make()
    run = boltz.fit(model, ROWS, trainable=trainable, steps=100, validations=2, **options)
    for fitted in (run.model, *(run.model.replicas or ())):
        assert {name for name, x in bits(fitted).items() if x != bits(model)[name]} == moving


@pytest.mark.parametrize("name", ["bias", "couplings"])
@pytest.mark.full
def test_under_centring_the_trainable_parameters_reach_their_own_optimum(name):
    model = zoo.machine(4, 0, seed=1)
    options = QUICK | {"steps": 1500, "weight_decay": 0, "keep": "last", "weight_range": 9}
    run = boltz.fit(
        model, STATES, weights=ref.Exact(TRUTH).p, trainable=nnx.PathContains(name), **options
    )

    def loss(model):
        goodness = model.goodness(STATES)
        return jax.nn.logsumexp(goodness) - ref.Exact(TRUTH).p @ goodness

    before, after = (
        np.abs(getattr(jax.grad(loss)(x), name)[...]).max() for x in (model, run.model)
    )
    assert after < 0.02 < 0.1 < before


@pytest.mark.full
def test_chains_that_fall_behind_do_not_get_fixed_biases_rebalanced():
    model, rows = zoo.ferromagnet(12, 0.5, 0.2), np.repeat([[1] * 12, [-1] * 12], 500, 0)
    options = {"steps": 20, "validations": 2, "learning_rate": 1e-6, "keep": "last"}
    assert any(x.get("rebalanced") for x in boltz.fit(model, rows, **options).history)
    run = boltz.fit(model, rows, trainable=nnx.Not(BIASES), **options)
    assert any(x.get("behind") for x in run.history)
    assert bits(run.model)["bias"] == bits(model)["bias"]


ALL = {"objective": held_down, "transform": flips, "metrics": norm, "trainable": nnx.Not(BIASES)}


def test_a_run_with_every_part_resumes_bit_for_bit_and_only_with_the_same_parts(tmp_path):
    def stop(model, record):
        if record["step"] >= 150:
            raise KeyboardInterrupt

    options = ALL | QUICK | {"dream": boltz.Replay(boltz.Langevin(), size=200)}
    fit = functools.partial(boltz.fit, fresh(), ROWS, **options)
    with pytest.raises(KeyboardInterrupt):
        fit(workdir=tmp_path, callback=stop)
    for changed, message in [
        ({"objective": functools.partial(held_down, strength=0.11)}, "the objective is not"),
        ({"objective": None}, "the objective is not"),
        ({"transform": functools.partial(flips, chance=0.2)}, "the transform is not"),
        ({"trainable": None}, "trainable parameters is not"),
    ]:
        with pytest.raises(boltz.InputError, match=message):
            fit(workdir=tmp_path, **changed)
    # Other code, which rounds otherwise.
    resumed = fit(workdir=tmp_path, objective=lambda *x: held_down(*x) + 1e-6)
    whole = fit()
    assert bits(resumed.model) == bits(whole.model)
    with pytest.raises(boltz.InputError, match="the transform is not"):
        fit(workdir=tmp_path, transform=None)

    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [x["step"] for x in records if "valid_norm" in x] == [0, 100, 200, 300]
    assert records[-1]["valid_norm"] == pytest.approx(float(norm(whole.model)["valid_norm"]))
    assert "$cost$ &lt;b&gt;" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.full
def test_a_small_table_is_cross_validated_and_bootstrapped_with_every_part(caplog):
    def apart(model, day, dream):
        return plain(model, day, dream) + (model.couplings[0, 1] - 5) ** 2

    caplog.set_level(logging.INFO, "boltz")
    options = ALL | {"objective": apart, "weight_decay": 0, "steps": 500, "bootstrap": 3}
    run = boltz.fit(fresh(), ROWS[:100], **options)
    assert "cross-validated" in run.validation.detail
    assert "valid_norm" in run.history[-1]
    # The likelihood would have had the fit stop early.
    assert all(x.couplings[0, 1] > 4 for x in (run.model, *run.model.replicas))
    assert len({x.couplings[2, 3].item() for x in run.model.replicas}) == 3


def with_a_loop(model, day, dream):
    return jax.lax.while_loop(lambda x: x < 9, lambda x: 2 * x + 9, plain(model, day, dream))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": 3}, r"must be a function of \(model, day, dream\)"),
        ({"objective": boltz.NCE}, "make an instance"),
        ({"objective": lambda model, day, dream: model.goodness(day)}, r"shape \[225\].*one"),
        ({"objective": lambda *x: (plain(*x), {})}, "returned a tuple"),
        ({"objective": lambda model, day: 0}, "objective failed: TypeError"),
        ({"objective": lambda *x: float(plain(*x))}, "under jax.jit"),
        ({"objective": lambda model, day, dream: (day - dream).sum()}, r"\[225, 4\].*\[256, 4\]"),
        ({"objective": lambda _, day, dream: plain(TRUTH, day, dream)}, "does not depend on"),
        ({"objective": with_a_loop}, "under jax.grad"),
        ({"objective": lambda *x: jnp.sqrt(0 * plain(*x))}, "gradient for bias is not finite"),
        ({"transform": lambda key, rows: rows[:, :3]}, "must keep their shape"),
        ({"transform": lambda key, rows: rows + 0.5}, r"made of data.train\[0, 0\]: found .\.5"),
        ({"transform": lambda key, rows: np.flip(np.array(rows))}, "transform failed"),
        ({"transform": lambda key, rows: rows * jnp.ones((256, 1))}, "any number of rows"),
        ({"metrics": lambda model: 1.0}, "must return a dict"),
        ({"metrics": lambda model: {"bias": model.bias[...]}}, r"\[4\] for 'bias'"),
        ({"metrics": lambda model: {"name": "1"}}, "a str for 'name'"),
        ({"metrics": lambda model: {"gap": 1}}, "the key 'gap'"),
        ({"metrics": lambda model: model.nothing}, "metrics failed: AttributeError"),
        ({"metrics": norm, "validations": 0}, "validations is 0"),
        ({"trainable": "bias"}, "matches no parameter. The model has: bias, couplings"),
        ({"trainable": 3}, "Give an NNX filter"),
        ({"trainable": BIASES, "absent": np.ones((4, 4))}, "not trainable"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(boltz.InputError, match=message):
        boltz.fit(fresh(), ROWS, workdir=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_init_refuses_metrics():
    with pytest.raises(boltz.InputError, match="metrics is for fit"):
        boltz.init(fresh(), ROWS, metrics=norm)
