"""Prepared files."""

import json
import zlib

import numpy as np
import pytest
from support import TESTS, as_arrays, contents

from detmpi import InputError, prepare
from detmpi.cli.main import main
from detmpi.data.describe import describe
from detmpi.data.load import read
from detmpi.data.readers import prepared

FORMAT_1 = TESTS / "fixtures/format-1.detmpi"


@pytest.fixture
def ready(small, tmp_path):
    assert main(["data", "prepare", str(small[0]), "--out", str(tmp_path / "small.detmpi")]) == 0
    return tmp_path / "small.detmpi"


def test_ranks_read_a_prepared_file_like_its_text(cli, train, small, ready, tmp_path):
    kinds = "shuffle", "contiguous", "dirichlet:0.5"
    options = "--clients", 5, "--rounds", 9, "--method", "gd", "--partition", *kinds
    cli("run", "--data", ready, *options, "--out", tmp_path / "r.h5", ranks=3)
    expected = train(data=small[0], clients=5, rounds=9, method="gd", partition=kinds)
    for name, run in contents(tmp_path / "r.h5").items():
        np.testing.assert_allclose(run["x"], expected[name]["x"], atol=1e-14)


def test_scattered_rows_are_read_window_by_window(small, tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "_WINDOW", 7)
    monkeypatch.setattr(prepared, "_BLOCK", 5)
    ready = prepare(small[0], tmp_path / "small.detmpi")
    rows = np.random.default_rng(0).permutation(61)[:30]
    np.testing.assert_array_equal(prepared.PreparedRows(ready).take(rows).toarray(), small[1][rows])


def damaged(whole, rng):
    """With a bit flipped, a stretch zeroed, two stretches exchanged, or its end cut off."""
    content, (start, other) = bytearray(whole), rng.integers(len(whole) - 16, size=2)
    match rng.integers(4):
        case 0:
            content[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        case 1:
            content[start : start + 16] = bytes(16)
        case 2:
            content[start : start + 8] = whole[other : other + 8]
            content[other : other + 8] = whole[start : start + 8]
        case 3:
            del content[16 + start :]
    return bytes(content)


def test_any_damage_is_refused(ready):
    whole, rng = ready.read_bytes(), np.random.default_rng(0)
    for content in filter(whole.__ne__, (damaged(whole, rng) for _ in range(150))):
        ready.write_bytes(content)
        with pytest.raises(InputError, match=r"truncated or damaged|binary"):
            as_arrays(ready, "columns")


def test_damage_to_format_1_is_never_a_traceback(tmp_path):
    whole, rng, refused = FORMAT_1.read_bytes(), np.random.default_rng(0), 0
    contents = [damaged(whole, rng) for _ in range(150)]
    contents += [whole.replace(b"[3, 3]", shape) for shape in (b"[3]   ", b"[3,[]]", b"[3,3.]")]
    for content in contents:
        (tmp_path / "d.detmpi").write_bytes(content)
        try:
            as_arrays(tmp_path / "d.detmpi")
        except InputError:
            refused += 1
    assert refused > 100


def test_a_rank_checks_only_the_blocks_that_it_reads(tmp_path):
    path = prepare("synthetic:3000", tmp_path / "d.detmpi")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    path.write_bytes(content)
    rows = prepared.PreparedRows(path)
    assert rows.take(np.arange(1000)).sum() == 14_000
    with pytest.raises(InputError, match="damaged"):
        rows.take(np.arange(1000, 3000))


def test_a_file_that_was_replaced_after_its_header_was_read_is_refused(tmp_path):
    for name, value in ("a", 2), ("b", 3):
        (tmp_path / name).write_text(f"1 1:{value}\n0 1:1\n")
    rows = prepared.PreparedRows(prepare(tmp_path / "a", tmp_path / "d"))
    prepare(tmp_path / "b", tmp_path / "d", force=True)
    with pytest.raises(InputError, match="damaged"):
        rows.take(np.arange(2))


def test_a_later_format_asks_for_a_newer_detmpi(tmp_path):
    header = json.dumps({"version": 3}).encode()
    length, seal = np.array([len(header), zlib.crc32(header)], "<u4")
    (tmp_path / "d").write_bytes(prepared.MAGIC + length.tobytes() + header + seal.tobytes())
    with pytest.raises(InputError, match="format 3 needs a newer detmpi"):
        read(str(tmp_path / "d"))


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens(version):
    matrix, signs = as_arrays(TESTS / f"fixtures/format-{version}.detmpi")
    assert (matrix.tolist(), signs.tolist()) == ([[0.5, 0, 2], [0, 0, 0], [0, -1, 0]], [1, -1, 1])


def test_a_prepared_table_remembers_its_columns(train, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,kind\n1,5,ash\n-1,4,elm\n2,4,ash\n-2,5,elm\n")
    (tmp_path / "test.csv").write_text("kind,b,a\nash,5,3\nelm,5,-3\n")
    path = prepare(tmp_path / "t.csv", tmp_path / "t.detmpi", label_column="last")
    assert "label: column 3 'kind'" in describe(read(str(path)), "none", 0.1)["table"]
    test = prepare(tmp_path / "test.csv", tmp_path / "test.detmpi", label_column="kind")
    for test_data in test, tmp_path / "test.csv":
        assert train(data=path, test_data=test_data, method="gd")["gd"]["test_accuracy"][-1] == 1
    with pytest.raises(InputError, match=r"--label-column is for .*data prepare"):
        train(data=path, label_column="a")
