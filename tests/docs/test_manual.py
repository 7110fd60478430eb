"""The manual as a whole: every example runs, every command parses, and every link resolves."""

import ast
import contextlib
import functools
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from absl import flags
from flax import nnx
from project import ROOT
from pytest import approx

import boltz
from boltz.cli import config
from boltz.cli.main import COMMANDS, find
from boltz.cli.main import run as cli

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
LINK = re.compile(r"\[([^\]]*)\]\(([^)\s]+)\)")


def blocks(page, language):
    return [code for x, code in FENCED.findall(PAGES[page].read_text("utf-8")) if x == language]


def prose(path):
    return FENCED.sub("", path.read_text("utf-8"))


def commands(page):
    """The arguments of each call of boltz in the page's shell blocks."""
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    text = re.sub(r"=\$\w+", "=1", text)  # the variable of a loop
    text = re.sub(r"python (train|sample)\.py", r"boltz \1", text)
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return [words[1:] for words in lines if words[:1] == ["boltz"]]


def run_block(page, index, names):
    """Runs it in `names`, whose list `shown` gets the value of each bare expression."""
    for statement in ast.parse(blocks(page, "python")[index]).body:
        if isinstance(statement, ast.Expr):
            names["shown"].append(eval(ast.unparse(statement), names))
        else:
            exec(ast.unparse(statement), names)


def sizes(models):
    return [(type(model).__name__, model.num_visible, model.num_hidden) for model in models]


def follows(samples, model, given=()):
    return len(samples) == 1000 and ref.Exact(model, given).p_value(samples) > ref.THRESHOLD


def chance_of_three_ones(family, key):
    model = family(3, rngs=nnx.Rngs(0))
    model.strength[...] += 5
    return np.exp(boltz.log_likelihood(model, np.ones((1, 3)), key).value)


def digits():
    return {"model": boltz.RBM(64, 16, rngs=nnx.Rngs(0)), "data": boltz.load_data("digits")}


def small():
    return {"model": zoo.rbm(4, 3), "row": np.array([1, 0, np.nan, np.nan])}


def tilted():
    """Its best state is all up, whose chance is about 0.1 at a temperature of 1."""
    return {"model": zoo.ferromagnet(6, 0.05, 0.25)}


def two_modes():
    return {"model": zoo.ferromagnet(12, 0.5)}


def counted():
    counts = {"counts": np.arange(1, 9), "test_counts": np.arange(8, 0, -1)}
    rows = np.indices((2, 2, 2)).reshape(3, 8).T
    model = boltz.BoltzmannMachine(3, 0, rngs=nnx.Rngs(0))
    return {"model": model, "rows": rows, "test_rows": rows, **counts}


def one_hot():
    codes = np.random.default_rng(0).integers(3, size=(500, 2))
    return {"data": boltz.load_data(np.eye(3)[codes].reshape(500, 6))}


def board():
    class Net(nnx.Module):
        def __call__(self, x):
            return (x[:, 1:] * x[:, :-1]).sum((1, 2))

    return {"net": Net()}


def saved_rows():
    np.save("rows.npy", np.random.default_rng(0).integers(2, size=(1200, 100), dtype=np.uint8))
    return {}


def their_rbm():
    from sklearn import neural_network

    from boltz.interop.sklearn import BernoulliRBM

    rows = boltz.load_data("digits").test
    fitted = neural_network.BernoulliRBM(8, n_iter=1, random_state=0).fit(rows)
    return {"BernoulliRBM": BernoulliRBM, "fitted": fitted, "test": rows}


