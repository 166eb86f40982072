"""Programs written against the last release. They pass there, and must never need an edit."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import record

import detmpi


class Ridge:
    lower_bound, layers = 0.0, (3, 4)

    def __init__(self, client: detmpi.Client):
        assert (client.count, client.seed) == (4, 3)
        assert 0 <= client.index < 4
        self.rows, self.labels, self.reg = client.rows, client.labels, client.reg
        self.dimension = self.rows.shape[1]
        self.start = np.ones(self.dimension)
        gram = (self.rows.T @ self.rows).toarray() / len(self.labels)
        self.smoothness = gram + self.reg * np.eye(self.dimension)

    def value_and_gradient(self, x):
        residuals = self.rows @ x - self.labels
        value = np.mean(residuals**2) / 2 + self.reg * x @ x / 2
        return value, self.rows.T @ residuals / len(residuals) + self.reg * x


class Dropout(detmpi.Sketch):
    omega, unbiased = 1.0, True

    def encode(self, vectors, draw: detmpi.Draw):
        assert self.tau <= self.dimension == vectors.shape[1]
        assert self.clients >= 1
        return vectors * (draw.uniforms(*vectors.shape) < 0.5)

    def decode(self, messages, draw):
        return 2 * messages


class Refreshing(detmpi.Method):
    """Its own attributes have names that a later release might want."""

    needs_unbiased, matrix_step = True, True
    name, parameters, rules, defaults, gamma = "mine", [1], None, "none", 7

    @staticmethod
    def step_size(ell, ell_hat, omega, n, p):
        return 1 / (ell + ell_hat * np.sqrt((1 - p) * omega / (n * p)))

    def start(self, net: detmpi.Network):
        self.state = np.zeros_like(net.gradients(self.x))
        message = net.whole(net.gradients(self.x))
        message.add_to(self.state, weight=1)
        self.g = net.average(message)

    def round(self, net):
        assert (self.gamma, self.parameters, self.omega >= 0) == (7, [1], True)
        self.x = net.step(x=self.x, g=self.g)
        rows = net.gradients(x=self.x)
        if net.coin(p=self.p):
            self.g = net.average(message=net.whole(rows=rows))
        else:
            self.g = self.g + net.average(net.compress(rows=rows - self.state))
        self.state = rows


def test_training_and_reading(tmp_path):
    options = record.COMMON | {"rounds": 300, "p": 0.3, "out": tmp_path / "r.h5"}
    config = detmpi.Config(problem=Ridge, method=[Refreshing, "gd"], sketch=Dropout, **options)
    assert (config.tau, config.shape, config.smoothness) == ((3,), ("inverse",), None)
    outcome = detmpi.train(dataclasses.replace(config, force=True), comm=None)
    assert isinstance(outcome, detmpi.Outcome)
    assert (outcome.path, outcome.status) == (tmp_path / "r.h5", "finished")
    assert "120 rows" in outcome.data
    ours, plain = outcome.runs
    assert ours.loss == pytest.approx(plain.loss, rel=1e-6)
    assert ours.grad_norm2 < 1e-20 < ours.g
    assert (plain.name, plain.method, plain.status, plain.rounds) == ("gd", "gd", "finished", 300)
    assert (plain.uplink_bytes, plain.downlink_bytes) == (300 * 4 * 56, 300 * 56)
    assert min(plain.setup_bytes, plain.seconds, plain.setup_seconds) > 0
    assert plain.test_accuracy is None
    assert detmpi.RunSummary("a", "gd", "finished", 1, 0.0, 0.0, 0.0, 1, 1, 1, 0.0, 0.0, None).name

    with detmpi.read(outcome.path) as result:
        assert isinstance(result, detmpi.Result)
        assert (result.path, result.status) == (outcome.path, "finished")
        assert (result.version, result.system["ranks"]) == (detmpi.__version__, 1)
        assert list(result.data["shape"]) == [120, 7]
        assert detmpi.Config(**result.config).rounds == (300,)
        run = result.runs["gd"]
        assert isinstance(run, detmpi.Run)
        assert (run.name, run.status, run.rounds, run.ranks) == ("gd", "finished", 300, 1)
        assert (run.attributes["seed"], run["bytes/uplink"].shape) == (3, (1, 301))
        columns = ["round", "loss", "grad_norm2", "grad_norm2_d", "g", "seconds"]
        assert list(run.table())[:8] == [*columns, "uplink_bytes", "downlink_bytes"]
        assert list(result.table()["run"][[0, -1]]) == [ours.name, "gd"]
    detmpi.read(str(outcome.path)).close()


def test_conformance_and_refusals():
    assert all(detmpi.conform(method=Refreshing, sketch=Dropout, comm=None).values())
    with pytest.raises(detmpi.InputError) as refusal:
        detmpi.Config(rounds=0)
    assert isinstance(refusal.value, ValueError)


FLAGS = {
    "run": "data features positive label-column scale test-data problem widths condition "
    "heterogeneity reg clients partition method shape rule step-multiplier layer-multipliers tune "
    "whiten smoothness sketch tau p eps2 exchange wire rounds target seed repeats out force resume "
    "checkpoint-every config",
    "report": "target html csv json figures format calibration latency bandwidth clients",
    "compare": "slower tolerance",
    "study": "size out launcher format report-only list",
    "submit": "size out site dry-run status",
    "doctor": "data out plugin",
    "calibrate": "out force largest",
    "conform": "method sketch",
    "data fetch": "mirror",
    "data describe": "features label-column scale reg",
    "data prepare": "out force features label-column",
}


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(cli, command):
    words = cli(*command.split(), "--help").stdout.split()
    assert [flag for flag in FLAGS[command].split() if f"--{flag}" not in words] == []


def test_the_releases_files_are_reported(cli):
    files = sorted(Path(record.FOLDER).glob("*.h5"))
    assert "det-dasha" in cli("report", *files).stdout
