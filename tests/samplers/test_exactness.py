"""Every pair of model and sampler against enumeration, free and clamped."""

import itertools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full
from flax import nnx

import boltz
from boltz.core import independent
from boltz.kernels import backends, proposals, sweeps

pytestmark = pytest.mark.exactness

CHAINS = 20_000


class Case(NamedTuple):
    name: str
    kind: str
    backend: str
    clamped: bool


# Every pair runs on the default back end. The others differ from it only in these models' sweeps.
DISCRETE = [name for name in zoo.MATRIX if name not in zoo.NETWORKS + zoo.GAUSSIAN]
SWEPT = [*((name, "gibbs") for name in DISCRETE), ("bm", "tempering"), ("rbm", "tempering")]
PARALLEL = [x for x in SWEPT if "graph" not in x[0]] + [
    (name, "gibbs") for name in ("bm-table", "maxent", "mlp-table", "mlp-hidden")
]
CASES = [
    Case(*pair, backend, clamped)
    for backend, pairs in {"auto": zoo.PAIRS, "jax": SWEPT, "gpu": PARALLEL}.items()
    for pair in pairs
    for clamped in (False, True)
]


def traits(name):
    """Its family, and the kinds of unit that it is named for."""
    family, *words = name.split("-")
    return {family, *{"spin", "groups", "categorical", "gaussian"}.intersection(words)}


def covering_design():
    """The cases that run without --full.

    Models are taken greedily until they have every trait, and are swept free and clamped in turn.
    Each other back end and sampler then takes, clamped, the next of those models that it can.
    Last comes a network with hidden units and a base.
    """
    names, unmet = [], set().union(*map(traits, zoo.MATRIX))
    while unmet:
        names.append(max(zoo.MATRIX, key=lambda name: len(traits(name) & unmet)))
        unmet -= traits(names[-1])
    design = [Case(name, "gibbs", "auto", index % 2 == 1) for index, name in enumerate(names)]
    ways = [("gibbs", "gpu"), ("gibbs", "jax")]
    ways += [(kind, "auto") for kind in zoo.SAMPLERS if kind != "gibbs"]
    turns = itertools.cycle(names)
    for way in ways:
        design.append(next(x for name in turns if (x := Case(name, *way, True)) in CASES))
    return [*design, Case("mlp-hidden-base", "gibbs", "auto", True)]


DESIGN = covering_design()


def over(fields, where=lambda case: True):
    """Runs a test for each value of these fields in the design, and with --full for the rest."""
    fields = fields.split()

    def values(cases):
        return dict.fromkeys(tuple(getattr(x, f) for f in fields) for x in cases if where(x))

    def word(value):
        return {False: "free", True: "clamped"}.get(value, value)

    chosen = values(DESIGN)
    cases = [
        pytest.param(*x, id="-".join(map(word, x)), marks=() if x in chosen else pytest.mark.full)
        for x in values(CASES)
    ]
    return pytest.mark.parametrize(fields, cases, indirect=[f for f in fields if f == "backend"])


@pytest.fixture
def backend(request):
    with backends.using(request.param):
        yield


def given_for(model, clamped):
    """A value or NaN for every column. In a model with groups, column 3 is a bit that is off."""
    row = np.full(model.columns.size, np.nan)
    if clamped:
        row[1], row[3] = 1, (*ref.values_of(ref.kinds(model)[3]), 4.5)[0]
    return row


def clamp_of(given):
    return None if np.isnan(given).all() else ~np.isnan(given)


def run(model, kind, key, start, given, count):
    if kind == "tempering":
        return run_tempering(model, key, start, given, count)
    sampler = zoo.SAMPLERS[kind](count)
    state = sampler.init(key, model, 1)._replace(states=start)
    return np.asarray(sampler.step(key, model, state, clamp=clamp_of(given))[0].states)


def run_tempering(model, key, start, given, count):
    """A single step can keep exact samples exact only once the other rungs have settled."""
    sampler, start = zoo.SAMPLERS["tempering"](1), jnp.asarray(start, jnp.float32)
    state = sampler.init(key, model, len(start))._replace(states=start)

    def step(key, state):
        return sampler.step(key, model, state, clamp=clamp_of(given))[0]

    for index in range(20 if count == 1 else count):
        state = step(jax.random.fold_in(key, index), state)
    return np.asarray((step(key, state._replace(states=start)) if count == 1 else state).states)


def test_the_design_has_every_family_kind_of_unit_sampler_and_back_end():
    def features(cases):
        models = [zoo.MATRIX[name]() for name in {case.name for case in cases}]
        return {
            *(type(model) for model in models),
            *(type(model.net) for model in models if isinstance(model, boltz.Undirected)),
            *(kind for model in models for kind in ref.kinds(model)),
            *(bool(model.groups) for model in models),
            *(word for case in cases for word in (case.kind, case.backend)),
        }

    assert features(DESIGN) == features(CASES)


