"""MATLAB, HDF5, IDX, LIBSVM and folders of images."""

import contextlib
import gzip
import logging
import struct
import zlib

import numpy as np
import pytest
from flax import nnx
from PIL import Image
from scipy import sparse
from scipy.io import savemat

import boltz
from boltz.core import lazy
from boltz.data import arrays, limits
from boltz.data.schema import Schema

BITS = np.random.default_rng(0).integers(2, size=(9, 6)).astype(np.uint8)
STACK = np.arange(5 * 2 * 3, dtype=np.uint8).reshape(5, 2, 3)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, caplog):
    monkeypatch.setattr(arrays, "BLOCK", 40)
    monkeypatch.setattr("boltz.data.libsvm.BLOCK", 40)
    caplog.set_level(logging.INFO, "boltz")


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def splits_in(name):
    def read(path, **options):
        return {x.split: x for x in boltz.load_data(path, format=name, **options).tables}

    return read


def table_in(name):
    return lambda path, **options: splits_in(name)(path, **options)["train"]


read_matlab, read_hdf5 = map(splits_in, ("matlab", "hdf5"))
read_idx, read_libsvm, read_images = map(table_in, ("idx", "libsvm", None))


@pytest.fixture
def choose(tmp_path):
    """Each array is filled with its own number, which tells where it went."""

    def read(shapes, **options):
        names = list(shapes)
        np.savez(tmp_path / "a.npz", **{x: np.full(shapes[x], i) for i, x in enumerate(names)})
        found = {}
        for table in boltz.load_data(tmp_path / "a.npz", **options).tables:
            numbers = [table.values[0, 0], *(x.cells[0] for x in table.metadata)]
            found[table.split] = " ".join(names[i] for i in numbers)
        return found

    return read


def metadata(table):
    return {x.name: (x.role, x.cells.tolist()) for x in table.metadata}


def refused(message):
    return pytest.raises(boltz.InputError, match=message)


def write_v73(path, variables):
    """As MATLAB does: HDF5 behind a header of its own, with the axes reversed."""
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put_v73(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def put_v73(group, name, value):
    if isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for field, x in value.items():
            put_v73(item, field, x)
    elif sparse.issparse(value):
        item, kind = group.create_group(name), "double"
        item.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        item["data"], item["ir"] = value.data.astype(float), value.indices.astype(np.uint64)
        item["jc"] = value.indptr.astype(np.uint64)
    elif isinstance(value, str):
        item, kind = group.create_dataset(name, data=np.uint16([[*value.encode()]]).T), "char"
    else:
        kind = {"bool": "logical", "float64": "double"}.get(value.dtype.name, value.dtype.name)
        data = np.atleast_2d(value.astype(np.uint8) if kind == "logical" else value).T
        item = group.create_dataset(name, data=data, compression="gzip")
    item.attrs["MATLAB_class"] = np.bytes_(kind)


WRITERS = {
    "v6": savemat,
    "v7": lambda path, variables: savemat(path, variables, do_compression=True),
    "v7.3": write_v73,
}


@pytest.fixture(params=WRITERS)
def matlab(request, tmp_path):
    def read(variables, **options):
        WRITERS[request.param](tmp_path / "a.mat", variables)
        return read_matlab(tmp_path / "a.mat", **options)

    return read


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train val test", {"train": "train", "valid": "val", "test": "test"}),
        ("X_test X_train y_train: y_test:", {"train": "X_train y_train", "test": "X_test y_test"}),
        ("train/images train/labels: notes:", {"train": "train/images train/labels"}),
        ("traindata testdata testtargets:", {"train": "traindata", "test": "testdata testtargets"}),
        ("trainX trainY validX validY", {"train": "trainX", "valid": "validX"}),
        ("spikesTrain spikesTest other", {"train": "spikesTrain", "test": "spikesTest"}),
        ("values time: labels:", {"train": "values labels"}),
        ("test_data train_labels:", {"train": "test_data"}),
        ("X Y", {"train": "X"}),
    ],
)
def test_variables_are_chosen_by_name(names, expected, choose):
    shapes = {x.rstrip(":"): (9,) if x.endswith(":") else (9, 6) for x in names.split()}
    assert choose(shapes) == expected


