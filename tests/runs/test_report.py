"""report.html, `show`, and the logs for TensorBoard."""

import base64
import dataclasses
import functools
import io
import json
import re
import shutil
import signal
import struct
import sys
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
import zoo
from flax import nnx
from matplotlib.figure import Figure
from matplotlib.text import Text

import boltz
from boltz.data import stored
from boltz.runs import board, hooks
from boltz.runs.lock import Lock
from boltz.runs.report import charts, page, pictures
from boltz.runs.workdir import Workdir

SECTIONS = ["Mixing", "Learning curves", "Dreams", "Day against dream", "Weights"]
SECTIONS += ["Data, model and settings"]
SVG = "data:image/svg+xml;base64,"
MARKUP = "\"'><u x=&lt;$_$"
HISTORY = tuple(
    {"step": step, "seconds": 1.0, "valid_method": "anneal", "valid_log_likelihood": value}
    | {"valid_lower": value - 0.5, "valid_upper": value + 1}
    for step, value in ((0, -9.0), (50, -5.0), (100, -6.0))
)
ROLES = {"units": ["spin", zoo.THREE, *["binary"] * 3], "label": 1, "inputs": [0]}
MODELS = zoo.MATRIX | {
    "fvsbn": lambda: boltz.FVSBN(5, **ROLES, rngs=nnx.Rngs(0)),
    "neural_fvsbn": lambda: boltz.NeuralFVSBN(5, 2, **ROLES, rngs=nnx.Rngs(0)),
    "nade": lambda: boltz.NADE(5, 2, **ROLES, rngs=nnx.Rngs(0)),
    "made": lambda: boltz.MADE(5, (2, 2), **ROLES, rngs=nnx.Rngs(0)),
    "one-column": lambda: zoo.machine(1, 0),
    "images": lambda: zoo.machine(64, 3),
    "labelled-images": lambda: zoo.rbm(65, 70, [*["binary"] * 64, zoo.THREE], label=64),
    "many-states": lambda: zoo.potts(9, 21),
    "large-images": lambda: zoo.graph([(0, 1)], 260 * 260),
    "wide": lambda: zoo.rbm(2100, 2),
    "long-chain": lambda: zoo.graph([(i, i + 1) for i in range(299)], 300),
}


def usually(names, *chosen):
    return [x if x in chosen else pytest.param(x, marks=pytest.mark.full) for x in names]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.source = [], [], path.read_text()
        self.feed(self.source)
        self.figures = [
            ElementTree.fromstring(base64.b64decode(x["src"].removeprefix(SVG), validate=True))
            for tag, x in self.tags
            if tag == "img"
        ]
        self.texts += [text for figure in self.figures for text in figure.itertext()]
        self.text = " ".join(self.texts)
        self.sections = re.findall("<h2>(.*?)</h2>", self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def noise(model, count, seed=0):
    rng, columns, n = np.random.default_rng(seed), model.columns, model.num_visible
    codes = rng.integers(np.maximum(columns.widths[:n], 2), size=(count, n))
    codes = np.where(codes, codes, columns.off[:n])
    return np.where(columns.real[:n], rng.normal(5, 2, codes.shape), codes).astype(np.float32)


def dataset(rows, schema=None, name="rows"):
    data = boltz.load_data(rows)
    return dataclasses.replace(data, name=name, schema=schema or data.schema)


def written(path, model, data, history=HISTORY, status="finished"):
    """With noise for dreams."""
    model.schema = data.schema
    for name in ("report.html", "samples.png"):
        (path / name).unlink(missing_ok=True)
    outcome = page.Outcome(status, model, 100, 50, None, history, history, "valid", None)
    with pytest.MonkeyPatch.context() as patch, Lock(path) as lock:
        patch.setattr(page, "dream", lambda *_: page.Dreams(noise(model, 30, 1), "Noise"))
        page.write(Workdir(path), lock, outcome, data, 1)
    assert (path / "samples.png").exists() == (status == "finished")
    return Page(path / "report.html")


def drawn(panel):
    panel.draw(axes := Figure().subplots())
    return axes


@pytest.fixture
def compiled():
    events = []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 0)()
    assert events
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("name", MODELS)
def test_every_family_has_weights_to_draw(name):
    model = MODELS[name]()
    panels = pictures.weights(model, pictures.Look.of(model))
    assert panels
    assert all(drawn(panel).has_data() for panel in panels)


