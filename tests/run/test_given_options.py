"""What a user gives is used or refused, even if it equals the default."""

import dataclasses
import pickle

import h5py
import pytest
from support import assert_same_runs

import detmpi
from detmpi import Config, InputError
from detmpi.cli.options import config_from
from detmpi.report.analysis.comparison import comparisons
from detmpi.study.file import read_study
from detmpi.study.state import write_config


@pytest.fixture
def run(train, small):
    return lambda **options: train(**{"data": small[0], "clients": 3, "rounds": 4} | options)


def test_a_config_knows_what_was_given_through_copies():
    config = Config(sketch="rand", penalty="nonconvex", tau=None)
    copies = config, pickle.loads(pickle.dumps(config)), Config(**config.stored())
    assert [dataclasses.replace(copy).given for copy in copies] == [{"sketch", "penalty"}] * 3
    assert dataclasses.replace(config, shape="inverse").given == {"sketch", "penalty", "shape"}
    assert config.with_defaults(clients=4, sketch="top").given == config.given


def test_the_usual_values_displace_a_methods_own_defaults(run):
    usual = {"sketch": "rand", "downlink": "none", "shape": "inverse"}
    [given], [own] = run(method="det-qn", **usual).values(), run(method="det-qn").values()
    assert {name: given[name] for name in usual} == usual
    assert (own["sketch"], own["shape"]) == ("coded:3", "local-scaled")


def test_the_default_job_stops_at_its_target_and_ranks_as_if_it_went_on(train, tmp_path):
    def ranking(name, **options):
        runs = train(data="synthetic:1000", out=tmp_path / name, **options)
        with detmpi.read(tmp_path / name) as result:
            [found] = comparisons([result])
        assert not found.has_own_target
        return runs, [(v.label, v.to_target["client_bytes"]) for v in found.ranked()]

    (stopped, ours), (whole, expected) = ranking("a.h5"), ranking("b.h5", rounds=200)
    assert ours == expected
    assert (stopped["det-gd"]["status"], whole["det-gd"]["status"]) == ("converged", "finished")
    assert_same_runs(ranking("a.h5", resume=True)[0], stopped)


def test_a_default_job_that_was_stored_without_a_target_gets_none(train, tmp_path, monkeypatch):
    options = {"data": "synthetic:50", "out": tmp_path / "r.h5", "resume": True}
    with monkeypatch.context() as as_released:
        as_released.setattr(Config, "with_default_target", lambda config: config)
        train(**options)
    with h5py.File(options["out"], "r+") as file:
        file.attrs["status"] = "interrupted"
        del file["runs/det-gd"]
    assert train(**options)["det-gd"]["rounds"] == 200


def test_every_default_method_gets_the_rounds(train):
    assert {run["rounds"] for run in train(data="synthetic:50", rounds=200).values()} == {200}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "diana", "rule": "printed"}, "diana has only theorem and sharp"),
        ({"method": "ef21,rule=sharp"}, "ef21 has only theorem"),
        ({"method": "det-dasha,whiten,rule=printed"}, "--whiten implies sharp"),
        ({"method": "dasha", "rule": "theorem", "downlink": "natural"}, "--downlink implies sharp"),
        ({"method": "det-qn", "downlink": "dither:4", "exchange": "peers"}, "no step is sent"),
        ({"method": "det-gd", "shape": "layerwise"}, "only one layer"),
        ({"method": "det-gd,shape=layerwise"}, "only one layer"),
        ({"method": ["gd", "lbfgs"], "sketch": "top"}, "gd runs with --sketch none, and lbfgs"),
        ({"method": "det-qn", "tau": 3}, "--sketch coded:3, which takes none"),
        ({"method": "marina,tau=2", "tau": 3}, "marina runs with --tau 2"),
        ({"method": "marina", "eps2": 0.01}, "marina takes none"),
        ({"method": "lbfgs", "smoothness": "dense"}, "lbfgs takes none"),
        ({"method": "dasha", "whiten": True}, "no run has a use for --whiten"),
        ({"method": "gd", "widths": [32, 32]}, "logistic takes no --widths"),
        ({"data": "synthetic", "problem": "quadratic", "reg": 0.1}, "takes no --reg"),
        ({"data": "synthetic", "problem": "quadratic", "scale": "rows"}, "takes no --scale"),
        ({"data": "synthetic", "problem": "quadratic", "partition": "shuffle"}, "--partition"),
        ({"tau": 10}, "exceeds the dimension"),
    ],
)
def test_what_no_run_uses_is_refused_with_the_reason(run, options, cause):
    with pytest.raises(InputError, match=cause):
        run(**options)


def test_an_option_may_serve_some_runs_or_other_jobs(cli, run, small, tmp_path):
    flags = "--rounds", 2, "--method", "marina", "diana", "--rule", "printed"
    done = cli("run", *flags, "--data", small[0], "--out", tmp_path / "r.h5")
    assert "--rule printed does not apply to diana" in done.stderr
    assert list(run(method="gd", tau=[2, 3], if_applicable="tau")) == ["gd"]
    with pytest.raises(InputError, match="did you mean 'tau'"):
        Config(if_applicable="taus")


