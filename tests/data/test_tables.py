import csv

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import as_arrays

from detmpi import InputError
from detmpi.data.load import read
from detmpi.data.tables import delimited

ROWS, SIGNS = [[0.5, 2], [-1.25, 0], [3, 40]], [1, -1, 1]
CLEAN = "y,a,b\n1,0.5,2\n0,-1.25,0\n1,3,40\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        GERMAN,
        "sep=;\n" + GERMAN,
        "Survey, 2024;;\n;;\n" + GERMAN.replace("\n", "\n;;\n"),
        "Survey\nExported,2024\n\n" + CLEAN,
        "2024\n" + CLEAN,
        "".join(f",{line},,\n" for line in CLEAN.splitlines()),
        '"y","a\n(cm)","b"\n"1","0,5","2"\n"0","-1,25","0"\n"1","3","40"',
        "y,a,b\nyes,0.5,2\nno,−1.25,0\nyes,3,4e1\n",
        "y,a,b\n1.0,0.5,2\n0,-1.25,0\n+1,3,40\n",
        "```csv\n" + CLEAN + "```\n",
        "y,2020,2021\n1,0.5,2\n0,-1.25,0\n1,3,40\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content.encode())
    matrix, signs = as_arrays(tmp_path / "t.csv")
    assert (matrix.tolist(), signs.tolist()) == (ROWS, SIGNS)


@pytest.mark.parametrize("column", ["Klasse ä", "klasse Ä", "3"])
def test_a_named_label_column(tmp_path, column):
    (tmp_path / "t.csv").write_text("a,b,Klasse ä\n0.5,2,M\n-1.25,0,B\n3,40,M\n", encoding="utf-8")
    matrix, signs = as_arrays(tmp_path / "t.csv", label_column=column)
    assert (matrix.tolist(), signs.tolist()) == (ROWS, SIGNS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "1,,3\n", "line 5: the value is missing; --missing"),
        (CLEAN + "1,3\n", "line 5: 2 columns"),
        (CLEAN + "1,3,NaN\n", "line 5: the value is missing"),
        (CLEAN + "1,3,inf\n", "line 5: the value is infinite"),
        (CLEAN + ",3,4\n", "line 5: the label is missing"),
        (CLEAN + "Mean,0.75,14\n", "line 5: .*'Mean'"),
        (CLEAN.replace("y,a,", '\ny,"a\n(cm)",') + "\n1,x,4\n", "line 8: .*'x'.*column 2"),
        (CLEAN.replace("0.5,2", "n/a,n/a"), "line 2: the value is missing"),
        (CLEAN.replace("1,0.5,2", "1,0.5"), "line 2: 2 columns"),
        (CLEAN.replace("y,", ","), "line 1: column 1 has no name"),
        (GERMAN + "1;1.25;5\n", "line 5: .* mix decimal commas and points"),
        ("0,1,2,3\n1,5,6,7\n", "line 1: is this the header.* --header"),
        ("1\n0\n", "no columns"),
        ("y,a\n", "no row of numbers"),
        ("", "empty"),
    ],
)
def test_bad_tables_name_the_line_and_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        as_arrays(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_encodings(tmp_path, encoding, name):
    content = "größe\tµ€\tort\ty\n1.5\t2\tKöln\tgrün\n1.7\t3\tUlm\tweiß\n"
    (tmp_path / name).write_text(content, encoding)
    rows = read(str(tmp_path / name), one_hot=["text"]).rows
    assert rows.column_names == ("größe", "µ€", "ort=Köln", "ort=Ulm")
    assert rows.labels.tolist() == ["grün", "weiß"]
    assert (f"encoding: {encoding}" in str(rows.layout)) == ("utf-8" not in encoding)


def column_of(tmp_path, cells, delimiter=";", **reading):
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [["a", "y"], *([cell, i % 2] for i, cell in enumerate(cells))]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return as_arrays(tmp_path / "t.csv", one_hot=["text"], **reading)[0].ravel().tolist()


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("group", "mark"), [(",", "."), (".", ","), (" ", ","), ("\xa0", ","), ("'", ".")]
)
def test_thousands_are_numbers_and_no_categories(tmp_path, delimiter, group, mark):
    values = [1200.5, 980, -2100, 1234567.25]
    style = str.maketrans(",.", group + mark)
    assert column_of(tmp_path, [f"{v:,}".translate(style) for v in values], delimiter) == values


