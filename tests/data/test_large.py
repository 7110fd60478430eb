"""Rows that stay on disk. With the threshold lowered, they must behave as arrays do."""

import contextlib
import errno
import io
import pickle
import runpy
import tempfile
import types
import zipfile

import jax
import numpy as np
import pandas
import pytest
import scipy.sparse
from flax import nnx
from project import ROOT

import boltz
from boltz.core import lazy, values
from boltz.core.errors import InputError
from boltz.core.lazy import Lazy
from boltz.data import arrays, limits, stored
from boltz.data.load import as_dataset
from boltz.data.stored import as_rows
from boltz.data.weights import is_histogram, weighted
from boltz.inference.completion import Posterior
from boltz.learning.batches import Batches
from boltz.learning.start import prepare

BITS = np.random.default_rng(0).integers(0, 2, (600, 6)).astype(np.uint8)
CUBE = np.random.default_rng(1).integers(-300, 300, (500, 3, 4))


@pytest.fixture
def tight(monkeypatch):
    """A few hundred rows are then large, and take several chunks, windows and blocks."""
    monkeypatch.setattr(lazy, "SMALL", 1000)
    monkeypatch.setattr(lazy, "_CHUNK", 700)
    monkeypatch.setattr(lazy, "_WINDOW", 2000)
    monkeypatch.setattr(arrays, "BLOCK", 700)
    monkeypatch.setattr("boltz.data.libsvm.BLOCK", 700)


def read_all(path, **options):
    return boltz.load_data(path, split="none", **options).train


def on_disk(path, array):
    np.save(path, array)
    return read_all(path)


