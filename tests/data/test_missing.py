"""Missing values, against pandas' dropna and fillna."""

import numpy as np
import pandas as pd
import pytest
from support import contents

import detmpi
from detmpi import Config, InputError
from detmpi.cli.main import main
from detmpi.comm.group import Group
from detmpi.data.load import read
from detmpi.run.setup.distribute import Data

NAN = np.nan
# The first client never took the last measurement.
VISITS = pd.DataFrame(
    {
        "age": [61, 44, 57, 39, 52, 41, 66, 35, 48],
        "chol": [230, 0, 260, 180, NAN, 210, 245, NAN, 199],
        "ca": [NAN, NAN, NAN, 2, 1, 0, 3, 2.5, 1],
        "target": [1, 0, 1, 0, 1, 0, 1, 0, 1],
    }
)
EXPECTED = {"drop": VISITS.dropna(), "mean": VISITS.fillna(VISITS.mean())}


def as_arff(frame):
    attributes = "".join(f"@attribute {name} real\n" for name in frame)
    return f"@relation r\n{attributes}@data\n" + frame.to_csv(index=False, header=False, na_rep="?")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sites").mkdir()
    for i, gap in enumerate(["", "?", "NA"]):
        own = VISITS.iloc[3 * i : 3 * i + 3, :: (-1) ** i]
        own.to_csv(tmp_path / f"sites/{i}.csv", index=False, na_rep=gap)
    return tmp_path / "sites"


def assert_holds(rows, frame):
    matrix = rows.take(np.arange(rows.shape[0]))
    np.testing.assert_allclose(matrix.toarray(), frame.drop(columns="target"), rtol=1e-15)
    assert rows.classes[rows.codes(slice(None))].tolist() == frame.target.tolist()
    assert rows.nonzeros == np.count_nonzero(frame.drop(columns="target"))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.arff", "frame"])
def test_gaps_are_refused_dropped_or_filled(tmp_path, name):
    VISITS.to_csv(tmp_path / "t.csv", index=False, na_rep="?")
    VISITS.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.arff").write_text(as_arff(VISITS))
    data = Config(data=VISITS.convert_dtypes() if name == "frame" else tmp_path / name).data
    with pytest.raises(InputError, match=r"missing; --missing drop .* --missing mean .*'ca'"):
        read(data)
    for rule, expected in EXPECTED.items():
        assert_holds(read(data, missing=rule).rows, expected)
        ready = read(str(detmpi.prepare(data, tmp_path / rule, missing=rule)))
        assert_holds(ready.rows, expected)
        assert ready.rows.layout.facts()["missing"] == rule


@pytest.mark.parametrize("gap", ["NA", "?", "", "NaN", "#N/A"])
@pytest.mark.parametrize("labels", [["ash", "none", "-"], [1, 2, 3]])
def test_a_row_without_a_label_is_no_class(tmp_path, gap, labels):
    (tmp_path / "t.csv").write_text("a,y\n5,{}\n90,{gap}\n?,{}\n7,{}\n".format(*labels, gap=gap))
    with pytest.raises(InputError, match="line 3: the label is missing; --missing drop"):
        read(str(tmp_path / "t.csv"))
    rows = read(str(tmp_path / "t.csv"), missing="mean").rows
    assert (rows.matrix.data.tolist(), rows.labels.tolist()) == ([5, 6, 7], labels)


def test_a_folder_is_filled_with_the_means_of_all_its_files(folder, capsys):
    with pytest.raises(InputError, match=r"\.csv, line \d.*--missing"):
        read(str(folder))
    assert_holds(read(str(folder), missing="mean").rows, EXPECTED["mean"])
    assert main(["data", "describe", str(folder), "--missing", "mean"]) == 0
    assert "filled with the mean: 5 values" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"0\.csv: every row lacks"):
        read(str(folder), missing="drop")
    dropped = read(str(folder), missing="drop", drop_column=["ca"])
    assert_holds(dropped.rows, VISITS.drop(columns="ca").dropna())
    assert "left out: 2 incomplete rows" in dropped.notes[1]


def test_ranks_agree_on_the_means(cli, train, folder, tmp_path):
    flags = "--missing", "mean", "--scale", "columns", "--method", "gd", "--rounds", 3
    cli("run", "--data", folder, *flags, "--out", tmp_path / "r.h5", ranks=3)
    options = {"clients": 3, "partition": "contiguous", "scale": "columns", "rounds": 3}
    expected = train(data=EXPECTED["mean"], method="gd", **options)["gd"]["x"]
    np.testing.assert_allclose(contents(tmp_path / "r.h5")["gd"]["x"], expected, rtol=1e-13)


@pytest.mark.parametrize("training", ["frame", "folder", "prepared"])
@pytest.mark.parametrize("test", ["test", "test/t.csv"])
def test_test_data_is_filled_with_the_training_mean(folder, tmp_path, training, test):
    (tmp_path / "test").mkdir()
    (tmp_path / "test/t.csv").write_text("target,ca,chol,age\n1,,?,30\n0,,900,?\n")
    ready = detmpi.prepare(VISITS, tmp_path / "d", missing="mean")
    data = {"frame": VISITS, "folder": folder, "prepared": ready}[training]
    held_out = Data(Config(data=data, test_data=tmp_path / test, missing="mean"), Group()).test
    age, chol, ca, _ = VISITS.mean()
    np.testing.assert_allclose(held_out.matrix.toarray(), [[30, chol, ca], [age, 900, ca]])