@pytest.mark.parametrize("start", [[], ["7"] * 60], ids=["first", "late"])
@pytest.mark.parametrize(("mark", "delimiter"), [".;", ",;", ".\t", ",,"])
def test_decimal_settles_what_two_conventions_read_differently(tmp_path, mark, delimiter, start):
    cells = [*start, f"316{mark}307", "0", f"43{mark}651"]
    with pytest.raises(InputError, match=f"line {len(start) + 2}: .*'316.307'.*--decimal"):
        column_of(tmp_path, cells, delimiter)
    for given in ".,":
        expected = [316.307, 0, 43.651] if given == mark else [316307, 0, 43651]
        assert column_of(tmp_path, cells, delimiter, decimal=given)[-3:] == expected


def test_other_columns_settle_the_decimal_mark_and_a_wrong_one_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;c;y\n0,5;1,234;1.234;0\n2;3;4;1\n")
    (tmp_path / "us.csv").write_text('a,b,c,y\n0.5,1.234,"1,234",0\n2,3,4,1\n')
    for name in "t.csv", "us.csv":
        assert as_arrays(tmp_path / name)[0].tolist() == [[0.5, 1.234, 1234], [2, 3, 4]]
    with pytest.raises(InputError, match=r"'1,234' is a decimal or in the thousands"):
        as_arrays(tmp_path / "t.csv", drop_column=["a"])
    with pytest.raises(InputError, match=r"line 2: the value '0,5' does not fit --decimal \."):
        as_arrays(tmp_path / "t.csv", decimal=".")


@pytest.mark.parametrize("mark", ".,")
def test_every_digit_arrives_through_any_number_of_blocks(tmp_path, monkeypatch, mark):
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 1)
    rng = np.random.default_rng(0)
    values = (rng.normal(size=700) * 10.0 ** rng.integers(-30, 30, 700)).tolist()
    cells = [repr(value).replace(".", mark) for value in values]
    cells[300] = cells[300].replace("-", "−") + "\xa0"  # which pandas leaves as text
    assert column_of(tmp_path, cells) == values
    with pytest.raises(InputError, match="line 702: the value 'x'"):
        column_of(tmp_path, [*cells, "x"])


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_separator_inside_text_splits_nothing(tmp_path, quote):
    rows = [f"{age},{quote}Action|War; more{quote},{age % 2}\n" for age in range(30, 35)]
    (tmp_path / "t.csv").write_text("age,genres,target\n" + "".join(rows))
    matrix, signs = as_arrays(tmp_path / "t.csv", drop_column=["genres"])
    assert (matrix.ravel().tolist(), signs.tolist()) == ([30, 31, 32, 33, 34], [-1, 1, -1, 1, -1])


SPARSE = csr_array(ROWS)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": np.float32(ROWS), "y": SIGNS},
        {"arr_0": ROWS, "arr_1": [[True], [False], [True]]},
        {"data": ROWS, "labels": ["spam", "ham", "spam"]},
        {name: getattr(SPARSE, name) for name in ("data", "indices", "indptr", "shape")}
        | {"y": SIGNS},
    ],
)
def test_numpy_archives(tmp_path, arrays):
    np.savez_compressed(tmp_path / "d.npz", **arrays)
    matrix, signs = as_arrays(tmp_path / "d.npz")
    assert (matrix.tolist(), signs.tolist()) == (ROWS, SIGNS)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": ROWS}, "labels in one array named y.*it holds X"),
        ({"X": ROWS, "y": [1, 0]}, "3 rows, but labels"),
        ({"X": [[1, 2], [np.inf, 0]], "y": [1, 0]}, "row 2 is infinite"),
        ({"X": np.array(ROWS, dtype=object), "y": SIGNS}, "Object arrays"),
        ({"X": [1, 2, 3], "y": SIGNS}, "one row a sample"),
        ({"data": [1], "indices": [9], "indptr": [0, 1], "shape": [1, 2], "y": [1]}, "< 2"),
    ],
)
def test_bad_archives_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=f"d.npz.*{cause}"):
        as_arrays(tmp_path / "d.npz")
