"""Formats other than LIBSVM and CSV, and how a file's format is told."""

import gzip
import os

import numpy as np
import pandas as pd
import pytest
from support import as_arrays

import detmpi
from detmpi import InputError
from detmpi.data.load import read

ROWS, SIGNS = [[0.5, 2], [-1.25, 0], [3, 40]], [1, -1, 1]
FRAME = pd.DataFrame({"a": np.float32([0.5, -1.25, 3]), "b": [2, 0, 40], "Class": list("yny")})
ARFF = """% three trees
@RELATION trees
@attribute 'height (m)' real
@attribute rings {0, 2, 40}
@attribute kind {ash, elm}
@data
0.5, 2, elm
-1.25, 0, ash

3, 40, elm
"""


def assert_reads(path, **reading):
    matrix, signs = as_arrays(path, **reading)
    assert (matrix.tolist(), signs.tolist()) == (ROWS, SIGNS)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"Class": "category", "b": "Int64"}),
        FRAME.set_axis([7, 3, 9]),
        FRAME.set_axis(pd.Index([7, 3, 9], name="patient")),
    ],
)
def test_parquet(tmp_path, frame):
    frame.to_parquet(tmp_path / "part-0")
    assert_reads(tmp_path / "part-0")


def test_arff_has_its_label_last(tmp_path):
    (tmp_path / "t.arff.gz").write_bytes(gzip.compress(ARFF.replace("\n", "\r\n").encode()))
    assert_reads(tmp_path / "t.arff.gz")


def test_declared_categories_are_categories(tmp_path):
    (tmp_path / "t.arff").write_text(ARFF)
    FRAME.astype({"b": "category"}).to_parquet(tmp_path / "t.parquet")
    for name in "t.arff", "t.parquet":
        matrix, _ = as_arrays(tmp_path / name, one_hot=["text"])
        assert matrix.tolist() == [[0.5, 0, 1, 0], [-1.25, 1, 0, 0], [3, 0, 0, 1]]


def test_lists_of_one_length_are_columns(tmp_path):
    frame = pd.DataFrame({"v": ROWS, "job": list("abb"), "y": SIGNS})
    frame.to_parquet(path := tmp_path / "t.parquet")
    rows = read(str(path), one_hot=["text"]).rows
    assert rows.matrix.toarray().tolist() == [[0.5, 2, 1, 0], [-1.25, 0, 0, 1], [3, 40, 0, 1]]
    assert rows.numeric_names == ("v[0]", "v[1]")
    frame.assign(v=[[1], [2, 3], [4]]).to_parquet(path)
    for one_hot in "text", "v":
        with pytest.raises(InputError, match=r"lists .*\(column 1 'v'"):
            read(str(path), one_hot=[one_hot, "job"])
    assert read(str(path), one_hot=["text"], drop_column=["v"]).rows.shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.arff", ARFF.replace("-1.25", "?").encode(), r"row 2: .* missing.*\(column 1"),
        ("t.arff", ARFF.replace("0, ash", "0, oak").encode(), "as ARFF .*oak"),
        ("t.arff", ARFF.replace("0, ash", "0").encode(), "as ARFF"),
        ("t.arff", ARFF.replace("3, 40, elm", "{0 3, 2 elm}").encode(), "dense rows"),
        ("t.arff", b"", "ends early"),
        ("t.parquet", FRAME.to_parquet()[:-20], "not a sound Parquet file"),
        ("t.parquet", FRAME.assign(b=[2, None, 4]).to_parquet(), "row 2: .* missing"),
        ("t.parquet", FRAME.assign(b=[2, 3, np.inf]).to_parquet(), "row 3: .* infinite"),
        ("t.parquet", FRAME.assign(Class=["y", None, "n"]).to_parquet(), "row 2: the label"),
        ("t.parquet", FRAME.assign(b=pd.Timestamp("2024")).to_parquet(), "'b' holds text"),
        ("t.svm", b"2 3 1\n1 0:1\n0 2:1\n", "line 1: this counts rows.*tail -n"),
        ("t.xlsx", b"PK\x03\x04", "(?s:a workbook.*read_excel)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(str(tmp_path / name))


def test_an_unknown_ending_is_told_by_content_and_format_overrules_any(tmp_path):
    for content in "1 1:.5 2:2\n0 1:-1.25\n1 1:3 2:40\n", "y a b\n1 .5 2\n0 -1.25 0\n1 3 40\n":
        for name in "d.txt", "d.data", "d":
            (tmp_path / name).write_text(content)
            assert_reads(tmp_path / name)
    (tmp_path / "d").rename(tmp_path / "d.svm")
    with pytest.raises(InputError, match="--format csv"):
        read(str(tmp_path / "d.svm"))
    assert_reads(tmp_path / "d.svm", format="csv")


@pytest.mark.parametrize(
    "option",
    [
        {"label_column": "1"},
        {"header": "yes"},
        {"one_hot": ["a"]},
        {"missing": "drop"},
        {"delimiter": ";"},
        {"decimal": "."},
    ],
)
def test_an_option_that_the_format_would_ignore_is_refused(small, option):
    with pytest.raises(InputError, match=r"is for csv.* read as libsvm"):
        read(str(small[0]), **option)


def test_an_index_base_that_the_files_do_not_settle_is_asked_for(train, tmp_path):
    rows = np.array([[1, 0, 0], [0, 2, 1], [0, -2, 1], [0, 1, 2], [0, -1, 2]])
    np.savez(tmp_path / "d.npz", X=rows, y=[1, 1, 0, 1, 0])
    (tmp_path / "t.svm").write_text("1 1:2 2:1\n0 1:-2 2:1\n1 1:1 2:2\n0 1:-1 2:2\n")
    options = {"data": tmp_path / "d.npz", "test_data": tmp_path / "t.svm", "method": "gd"}
    with pytest.raises(InputError, match=r"start at 0 or 1.*--index-base"):
        train(**options)
    assert train(**options, index_base=0)["gd"]["test_accuracy"][-1] == 1
    (tmp_path / "t.svm").write_text("1 1:2\n0 0:1\n")
    with pytest.raises(InputError, match="line 2: index 0 is below --index-base 1"):
        train(**options, index_base=1)


def test_a_path_that_is_not_utf8_is_stored(small, tmp_path):
    path = tmp_path / os.fsdecode(b"donn\xe9es.svm")
    path.write_bytes(small[0].read_bytes())
    config = detmpi.Config(data=path, test_data=path, method="gd", rounds=1, out=tmp_path / "r.h5")
    with detmpi.read(detmpi.train(config).path) as result:
        assert result.data["source"] == result.data["test_source"] == f"{tmp_path}/donn\\xe9es.svm"
