import json
import shutil
from datetime import UTC, datetime, timedelta

import h5py
import numpy as np
import pytest
from support import TESTS, assert_same_runs, contents

import detmpi
from detmpi import InputError
from detmpi.core.phases import PHASES
from detmpi.store.destination import Destination


def test_the_file_has_what_the_format_promises(train, small, tmp_path):
    run = train(data=small[0], clients=2, method="marina", rounds=30, out=tmp_path / "r.h5")[
        "marina"
    ]
    phases = sum(run[f"seconds/{phase}"] for phase in PHASES)
    assert phases.shape == (1, 31)
    assert 0 < phases.sum() < run["loop_seconds"][0]
    with h5py.File(tmp_path / "r.h5") as file:
        assert (file.attrs["format_version"], file.attrs["status"]) == (3, "finished")
        assert file["data/rows_per_client"][()].tolist() == [31, 30]
        units = {}
        file.visititems(
            lambda path, item: (
                units.update({path: item.attrs["unit"]}) if isinstance(item, h5py.Dataset) else None
            )
        )
    assert units["runs/marina/seconds/uplink"] == units["runs/marina/setup/seconds"] == "s"
    assert units["runs/marina/bytes/uplink"] == units["system/peak_memory"] == "B"


def test_the_machine_is_recorded_without_secrets(train, small, tmp_path, monkeypatch):
    tuning = {"UCX_TLS": "sm", "OMPI_MCA_coll_tuned_bcast_algorithm": "6"}
    private = ["OMPI_MCA_orte_precondition_transports", "FI_PSM2_UUID", "UCX_AUTH_KEY", "TOKEN"]
    for name, value in (tuning | dict.fromkeys(private, "hush")).items():
        monkeypatch.setenv(name, value)
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "r.h5")
    system = detmpi.read(tmp_path / "r.h5").system
    assert json.loads(system["mpi_variables"]).items() >= tuning.items()
    assert b"hush" not in (tmp_path / "r.h5").read_bytes()
    assert abs(datetime.now(UTC) - datetime.fromisoformat(system["date"])) < timedelta(hours=1)
    assert system["cpu_model"]


def test_series_survive_being_cut_into_slabs(train, small, monkeypatch):
    whole = train(data=small[0], method="marina", rounds=50)["marina"]
    monkeypatch.setattr("detmpi.store.series.PIECE_BYTES", 600)
    pieced = train(data=small[0], method="marina", rounds=50)["marina"]
    for name in "loss", "bytes/uplink":
        np.testing.assert_allclose(pieced[name], whole[name], rtol=1e-14)


def test_an_existing_file_needs_force(train, small, tmp_path):
    out = tmp_path / "r.h5"
    out.write_text("precious")
    with pytest.raises(InputError, match="--force"):
        train(data=small[0], out=out)
    assert out.read_text() == "precious"
    assert list(train(data=small[0], method="gd", out=out, force=True)) == ["gd"]


@pytest.mark.parametrize("published_before", [False, True])
def test_a_file_that_another_job_wrote_meanwhile_is_kept(tmp_path, published_before):
    ours = Destination(tmp_path / "r.h5", replace=False)
    if published_before:
        ours.publish(lambda file: file.write(b"first"))
    Destination(tmp_path / "r.h5", replace=True).publish(lambda file: file.write(b"theirs"))
    moved = ours.publish(lambda file: file.write(b"second"))
    assert ours.publish(lambda file: file.write(b"third")) == moved
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"theirs", b"third"]
    assert (tmp_path / "r.h5").read_bytes() == b"theirs"


def test_a_stored_file_of_format_1_opens_and_resumes(tmp_path, train):
    stored = TESTS / "fixtures/format-1.h5"
    with detmpi.read(stored) as result:
        assert [run.status for run in result.runs.values()] == ["finished", "interrupted"]
        table = result.table()
        options = result.config | {"out": tmp_path / "resumed.h5"}
    expected = contents(stored)
    assert table["loss"].tolist() == [loss for run in expected.values() for loss in run["loss"]]
    assert table["uplink_bytes"][-1] == expected["det-dasha"]["bytes/uplink"].sum()
    shutil.copy(stored, options["out"])
    resumed = train(**options | {"resume": True})
    assert_same_runs(resumed, train(**options | {"out": tmp_path / "whole.h5"}), tolerance=1e-7)


def test_a_stored_file_of_format_3_opens_and_grows(tmp_path, train):
    stored = shutil.copy(TESTS / "fixtures/format-3.h5", tmp_path)
    with detmpi.read(stored) as result:
        assert [run.rounds for run in result.runs.values()] == [4, 4]
        options = result.config | {"rounds": 9, "out": tmp_path / "whole.h5"}
    assert_same_runs(train(out=stored, resume=True, rounds=9), train(**options), tolerance=1e-7)