@over("name")
def test_goodness_and_structure_are_the_formula(name):
    model = zoo.MATRIX[name]()
    states = ref.Exact(model).draw(200)
    np.testing.assert_allclose(model.goodness(states), ref.goodness(model, states), atol=2e-5)
    if name not in [*zoo.NETWORKS, "protein"]:
        parameters = nnx.to_pure_dict(nnx.state(model, nnx.Param))
        chex.assert_trees_all_equal(model.parameters_of(model.structure()), parameters)


@over("name backend clamped", lambda case: case.kind == "gibbs")
def test_conditionals_equal_enumeration(name, backend, clamped):
    """The field on a site is ∇ₓG, wherever G is affine in it, and else a difference of G.

    A kernel has no field to read, so its draws of the one site are counted.
    """
    model = zoo.MATRIX[name]()
    given, structure, coding = given_for(model, clamped), model.structure(), model.coding()
    state = ref.Exact(model, given).draw(1)
    x, held = coding.encode(jnp.asarray(state, jnp.float32)), coding.encode_mask(~np.isnan(given))
    if name in zoo.NETWORKS:
        field, affine = proposals.at(structure, x).gradient, sum(structure.blocks, ())
    else:
        field, affine = structure.couple(x) + structure.bias, range(structure.space.size)
    derived = independent.mean(structure.space, independent.holding(field, x, held))[0]
    for column in np.flatnonzero(np.isnan(given)):
        site = next((list(group) for group in model.groups if column in group), [column])
        row = np.where(np.isin(np.arange(len(given)), site), given, state[0])
        exact, own = ref.Exact(model, row), model.columns.owner == column
        wanted = (exact.p @ coding.on_host().encode(exact.states))[own]
        if own.argmax() in affine:  # blocks list units, and a category has several
            np.testing.assert_allclose(derived[own], wanted, atol=2e-5)
        start = np.tile(state, (CHAINS, 1))
        drawn = boltz.sweep(model, jax.random.key(column), start, ~np.isnan(row))
        assert exact.p_value(drawn) > ref.THRESHOLD


@over("name kind backend clamped")
def test_a_sampler_keeps_reaches_and_learns_from_the_exact_distribution(
    name, kind, backend, clamped, key
):
    model, keys = zoo.MATRIX[name](), jax.random.split(key, 3)
    given = given_for(model, clamped)
    exact = ref.Exact(model, given)
    start = exact.draw(CHAINS)
    states = run(model, kind, keys[0], start, given, 1)
    assert (states != start).any(1).mean() > 0.3
    assert exact.p_value(states) > ref.THRESHOLD

    dreams = run(model, kind, keys[1], np.tile(start[0], (CHAINS, 1)), given, 40)
    assert exact.p_value(dreams) > ref.THRESHOLD
    # The test has the power to tell a wrong temperature.
    assert ref.Exact(model, given, temperature=1.3).p_value(dreams) < ref.THRESHOLD

    # With a clamp in both phases, the rule learns p(the rest | what is clamped).
    row = start[np.argmin(ref.goodness(model, start[:50])), : model.num_visible]
    days = boltz.day(model, keys[2], np.tile(row, (CHAINS, 1)))
    parts = np.stack([days, dreams], 1).reshape(40, -1, 2, len(given))
    sampled = np.asarray(_gradients(model, parts))
    wanted = _statistics(model, *exact.quadrature())
    wanted -= _statistics(model, *ref.Exact(model, row).quadrature())
    error = sampled.std(0, ddof=1) / np.sqrt(len(sampled))
    np.testing.assert_array_less(np.abs(sampled.mean(0) - wanted), 5.5 * error + 1e-4)
    assert np.max(np.abs(wanted) / (error + 1e-4)) > 20


def _flat(gradient):
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])


@jax.jit
def _gradients(model, parts):
    return jax.vmap(lambda x: _flat(jax.grad(boltz.contrast)(model, x[:, 0], x[:, 1])))(parts)


@jax.jit
def _statistics(model, states, weights):
    return _flat(jax.grad(lambda model: (weights * model.goodness(states)).sum())(model))


@over("name clamped", lambda case: case.kind == "gibbs")
@pytest.mark.full(beyond=4)
def test_a_hot_sweep_is_exact_at_its_own_temperature_and_wrong_at_another(name, clamped, key):
    model = zoo.MATRIX[name]()
    given = given_for(model, clamped)
    options = {"given": given[: model.num_visible]} if clamped else {}
    hot = boltz.sample(model, key, 16_000, temperature=1.4, num_sweeps=30, hidden=True, **options)
    assert ref.Exact(model, given, 1.4).p_value(hot) > ref.THRESHOLD
    assert ref.Exact(model, given).p_value(hot) < ref.THRESHOLD