def same(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", ["file", "map", "strided map", "spill", "take", "sparse"])
def test_lazy_rows_are_indexed_as_an_array_is(tight, tmp_path, kind):
    array, random = CUBE.reshape(500, 12), np.random.default_rng(2)
    rows, mask = on_disk(tmp_path / "a.npy", CUBE), random.random(500) < 0.7
    mapping = np.load(tmp_path / "a.npy", mmap_mode="r")
    rows, array = {
        "file": lambda: (rows, array),
        "map": lambda: (as_rows(mapping, "a"), array),
        "strided map": lambda: (as_rows(mapping[:3:-2, 1:], "a"), array[:3:-2, 4:]),
        "spill": lambda: (stored.gather(np.array_split(array, 9)), array),
        "take": lambda: (stored.take(rows, mask), array[mask]),
        "sparse": lambda: (as_rows(scipy.sparse.coo_array(array), "a"), array),
    }[kind]()
    assert isinstance(rows, Lazy)
    assert (rows.shape, rows.ndim, len(rows)) == (array.shape, 2, len(array))
    some = random.integers(-len(array), len(array), 150)
    for index in [
        *(np.s_[:], np.s_[:0], np.s_[7:9000], np.s_[::-7], 3, -1, [], [5, 5, 2], some),
        *(some.reshape(3, 50), mask[: len(array)], np.s_[:, 2], np.s_[:, []], np.s_[4, 5]),
        *(np.s_[9:200, [3, 1]], np.s_[some, 1:4], np.s_[some, 2], np.s_[some, some % 8]),
        *(np.ix_(some, [0, 2]), np.s_[4, [1, 2]], np.s_[:, np.arange(array.shape[1]) > 4]),
    ]:
        same(rows[index], array[index])
    same(np.asarray(rows), array)
    same(list(rows), array)
    same(rows == 0, array == 0)
    for index in (len(array), [0, -len(array) - 1], mask[:5], 0.5):
        with pytest.raises(IndexError):
            rows[index]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<i8", ">i2", ">f4", "f2", "?"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_every_layout_of_numpy_is_read(tight, tmp_path, order, dtype, save):
    array, path = CUBE.astype(dtype, order=order), tmp_path / "a"
    with path.open("wb") as file:
        save(file, array)
    data = boltz.load_data(path, split="none")
    rows = data.train
    assert isinstance(rows, Lazy)
    assert data.schema.shape == CUBE.shape[1:]
    same(read_all(path, transpose=True)[:], array.reshape(-1, 4).T)
    assert rows.dtype.isnative
    assert rows.dtype != bool
    same(rows[:], array.reshape(500, 12))
    if save is np.save:
        same(as_rows(np.load(path, mmap_mode="r"), "a")[:], array.reshape(500, 12))


def test_small_data_are_plain_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", cube=CUBE, words=np.array(["a", "b"]), line=CUBE[:, 0, 0])
    for found, expected in [
        (on_disk(tmp_path / "a.npy", BITS), BITS),
        (read_all(tmp_path / "a.npz"), CUBE.reshape(500, 12).astype(np.int16)),
        (stored.gather([BITS[:9] * 1.0, BITS[9:]]), BITS),
        (stored.take(BITS, BITS[:, 0] == 1), BITS[BITS[:, 0] == 1]),
        (as_rows(scipy.sparse.csc_matrix(BITS * 1.0), "a"), BITS),
    ]:
        assert (type(found), found.dtype) == (np.ndarray, expected.dtype)
        same(found, expected)


def test_later_blocks_widen_the_type(tight):
    blocks = [BITS, -1.0 * BITS, BITS[:0], 70000.0 * BITS, np.where(BITS, np.nan, 0.1), BITS]
    for count in range(1, len(blocks) + 1):
        rows = stored.gather(iter(blocks[:count]))
        assert isinstance(rows, Lazy)
        same(rows[:], np.concatenate(blocks[:count]))
    assert stored.gather([BITS * 1.0, BITS]).dtype == np.uint8


def test_a_full_disk_is_named(tight, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(InputError, match=r"No space left.*set TMPDIR"):
        stored.gather([BITS])


def test_a_folder_in_the_memory_is_known(tmp_path):
    (mounts := tmp_path / "mounts").write_text("a / ext4 rw\nb /x tmpfs rw\nc /x/disk xfs rw\n")
    found = [lazy._is_in_memory(x, mounts) for x in ("/x", "/x/y", "/x/disk/y", "/xy")]
    assert found == [True, True, False, False]


def test_a_private_map_keeps_its_changes(tight, tmp_path):
    np.save(tmp_path / "a.npy", BITS)
    for mode in ("c", "r+"):
        mapping = np.load(tmp_path / "a.npy", mmap_mode=mode)
        mapping[:, 0] = 7
        same(as_rows(mapping, "a")[:, 0], np.full(600, 7))
        assert (mapping[:, 0] == 7).all()


def test_bad_files_are_refused(tight, tmp_path, monkeypatch):
    def content(array):
        np.save(file := io.BytesIO(), array)
        return file.getvalue()

    boast = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 100)}
    np.lib.format.write_array_header_1_0(boast, header)
    for bad, message in [
        (b"", "truncated"),
        (content(BITS)[:3], "truncated"),
        (content(BITS)[:40], "truncated"),
        (content(BITS)[:-1], "truncated"),
        (boast.getvalue(), "(truncated|the limit is)"),
        (pickle.dumps(BITS), "(pickle|magic string)"),
        (content(BITS.astype(object)), "pickle"),
        (content(BITS.astype(str)), "found text"),
    ]:
        (tmp_path / "a.npy").write_bytes(bad)
        with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
            archive.writestr("x.npy", bad)
        with pytest.raises(InputError, match=rf"a\.npy: .*{message}"):
            read_all(tmp_path / "a.npy")
        with pytest.raises(InputError, match=rf'a\.npz\["x"\]: .*{message}'):
            read_all(tmp_path / "a.npz")
    with pytest.raises(InputError, match="reshape"):
        on_disk(tmp_path / "a.npy", BITS.ravel())
    rows = on_disk(tmp_path / "a.npy", BITS)
    np.save(tmp_path / "a.npy", BITS[:5])
    with pytest.raises(InputError, match="changed while in use"):
        rows[:]

    np.savez(tmp_path / "a.npz", x=np.tile(BITS, (9, 1)))
    damaged = bytearray((tmp_path / "a.npz").read_bytes())
    damaged[20000] ^= 1
    (tmp_path / "a.npz").write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        read_all(tmp_path / "a.npz")
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((2000, 1000), np.uint8))
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 1000)
    with pytest.raises(InputError, match="would decompress"):
        read_all(tmp_path / "a.npz")