@pytest.mark.parametrize("name", usually(MODELS, "labelled-images", "many-states", "made"))
def test_every_family_gets_a_whole_page_that_needs_no_other_file(name, tmp_path, compiled):
    model = MODELS[name]()
    rows = noise(model, 40)
    rows[::7, -1] = np.nan
    boltz.save(model, tmp_path / "saved.safetensors")  # as a run has done by then
    compiled.clear()
    found = written(tmp_path, model, dataset(rows))
    assert not compiled
    assert found.sections == SECTIONS
    assert not re.search(r"\b(nan|inf)\b|url\(|@import", re.sub('data:[^"]*', "", found.source))
    assert not {"script", "link", "a"} & {tag for tag, _ in found.tags}
    assert len(found.figures) >= 3
    for element in (element for figure in found.figures for element in figure.iter()):
        assert all(x.startswith(("#", "data:")) for key, x in element.items() if "href" in key)


@pytest.mark.parametrize("inputs", [[], [0]])
@pytest.mark.full(beyond=1)
def test_the_page_holds_no_entry_of_a_training_row(inputs, tmp_path):
    """Two columns are people's own numbers, such as no dream will repeat."""
    table = pd.DataFrame({"pay": 1111.0 + 101 * np.arange(12), "age": 20.5 + 3 * np.arange(12)})
    model = boltz.RBM(2, 2, units="gaussian", inputs=inputs, rngs=nnx.Rngs(0))
    boltz.fit(model, table, steps=1, validations=1, workdir=tmp_path)
    cells = re.findall("<td[^>]*>(.*?)</td>", (tmp_path / "report.html").read_text())
    assert len(cells) >= 12
    assert len({f"{x:g}" for x in table["pay"]} & {x.replace(",", "") for x in cells}) < 3


def test_rows_on_disk_give_the_page_that_they_give_in_memory(tmp_path):
    model = zoo.rbm(6, 3)
    data = dataset(noise(model, 40))
    data.train.tofile(tmp_path / "rows")
    with (tmp_path / "rows").open("rb") as file:
        rows = stored.in_file(file, 0, data.train.shape, data.train.dtype, "rows")
    on_disk = dataclasses.replace(data, train=rows)
    assert written(tmp_path, model, on_disk).source == written(tmp_path, model, data).source


@pytest.mark.parametrize("name", usually(["bm-table", "bm", "nade", "potts"], "bm-table", "bm"))
def test_a_users_text_stays_text(name, tmp_path):
    model = MODELS[name]()
    rows = noise(model, 40)

    def titled(text):
        names = tuple(f"{text}{i}" for i in range(model.num_visible))
        schema = boltz.Schema(len(names), names)
        if name == "potts":
            schema = dataclasses.replace(schema, alphabet=text[3:6])
        elif name != "bm":
            schema = dataclasses.replace(schema, levels={1: tuple(text + x for x in "abc")})
        return written(tmp_path, model, dataset(rows, schema, f"{text}\udcff.csv"))

    plain, marked = titled("x" * len(MARKUP)), titled(MARKUP)
    assert [(tag, list(x)) for tag, x in marked.tags] == [(tag, list(x)) for tag, x in plain.tags]
    assert f"{MARKUP} .csv" in marked.text
    assert any(text.startswith(f"{MARKUP}0") for text in marked.texts)
    assert (f"{MARKUP}b" in marked.texts) == (name in ("bm-table", "nade"))


