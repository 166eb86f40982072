"""State that a user's objective declares: training alone changes it, and checkpoints hold it."""

import inspect
from collections import deque

import numpy as np
import pytest
from support import assert_same_runs, contents

from detmpi import InputError, State
from detmpi.problems.client_state import ClientState
from detmpi.store.checkpoint import flatten, rebuild

JOB = {"data": "synthetic:40", "clients": 3, "method": "gd"}


class Drifting:
    """A bowl whose centre follows the points at which it was trained."""

    dimension, smoothness = 2, 4.0
    calls, centre, recent = State("client"), State("client"), State("client")

    def __init__(self, client):
        self.calls, self.centre = 0, np.array([1.0, client.index])
        self.recent = {"points": deque(maxlen=2)}
        self.view = self.centre[:]  # stays true only if the centre is restored in place

    def value_and_gradient(self, x):
        self.calls += 1
        self.recent["points"].append(x.copy())
        self.centre += (self.recent["points"][0] - 5) / (9 + self.calls)
        return np.sum((x - self.view) ** 2) / 2, x - self.view

    def batch_gradient(self, x, rows):
        return self.value_and_gradient(x)[1] + rows.mean()

    def test_metrics(self, x):
        self.calls += 1
        return {"calls": self.calls - 1}

    row_count = 5


def test_training_alone_changes_it_and_every_run_starts_as_made(train):
    x, points, centres = np.zeros(2), [], np.array([[1.0, 0], [1, 1], [1, 2]])
    for calls in range(1, 13):
        points.append(x)
        centres += (points[-2:][0] - 5) / (9 + calls)
        x = x - (x - centres.mean(axis=0)) / 4
    for every in 1, 5:
        runs = train(problem=Drifting, rounds=12, observe_every=every, repeats=2, **JOB)
        for run in runs.values():
            np.testing.assert_allclose(run["x"], x, rtol=1e-13)
            np.testing.assert_array_equal(run["test_calls"], run["test_round"] + 1)


def test_a_run_resumes_exactly_on_other_ranks(cli, tmp_path):
    imports = "from collections import deque\nimport numpy as np\nfrom detmpi import State\n"
    (tmp_path / "mine.py").write_text(imports + inspect.getsource(Drifting))
    job = "run", "--problem", "mine:Drifting", "--data", "synthetic:40", "--clients", 3
    job += "--method", "gd", "det-marina,batch=2,participation=0.7", "--rounds"
    cli(*job, 14, "--out", "whole.h5", cwd=tmp_path)
    cli(*job, 6, "--out", "parts.h5", cwd=tmp_path, ranks=2)
    cli(*job, 10, "--out", "parts.h5", "--resume", cwd=tmp_path)
    cli(*job, 14, "--out", "parts.h5", "--resume", cwd=tmp_path, ranks=2)
    whole, parts = contents(tmp_path / "whole.h5"), contents(tmp_path / "parts.h5")
    assert_same_runs(parts, whole, tolerance=1e-13)


def test_a_resume_finds_that_its_data_file_has_changed(cli, tmp_path):
    imports = "from collections import deque\nimport numpy as np\nfrom detmpi import State\n"
    source = inspect.getsource(Drifting).replace("x - self.view)", "x - np.loadtxt('goal'))")
    (tmp_path / "mine.py").write_text(imports + source)
    job = "run", "--problem", "mine:Drifting", "--clients", 3, "--method", "gd", "--out", "a.h5"
    (tmp_path / "goal").write_text("1 2")
    cli(*job, "--rounds", 5, cwd=tmp_path)
    before = (tmp_path / "a.h5").read_bytes()
    (tmp_path / "goal").write_text("1 3")
    refusal = cli(*job, "--rounds", 9, "--resume", cwd=tmp_path, ranks=2, status=2)
    assert "the objective has changed" in refusal.stderr
    assert (tmp_path / "a.h5").read_bytes() == before


def test_a_line_search_is_refused(train):
    with pytest.raises(InputError, match="lbfgs compares the losses of different rounds"):
        train(problem=Drifting, **JOB | {"method": "lbfgs"})


def test_a_batch_norms_buffers_can_be_declared():
    torch = pytest.importorskip("torch")

    class Normed:
        buffers, last = State("client"), State("client")

        def __init__(self):
            self.norm, self.last = torch.nn.BatchNorm1d(2), None
            self.buffers = list(self.norm.buffers())

        def step(self):
            self.last = self.norm(torch.tensor([[1.0, 2], [3, 8]])).detach()

    first, second = Normed(), Normed()
    state = ClientState(first)
    first.step()
    with state.preserved():
        first.step()
    ClientState(second).restore(rebuild(flatten(state.export(), "", arrays := {}), arrays))
    for normed in first, second:
        assert normed.norm.running_mean.tolist() == pytest.approx([0.2, 0.5])
        assert normed.norm.num_batches_tracked == 1
    assert torch.equal(second.last, first.last)


SHARED = np.zeros(2)


@pytest.mark.parametrize(
    ("declared", "value", "cause"),
    [
        (State("server"), 0, r'more = State\("client"\)'),
        (State("client"), None, "does not set it"),
        (State("client"), [np.random.default_rng(0)], "the Generator in the state 'more'"),
        (State("client"), SHARED, "clients 0 and 1 have the same ndarray"),
    ],
)
def test_state_that_could_not_be_kept_is_refused(train, declared, value, cause):
    class Faulty(Drifting):
        more = declared

        def __init__(self, client):
            super().__init__(client)
            if value is not None:
                self.more = value

    with pytest.raises(InputError, match=cause):
        train(problem=Faulty, **JOB)