@pytest.fixture
def piecemeal(tight, monkeypatch):
    """Fails the test if any code reads all of some large rows at once."""
    select = Lazy._select

    def checked(self, rows, columns):
        found = select(self, rows, columns)
        assert found.size < BITS.size, "all the rows were read at once"
        return found

    monkeypatch.setattr(Lazy, "_select", checked)
    monkeypatch.setattr("boltz.core.coding._CHUNK", 700)
    monkeypatch.setattr("boltz.inference.effort._PART", 64 * 200)
    monkeypatch.setattr("boltz.core.order._CHUNK", 700)
    monkeypatch.setattr("boltz.inference.effort.chains_at_a_time", lambda *_: 256)
    monkeypatch.setattr("boltz.inference.directed._CHUNK", 700)
    monkeypatch.setattr("boltz.learning.validation._TYPICAL_ROWS", 64)


def rbm(**options):
    return boltz.RBM(6, 3, rngs=nnx.Rngs(0), **options)


def mixed_table():
    """A group, a category, a measurement, and an input. Some of the measurements are unknown."""
    random = np.random.default_rng(3)
    real = np.where(random.random(600) < 0.1, np.nan, random.normal(5.0 * BITS[:, 0], 1))
    rows = np.column_stack([BITS[:, 0], 1 - BITS[:, 0], BITS[:, 1:3].sum(1), real, BITS[:, 4:]])
    units = ["binary", "binary", boltz.Categorical(3), boltz.Gaussian(), "binary", "binary"]
    return rows.astype(np.float32), rbm(units=units, groups=[[0, 1]], inputs=[5])


@pytest.mark.parametrize("case", ["mixed and weighted", "directed"])
@pytest.mark.full(beyond=1)
def test_lazy_rows_give_the_same_run(piecemeal, tmp_path, case):
    if case == "directed":
        rows, model, weights = BITS[:, [0, 0, 1, 1, 2, 2]], boltz.FVSBN(6, rngs=nnx.Rngs(0)), None
    else:
        (rows, model), weights = mixed_table(), np.arange(600) % 5 / 3
    stays = on_disk(tmp_path / "a.npy", rows.astype(">f8"))
    mapping = np.load(tmp_path / "a.npy", mmap_mode="r")
    options = {"weights": weights, "steps": 20, "validations": 1, "learning_rate": 0.05}
    plain, streamed = (
        boltz.fit(model, {"train": x, "valid": y}, **options)
        for x, y in ((rows, rows), (mapping, stays))
    )
    assert plain.best_step > 0
    assert plain.validation == streamed.validation
    jax.tree.map(same, plain.model, streamed.model)


@pytest.mark.full
def test_a_run_resumes_from_rows_kept_either_way(tight, tmp_path):
    options = {"steps": 20, "validations": 1, "workdir": tmp_path / "run"}
    first = boltz.fit(rbm(), on_disk(tmp_path / "a.npy", BITS * 1.0), **options)
    assert (tmp_path / "run" / "samples.png").exists()
    jax.tree.map(same, first.model, boltz.fit(rbm(), BITS, **options).model)


def test_the_order_of_batches_is_that_of_sorted_draws():
    """Saved runs depend on it."""
    rows = np.arange(600.0)[:, None].repeat(6, 1)
    batches = Batches(rows, rbm().columns, 100, 7)
    order = np.argsort(np.random.PCG64([7, 1]).random_raw(600))
    same(batches.indices(8), order[2::6])
    order = np.argsort(np.random.PCG64([7, 0, 1]).random_raw(600))
    for count in (1, 50, 600, 700):
        same(batches.typical(count), rows[order[:count]])


