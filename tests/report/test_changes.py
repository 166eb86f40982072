"""`detmpi compare`, on real files whose times are replaced by known ones."""

import itertools
import shutil

import h5py
import numpy as np
import pytest
from support import too_wide

import detmpi
from detmpi.cli.main import main
from detmpi.core.phases import PHASES, STAGES
from detmpi.report.analysis import noise, regression

ROUNDS = 48
QUIET = [1, 1.01, 1.02, 1.03, 1.04]


@pytest.mark.parametrize(
    ("old", "new", "slower", "word"),
    [
        (QUIET, QUIET[::-1], None, "same"),
        (QUIET, [1.25 * t for t in QUIET], None, "slower"),
        (QUIET, [0.8 * t for t in QUIET], None, "faster"),
        (QUIET, [1.25 * t for t in QUIET], 1.3, "same"),
        (QUIET, [1.1 * t for t in QUIET], 1.05, "slower"),
        ([1, 1, 1], [1, 9, 1], None, "same"),  # one noisy repeat
        ([1, 1.5, 1.01, 1.02, 1.4, 1], [1.25, 1.26, 1.8, 1.27, 1.3, 1.25], None, "slower"),
        ([1, 1.4, 1.5], [1.3, 1.35, 1.45], None, "within noise"),  # one lucky repeat
        (QUIET, [1, 1, 3, 3, 3], None, "slower"),  # stalls that spare some
        ([1] * 10, [1] + [1.9] * 9, None, "slower"),
        ([1] * 10, [1] + [1.3] * 9, None, "within noise"),
        ([1], [1.5], None, "within noise"),
        ([1], [1.5], 1.4, "slower"),
        ([1], [2.4], None, "slower"),
        ([1, 1], [1.6, 1.7], None, "slower"),
        ([0.01] * 3, [0.03] * 3, None, "within noise"),  # too short to tell
        ([1], [0.9], 0.5, "slower"),
        ([1], [0.4], 0.5, "faster"),
    ],
)
def test_a_difference_counts_only_beyond_the_noise(old, new, slower, word):
    assert noise.judge(old, new, slower).word == word


@pytest.fixture(scope="module")
def jobs(small, tmp_path_factory):
    """By their repeats."""
    folder = tmp_path_factory.mktemp("changes")
    options = {"data": small[0], "clients": 2, "method": "gd", "rounds": ROUNDS}
    configs = {n: detmpi.Config(**options, repeats=n, out=folder / f"{n}.h5") for n in (1, 3)}
    return {repeats: detmpi.train(config).path for repeats, config in configs.items()}


@pytest.fixture
def timed(jobs, tmp_path):
    numbers = itertools.count()

    def copy(*rounds, setup=0.01, stage=0.1, lost=0):
        """With a repeat for each of `rounds`: the seconds of its gradients, or of each one."""
        path = shutil.copy(jobs[len(rounds)], tmp_path / f"{next(numbers)}.h5")
        with h5py.File(path, "r+") as file:
            for run, seconds in zip(file["runs"].values(), rounds, strict=True):
                for phase in PHASES:
                    run[f"seconds/{phase}"][...] = 0
                run["seconds/gradient"][0, 1:], run["setup/seconds"][...] = seconds, setup
                run["cpu/lost_seconds"][...], run["cpu/watched_seconds"][...] = lost, 1
            for name in STAGES:
                file[f"allocations/0/stage_seconds/{name}"][...] = stage if name == "setup" else 0.1
        return path

    return copy


@pytest.fixture
def compare(capsys):
    def call(*arguments):
        capsys.readouterr()
        status, text = main(["compare", *map(str, arguments)]), capsys.readouterr().out
        assert not too_wide(text)
        return status, text

    return call


def test_stalls_count_although_the_median_round_is_the_same(timed, compare):
    usual, stalling = timed(0.01), timed(np.resize([0.01, 0.01, 0.01, 0.07], ROUNDS))
    status, text = compare(usual, stalling)
    assert (status, "gd   2.50 times slower" in text) == (1, True)
    assert ["gradient", "480", "ms", "1.2", "s", "2.50"] in map(str.split, text.splitlines())
    status, text = compare(stalling, usual)
    assert (status, "2.50 times faster" in text) == (0, True)
    assert compare(usual, stalling, "--slower", 3)[0] == 0


