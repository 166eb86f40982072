"""Times pool only within an environment. The files are of real ranks, with settings edited in."""

import csv
import itertools
import json
import shutil

import h5py
import numpy as np
import pytest
from support import too_wide

from detmpi.core.phases import PHASES

ROUNDS = 24
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


@pytest.fixture(scope="module")
def jobs(cli, small, tmp_path_factory):
    """By their ranks."""
    paths = {ranks: tmp_path_factory.mktemp("jobs") / "r.h5" for ranks in (1, 2, 3)}
    options = "--data", small[0], "--clients", 6, "--method", "gd", "--rounds", ROUNDS
    for ranks, path in paths.items():
        cli("run", *options, "--out", path, ranks=ranks)
    return paths


@pytest.fixture
def job(jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def copy(ranks, seconds=1e-3, variables=(), tag=None, seed=0, lost=0, **machine):
        """`seconds` are those of a gradient, or of each one."""
        path = shutil.copy(jobs[ranks], f"{next(numbers)}.h5")
        usual = {"oversubscribed": False, "kernel": "numba (znver3)"}
        machine = usual | {"mpi_variables": json.dumps(dict(variables))} | machine
        with h5py.File(path, "r+") as file:
            file.attrs["config"] = json.dumps(json.loads(file.attrs["config"]) | {"tag": tag})
            for group, (name, value) in itertools.product(
                [file["system"], file["allocations/0"]], machine.items()
            ):
                if name not in group.attrs:
                    group[name][...] = value
                else:
                    group.attrs[name] = value
            run = file["runs/gd"]
            for phase in PHASES:
                run[f"seconds/{phase}"][...] = 0
            run["seconds/gradient"][:, 1:], run["setup/seconds"][...] = seconds, 0
            run["cpu/lost_seconds"][...], run["cpu/watched_seconds"][...] = lost, 1
            run.attrs["seed"] = seed
        return path

    return copy


def labels(found):
    return sorted(entry["label"] for entry in found["contests"][0]["entries"])


def lines(found):
    return {
        curve["label"].partition(" (")[0]: np.round(1e3 * np.array(curve["seconds"]), 6).tolist()
        for curve in found["scaling"]
    }


@pytest.mark.parametrize(
    ("change", "usual", "other"),
    [
        ({"variables": {"MPIR_CVAR_X": "1"}}, "MPIR_CVAR_X=unset", "MPIR_CVAR_X=1"),
        ({"kernel": "numba (generic)"}, "kernel=numba (znver3)", "kernel=numba (generic)"),
        ({"threads": 4}, "threads=1", "threads=4"),
        ({"tag": "ucx", "threads": 4}, "tag=unset", "tag=ucx"),
    ],
)
def test_each_environment_has_a_row_and_a_curve(job, report, change, usual, other):
    found = report(job(1, 4e-3), job(2, 2e-3), job(2, 6e-3, **change))
    expected = [f"gd ranks=1 {usual}", f"gd ranks=2 {usual}", f"gd ranks=2 {other}"]
    assert labels(found) == sorted(expected)
    first, second = found["scaling"]
    assert first["label"].startswith(f"gd {usual} (")
    assert second["label"].startswith(f"gd {other} (")
    np.testing.assert_allclose([first["seconds"], second["seconds"]], [[4e-3, 2e-3], [4e-3, 6e-3]])


def test_the_report_names_what_differs_and_marks_a_borrowed_baseline(job, printed):
    text = printed(job(1), job(2), job(2, variables={"MPIR_CVAR_X": "1"}))
    assert text.count("other environment") == 1
    assert ["MPIR_CVAR_X", "1", "2.h5"] in map(str.split, text.splitlines())
    assert not too_wide(text)
    assert "Settings that differ" not in printed(job(1), job(2))


def test_the_layout_of_hosts_counts_and_their_names_do_not(job, report):
    layouts = ["a", "a", "b"], ["c", "c", "d"], ["a", "b", "a"]
    found = report(job(1, 3e-3), *(job(3, host=hosts) for hosts in layouts))
    assert {c["label"].split()[1]: c["repeats"] for c in found["scaling"]} == {
        "layout=1x2+1x1": [1, 2],
        "layout=1x2+1x1,cyclic": [1, 1],
    }


def test_what_merely_names_a_job_keeps_none_apart(job, report):
    def named(number):
        variables = {
            "OMPI_MCA_initial_wdir": f"/home/{number}",
            "MPIR_CVAR_CH3_INTERFACE_HOSTNAME": f"node{number}",
            "SLURM_CPU_BIND": f"quiet,mask_cpu:0x{number}",
            "UCX_LOG_FILE": f"/tmp/job.{number}/ucx",
        }
        machine = {"host": f"node{number}", "slurm_job": str(number), "affinity": str(number)}
        kernel = {"kernel": "none"} if number == 1 else {}
        return job(1, variables=variables, seed=number, **machine, **kernel)

    [entry] = report(named(1), named(2))["contests"][0]["entries"]
    assert (entry["label"], entry["marks"], entry["times_on_other_ranks"]) == ("gd", [], [])


def test_what_follows_from_the_ranks_splits_no_curve(job, report):
    def sized(ranks, **variables):
        variables |= {"OMPI_MCA_num_procs": str(ranks)} | (YIELDING if ranks > 2 else {})
        return job(ranks, 6e-3 / ranks, variables, oversubscribed=ranks > 2)

    found = report(sized(1), sized(2), sized(3))
    assert lines(found) == {"gd": [6, 3, 2]}
    assert labels(found) == ["gd ranks=1", "gd ranks=2", "gd ranks=3"]
    chosen = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    assert lines(report(sized(1, **chosen), sized(2, **chosen), sized(3))) == {"gd": [6, 3, 2]}


def test_seeds_pool_their_rounds_over_machines_but_not_their_times(job, report, printed):
    files = job(1, 1e-3), job(1, 1e-3, seed=1), job(1, 9e-3, seed=2, cpu_model="Other")
    [entry] = report(*files)["contests"][0]["entries"]
    assert (len(entry["runs"]), entry["marks"]) == (3, ["mixed environments"])
    times = [entry, *entry["times_on_other_ranks"]]
    assert [one["round_seconds"]["max"] for one in times] == pytest.approx([1e-3, 9e-3])
    assert "gd with cpu=Other" in printed(*files)


def test_tags_keep_even_seeds_apart(job, report):
    found = report(job(1, tag="a"), job(1, tag="a", seed=1), job(1, tag="b", seed=2))
    assert labels(found) == ["gd tag=a", "gd tag=b"]


def test_stalls_lower_the_efficiency(job, report):
    stalling = np.resize([5e-3, 5e-3, 5e-3, 35e-3], ROUNDS)
    [curve] = report(job(1, 1e-2), job(2, stalling))["scaling"]
    assert curve["efficiency"] == pytest.approx([1, 0.4])
    assert curve["limiting_phase"] == [None, "gradient"]


def test_busy_cores_are_marked_and_no_phase_is_blamed(job, printed):
    assert "gradient (100%)" in printed(job(1), job(2))
    text = printed(job(1), job(2, lost=0.5))
    assert "gradient (100%)" not in text
    assert "2 ranks: busy cores" in text


def test_scaling_exports_keep_a_tag_as_text(job, printed, tmp_path):
    files = job(1, 4e-3), job(2, 2e-3), job(2, 8e-3, tag=r"\input{x} 5%,")
    printed(*files, "--scaling", "--csv", "s.csv", "--latex", "s.tex")
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [float(row["efficiency"]) for row in rows] == pytest.approx([1, 1, 1, 0.25])
    assert rows[-1]["label"].startswith(r"gd tag=\input{x} 5%, (")
    tables = (tmp_path / "s.tex").read_text()
    assert tables.count(r"\begin{table}") == 2
    assert r"tag=\textbackslash{}input\{x\} 5\%," in tables
    assert r"2 & 8 ms & 0.50 & 25\% & gradient (100\%)" in tables