def test_an_option_chooses_one_variable_or_a_family(choose, caplog):
    shapes = dict.fromkeys(("a_train", "a_test", "b_train", "b_test"), (9, 6))
    assert choose(shapes, variable="b_test") == {"train": "b_test"}
    assert choose(shapes, variable="b") == {"train": "b_train", "test": "b_test"}
    assert "not used: a_train (9 × 6), a_test (9 × 6)" in caplog.text


@pytest.mark.parametrize(
    ("names", "variable", "message"),
    [
        ("spike_train stimulus", None, r"spike_train \(9 × 6\), stimulus \(9 × 6\).*--variable"),
        ("a_train a_test b_train b_test", None, "no clear choice"),
        ("train val valid", None, r"several valid splits \(val, valid\)"),
        ("a", "b", r"found a \(9 × 6\), but --variable is 'b'"),
    ],
)
def test_a_doubtful_choice_is_refused(names, variable, message, choose):
    with refused(message):
        choose(dict.fromkeys(names.split(), (9, 6)), variable=variable)


@pytest.mark.parametrize(
    "value",
    [BITS, BITS > 0, sparse.csc_array(BITS * 1.0), sparse.csc_array(BITS > 0), {"x": BITS * 1.0}],
    ids=["uint8", "logical", "sparse", "sparse logical", "struct"],
)
def test_each_kind_of_matlab_matrix(value, matlab, caplog):
    (table,) = matlab({"m": value, "note": "ab", "rate": np.array([0.5])}).values()
    assert table.values.tolist() == BITS.tolist() and table.values.dtype == np.uint8
    assert "rate (1 × 1)" in caplog.text and "note (char)" in caplog.text


def test_matlab_splits_carry_their_labels(matlab):
    tables = matlab({"train_data": BITS, "val_data": BITS[:2], "val_labels": np.array([7.0, 3])})
    assert [(split, len(x.values)) for split, x in tables.items()] == [("train", 9), ("valid", 2)]
    assert metadata(tables["valid"]) == {"label": ("label", [7, 3])}


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"x": np.tile(BITS, (120, 1)).T}, {}),
        ({"x": sparse.csc_array(BITS.T * 1.0)}, {"like": Schema(6)}),
        ({"x": BITS.T, "y": np.arange(9)}, {}),
        ({"train": BITS.T, "valid": BITS[:4].T}, {}),
    ],
    ids=["flat", "model", "labels", "splits"],
)
def test_a_column_for_each_case_is_transposed_unless_told(variables, options, matlab, caplog):
    told = matlab(variables, **options, transpose=True)["train"].values
    assert told[:9].tolist() == BITS.tolist()
    assert np.array_equal(
        matlab(variables, variable=next(iter(variables)), transpose=False)["train"].values, told.T
    )
    assert "--notranspose" not in caplog.text
    assert matlab(variables, **options)["train"].values[:9].tolist() == BITS.tolist()
    assert "--notranspose" in caplog.text


def test_the_test_split_has_no_say_in_the_orientation(matlab, caplog):
    for train in (BITS.T, np.tile(BITS, (120, 1)).T):
        alone = matlab({"train": train})["train"].values
        for test in (train[:4], train[:, :4]):
            assert np.array_equal(matlab({"train": train, "test": test})["train"].values, alone)
    assert caplog.text.count("the test split fits only") == 1


def test_a_test_variable_that_cannot_be_read_does_not_stop_training(tmp_path):
    savemat(tmp_path / "a.mat", {"train": BITS, "test": BITS * 1j})
    data = boltz.load_data(tmp_path / "a.mat")
    assert data.train.tolist() == BITS.tolist()
    with refused("complex"):
        data.test[:]


