"""State comes back from a checkpoint as it was, however it is cut into pieces."""

from collections import deque

import h5py
import numpy as np

import detmpi
from detmpi.store import spool, writer


def oddities():
    grid = np.arange(60).reshape(6, 10)
    return {
        "arrays": [grid.T, grid[::2, ::3] > 9, grid * 1j, grid.astype(np.float16)],
        "small": (np.array(2.5), np.empty(0), np.empty((3, 0), int), np.float32(0.1)),
        np.int8(3): deque([{1, 2}, None, "text"], maxlen=5),
    }


class Odd(detmpi.Method, smoothness=False):
    held = detmpi.State("server")

    def start(self, net):
        self.held = oddities()

    def round(self, net):
        assert repr(self.held) == repr(oddities())  # which shows the types too


def test_arrays_of_any_type_order_and_size_resume(train, small, tmp_path, monkeypatch):
    for module in spool, writer:
        monkeypatch.setattr(module, "PIECE_BYTES", 100)
    options = {"data": small[0], "method": Odd, "out": tmp_path / "r.h5", "resume": True}
    train(rounds=1, **options)
    [(name, run)] = train(rounds=2, **options).items()
    assert run["allocations"][:, 2].tolist() == [0, 2]
    with h5py.File(options["out"]) as file:
        stored = file["runs"][name]["end/state/held.0.1.0"][()]
    np.testing.assert_array_equal(stored, oddities()["arrays"][0], strict=True)


def test_ranks_rows_are_stacked_as_numpy_would(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "PIECE_BYTES", 50)
    parts = np.arange(15).reshape(5, 3), np.linspace(0, 1, 6, dtype=np.float32).reshape(2, 3)
    file = spool.Spool(tmp_path / "r.h5")
    stacked = spool.StackedRows(
        [spool.SpooledArray(file, file.write(part), part.shape, part.dtype) for part in parts]
    )
    pieces, whole = list(spool.pieces(stacked)), np.concatenate(parts)
    assert [len(piece) for piece in pieces] == [2, 2, 1, 2]
    np.testing.assert_array_equal(np.concatenate(pieces), whole, strict=True)
    np.testing.assert_array_equal(np.asarray(stacked), whole, strict=True)
    assert spool.arrays_checksum({"a": stacked}) == spool.arrays_checksum({"a": whole})
