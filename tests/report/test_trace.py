"""Timers and timelines, on real ranks that stall."""

import json
from itertools import count, groupby, pairwise

import numpy as np
import pytest
from support import OURS, TESTS, contents

from detmpi.cli.main import main
from detmpi.core.phases import PHASES
from detmpi.methods.network import Network
from detmpi.run.rounds import meter, timeline

STALL, ROUNDS = 0.04, 9
# Rank 1 stalls in every third round, and its clock is a day ahead.
STALLING = f"""
import os, sys, time
from detmpi.cli.main import main
from detmpi.comm.mpi import MPI
from detmpi.run.rounds import meter
from detmpi.methods.network import Network

if MPI.COMM_WORLD.rank == 1:
    now, begin = meter.now, Network.begin_round
    meter.now = lambda: now() + 86400
    def begin_round(self, k):
        begin(self, k)
        evaluate = type(self._problem).evaluate.__get__(self._problem)
        stall = {STALL} * (k % 3 == 0)
        self._problem.evaluate = lambda x, **how: time.sleep(stall) or evaluate(x, **how)
    Network.begin_round = begin_round
sys.exit(main("run --data synthetic:99 --method gd gd,sync --rounds {ROUNDS} --out r.h5".split()))
"""


def traced(path, capsys):
    """{run: [each rank's slices]}, checked against Chrome's trace event format."""
    assert main(["report", str(path), "--trace", str(path.with_suffix(".json"))]) == 0
    assert "Timeline in" in capsys.readouterr().out
    runs, names, lanes = {}, {}, {}
    for event in json.loads(path.with_suffix(".json").read_text())["traceEvents"]:
        assert type(event["pid"]) is type(event.get("tid", 0)) is int
        if event["name"] == "process_name":
            names[event["pid"]] = runs[event["args"]["name"].split()[0]] = []
        elif event["name"] == "thread_name":
            assert event["args"]["name"].startswith(f"rank {len(names[event['pid']])} ")
            assert event["tid"] not in lanes
            names[event["pid"]].append(lanes.setdefault(event["tid"], []))
        elif event["ph"] != "M":
            assert (event["ph"], event["dur"] >= 0, event["ts"] >= 0) == ("X", True, True)
            lanes[event["tid"]].append(event)
    for lane in lanes.values():
        assert all(
            a["ts"] + a["dur"] == pytest.approx(b["ts"], abs=1e-4) for a, b in pairwise(lane)
        )
    return runs


def rounds_of(lane):
    return {k: list(slices) for k, slices in groupby(lane, lambda event: event["args"]["round"])}


@pytest.fixture(scope="module")
def stalled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stalled")
    OURS.launch(2, "-c", STALLING, cwd=folder)
    return folder / "r.h5"


@pytest.mark.slow  # needs idle cores
def test_no_waiting_is_lost_to_observation(stalled):
    """gd's round ends with its gradient, so rounds 0 and 9 stall at the end of a block."""
    for run in contents(stalled).values():
        on_server = sum(run[f"seconds/{phase}"][0] for phase in PHASES)
        assert min(on_server[0], on_server[ROUNDS]) > STALL / 2
        assert run["seconds"] <= run["loop_seconds"].max()


@pytest.mark.slow  # needs idle cores
def test_with_sync_every_collective_follows_a_wait_and_the_results_are_the_same(stalled, capsys):
    plain, synced = contents(stalled).values()
    assert (plain["seconds/wait"] == 0).all()
    assert synced["seconds/wait"][0, 0] > STALL / 2
    for path in "x", "loss", "bytes/uplink", "bytes/downlink":
        np.testing.assert_array_equal(plain[path], synced[path])
    order = [event["name"] for event in rounds_of(traced(stalled, capsys)["gd,sync"][0])[2]]
    assert " ".join(order) == (
        "compress wait uplink server wait downlink compress gradient observation compress "
        "observation"
    )


def test_lanes_hold_the_stored_times_on_aligned_clocks(stalled, capsys):
    server, client = traced(stalled, capsys)["gd"]
    stored = contents(stalled)["gd"]
    gradients = [event["dur"] / 1e6 for event in client if event["name"] == "gradient"]
    np.testing.assert_allclose(gradients, stored["seconds/gradient"][1], atol=1e-8)
    sent, received = (  # a wait at the end of a block would be the server's second
        next(event for event in rounds_of(lane)[4] if event["name"] == "uplink")
        for lane in (client, server)
    )
    error = 1e6 * stored["trace/clock_error_seconds"][1]
    assert sent["ts"] - error <= received["ts"] + received["dur"] < 3600e6