@pytest.mark.parametrize("transpose", [False, True])
def test_large_matlab_stacks_stay_on_disk(transpose, matlab, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL", 20)
    stack = np.moveaxis(STACK, 0, -1) if transpose else STACK
    rows = matlab({"x": stack * 1.0}, transpose=transpose)["train"].values
    assert isinstance(rows, lazy.Lazy) and rows.dtype == np.uint8
    assert rows[:].tolist() == STACK.reshape(5, 6).tolist()


def test_a_wide_matrix_stays_without_evidence_or_against_it(matlab):
    assert matlab({"x": BITS.T})["train"].values.shape == (6, 9)
    assert matlab({"x": np.eye(2, 1000)}, like=Schema(1000))["train"].values.shape == (2, 1000)


def test_matlab_image_stacks_with_cases_first_or_last(matlab):
    pages = np.moveaxis(STACK, 0, -1)
    for stack in (STACK, pages, pages[:, :, None]):
        table = matlab({"x": stack})["train"]
        assert table.values.tolist() == STACK.reshape(5, 6).tolist() and table.schema.shape == (
            2,
            3,
        )
    assert np.array_equal(matlab({"x": pages}, transpose=True)["train"].values, table.values)


def test_matlab_files_without_a_table(matlab):
    with refused(r"note \(char\), but no array of numbers"):
        matlab({"note": "ab"})
    with refused("complex"):
        matlab({"x": BITS * 1j})


def test_a_sparse_matrix_beyond_the_limit_is_refused_before_reading(matlab):
    with refused("the limit is .* entries"):
        matlab({"x": sparse.csc_array((2**30, 100))})


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_growth_is_limited(version, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 1000)
    monkeypatch.setattr(limits, "MAX_GROWTH", 50)
    WRITERS[version](tmp_path / "a.mat", {"x": np.zeros((1000, 1000))})
    with refused("would decompress"):
        read_matlab(tmp_path / "a.mat")


def test_matlab_matrices_of_any_shape_and_type_are_read_back(matlab):
    rng = np.random.default_rng(0)
    for dtype in ("uint8", "int16", "int64", "float64"):
        rows = rng.integers(-999, 999, rng.integers(2, 30, 2)).astype(dtype)
        if dtype == "float64":
            rows = np.where(rng.random(rows.shape) < 0.2, np.nan, rows / 7)
        np.testing.assert_array_equal(matlab({"x": rows})["train"].values, rows)


@pytest.mark.parametrize(
    ("dataset", "variable", "message"),
    [
        ({"shape": (10**9, 30), "dtype": "u1", "chunks": (9, 30)}, None, "would decompress"),
        ({"shape": (2, 2**21), "dtype": "u1"}, None, "2,097,152 columns"),
        ({"shape": (0, 3), "dtype": "u1"}, None, "found no rows"),
        ({"data": 3}, "x", "is a scalar"),
        ({"data": [b"AC", b"DE"]}, None, "found text"),
        ({"shape": (4,), "dtype": "i4,f4"}, None, "not real numbers"),
        (
            {"shape": (4, 4), "dtype": "u1", "compression": 511, "allow_unknown_filter": True},
            None,
            "filter 511, which h5py lacks",
        ),
    ],
    ids=range(7),
)
def test_bad_hdf5_is_refused(dataset, variable, message, h5py, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", **dataset)
    with refused(message):
        boltz.load_data(tmp_path / "a.h5", variable=variable)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([b"a", b"b"], ["a", "b"]), (np.array(["2020", "2021"], "M8[Y]"), ["2020", "2021"])],
)
def test_labels_in_an_archive_need_not_be_numbers(labels, expected, tmp_path):
    np.savez(tmp_path / "a.npz", x=BITS[:2], y=labels)
    assert metadata(boltz.load_data(tmp_path / "a.npz").tables[0]) == {"label": ("label", expected)}


def test_a_matlab_element_of_no_known_type_is_refused(tmp_path):
    """SciPy would crash on it."""
    savemat(path := tmp_path / "a.mat", {"x": np.ones((2, 4), np.uint8)})
    path.write_bytes(path.read_bytes()[:-16] + b"\0" + path.read_bytes()[-15:])
    with refused("an impossible element"):
        boltz.load_data(path)


