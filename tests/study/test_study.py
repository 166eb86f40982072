import itertools
import json
import os
import signal
import subprocess

import pytest
from support import OURS, ROOT, contents, open_mpi

from detmpi import InputError
from detmpi.study.file import read_study

STUDY = """
data = "synthetic:200"
clients = 2
rounds = 40
repeats = 3
method = ["gd", "det-gd", "dasha"]

[experiment.claims]
claim = [
    { text = "true", orders = [["det-gd", "gd", "dasha"]], measure = "loss" },
    { text = "false", orders = [["dasha", "gd"]], at = "round", measure = "grad_norm2" },
    { text = "a tie", orders = [["gd", "gd"]] },
    { text = "absent", orders = [["gd", "ef21"]] },
    { text = "falls", falls = ["gd"], measure = "loss" },
]
step_multiplier = 0.05

[experiment.scaling]
ranks = [1, 2]
method = "gd"
"""


@pytest.mark.slow
def test_a_study_runs_what_is_missing_and_judges_its_claims(tmp_path):
    (tmp_path / "s.toml").write_text(STUDY)
    folder = tmp_path / "results/s"

    def study(*more, status=0):
        return OURS.launch(0, "-m", "detmpi", "study", "s.toml", *more, cwd=tmp_path, status=status)

    assert "job 3 of 3" in study().stderr
    found = json.loads((folder / "report.json").read_text())
    assert [row["verdict"] for row in found["verdicts"]] == [
        "holds",
        "fails",
        "within noise",
        "no runs",
        "holds",
    ]
    [curve] = found["scaling"]
    assert (curve["kind"], curve["ranks"], curve["ideal"][1]) == (
        "strong",
        [1, 2],
        curve["seconds"][0] / 2,
    )
    assert {path.name for path in (folder / "figures").iterdir()} >= {
        "claims.png",
        "scaling.png",
        "strong-scaling.png",
    }

    (folder / "scaling-1ranks.h5").unlink()
    assert "job 1 of 1: scaling-1ranks" in study().stderr


@pytest.mark.slow
@pytest.mark.parametrize("installation", [lambda: OURS, open_mpi], ids=["ours", "open_mpi"])
def test_ctrl_c_stops_a_study_at_a_checkpoint(installation, tmp_path):
    (tmp_path / "s.toml").write_text("method = 'gd'\nrounds = 1e9\nranks = 2\nreg = 0")
    used = installation()
    with subprocess.Popen(
        used.command(0, "-m", "detmpi", "study", "s.toml"),
        env=used.environment(), cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0,
    ) as study:  # fmt: skip
        next(line for line in study.stderr if "[1/1]" in line)
        os.killpg(study.pid, signal.SIGINT)  # as a terminal does
        assert "the same command continues" in study.communicate(timeout=120)[1]
    assert study.returncode == 75
    assert contents(tmp_path / "results/s/s.h5")["gd"]["status"] == "interrupted"


@pytest.mark.parametrize("path", sorted((ROOT / "bench/studies").iterdir()), ids=lambda p: p.name)
def test_the_shipped_studies_are_valid_at_every_size(path):
    for size in (
        None,
        *(s for s in ("paper", "full", "cluster") if f"[size.{s}]" in path.read_text()),
    ):
        jobs = read_study(path, size, None).jobs
        assert len({job.name for job in jobs}) == len(jobs) > 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("round = 3", "did you mean 'rounds'"),
        ("ranks = 0", "ranks must be a whole number"),
        ("ranks = 4\nclients = 2", "fewer than the 4 ranks"),
        ("out = 'x.h5'", "sets `out` itself"),
        ("[[experiment]]\ntau = 1", r"\[experiment.NAME\]"),
        ("claim = { text = 'x', orders = 3 }", "a claim has"),
        ("claim = { text = 'x', orders = ['det-gd', 'gd'] }", "each order lists two or more"),
        ("claim = { text = 'x', orders = [['det-gd']] }", "each order lists two or more"),
        ("claim = { text = 'x', falls = 'gd' }", "a list of"),
        ("claim = { text = 'x', falls = ['det-dsha'] }", "did you mean 'det-dasha'"),
        ("claim = { text = 'x', falls = [{ shape = 'diagonal' }] }", "shape must be one of"),
        ("claim = { text = 'x', falls = [{ tau = '5' }] }", "tau must be a whole number"),
        ("claim = { text = 'x', falls = ['gd'], same = ['taus'] }", "did you mean 'tau'"),
        ("claim = { text = 'x', falls = ['gd'], at = 'bytes' }", "`at` is one of"),
        ("claim = { text = 'x', falls = ['fedavg,locl=2'] }", "did you mean 'local'"),
        ("method = 'fedavg,locl=2'", "did you mean 'local'"),
        ("plot = 'loss by bytes'", "client_bytes"),
        ("plot = 'loss'", "a plot is"),
        ("log_x = 'true'", "log_x must be true or false"),
        ("log_x = true\nlog-x = false", "set twice"),
        ("[size.a]\ntest-data = 'a'\ntest_data = 'b'", "set twice"),
        ("part = { step-multiplier = 1, step_multiplier = 2 }", "set twice"),
        ("slurm = { cpus-per-task = 1, cpus_per_task = 2 }", "set twice"),
        ("rows_per_rank = 9\npart = { data = 'a1a' }", "cannot go with `data`"),
        ("part = { ranks = 2 }", "belongs outside a part"),
        ("[experiment.a]\nslurm.time = 5", "belongs at the top level or in a size"),
        ("data = '$DETMPI_NEVER_SET/a'", "needs the variable DETMPI_NEVER_SET"),
        ("slurm = { time = '1\\n#SBATCH --exclusive' }", "as sbatch takes it"),
    ],
)
def test_a_bad_study_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=f"s.toml: .*{cause}"):
        read_study(tmp_path / "s.toml", None, None)


@pytest.mark.parametrize("levels", [2, 3, 4, 5])
def test_the_later_level_wins_however_a_key_is_spelt(tmp_path, levels):
    tables = "", "[size.a]", "[experiment.e]", "[experiment.e.size.a]", "[experiment.e.part]"
    for signs in itertools.product("-_", repeat=levels):
        lines = (f"{tables[i]}\nstep{sign}multiplier = {i + 1}\n" for i, sign in enumerate(signs))
        (tmp_path / "s.toml").write_text("".join(lines))
        [job] = read_study(tmp_path / "s.toml", None, tmp_path).jobs
        assert job.config.step_multiplier == (levels,)


def test_small_jobs_share_a_launch_until_one_has_a_plugin_or_fails(cli, tmp_path):
    (tmp_path / "own.py").write_text("import detmpi\nclass Gd(detmpi.method_class('gd')): pass")
    (tmp_path / "launch.sh").write_text('echo >> launches; shift 2; "$@" || exit')
    parts = "{method = 'gd'}, {method = 'own:Gd'}, {method = 'lbfgs'}, {tau = 121}, {tau = 1}"
    (tmp_path / "s.toml").write_text(f"data = 'synthetic:50'\nrounds = 2\npart = [{parts}]")
    done = cli(
        "study", "s.toml", "--launcher", "sh launch.sh", "--no-check", cwd=tmp_path, status=2
    )
    assert "s-4 did not finish" in done.stderr
    assert {path.stem for path in tmp_path.glob("results/s/*.h5")} == {"s-1", "s-2", "s-3"}
    assert (tmp_path / "launches").read_text() == "\n\n"
