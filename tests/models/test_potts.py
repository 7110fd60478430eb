"""Potts models that keep each coupling once, or couple only some pairs, and what was stored."""

import hashlib
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED
from pytest import approx
from safetensors.numpy import load_file

import boltz
from boltz.bench import fits
from boltz.cli.main import run as cli
from boltz.interop import adabmdca, proteins
from boltz.kernels import backends

ROWS = np.load(SAVED / "released_potts.npy")


def whole(sparse):
    """The same distribution, with every pair coupled."""
    weights, bias = ref.dense(sparse)
    shape = sparse.num_sites, sparse.num_states
    return boltz.Potts.from_arrays(weights=weights.reshape(shape * 2), bias=bias.reshape(shape))


def test_an_edge_may_be_given_either_way_round():
    block = np.arange(9.0).reshape(1, 3, 3)
    model = boltz.Potts.from_arrays(weights=block, bias=np.zeros((3, 3)), edges=[[2, 0]])
    assert model.edges.tolist() == [[0, 2]]
    assert model.goodness(np.array([[1, 0, 2]])) == approx([block[0, 2, 1]])


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([[0, 1], [1, 0]], r"nodes \[0, 1\].* twice"),
        ([[0, 1], [2, 2]], r"edges\[1\] is a self-loop"),
        ([[0, 3]], "from 0 to 2"),
        ([[0, 1.5]], "from 0 to 2"),
        ([0, 1], r"must be \[edges, 2\]"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(boltz.InputError, match=message):
        boltz.Potts(3, 3, edges=edges, rngs=nnx.Rngs(0))


@pytest.mark.parametrize("name", ["potts", "potts_sparse"])
@pytest.mark.parametrize("backend", ["auto", "jax"])
def test_the_goodness_has_derivatives_of_every_kind(name, backend):
    structure = (model := zoo.MATRIX[name]()).structure()
    states = jnp.asarray(model.coding().encode(ref.exact_rows(model, 5)), jnp.float32)

    def found(couple):
        def loss(weights, x):
            return jnp.sin(couple(weights, x)).sum()

        each = jax.vmap(jax.grad(loss), (None, 0))(structure.weights, states[:, None])
        return jax.hessian(loss, (0, 1))(structure.weights, states), each

    with backends.using(backend):
        ours = jax.jit(lambda: found(lambda w, x: structure.with_arrays([w, 0]).couple(x)))()
    plain = jax.jit(lambda: found(lambda w, x: x @ structure.pairs.matrix(w)))()
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-5), ours, plain)


def test_a_model_too_large_for_the_hosts_own_products_scores_alike(monkeypatch):
    model, key = zoo.MATRIX["potts_sparse"](), jax.random.key(0)
    rows = ref.with_gaps(ref.exact_rows(model, 20))
    monkeypatch.setattr("boltz.core.blocks._MOST_ON_HOST", 0)
    found = boltz.log_likelihood(model, rows, key).per_row
    assert found == approx(ref.log_likelihoods(model, rows), abs=1e-5)


def test_the_tools_read_a_sparse_model_as_the_whole_one(tmp_path):
    sparse = zoo.sparse_potts(7, 5)
    adabmdca.write(sparse, tmp_path / "params.dat", alphabet="rna")
    gauged = boltz.Potts.from_arrays(**sparse.to_arrays(gauge="zero_sum"))
    assert whole(gauged).bias[...] == approx(
        whole(sparse).to_arrays(gauge="zero_sum")["bias"].ravel(), abs=1e-5
    )
    for other in (whole(sparse), gauged, adabmdca.read(tmp_path / "params.dat")):
        scans = (proteins.mutations(x, "ACNUGAC", alphabet="rna").score for x in (sparse, other))
        np.testing.assert_allclose(*scans, atol=1e-5)