def test_hdf5_groups_images_and_words(h5py, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train/images", data=STACK.astype(">f4"), chunks=(2, 1, 3))
        file["train/labels"] = ["é", "b", "c", "d", "e"]
        file["test/images"], file["train/loop"] = STACK[:1], file["train"]
    tables = read_hdf5(tmp_path / "a.h5")
    assert tables["train"].values.tolist() == STACK.reshape(5, 6).tolist()
    assert tables["test"].schema.shape == (2, 3)
    assert metadata(tables["train"]) == {"label": ("label", list("ébcde"))}
    assert len(read_hdf5(tmp_path / "a.h5", variable="/test/images")["train"].values) == 1


@pytest.mark.parametrize("name", ["link", "soft", "external", "virtual"])
def test_hdf5_never_opens_another_file(name, h5py, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = BITS
    (tmp_path / "raw").write_bytes(BITS.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink("other.h5", "x"), h5py.SoftLink("/link")
        file.create_dataset("external", BITS.shape, "u1", external=str(tmp_path / "raw"))
        layout = h5py.VirtualLayout(BITS.shape, "u1")
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", BITS.shape)
        file.create_virtual_dataset("virtual", layout)
    with refused(rf"{name} \((a link|stored in other files)"):
        read_hdf5(tmp_path / "a.h5", variable=name)


def idx(array, code=8):
    return struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (11, ">i2"), (13, ">f4"), (14, ">f8")])
def test_idx_images_and_the_labels_beside_them(code, dtype, tmp_path):
    images, labels = tmp_path / "t-images-idx3-ubyte", tmp_path / "t-labels-idx1-ubyte.gz"
    images.write_bytes(idx(STACK.astype(dtype), code))
    with refused("needs 5 labels in a file beside it, but found 0"):
        read_idx(images, label="label")
    labels.write_bytes(gzip.compress(idx(STACK[:, 0, 0])))
    table = read_idx(images)
    assert table.values.tolist() == STACK.reshape(5, 6).tolist() and not table.metadata
    assert table.schema == Schema(6, shape=(2, 3))
    assert read_idx(labels).values.tolist() == [[0], [6], [12], [18], [24]]
    labelled = read_idx(images, label="label")
    for table in (labelled, read_idx(images, like=labelled.schema)):
        assert table.schema.frame(table.values)[6].tolist() == [0, 6, 12, 18, 24]
    labels.write_bytes(idx(STACK[:4, 0, 0]))
    with refused("needs 5 labels"):
        read_idx(images, label="label")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "found nothing"),
        (b"1,0,1\n", "IDX begins like"),
        (idx(STACK)[:9], "the file has 9"),
        (idx(STACK)[:-1], "needs 46 bytes, and the file has 45"),
        (idx(STACK[:0]), "empty"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "truncated or damaged"),
    ],
    ids=range(6),
)
def test_bad_idx_is_refused(content, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with refused(message):
        read_idx(tmp_path / "a")


@pytest.fixture
def libsvm(tmp_path):
    def read(text, **options):
        (tmp_path / "a").write_text(text)
        return read_libsvm(tmp_path / "a", **options)

    return read


def test_libsvm_labels_comments_and_queries(libsvm, caplog):
    table = libsvm("# title\n+1 qid:4 3:0.1 1:1 # 9:9\n\n-1 qid:5\n2 qid:5 2:?\n")
    np.testing.assert_array_equal(table.values, [[1, 0, 0.1], [0, 0, 0], [0, np.nan, 0]])
    assert metadata(table) == {"label": ("label", [1, -1, 2]), "qid": ("other", [4, 5, 5])}
    assert table.lines.tolist() == [2, 4, 5] and "--num_columns" in caplog.text
    assert metadata(libsvm("1,2 1:1\n3 2:1")) == {"label": ("label", ["1,2", "3"])}
    assert not libsvm("1:1\n2:1").metadata
    assert metadata(libsvm("1e-05\n.5 1:1")) == {"label": ("label", [1e-5, 0.5])}


def test_libsvm_counts_from_zero_if_an_index_or_a_comment_says_so(libsvm, caplog):
    assert libsvm("1 1:7", num_columns=2).values.tolist() == [[7, 0]]
    said = "# Column indices are zero-based\n1 1:7"
    assert libsvm(said, num_columns=2).values.tolist() == [[0, 7]]
    assert libsvm("1 0:0 1:7").values.tolist() == [[0, 7]] and "counting from 0" in caplog.text


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"num_columns": 4}, [0, 1, 0, 0]),
        ({"like": Schema(4)}, [0, 1, 0, 0]),
        ({"like": Schema(5, label=4)}, [0, 1, 0, 0, 1]),
        ({"like": Schema(1, picked=(4, 1))}, [1]),
    ],
)
def test_libsvm_width_is_given_or_the_models(options, row, libsvm):
    assert libsvm("1 2:1", **options).values.tolist() == [row]