def test_moments_are_summed_over_chunks(tight):
    (rows, model), counts = mixed_table(), 1.0 + np.arange(600) % 3
    column = rows[:, 3].repeat(counts.astype(int))
    coding = prepare(model, rows, counts).model.coding()
    np.testing.assert_allclose(coding.centre, np.nanmean(column), rtol=1e-5)
    np.testing.assert_allclose(np.exp(coding.log_scale), np.nanstd(column), rtol=1e-5)


def test_weights_leave_lazy_rows_on_disk(piecemeal, tmp_path):
    every = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(np.float32)
    rows = on_disk(tmp_path / "a.npy", every)
    assert is_histogram(rows)
    assert not is_histogram(stored.gather([every, every[:1]]))
    assert not is_histogram(every * np.arange(1024)[:, None])
    data = weighted(as_dataset({"train": rows, "valid": every[:5]}), np.arange(1024) % 4)
    assert isinstance(data.train, Lazy)
    same(data.train[:9], every[np.arange(1024) % 4 > 0][:9])


def test_a_fault_in_a_late_chunk_has_its_place(tight, tmp_path):
    for column, value, message in [(4, 2, "found 2"), (5, np.nan, "an input"), (0, 1, "one-hot")]:
        rows, model = mixed_table()
        rows[555, :2], rows[555, column] = (0, 1), value
        with pytest.raises(InputError, match=rf"row 555, column {column}.*{message}"):
            boltz.fit(model, on_disk(tmp_path / "a.npy", rows))


USES = {
    "log_likelihood": lambda model, rows, key: boltz.log_likelihood(model, rows, key).per_row,
    "score": boltz.score,
    "features": boltz.features,
    "complete": lambda model, rows, key: boltz.complete(model, rows, key).rows,
    "gap": lambda model, rows, key: boltz.day_dream_gap(model, rows, key, num_samples=64).value,
    "given": lambda model, rows, key: boltz.sample(model, key, 600, given=rows, num_sweeps=1),
    "init": lambda model, rows, key: boltz.sample(model, key, 600, init=rows, num_sweeps=1),
    "day": lambda model, rows, key: boltz.day(model, key, rows),
    "log_prob": lambda model, rows, _: model.log_prob(rows),
    "directed score": boltz.score,
    "directed complete": lambda model, rows, key: boltz.complete(model, rows, key).means,
}
WHOLE = ("day", "log_prob")  # these hold all the rows by their nature


class Reversed:
    """A schema, which alone knows that a frame's columns are in reverse."""

    width = 6

    def encode(self, frame, *, partial):
        return frame.to_numpy()[:, ::-1]


@pytest.mark.parametrize("use", USES)
def test_rows_of_every_kind_give_the_same_results(request, tmp_path, key, use):
    request.getfixturevalue("tight" if use in WHOLE else "piecemeal")
    directed = use == "log_prob" or use.startswith("directed")
    model = boltz.FVSBN(6, rngs=nnx.Rngs(0)) if directed else rbm()
    rows = BITS.astype(np.float32)
    rows[::7, 5] = np.nan
    stays, expected = on_disk(tmp_path / "a.npy", rows), USES[use](model, rows, key)
    mapping = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert isinstance(values.readable(model, mapping), Lazy)
    frame = pandas.DataFrame(rows).astype({0: bool, 1: "uint8", 5: "Int64"})
    for given in (stays, mapping, scipy.sparse.csc_array(rows), frame):
        same(USES[use](model, given, key), expected)


