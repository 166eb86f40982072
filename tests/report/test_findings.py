import shutil

import h5py
import numpy as np
import pytest
from support import OURS, contents

from detmpi.cli.main import main
from detmpi.store.layout import PHASES


def entries(found):
    return {entry["label"]: entry for entry in found["contests"][0]["entries"]}


def test_costs_to_the_target_are_those_in_the_file(result, report, monkeypatch):
    monkeypatch.setattr("detmpi.store.run.SLAB_BYTES", 900)
    found = entries(report(result, "--target", 1e-7))
    expected = []
    for name, run in contents(result).items():
        if name.startswith("marina,step-multiplier=1.0"):
            k = np.argmax(run["grad_norm2"] <= 1e-7 * run["grad_norm2"][0])
            up, down = (run[f"bytes/{way}"][:, : k + 1].sum() for way in ("uplink", "downlink"))
            setup = run["setup/uplink"].sum(), run["setup/downlink"].sum()
            seconds = sum(run[f"seconds/{phase}"][0, : k + 1].sum() for phase in PHASES)
            expected.append(
                [
                    k,
                    up,
                    up + setup[0],
                    up + down,
                    up + down + sum(setup),
                    seconds,
                    seconds + run["setup/seconds"][0],
                ]
            )
    assert list(found["marina multiplier=1"]["to_target"].values())[:7] == pytest.approx(
        np.median(expected, axis=0)
    )
    assert found["dcgd multiplier=1"]["to_target"]["rounds"] is None
    assert found["gd multiplier=1e+06"]["marks"] == ["diverged", "no guarantee"]
    sent = [entry["to_target"]["client_bytes"] or np.inf for entry in found.values()]
    assert sent == sorted(sent)


def test_other_data_or_objectives_are_not_ranked_together(train, small, report, tmp_path):
    changes = [
        {},
        {"seed": 1},
        {"reg": 0.5},
        {"scale": "rows"},
        {"positive": -1},
        {"data": "synthetic:99"},
    ]
    for number, change in enumerate(changes):
        train(
            **{"data": small[0], "method": "gd", "rounds": 2, "out": tmp_path / f"{number}.h5"}
            | change
        )
    found = report(*sorted(tmp_path.iterdir()))["contests"]
    assert [len(contest["entries"][0]["runs"]) for contest in found] == [2, 1, 1, 1, 1]
    assert len({contest["title"] for contest in found}) == 5


def test_figures_need_no_mpi(result, tmp_path):
    options = "--figures", tmp_path, "--format", "pdf"
    done = OURS.launch(
        0, "-m", "detmpi", "report", result, *options, env={"MPI4PY_LIBMPI": "/none"}
    )
    assert "not reached" in done.stdout
    assert (tmp_path / "g-by-uplink_bytes.pdf").read_bytes().startswith(b"%PDF")


def test_unusable_files_get_a_clear_message(result, tmp_path, capsys):
    (tmp_path / "cut.h5").write_bytes(result.read_bytes()[:9000])
    (tmp_path / "text.h5").write_text("hello")
    h5py.File(tmp_path / "foreign.h5", "w").close()
    for name in "newer", "gutted":
        with h5py.File(shutil.copy(result, tmp_path / f"{name}.h5"), "r+") as file:
            if name == "newer":
                file.attrs["format_version"] = 99
            else:
                del next(iter(file["runs"].values()))["bytes"]
    causes = {
        "none": "No such file",
        "cut": "truncated",
        "text": "not an HDF5",
        "foreign": "not one of detmpi's",
        "newer": "Upgrade",
        "gutted": "damaged",
    }
    for name, cause in causes.items():
        assert main(["report", str(tmp_path / f"{name}.h5")]) == 2
        assert cause in capsys.readouterr().err
    assert main(["report", str(result), "--html", str(result)]) == 2
    assert "will not overwrite" in capsys.readouterr().err


def test_compare_exits_with_1_on_a_regression(train, small, tmp_path, capsys):
    def compare(*more, **change):
        train(**options | {"out": tmp_path / "new.h5", "force": True} | change)
        status = main(["compare", str(tmp_path / "old.h5"), str(tmp_path / "new.h5"), *more])
        return status, "".join(capsys.readouterr())

    options = {"data": small[0], "method": "dasha", "tau": 2, "rounds": 20}
    train(out=tmp_path / "old.h5", **options)
    assert compare("--slower", "1e6")[0] == 0
    for change, status, cause in [
        ({"tau": 3}, 1, "more bytes"),
        ({"step_multiplier": 0.5}, 1, "higher loss"),
        ({"method": "gd"}, 1, "missing"),
        ({"reg": 0.2}, 2, "another problem"),
    ]:
        found = compare("--slower", "1e6", **change)
        assert (found[0], cause in found[1]) == (status, True)
    assert "times slower" in compare("--slower", "1e-6")[1]
