"""Messages through the hosts' leaders and in pieces, against the same jobs without either."""

import shutil

import numpy as np
import pytest
from support import OURS, ROOT, SHARING_CORES, TESTS, as_flags, contents

D, CLIENTS, RANKS = 9, 7, 4
ONLY_COMPRESSED = [
    *(f"dcgd,sketch={name}" for name in ("rand", "perm", "natural", "qsgd:3", "dither:4")),
    "dcgd,sketch=signs:RandomSign",
    "dcgd,sketch=rand,participation=0.3",
    "dcgd,sketch=rand,downlink=natural,wire=float32",
    "scaffold,sketch=rand,participation=0.6",  # two messages in a trip
    "det-qn,warm=false,participation=0.9",  # a whole number and compressed vectors in a trip
]
WITH_WHOLE = ["gd", "gd,wire=float32", "ef21,sketch=top", "lbfgs", "scaffold,participation=0.3"]
COUNTS = "bytes/uplink", "bytes/downlink", "client_bytes", "messages/up", "messages/down"


@pytest.fixture(scope="module")
def job(cli, small, tmp_path_factory):
    def run(exchange, methods, pretence=None, **options):
        folder = tmp_path_factory.mktemp("routes")
        shutil.copy(ROOT / "docs/examples/signs.py", folder)
        flags = as_flags(
            {"data": small[0], "clients": CLIENTS, "tau": 2, "rounds": 8, "reg": 0.5, "out": "r.h5"}
            | {"exchange": exchange, "method": methods, **options}
        )
        cli("run", *flags, ranks=RANKS, cwd=folder, **pretence or {})
        return contents(folder / "r.h5")

    return run


@pytest.fixture(scope="module")
def gathered(job):
    return job("gather", ONLY_COMPRESSED + WITH_WHOLE)


def assert_equal(ours, expected, *paths):
    assert ours and ours.keys() <= expected.keys()
    for name, run in ours.items():
        for path in paths:
            np.testing.assert_array_equal(run[path], expected[name][path], f"{name} {path}")


@pytest.mark.parametrize(
    "pretence", [{"hosts": "abab"}, {"hosts": "abbb"}, {"hosts": "abca", "piece_bytes": 56}]
)
def test_compressed_messages_pass_through_leaders_unchanged(job, gathered, pretence):
    runs = job("nodes", ONLY_COMPRESSED, pretence)
    assert_equal(runs, gathered, "x", *COUNTS, "messages/summed_bytes")
    for name, run in runs.items():  # observation takes the same way
        norms = np.sqrt([run["grad_norm2"], gathered[name]["grad_norm2"]])
        np.testing.assert_allclose(*norms, 0, 1e-14)


def test_whole_vectors_are_added_up_as_under_reduce(job, gathered):
    runs = job("nodes", WITH_WHOLE, {"hosts": "abab"})
    assert_equal(runs, job("reduce", WITH_WHOLE), *COUNTS, "messages/summed_bytes")
    for name, run in runs.items():
        tolerance = 1e-6 if run["wire"] == "float32" else 1e-13
        np.testing.assert_allclose(run["x"], gathered[name]["x"], 0, tolerance, err_msg=name)
    assert runs["gd"]["messages/summed_bytes"][1] == 8 * D


@pytest.mark.parametrize("piece_bytes", [8 * CLIENTS, 160])  # part of a vector, and two vectors
def test_pieces_change_no_bit_and_no_count(job, gathered, piece_bytes):
    runs = job("gather", ONLY_COMPRESSED + WITH_WHOLE, {"piece_bytes": piece_bytes})
    assert_equal(runs, gathered, "x", *COUNTS, "setup/uplink", "setup/downlink")


def test_every_exchange_works_in_pieces(job):
    methods = ["gd", "dcgd,sketch=natural", "dcgd,sketch=rand,participation=0.5", "det-dasha"]
    options = {"smoothness": "lowrank:2", "sync": True, "rounds": 3}
    whole, pieced = (
        job(["reduce", "nodes", "relay", "peers"], methods, {"hosts": "aabb"} | more, **options)
        for more in ({}, {"piece_bytes": 40})
    )
    assert_equal(pieced, whole, *COUNTS, "messages/summed_bytes")
    for name, run in pieced.items():  # MPI may add a short message in another order
        tolerance = 0 if run["method"] == "dcgd" else 1e-13
        np.testing.assert_allclose(run["x"], whole[name]["x"], 0, tolerance, err_msg=name)


def test_order_of_sums_size_of_a_round_and_the_servers_memory(tmp_path):
    shutil.copy(ROOT / "docs/examples/signs.py", tmp_path)
    OURS.launch(RANKS, TESTS / "comm/on_ranks.py", cwd=tmp_path, env=SHARING_CORES)
