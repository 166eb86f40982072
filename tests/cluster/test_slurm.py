import csv
import json
import os
import re
import shlex
import shutil
import signal
from functools import partial
from itertools import groupby

import pytest
from support import OURS, ROOT, assert_one_message, assert_same_runs, contents, too_wide, wait_for

import detmpi

JOBS = ROOT / "jobs"
pytestmark = pytest.mark.slow


def sbatch(cluster, folder, script, *arguments, size=("--nodes=2", "--ntasks=2"), **env):
    command = "sbatch", "--parsable", *size, JOBS / script, *arguments
    return cluster.call(*command, cwd=folder, env={"DETMPI_JOBS": str(JOBS), **env}).stdout.strip()


def logs(folder):
    return "".join(path.read_text() for path in folder.rglob("*.log"))


def submit(cluster, folder, *more, **how):
    command = OURS.python, "-m", "detmpi", "submit", "s.toml", *more
    return cluster.call(*command, cwd=folder, **how).stdout


def hurry(cluster, job):
    """Start a requeued job now. SLURM would wait two minutes."""
    wait_for(lambda: cluster.call("squeue", "-ho", "%T", "-j", job).stdout == "PENDING\n")
    # A node refuses a job that it ended in this second.
    cluster.call("scontrol", "update", f"JobId={job}", "StartTime=now+4")


def placement(path):
    """The ranks on each host."""
    with detmpi.read(path) as result:
        return [len(list(ranks)) for _, ranks in groupby(result.system["host"])]


def test_the_scripts_place_and_bind_every_size_that_was_asked_for(cluster, tmp_path):
    (tmp_path / "s.toml").write_text("ranks = [1, 2]\nmethod = 'gd'\nrounds = 5")
    quick = "--rounds", 5, "--method", "gd"
    size = "--nodes=2", "--ntasks=4"
    run = sbatch(cluster, tmp_path, "run.sbatch", *quick, size=size, DETMPI_CPU_BIND="")
    strong = sbatch(cluster, tmp_path, "strong.sbatch", *quick, size=["--ntasks=3"])
    sbatch(cluster, tmp_path, "weak.sbatch", *quick, "--out", "weak")
    sbatch(cluster, tmp_path, "paper.sbatch", "s.toml", size=["--array=0-0"])
    cluster.drain()
    assert "error" not in logs(tmp_path)
    results = tmp_path / "results"
    with detmpi.read(results / f"run-{run}.h5") as result:
        assert result.system["host"] == sorted(2 * cluster.network.names)
        assert result.system["slurm_job"] == run
        assert all(cpus.isdecimal() for cpus in result.system["affinity"])  # one each
    assert [placement(results / f"strong-{strong}/{n}.h5") for n in (1, 2, 3)] == [[1], [2], [2, 1]]
    assert [placement(results / f"s/s-{n}ranks.h5") for n in (1, 2)] == [[1], [2]]
    for kind, folder in {"strong": f"results/strong-{strong}", "weak": "weak"}.items():
        assert f"{kind}-scaling" in (tmp_path / folder / "report.html").read_text()
    assert len(json.loads((results / "s/report.json").read_text())["files"]) == 2


def test_a_submitted_study_ends_in_a_report_and_only_what_failed_is_repeated(
    cluster, tmp_path, small
):
    awkward = "a b'\"$(touch ran)`touch ran`%j"
    data, folder = tmp_path / f"{awkward}.svm", tmp_path / awkward
    data.write_text("no rows")
    (tmp_path / "s.toml").write_text(
        'method = "gd"\nrounds = 5\nranks = [1, 2]\nclients = 2\n'
        f'data = ["synthetic:50", {json.dumps(str(data))}]'
    )
    again = partial(submit, cluster, tmp_path, "--out", folder, "--site", JOBS / "site.sh")
    assert not again(status=2)
    assert again("--no-check").count("2 jobs on") == 2
    cluster.drain()
    assert again("--status").endswith("2 done, 2 failed\n")
    assert "detmpi: error" in logs(folder)
    assert len(re.findall(r"ranks +failed", logs(folder))) == 2  # in the report's
    data.write_bytes(small[0].read_bytes())
    assert again().count("1 job on") == 2
    assert "array" not in again()
    cluster.drain()
    assert again() == "4 done\n"
    assert len(json.loads((folder / "report.json").read_text())["scaling"]) == 2
    assert not list(tmp_path.rglob("ran"))


