"""A row for each rank, and the figures for a proposal, in each kind of report."""

import csv
from pathlib import Path

import generated
import h5py
import numpy as np
import pytest
from support import TESTS, too_wide
from tables import rows_under

from detmpi.core.formatting import duration, size
from detmpi.report.analysis import report as analysis

PHASES = "gradient", "compress", "uplink", "server", "downlink", "wait"
STAGES = "start", "load", "setup", "rounds", "observation", "write"
TAG = "=eager <b>64k</b>"


@pytest.fixture(scope="module")
def job(cli, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks") / "r.h5"
    options = "--data", small[0], "--clients", 7, "--rounds", 60, "--sync", "--tag", TAG
    cli("run", *options, "--method", "det-gd", "dcgd", "--out", out, ranks=3)
    return out


def stored_ranks(path, name):
    with h5py.File(path) as file:
        run, hosts = file["runs"][name], file["system/host"].asstr()
        return [
            {
                "rank": rank,
                "host": hosts[rank],
                "clients": clients.stop - clients.start,
                "rows": run["rows_per_client"][clients].sum(),
                **{phase: run[f"seconds/{phase}"][rank].sum() for phase in PHASES},
                **{f"{way}_bytes": run[f"bytes/{way}"][rank].sum() for way in PHASES[2:5:2]},
            }
            for rank, clients in enumerate([slice(0, 3), slice(3, 5), slice(5, 7)])
        ]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_text_csv_and_json_have_the_files_totals_by_rank(job, printed, report, tmp_path):
    text = printed(job, "--by-rank", "--csv", tmp_path / "r.csv")
    assert not too_wide(text)
    spreadsheet = read_csv(tmp_path / "r.csv")
    assert {row["tag"] for row in spreadsheet} == {f"'{TAG}"}
    entries = report(job, "--by-rank")["contests"][0]["entries"]
    assert (len(entries), len(spreadsheet)) == (2, 6)
    show = dict.fromkeys(PHASES, duration) | {"uplink_bytes": size, "downlink_bytes": size}
    for [run] in (entry["runs"] for entry in entries):
        expected = stored_ranks(job, run["name"])
        in_csv = [row for row in spreadsheet if row["name"] == run["name"]]
        for own, of_json, of_csv in zip(expected, run["by_rank"], in_csv, strict=True):
            assert of_json == pytest.approx(own)
            assert {name: type(of_json[name])(of_csv[name]) for name in own} == of_json
        assert rows_under(text, f"{run['name']},") == [
            {name.replace("_", " "): show.get(name, str)(value) for name, value in own.items()}
            for own in expected
        ]


def test_a_report_has_the_rates_the_tag_and_the_stages(job, printed, report, tmp_path):
    with h5py.File(job) as file:
        seconds = np.array([file[f"runs/dcgd/seconds/{phase}"] for phase in PHASES]).sum(axis=2)
        stages = {stage: file[f"allocations/0/stage_seconds/{stage}"][()] for stage in STAGES}
    clock, computing = seconds.sum(axis=0).max(), seconds[[0, 1, 3]].sum(axis=0)
    shares = {
        "parallel": computing.mean() / clock,
        "load balance": computing.mean() / computing.max(),
        "communication": computing.max() / clock,
    }

    found = report(job, "--csv", tmp_path / "r.csv")
    winner, missed = found["contests"][0]["entries"]
    rates = missed["rates"]
    assert rates == missed["runs"][0]["rates"]
    assert rates["rounds_per_second"] == pytest.approx(60 / clock)
    assert rates["parallel"] == pytest.approx(shares["parallel"])
    assert rates["core_hours_to_target"] is None
    assert 0 < winner["rates"]["core_hours_to_target"] < winner["rates"]["core_hours"]
    assert (found["files"][0]["tag"], found["files"][0]["stage_seconds"]) == (TAG, stages)

    row = read_csv(tmp_path / "r.csv")[1]
    assert (row["tag"], row["core_hours_to_target"]) == (f"'{TAG}", "")
    assert float(row["parallel_efficiency"]) == rates["parallel"]
    assert float(row["job_load_seconds"]) == stages["load"]

    text = printed(job)
    in_percent = {name: f"{share:.1%}" for name, share in shares.items()}
    assert rows_under(text, "Efficiency")[1] == {"method": "dcgd", **in_percent}
    shown = rows_under(text, "Rates")[1]
    assert float(shown["rounds/s"].replace(",", "")) == pytest.approx(60 / clock, rel=0.006)
    assert shown["core-hours to target"] == "-"
    assert rows_under(text, "Wall time")[0]["in all"] == duration(sum(stages.values()))
    assert rows_under(text, "Files")[0]["tag"] == TAG


def test_repeats_give_median_rates(result, report):
    entry = report(result)["contests"][0]["entries"][0]
    for name, figure in entry["rates"].items():
        assert figure == sorted(run["rates"][name] for run in entry["runs"])[1]


@pytest.mark.parametrize("path", sorted(TESTS.glob("fixtures/*.h5")), ids=lambda path: path.stem)
def test_older_files_have_their_ranks(path, report, printed):
    for comparison in report(path, "--by-rank")["contests"]:
        for run in (run for entry in comparison["entries"] for run in entry["runs"]):
            uplink = sum(rank["uplink_bytes"] for rank in run["by_rank"])
            assert uplink == run["totals"]["uplink_bytes"]
    assert "nan" not in (printed(path) + printed(path, "--by-rank")).split()


def test_the_page_turns_sorts_and_filters_thousands_of_ranks(result, open_page, tmp_path):
    busy = np.full((4, 3000), 0.01)
    busy[:, 2345] = 0.02
    page = open_page(generated.write(tmp_path / "g.h5", result, generated.lockstep(busy)))

    def ranks():
        return list(map(int, page.texts(".by-rank td:first-child")))

    assert ranks() == list(range(16))
    page.click(".by-rank .turn + .turn")
    assert (ranks()[0], page.texts(".by-rank span")) == (16, ["17 to 32 of 3000"])
    page.click(".by-rank th:nth-child(5) button")
    first = page.texts(".by-rank tbody tr:first-child td")
    assert (first[:2], first[4], first[-1]) == (["2345", "n1172"], "0.080000", "288")
    page.find(".by-rank input")[0].send_keys("n1499")
    assert ranks() == [2998, 2999]


@pytest.mark.slow
def test_the_page_follows_the_selection_and_keeps_names_as_text(hostile, open_page):
    page = open_page(hostile, "--by-rank")
    assert len(page.find(".by-rank option")) == 24
    assert page.texts(".by-rank td.text") == [f"{hostile[:-3]}</script>"]
    assert not page.find("img")
    page.click(".ranking tbody tr:last-child .only")
    assert "1000000" in page.find(".by-rank option:checked")[0].get_attribute("textContent")


def test_a_page_says_which_runs_it_has_no_room_for(result, printed, tmp_path, monkeypatch):
    monkeypatch.setattr(analysis, "MOST_RANK_ROWS", 2)
    printed(result, "--html", tmp_path / "r.html")
    assert "With --by-rank, the page holds 22 runs more" in (tmp_path / "r.html").read_text()


def test_scaling_tables_go_to_csv_and_latex(cli, small, printed, report, tmp_path):
    files = [tmp_path / f"{ranks}.h5" for ranks in (1, 2)]
    options = "--data", small[0], "--clients", 4, "--rounds", 9, "--method", "gd"
    for ranks, out in enumerate(files, 1):
        cli("run", *options, "--out", out, ranks=ranks)
    table, spreadsheet = tmp_path / "t.tex", tmp_path / "s.csv"
    text = printed(*files, "--scaling", "--csv", spreadsheet, "--latex", table)
    [curve] = report(*files)["scaling"]
    assert [float(row["speed_up"]) for row in read_csv(spreadsheet)] == curve["speed_up"]
    for shown in text, table.read_text():
        assert "Strong scaling" in shown
        assert "Cost until" not in shown
    assert "several numbers of ranks" in printed(files[0], "--scaling", status=2)
    assert "not allowed with" in printed(*files, "--scaling", "--by-rank", status=2)
