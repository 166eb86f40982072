"""How the server questions the clients."""

import threading

import numpy as np
import pytest
from bounds import curvature_of, grams
from scipy.sparse import csr_array
from support import OURS, SHARING_CORES

from detmpi import InputError
from detmpi.core.operators import Dense
from detmpi.curvature.errors import refusing_overflow
from detmpi.curvature.solvers import SolverBatch
from detmpi.data.shards import Shards
from detmpi.problems.linear.models import Logistic


def test_round_trips_do_not_grow_with_the_clients():
    trips = []
    for matrices in grams(5), grams(5) * 6:
        curvature = curvature_of(matrices, "lowrank:2")
        curvature.beta()
        cache = curvature.cache
        trips.append(cache.total(cache.needs(("beta",))).round_trips)
    assert trips[1] <= 1.2 * trips[0]


def test_a_failing_solver_ends_the_others():
    batch, before = (
        SolverBatch(lambda numbers: [1 / n for n in numbers]),
        set(threading.enumerate()),
    )
    assert batch.run([lambda: batch.ask(4), lambda: batch.ask(batch.ask(8))]) == [
        0.25,
        8,
    ]
    with pytest.raises(ZeroDivisionError):
        batch.run([lambda: batch.ask(batch.ask(1)), lambda: batch.ask(1) / 0])
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_channels_share_a_communicator():
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport

    group = Group()
    channels = [Transport(group, "test", clients) for clients in range(1, 5000)]
    assert channels[-1].mean_of_rows(np.arange(4999.0)[:, None]) == [2499]
    group.close()


@pytest.mark.parametrize("repeatable", [2, 500])
def test_a_gap_from_long_searches_has_a_caveat_that_costs_nothing(small, monkeypatch, repeatable):
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport
    from detmpi.curvature import answers
    from detmpi.curvature.smoothness import curvature_for

    monkeypatch.setattr(answers, "REPEATABLE_ITERATIONS", repeatable)
    shards = Shards(csr_array(small[1]), small[2].astype(float), np.array([0, 30, 61]))
    curvature = curvature_for("dense", Logistic(shards, 0.1), Transport(Group(), "test", 2))
    curvature.gap(), curvature.shape("inverse")
    cache = curvature.cache
    quantities = cache.needs(("gap",))
    before = cache.total(quantities).client_bytes
    # The loss is bounded below by 0, so the gap is at most the minimum.
    assert (f"to {curvature.minimum():.3g}" in curvature.caveat(quantities)) == (repeatable == 2)
    assert not curvature.caveat(cache.needs(("shape", "inverse")))
    assert cache.total(quantities).client_bytes == before


WAYS = """
import numpy as np
from detmpi.comm import transport as channel
from detmpi.comm.group import Group

channel.MOST_GATHERED = 64
line = channel.Transport(Group(), "test", 7)
rows = np.arange(line.first_client, line.first_client + line.local_clients)[:, None] + np.eye(3)[0]
means = line.mean_over_clients(rows), line.mean_of_rows(rows)
assert not line.is_server or np.array_equal(means, [[4, 3, 3]] * 2), means
assert (line.uplink, line.client_bytes) == (2 * rows.nbytes, 48)
"""


def test_every_way_of_adding_has_the_same_mean_and_cost():
    OURS.launch(3, "-c", WAYS, env=SHARING_CORES)


@pytest.mark.parametrize("smoothness", ["dense", "narrow", "lowrank:1"])
def test_a_step_beyond_float64_is_refused(train, small, smoothness):
    options = {"data": small[0], "clients": 3, "smoothness": smoothness, "whiten": True}
    with pytest.raises(InputError, match=r"det-marina: .* cannot be computed in float64.*--p"):
        train(method="det-marina", p=5e-324, **options)


@pytest.mark.parametrize("smoothness", ["dense", "lowrank:1"])
def test_a_client_whose_arithmetic_overflows_still_answers(smoothness):
    """Raising there would leave the other ranks in the middle of a collective."""
    huge = Dense(1e200 * (1 + np.eye(3)))
    curvature = curvature_of([Dense(np.eye(3)), huge], smoothness)
    overflowed = curvature.questions.ask("tops", huge)[1]
    assert not np.isfinite(overflowed)
    with pytest.raises(InputError, match="float64"), refusing_overflow():
        curvature.tops(huge)
