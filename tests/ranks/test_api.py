"""The Python API on three real ranks."""

import numpy as np
import pytest
from mpi4py import MPI
from support import contents

import detmpi

pytestmark = pytest.mark.mpi(min_size=3)
WORLD = MPI.COMM_WORLD


def test_two_communicators_train_side_by_side(small, mpi_tmp_path):
    comm = WORLD.Split(WORLD.rank > 0)
    out = mpi_tmp_path / f"{comm.size}.h5"
    outcome = detmpi.train(detmpi.Config(data=small[0], clients=4, rounds=10, out=out), comm)
    assert outcome.path == out
    assert comm.allgather(outcome) == [outcome] * comm.size
    WORLD.Barrier()
    one, two = (contents(mpi_tmp_path / f"{size}.h5")["det-dasha"] for size in (1, WORLD.size - 1))
    np.testing.assert_allclose(one["x"], two["x"], atol=1e-13)
    assert outcome.runs[7].uplink_bytes == two["bytes/uplink"].sum()


def test_bad_input_raises_on_every_rank(mpi_tmp_path):
    with pytest.raises(detmpi.InputError, match="not found"):
        detmpi.train(detmpi.Config(data="no-such-file", out=mpi_tmp_path / "r.h5"))


def test_channel_keeps_client_order_and_counts_buffers():
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport

    clients = 2 * WORLD.size + 1
    channel = Transport(Group(), "test", clients)
    mine = np.arange(channel.local_clients, dtype=float)[:, None] + channel.first_client + [0, 100]
    gathered, mean = channel.gather(mine), channel.mean_over_clients(mine)
    assert channel.uplink == 2 * mine.nbytes
    if WORLD.rank == 0:
        np.testing.assert_array_equal(gathered[:, 0], range(clients))
        np.testing.assert_allclose(mean, gathered.mean(axis=0))
