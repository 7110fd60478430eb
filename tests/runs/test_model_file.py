import json

import numpy as np
import pytest
import reference as ref
import safetensors.numpy
import zoo
from flax import nnx
from project import SAVED

import boltz
from boltz.runs import families, model_file


@pytest.mark.parametrize("name", zoo.MATRIX)
def test_a_model_comes_back_whole(name, tmp_path):
    model = zoo.MATRIX[name]()
    boltz.save(model, str(tmp_path / "new" / "m.safetensors"))
    net = (
        zoo.shaken(nnx.clone(model.net), 1) if name.startswith(("blocks", "mlp-hidden-")) else None
    )
    loaded = boltz.load(tmp_path / "new" / "m.safetensors", net=net)
    assert type(loaded) is type(model)
    assert ref.same_parameters(loaded, model)


def test_transposed_weights_are_written_as_they_read(tmp_path):
    weights = np.arange(6, dtype=np.float32).reshape(2, 3).T
    boltz.save(
        boltz.RBM.from_arrays(weights=weights, visible_bias=[0] * 3, hidden_bias=[0] * 2), tmp_path
    )
    np.testing.assert_array_equal(
        safetensors.numpy.load_file(tmp_path / "model.safetensors")["weights"], weights
    )


def test_files_of_version_1_open():
    machine, rbm = (boltz.load(SAVED / f"{name}_v1.safetensors") for name in ("bm", "rbm"))
    assert ref.same_parameters(
        machine,
        boltz.BoltzmannMachine.from_arrays(
            weights=[[0, 1, 2], [1, 0, 3], [2, 3, 0]],
            bias=[4, 5, 6],
            num_visible=2,
            hidden_units="spin",
        ),
    )
    assert ref.same_parameters(
        rbm,
        boltz.RBM.from_arrays(
            weights=[[1, 2, 3], [4, 5, 6]],
            visible_bias=[7, 8],
            hidden_bias=[9, 10, 11],
            units="spin",
        ),
    )


@pytest.mark.parametrize(
    "name", ["bm-groups", "dbm-table", "potts", "graph", "mlp-table", "conv", "blocks"]
)
def test_files_of_version_2_open(name):
    """Beside each file lie some states, and the goodness that they had when it was written."""
    stored = json.loads((SAVED / "goodness_v2.json").read_text())[name]
    model = boltz.load(SAVED / f"{name}_v2.safetensors", net=zoo.shaken(zoo.Cubic(), 1))
    np.testing.assert_allclose(model.goodness(stored["states"]), stored["goodness"], atol=1e-4)
    assert families.describe(model) == stored["description"]


@pytest.mark.parametrize("name", ["hidden-base", "real"])
def test_networks_of_version_5_open(name):
    stored = json.loads((SAVED / "networks_v5.json").read_text())[name]
    model = boltz.load(SAVED / f"{name}_v5.safetensors")
    np.testing.assert_allclose(model.goodness(stored["states"]), stored["goodness"], atol=1e-4)


def header_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["boltz"])


@pytest.mark.parametrize(
    "name", ["bm_v1", "rbm_v1", "bm-groups_v2", "graph_v2", "maxent_v2", "conv_v2", "made_v2"]
)
def test_an_old_model_is_saved_in_the_present_version_and_keeps_its_checksum(name, tmp_path):
    """These files hold nothing but the distribution, so their checksum is the one that runs and
    origins know the model by."""
    boltz.save(boltz.load(old := SAVED / f"{name}.safetensors"), tmp_path / "m")
    assert header_of(tmp_path / "m")["version"] == model_file.VERSION
    assert model_file.checksum(boltz.load(tmp_path / "m")) == header_of(old)["sha256"]


def test_any_flipped_bit_or_lost_tail_is_noticed(tmp_path):
    content, path = (SAVED / "rbm_v1.safetensors").read_bytes(), tmp_path / "m"
    flips = (
        content[:i] + bytes([x ^ 1 << bit]) + content[i + 1 :]
        for i, x in enumerate(content)
        for bit in range(8)
    )
    for damaged in (*flips, content[:-1], content[:20], b"", content + b" "):
        path.write_bytes(damaged)
        with pytest.raises(boltz.InputError, match="damaged"):
            boltz.load(path)


def test_foreign_missing_and_newer_files_are_named(tmp_path, monkeypatch):
    with pytest.raises(boltz.InputError, match=r"model\.safetensors: there is no such file"):
        boltz.load(tmp_path)
    for metadata in (None, {"boltz": json.dumps([1])}):
        safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "other", metadata)
        with pytest.raises(boltz.InputError, match="not a boltz model"):
            boltz.load(tmp_path / "other")
    boltz.save(zoo.potts(2, 2), tmp_path)
    monkeypatch.setattr(model_file, "VERSION", 1)  # as an older release would meet that file
    with pytest.raises(boltz.InputError, match="Upgrade boltz"):
        boltz.load(tmp_path)