def test_the_curve_has_its_intervals_and_rings_the_model_that_is_kept():
    (chart,) = charts.curves([*HISTORY, {"step": 101, "valid_log_likelihood": None}], 50)
    axes = drawn(chart)
    lines = {x.get_label(): list(x.get_ydata()) for x in axes.lines}
    assert lines == {"validation": [-9, -5, -6], "kept": [-5]}
    bars = [[(x, y - 0.5), (x, y + 1)] for x, y in ((0, -9), (50, -5), (100, -6))]
    np.testing.assert_array_equal(axes.collections[0].get_segments(), bars)


def test_the_statistics_are_those_of_the_known_entries():
    model = zoo.machine(3, 0)
    rows, dreamt = noise(model, 40), noise(model, 30, 1)
    rows[:10, 0] = np.nan
    means, pairs = (
        drawn(x).lines[0].get_xydata() for x in charts.statistics(rows, dreamt, model.columns)
    )
    np.testing.assert_allclose(means.T, [np.nanmean(rows, 0), dreamt.mean(0)], 1e-6)
    by_day = [*np.cov(rows[10:].T)[0, 1:], np.cov(rows[:, 1:].T)[0, 1]]
    expected = zip(by_day, np.cov(dreamt.T)[np.triu_indices(3, 1)], strict=True)
    np.testing.assert_allclose(sorted(pairs.tolist()), sorted(expected), 1e-6)


def test_rows_are_shown_as_often_as_their_weights_ask():
    data = dataclasses.replace(dataset(np.eye(3)), weights={"train": np.array([1.0, 7, 2])})
    assert list(page.typical(data, 100).sum(0)) == [10, 70, 20]


def test_a_filter_is_upright_and_red_where_its_weight_is_positive():
    arrays = zoo.rbm(64, 1, scale=0).to_arrays()
    arrays["weights"] = np.float32([0] * 7 + [2] + [0] * 48 + [-2] + [0] * 7)[:, None]
    model = boltz.RBM.from_arrays(**arrays)
    (image,) = drawn(*pictures.weights(model, pictures.Look.of(model))).images
    assert image.get_clim() == (-2, 2)
    red, _, blue, _ = np.moveaxis(image.to_rgba(image.get_array()), -1, 0)
    assert (red - blue)[9, -9] > 0.2 > -0.2 > (red - blue)[-9, 9]


def test_columns_of_many_states_are_drawn_by_their_norms_in_the_zero_sum_gauge():
    model = MODELS["many-states"]()
    (image,) = drawn(*pictures.weights(model, pictures.Look.of(model))).images
    norms = np.linalg.norm(model.to_arrays(gauge="zero_sum")["weights"], axis=(1, 3))
    np.testing.assert_allclose(image.get_array(), norms, rtol=1e-5)


@pytest.mark.parametrize(
    ("record", "trial", "tone", "words"),
    [
        ({"dream_memory": 0.799}, {}, "good", "0.79 across one step. Below 0.8"),
        ({"dream_memory": 0.8}, {}, "doubtful", "0.80 across one step. From 0.8 up"),
        ({"behind": True, "lag": 0.4}, {}, "doubtful", "1 of 4 validations they had fallen behind"),
        ({"setback": True}, {}, "doubtful", "was rolled back"),
        ({"valid_collapsed": True}, {}, "doubtful", "sample size was low"),
        ({"fresh_mixed": False}, {}, "doubtful", "0 of 4 validations"),
        ({}, {"doubts": ("R-hat is 9",)}, "doubtful", "not confirmed R-hat is 9."),
        (
            {},
            {"untested": "The model is too large"},
            "unknown",
            "not tested The model is too large",
        ),
        ({}, None, "unknown", "not tested"),
        ({"setback": True}, None, "doubtful", "not tested"),
    ],
)
def test_the_verdict_is_good_only_if_a_test_passed_and_nothing_went_wrong(
    record, trial, tone, words
):
    dreamt = None if trial is None else page.Dreams(np.eye(2), "", **trial)
    verdict = page.verdict([*HISTORY, HISTORY[-1] | record], dreamt)
    assert verdict.tone == tone
    assert words in " ".join([verdict.headline, *verdict.reasons])


ROWS = noise(zoo.rbm(6, 3), 60)


