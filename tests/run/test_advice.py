"""What a job tells before its first run."""

import numpy as np
import pytest

from detmpi import Config
from detmpi.comm.group import Group
from detmpi.run.job import Job
from detmpi.run.progress import Progress
from detmpi.run.signals import StopRequest


class Mean:
    dimension = 1

    def __init__(self, client):
        self.mean = client.labels.mean()

    def value_and_gradient(self, x):
        return np.sum((x - self.mean) ** 2) / 2, x - self.mean


class Heard(Progress):
    def __init__(self):
        self.lines = []

    def say(self, message):
        self.lines.append(message)


@pytest.mark.parametrize(
    ("options", "stated"),
    [
        ({}, "logistic; no intercept; nonconvex penalty with λ = 0.1; clients count equally"),
        (
            {"intercept": True, "penalty": "l2", "reg": [0, 1e-5], "weights": "rows"},
            "logistic; an unpenalised intercept; l2 penalty with λ = 0, 1e-05; clients "
            "count by their rows",
        ),
        ({"problem": "mlp"}, "mlp; no penalty; clients count equally"),
        ({"problem": Mean}, "Mean; labels 10 as -1, 20 as +1; λ = 0.1; clients count equally"),
        ({"problem": "quadratic", "data": "synthetic"}, "quadratic; clients count equally"),
    ],
)
def test_the_second_line_states_the_objective(tmp_path, options, stated):
    usual = {"data": (np.eye(4), np.array([10, 10, 20, 20])), "method": "lbfgs"}
    heard = Heard()
    Job(Config(**usual | options, out=tmp_path / "r.h5"), Group(), heard, StopRequest())
    assert heard.lines[1].startswith("objective: ") and heard.lines[1].endswith(stated)


def test_sparse_observation_is_a_warning_only_with_a_target(train, small, capsys):
    for target in None, 1e-3:
        train(data=small[0], method="gd", batch=2, rounds=1, target=target)
        assert ("observed every 30 rounds" in capsys.readouterr().err) == bool(target)
