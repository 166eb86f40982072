"""Finished training is not lost to an odd name or a vanished folder, and no input is lost to it."""

import fcntl
import os
import shutil
from pathlib import Path

import h5py
import pytest
from support import OURS, assert_one_message

import detmpi
from detmpi import InputError
from detmpi.cli.main import main
from detmpi.store import files
from detmpi.store.destination import Destination
from detmpi.store.options import OutputOptions
from detmpi.store.output import Output
from detmpi.store.schema import Node


def test_paths_need_not_be_utf_8(train, small, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    data, out = shutil.copy(small[0], folder / os.fsdecode(b"\xff.svm")), folder / ("é" * 126)
    train(data=data, method="gd", rounds=3, out=out)
    with detmpi.read(out) as result:
        assert result.config["data"] == str(data)
    assert list(train(data=data, method="gd", rounds=3, out=out, resume=True)) == ["gd"]


def test_any_text_is_stored(finished, tmp_path):
    name, output = "a/b\0\udcff", Output(OutputOptions(out=tmp_path / "r.h5"))
    with detmpi.read(finished) as result:
        output.load(result)
    output.runs = {name: output.runs["gd"]}
    texts = {"nul": "a\0b", "columns": [f"größe {i}" for i in range(9000)]}
    data = Node({"sha256": "", "shape": [1, 1], **texts}, {"names": ["\udce9"]})
    output.publish("finished", {}, result.allocations()[0], data)
    with detmpi.read(output.path) as stored:
        assert list(stored.runs) == [name]
        assert [stored.data[key] for key in texts] == ["a\\x00b", texts["columns"]]


def test_a_vanished_folder_is_made_again(tmp_path):
    destination = Destination(tmp_path / "a/b/r.h5", replace=False)
    shutil.rmtree(tmp_path / "a")
    assert destination.publish(lambda file: file.write(b"kept")) == tmp_path / "a/b/r.h5"
    assert (destination.path.read_bytes(), destination.moves) == (b"kept", [])


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_is_written_through(train, small, tmp_path, exists):
    link, target = tmp_path / "link.h5", tmp_path / "scratch/r.h5"
    target.parent.mkdir()
    link.symlink_to("scratch/r.h5")
    if exists:
        target.write_text("stale")
    train(data=small[0], method="gd", rounds=3, out=link, force=exists)
    assert link.is_symlink()
    assert list(detmpi.read(target).runs) == ["gd"]


def test_an_input_is_spared_under_any_of_its_names(tmp_path):
    (tmp_path / "data").write_text("precious")
    (tmp_path / "soft").symlink_to("data")
    (tmp_path / "hard").hardlink_to(tmp_path / "data")
    for name in "data", "soft", "hard":
        with pytest.raises(InputError, match="is an input"):
            Destination(tmp_path / name, replace=True, inputs=["a1a", tmp_path / "data"])


@pytest.mark.parametrize("out", ["a.svm", "b.svm", "mine.py"])
def test_a_job_spares_its_inputs(train, small, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small[0], out)
    with pytest.raises(InputError, match="is an input"):
        train(data="a.svm", test_data="b.svm", sketch="mine:Signs", out=out, force=True)


def test_a_job_whose_folder_vanishes_is_saved_and_says_where(small, tmp_path, monkeypatch, capsys):
    class Vandal(detmpi.Method):
        step_size = staticmethod(lambda ell, *_: 1 / ell)

        def start(self, net):
            pass

        def round(self, net):
            self.x = net.step(self.x, net.average(net.whole(net.gradients(self.x))))
            if Path("a").is_dir():
                shutil.rmtree("a")
                Path("a").touch()

    monkeypatch.chdir(tmp_path)
    saved = detmpi.train(detmpi.Config(data=small[0], method=Vandal, out="a/r.h5")).path
    assert detmpi.read(saved).status == "finished"
    assert f"a/r.h5 is gone or closed; this one goes to {saved}" in capsys.readouterr().err


@pytest.fixture(scope="module")
def finished(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("paths") / "r.h5"
    return detmpi.train(detmpi.Config(data=small[0], method="gd", rounds=3, out=out)).path


def test_files_are_opened_again_on_demand_unless_they_were_replaced(
    finished, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "MOST_OPEN_FILES", 2)
    results = [detmpi.read(shutil.copy(finished, tmp_path / f"{i}.h5")) for i in range(4)]
    assert len(results[0].runs["gd"]["loss"]) == 4
    shutil.copy(finished, tmp_path / "new.h5").replace(results[1].path)
    with pytest.raises(InputError, match="replaced while"):
        results[1].table()


@pytest.mark.slow
def test_a_report_takes_more_files_than_may_be_open(finished, tmp_path):
    copies = [shutil.copy(finished, tmp_path / f"{i}.h5") for i in range(70)]
    program = (
        "import resource, sys; from detmpi.cli.main import main; "
        "resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); sys.exit(main())"
    )
    assert "69.h5" in OURS.launch(0, "-c", program, "report", "--json", *copies).stdout


def test_a_tilde_that_is_no_users_home_is_part_of_the_name(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small[0], "~$rows.svm")
    detmpi.train(detmpi.Config(data="~$rows.svm", method="gd", rounds=2, out="~$r.h5"))
    assert (tmp_path / "~$r.h5").is_file()


def test_a_result_is_read_by_the_name_that_it_was_written_to(small, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    detmpi.train(detmpi.Config(data=small[0], method="gd", rounds=2, out="~/r.h5"))
    with detmpi.read("~/r.h5") as result:
        assert list(result.runs) == ["gd"]


@pytest.mark.parametrize("command", [("study", "s.toml", "--list"), ("doctor",)])
def test_a_folder_at_home_needs_no_shell_to_expand_it(cli, tmp_path, command):
    (tmp_path / "s.toml").write_text("method = 'gd'")
    home = tmp_path / "home"
    done = cli(*command, "--out=~/x", cwd=tmp_path, env={"HOME": str(home)})
    assert str(home / "x") in done.stdout
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_h5py_may_have_the_file_open_before_or_after(finished, tmp_path, mode):
    path = shutil.copy(finished, tmp_path)
    with h5py.File(path, mode) as theirs, detmpi.read(path) as ours:
        assert (ours.runs["gd"]["loss"] == theirs["runs/gd/loss"][:]).all()
    with detmpi.read(path) as ours, h5py.File(path, mode) as theirs:
        assert (ours.runs["gd"]["loss"] == theirs["runs/gd/loss"][:]).all()


def test_reading_takes_no_lock(finished):
    with finished.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with detmpi.read(finished) as result:
            assert len(result.runs["gd"]["loss"]) == 4


def test_a_rewritten_file_keeps_its_mode(train, small, finished, tmp_path):
    out, table = Path(shutil.copy(finished, tmp_path)), tmp_path / "runs.csv"
    table.touch(0o600)
    out.chmod(0o640)
    assert train(data=small[0], method="gd", rounds=5, out=out, resume=True)["gd"]["rounds"] == 5
    assert main(["report", str(out), "--csv", str(table)]) == 0
    assert table.stat().st_size > 0
    assert [path.stat().st_mode & 0o777 for path in (out, table)] == [0o640, 0o600]


def test_a_closing_slash_names_a_folder(train, small, tmp_path):
    options = {"data": small[0], "method": "gd", "rounds": 2, "out": f"{tmp_path}/new/"}
    train(**options)
    train(**options)
    assert [path.suffix for path in (tmp_path / "new").iterdir()] == [".h5", ".h5"]
    with pytest.raises(InputError, match="names a folder"):
        train(**options, resume=True)


def test_a_name_that_the_locale_lacks_is_refused(tmp_path):
    (tmp_path / "s.toml").write_text('[experiment."τ"]', "utf-8")
    plain = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = "-m", "detmpi", "study", "s.toml", "--list"
    done = OURS.launch(0, *command, cwd=tmp_path, env=plain, status=2)
    assert_one_message(done, "PYTHONUTF8=1")