def fit(workdir, **options):
    options = {"steps": 10, "validations": 1, "num_chains": 16, **options}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hooks, "_PICTURE_SECONDS", 0.05)
        return boltz.fit(zoo.rbm(6, 3, scale=0.1), ROWS, workdir=workdir, **options)


def stop_at(step, model, record):
    if record["step"] == step:
        signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    return path, fit(path)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_a_run_ends_with_its_report(finished):
    found = Page(finished[0] / "report.html")
    assert found.sections == SECTIONS
    for words in ("finished at step 10", str(finished[1].validation), "passed the test of mixing"):
        assert words in found.text
    assert re.search(r"Plain Gibbs takes \d+ sweeps", found.text)


@pytest.mark.full
def test_a_model_whose_chains_are_stuck_passes_only_when_tempering_is_afforded(monkeypatch):
    monkeypatch.setattr(page, "_LEAST_SECONDS", 0)
    arrays = {"visible_bias": np.full(6, -15), "hidden_bias": np.full(3, -30)}
    model = boltz.RBM.from_arrays(weights=np.full((6, 3), 10.0), **arrays)
    dreamt = page.dream(model, dataset(ROWS), 1e-4)
    assert page.verdict((), dreamt).headline == "Mixing was not confirmed"
    assert "may not have mixed" in dreamt.title
    verdict = page.verdict((), page.dream(model, dataset(ROWS), 2))
    assert verdict.tone == "good"
    assert re.search("Gibbs chains .* had not mixed .* Tempering .* reached", verdict.reasons[0])


def test_an_interrupted_run_says_so_and_shows_no_dreams_of_an_earlier_model(copy):
    with pytest.raises(KeyboardInterrupt):
        fit(copy, steps=20, callback=functools.partial(stop_at, 14))
    found = Page(copy / "report.html")
    assert "interrupted at step 14" in found.text
    assert "Mixing was not tested" in found.text
    assert found.sections == [x for x in SECTIONS if "dream" not in x.lower()]


def test_a_run_that_is_stopped_before_any_record_has_a_report(tmp_path):
    found = written(tmp_path, zoo.rbm(6, 3), dataset(ROWS), (), "diverged")
    assert "diverged at step 100" in found.text


def test_with_no_time_left_the_dreams_are_the_persistent_chains(finished):
    dreamt = page.dream(model := finished[1].model, dataset(ROWS), 0)
    np.testing.assert_array_equal(dreamt.rows, model.ladder.chains[:, :6])
    assert "no time" in page.verdict((), dreamt).reasons[0]


@pytest.mark.parametrize(
    ("module", "name", "lost"),
    [(pictures, "weights", "report.html"), (page, "dream", "samples.png")],
)
def test_a_failure_to_draw_costs_only_the_drawing(module, name, lost, copy, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, lambda *_: 1 / 0)
        assert fit(copy, steps=12).step == 12
    assert f"{lost}. ZeroDivisionError" in caplog.text
    assert json.loads((copy / "summary.json").read_text())["status"] == "finished"
    assert {x for x in ("report.html", "samples.png") if not (copy / x).exists()} == {lost}
    model = (copy / "model.safetensors").read_bytes()
    fit(copy, steps=12)
    assert (copy / lost).exists()
    assert (copy / "model.safetensors").read_bytes() == model


