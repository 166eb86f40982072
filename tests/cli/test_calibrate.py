import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import OURS

from detmpi import InputError
from detmpi.store.calibration import read_link, record
from detmpi.store.writer import write

RELEASED = Path(__file__).with_name("released-calibration.h5")
SIZES = 8 * 4 ** np.arange(10)
LINE = 6e-5 + 7 * SIZES / 1e8  # 8 ranks: 3 hops of 10 µs each way, and 7 messages at 100 MB/s


def noisy(medians, spread=0.05):
    return list(
        medians[:, None] * np.random.default_rng(0).lognormal(0, spread, (len(medians), 99))
    )


def test_the_fit_recovers_a_link_from_all_sizes(tmp_path):
    trips = noisy(LINE)
    node = record(SIZES, trips, hops=3, copies=7)
    with (tmp_path / "c.h5").open("w+b") as file:
        write({}, {"collectives/gather": node, "collectives/broadcast": node}, file)
    link = read_link(tmp_path / "c.h5")
    assert (link.latency, link.uplink) == pytest.approx((1e-5, 1e8), rel=0.01)
    assert node.attributes["residual"] < 0.01
    np.testing.assert_array_equal(node.arrays["trip_seconds"], np.concatenate(trips))

    for end in 0, -1:  # a line through the two ends would be off by a half
        bent = LINE.copy()
        bent[end] *= 1.5
        facts = record(SIZES, noisy(bent), hops=3, copies=7).attributes
        assert (facts["latency"], facts["bandwidth"]) == pytest.approx((1e-5, 1e8), rel=0.15)
        assert facts["residual"] > 0.1


@pytest.mark.parametrize(
    ("trips", "cause"),
    [
        (noisy(np.full(10, 4e-3)), "bandwidth is unknown"),
        (noisy(LINE, spread=1), "scatter"),
        (noisy(LINE * np.where(SIZES == 512, 100, 1)), "residual"),
    ],
)
def test_nonsense_is_not_recorded(trips, cause):
    with pytest.raises(InputError, match=cause):
        record(SIZES, trips, hops=3, copies=7)


def test_a_file_of_the_release_feeds_the_model(cli, train, tmp_path):
    with h5py.File(RELEASED, locking=False) as file:
        assert read_link(RELEASED).uplink == file["collectives/gather"].attrs["bandwidth"]
    train(method="gd", data="synthetic:20", rounds=2, out=tmp_path / "r.h5")
    cli("report", tmp_path / "r.h5", "--calibration", RELEASED)
    assert "pass it with --calibration" in cli("report", RELEASED, status=2).stderr
    with pytest.raises(InputError, match="is no calibration"):
        read_link(tmp_path / "r.h5")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda gather: gather["seconds"].__setitem__(3, -328e-6), "no sound calibration"),
        (lambda gather: gather["seconds"].__setitem__(..., 4e-6), "bandwidth is unknown"),
        (lambda gather: gather.attrs.__setitem__("latency", np.nan), "not positive"),
        (lambda gather: gather.attrs.__delitem__("bandwidth"), "damaged"),
        (lambda gather: gather.__delitem__("bytes"), "damaged"),
        (lambda gather: gather.file.__delitem__("collectives"), "damaged"),
    ],
)
def test_nonsense_or_damage_in_a_file_is_refused_when_it_is_used(tmp_path, spoil, cause):
    path = Path(shutil.copy(RELEASED, tmp_path / "c.h5"))
    with h5py.File(path, "r+") as file:
        spoil(file["collectives/gather"])
    with pytest.raises(InputError, match=cause):
        read_link(path)


@pytest.mark.slow
@pytest.mark.parametrize("busy_loops", [0, 2])
def test_real_ranks_give_sound_figures_or_none(tmp_path, busy_loops):
    out = tmp_path / "c.h5"
    with ExitStack() as stack:
        for _ in range(busy_loops):
            start = partial(subprocess.Popen, start_new_session=True)
            stack.callback(stack.enter_context(start([sys.executable, "-c", "while 1: 0"])).kill)
        calibrate = "-m", "detmpi", "calibrate", "--largest", 2**17, "--out", out
        done = OURS.launch(2, *calibrate, status=None)
    if done.returncode:
        assert (done.returncode, out.exists()) == (2, False)
        assert "no calibration was written" in done.stderr
    else:
        link = read_link(out)
        assert 1e-8 < link.latency < 1e-4  # far below a time slice
        assert 1e8 < min(link.uplink, link.downlink) <= max(link.uplink, link.downlink) < 3e11
        assert "residual" in done.stdout
