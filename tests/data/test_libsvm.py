import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from support import as_arrays, real_data

from detmpi import InputError, native
from detmpi.data import known, text
from detmpi.data.dataset import Dataset
from detmpi.data.load import read
from detmpi.data.readers import libsvm

PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.mark.parametrize("name", [name for name in known.KNOWN if name != "cifar10"])
def test_real_files_equal_scikit_learns_reading(name):
    ours = libsvm.read(real_data(name))
    matrix, labels = load_svmlight_file(str(real_data(name)))
    assert ours.shape == matrix.shape
    assert (ours.matrix != matrix).nnz == 0
    np.testing.assert_array_equal(ours.labels, labels)


def test_a_known_name_has_its_full_width_and_a_path_its_highest_index():
    assert (read(str(real_data("a1a"))).width, read("a1a").width) == (119, 123)


@given(
    seed=st.integers(0, 10**6),
    start=st.sampled_from(["", "\ufeff", "# made by hand\n\n", "\ufeff\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", " \n\n", "\t# é 9:9\n"]),
    gap=st.sampled_from([" ", "\t", "  ", " \t"]),
    labels=st.sampled_from([("-1", "+1"), ("0", "1"), ("1", "2"), ("2.0", "4.000000")]),
    base=st.sampled_from([0, 1]),
    flags=st.sets(st.sampled_from(["qid", "unsorted", "no final newline", "tiny batches"])),
    suffix=st.sampled_from(list(PACKERS)),
)
def test_every_form_reads_like_the_clean_file(
    tmp_path_factory, seed, start, newline, gap, labels, base, flags, suffix
):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(12, 6)) * (rng.random((12, 6)) < 0.4)
    rows[:, 0], rows[3] = 0, 0
    rows[-1, 0] = rows[0, -1] = 1e-7  # the only index 0 is in the last row
    signs = rng.permutation([-1, 1] * 6)
    lines = []
    for row, sign in zip(rows.tolist(), signs, strict=True):
        pairs = [f"{j}:{value!r}" for j, value in enumerate(row, base) if value]
        pairs = rng.permutation(pairs) if "unsorted" in flags else pairs
        lines.append(gap.join([labels[int(sign > 0)], *["qid:7"] * ("qid" in flags), *pairs]))
    content = start + newline.join(lines) + ("" if "no final newline" in flags else newline)
    path = tmp_path_factory.mktemp("forms") / f"data{suffix}"
    path.write_bytes(PACKERS[suffix](content.encode()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BATCH_CHARACTERS", 9 if "tiny batches" in flags else 2**18)
        matrix, found = as_arrays(path)
    np.testing.assert_array_equal(matrix, rows)
    np.testing.assert_array_equal(found, signs)


@pytest.mark.parametrize(("first_column", "comment"), [(3, None), (0, "an empty first column")])
def test_files_that_scikit_learn_writes(tmp_path, first_column, comment):
    rows = np.array([[0, 1.5, 0], [first_column, 0, 2]])
    dump_svmlight_file(rows, [0, 1], str(tmp_path / "data"), comment=comment)
    np.testing.assert_array_equal(as_arrays(tmp_path / "data")[0], rows)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:1 3:1 2:5", "duplicate index 2"),
        ("1 2:1 3", "broken token '3'"),
        ("1 2:1:4", "broken token '2:1:4'"),
        ("1 2:", "broken token '2:'"),
        ("1 2.5:1", "broken token '2.5:1'"),
        ("1 2:0,5", "broken token '2:0,5'"),
        ("1 2:nan", "is NaN"),
        ("1 2:-inf", "is infinite"),
        ("1 2:1e99", "exceeds the limit"),
        ("nan 2:1", "label 'nan' is NaN"),
        ("1 -2:1", "index -2"),
        ("1 100000001:1", "past the limit, 100,000,000"),
        (f"1 {'9' * 5000}:1", "past the limit"),
        ("2:1 3:1", "must start with its label"),
        ("1,2 3:1", "one label"),
        ("7 1:1", "more than two classes.*--positive"),
        ("1 11:1", "index 11 is past --features 10"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_file_line_and_cause(tmp_path, line, cause):
    (tmp_path / "bad.svm").write_text("1 1:1\n\n-1 2:1\n" * 20_000 + f"{line}\n1 1:1\n")
    with pytest.raises(InputError, match=f"bad.svm, line 60001: .*{cause}"):
        as_arrays(tmp_path / "bad.svm", features=10)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        *(
            (f"cut{s}", pack(b"1 1:1\n0 2:1\n" * 99)[:-9], "truncated")
            for s, pack in PACKERS.items()
            if s
        ),
        ("plain.gz", b"1 1:1\n", "not a sound .gz archive"),
        ("packed", gzip.compress(b"1 1:1\n"), "must end in .gz"),
        ("wide", "1 1:1\n".encode("utf-16"), "UTF-16"),
        ("empty", b"", "empty"),
        ("comments", b"# nothing\n\n", "empty"),
        ("bare", b"1\n0\n", "no row has a feature"),
        ("page", b"\n<!DOCTYPE html>\n<html>", "web page"),
        ("single", b"1 1:1\n1 2:1\n", "only one class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        as_arrays(tmp_path / name)


def test_positive_labels_are_matched_as_numbers_and_recorded(tmp_path):
    (tmp_path / "three").write_text("1 1:1\n2.0 1:2\n+3 1:3\n")
    source = read(str(tmp_path / "three"))
    mapping = Dataset.for_problem("signs", source, ["1.0", "3"], "none").facts()["label_mapping"]
    assert mapping == '{"1": 1, "2": -1, "3": 1}'
    for positive, cause in (["4"], "none of its labels"), (["1", "2", "3"], "every label"):
        with pytest.raises(InputError, match=cause):
            Dataset.for_problem("signs", source, positive, "none")


PIECES = [
    "1",
    "-1",
    "+2.5e-3",
    "0",
    ".5",
    "1.",
    "1e",
    "0x1",
    "1_0",
    "nan",
    "",
    "#",
    "\0",
    "\xa0",
    "٣",
    ":",
]
PAIRS = st.builds(
    "{}:{}".format, st.sampled_from(["0", "1", "07", "12", "+3", "1.0"]), st.sampled_from(PIECES)
)


@pytest.mark.skipif(not native.kernels, reason="installed without a compiler")
@settings(max_examples=500)
@given(st.sampled_from(PIECES), st.lists(PAIRS, max_size=2), st.sampled_from([" ", "\t ", ""]))
def test_what_the_compiled_scanner_accepts_its_twin_reads_alike(label, pairs, blank):
    lines = ["1 3:0.1", blank.join([label, *pairs])]
    if usual := native.kernels.scan_libsvm(lines, 5, 100, 1e50):
        assert list(usual) == libsvm._scan(Path("lines"), 5, lines)
    assert native.kernels.scan_libsvm(lines[:1], 5, 100, 1e50)
