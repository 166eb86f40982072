"""Generated rows, which each rank makes for itself."""

import pickle

import numpy as np
import pytest
from support import assert_same_runs, contents

import detmpi
from detmpi.comm.group import Group
from detmpi.data.load import read
from detmpi.data.readers import synthetic

DATA = "synthetic:20000"


def test_a_row_depends_on_its_number_alone():
    whole, unmade = read(DATA), read(DATA, is_dealt=True)
    assert whole.sha256 == unmade.sha256 != read("synthetic:20001").sha256
    some = np.array([0, 7, 16_383, 16_384, 19_999])
    assert (unmade.rows.take(some) != whole.rows.take(some)).nnz == 0
    np.testing.assert_array_equal(unmade.rows.codes(some), whole.rows.codes(some))
    np.testing.assert_array_equal(unmade.rows.codes(slice(None)), whole.rows.codes(slice(None)))
    assert (read("synthetic").rows.matrix != whole.rows.matrix[:16_384]).nnz == 0


def test_the_last_of_ten_billion_rows_have_the_stated_shares():
    rows, last = read("synthetic:10000000000", is_dealt=True).rows, 10**10 - np.arange(1, 20_001)
    shares = np.concatenate([np.arange(1, n + 1) ** -1.5 for n in synthetic.LEVELS])
    shares /= np.repeat(np.add.reduceat(shares, np.flatnonzero(shares == 1)), synthetic.LEVELS)
    np.testing.assert_allclose(rows.take(last).mean(axis=0), shares, atol=0.02)
    assert rows.codes(last).mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("partition", ["shuffle", "contiguous", "dirichlet:1"])
def test_ranks_make_the_rows_that_a_file_of_them_has(cli, train, tmp_path, partition):
    options = {"clients": 5, "partition": partition, "method": "gd", "rounds": 2}
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    cli("run", "--data", DATA, *flags, "--out", tmp_path / "r.h5", ranks=2)
    from_file = train(data=detmpi.prepare(DATA, tmp_path / "rows.detmpi"), **options)
    assert_same_runs(contents(tmp_path / "r.h5"), from_file, 1e-12)


def test_the_server_makes_no_rows_for_others(train, monkeypatch):
    """What it hands a rank is a call, so its work does not grow with all the rows."""
    sent = []
    monkeypatch.setattr(Group, "deal", lambda _, part: sent.append(part(0)) or sent[-1])
    train(data="synthetic:100000", method="gd", rounds=1)
    assert len(pickle.dumps(sent)) < 5000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": "synthetic:10000000001"}, "2 to 10,000,000,000 rows"),
        ({"data": "synthetic:10000000000"}, "of memory a rank"),
        ({"test_data": "synthetic:10000001"}, "one process would make all"),
        ({"data": "synthetic:10000001", "partition": "dirichlet:1"}, "one process would make all"),
    ],
)
def test_too_many_rows_are_refused_at_once(train, options, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        train(method="gd", **options)