SLOW_TO_OBSERVE = """
import sys, time
from detmpi.cli.main import main
from detmpi.comm.mpi import MPI
from detmpi.run.rounds import loop
from detmpi.run.rounds.observer import Observer

loop.BLOCK_SECONDS, observe = 100, Observer.observe
if MPI.COMM_WORLD.rank == 1:
    Observer.observe = lambda *arguments: time.sleep(0.4) or observe(*arguments)
sys.exit(main("run --data synthetic:99 --method fedavg --rounds 6 --out r.h5".split()))
"""


@pytest.mark.slow
def test_a_rank_that_is_slow_to_observe_does_not_lengthen_rounds(tmp_path):
    OURS.launch(2, "-c", SLOW_TO_OBSERVE, cwd=tmp_path)
    [run] = contents(tmp_path / "r.h5").values()
    assert np.median(run["seconds/uplink"][0]) < 0.2


SLOW_TO_BUILD = """
import time
import detmpi
from detmpi.comm.mpi import MPI
from detmpi.compress import catalogue

def build(name, *settings, build=catalogue.build):
    if name in ("natural", "top") and MPI.COMM_WORLD.rank == 1:
        time.sleep(0.4)
    return build(name, *settings)

class Asking(detmpi.method_class("gd")):
    def round(self, net):
        super().round(net)
        if net.round == 3:
            catalogue.build = build
            net.average(net.compress(self.h_i[:, :5], sketch="natural"))

methods = [Asking, "gd,downlink=top"]
detmpi.train(detmpi.Config(data="synthetic:99", method=methods, rounds=6, out="r.h5"))
"""


@pytest.mark.slow
def test_a_rank_that_is_slow_to_build_a_compressor_does_not_lengthen_rounds(tmp_path):
    OURS.launch(2, "-c", SLOW_TO_BUILD, cwd=tmp_path)
    asking, downlink = contents(tmp_path / "r.h5").values()
    for run in asking, downlink:
        assert max(run["seconds"], *run["loop_seconds"]) < 0.3


def test_clock_offsets_are_found_within_their_bounds():
    rng, ahead = np.random.default_rng(3), np.array([0, 0, 5e5, -7])
    arrived = np.arange(9) + rng.uniform(0, 1e-3, (4, 9))
    left = arrived.max(axis=0) + rng.uniform(1e-6, 3e-6, (4, 9))
    meetings = np.dstack([arrived, left]) + ahead[:, None, None]
    offsets, errors = timeline.clock_offsets(meetings, np.arange(4) < 3)
    assert offsets[1] == 0
    assert (abs(offsets - ahead) <= np.minimum(errors, 2e-6)).all()


@pytest.mark.parametrize(("slow", "window"), [(150, (145, 154)), (299, (291, 300)), (3, None)])
def test_a_long_run_keeps_the_rounds_around_its_slowest(
    train, small, tmp_path, monkeypatch, capsys, slow, window
):
    clock = count()
    begin_round = Network.begin_round

    def begin_slowly(self, k):
        begin_round(self, k)
        for _ in range(100 * (k == slow)):
            next(clock)

    monkeypatch.setattr(meter, "now", lambda: float(next(clock)))
    monkeypatch.setattr(Network, "begin_round", begin_slowly)
    monkeypatch.setattr(timeline, "MOST_EVENTS_A_RANK", 90)  # gd has 9 a round
    train(data=small[0], method="gd", rounds=300, out=tmp_path / "r.h5")
    [lane] = traced(tmp_path / "r.h5", capsys)["gd"]
    first, last = window or (26, 35)  # warm-up does not count, and then all are alike
    assert list(rounds_of(lane)) == list(range(first, last + 1))


def test_a_file_without_timelines_is_refused(tmp_path, capsys):
    arguments = str(TESTS / "fixtures/format-1.h5"), "--trace", str(tmp_path / "t.json")
    assert main(["report", *arguments]) == 2
    assert "without timelines" in capsys.readouterr().err