def test_pairs_that_are_not_coupled_do_not_pass_for_weak_ones():
    """Every norm is a product of its two sites' own sizes, so none is a contact."""
    edges, sizes = zoo.sparse_potts(40, 2, share=0.3).edges, np.linspace(1, 2, 40)
    weights = sizes[edges].prod(1)[:, None, None] * (np.eye(2) - 0.5)
    model = boltz.Potts.from_arrays(weights=weights, bias=np.zeros((40, 2)), edges=edges)
    assert np.abs(proteins.contact_scores(model)).max() < 0.2
    assert np.abs(proteins.contact_scores(whole(model))).max() > 2


def test_screening_keeps_a_planted_trees_edges(tmp_path, caplog):
    family, listed = fits.plant(tmp_path, 12, 3000)
    flags = ["--config.model.num_edges=14", "--config.train.objective=pseudolikelihood"]
    assert (
        cli(["train", "--config=potts", f"--data={family}", f"--workdir={tmp_path}/run", *flags])
        == 0
    )
    model, edges = boltz.load(tmp_path / "run"), {*map(tuple, np.loadtxt(listed, int).tolist())}
    assert len(model.edges) == 14 and edges <= {*map(tuple, (model.edges + 1).tolist())}
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["converged"] is True


def test_a_file_holds_each_coupling_once(tmp_path):
    boltz.save(zoo.potts(4, 3), tmp_path / "model.safetensors")
    assert load_file(tmp_path / "model.safetensors")["weights"].shape == (6, 3, 3)


@pytest.mark.parametrize("name", ["potts_sparse", "protein"])
def test_files_of_version_6_open(name):
    assert ref.same_parameters(boltz.load(SAVED / f"{name}_v6.safetensors"), zoo.MATRIX[name]())


def test_a_released_run_opens_whole_and_goes_on(tmp_path):
    """It was made by the `fit` below at commit 41644fa, and interrupted at step 150."""
    recorded = json.loads((SAVED / "released_potts.json").read_text())
    stopped = boltz.load(folder := shutil.copytree(SAVED / "released_potts", tmp_path / "run"))
    assert stopped.goodness(ROWS[:6]) == approx(recorded["goodness"], abs=1e-6)
    for replica, goodness in zip(stopped.replicas, recorded["replicas"], strict=True):
        assert replica.goodness(ROWS[:6]) == approx(goodness, abs=1e-6)
    matrices = load_file(folder / "model.ladder.safetensors")["earlier/0"].reshape(-1, 4, 3, 4, 3)
    assert len(matrices) == recorded["earlier"]
    np.testing.assert_array_equal(stopped.ladder.earlier[0][:, 1], matrices[:, 0, :, 2])

    seen, settings = {}, {"steps": 300, "bootstrap": 2, "validations": 4, "num_chains": 32}
    run = boltz.fit(
        *(boltz.Potts(4, 3, rngs=nnx.Rngs(0)), ROWS),
        workdir=folder,
        callback=lambda model, record: seen.update({record["step"]: model.couplings[...]}),
        **settings,
    )
    assert min(seen) > 150 and run.step == 300
    then = stopped.couplings[...]
    others = then, then.mT, then[::-1], 0 * then  # as it was, misread in two ways, or forgotten
    assert np.argmin([np.linalg.norm(seen[min(seen)] - x) for x in others]) == 0
    np.testing.assert_array_equal(run.model.ladder.earlier[0][:2], stopped.ladder.earlier[0])


def test_a_run_with_checkpoints_of_version_5_goes_on(tmp_path):
    folder = shutil.copytree(SAVED / "lbfgs_run_v5", tmp_path / "run")
    stopped, settings = boltz.load(folder), {"objective": "pseudolikelihood", "validations": 0}
    run = boltz.fit(boltz.Potts(4, 3, rngs=nnx.Rngs(0)), ROWS, steps=9, workdir=folder, **settings)
    assert run.history[-1]["converged"]
    np.testing.assert_allclose(run.model.couplings[...], stopped.couplings[...], atol=0.05)


