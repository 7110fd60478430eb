"""Each page runs from top to bottom in an empty folder, and what it says of its examples is true.

A Python block that begins with `# NAME.py` is saved as that file. The others share their names.
A command's budget is cut to a fifth of a minute.
"""

import functools
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import reference as ref
from flax import nnx
from pages import PAGES, blocks
from pytest import approx

import boltz
from boltz.cli.main import run as cli
from boltz.interop import adabmdca, proteins
from boltz.models import FAMILIES, RECIPES

KEY = jax.random.key(0)
INDEPENDENT_PIXELS = -24.9


def write_the_readers_files():
    random = np.random.default_rng(0)
    mood = random.normal(size=(1200, 1))
    answers = np.clip(np.round(3 + mood + random.normal(size=(1200, 3))), 1, 5)
    np.savetxt("survey.csv", answers, "%d", ",", header="trust,hope,calm", comments="")
    np.savetxt("raster.csv", random.random((1200, 8)) < 0.1 + 0.3 * (mood > 1), "%d", ",")
    Path("names.txt").write_text("anna\nhannah\notto\nbob\n" * 300)
    # Sites 2 and 7, which are residues 40 and 44, have opposite charges.
    rows = random.choice(list("FCLEKPYT-"), (400, 8))
    rows[:, [1, 6]] = np.array([["E", "K"], ["K", "E"]])[random.integers(0, 2, 400)]
    rows[range(1, 13), 3] = list("XBZ") * 4
    rows[0] = list("FELXP-KT")
    names = ["BPT1_BOVIN/39-45", *(f"s{i}" for i in range(1, 400))]
    records = (f">{name}\n{''.join(row)}\n" for name, row in zip(names, rows, strict=True))
    Path("family.fasta").write_text("".join(records))