@pytest.mark.parametrize("zero", ["train", "valid", "test"])
@pytest.mark.parametrize("sign", ["1 0:1\n", "# Column indices are zero-based\n"])
def test_libsvm_splits_share_their_first_index(zero, sign, tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.svm").write_text(sign * (split == zero) + "1 1:1 3:1\n")
    for options in ({}, {"drop": 2}, {"label": "label"}):
        data = boltz.load_data(tmp_path, **options)
        rows = [x[-1].tolist() for x in (data.train, data.valid, data.test)]
        assert rows[0][:2] == [0, 1] and rows == [rows[0]] * 3 and data.schema.first_index == 0


def test_libsvm_width_comes_from_train_and_valid(tmp_path):
    (tmp_path / "train.svm").write_text("1 1:1\n")
    (tmp_path / "valid.svm").write_text("1 3:1\n")
    for test, options, message in [
        ("1 5:1", {}, "row 1: found the index 5.*--num_columns"),
        ("1 1:1\n1 1:x", {}, "row 2: found '1:x'"),
        ("1 0:1", {"num_columns": 3}, "If this file counts from 0"),
    ]:
        (tmp_path / "test.svm").write_text(test)
        data = boltz.load_data(tmp_path, **options)
        assert (data.train.tolist(), data.valid.tolist()) == ([[1, 0, 0]], [[0, 0, 1]])
        with refused(message):
            data.test[:]


def test_a_later_libsvm_file_is_read_with_the_models_first_index(tmp_path):
    def read(text, like=None):
        (tmp_path / "a.svm").write_text(text)
        return boltz.load_data(tmp_path / "a.svm", like=like)

    model = boltz.RBM(4, 1, rngs=nnx.Rngs(0))
    model.schema = read("1 0:1 3:1").schema
    boltz.save(model, tmp_path / "model.safetensors")
    from_zero, from_one = boltz.load(tmp_path / "model.safetensors"), read("1 4:1")
    assert read("1 1:1 3:1", from_zero).train.tolist() == [[0, 1, 0, 1]]
    assert read("1 1:1 3:1", from_one).train.tolist() == [[1, 0, 1, 0]]
    for text, like, message in [
        ("1 1:1\n1 0:1", from_one, "row 2: found the index 0.*indices 1 to 4.*counts from 0"),
        ("1 4:1", from_zero, "found the index 4.*indices 0 to 3.*counts from 1"),
        ("# Column indices are zero-based\n1 1:1", from_one, "count from 0, but.*from 1"),
        ("# Column indices are one-based\n1 1:1", from_zero, "count from 1, but.*from 0"),
    ]:
        with refused(message):
            read(text, like)
    # With a model that has no first index, the file tells it.
    assert read("1 1:1", Schema(2)).train.tolist() == [[1, 0]]
    assert read("1 0:0 1:1", Schema(2)).train.tolist() == [[0, 1]]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_that_scikit_learn_writes_is_read_back(zero_based, tmp_path):
    datasets = pytest.importorskip("sklearn.datasets")
    rng = np.random.default_rng(0)
    for _ in range(5):
        rows = rng.integers(-99, 99, rng.integers(1, 20, 2)) / 8
        rows[rng.random(rows.shape) < 0.7], rows[-1, 0] = 0, 1
        labels = rng.integers(3, size=len(rows))
        datasets.dump_svmlight_file(rows, labels, str(tmp_path / "a"), zero_based=zero_based)
        table = read_libsvm(tmp_path / "a", num_columns=rows.shape[1])
        assert np.array_equal(table.values, rows) and metadata(table)["label"][1] == list(labels)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("# nothing\n", {}, "no index:value"),
        ("1\n0\n", {}, "no index:value"),
        ("title\n1 1:1", {}, "row 1: found 'title'"),
        *(
            (f"1 1:1\n1 {x}", {}, f"row 2: found '{x}'")
            for x in ("3", "3:", "-1:1", "1:1,5", "a:1")
        ),
        ("1 1:1 2:? 3", {}, "row 1: found '3'"),
        ("1 2:1 2:1", {}, "row 1: .*each index once"),
        ("1 1:1\n1 5:1", {"num_columns": 4}, "row 2: .*index 5.*--num_columns"),
        ("1 5:1", {"like": Schema(4)}, "the 4 columns of the training data"),
        ("1 1:1", {"num_columns": 0}, "must be 1 or more"),
        ("1 1:1\n1 99999999999:1", {}, "row 2: found '9999"),
        ("1 1:1\n1 999999999:1", {}, "the limit is"),
    ],
)
def test_bad_libsvm_is_refused(text, options, message, libsvm):
    with refused(message):
        libsvm(text, **options)