def test_repeats_get_one_verdict(timed, compare):
    old = timed(0.01, 0.011, 0.01)
    status, text = compare(old, timed(0.01, 0.03, 0.0102))
    assert (status, text.endswith("\ngd   ok\n")) == (0, True)
    status, text = compare(old, timed(0.0125, 0.013, 0.02))
    assert (status, text.count("1.25 times slower")) == (1, 1)


def test_time_lost_to_other_processes_is_no_regression(timed, compare):
    quiet, busy = timed(*[0.01] * 3), timed(*[0.015] * 3, lost=0.3)
    status, text = compare(quiet, busy)
    assert (status, "+50% is within noise" in text, "marked busy cores" in text) == (0, True, True)
    assert "faster" not in compare(busy, quiet)[1]
    assert compare(quiet, timed(*[0.02] * 3, lost=0.3))[0] == 1


def test_one_repeat_says_what_it_cannot_show(timed, compare):
    status, text = compare(timed(0.01), timed(0.014))
    assert (status, "+40% is within noise" in text, "--repeats" in text) == (0, True, True)


@pytest.mark.parametrize("change", [{"setup": 0.5}, {"stage": 0.5}])
def test_a_slower_setup_fails(timed, compare, change):
    status, text = compare(timed(0.01), timed(0.01, **change))
    assert (status, f"set-up {50 if 'setup' in change else 5}.00 times slower" in text) == (1, True)


def test_a_repeat_is_found_whatever_it_is_named(timed, compare):
    one, three = timed(0.01), timed(0.01, 0.01, 0.01)
    assert compare(one, three)[0] == 0
    status, text = compare(three, one)
    assert (status, "missing 2/3" in text) == (1, True)


def test_another_launch_is_noted(cli, small, jobs, compare, tmp_path):
    options = "--clients", 2, "--method", "gd", "--rounds", ROUNDS, "--tag", "two"
    cli("run", "--data", small[0], *options, "--out", tmp_path / "2.h5", ranks=2)
    status, text = compare(jobs[1], tmp_path / "2.h5", "--slower", 1e6)
    rows = [line.split() for line in text.splitlines()]
    assert (status, "The launches differ in ranks" in text) == (0, True)
    assert ["ranks", "1", "2"] in rows
    assert ["tag", "unset", "two"] in rows
    assert "differ" not in compare(jobs[1], jobs[1])[1]


def test_options_that_differ_are_named(jobs, small, cli, tmp_path):
    options = {"data": small[0], "clients": 2, "method": "gd", "rounds": ROUNDS}
    new = detmpi.train(detmpi.Config(**options, exchange="nodes", out=tmp_path / "new.h5")).path
    assert ["--exchange", "gather", "nodes"] in map(
        str.split, cli("compare", jobs[1], new, "--slower", 1e6).stdout.splitlines()
    )


def test_stages_are_judged_only_between_jobs_of_the_same_runs(timed):
    def judged(old, new):
        return regression.changes(detmpi.read(old), detmpi.read(new), None, 0).job.faults

    assert judged(timed(0.01), timed(0.01, 0.01, 0.01, stage=3)) == []
    with h5py.File(slow := timed(0.01), "r+") as file:
        file["allocations/0/stage_seconds/observation"][...] = 10
    assert judged(timed(0.01), slow) == ["observation 100.00 times slower"]


def test_sums_on_more_ranks_are_not_more_bytes(cli, small, tmp_path):
    flags = "--data", small[0], "--clients", 6, "--method", "gd", "--exchange", "reduce"
    for ranks in 1, 3:
        cli("run", *flags, "--rounds", 3, "--out", tmp_path / f"{ranks}.h5", ranks=ranks)
    text = cli("compare", tmp_path / "1.h5", tmp_path / "3.h5", "--slower", 1e6).stdout
    assert "more bytes" not in text and "The launches differ in ranks" in text