def test_a_study_shares_an_option_only_if_some_job_uses_it(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text('tau = 2\np = 0.5\nrounds = 1\npart = [{method = "gd"}, {method = "dasha"}]')
    study = read_study(path, None, tmp_path)
    with pytest.raises(InputError, match=r"^no run has a use for --p 0.5: gd takes none$"):
        detmpi.train(config_from([str(write_config(study, study.jobs[0]))], {}))


def test_config_files_add_up(tmp_path):
    first, second, twice = (tmp_path / name for name in ("a.toml", "b.toml", "c.toml"))
    first.write_text("step-multiplier = 0.1\nrounds = 3\nseed = 1")
    second.write_text("rounds = 4\nseed = 2")
    config = config_from([str(first), str(second)], {"seed": 3})
    assert (config.step_multiplier, config.rounds, config.seed) == ((0.1,), (4,), (3,))
    twice.write_text("step-multiplier = 0.1\nstep_multiplier = 0.2")
    with pytest.raises(InputError, match="step_multiplier is set twice"):
        config_from([str(twice)], {})


def test_the_default_step_is_the_largest_proven_one(run):
    options = {"method": ["marina", "det-marina", "dasha", "det-dasha", "diana"], "reg": 1e-3}
    theorems = run(rule="theorem", **options)
    for name, default in run(**options).items():
        assert (default["rule"], default["step_over_proven"]) == ("sharp", 1)
        assert default["gamma"] > theorems[name]["gamma"]


def test_a_resume_takes_the_files_value_for_what_is_not_given(run, train, tmp_path):
    out, options = tmp_path / "r.h5", {"method": ["det-qn", "dasha"], "reg": 0.02, "scale": "rows"}
    run(out=out, **options)
    with pytest.raises(InputError, match="det-qn ran with --sketch coded:3 and would now run"):
        train(out=out, resume=True, rounds=9, sketch="rand")
    with pytest.raises(InputError, match=r"--reg was 0\.02 and is now 0\.1"):
        train(out=out, resume=True, reg=0.1)
    assert_same_runs(train(out=out, resume=True, rounds=9), whole := run(rounds=9, **options))
    stored = detmpi.read(out).config | {"out": tmp_path / "again.h5"}
    assert_same_runs(train(**stored), whole)


def test_a_resume_reads_its_options_as_those_of_the_files_job(run, train, tmp_path):
    tuned = {"problem": "mlp", "method": "fedavg,local=tune", "tune": 3, "widths": [2, 2]}
    run(out=tmp_path / "r.h5", **tuned)
    more = train(out=tmp_path / "r.h5", resume=True, widths=[2, 2], method=[tuned["method"], "gd"])
    assert more["gd"]["tuning"] == "winner"
    with pytest.raises(InputError, match="logistic takes no --widths"):
        train(out=tmp_path / "new.h5", resume=True, widths=[2, 2])


class Brief(detmpi.Method, compressed=False, defaults={"rounds": 10}):
    step = 1

    def start(self, net):
        pass

    def round(self, net):
        self.x = net.step(self.x, self.step * net.average(net.whole(net.gradients(self.x))))


def test_rounds_that_are_given_on_a_resume_displace_a_methods_own(train, small, tmp_path):
    options = {"data": small[0], "method": Brief, "out": tmp_path / "r.h5", "resume": True}
    assert [run["rounds"] for run in train(**options).values()] == [10]
    assert [run["rounds"] for run in train(rounds=200, **options).values()] == [200]


def test_an_edit_that_the_user_vouches_for_resumes(run, tmp_path, monkeypatch):
    options = {"method": Brief, "out": tmp_path / "r.h5", "resume": True}
    run(**options)
    monkeypatch.setattr(Brief, "step", 1.001)
    with pytest.raises(InputError, match="--same-code"):
        run(rounds=8, **options)
    assert [done["rounds"] for done in run(rounds=8, same_code=True, **options).values()] == [8]


class Failing(Brief):
    def round(self, net):
        raise ZeroDivisionError


def test_a_failed_job_goes_on_without_the_methods_that_never_ran(run, train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(out=tmp_path / "r.h5", method=["gd", Failing, "dcgd"], tau=2)
    assert list(train(out=tmp_path / "r.h5", resume=True, method=["gd", "lbfgs"])) == [
        "gd",
        "lbfgs",
    ]


def test_a_study_drops_no_layerwise_shape_of_one_layer(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text('method = "det-gd"\nshape = "layerwise"\npart = [{reg = 0.1}, {reg = 0.2}]')
    study = read_study(path, None, tmp_path)
    with pytest.raises(InputError, match="only one layer"):
        detmpi.train(config_from([str(write_config(study, study.jobs[0]))], {}))


def test_a_tuned_job_does_not_go_on_with_another_compressor(run, train, tmp_path):
    run(out=tmp_path / "r.h5", method="det-qn", tune=3)
    with pytest.raises(InputError, match="det-qn ran with --sketch coded:3 and would now run"):
        train(out=tmp_path / "r.h5", resume=True, sketch="rand")