def test_a_study_gets_its_placement_and_its_sites_environment_without_export(
    cluster, tmp_path, small
):
    (tmp_path / "s.toml").write_text(
        f"data = '{small[0].name}'\nmethod = 'gd'\nrounds = 5\nranks = 4\nslurm.ranks_per_node = 2"
    )
    exported = cluster.site | {"DETMPI_DATA": small[0].parent, "SBATCH_EXPORT": "NONE"}
    (tmp_path / "site.sh").write_text("".join(f"export {n}={v}\n" for n, v in exported.items()))
    submit(cluster, tmp_path, "--site", "site.sh")
    cluster.drain()
    assert placement(tmp_path / "results/s/s.h5") == [2, 2]
    assert (tmp_path / "results/s/report.html").exists()


def test_a_job_that_squeue_would_hide_is_not_submitted_twice(cluster, tmp_path):
    (tmp_path / "s.toml").write_text("method = 'gd'")
    hiding = {"SBATCH_PARTITION": "hidden", "SQUEUE_PARTITION": "main", "SQUEUE_STATES": "R"}
    assert "array" in submit(cluster, tmp_path, env=hiding)
    assert submit(cluster, tmp_path, env=hiding) == "1 pending\n"
    cluster.call("scancel", "--partition=hidden")
    assert submit(cluster, tmp_path, "--status").endswith("1 missing\n")
    (tmp_path / "results/s/submitted.json").write_text('{"s": "999999_0"}')  # long forgotten
    assert submit(cluster, tmp_path, "--status").endswith("1 missing\n")


def test_a_job_outlives_its_time_limit_and_a_cancel_leaves_only_its_checkpoint(cluster, tmp_path):
    (tmp_path / "s.toml").write_text(
        "data = 'synthetic:200000'\nmethod = 'gd'\nreg = 0\nrounds = 1e9\nslurm.time = 3"
    )
    folder = tmp_path / "results/s"
    submit(cluster, tmp_path)
    job = json.loads((folder / "submitted.json").read_text())["s"]
    wait_for((folder / "s.h5").exists)  # SLURM warns within a minute
    hurry(cluster, job)
    wait_for(lambda: logs(tmp_path).count("smoothness:") == 2)
    status = submit(cluster, tmp_path, "--status")
    assert re.search(r"running .* gd at round [\d,]+ of", status, re.DOTALL)
    cluster.call("scancel", job)
    cluster.drain()
    assert submit(cluster, tmp_path, "--status").endswith("1 partial\n")
    assert len(contents(folder / "s.h5")["gd"]["allocations"]) == 2
    assert len((folder / "logs/s.used").read_text().splitlines()) == 2
    assert not list(tmp_path.rglob(".detmpi*"))


def test_commands_typed_in_an_interactive_step_run_with_a_note(cluster, tmp_path):
    typed = f'[ "$SLURM_PROCID" = 1 ] || {OURS.python} -m detmpi run --rounds 2 --method gd; exit'
    srun = shlex.join(["srun", "-n", "2", "--pty", "sh", "-c", typed])
    printed = cluster.call("script", "-qec", srun, "/dev/null", cwd=tmp_path).stdout
    assert "allocation of 2 tasks" in printed
    assert list(tmp_path.glob("results/*.h5"))


HELD = """
import os, time

class Bowl:
    dimension, smoothness = 3, 1.0

    def __init__(self, client):
        self.centre = client.index + 1

    def value_and_gradient(self, x):
        time.sleep(0.1 * os.path.exists("hold"))
        return ((x - self.centre) ** 2).sum() / 2, x - self.centre
"""


