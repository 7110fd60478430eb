"""The notebooks run at small sizes, and use only public names."""

import base64
import io
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from PIL import Image
from project import ROOT, private_names

import boltz

NAMES = ["1_dreams", "2_own_goodness", "3_own_data", "4_four_claims"]


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_valid_has_no_outputs_and_starts_as_the_others_do(name):
    notebook = read(name)
    nbformat.validate(notebook)
    first, *rest = code(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in (first, *rest))
    assert first.source == code(read(NAMES[0]))[0].source
    assert not any("BOLTZ_QUICK" in cell.source for cell in rest)
    assert notebook.metadata.accelerator == "GPU"
    assert f"{name}.ipynb" in (ROOT / "docs/notebooks.md").read_text()
    for page in re.findall(r"docs/[\w-]+\.md", "\n".join(cell.source for cell in notebook.cells)):
        assert (ROOT / page).exists()


def test_only_public_names_are_used():
    assert sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")) == NAMES
    for name in NAMES:
        assert not private_names("\n".join(cell.source for cell in code(read(name))))
    wrong = "import boltz.runs\nfrom boltz.data import load\nboltz.core.x, boltz.fit, model._bias"
    assert private_names(wrong) == {"boltz.runs", "boltz.data", "core", "_bias"}


def test_the_claims_end_with_the_verdicts_of_the_full_studies():
    text = "\n".join(cell.source for cell in read("4_four_claims").cells)
    quoted = re.findall(r"full study's verdict: (\w+)\..*`boltz study (\w+)", text)
    assert len(quoted) == 4
    for verdict, study in quoted:
        assert f"(#{study}) | {verdict.title()} |" in (ROOT / "docs/studies.md").read_text()


# The notebooks themselves, each in a kernel of its own.


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Returns all the text that a notebook shows, and the number of its figures."""
    monkeypatch.setenv("BOLTZ_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.chdir(tmp_path)

    def execute(notebook):
        NotebookClient(notebook, timeout=900).execute()
        outputs = [output for cell in code(notebook) for output in cell.outputs]
        shown = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
        figures = [each["image/png"] for each in shown if "image/png" in each]
        for figure in figures:
            pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(figure))).convert("L"))
            assert min(pixels.shape) > 100 and pixels.std() > 10
        text = "\n".join(each["text/plain"] for each in shown)
        assert "Device: cpu" in text
        assert not re.search("(Mixing|Runtime|User|Deprecation)Warning", text)
        return text, len(figures)

    return execute


def number(text, before):
    return float(re.search(re.escape(before) + r"\s*([-+]?\d+(\.\d+)?(e[-+]\d+)?)", text)[1])


@pytest.mark.full
def test_a_machine_dreams(execute):
    text, figures = execute(read("1_dreams"))
    assert figures == 6
    assert number(text, "The machine:") > number(text, "Independent pixels:") + 3
    assert 1 < number(text, "A dream is on average") < 10  # neither copies nor noise


@pytest.mark.full
def test_ones_own_goodness_and_loop_learn_what_pairs_cannot(execute):
    text, figures = execute(read("2_own_goodness"))
    assert figures == 2
    assert number(text, "with pairs:") < number(text, "Of coin flips:") + 0.02
    for way in ("with triples:", "by fit:"):
        assert abs(number(text, way) - number(text, "the true source:")) < 0.3
    assert number(text, "\ntriples:") < 10 < 40 < number(text, "\npairs:")


@pytest.mark.full
def test_ones_own_table_comes_back_with_its_gaps_filled(execute):
    text, figures = execute(read("3_own_data"))
    assert figures == 2
    scores = re.findall(r"(?:share wrong|mean error) +(\S+) +(\S+)", text)
    model, rival = np.array(scores, float).T
    assert len(scores) == 6 and (model / rival).mean() < 0.8
    given, completed = pd.read_csv("commuters.csv"), pd.read_csv("completed.csv")
    assert given.isna().any(axis=None) and completed.notna().all(axis=None)
    pd.testing.assert_frame_equal(completed.mask(given.isna()), given)
    assert boltz.load("model.safetensors").schema.names == tuple(given.columns[1:])


@pytest.mark.full
def test_the_four_claims_are_measured(execute):
    text, figures = execute(read("4_four_claims"))
    assert figures == 4
    findings = re.findall(r"^(.*): [-+]\d\S* ± \d\S* → (.*)$", text, re.MULTILINE)
    assert len(findings) == text.count("→") == 14
    assert dict(findings)["Change in log p of excess dreams, per update"] == "forgotten"
    assert dict(findings)["Powerful minus simple, at 10,000 rows"] == "powerful leads"
    assert number(text, "valid_error: least") < 0.4  # blind guessing gets 0.9 wrong


def test_a_finding_takes_a_side_only_when_its_interval_does(capsys):
    names = {"FULL": False}
    exec("import jax\n" + code(read("4_four_claims"))[1].source, names)
    for values in ([4, 5, 6], [-4, -5, -6], [1, 2, 3], [9]):
        names["report"]("x", values, "up", "down")
    out = capsys.readouterr().out
    assert re.findall("→ (.*)", out) == ["up", "down", "undecided", "undecided"]
    assert "+5 ± 2.5" in out  # 4.303 / √3
