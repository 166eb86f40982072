"""How many rounds a block runs, and what its end costs."""

from collections import Counter

import pytest
from support import OURS

import detmpi
from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.run.rounds import audit, loop
from detmpi.run.rounds.loop import Loop


@pytest.fixture
def blocks(monkeypatch):
    """The rounds of each block, which no slow machine shortens."""
    counts, run_block = [], Loop._run_block
    monkeypatch.setattr(loop, "BLOCK_SECONDS", 1e6)
    monkeypatch.setattr(Loop, "_run_block", lambda it, n: counts.append(n) or run_block(it, n))
    return counts


@pytest.mark.parametrize("target", [1e-4, 1e-6, 1e-8, 1e-10])
def test_a_steady_run_stops_soon_after_its_target(train, small, blocks, target):
    options = {"method": "gd", "step_multiplier": 0.2, "rounds": 2000, "target": target}
    [run] = train(data=small[0], **options).values()
    assert run["status"] == "converged"
    assert 0 <= sum(blocks) - 1 - run["rounds"] <= 3 + run["rounds"] / 16


def test_a_block_ends_in_one_trip_to_the_server_and_back(train, small, blocks, monkeypatch):
    calls = Counter()

    def count(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.update([name]) or call(*a, **k))

    for name in "share", "bare_share", "collect", "largest", "barrier":
        count(Group, name)
    count(Transport, "sum")
    found = []
    for rounds in 8, 60:  # the test set is scored, and the state audited, all the way
        calls.clear(), blocks.clear()
        train(data=small[0], test_data=small[0], method="gd", rounds=rounds)
        found.append((len(blocks), calls.copy()))
    (few, of_few), (many, of_many) = found
    assert of_many - of_few == {"sum": many - few, "bare_share": many - few}


class LateToCheat(detmpi.Method, compressed=False, smoothness=False):
    def start(self, net):
        pass

    def round(self, net):
        if net.round == 12:
            self.x = self.x - net.gradients(self.x)[0]


def test_a_state_that_is_seldom_audited_is_so_at_the_end(train, small, blocks, monkeypatch):
    monkeypatch.setattr(audit, "_MOST_ALWAYS_CHECKED", 0)
    with pytest.raises(audit.UnsentError, match="without a message"):
        train(data=small[0], method=LateToCheat, rounds=12)


def test_one_rank_alone_may_take_gradients_at_its_clients_own_points(tmp_path):
    (tmp_path / "own.py").write_text("""if True:
    import detmpi
    class Peeking(detmpi.Method, compressed=False, smoothness=False):
        def start(self, net):
            pass
        def round(self, net):
            if net.is_server:
                net.gradients(self.x[None])
            self.x = net.step(self.x, net.average(net.whole(net.gradients(self.x))))
    """)
    flags = "--data", "synthetic:200", "--method", "own:Peeking", "--rounds", 3
    OURS.launch(2, "-m", "detmpi.run", *flags, cwd=tmp_path, timeout=90)