def test_a_signalled_job_requeues_itself_a_bounded_number_of_times(cluster, tmp_path):
    (tmp_path / "held.py").write_text(HELD)
    (tmp_path / "hold").touch()
    options = "--problem", "held:Bowl", "--method", "det-dasha", "--step-multiplier", 1e-2
    options += "--rounds", 1000

    def signal_start(job, start):
        wait_for(lambda: logs(tmp_path).count("smoothness:") == start)
        cluster.call("scancel", "--signal=USR1", job)

    first = sbatch(cluster, tmp_path, "run.sbatch", *options, DETMPI_REQUEUES="0")
    signal_start(first, 1)
    cluster.drain()
    advised = re.search(r"0 times already. To go on, run:\n((.*\\\n)*.*)", logs(tmp_path))[1]
    assert not too_wide(advised)
    said = cluster.call("bash", "-c", advised, cwd=tmp_path, env={"DETMPI_JOBS": str(JOBS)})
    job = said.stdout.split()[-1]
    signal_start(job, 2)
    hurry(cluster, job)
    (tmp_path / "hold").unlink()
    cluster.drain()
    OURS.run(2, *options, "--out", tmp_path / "whole.h5", cwd=tmp_path)
    resumed = contents(tmp_path / f"results/run-{first}.h5")
    assert_same_runs(resumed, contents(tmp_path / "whole.h5"))
    assert len(resumed["det-dasha"]["allocations"]) == 3


def test_the_scripts_use_what_a_config_file_says(cluster, tmp_path):
    options = "method = 'gd'\nrounds = 5\ndata = 'synthetic:40'\nclients = 4\n"
    for script, out in {"run": "$PLACE/r.h5", "strong": "sizes"}.items():
        (tmp_path / f"{script}.toml").write_text(f"{options}out = '{out}'")
        sbatch(cluster, tmp_path, f"{script}.sbatch", "--config", f"{script}.toml", PLACE="a b")
    job = sbatch(cluster, tmp_path, "run.sbatch", "--config", "run.toml", "--out=new/", PLACE="a")
    cluster.drain()
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.h5"))
    assert written == ["a b/r.h5", f"new/run-{job}.h5", "sizes/1.h5", "sizes/2.h5"], logs(tmp_path)
    for name in written:
        [(method, run)] = contents(tmp_path / name).items()
        assert (method, run["rows_per_client"].tolist()) == ("gd", [10] * 4)


def test_an_exception_on_another_host_gives_status_1_and_the_finished_runs(cluster, tmp_path):
    shutil.copy(ROOT / "tests/run/mishaps.py", tmp_path)
    (tmp_path / "mishap").write_text("exception 1")
    sbatch(cluster, tmp_path, "run.sbatch", "--method", "gd", "mishaps:Unlucky", "--out", "r.h5")
    cluster.drain()
    assert "the job failed with status 1." in logs(tmp_path)
    assert contents(tmp_path / "r.h5")["gd"]["status"] == "finished"
    assert not list(tmp_path.glob(".detmpi*"))


def test_a_killed_rank_ends_the_job(cluster, tmp_path):
    (tmp_path / "telling.py").write_text(
        "import os\nfrom detmpi.methods.cgd import Cgd\n"
        "open('rank-' + os.environ['SLURM_PROCID'], 'w').write(str(os.getpid()))\n"
    )
    sbatch(cluster, tmp_path, "run.sbatch", "--method", "telling:Cgd", "--rounds", 1e9)
    wait_for(lambda: "[1/1]" in logs(tmp_path))
    os.kill(int((tmp_path / "rank-1").read_text()), signal.SIGKILL)
    wait_for(lambda: "RUNNING" not in cluster.queue(), 10)
    cluster.drain()


