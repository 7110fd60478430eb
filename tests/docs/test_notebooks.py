"""The notebooks are stored with clean outputs, use only public names, and run at small sizes."""

import base64
import io
import json
import re
import runpy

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


def shown(notebook):
    """All the text that a notebook shows, and the number of its figures, none of which is blank."""
    outputs = [output for cell in code(notebook) for output in cell.outputs]
    parts = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
    figures = [each["image/png"] for each in parts if "image/png" in each]
    for figure in figures:
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(figure))).convert("L"))
        assert min(pixels.shape) > 50 and pixels.std() > 10
    return "\n".join(each["text/plain"] for each in parts), len(figures)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_valid_and_starts_as_the_others_do(name):
    notebook = read(name)
    nbformat.validate(notebook)
    first, *rest = code(notebook)
    assert first.source == code(read(NAMES[0]))[0].source
    assert first.metadata.cellView == "form"  # so that Colab folds it
    assert not any("BOLTZ_QUICK" in cell.source for cell in rest)
    assert notebook.metadata.accelerator == "GPU"


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_listed_and_names_files_that_exist(name):
    assert f"{name}.ipynb" in (ROOT / "docs/index.md").read_text()
    text = "\n".join(cell.source for cell in read(name).cells)
    for page in re.findall(r"docs/[\w-]+\.md", text):
        assert (ROOT / page).exists()
    assert set(re.findall(r"(\w+)\.ipynb", text)) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_holds_the_outputs_of_one_clean_run(name):
    """notebooks/refresh.py stores them."""
    notebook = read(name)
    first, *rest = code(notebook)
    assert not first.outputs and first.execution_count is None
    assert [cell.execution_count for cell in rest] == list(range(2, len(rest) + 2))
    assert not any("execution" in cell.metadata for cell in (first, *rest))
    for output in (output for cell in rest for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert set(output.get("data", ())) <= {"text/plain", "text/html", "image/png"}
    text, figures = shown(notebook)
    assert figures
    assert not re.search(r"(?<![\w.])/[\w.-]+/|\b[A-Z]:\\", text)  # an absolute path
    assert "widgets" not in notebook.metadata
    assert len(json.dumps(notebook)) < 500_000


def test_a_refresh_drops_progress_but_never_hides_a_warning(tmp_path):
    sources = (
        "import sys, warnings; print('Device')",
        "print('50%', file=sys.stderr); print('A result')",
        "warnings.warn('Not mixed')",
    )
    path, cells = tmp_path / "x.ipynb", [nbformat.v4.new_code_cell(x) for x in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    runpy.run_path(str(ROOT / "notebooks/refresh.py"))["refresh"](path)
    text, _ = shown(nbformat.read(path, as_version=4))
    assert re.match(r"A result\s+\S+ UserWarning: Not mixed", text)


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
    """Runs a notebook at small sizes, and returns what it shows."""
    monkeypatch.setenv("BOLTZ_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.chdir(tmp_path)

    def execute(notebook):
        NotebookClient(notebook, timeout=900).execute()
        text, figures = shown(notebook)
        assert "Device: cpu" in text
        assert not re.search("(Mixing|Runtime|User|Deprecation)Warning", text)
        return text, figures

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
def test_ones_own_network_learns_by_fit_and_by_hand(execute):
    text, figures = execute(read("2_own_goodness"))
    assert figures == 3
    for way in ("Pairwise:", "Deep:", "By hand:"):
        assert -24 < number(text, way) < -16  # independent pixels score −25


def test_the_stored_network_beats_the_pairwise_machine():
    text, _ = shown(read("2_own_goodness"))
    assert text.count("both sides agree") == 3
    assert number(text, "The network gains") > 5 * number(text, "standard error of")


@pytest.mark.full
def test_ones_own_table_comes_back_with_its_gaps_filled(execute):
    text, figures = execute(read("3_own_data"))
    assert figures == 2
    scores = re.findall(r"(?:share wrong|mean error) +(\S+) +(\S+)", text)
    model, baseline = np.array(scores, float).T
    assert len(scores) == 6 and (model / baseline).mean() < 0.8
    given, completed = pd.read_csv("commuters.csv"), pd.read_csv("completed.csv")
    assert given.isna().any(axis=None) and completed.notna().all(axis=None)
    pd.testing.assert_frame_equal(completed.mask(given.isna()), given)
    assert boltz.load("model.safetensors").schema.names == tuple(given.columns[1:])


@pytest.mark.full
def test_the_four_claims_are_measured(execute):
    text, figures = execute(read("4_four_claims"))
    assert figures == 5
    findings = re.findall(r"^(.*): [-+]\d\S* ± \d\S* → (.*)$", text, re.MULTILINE)
    assert len(findings) == text.count("→") == 14
    assert dict(findings)["Change in log p of excess dreams, per update"] == "forgotten"
    assert dict(findings)["Powerful minus simple, at 10,000 rows"] == "powerful leads"
    assert number(text, "valid_error: least") < 0.4  # blind guessing gets 0.9 wrong


def test_a_finding_takes_a_side_only_when_its_interval_does(capsys):
    names = {"FULL": False}
    for cell in code(read("4_four_claims"))[1:3]:
        exec(cell.source, names)
    for values in ([4, 5, 6], [-4, -5, -6], [1, 2, 3], [9]):
        names["report"]("x", values, "up", "down")
    out = capsys.readouterr().out
    assert re.findall("→ (.*)", out) == ["up", "down", "undecided", "undecided"]
    assert "+5 ± 2.5" in out  # 4.303 / √3