def test_a_frame_goes_through_the_schema_if_there_is_one():
    frame = pandas.DataFrame(BITS[:, ::-1], columns=list("fedcba"))
    same(values.readable(types.SimpleNamespace(schema=Reversed()), frame), BITS)
    with pytest.raises(InputError, match=r'column "c" is of type .*no schema'):
        boltz.score(rbm(), frame.astype({"c": str}))


def test_one_row_of_a_frame_or_a_sparse_array_can_be_given(key):
    row = np.array([1, 0, np.nan, 1, np.nan, 0])
    for given in (pandas.Series(row, dtype="Int64"), scipy.sparse.coo_array(row)):
        samples = boltz.sample(rbm(), key, 600, given=given, num_sweeps=1)
        assert (samples[:, [0, 1, 3, 5]] == [1, 0, 1, 0]).all()
        assert samples[:, [2, 4]].std(0).all()


def test_large_results_are_those_of_one_part_but_on_disk(request, key):
    rows, model = mixed_table()
    rows[::5, 2], rows[::9, :2] = np.nan, 1

    def results():
        completion = boltz.complete(model, rows, key)
        return boltz.features(model, rows), completion.rows, completion.means

    expected, scores = results(), boltz.score(model, rows)
    request.getfixturevalue("piecemeal")
    np.testing.assert_allclose(boltz.score(model, rows), scores, rtol=1e-12)
    for found, whole in zip(results(), expected, strict=True):
        assert (type(found), found.dtype, found.flags.writeable) == (np.ndarray, whole.dtype, True)
        assert isinstance(lazy.streamed(found), Lazy)
        assert not lazy.is_large_map(whole)
        np.testing.assert_allclose(np.concatenate(list(lazy.chunks(found))), whole, rtol=1e-6)


def test_parts_share_the_effort_and_one_warning(piecemeal, monkeypatch):
    calls = []

    def posterior(structure, key, rows, wanted, effort, share, mover):
        calls.append((share, jax.random.key_data(key).tobytes()))
        return Posterior(np.zeros((len(rows), 3)), np.full(len(rows), 0.5), "chains")

    monkeypatch.setattr("boltz.inference.completion.posterior", posterior)
    with pytest.warns(boltz.MixingWarning, match="600 of the 600") as caught:
        boltz.features(rbm(), BITS)
    shares, keys = zip(*calls, strict=True)
    assert (shares, len(set(keys))) == ((1 / 3,) * 3, 3)
    assert [warning.filename for warning in caught] == [__file__]


def test_results_that_no_disk_holds_are_refused_beforehand():
    with contextlib.ExitStack() as stack, pytest.raises(InputError, match=r"GB free.*TMPDIR"):
        lazy.Results(stack, (10**15, 100), np.float32)


def test_a_small_sparse_matrix_is_checked_as_an_array_is(key):
    same(boltz.score(rbm(), scipy.sparse.lil_matrix(BITS)), boltz.score(rbm(), BITS))
    with pytest.raises(InputError, match="found 3"):
        boltz.score(rbm(), scipy.sparse.coo_array(3 * BITS))


def test_sample_quality_searches_lazy_rows(piecemeal, monkeypatch, tmp_path, key):
    monkeypatch.setattr("boltz.evaluation.two_sample._CHUNK", 7000)
    monkeypatch.setattr("boltz.evaluation.quality._MOST_ROWS", len(BITS) // 2)
    plain, streamed = (
        boltz.sample_quality(BITS[:32], rows, key, train=rows)
        for rows in (BITS, on_disk(tmp_path / "a.npy", BITS))
    )
    assert plain.num_train == 600
    assert str(plain) == str(streamed)


def test_the_script_writes_the_same_table_in_each_format(tmp_path):
    script = runpy.run_path(str(ROOT / "benchmarks" / "large_data.py"))
    expected = np.concatenate(list(script["blocks"](300)))
    for kind, suffix in script["SUFFIXES"].items():
        script["write"](path := tmp_path / f"{kind}{suffix}", kind, 300)
        same(boltz.load_data(path).scored, expected)
