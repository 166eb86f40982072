"""Tables as pandas, R, NumPy and spreadsheets write them, against the numbers written."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detmpi import InputError
from detmpi.core.options import flag
from detmpi.data.dataset import Dataset
from detmpi.data.load import read

RNG = np.random.default_rng(3)
FEATURES = np.column_stack([RNG.integers(0, 2, 12), RNG.normal(size=(12, 2)).round(4) * 100])
TARGETS = {"signs": np.arange(12) // 2 % 2, "numbers": RNG.normal(size=12).round(2)}


def r_table(frame, sep=" ", header=True, index=True, decimal=".", corner=False):
    """R's write.table, and with `corner` its write.csv: text is quoted, and rows count from 1."""
    frame = frame.set_axis([str(number + 1) for number in frame.index]).rename(columns=str)
    how = {"quoting": csv.QUOTE_NONNUMERIC, "index_label": None if corner else False}
    return frame.to_csv(sep=sep, header=header, index=index, decimal=decimal, **how)


def padded(frame):
    lines = [
        "Dose study;;;",
        "Exported;2024;;",
        ";;;",
        *frame.to_csv(sep=";", decimal=",", index=False).split(),
    ]
    return "".join(f";{line};;\r\n" for line in [*lines, ";;;"])


def numpy_text(frame, delimiter):
    rows = [delimiter.join(f"{value:.18e}" for value in row) for row in frame.to_numpy()]
    return "\n".join(["# " + delimiter.join(frame), *rows])


WAYS = {
    "pandas.csv": lambda frame: frame.to_csv(),
    "no-index.csv": lambda frame: frame.to_csv(index=False),
    "shuffled-index.csv": lambda frame: frame.set_axis(RNG.permutation(99)[:12]).to_csv(),
    "dated.csv": lambda frame: frame.set_axis(pd.date_range("2024", periods=12)).to_csv(),
    "saved-twice.csv": lambda frame: frame.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "no-header.csv": lambda frame: frame.to_csv(header=False),
    "uci.data": lambda frame: frame.to_csv(header=False, index=False),
    "spaced.data": lambda frame: frame.to_csv(header=False, index=False).replace(",", ", "),
    "spaces.txt": lambda frame: frame.to_csv(sep=" ", header=False, index=False),
    "spaces.csv": lambda frame: frame.to_csv(sep=" "),
    "aligned.txt": lambda frame: frame.to_string(float_format="{:.17g}".format),
    "tabs.txt": lambda frame: frame.to_csv(sep="\t", index=False),
    "bars.dat": lambda frame: frame.to_csv(sep="|", index=False),
    "quoted.csv": lambda frame: frame.to_csv(quoting=csv.QUOTE_ALL, decimal=","),
    "truths.csv": lambda frame: frame.astype({"sick": bool}).to_csv(index=False),
    "excel.csv": lambda frame: "\ufeff" + frame.to_csv(index=False, lineterminator="\r\n"),
    "mac.CSV": lambda frame: frame.to_csv(index=False, lineterminator="\r"),
    "german.csv": lambda frame: "sep=;\n" + frame.to_csv(sep=";", decimal=",", index=False),
    "padded.csv": padded,
    "write-csv.csv": lambda frame: r_table(frame, ",", corner=True),
    "write-csv2.csv": lambda frame: r_table(frame, ";", decimal=",", corner=True),
    "write-table.txt": r_table,
    "write-table.tsv": lambda frame: r_table(frame, "\t"),
    "savetxt.txt": lambda frame: numpy_text(frame, " "),
    "savetxt.csv": lambda frame: numpy_text(frame, ","),
}


@pytest.mark.parametrize("name", WAYS)
@pytest.mark.parametrize("wanted", TARGETS, ids=["logistic", "least-squares"])
def test_a_table_with_its_label_last_is_read_however_it_was_saved(tmp_path, name, wanted):
    frame = pd.DataFrame(FEATURES, columns=["sick", "dose", "weight"]).astype({"sick": int})
    expected = TARGETS[wanted] if wanted == "numbers" else 2 * TARGETS[wanted] - 1
    for heading, label_column in ("target", None), ("effect", None), ("effect", "last"):
        content = WAYS[name](frame.assign(**{heading: TARGETS[wanted]}))
        (tmp_path / name).write_bytes(content.encode())
        if not label_column and "target" not in content:
            with pytest.raises(InputError, match="--label-column"):
                read(str(tmp_path / name))
            continue
        numbering = ["1"] if name == "no-header.csv" else None
        source = read(str(tmp_path / name), label_column=label_column, drop_column=numbering)
        np.testing.assert_array_equal(source.rows.matrix.toarray(), FEATURES)
        labels = Dataset.for_problem(wanted, source, None, "none").labels()
        np.testing.assert_array_equal(labels, expected)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    writer=st.sampled_from(["pandas", "write.csv", "write.table"]),
    sep=st.sampled_from(",;\t "),
    index=st.booleans(),
    header=st.sampled_from([None, "names", "numbers"]),
    label_name=st.sampled_from(["target", "price"]),
    label_kind=st.sampled_from(["binary", "real", "text", "truth"]),
)
def test_the_same_matrix_once_the_option_that_a_refusal_names_is_given(
    tmp_path_factory, seed, writer, sep, index, header, label_name, label_kind
):
    rng = np.random.default_rng(seed)
    count, width = rng.choice([5, 8, 70]), rng.integers(1, 5)
    kinds = {
        "binary": lambda: rng.integers(0, 2, count),
        "real": lambda: rng.normal(size=count).round(rng.integers(1, 5)),
        "truth": lambda: rng.random(count) < 0.5,
        "whole": lambda: rng.integers(-3, 30, count),
    }
    frame = pd.DataFrame({f"f{j}": kinds[rng.choice(list(kinds))]() for j in range(width)})
    matrix, place = frame.to_numpy(float), rng.integers(width + 1)
    labels = rng.choice(["ash", "elm"], count) if label_kind == "text" else kinds[label_kind]()
    if header == "numbers":
        frame.columns = range(width)
    frame.insert(place, label_name, labels)
    if header == "numbers" and label_name == "price":
        frame.columns = range(width + 1)

    how = {"sep": sep, "header": bool(header), "index": index}
    how["decimal"] = "," if sep != "," and rng.random() < 0.5 else "."
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(
        frame.to_csv(**how)
        if writer == "pandas"
        else r_table(frame, **how, corner=writer == "write.csv")
    )
    # What its owner would type: a name, else the column's number; and then what a refusal asks for.
    options = {"label_column": str(frame.columns[place] if header else place + 1 + index)}
    answers = {"header": "yes" if header else "none", "decimal": how["decimal"]}
    answers["drop_column"] = ["1" if index else "none"]
    while True:
        try:
            rows = read(str(path), **options).rows
            break
        except InputError as refusal:
            [asked] = [name for name in answers if flag(name) in str(refusal)]
            options[asked] = answers.pop(asked)
    assert header != "names" or "header" not in options
    np.testing.assert_array_equal(rows.matrix.toarray(), matrix)
    assert (
        rows.labels.tolist()
        == labels.astype(str if label_kind == "truth" else labels.dtype).tolist()
    )
