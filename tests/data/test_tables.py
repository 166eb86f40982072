import numpy as np
import pytest
from scipy.sparse import csr_array
from support import as_arrays

from detmpi import InputError

ROWS, SIGNS = [[0.5, 2], [-1.25, 0], [3, 40]], [1, -1, 1]
CLEAN = "y,a,b\n1,0.5,2\n0,-1.25,0\n1,3,40\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.partition("\n")[2],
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
        (CLEAN + "1,,3\n", "line 5: the value '' is missing"),
        (CLEAN + "1,3\n", "line 5: 2 filled columns"),
        (CLEAN + "1,3,NaN\n", "line 5: .* is NaN"),
        (CLEAN + ",3,4\n", "line 5: the label is missing"),
        (CLEAN + "Total,2.25,42\n", "line 5: .*'Total'"),
        (CLEAN.replace("0.5", "n/a"), "line 2: the value 'n/a'"),
        (CLEAN.replace("0.5,2", "n/a,n/a"), "line 2: the value 'n/a'"),
        (CLEAN.replace("1,0.5,2", "1,0.5"), "line 2: 2 filled columns"),
        (CLEAN.replace("y,", ","), "line 1: column 1 has no name"),
        (GERMAN + "1;1.234;5\n", "line 5: .* mix decimal commas and points"),
        ("1;1,234\n0;7\n", "line 1: is '1,234' a decimal or a number in the thousands"),
        ("1;1.234\n0;7\n", "line 1: is '1.234' a decimal"),
        ("0,1,2,3\n1,5,6,7\n", "line 1: .*numbered columns or data.* --header"),
        ("1\n0\n", "no columns"),
        ("y,a\n", "no row of numbers"),
        ("", "empty"),
    ],
)
def test_bad_tables_name_the_line_and_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        as_arrays(tmp_path / "t.csv")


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
