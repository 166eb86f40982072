"""Which line is the header, and what each column is for."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import as_arrays

import detmpi
from detmpi import InputError
from detmpi.cli.main import main
from detmpi.data.dataset import Dataset
from detmpi.data.load import read, read_with_test
from detmpi.data.options import ReadOptions

ROWS = [[1, 0.5], [0, 2.5], [0, -1.5], [1, 4]]
LABELS = [0, 1, 1, 0]
BODY = "1,0.5,0\n0,2.5,1\n0,-1.5,1\n1,4,0\n"
NUMBERED = "".join(f"{i},{line}\n" for i, line in enumerate(BODY.split()))
FROM_ONE = "".join(f'"{i}",{line}\n' for i, line in enumerate(BODY.split(), 1))
JOBS = "age,job,y\n31,clerk,0\n45,?,1\n27,baker,0\n52,clerk,1\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_text(content)
        return str(tmp_path / name)

    return save


def cells_of(source):
    return source.rows.matrix.toarray().tolist(), source.rows.labels.tolist()


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        *(
            (f"sick,dose,{name}\n" + BODY, {}, f"label: column 3 '{name}'; header: line 1; left")
            for name in ("target", "Label", "CLASS", "y")
        ),
        (BODY, {"label_column": "last"}, "label: column 3; header: none; left out: nothing"),
        (BODY.replace("\n", ",x\n"), {"label_column": "last", "drop_column": ["4"]}, "column 4"),
        (",a,b,y\n" + NUMBERED, {}, "left out: column 1 (row numbers"),
        ('"","a","b","y"\n' + FROM_ONE, {}, "left out: column 1 (row numbers"),
        ('"a","b","c"\n' + FROM_ONE, {"label_column": "c"}, "left out: column 1 (row numbers"),
        ("Unnamed: 0,a,b,y\n" + NUMBERED, {}, "left out: column 1 'Unnamed: 0' (row numbers"),
        ("index,a,b,y\n" + NUMBERED, {}, "left out: column 1 'index' (row numbers"),
        (NUMBERED, {"label_column": "4", "drop_column": ["1"]}, "header: none; left out: column 1"),
        (",0,1,2\n" + NUMBERED, {"label_column": "last"}, "column 4 '2'; header: line 1"),
        ("0,1,2\n" + BODY, {"label_column": "last", "header": "yes"}, "header: line 1"),
        ("0,1,target\n" + BODY, {}, "header: line 1"),
        ("a,b,y\n-,mg,-\n" + BODY, {}, "header: line 1; left out: line 2"),
        ("a,b,y\n-,-,-\n" + BODY, {}, "header: line 1; left out: line 2"),
        ("a,b,y\ncm,mg,grade\n" + BODY, {}, "header: line 1; left out: line 2"),
        ("a,b,y\n" + BODY + "Total,5.5,2\n\nSource: a survey\n", {}, "left out: line 6, line 8"),
        ("a,b,y\n" + BODY.replace("\n0,-", "\na,b,y\n# more\n0,-"), {}, "out: line 4, line 5"),
        ("a,b,note,y\n" + re.sub(",(.)\n", r",,\1\n", BODY), {}, "column 3 'note' (empty)"),
        ("a,b,,y\n" + re.sub(",(.)\n", r",,\1\n", BODY), {}, "left out: column 3 (empty)"),
        ("a,b,y,note\n" + BODY.replace("\n", ",NA\n"), {}, "column 4 'note' (empty)"),
        ("a,b,y\n" + BODY.replace("\n", ",\n"), {}, "left out: nothing"),
        ("a,b,y,\n" + BODY.replace("1\n", "1,,\n"), {}, "left out: nothing"),
        (("a,b,y\n" + BODY).replace(",", ":"), {"delimiter": ":"}, "header: line 1"),
        ("One, two, three\n\na,b,y\n" + BODY, {}, "header: line 3; left out: line 1"),
        ("a,b,c\nd,e,f\n" + BODY, {"header": "1", "label_column": "c"}, "left out: line 2"),
        ("Exported,2024\n" + BODY, {"label_column": "3"}, "header: none; left out: line 1"),
        ("# seed,1\n" + BODY, {"label_column": "3"}, "header: none; left out: line 1"),
        (
            "My,survey\n" + BODY,
            {"label_column": "3", "header": "none"},
            "header: none; left out: line 1",
        ),
        ("# a b y\n" + BODY.replace(",", "  "), {}, "column 3 'y'; header: line 1"),
        (BODY.replace(",", " ").replace(".", ","), {"label_column": "3"}, "header: none"),
        ("a,b,y\nTrue,0.5,0\nFALSE,2.5,1\nfalse,-1.5,1\nTRUE,4,0\n", {}, "left out: nothing"),
        (
            "a,b,y,note\n" + BODY.replace("\n", ",\n").replace("4,0,", "4,0,late"),
            {"drop_column": ["note"], "label_column": "y"},
            "left out: column 4 'note'",
        ),
    ],
)
def test_the_layout_is_found_and_said(saved, content, options, said):
    source = read(saved(content), **options)
    assert cells_of(source) == (ROWS, LABELS)
    assert said in source.notes[0]
    assert not source.warnings


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("y,a,b\nash,1,\nelm,2,3\nash,4,5\n", {}, "line 2: the value is missing"),
        ("y,a,b\nash,,\nelm,2,3\nash,4,5\n", {}, "line 2: the value is missing"),
        ("y,a,b\nash,bad,1\nelm,2,3\nash,4,5\nelm,1,1\n", {}, "line 2: the value 'bad'"),
        ("ash,1\nelm,2,3\nash,4,5\n", {}, "line 1: 2 columns where the table has 3"),
        ("7\n1,2\n0,3\n1,5\n", {}, "line 1: 1 columns"),
        ("0,1,2\n" + BODY, {}, "line 1: .*--header"),
        ("0,1,tree\n1,2,ash\n3,4,elm\n", {"label_column": "3"}, "line 1: .*--header"),
        ("2020,2021\n0.5,1.5\n2.5,3.5\n1.5,0.5\n", {}, "line 1: .*--header"),
        ("tree,2020,2021\nash,1,2\nelm,3,4\nash,5,5\n", {}, "line 1: .*--header"),
        ("one,two\n7,1,0\n3,2,1\n5,4,1\n", {}, "line 1: is this the header"),
        # pandas would take the first column for an index, and b for the labels.
        ("a,y\n7,1,0\n3,0,1\n5,1,1\n", {}, "line 1: is this the header"),
        ("a,b,c\nd,e,f\n" + BODY, {}, "line 1 or line 2.*--header LINE"),
        ("cap,odour\nflat,none\nflat,foul\n", {"one_hot": ["text"]}, "line 1: .*--header"),
        ("a,7,c\n" + BODY, {}, "line 1: .*--header"),
        ("a,b,c,d\n" + BODY, {}, "line 2: 3 columns where the table has 4.*--header"),
        ("a,b,y\n" + BODY * 20 + "1,2,0,,7\n", {}, "line 82: 5 columns"),
        ("y,a,b\n" + BODY * 20 + "1,2\n", {"missing": "mean"}, "line 82: 2 columns"),
        ("a,b,y\n" + BODY * 20 + '1,2,"0\n3,4,1\n', {}, "line 82: .*quotation mark"),
        ("a,b,y\n" + BODY.replace("0,2.5", "3,2.5") + "5,5.5,2\n", {}, "line 6: .* sums or means"),
        ("e,x|y\np,b|n\n", {}, "--delimiter"),
        ("a,y\n1,5,2,5,0\n2,5,3,5,1\n", {"label_column": "last"}, "line 1: is this the header"),
        ("a,b,y\n" + BODY, {"delimiter": "tab"}, "no line has the --delimiter"),
        (BODY, {"header": "9"}, "--header 9 is none of"),
        ("a,b,c\n" + FROM_ONE, {"label_column": "1"}, "one of 'a', 'b', 'c', or last"),
        ("a,b,y\n" + BODY, {"drop_column": ["z"]}, "--drop-column 'z' must name one column"),
        ("a,b,y\n" + BODY, {"drop_column": ["y"], "label_column": "3"}, "another option names"),
        ("a,b,y\n" + BODY, {"drop_column": ["a", "b"]}, "at least one of features"),
        (JOBS, {"label_column": "y"}, "'job' holds text such as 'clerk'[^-]*--one-hot"),
        *(
            (f"a,y\n{amount},0\n{amount},1\n", {"one_hot": ["text"]}, "'a' holds .* Save them")
            for amount in ('"$1,200"', "45%", "5 kg", "(1.5)")
        ),
        # A pattern that backtracked would take minutes here.
        ("y,a\n" + "1,2\n" * 4 + f"0,{'1' * 130_000}x\n", {}, "line 6: .* not a plain number"),
        ("y,a\n" + "1,2.0000\n" * 30_000 + "0,1\x002\n", {}, "line 30002: a zero byte"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_the_file_does_not_settle_is_refused(saved, content, options, cause):
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        read(saved(content), **options)


@pytest.mark.parametrize(
    "header",
    [
        "sex,age,outcome",
        "outcome,a,b",
        "survived,class,fare",
        "y,a,class",
        "x,y,z",
        "Serial No.,score,chance",
    ],
)
def test_a_label_is_never_guessed(saved, header):
    path, names = saved(f"{header}\n{BODY}"), header.split(",")
    with pytest.raises(InputError, match="--label-column: one of " + ", ".join(map(repr, names))):
        read(path)
    assert cells_of(read(path, label_column=names[-1])) == (ROWS, LABELS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (BODY, {}),
        ("time,light,occupied\n2020-01-06 09:00,400,1\n2020-01-06 19:00,0,0\n", {}),
        ("survived,class,fare\n" + BODY, {"drop_column": ["fare"]}),
    ],
)
def test_neither_a_place_nor_text_makes_a_column_the_label(saved, content, options):
    with pytest.raises(InputError, match=r"which column holds the labels.*--label-column"):
        read(saved(content), **options)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("PatientId,a,b,y\n" + NUMBERED, "'PatientId' looks like an id.*--drop-column"),
        ("no,a,b,y\n" + NUMBERED, "'no' looks like an id"),
        ("y,a\nash,1\nAsh.,2\nelm,1\nash,3\n", "'Ash.' is read as 'ash'"),
        ("y,a\nAA,1\nAa,2\n", "'Aa' is not read as 'AA'"),
        ("y,acid,grid\n" + BODY, None),
    ],
)
def test_a_doubt_earns_a_warning(saved, content, warning):
    warnings = pd.Series(read(saved(content)).warnings, dtype=str)
    assert warnings.str.contains(warning or "").tolist() == [True] * bool(warning)


def test_spellings_of_one_word_are_one_class_or_category(saved):
    path = saved("job,y\nclerk,no\nCLERK,yes\nclerk,No\nbaker,yes\nbaker,Yes\nBaker,no\n")
    matrix, signs = as_arrays(path, one_hot=["text"])
    assert (matrix.tolist(), signs.tolist()) == ([[0, 1]] * 3 + [[1, 0]] * 3, [-1, 1, -1, 1, 1, -1])
    test = saved("Y,JOB\nYES.,BAKER\nNO.,Clerk\n", "test.csv")
    assert held_out(path, test, one_hot=["text"]) == ([[1, 0], [0, 1]], [1, -1])


def test_a_category_called_total_stays(saved):
    path = saved("loss,y\npartial,0\ntotal,1\npartial,1\ntotal,0\n")
    assert read(path, one_hot=["text"]).rows.shape == (4, 2)


@pytest.mark.parametrize("one_hot", [["text"], ["job"], ["2"]])
def test_categories_become_the_columns_that_pandas_makes(saved, one_hot):
    path = saved(JOBS)
    expected = pd.get_dummies(pd.read_csv(path).drop(columns="y"), prefix_sep="=", dtype=float)
    rows = read(path, one_hot=one_hot).rows
    assert list(rows.column_names) == list(expected)
    np.testing.assert_array_equal(rows.matrix.toarray(), expected)


def test_a_table_of_words_alone(saved):
    body = "e,x,y\np,b,y\ne,b,n\np,x,n\n"
    headless = {"header": "none", "label_column": "1"}
    for content, options in (body, headless), ("class,cap,bruises\n-,-,-\n" + body, {}):
        matrix, signs = as_arrays(saved(content), one_hot=["text"], **options)
        assert matrix.tolist() == [[0, 1, 0, 1], [1, 0, 0, 1], [1, 0, 1, 0], [0, 1, 1, 0]]
        assert signs.tolist() == [-1, 1, -1, 1]


def test_a_first_row_with_a_word_among_numbered_categories_can_be_data(saved):
    path = saved("bad,low,5more\nbad,high,2\ngood,low,4\nbad,low,2\n")
    assert read(path, one_hot=["2", "3"], label_column="1", header="none").rows.shape == (4, 5)


def held_out(training, test, **options):
    source = read_with_test(training, test, ReadOptions(**options))
    shards = Dataset.for_problem("signs", source, None, "none").held_out(source.test)
    return shards.matrix.toarray().tolist(), shards.labels.tolist()


@pytest.mark.parametrize(
    "test",
    [
        "y,job,age\n1,clerk,20\n0,pilot,30\n",
        ",job,age,shoe,y\n80,clerk,20,9,1\n81,pilot,30,8,0\n",
        "age,job,truth\n20,clerk,1\n30,pilot,0\n",
        "20,clerk,1\n30,pilot,0\n",
    ],
)
def test_test_columns_are_matched_by_name_or_else_by_position(saved, test):
    found = held_out(saved(JOBS), saved(test, "test.csv"), one_hot=["text"])
    assert found == ([[20, 0, 0, 1], [30, 0, 0, 0]], [1, -1])


@pytest.mark.parametrize(
    ("test", "cause"), [("b,c,y\n" + BODY, "needs one column 'a'"), (NUMBERED, "has 4 columns")]
)
def test_test_columns_that_cannot_be_matched_are_refused(saved, test, cause):
    with pytest.raises(InputError, match=f"test.csv.*{cause}"):
        held_out(saved("a,b,y\n" + BODY), saved(test, "test.csv"))


def test_runs_results_and_describe_say_how_a_table_was_read(cli, saved, tmp_path, capsys):
    path = saved("Trial\nno,sick,dose,relapse\n" + NUMBERED)
    reading = "--drop-column", "no", "--label-column", "sick"
    flags = *reading, "--method", "gd", "--rounds", 1, "--out", tmp_path / "r.h5"
    run = cli("run", "--data", path, *flags).stderr
    with detmpi.read(tmp_path / "r.h5") as result:
        facts = result.data
    assert (facts["label_column"], facts["label_name"], facts["header_line"]) == (2, "sick", 2)
    assert json.loads(facts["left_out_columns"]) == {"1": "no"}
    assert json.loads(facts["left_out_lines"]) == [1]
    assert main(["data", "describe", path, *reading]) == 0
    for said in capsys.readouterr().out, run:
        assert "label: column 2 'sick'; header: line 2; left out: line 1, column 1 'no'" in said


def test_header_and_one_hot_need_no_value(saved, capsys):
    path = saved("0,1,2\n" + JOBS.partition("\n")[2])
    assert main(["data", "describe", path, "--header", "--one-hot", "--label-column", "last"]) == 0
    assert "header: line 1; one-hot: column 2 '1'" in capsys.readouterr().out