@pytest.mark.parametrize(("steps", "converged"), [(600, True), (3, False), (10, False)])
def test_a_fit_by_likelihood_says_whether_it_has_converged(steps, converged, tmp_path, caplog):
    model = boltz.Potts(4, 3, rngs=nnx.Rngs(0))
    with caplog.at_level("INFO", "boltz"):
        boltz.fit(model, ROWS, steps=steps, workdir=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["converged"] is converged
    assert ("has converged" if converged else "has not converged") in caplog.text


def test_mutations_are_averaged_over_replicas_that_share_their_data(tmp_path, capsys):
    family, _ = fits.plant(tmp_path, 3, 1500)
    flags = [f"--config.train.{x}" for x in ("steps=60", "bootstrap=2")]
    flags += ["--config.model.num_hidden=3", f"--data={family}", f"--workdir={tmp_path}/run"]
    assert cli(["train", "--config=protein", *flags]) == 0
    model = boltz.load(tmp_path / "run")
    fitted = [model, *model.replicas]
    each = np.array(
        [np.diff(ref.log_likelihoods(x, np.array([[1, 2, 3], [1, 5, 3]]))) for x in fitted]
    )
    found = proteins.mutations(model, "ACD", ["C2F"])
    assert np.ptp(each) > 1e-3 and found.score == approx(each.mean(), abs=1e-4)
    assert found.lower is None and "mean of 3 fits" in found.method
    capsys.readouterr()
    assert cli(["mutations", f"--model={tmp_path}/run", f"--output={tmp_path}/scan.csv"]) == 0
    assert "interval" not in capsys.readouterr().out
    covariance = model.likeness[...] @ model.likeness[...].T
    isoleucine, valine, aspartate = map(model.schema.alphabet.index, "IVD")
    assert covariance[isoleucine, valine] > 0 > covariance[isoleucine, aspartate]


def test_a_protein_rbm_starts_at_independent_sites_and_has_no_couplings_to_mask():
    model = boltz.ProteinRBM(4, 3, 2, rngs=nnx.Rngs(0))
    rows = np.random.default_rng(0).choice(3, (3000, 4), p=[0.7, 0.2, 0.1])
    begun = boltz.init(model, rows)[0].model
    chances = np.exp(
        ref.log_likelihoods(begun, np.array([[x, np.nan, np.nan, np.nan] for x in range(3)]))
    )
    assert chances == approx([0.7, 0.2, 0.1], abs=0.03)
    for setting in ({"l1": 0.1}, {"centring": True}, {"absent": np.zeros((4, 2))}):
        with pytest.raises(boltz.InputError, match="pairwise model"):
            boltz.fit(model, rows, **setting)


def test_a_mask_has_the_checksum_that_the_release_stored(tmp_path):
    """It is that of the mask over the units, with its diagonal."""
    mask = np.eye(4) + np.eye(4, k=2)
    run = boltz.fit(
        boltz.Potts(4, 3, rngs=nnx.Rngs(0)), ROWS, absent=mask, steps=9, workdir=tmp_path
    )
    bits = np.packbits(np.kron(mask + mask.T, np.ones((3, 3))) > 0).tobytes()
    stored = json.loads((tmp_path / "config.json").read_text())["train"]["absent"]
    assert stored == hashlib.sha256(bits).hexdigest()[:8]
    assert run.model.couplings[...].any((1, 2)).tolist() == [1, 0, 1, 1, 0, 1]


class Tilted(boltz.Potts):
    def goodness(self, states):
        return super().goodness(states) + (states[:, 0] == states[:, 2])


def test_a_subclass_that_was_stored_with_a_matrix_opens():
    """The file is of version 5, and holds the arrays of `zoo.potts(4, 3)`."""
    model = boltz.load(SAVED / "potts-subclass_v5.safetensors", like=Tilted(4, 3, rngs=nnx.Rngs(0)))
    np.testing.assert_array_equal(model.couplings[...], zoo.potts(4, 3).couplings[...])
