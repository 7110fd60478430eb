"""What the commands refuse: to lose a file, to report on an untrained model, and the impossible."""

import os
import pickle
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import full
from flax import nnx
from PIL import Image
from project import SAVED

import boltz
from boltz.cli.main import run
from boltz.interop import proteins

SHORT = "--config.train.validations=1 --config.train.num_chains=16 --config.train.keep=last"
BM = f"--config.model.num_hidden=0 --config.train.steps=20 {SHORT}"
POTTS = f"train --config=potts --data=family.fasta {SHORT}"


def boltz_(line):
    return run(line.split())


def contents(folder):
    return {x: x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


def write_family(path, first, seed):
    random = np.random.default_rng(seed)
    rows = random.choice(list("ACGU"), (60, 6))
    rows[:, 5] = rows[:, 0]
    names = [first, *(f"s{i}" for i in range(1, 60))]
    Path(path).write_text(
        "".join(f">{x}\n{''.join(y)}\n" for x, y in zip(names, rows, strict=True))
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A table with its run, and an alignment with a run that has learned and one that has not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("original"))
        random = np.random.default_rng(0)
        rows = (random.random((80, 1)) < 0.5) ^ (random.random((80, 3)) < 0.1)
        np.savetxt("survey.csv", rows, "%d", ",", header="a,b,c", comments="")
        np.save("mask.npy", np.eye(3, k=2))
        write_family("family.fasta", "wild/11-16", 0)
        mask = "--config.train.absent=mask.npy"
        assert boltz_(f"train --data=survey.csv --workdir=run {mask} {BM}") == 0
        assert boltz_(f"{POTTS} --workdir=potts --config.train.steps=20") == 0
        assert boltz_(f"{POTTS} --workdir=idle --config.train.steps=0") == 0
    return folder.rename(folder.with_name("kept"))


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    """It has been moved whole since its runs were made."""
    monkeypatch.chdir(folder := shutil.copytree(original, tmp_path / "project"))
    return folder


@pytest.fixture(params=["recorded", "unrecorded"])
def either(project, request):
    """The runs of version 0.1.0 have no record of what they read."""
    for path in project.glob("*/sources.json") if request.param == "unrecorded" else ():
        path.unlink()
    return project


@pytest.fixture
def refused(tmp_path, capsys):
    def check(line, *words):
        before, _ = contents(tmp_path), capsys.readouterr()
        assert boltz_(line) == 2, line
        message = capsys.readouterr().err
        assert all(word in message for word in words), message
        assert contents(tmp_path) == before

    return check


@pytest.mark.parametrize(
    "line",
    [
        "sample --model=run --output=survey.csv",
        "sample --model=run/model.safetensors --output=run/../survey.csv",
        "couplings --model=run --output=survey.csv",
        "score --model=run --data=new.csv --output=survey.csv",
        "features --model=run --data=new.csv --output=survey.csv",
        "complete --model=run --data=new.csv --output=o.csv --probabilities=survey.csv",
        "sample --model=potts --output=family.fasta",
        "sample --model=run --output=soft.csv",
        "sample --model=run --output=hard.csv",
        "sample --model=best.safetensors --output=survey.csv",
        "sample --model=run --output=linked/survey.csv",
    ],
)
@pytest.mark.full(beyond=2)
def test_no_command_replaces_the_data_of_its_run(either, refused, line):
    Path("new.csv").write_text("a,b,c\n0,1,\n")
    Path("soft.csv").symlink_to("survey.csv")
    Path("hard.csv").hardlink_to("survey.csv")
    Path("best.safetensors").symlink_to("run/model.safetensors")
    Path("linked").symlink_to(".")
    refused(line, "would overwrite", "read")


def test_the_data_is_known_from_another_folder_and_after_it_has_changed(either, refused):
    os.chdir(either.parent)
    with Path("project/survey.csv").open("a") as file:
        file.write("1,1,1\n")
    refused("sample --model=project/run --output=project/survey.csv", "would overwrite")


def test_the_data_is_known_after_it_and_the_run_have_moved(either, refused):
    Path("survey.csv").rename("../renamed.csv")
    Path("run").rename("../elsewhere")
    refused("sample --model=../elsewhere --output=../renamed.csv", "would overwrite")


@pytest.mark.parametrize(
    "line",
    [
        "sample --model=run --output=run/samples.png",
        "sample --model=run --output=potts/samples.png",
        "sample --model=run --output=run/checkpoints/o.csv",
        "sample --model=run --output=picture.png",
        "contacts --model=potts --output=o.csv --map=potts/samples.png",
        "convert params.dat potts/model.safetensors",
        "convert params.dat potts/model.ladder.safetensors",
    ],
)
def test_no_command_replaces_a_file_of_a_run(project, refused, line):
    Path("picture.png").hardlink_to("run/samples.png")
    assert boltz_("convert potts params.dat") == 0
    refused(line, "would overwrite a file of the run")


@pytest.mark.parametrize(
    "line",
    [
        "score --model=run --data=new.csv --output=hard.csv",
        "score --model=run --data=new.csv --output=hard.csv --missing=.",
        "sample --model=run --given=new.csv --output=hard.csv",
        "sample --model=model.npy --output=model.npy",
        "contacts --model=potts --distances=new.png --output=o.csv --map=new.png",
    ],
)
def test_no_command_replaces_what_it_is_given(project, refused, line):
    Path("new.csv").write_text("a,b,c\n0,1,1\n")
    Path("new.png").write_text("i,j,distance\n1,6,4.5\n")
    Path("hard.csv").hardlink_to("new.csv")
    shutil.copy("run/model.safetensors", "model.npy")
    refused(line, "would overwrite")


def test_an_earlier_output_is_replaced_even_if_it_equals_the_data(either):
    for line in (
        "sample --model=run --output=dreams.csv",
        "sample --model=run --output=run/dreams.png",
        "complete --model=run --data=survey.csv --output=filled/survey.csv --missing=.",
        "contacts --model=potts --output=pairs.csv",
    ):
        assert (boltz_(line), boltz_(line)) == (0, 0), line
    assert Path("filled/survey.csv").read_bytes() == Path("survey.csv").read_bytes()


@pytest.mark.parametrize("kind", ["tables", *full("images")])
def test_the_files_of_a_data_folder_are_kept(project, refused, kind):
    Path("fold").mkdir()
    if kind == "tables":
        shutil.copy("survey.csv", "fold/train.csv")
        victim = shutil.copy("survey.csv", "fold/test.csv")
    else:
        for index, row in enumerate(np.loadtxt("survey.csv", "u1", delimiter=",", skiprows=1)):
            Image.fromarray(row[None]).save(victim := f"fold/{index}.png")
    assert boltz_(f"train --data=fold --workdir=other {BM}") == 0
    refused(f"sample --model=other --output={victim}", "would overwrite")


@pytest.mark.full
def test_no_command_replaces_a_mask_or_what_a_config_opened(project, refused):
    refused("sample --model=run --output=mask.npy", "would overwrite", "read")
    Path("edges.csv").write_text("from,to\n0,1\n1,2\n")
    Path("rate.csv").write_text("0.01")
    Path("mine.py").write_text(
        "import numpy as np\n"
        "def get_config():\n"
        "    model = {'family': 'graph', 'edges': 'edges.csv'}\n"
        "    return {'model': model, 'train': {'learning_rate': float(np.loadtxt('rate.csv'))}}\n"
    )
    assert boltz_(f"train --config=mine.py --data=survey.csv --workdir=graph {BM}") == 0
    Path("mine.py").rename("mine.csv")
    for name in ("edges.csv", "rate.csv", "mine.csv"):
        refused(f"couplings --model=graph --output={name}", "would overwrite", "read")
    assert b"survey.csv" not in Path("graph/model.safetensors").read_bytes()


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.full(beyond=1)
def test_a_run_from_python_knows_its_data(project, refused, loaded):
    model, data = boltz.load("run"), "survey.csv"
    if loaded:
        data = boltz.load_data(data, split="none")
        os.chdir(project.parent)
    boltz.fit(model, data, steps=0, workdir=project.parent / "python")
    moved = (project / "survey.csv").rename(project / "moved.tsv")
    refused(f"sample --model={project.parent}/python --output={moved}", "would overwrite")


@pytest.mark.parametrize("name", ["model.replicas.safetensors", "sources.json"])
def test_training_does_not_write_over_its_own_data(project, refused, name):
    Path("survey.csv").rename(name)
    refused(
        f"train --data={name} --format=csv --workdir=. {BM}", f"would overwrite {project / name}"
    )


def test_a_stored_record_of_sources_is_read(project, refused):
    saved = SAVED
    shutil.copy(saved / "sources_v1.json", "run/sources.json")
    shutil.copy(saved / "run_v1.csv", "renamed.csv")
    refused("sample --model=run --output=renamed.csv", "would overwrite")


def test_contacts_reads_the_alignment_of_its_run_and_no_other(either, refused):
    os.chdir(either.parent)
    write_family("family.fasta", "wild/101-106", 1)
    line = "contacts --model=project/potts --focus=wild --output=o.csv --map=none"
    assert boltz_(line) == 0
    assert Path("o.csv").read_text().splitlines()[1].startswith("11,16,")
    shutil.copy("family.fasta", "project")
    refused(line, "was trained on family.fasta", "--data")


@pytest.mark.parametrize("model", ["idle", "idle/model.safetensors", "bare.safetensors"])
@pytest.mark.parametrize(
    "line",
    [
        "contacts --output=o.csv",
        "couplings --output=o.csv",
        "mutations --wild_type=ACGUAC --output=o.csv",
        "convert --output=o.dat",
    ],
)
def test_a_run_that_kept_step_0_gives_no_table(project, refused, line, model):
    shutil.copy("idle/model.safetensors", "bare.safetensors")
    refused(f"{line} --model={model}", "has learned nothing", "Train for longer")


@pytest.mark.parametrize("steps", [None, *full(0)], ids=["constructed", "step 0"])
@pytest.mark.parametrize(
    ("family", "line"),
    [
        (lambda rngs: boltz.BoltzmannMachine(3, 0, rngs=rngs), "couplings"),
        (lambda rngs: boltz.MaxEnt(3, synchrony=True), "couplings"),
        (lambda rngs: boltz.RBM(3, 2, rngs=rngs), "features --data=survey.csv"),
    ],
)
def test_a_bare_file_of_first_weights_gives_no_table(project, refused, family, line, steps):
    model = family(nnx.Rngs(0))
    if steps is not None:
        model = boltz.fit(model, "survey.csv", steps=steps).model
    boltz.save(model, "m.safetensors")
    refused(f"{line} --model=m.safetensors --output=o.csv", "has learned nothing")


def test_samples_of_independent_columns_say_what_they_are(project, capsys):
    assert boltz_("sample --model=idle --output=o.fasta") == 0
    assert "idle has learned nothing" in capsys.readouterr().err
    assert boltz_("sample --model=potts --output=o.fasta") == 0
    assert "learned nothing" not in capsys.readouterr().err


def test_a_goodness_of_ones_own_is_not_judged_by_its_family(project, capsys):
    Path("own.py").write_text(
        "import boltz\n"
        "class Triple(boltz.BoltzmannMachine):\n"
        "    def goodness(self, states):\n"
        "        return super().goodness(states) + 5 * states.prod(-1)\n"
        "def get_config():\n"
        "    return {'model': {'build': lambda n, rngs: Triple(n, 0, rngs=rngs)}}\n"
    )
    boltz.save(runpy.run_path("own.py")["Triple"](3, 0, rngs=nnx.Rngs(0)), "m.safetensors")
    line = "score --model=m.safetensors --config=own.py --data=survey.csv --output=o.npy"
    assert boltz_(line) == 0
    assert "learned nothing" not in capsys.readouterr().err
    assert np.ptp(np.load("o.npy")) == pytest.approx(5, abs=0.1)


def test_contacts_of_no_couplings_are_refused_in_python(project):
    with pytest.raises(boltz.InputError, match="learned nothing"):
        proteins.contacts(boltz.load("idle"))


def test_what_was_given_or_has_nothing_to_learn_is_reported(project):
    boltz.fit(boltz.load("run"), "survey.csv", steps=0, workdir="again")
    boltz.fit(boltz.MaxEnt(3, pairs=False), "survey.csv", steps=0, workdir="independent")
    weak = boltz.BoltzmannMachine.from_arrays(weights=0.0075 - 0.0075 * np.eye(20), bias=[0] * 20)
    boltz.save(weak, "weak.safetensors")
    for name in ("run", "again", "independent", "weak.safetensors"):
        assert boltz_(f"couplings --model={name} --output={name}.csv") == 0
    assert Path("again.csv").read_text() == Path("run.csv").read_text()


@pytest.mark.parametrize(
    "line",
    [
        f"train --data=survey.csv --workdir=abfs://b/run {BM}",
        "train --data=gs://b/survey.csv --workdir=w",
        "train --config=s3://b/config.py --workdir=w",
        "sample --model=run --output=s3://b/o.csv",
        "sample --model=abfs://b/run --output=o.csv",
        "contacts --model=potts --output=o.csv --map=abfs://b/map.png",
        "mutations --model=potts --output=o.csv --wild_type=gs://b/wild.fasta",
        "convert potts gs://b/params.dat",
        "inspect https://host.invalid/survey.csv",
        "compare abfs://b/run",
        "study dreams --quick --output=gs://b/studies",
    ],
)
def test_an_address_is_refused_by_the_commands(project, refused, line):
    refused(line, "is the address of a bucket or a server")
    assert not [*project.glob("*:")]


@pytest.mark.parametrize("address", ["abfs://b/run", Path("abfs://b/run")], ids=["text", "Path"])
def test_an_address_is_refused_in_python(project, address):
    model = boltz.load("run")
    for call in (
        lambda: boltz.save(model, address),
        lambda: boltz.load(address),
        lambda: boltz.load_data(address),
        lambda: boltz.fit(model, "survey.csv", steps=0, workdir=address),
    ):
        with pytest.raises(boltz.InputError, match="bucket"):
            call()
    assert not Path("abfs:").exists()


def test_a_run_in_a_local_folder_with_such_a_name_still_opens(project, refused):
    shutil.copytree("run", "abfs:/b/run")
    refused("couplings --model=abfs://b/run --output=o.csv", "write ./abfs://b/run")
    assert boltz_("couplings --model=./abfs://b/run --output=C:/o.csv") == 0


@pytest.fixture
def small_files():
    """So that a command which does start cannot fill the disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("flags", "need"),
    [
        ("--model=run --output=new/o.npy", "3,000,000.0 GB of disk"),
        ("--model=run --output=o.csv", "6,000,000.0 GB of disk"),
        ("--model=potts --output=o.fasta", "17,000,000.0 GB of disk"),
    ],
)
def test_too_many_samples_are_refused_with_their_size(project, refused, small_files, flags, need):
    refused(f"sample {flags} --num_sweeps=1 --num_samples={10**15}", need, "GB free")


@pytest.mark.parametrize(
    "line",
    [
        "sample --model=run --output=o.csv --start_temperature=2 --num_sweeps",
        "audit --model=run --samples=survey.csv --num_reference",
        "study dreams --quick --output=studies --num_seeds",
        "bench --rounds",
    ],
)
def test_other_counts_that_cannot_fit_are_refused(project, refused, line):
    refused(f"{line}={10**15}", "would need", "GB")


def test_too_many_samples_for_the_memory_are_refused(project):
    with pytest.raises(boltz.InputError, match=r"would need 12,000\.0 GB"):
        boltz.sample(boltz.load("run"), jax.random.key(0), 10**12)


def test_the_pickle_of_an_estimator_holds_no_training_row():
    interop = pytest.importorskip("boltz.interop.sklearn")
    rows = np.random.default_rng(0).random((100, 64)) < 0.5
    stored = pickle.dumps(interop.BernoulliRBM(4, n_iter=1, random_state=0).fit(rows))
    assert not any(row.astype(kind).tobytes() in stored for row in rows for kind in "?fd")