@pytest.fixture
def images(tmp_path):
    def read(files):
        for name, pixels in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name)
        return read_images(tmp_path)

    return read


def test_images_are_sorted_and_labelled_by_their_folders(images, tmp_path, caplog):
    for name in ("notes.txt", "._a.png"):
        (tmp_path / name).write_text("no image")
    with refused("no images"):
        images({})
    names = ["cat/a.png", "cat/b.BMP", "dog/a.tif", "dog/b.pgm", "dog/c.gif"]
    table = images(dict(zip(names[::-1], STACK[::-1], strict=True)))
    assert table.values.tolist() == STACK.reshape(5, 6).tolist() and table.schema.shape == (2, 3)
    assert metadata(table) == {"id": ("id", names), "label": ("label", [x[:3] for x in names])}
    assert "not an image: notes.txt" in caplog.text


def test_images_for_testing_are_kept_out_of_those_for_training(images, tmp_path, caplog):
    names = ["training/a.png", "training/b.png", "validation/c.png", "testing/d.png", "more/e.png"]
    images(dict(zip(names, STACK, strict=True)))
    data, rows = boltz.load_data(tmp_path), STACK.reshape(5, 6).tolist()
    assert [x.tolist() for x in (data.train, data.valid, data.test)] == [
        rows[:2],
        rows[2:3],
        rows[3:4],
    ]
    assert "not using more." in caplog.text


def test_numbered_images_are_in_the_order_of_their_numbers(images):
    names = ["9.png", "10.png", "f02.png", "f2.png", "f10.png"]
    assert metadata(images(dict(zip(names, STACK, strict=True))))["id"][1] == names


BIT, DEEP = np.array([[False, True]]), np.uint16([[257, 65535]])


