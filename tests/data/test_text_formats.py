"""What holds for every format of text that a field has of its own."""

import contextlib
import gzip
import pickle

import numpy as np
import pytest

import boltz
from boltz.core import lazy
from boltz.data import alignments, limits
from boltz.data.alignments import read_a2m, read_aln, read_fasta, read_haplotypes, read_stockholm
from boltz.data.libsvm import read_libsvm
from boltz.data.options import Options

ALPHABET = "-A"


def letters(row):
    return "".join(ALPHABET[x] for x in row)


def fasta(rows, rng):
    width = rng.integers(1, 80)
    wrapped = ("\n".join(letters(x[i : i + width]) for i in range(0, len(x), width)) for x in rows)
    return "".join(f">s{i} é\n{text}\n" for i, text in enumerate(wrapped))


def a3m(rows, rng):
    texts = ("".join(x + "a" * rng.poisson(0.3) for x in letters(row)) for row in rows)
    return "".join(f">s{i} é\n{text}\n" for i, text in enumerate(texts))


def stockholm(rows, rng):
    """Interleaved, with an insert column after each block."""
    lines = ["# STOCKHOLM 1.0", "#=GF DE é"]
    for block in np.array_split(rows, rng.integers(1, 4), axis=1):
        lines += [f"s{i} {letters(row)}{rng.choice(['a', '.'])}" for i, row in enumerate(block)]
        lines += [f"#=GC RF {'x' * block.shape[1]}.", ""]
    return "\n".join([*lines, "//\n"])


def psicov(rows, rng):
    return "".join(f"{letters(row)}\n" for row in rows)


def haplotypes(rows, rng):
    space = rng.choice([" ", "\t", "  "])
    return "".join(space.join(["é", f"s{i}", *map(str, x)]) + "\n" for i, x in enumerate(rows))


def libsvm(rows, rng):
    pairs = (" ".join(f"{i + 1}:1" for i in rng.permutation(np.flatnonzero(x))) for x in rows)
    return "".join(f"{rng.choice(['+1', '-1'])} {text} # é\n" for text in pairs)


READERS = {
    fasta: read_fasta,
    a3m: read_a2m,
    stockholm: read_stockholm,
    psicov: read_aln,
    haplotypes: read_haplotypes,
    libsvm: lambda *given: read_libsvm(*given)["train"](),
}
SAVED = [
    str.encode,
    lambda text: text.rstrip().encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", " \r").encode("cp1252"),
    lambda text: f"# A title\n\n{text}\n\n".encode("utf-16"),
    lambda text: gzip.compress(text.encode("utf-16-be")),
]


@pytest.fixture(params=READERS)
def write(request):
    return request.param


@pytest.fixture
def read(write, tmp_path, monkeypatch):
    monkeypatch.setattr("boltz.data.libsvm.BLOCK", 100)
    monkeypatch.setattr(alignments, "BLOCK", 200)

    def read(content):
        (tmp_path / "a").write_bytes(content)
        return READERS[write](tmp_path / "a", Options(alphabet=ALPHABET)).values

    return read


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bits(rng):
    rows = rng.integers(2, size=rng.integers((2, 4), (12, 40)))
    rows[0, -1] = 1  # which tells LIBSVM the width
    return rows


def test_rows_come_back_however_the_text_was_saved(write, read, rng):
    for save in SAVED * 4:
        rows = bits(rng)
        assert read(save(write(rows, rng))).tolist() == rows.tolist()


def test_many_rows_are_kept_on_disk(write, read, rng, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL", 200)
    rows = rng.integers(2, size=(50, 20))
    values = read(write(rows, rng).encode())
    assert isinstance(values, lazy.Lazy) and values[:].tolist() == rows.tolist()


def test_a_cut_file_keeps_its_whole_rows_or_is_refused(write, read, rng):
    rows = bits(rng)
    content = write(rows, rng).encode()
    packed = gzip.compress(content)
    for place in rng.integers(2, len(packed), size=10):
        with pytest.raises(boltz.InputError, match="truncated or damaged"):
            read(packed[:place])
    for place in rng.integers(len(content), size=60):
        with contextlib.suppress(boltz.InputError):
            values = read(content[:place])
            # Only Stockholm has an end mark. The first row sets the width, and LIBSVM's are ragged.
            whole = len(values) - (write is libsvm or len(values) == 1)
            assert values[:whole].tolist() == rows[:whole].tolist()
            assert write is not stockholm or whole == len(rows)


def test_a_wrong_byte_changes_few_entries_or_is_refused(write, read, rng):
    rows = bits(rng)
    content = write(rows, rng).encode()
    for place in rng.integers(len(content), size=100):
        with contextlib.suppress(boltz.InputError):
            values = read(content[:place] + rng.bytes(1) + content[place + 1 :])
            if values.shape == rows.shape:
                assert (values != rows).any(axis=1).sum() <= 1


@pytest.mark.parametrize("write", [fasta, a3m, psicov, haplotypes], indirect=True)
def test_a_short_row_is_refused_at_its_line(write, read, rng):
    for _ in range(5):
        above = write(rows := bits(rng), rng)
        line = above.count("\n") + 1
        with pytest.raises(boltz.InputError, match=f"row {line}: .* {rows.shape[1] - 1} "):
            read((above + write(rows[:1, 1:], rng)).encode())


@pytest.mark.parametrize(
    "content", [b"", b" \r\n\n", gzip.compress(b""), "".encode("utf-16")], ids=range(4)
)
def test_an_empty_file_is_refused(content, read):
    with pytest.raises(boltz.InputError, match="empty"):
        read(content)


@pytest.mark.parametrize("protocol", [0, 5])
def test_a_pickle_is_refused(protocol, read):
    with pytest.raises(boltz.InputError, match=r"row \d"):
        read(pickle.dumps([[1, 0]], protocol))


@pytest.mark.parametrize(
    ("lowered", "message"),
    [
        ({"MAX_COLUMNS": 10}, "columns, but the limit is 10"),
        ({"MAX_ENTRIES": 100}, "the limit is 100 entries"),
        ({"MAX_LINE": 5}, "the limit for a line is 5"),
        ({"MAX_UNPACKED": 100}, "would decompress"),
        ({"FREELY_UNPACKED": 100, "MAX_GROWTH": 1}, "would decompress"),
    ],
    ids=range(5),
)
def test_each_limit(lowered, message, write, read, rng, monkeypatch):
    content = gzip.compress(write(np.ones((20, 40), int), rng).encode())
    assert read(content).shape == (20, 40)
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(boltz.InputError, match=message):
        read(content)