@over("name clamped", lambda case: case.kind == "gibbs" and case.name not in zoo.NETWORKS)
def test_drawing_every_unit_at_once_fails(name, clamped, key):
    model = zoo.MATRIX[name]()
    given, structure, coding = given_for(model, clamped), model.structure(), model.coding()
    exact = ref.Exact(model, given)
    x = coding.encode(jnp.asarray(exact.draw(CHAINS), jnp.float32))
    held = coding.encode_mask(~np.isnan(given)) & ~structure.space.real
    field = independent.holding(structure.couple(x) + structure.bias, x, held)
    at_once = coding.decode(sweeps.independent(structure.space, key, field))
    assert 0 <= exact.p_value(np.where(np.isnan(given), at_once, given)) < ref.THRESHOLD


@pytest.mark.parametrize("kind", ["gradients", "langevin"])
def test_proposals_without_their_test_fail(kind, key, monkeypatch):
    model = zoo.mlp(5)  # of a size that no other test has compiled
    exact, given = ref.Exact(model), np.full(5, np.nan)
    monkeypatch.setattr(proposals.Moves, "_test", lambda _, key, old, new, ratio: (new, ratio))
    assert exact.p_value(run(model, kind, key, exact.draw(CHAINS + 1), given, 10)) < ref.THRESHOLD


@over("name clamped", lambda case: case.kind == "gibbs")
def test_day_draws_from_the_posterior(name, clamped, key):
    model = zoo.MATRIX[name]()
    row = ref.exact_rows(model, 1)[0]
    if not (clamped and model.num_hidden):
        row[[0, 2, 4 % len(row)]] = np.nan
    states = boltz.day(model, key, np.tile(row, (CHAINS, 1)))
    assert ref.Exact(model, row).p_value(states) > ref.THRESHOLD


@pytest.mark.parametrize("name", ["dbm", *full("rbm", "rbm-gaussian", "graph-restricted")])
def test_hidden_means_leave_the_statistics_as_they_are(name):
    model = zoo.MATRIX[name]()
    states, weights = ref.Exact(model).draw(200_000), np.full(200_000, 1 / 200_000)
    units = model.structure().with_hidden_means(model.coding().encode(jnp.float32(states)))
    means = model.coding().decode(units)
    assert (means % 1 != 0)[:, model.num_visible :].any()
    np.testing.assert_allclose(
        _statistics(model, means, weights), _statistics(model, states, weights), atol=0.015
    )


@over("name kind backend clamped")
def test_a_step_resumes_bit_for_bit(name, kind, backend, clamped, key):
    model, sampler = zoo.MATRIX[name](), zoo.SAMPLERS[kind](1)
    given, (first_key, second_key) = given_for(model, clamped), jax.random.split(key)
    start, clamp = ref.Exact(model, given).draw(CHAINS), clamp_of(given)
    state = sampler.init(key, model, CHAINS if kind == "tempering" else 1)
    state = state._replace(states=jnp.asarray(start, jnp.float32))
    state = sampler.step(first_key, model, state, clamp=clamp)[0]
    stored = jax.device_put(jax.device_get(state))
    whole = sampler.step(second_key, model, state, clamp=clamp)[0]
    model, sampler = zoo.MATRIX[name](), zoo.SAMPLERS[kind](1)
    resumed = sampler.step(second_key, model, stored, clamp=clamp)[0]
    chex.assert_trees_all_equal(resumed, whole)
    assert (whole.states != state.states).any()


@over("name kind")
def test_a_step_traces_once_and_lowers_with_accurate_products(name, kind, key, monkeypatch):
    monkeypatch.delenv("BOLTZ_BACKEND", raising=False)  # the GPU kernels have their own such test
    model, sampler = zoo.MATRIX[name](), zoo.SAMPLERS[kind](2)
    state = jax.eval_shape(lambda: sampler.init(key, model, 8))
    for clamp in (None, ~np.isnan(given_for(model, True))):
        traced = jax.jit(sampler.step).trace(key, model, state, clamp=clamp)
        # A step returns the types that it takes, so the next one needs no new trace.
        types = [(x.shape, x.dtype) for x in jax.tree.leaves((state, traced.out_info[0]))]
        assert types[: len(types) // 2] == types[len(types) // 2 :]
        text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
        assert "@boltz_" not in text  # the native kernels
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products or name.startswith("graph")
        assert all(map(ref.is_unrounded, products))
