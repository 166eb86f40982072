"""--steps: equal rows for all methods, and the schedule that it ends."""

import json
import signal

import numpy as np
import pytest
from support import as_arrays, assert_same_runs, contents

import detmpi
from detmpi.run.progress import Progress

METHODS = ["adamw", "muon", "powersgd", "fedavg", "scaffold,local=4", "diloco", "muloco,local=7"]


def test_all_read_the_same_rows_and_the_last_round_is_short(train, small):
    runs = train(data=small[0], clients=3, batch=2, steps=17, method=METHODS).values()
    assert [run["rounds"] for run in runs] == [17, 17, 17, 4, 5, 2, 3]
    assert {run["rows_read"].sum() for run in runs} == {17 * 3 * 2}


def test_the_rate_rises_for_ten_steps_and_falls_over_the_last_three_tenths():
    factors = [f for k in (1, 2, 3) for f in detmpi.Schedule().factors(20, k, 8)]
    np.testing.assert_allclose(factors, [*np.r_[1:11] / 10, 1, 1, 1, 1, *np.r_[6:0:-1] / 6])
    assert detmpi.Schedule(lr_warmup=0, lr_decay=0).factors(3, 1, 8) == [1, 1, 1]


@pytest.mark.parametrize("method", ["fedavg", "scaffold", "scaffold,once"])
def test_local_sgd_follows_the_schedule(train, small, method):
    job = {"problem": "least-squares", "reg": 0, "clients": 2, "partition": "contiguous"}
    entry = f"{method},local=3,lr_warmup=2,lr_decay=0.5"
    [run] = train(data=small[0], method=entry, steps=8, **job).values()
    shards = [np.split(part, run["rows_per_client"][:1]) for part in as_arrays(small[0])]
    x, c_i = np.zeros(9), np.zeros((2, 9))
    for factors in [0.5, 1, 1], [1, 1, 0.75], [0.5, 0.25]:
        y_i, c, rates = np.array([x, x]), c_i.mean(axis=0), run["gamma"] * np.array(factors)
        for y, own, a, b in zip(y_i, c_i, *shards, strict=True):
            for rate in rates:
                y -= rate * (a.T @ (a @ y - b) / len(b) - own + c)
        if method != "fedavg":
            c_i += (x - y_i) / rates.sum() - c
        x = y_i.mean(axis=0)
    np.testing.assert_allclose(run["x"], x, 0, 1e-12)


def test_powersgd_has_the_schedule_and_the_clipping_of_adamw(train, small):
    methods = ["adamw,clip=0.01,eps=0.01", "powersgd,clip=0.01,eps=0.01"]
    adamw, powersgd = train(data=small[0], steps=14, method=methods).values()
    np.testing.assert_allclose(powersgd["x"], adamw["x"], 1e-12)


def test_a_trial_with_other_local_steps_reads_the_same_rows(train, small):
    runs = train(data=small[0], batch=2, steps=23, method="fedavg,local=tune", tune=4).values()
    assert len({json.loads(run["parameters"])["local"] for run in runs}) > 1
    for run in runs:
        assert run["max_rounds"] == np.ceil(23 / json.loads(run["parameters"])["local"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "scaffnew", "steps": 5}, "scaffnew states no steps_a_round"),
        ({"steps": 5}, "^--steps needs a --method. These take it: .*adamw.*diloco"),
        ({"method": "adamw,learning_rate=1"}, "did you mean 'lr'"),
        ({"method": "adamw,epochs=1"}, "--passes N stops"),
        ({"method": "lbfgs,steps=5"}, "its budget is --rounds or --passes"),
        ({"method": "adamw", "steps": 5, "rounds": 5}, "--steps sets the rounds of adamw"),
        ({"method": "adamw,lr_warmup=3"}, "lr_warmup has no use without --steps"),
    ],
)
def test_what_has_no_meaning_is_refused(train, small, options, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        train(data=small[0], **options)


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--lr", "--method adamw,lr=VALUE"),
        ("--learning-rate", "--method adamw,lr=VALUE"),
        ("--outer-momentum", "--method diloco,outer_momentum=VALUE"),
        ("--epochs", "--passes N stops"),
        ("--eps", "did you mean '--eps2'"),
    ],
)
def test_a_flag_of_other_trainers_leads_to_ours(cli, flag, advice):
    assert advice in " ".join(cli("run", flag, 1, status=2).stderr.split())


def test_a_key_of_a_config_file_does_too(cli, tmp_path):
    (tmp_path / "c.toml").write_text("weight_decay = 0.1")
    done = cli("run", "--config", tmp_path / "c.toml", status=2)
    assert "adamw,weight_decay=VALUE" in done.stderr


@pytest.mark.parametrize("first", [{"steps": 5}, {"rounds": 5}])
def test_a_resume_cannot_splice_two_schedules(train, small, tmp_path, first):
    job = {"data": small[0], "method": "adamw", "out": tmp_path / "r.h5"}
    train(**job, **first)
    with pytest.raises(detmpi.InputError, match=r"--steps was .* and is now 9"):
        train(**job, steps=9, resume=True)


def test_a_stopped_run_goes_on_in_its_schedule(train, small, tmp_path, monkeypatch):
    job = {"data": small[0], "problem": "mlp", "widths": [8, 8], "clients": 3, "batch": 4}
    job |= {"steps": 23, "method": ["muloco,local=2", "sparseloco,local=2,density=0.2"]}
    whole = train(**job)
    monkeypatch.setattr(Progress, "advance", lambda *_: signal.raise_signal(signal.SIGUSR1))
    config, stops = detmpi.Config(out=tmp_path / "r.h5", resume=True, **job), 0
    while detmpi.train(config).status == "interrupted":
        if (stops := stops + 1) == 5:
            monkeypatch.undo()
    assert stops == 5
    assert_same_runs(contents(config.out), whole)
