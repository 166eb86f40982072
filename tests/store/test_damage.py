"""A damaged file gives one message and exit status 2, wherever the damage lies."""

import io
import shutil

import generated
import h5py
import numpy as np
import pytest
from support import TESTS

import detmpi
from detmpi.cli.main import main
from detmpi.store import checksum
from detmpi.store.schema import Node
from detmpi.store.writer import write

OLD = TESTS / "fixtures/format-1.h5"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A result, a checkpoint and a calibration, each as this version writes it."""
    folder = tmp_path_factory.mktemp("sound")
    with detmpi.read(OLD) as old:
        options = old.config | {"resume": True, "out": shutil.copy(OLD, folder / "result")}
    detmpi.train(detmpi.Config(**options))
    generated.republish(OLD, folder / "checkpoint")
    link = Node({"latency": 1e-6, "bandwidth": 1e9}, {"seconds": np.ones(9)})
    with (folder / "calibration").open("wb+") as file:
        write({}, {f"collectives/{name}": link for name in ("gather", "broadcast")}, file)
    return folder, options


def damaged(sound, rng):
    data, at = bytearray(sound), int(rng.integers(len(sound)))
    match rng.integers(4):
        case 0:
            data[at] ^= 1 << rng.integers(8)
        case 1:
            data[at : at + 4096] = rng.bytes(len(data[at : at + 4096]))
        case 2:
            data[at:] = bytes(len(data) - at)
        case 3:
            del data[at * 9 // 10 :]
    return data


def assert_refused(capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 2
    message = capsys.readouterr().err
    assert message.count("detmpi: ") == 1
    assert "damaged" in message


def assert_not_resumed(options, path):
    before = path.read_bytes()
    with pytest.raises(detmpi.InputError, match="damaged"):
        detmpi.train(detmpi.Config(**options | {"out": path}))
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["result", "checkpoint", "calibration"])
def test_random_damage_is_found(files, kind, tmp_path, capsys):
    (folder, options), path, rng = files, tmp_path / "r.h5", np.random.default_rng(14)
    for _ in range(25):
        path.write_bytes(damaged((folder / kind).read_bytes(), rng))
        if kind == "calibration":
            assert_refused(capsys, "report", folder / "result", "--calibration", path)
            continue
        assert_refused(capsys, "report", path)
        assert_refused(capsys, "compare", folder / "result", path)
        assert_not_resumed(options, path)


def test_every_byte_counts(files, tmp_path):
    sound = (files[0] / "calibration").read_bytes()
    assert not checksum.is_broken(io.BytesIO(sound))
    for at in range(len(sound)):
        assert checksum.is_broken(io.BytesIO(sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :]))


def test_an_edit_is_no_damage_but_altered_state_is_not_resumed(files, tmp_path):
    path = shutil.copy(files[0] / "checkpoint", tmp_path / "r.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = "mine"
        file["runs/det-dasha/checkpoint/state/x"][0] += 1e-9
    assert main(["report", str(path)]) == 0
    assert_not_resumed(files[1], path)


@pytest.mark.parametrize("lost", ["checkpoint", "allocations", "sha256", "x", "seconds/server"])
def test_a_missing_part_of_a_file_without_checksums_is_found(files, lost, tmp_path, capsys):
    path = shutil.copy(OLD, tmp_path / "r.h5")
    with h5py.File(path, "r+") as file:
        del (file["data"].attrs if lost == "sha256" else file["runs/det-dasha"])[lost]
    assert_not_resumed(files[1], path)
    if lost not in ("checkpoint", "allocations"):  # a report can do without those
        assert_refused(capsys, "report", path)
        assert_refused(capsys, "compare", OLD, path)