def scalars(path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    (file,) = board.files(path / "tensorboard")
    content, found = file.read_bytes(), []
    while content:  # a length, its checksum, an event, and its checksum
        end = 12 + struct.unpack_from("<Q", content)[0]
        event, content = events.Event.FromString(content[12:end]), content[end + 4 :]
        found += [(x.tag, event.step, x.simple_value) for x in event.summary.value]
    return found


def test_tensorboard_gets_each_record_once_even_if_it_is_asked_for_late(copy):
    pytest.importorskip("tensorboardX")
    assert not (copy / "tensorboard").exists()
    for steps in (10, 14):
        history = fit(copy, steps=steps, tensorboard=True).history
        for key in ("day_goodness", "valid_log_likelihood"):
            logged = [(step, x) for tag, step, x in scalars(copy) if tag == key]
            np.testing.assert_allclose(
                logged, [(x["step"], x[key]) for x in history if key in x], 1e-6
            )


def test_logs_that_cannot_be_written_do_not_stop_a_run(copy, caplog):
    pytest.importorskip("tensorboardX")
    (copy / "tensorboard").write_text("")
    assert fit(copy, steps=12, tensorboard=True).step == 12
    assert caplog.text.count("Going on without TensorBoard logs") == 1


def test_tensorboard_is_refused_before_training_if_it_cannot_work(tmp_path, monkeypatch):
    with pytest.raises(boltz.InputError, match="tensorboard needs a workdir"):
        fit(None, tensorboard=True)
    monkeypatch.setitem(sys.modules, "tensorboardX.event_file_writer", None)
    with pytest.raises(boltz.InputError, match="pip install tensorboardX"):
        fit(tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=20)
    return "\n".join(x.get_text() for x in figure.findobj(Text))


def test_show_draws_a_run_and_its_folder(finished):
    of_folder, of_run = map(boltz.show, finished)
    for figure in (of_folder, of_run):
        assert (
            figure.axes[0].lines[-1].get_ydata()[-1]
            == finished[1].history[-1]["valid_log_likelihood"]
        )
    assert sum(len(x.images) for x in of_folder.axes) == 2
    assert "Visible to hidden" in texts(of_run)


def test_show_draws_images_in_order_and_a_table_in_its_owners_words():
    images = np.zeros((2, 2, 3))
    images[1, 0, 2] = 1
    pixels = np.asarray(boltz.show(images).axes[0].images[0].get_array())
    down, across = np.nonzero(pixels == 1)
    assert down.max() < len(pixels) / 2
    assert across.min() > 0.8 * pixels.shape[1]
    schema = boltz.Schema(2, (MARKUP, "mass"), {0: ("no", "yes")}, {1: 2})
    found = texts(boltz.show({"Mine": [[1, 2.5], [0, np.nan]]}, like=schema, title="$_$"))
    assert re.search(r"yes +2\.50\nno *\n", found)
    assert MARKUP in found


def test_show_matches_a_second_frame_to_the_first_by_name():
    frame = pytest.importorskip("pandas").DataFrame
    first = frame({"kind": ["ant", "bee", "cod"] * 20, "mass": [1.5, 2.5, 3.5] * 20})
    second = frame({"mass": [7.5, 8.5], "kind": ["cod", "bee"]})
    found = texts(boltz.show({"All": first, "Few": second}, max_rows=60))
    assert found.count("ant ") == 20
    assert re.search(r"cod +7\.5 *\nbee +8\.5", found)


@pytest.mark.parametrize(
    ("thing", "options", "words"),
    [
        (np.zeros((0, 4)), {}, r"the shape \[0, 4\]"),
        (np.eye(4), {"shape": (3, 2)}, "6 pixels, but a row has 4"),
        (np.eye(4), {"like": boltz.Schema(5)}, "4 columns, but like has 5"),
        (np.eye(4), {"like": "digits"}, "like is a str"),
        (np.eye(4), {"max_rows": 9999}, "at most 1024"),
        ({}, {}, "nothing to draw"),
        ("digits", {}, "not the work directory of a run"),
    ],
)
def test_show_says_what_it_cannot_draw(thing, options, words):
    with pytest.raises(boltz.InputError, match=words):
        boltz.show(thing, **options)


def test_a_notebook_displays_a_figure_once_in_each_cell(monkeypatch):
    shell, shown = SimpleNamespace(kernel=object(), execution_count=1), []
    display = SimpleNamespace(display=shown.append, Image=lambda png, metadata: png)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=display, version_info=(9, 0))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    figure = boltz.show(np.eye(3))
    figure._ipython_display_()
    assert [png[1:4] for png in shown] == [b"PNG"]
    shell.execution_count += 1
    figure._ipython_display_()
    assert len(shown) == 2