def calls_in(script):
    """Bash expands the loops and the patterns."""
    shown = 'boltz() { printf "%s\\t" "$@"; echo; }\n' + script
    lines = subprocess.run(["bash", "-ec", shown], check=True, capture_output=True, text=True)
    return [line.split("\t")[:-1] for line in lines.stdout.splitlines()]


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    """Returns the page's names, and as `printed` its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write_the_readers_files()

    def run_page(page, module=__name__):
        names = {"__name__": module}
        for language, code in blocks(page):
            if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
                Path(file[1]).write_text(code, "utf-8")
            elif language == "python":
                exec(code, names)
            elif language == "sh":
                for arguments in calls_in(re.sub(r"minutes=\d+", "minutes=0.2", code)):
                    assert cli(arguments) == 0, arguments
        return SimpleNamespace(**names, printed=capsys.readouterr().out)

    yield run_page
    sys.modules.pop("mine", None)


def learned(run, nats):
    return run.validation.value > run.history[0]["valid_log_likelihood"] + nats


@pytest.mark.full
def test_readme(run_page):
    page = run_page("README")
    (code,) = (code for language, code in blocks("README") if language == "python")
    assert len([line for line in code.splitlines() if line]) <= 15
    assert float(page.printed.split()[0]) > INDEPENDENT_PIXELS + 7
    assert Path("dreams.png").exists() and Path("runs/conv/report.html").exists()


def test_contributing(run_page, request):
    for registry in (FAMILIES, RECIPES):
        request.addfinalizer(functools.partial(registry.pop, "hopfield", None))
    page = run_page("CONTRIBUTING", module="boltz.models.hopfield")
    assert type(boltz.load("runs/hopfield")) is page.Hopfield
    means = boltz.expectation(page.model, lambda x: x, KEY, method="exact").value
    assert page.samples.mean(0) == approx(means, abs=0.05)
    assert page.printed.endswith("passed\n")
    assert page.run.validation.value > -boltz.entropy(page.model, KEY).value - 0.3


def test_index(run_page):
    run_page("index")
    assert boltz.load("runs/digits").num_visible == 64


def test_tutorial(run_page):
    page = run_page("tutorial")
    assert dict(blocks("tutorial"))["text"] in page.printed
    assert page.estimate.method == "exact"
    assert [page.estimate.value, page.start] == approx([-2.30, -2.85], abs=0.01)
    assert [page.dreams[:, 3].mean(), page.rainy[:, 3].mean()] == approx([0.3, 0.5], abs=0.08)
    assert page.answer.probabilities(0)[0] == approx([0.03, 0.94, 0.03], abs=0.015)
    assert not np.isnan(page.filled).any() and Path("runs/days/report.html").exists()
    for name, count in (("dreams.csv", 1000), ("filled.csv", 3000)):
        data = boltz.load_data(name, split="none")
        assert data.schema == page.data.schema
        assert len(data.train) == count and not np.isnan(data.train).any()


@pytest.mark.full
def test_own_goodness(run_page):
    page = run_page("own-goodness")
    assert page.estimate.reliable and page.estimate.value == approx(-17, abs=0.5)
    assert ref.same_parameters(page.again, page.run.model)
    assert page.gated.affine and page.codes.shape == (300, 100)
    assert np.median(page.drawn[:, 1]) == approx(2.25, abs=0.3)
    assert ref.same_parameters(page.corrected.model.base, page.base)
    triple = page.WithTriple(3, rngs=nnx.Rngs(0))
    triple.strength[...] += 5
    chance = np.exp(boltz.log_likelihood(triple, np.ones((1, 3)), KEY).value)
    assert chance == approx(np.exp(5) / (np.exp(5) + 7), abs=0.005)


def test_sweeps(run_page):
    page = run_page("sweeps")
    assert Path("widths.pdf").read_bytes().startswith(b"%PDF")
    row, texts = r"^(\d+) +3 +(\S+) ± (\S+) +(\S+) ± (\S+)$", dict(blocks("sweeps"))["text"]
    found, stated = (np.array(re.findall(row, x, re.M), float) for x in (page.printed, texts))
    assert found[:, 0].tolist() == stated[:, 0].tolist() == [32, 4]
    wide, narrow = found
    assert wide[3] - wide[4] > narrow[3] + narrow[4]
    # Another processor's rounding acts as other seeds do.
    assert (np.abs(found - stated)[:, 1::2] <= (found + stated)[:, 2::2]).all()
    assert page.model.net.hidden.out_features == 32


@pytest.mark.full
def test_training(run_page):
    page = run_page("training")
    assert learned(page.run, 3) and Path("runs/auto/search.json").exists()
    ring = np.roll(np.eye(12, dtype=bool), 1, 1)
    np.testing.assert_array_equal(page.found, ring | ring.T)
    assert page.sparse.to_arrays()["weights"][ring].mean() < 0.45
    np.testing.assert_allclose(page.refit.to_arrays()["weights"][ring], 0.5, atol=0.07)
    assert ((page.weights.lower < 0.5) & (page.weights.upper > 0.5))[ring].mean() > 0.6


def test_inference(run_page):
    page = run_page("inference")
    assert page.estimate.reliable and page.estimate.lower > INDEPENDENT_PIXELS + 4
    assert (page.endings[:, :32] == page.top_half[:32]).all()
    assert boltz.score(page.model, page.cooled).mean() > boltz.score(page.model, page.dreams).mean()
    t, log_z = np.tanh(0.5), np.log((2 * np.cosh(0.5)) ** 12 + (2 * np.sinh(0.5)) ** 12)
    product, text = (t + t**11) / (1 + t**12), PAGES["inference"].read_text("utf-8")
    assert [page.neighbours.value, page.entropy.value] == approx([product, log_z - 6 * product])
    assert f"# {page.neighbours}" in text and f"# {page.entropy}" in text
    assert page.heat.value.shape == (10,) and page.path.values.shape == (20, 64)
    temperature = page.report.effective_temperature
    assert 1 < temperature.lower < 1.1 < temperature.upper and page.report.moments.num_beyond
    assert [x.state for x in page.report.missed_modes] == [(-1,) * 12]


@pytest.mark.full
def test_data(run_page):
    page = run_page("data")
    assert page.model.units == boltz.Levels([1, 2, 3, 4, 5])
    assert set(Path("dreams.txt").read_text()) <= set("anhotb\n")


@pytest.mark.full
def test_own_loop(run_page):
    page = run_page("own-loop")
    assert learned(page.run, 1) and learned(page.by_noise, 2) and learned(page.by_replay, 2)
    assert page.run.history[-1]["weight_norm"] > 5 * page.run.history[0]["weight_norm"]
    np.testing.assert_array_equal(page.run.model.hidden_bias[...], page.first.hidden_bias[...])
    fitted = boltz.fit(page.first, page.data, steps=1000, validations=0).model
    np.testing.assert_equal(page.averaged.to_arrays(), fitted.to_arrays())
    own = boltz.log_likelihood(page.model, page.data.valid, KEY)
    assert own.value > boltz.fit(page.first, page.data).validation.value - 0.2


def test_accelerators(run_page):
    page = run_page("accelerators")
    assert page.chains.states.shape == (128 * jax.device_count(), 80)
    assert page.chains.states.sharding.mesh == page.mesh


@pytest.mark.full
def test_science(run_page):
    page = run_page("science")
    assert Path("contacts.csv").read_text().splitlines()[1].startswith("40,44,")
    assert len(Path("scan.csv").read_text().splitlines()) == 1 + 6 * 19
    assert boltz.load_data("dreams.fasta", split="none").train.shape == (1000, 8)
    first, second, both = proteins.mutations(page.potts, page.focus, "E40K,K44E,E40K:K44E").score
    assert max(first, second) < -1 < both
    np.testing.assert_equal(adabmdca.read("params.dat").to_arrays(), page.potts.to_arrays())
    assert "potential" in Path("couplings.csv").read_text()
    assert "trust,hope" in Path("network.csv").read_text()
    assert learned(page.run, 0.5) and page.verdict.passed
    assert 0.49 < np.abs(page.run.model.to_arrays()["weights"]).max() <= 0.5
    assert page.accuracy > 0.9


@pytest.mark.full
def test_models(run_page):
    page = run_page("models")
    assert page.deep.num_hidden == 600 and page.ising.num_visible == 64 * 64
    assert boltz.log_partition(page.pair, KEY).value == approx(1.8201, abs=1e-4)
    assert boltz.log_likelihood(page.product, page.data.test[:, :64], KEY).reliable
    train, test = page.data.train, page.data.test
    assert (page.chances.argmax(1) == test[:, 64]).mean() > 0.9
    distances = np.abs(page.sevens[:, None, :64] - train[:, :64]).sum(-1)
    assert (train[distances.argmin(1), 64] == 7).mean() >= 0.85


@pytest.mark.full
def test_studies(run_page):
    run_page("studies")
    assert Path("studies/dreams_quick_figure.png").exists()


def test_every_page_with_an_example_is_run():
    with_examples = {page for page in PAGES if {"python", "sh"} & dict(blocks(page)).keys()}
    assert with_examples == set(re.findall(r'run_page\("([\w-]+)"', Path(__file__).read_text()))
