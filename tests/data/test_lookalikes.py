"""Data that resembles a total, a note, a header or row numbers is read, or else refused."""

import pytest

from detmpi import InputError
from detmpi.data.load import read

TREES = "ash,1,2\nelm,3,4\nash,5,7\nelm,2,2\n"
FIRST = {"label_column": "1"}


@pytest.fixture
def rows_of(tmp_path):
    def rows_of(content, **options):
        (tmp_path / "t.csv").write_text(content)
        return read(str(tmp_path / "t.csv"), **options).rows

    return rows_of


@pytest.mark.parametrize(
    ("content", "options", "shape"),
    [
        ("0,1\n1,0\n0,1\n1,1\n0,1\n", {"header": "yes", "label_column": "last"}, (4, 1)),
        ("y,a,b\n" + TREES + "ash,,\n", {"missing": "mean"}, (5, 2)),
        ("y,a,b\n#,1,2\n" + TREES + "#,3,\n", {"missing": "mean"}, (6, 2)),
        ("y,a,b\nfir,more,more\n" + TREES + "elm,more,3\n", {"one_hot": ["a", "b"]}, (6, 10)),
        ("y,a,b\n" + TREES + "y,a,b\n" + TREES, {}, (8, 2)),
        ("y,a,b\n" + TREES + "Total,11,3.75\n", {}, (4, 2)),
        ("y;a\nash;900,25\nelm;300,25\nTotal;1.201\n", {}, (2, 1)),
        ("tree,y\nash,2\nelm,5\nTotal,7\n", {"one_hot": ["text"]}, (2, 2)),
        ("# seed,1\ny,a\nash,2\nelm,5\n", {}, (2, 1)),
        ("# 1 2\n" + TREES.replace(",", " "), FIRST, (4, 2)),
        (",1,0\n,2,1\n" * 30 + "7,3,0\n", {"label_column": "last", "missing": "mean"}, (61, 2)),
        ("".join(f"{i % 60},0.5,{i % 2}\n" for i in range(120)), {"label_column": "3"}, (120, 2)),
        ("".join(f"{i},0.5,{i % 2}\n" for i in range(120)), {"label_column": "3"}, (120, 1)),
        ('y\tname\ta\n1\t"two\nlines"\t2\n0\tone\t3\n', {"drop_column": ["name"]}, (2, 1)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_row_and_feature_is_kept_and_nothing_else(rows_of, content, options, shape):
    assert rows_of(content, **options).shape == shape


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("y,a,b\n" + TREES + "total,3,1\n", {}, "line 6: .* no sum"),
        ("y,a,b\n" + TREES + "ash", {}, "line 6: 1 columns"),
        ("y,a,b\n1,<5,\n0,2,3\n1,4,5\n0,1,1\n", {"missing": "mean"}, "line 2: the value '<5'"),
        ("target,0.5,1.5\n" + TREES, FIRST, "line 1: is this the header"),
        ("tree,1,2,3\n" + TREES.replace("\n", ",9\n"), FIRST, "line 1: is this the header"),
        ("tree,2021,2020\n" + TREES, FIRST, "line 1: is this the header"),
        ("no,a,y,\n1,5,0,7\n2,6,1,8\n3,4,0,9\n", {}, "column 4 has no name"),
        (
            'y\tname\ta\n1\t"Heroes\t2\n0\tLow\t3\n0\t12" mix\t4\n1\tPin\t5\n0\tUp\t6\n',
            {"drop_column": ["name"]},
            "line 2: .*quotation mark",
        ),
        ('a,y\n"1,20,000",0\n"2,50,000",1\n', {"one_hot": ["text"]}, "Save them"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_doubt_is_refused(rows_of, content, options, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(content, **options)


def test_a_nameless_last_column_shifts_no_name(rows_of):
    rows = rows_of(
        "no,a,y,\n1,5,0,7\n2,6,1,8\n3,4,0,9\n", drop_column=["no", "4"], label_column="y"
    )
    assert (rows.matrix.toarray().tolist(), rows.labels.tolist()) == ([[5], [6], [4]], [0, 1, 0])


@pytest.mark.parametrize("data", ["1.csv", ""], ids=["file", "folder"])
def test_codes_that_differ_in_case_stay_apart(tmp_path, data):
    codes = ["AABB", "AaBb", "Aabb", "aabb"]
    for name in "1.csv", "2.csv":
        (tmp_path / name).write_text("genes,a,y\n" + "".join(f"{c},1,{c}\n" for c in codes))
    rows = read(str(tmp_path / data), one_hot=["text"]).rows
    assert rows.classes.tolist() == codes
    assert rows.column_names == ("a", *(f"genes={code}" for code in codes))