def test_the_doctor_passes_and_a_wrong_plugin_is_refused(cluster, tmp_path):
    def srun(plugin, command, status):
        detmpi_command = OURS.python, "-m", "detmpi", command
        return cluster.call(
            "srun", f"--mpi={plugin}", "-N2", *detmpi_command, cwd=tmp_path, status=status
        )

    assert_one_message(srun("none", "run", 2), "started 2 processes", "--mpi=pmi2")
    assert not list(tmp_path.iterdir())
    assert all(name in srun("pmi2", "doctor", 0).stdout for name in cluster.network.names)


def test_nothing_is_queued_of_a_study_that_slurm_would_refuse_in_part(cluster, tmp_path):
    (tmp_path / "s.toml").write_text("method = 'gd'\nranks = [1, 9]")  # it has 8 cores
    command = OURS.python, "-m", "detmpi", "submit", "s.toml"
    for how in [], ["--dry-run"]:
        said = cluster.call(*command, *how, cwd=tmp_path, status=2).stderr
        assert "SLURM would refuse s-9-ranks" in said
    assert not cluster.queue()
    assert not (tmp_path / "results").exists()
    (tmp_path / "s.toml").write_text("method = 'gd'")
    short = cluster.call(*command, "--dry-run", cwd=tmp_path, env={"SBATCH_PARTITION": "short"})
    assert "asks for 1:00:00, and partition short allows 40:00" in short.stderr


def test_jobs_that_are_submitted_from_within_an_allocation_run(cluster, tmp_path):
    (tmp_path / "s.toml").write_text("method = 'gd'\nrounds = 5\nranks = 2")
    script = "sbatch", "-N2", "-n2", JOBS / "run.sbatch", "--config=r.toml", "--tag=a b", "--quiet"
    (tmp_path / "r.toml").write_text("method = 'gd'\nrounds = 5\nout = 'r.h5'")
    outer = "salloc", "-n1", "--mem=600", "--ntasks-per-core=1", "srun", "--mpi=pmi2"
    for command in script, (OURS.python, "-m", "detmpi", "submit", "s.toml"):
        cluster.call(*outer, *command, cwd=tmp_path, env={"DETMPI_JOBS": str(JOBS)})
    cluster.drain()
    assert "error" not in logs(tmp_path)
    assert placement(tmp_path / "results/s/s.h5") == [2]
    with detmpi.read(tmp_path / "r.h5") as result:
        assert (result.system["ranks"], result.config["tag"]) == (2, "a b")


def test_the_manuals_scaling_studies_end_in_exported_tables(cluster, tmp_path):
    manual = (ROOT / "docs/cluster.md").read_text().partition("### A scaling study")[2]
    submitting, reading = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)[:2]
    shutil.copytree(JOBS, tmp_path / "jobs")
    shutil.copytree(ROOT / "bench/studies", tmp_path / "bench/studies")
    for kind in "strong", "weak":  # these ranks share cores
        path = tmp_path / f"bench/studies/{kind}.toml"
        path.write_text(re.sub(r"rounds = \d+", "rounds = 30", path.read_text()))

    def type_in(commands):
        done = cluster.call("bash", "-ec", f"source jobs/site.sh\n{commands}", cwd=tmp_path)
        return done.stdout

    assert not too_wide(type_in(submitting))
    assert "weak-quick-report" in cluster.call("squeue", "-ho", "%j").stdout.split()
    cluster.drain()
    assert re.search(r"used: +0\.\d+ node-hours.*\n3 done\n", type_in(reading), re.DOTALL)
    assert [line for line in too_wide(logs(tmp_path)) if str(tmp_path) not in line] == []
    for kind in "strong", "weak":
        folder = tmp_path / f"results/{kind}-quick"
        rows = list(csv.DictReader((folder / "scaling.csv").read_text().splitlines()))
        assert [(row["kind"], int(row["ranks"])) for row in rows] == [(kind, n) for n in (1, 2, 4)]
        for row in rows:
            ideal = float(rows[0]["seconds"]) / (int(row["ranks"]) if kind == "strong" else 1)
            assert float(row["efficiency"]) == pytest.approx(ideal / float(row["seconds"]))
        assert r"\begin{tabular}" in (folder / "scaling.tex").read_text()
