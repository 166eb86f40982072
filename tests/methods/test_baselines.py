import numpy as np
import pytest
import serial
from support import as_flags, assert_same_runs, contents, real_data

from detmpi import InputError

UNBIASED = ["rand", "perm", "natural", "qsgd:3"]


def test_every_pairing_follows_its_serial_transcription(train, small):
    path, rows, labels = small
    options = {
        "data": path,
        "clients": 4,
        "partition": "contiguous",
        "reg": 0.05,
        "tau": 3,
        "rounds": 25,
    }
    methods = ["diana", "ef21", "det-cgd", "det-marina", "det-dasha"]
    runs = [
        *train(method=methods, sketch=UNBIASED, rule="theorem", **options).values(),
        train(method="ef21", sketch="top", **options)["ef21"],
    ]
    problem = serial.Logistic(rows, labels, 4, 0.05)
    for run in runs:
        path = serial.iterates(problem, run, serial.step_matrix(problem, run), serial.compressor)
        np.testing.assert_allclose(run["x"], path[-1], rtol=0, atol=1e-10)

    ells = np.linalg.eigvalsh(problem.smoothness)[:, -1]
    ell, alpha = np.linalg.eigvalsh(np.mean(problem.smoothness, axis=0))[-1], 3 / 9
    theta = 1 - np.sqrt(1 - alpha)
    beta = (1 - alpha) / theta
    assert runs[-1]["step_geomean"] == pytest.approx(
        1 / (ell + np.sqrt(np.mean(ells**2) * beta / theta))
    )
    assert runs[0]["step_geomean"] == pytest.approx(1 / (10 * ells.max() * np.sqrt(1 + 2 / 4) * 4))


def test_new_pairings_give_the_same_iterates_on_any_ranks(cli, train, small, tmp_path):
    for methods, sketches in (["diana", "marina", "det-dasha"], UNBIASED), (["ef21"], ["top"]):
        options = {
            "data": small[0],
            "clients": 7,
            "rounds": 20,
            "method": methods,
            "sketch": sketches,
        }
        cli("run", *as_flags(options), "--out", tmp_path / "r.h5", "--force", ranks=3)
        assert_same_runs(contents(tmp_path / "r.h5"), train(**options), tolerance=1e-11)


@pytest.mark.parametrize("data", ["a1a", "mushrooms", "phishing", "w1a"])
def test_usual_pairings_converge_at_their_default_steps(train, data):
    options = {"data": real_data(data), "clients": 4, "reg": 0.3, "target": 1e-12, "rounds": 20_000}
    for method, sketch in (
        ("ef21", "top"),
        ("diana", "natural"),
        ("dasha", "qsgd:7"),
        ("marina", "perm"),
    ):
        assert train(method=method, sketch=sketch, **options)[method]["status"] == "converged"


def test_a_biased_compressor_is_refused_where_it_would_be_wrong(train, small):
    with pytest.raises(
        InputError, match=r"det-dasha needs an unbiased compressor, and top is biased.*ef21"
    ):
        train(data=small[0], method="det-dasha", sketch="top")