# (page, block): what makes the names and files that it assumes, then each claim that it makes true.
FRAGMENTS = {
    ("commands", 0): (dict, "get_config().model.num_hidden == 0"),
    ("data", 0): (dict, "model.num_visible == 64"),
    ("large-data", 0): (saved_rows, "first.shape == (1000, 100) and hidden.shape[1] == 200"),
    ("models", 0): (
        dict,
        "sizes(shown) == 2 * [('BoltzmannMachine', 64, 32)] + 3 * [('Potts', 53, 0)]",
        "shown[2].num_states == shown[3].num_states == 21",
        "boltz.log_partition(shown[1], key).value == approx(96 * np.log(2), abs=0.01)",
    ),
    ("models", 1): (
        dict,
        "sizes(shown) == 2 * [('RBM', 784, 500), ('DBM', 784, 600)]",
        "shown[1].layers == shown[3].layers == (500, 100)",
    ),
    ("models", 2): (
        dict,
        "sizes(shown) == [('GraphMachine', 64 * 64, 0)] + 2 * [('GraphMachine', 100, 20)]",
        "shown[0].goodness(np.ones((1, 64 * 64)))[0] == approx(0.44 * 2 * 64 * 64, rel=1e-4)",
        "np.array_equal(shown[1].edges, edges)",
        "shown[2].goodness((-1.0) ** np.arange(120)[None])[0] == -119",
    ),
    ("own-goodness", 1): (
        lambda: {"jnp": jax.numpy},
        "chance_of_three_ones(WithTriple, key) == approx(np.exp(5) / (np.exp(5) + 7), abs=0.005)",
    ),
    ("own-goodness", 2): (board, "model.num_visible == 64"),
    ("quality", 0): (digits, "quality.classifier.excess > 3"),  # the model is untrained
    ("report", 0): (dict, "Path('run.png').exists()"),
    ("sampling", 0): (
        small,
        "follows(shown[0], model) and not follows(shown[0], model, row)",
        "follows(shown[1], model, row)",
        "follows(shown[2], model)",  # so small a model forgets its start in ten sweeps
    ),
    ("sampling", 1): (
        tilted,
        "[x.shape for x in shown] == [(100, 6)] * 2",
        "all((shown[i] == 1).all(1).mean() > 0.95 for i in (0, 1))",
    ),
    ("sampling", 2): (digits, "state.states.shape == (256, 80) and 'barrier' in seen"),
    ("sampling", 3): (two_modes, "[diagnosis.mixed for diagnosis in shown] == [False, True]"),
    ("scikit-learn", 1): (their_rbm, "np.allclose(rbm.transform(test), fitted.transform(test))"),
    ("training", 0): (digits, "boltz.load('runs/mine').num_hidden == 16"),
    ("training", 1): (
        counted,
        "ref.Exact(run.model).p @ rows[:, 0] == approx(26 / 36, abs=0.1)",  # unweighted, 0.5
        "shown[0].value == approx(test_counts @ ref.log_likelihoods(run.model, rows) / 36, 1e-5)",
    ),
    ("images", 0): (dict, "sizes(shown) == [('ConvMachine', 784, 32 * 49 + 100)]"),
    ("experts", 0): (digits, "run.model.base.order[0] == 0 and estimate.reliable"),
    ("text", 0): (
        dict,
        "len(dreams) == 5 and filled == ['anna']",
        "0 > estimate.per_character > -1",
    ),
    ("units", 0): (dict, "model.units == tuple(units)"),
    ("units", 1): (dict, "model.units[0].whole", "np.isfinite(boltz.score(model, rows)).all()"),
    ("units", 2): (one_hot, "model.groups == ((0, 1, 2), (3, 4, 5))"),
    ("directed", 1): (digits, "boltz.log_likelihood(run.model, data.test, key).method == 'exact'"),
    ("hidden-real-base", 0): (digits, "codes.shape == (len(data.test), 100) and model.affine"),
    ("hidden-real-base", 1): (
        lambda: {"rows": np.random.default_rng(0).normal(3, 2, (2000, 2))},
        "(drawn[:, 0] == 1.5).all() and drawn[:, 1].std() == approx(2, abs=0.3)",
        "density.centre[...] == approx(3, abs=0.2)",
    ),
    ("hidden-real-base", 2): (digits, "ref.same_parameters(run.model.base, base)"),
}

# The blocks that have a test of their own, in test_NAME.py.
ELSEWHERE = {
    "README": ("docs", [0]),
    "audit": ("audit", [0]),
    "averages": ("averages", [0]),
    "bootstrap": ("bootstrap", [0]),
    "devices": ("docs", [0]),
    "directed": ("docs", [0]),
    "ising": ("dimod_dreams", [0, 1]),
    "neurons": ("maxent", [0]),
    "objectives": ("objectives", [0]),
    "own-goodness": ("docs", [0, 3]),
    "own-loop": ("docs", [0, 1]),
    "own-parts": ("parts", [0, 1, 2]),
    "proteins": ("proteins", [0]),
    "scikit-learn": ("sklearn", [0]),
    "sweeps": ("compare", [0]),
    "units": ("docs", [3]),
}


