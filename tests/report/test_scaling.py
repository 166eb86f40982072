"""Scaling, on real files whose times and ranks are replaced by known ones."""

from dataclasses import replace

import numpy as np
import pytest
from support import too_wide

import detmpi
from detmpi.core.phases import PHASES
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.analysis.report import analyse
from detmpi.report.render import records, scaling, terminal


@pytest.fixture
def report_of(train, tmp_path):
    def of(*jobs):
        """A job is (rows, clients, ranks, milliseconds of the gradient, and of the uplink).

        Settings of its environment may follow.
        """
        ranked = []
        for number, (rows, clients, ranks, gradient, uplink, *settings) in enumerate(jobs):
            out = tmp_path / f"{number}.h5"
            train(data=f"synthetic:{rows}", clients=clients, method="gd", rounds=2, out=out)
            [comparison] = comparisons([detmpi.read(out)], None)
            [entry] = comparison.variants
            [run] = entry.runs
            run.ranks = entry.options["ranks"] = ranks
            known = dict(run.environment.settings) | {"ranks": str(ranks)} | dict(*settings)
            run.environment = replace(run.environment, settings=tuple(sorted(known.items())))
            run.timing.hosts = [f"node{rank // 4}" for rank in range(ranks)]
            run.seconds_a_round, run.setup_seconds = 1e-3 * (gradient + uplink), 0.0
            run.server_phases = np.zeros(len(PHASES))
            run.server_phases[PHASES.index("gradient")] = 1e-3 * gradient
            run.server_phases[PHASES.index("uplink")] = 1e-3 * uplink
            ranked.append(comparison)
        return analyse([], ranked + ranked[:1])  # two experiments may share a job

    return of


def curves(report):
    return records.as_json(report)["scaling"]


def test_strong_scaling_is_measured_against_the_fewest_ranks(report_of):
    repeats = [(64, 8, 8, 3, uplink) for uplink in (1, 2, 5)]
    found = report_of((64, 8, 2, 8, 0), (64, 8, 4, 4, 0), *repeats)
    [curve] = curves(found)
    assert (curve["kind"], curve["nodes"], curve["repeats"]) == ("strong", [1, 1, 2], [1, 1, 3])
    np.testing.assert_allclose(curve["ideal"], [8e-3, 4e-3, 2e-3])
    np.testing.assert_allclose(curve["speed_up"], [1, 2, 1.6])
    np.testing.assert_allclose(curve["efficiency"], [1, 1, 0.4])
    table, _, chart, _ = scaling.views(found)
    assert table.rows[-1] == ["8", "2", "5 ms", "3", "80%", "1.60", "40%", "uplink (67%)"]
    np.testing.assert_allclose(np.array(chart.lines[0].bands["speed_up"])[:, -1], [1, 2])
    assert "from 2 to 8 ranks a round goes from 8 ms to 5 ms" in scaling.sentence(found.scaling[0])
    assert not too_wide(terminal.of_views(scaling.views(found)))


def test_the_ideal_of_weak_scaling_is_a_round_that_stays_as_long(report_of):
    [curve] = curves(report_of((16, 1, 1, 4, 0), (48, 3, 3, 5, 0), (144, 9, 9, 4, 4)))
    assert (curve["kind"], curve["limiting_phase"]) == ("weak", [None, "gradient", "uplink"])
    np.testing.assert_allclose(curve["ideal"], 4e-3)
    np.testing.assert_allclose(curve["efficiency"], [1, 0.8, 0.5])
    np.testing.assert_allclose(curve["speed_up"], [1, 2.4, 4.5])


def test_jobs_that_differ_in_more_than_their_size_make_no_curve(report_of):
    assert report_of((16, 2, 1, 1, 0), (40, 2, 2, 1, 0)).scaling == []


def lines(report):
    return {
        curve.label.partition(" (")[0]: [round(1e3 * point.seconds) for point in curve.points]
        for curve in report.scaling
    }


def test_each_library_has_a_curve(report_of):
    jobs = [(64, 8, n, t // n, 0, {"mpi": m}) for m, t in [("A", 8), ("B", 16)] for n in (1, 2)]
    assert lines(report_of(*jobs)) == {"gd mpi=A": [8, 4], "gd mpi=B": [16, 8]}


def test_each_placement_has_a_curve(report_of):
    layouts = {"1x1": (1, 16), "1x4": (4, 4), "2x2": (4, 5), "2x4": (8, 2), "4x2": (8, 3)}
    jobs = [(64, 8, ranks, ms, 0, {"layout": name}) for name, (ranks, ms) in layouts.items()]
    expected = {"gd layout=1x4/2x4": [16, 4, 2], "gd layout=2x2/4x2": [16, 5, 3]}
    assert lines(report_of(*jobs)) == expected