@pytest.mark.parametrize(
    ("files", "expected", "note"),
    [
        ({"a.png": BIT, "b.pbm": BIT}, [0, 1], ""),
        ({"a.png": BIT, "b.png": np.uint8([[0, 255]])}, [0, 255], "scaled to 0–255"),
        ({"a.png": DEEP, "b.tif": DEEP}, [257, 65535], "of 16 bits"),
        ({"a.png": DEEP, "b.png": np.uint8([[1, 255]])}, [1, 255], "scaled"),
        ({"a.png": np.uint8([[[255, 0, 0], [9, 9, 9]]])}, [76, 9], "read as grey"),
        ({"a.png": np.uint8([[[0, 0], [0, 255]]])}, [255, 0], "laid on white"),
        ({"a.jpg": np.uint8([[128, 128]])}, [128, 128], ""),
    ],
    ids=range(7),
)
def test_each_depth_of_image(files, expected, note, images, caplog):
    table = images(files)
    assert table.values.tolist() == [expected] * len(files) and list(metadata(table)) == ["id"]
    assert note in caplog.text


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the top is on the left
    Image.fromarray(STACK[0]).save(tmp_path / "a.png", exif=exif)
    assert read_images(tmp_path).values.tolist() == [[3, 0, 4, 1, 5, 2]]


def test_bad_images_are_refused_by_name(images, tmp_path):
    with refused("no images"):
        images({})
    with refused(r"b\.png: this image is 2 wide and 3 high, but a\.png is 3 by 2"):
        images({"a.png": STACK[0], "b.png": STACK[0].T})
    path, png = tmp_path / "b.png", (tmp_path / "a.png").read_bytes()
    for side in (2000, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        with refused(r"b\.png.* pixels"):
            images({})
    for content in (b"", png[:-20], b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 3 2\n"):
        path.write_bytes(content)
        with refused(r"b\.png: the file is truncated or damaged, or has another format"):
            images({})
    first, second = map(Image.fromarray, STACK[:2])
    first.save(path, save_all=True, append_images=[second])
    with refused(r"b\.png: found several frames"):
        images({})


def write_hdf5(path, rows):
    with pytest.importorskip("h5py").File(path, "w", libver="latest") as file:
        file.create_dataset("x", data=rows, fletcher32=True)


# How to write and read each format, and whether checksums guard the whole of it.
FORMATS = {
    "v6": (lambda path, x: savemat(path, {"x": x}), read_matlab, False),
    "sparse": (lambda path, x: savemat(path, {"x": sparse.csc_array(x * 1.0)}), read_matlab, False),
    "v7": (lambda path, x: WRITERS["v7"](path, {"x": x}), read_matlab, True),
    "v7.3": (lambda path, x: write_v73(path, {"x": x}), read_matlab, False),
    "hdf5": (write_hdf5, read_hdf5, True),
    "idx": (lambda path, x: path.write_bytes(idx(x)), read_idx, False),
    "idx.gz": (lambda path, x: path.write_bytes(gzip.compress(idx(x), mtime=0)), read_idx, True),
    "png": (lambda path, x: Image.fromarray(x).save(path), read_images, True),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_or_damaged_file_gives_the_right_table_or_a_message(name, tmp_path):
    write, reader, guarded = FORMATS[name]
    path, rng = tmp_path / f"a.{name}", np.random.default_rng(0)

    def read(content):
        path.write_bytes(content)
        found = reader(tmp_path if name == "png" else path)
        return (found["train"] if isinstance(found, dict) else found).values[:].ravel().tolist()

    for _ in range(3):
        rows = rng.integers(256, size=rng.integers(2, 12, 2), dtype=np.uint8)
        with contextlib.suppress(FileNotFoundError):
            path.unlink()
        write(path, rows)
        content, expected = path.read_bytes(), rows.ravel().tolist()
        assert read(content) == expected
        for place in (0, *rng.integers(len(content), size=30)):
            with contextlib.suppress(boltz.InputError):
                assert read(content[:place]) == expected
            with contextlib.suppress(boltz.InputError):
                found = read(content[:place] + rng.bytes(1) + content[place + 1 :])
                assert found == expected or not guarded


def test_a_test_split_never_stands_in_for_a_training_split_that_cannot_be_read(tmp_path):
    cell = np.array([np.eye(2), np.eye(3)], object)
    savemat(path := tmp_path / "x.mat", {"train": cell, "test": np.eye(4)})
    with pytest.raises(boltz.InputError, match="--variable"):
        boltz.load_data(path)
    assert boltz.load_data(path, variable="test").train.shape == (4, 4)