def test_no_example_goes_untested():
    tested = set(FRAGMENTS)
    for page, (test, indices) in ELSEWHERE.items():
        assert f"{page}.md" in (ROOT / f"tests/test_{test}.py").read_text("utf-8")
        tested |= {(page, index) for index in indices}
    pages = PAGES.keys() - {"tutorial"}  # which runs whole
    assert tested == {(page, i) for page in pages for i in range(len(blocks(page, "python")))}


@pytest.mark.parametrize(("page", "index"), FRAGMENTS)
@pytest.mark.full(beyond=6)
def test_a_fragment_makes_its_claims_true(page, index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(boltz, "fit", functools.partial(boltz.fit, steps=10, validations=1))
    given, *claims = FRAGMENTS[page, index]
    assert claims
    # The block has only the names that docs/api.md takes for granted, and those that it is given.
    names = {"boltz": boltz, "jax": jax, "np": np, "nnx": nnx, "key": jax.random.key(0)}
    names |= {"shown": [], **given()}
    for claim in claims:  # one that holds without the block says nothing of it
        with contextlib.suppress(NameError, IndexError, FileNotFoundError, boltz.InputError):
            assert not eval(claim, globals() | names), claim
    run_block(page, index, names)
    for claim in claims:
        assert eval(claim, globals() | names), claim


@pytest.mark.full
def test_the_tutorial_gives_the_numbers_that_it_states(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("tutorial", "python")), names := {})
    assert blocks("tutorial", "text")[0] in capsys.readouterr().out
    assert names["estimate"].method == "exact"
    assert [names["estimate"].value, names["start"]] == approx([-2.30, -2.85], abs=0.01)
    assert [names[x][:, 3].mean() for x in ("dreams", "rainy")] == approx([0.3, 0.5], abs=0.08)
    assert names["answer"].probabilities(0)[0] == approx([0.03, 0.94, 0.03], abs=0.015)
    assert not np.isnan(names["filled"]).any()

    for arguments in commands("tutorial"):
        assert cli(arguments) == 0, arguments
    assert Path("runs/days/report.html").exists()
    for name, count in (("dreams.csv", 1000), ("filled.csv", 3000)):
        data = boltz.load_data(name, split="none")
        assert data.schema == names["data"].schema
        assert len(data.train) == count and not np.isnan(data.train).any()


def flags_of(command):
    assert command in COMMANDS
    find(command).define(values := flags.FlagValues())
    return values


def test_the_commands_have_real_flags_and_configs():
    calls = [arguments for page in PAGES for arguments in commands(page)]
    assert len(calls) > 40
    for arguments in calls:
        values = flags_of(arguments[0])
        if own := "--config=mine.py" in arguments:  # the reader's, with keys of its own
            config.admit(values, arguments)
        values(arguments)  # refuses a flag that is unknown, of the wrong type, or required
        if "config" in values and values.config is not None and not own:
            config.read(values.config)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_keys_and_scripts_that_a_page_names_exist(page):
    text = PAGES[page].read_text("utf-8")
    for command, rest in re.findall(r"`boltz ([a-z]+)([^`]*)`", text):
        values = flags_of(command)
        assert [x for x in re.findall(r" --([\w.]+)", rest) if x not in (*values, "help")] == []
    keys = {*config.KEYS, *re.findall(r"(?<!-)\bconfig\.([a-z_.]+) = ", text)}  # and the page's own
    assert set(re.findall(r"--config\.([a-z_.]+[a-z\d])\b(?!\.[A-Z])", text)) <= keys
    for name in re.findall(r"(?<![\w/])(?:scripts|configs|tests)/[\w.*]*[\w*]", text):
        assert any(ROOT.glob(name)), name


def anchors(path):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for _, link in LINK.findall(prose(PAGES[page])):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = PAGES[page].parent / name if name else PAGES[page]
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = prose(PAGES["README"]).split("\n## Docs\n")[1]
    assert set(re.findall(r"\(docs/([\w-]+)\.md\)", listed)) == PAGES.keys() - {"README"}


def test_the_mathematics_names_code_that_exists():
    places = re.findall(r"\[`([\w.]+)`\]\(\.\./(\S+?\.py)\)", prose(PAGES["mathematics"]))
    assert len(places) > 40
    for name, file in places:
        node = ast.parse((ROOT / file).read_text("utf-8"))
        for part in name.removeprefix(f"{Path(file).stem}.").split("."):
            node = next((x for x in node.body if getattr(x, "name", None) == part), None)
            assert node is not None, f"{file} does not define {name}"
