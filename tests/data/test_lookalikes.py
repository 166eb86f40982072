"""Data that resembles a total, a note, a header or row numbers is read, or else refused."""

import pytest

from detmpi import InputError
from detmpi.data.load import read

TREES = "ash,1,2\nelm,3,4\nash,5,7\nelm,2,2\n"
NAMED = ",a,y\nx,1,2\nw,3,4\nz,8,9\n"
FIRMS = "name,a,b,y\nShell,2,3,1\nBP,3,9,0\nEni,4,1,1\n"
COUNTED = "".join(f"{i},0.5,{i % 2}\n" for i in range(120))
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
        (COUNTED, {"label_column": "3", "drop_column": ["1"]}, (120, 1)),
        (COUNTED, {"label_column": "3", "drop_column": ["none"]}, (120, 2)),
        ("age,y\n31,yes\n42,no\n50,no\n,yes\n,no\n,yes\n", {"missing": "mean"}, (6, 1)),
        ("a,b,y\n2,3,no\n3,9,yes\n4,1,no\n,,yes\n", {"missing": "mean"}, (4, 2)),
        ("a,b,y\n2,3,no\n3,9,no\n4,1,no\n,,yes\n", {"missing": "mean"}, (4, 2)),
        ("y,a,b\n" + TREES * 15 + "fir,1,2\nfir,,\n", {"missing": "mean"}, (62, 2)),
        ("y,a,b\n" + TREES + "Source: a survey,,\n", {"missing": "mean"}, (4, 2)),
        ("a,b,y\n1,10,3\n3,10,4\n1,30,7\n3,30,9\n2,20,5\n", {}, (5, 2)),
        ("a,b,y\n1,10,u\n3,10,v\n1,30,u\n3,30,v\n2,20,v\n", {}, (5, 2)),
        ("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,2\n", {}, (4, 2)),
        ("a,b,y\n" + "2,7,1\n" * 6, {}, (6, 2)),
        ("a,target\n1.5,Y\n2,n\n3,y\n4,N\n5,N\n", {}, (5, 1)),
        ('"a" "b" "target"\n"1" 2.5 3 "x"\n"2" 3 4 "y"\n"5" 1 4 "x"\n', {}, (3, 2)),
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
        (FIRMS + "Total,5,2,0\n", {"drop_column": ["name"]}, "line 5: .* no sum"),
        (FIRMS + "Total,5,2,2\n", {"drop_column": ["name"]}, "line 5: .* no sum"),
        (FIRMS + "All,9,13,3\n", {"drop_column": ["name"]}, "line 5: .* sums or means"),
        (NAMED + "All,12,15\n", {}, "line 5: .* sums or means"),
        (NAMED + "Average,4,5\n", {}, "line 5: .* sums or means"),
        (NAMED + "Total,12,15\nAverage,4,5\nMost,8,9\n", {}, "line 5: .* sums or means"),
        (NAMED.replace("\n", "\nTotal,12,15\n", 1), {}, "line 2: .* sums or means"),
        (NAMED + "v,,1\nMean,4,4\n", {"missing": "drop"}, "line 6: .* sums or means"),
        (COUNTED, {"label_column": "3"}, "--drop-column 1 .* --drop-column none"),
        ("a,y\n" + "1,0\n" * 60 + "many,1\n", {"one_hot": ["text"]}, "line 62: .*--one-hot a"),
        ("y,a,b\n" + TREES + "ash", {}, "line 6: 1 columns"),
        ("y,a,b\n1,<5,\n0,2,3\n1,4,5\n0,1,1\n", {"missing": "mean"}, "line 2: the value '<5'"),
        ("target,0.5,1.5\n" + TREES, FIRST, "line 1: is this the header"),
        ("tree,1,2,3\n" + TREES.replace("\n", ",9\n"), FIRST, "line 1: is this the header"),
        ("0,1\nash,5\nelm,3\nash,4\n", FIRST, "line 1: is this the header"),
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


@pytest.mark.parametrize("codes", [["AABB", "AaBb", "Aabb", "aabb"], ["AM7", "Am7"]])
@pytest.mark.parametrize("data", ["1.csv", ""], ids=["file", "folder"])
def test_codes_that_differ_in_case_stay_apart(tmp_path, data, codes):
    for name in "1.csv", "2.csv":
        (tmp_path / name).write_text("genes,a,y\n" + "".join(f"{c},1,{c}\n" for c in codes))
    rows = read(str(tmp_path / data), one_hot=["text"]).rows
    assert rows.classes.tolist() == codes
    assert rows.column_names == ("a", *(f"genes={code}" for code in codes))
