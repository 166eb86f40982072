"""A large job's checkpoints link to its finished runs."""

import shutil
import signal
from functools import partial

import generated
import pytest
from support import TESTS, assert_same_runs, contents

import detmpi
from detmpi.cli import progress
from detmpi.run.progress import Progress
from detmpi.store import linked

OLD = TESTS / "fixtures/format-1.h5"


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(linked, "LINKED_FROM", 1)
    (tmp_path / "job").mkdir()
    return generated.republish(OLD, tmp_path / "job/r.h5")


def parts(path):
    return {part: part.stat().st_mtime_ns for part in path.parent.glob("r.h5.runs/*")}


def test_a_finished_run_is_written_once_even_across_allocations(checkpoint):
    before = parts(checkpoint)
    generated.republish(checkpoint, checkpoint)
    assert len(before) == 1
    assert parts(checkpoint) == before
    assert contents(checkpoint).keys() == contents(OLD).keys()  # h5py follows the link
    assert (detmpi.read(checkpoint).table()["loss"] == detmpi.read(OLD).table()["loss"]).all()


def test_the_finished_result_is_one_file_even_after_a_move(checkpoint, train, tmp_path):
    moved = checkpoint.parent.rename(tmp_path / "moved") / "r.h5"
    options = detmpi.read(OLD).config | {"resume": True}
    resumed = train(**options | {"out": moved})
    assert list(moved.parent.iterdir()) == [moved]
    assert_same_runs(resumed, train(**options | {"out": shutil.copy(OLD, tmp_path)}))


def test_finishing_a_copy_leaves_the_original_whole(checkpoint, train):
    copy = shutil.copy(checkpoint, checkpoint.with_name("copy.h5"))
    train(**detmpi.read(OLD).config | {"resume": True, "out": copy})
    assert len(detmpi.read(checkpoint).runs) == 2


def test_a_checkpoint_renamed_with_its_folder_opens_and_resumes(checkpoint, train, tmp_path):
    renamed = checkpoint.rename(tmp_path / "b.h5")
    checkpoint.with_name("r.h5.runs").rename(tmp_path / "b.h5.runs")
    assert (detmpi.read(renamed).table()["loss"] == detmpi.read(OLD).table()["loss"]).all()
    options = detmpi.read(OLD).config | {"resume": True}
    resumed = train(**options | {"out": renamed})
    assert not (tmp_path / "b.h5.runs").exists()
    assert_same_runs(resumed, train(**options | {"out": shutil.copy(OLD, tmp_path)}))


def test_runs_that_are_set_aside_are_as_private_as_the_result(checkpoint):
    checkpoint.chmod(0o600)
    lost = partial(shutil.rmtree, checkpoint.with_name("r.h5.runs"))
    generated.republish(checkpoint, checkpoint, meanwhile=lost)
    assert [part.stat().st_mode & 0o777 for part in parts(checkpoint)] == [0o600]


def test_a_checkpoint_without_its_folder_says_so(checkpoint, tmp_path):
    with pytest.raises(detmpi.InputError, match="moved together with that folder"):
        detmpi.read(shutil.copy(checkpoint, tmp_path))


def test_a_running_job_writes_a_lost_part_again(checkpoint):
    def lose_parts():
        shutil.rmtree(checkpoint.with_name("r.h5.runs"))

    generated.republish(checkpoint, checkpoint, meanwhile=lose_parts)
    assert len(detmpi.read(checkpoint).runs) == 2


def test_the_stop_message_names_the_folder_too(small, tmp_path, monkeypatch, cli):
    def stop_in_the_second_run(_, label, rounds):
        if label.startswith("[2/2]"):
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(linked, "LINKED_FROM", 1)
    monkeypatch.setattr(progress, "for_standard_error", Progress)
    monkeypatch.setattr(Progress, "begin_run", stop_in_the_second_run)
    out = tmp_path / "r.h5"
    flags = "--data", str(small[0]), "--method", "gd", "dasha", "--out", str(out)
    done = cli("run", *flags, status=75)
    assert f"--out {out}. Its finished runs are in {out}.runs" in done.stderr
