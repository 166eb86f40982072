"""A real SLURM on two hosts, which are network namespaces of this machine."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hosts import Hosts, hosts
from support import OURS, printed, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={first}
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/controller.log
SlurmdLogFile={home}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
MailProg=/bin/true
KillWait=5
DefMemPerCPU=900
NodeName={nodes} CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=hidden Nodes=ALL Hidden=YES State=DOWN
PartitionName=short Nodes=ALL MaxTime=40 State=UP
"""


@dataclass
class Cluster:
    network: Hosts
    environment: dict
    site: dict  # what a job needs of that

    def call(self, *command, cwd=None, status=0, env=None):
        done = subprocess.run(
            self.network.on(self.network.names[0], *command),
            env=self.environment | (env or {}), cwd=cwd, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, timeout=120,
        )  # fmt: skip
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return printed(done)

    def queue(self):
        return self.call("squeue", "--noheader", "--format=%T").stdout.split()

    def drain(self):
        wait_for(lambda: not self.queue(), 600)


@pytest.fixture
def cluster(slurm):
    """A test that fails must not leave its jobs in the next one's way."""
    yield slurm
    slurm.call("scancel", "--user=root")


@pytest.fixture(scope="session")
def slurm():
    missing = [p for p in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(p)]
    if missing or os.geteuid():
        pytest.skip(f"SLURM cannot be started without {', '.join(missing) or 'root'}")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        home.chmod(0o755)
        try:
            network = stack.enter_context(hosts(home))
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made: {error.stderr}")
        first, nodes = network.names[0], ",".join(network.names)
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, first=first, nodes=nodes))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # a namespace has no v2 tree
        # Both hosts would bind their first rank to the same core of this machine.
        variables = {"SLURM_CONF": str(home / "slurm.conf"), "DETMPI_CPU_BIND": "none"}
        # Under pmi2, MPICH 5.0's exchange of UCX addresses fails now and then; see docs/cluster.md.
        variables |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
        cluster = Cluster(network, OURS.environment(**variables), variables)

        @stack.callback
        def stop_daemons():
            cluster.call("scancel", "--user=root", status=None)
            for path in home.glob("*.pid"):
                with suppress(ProcessLookupError, FileNotFoundError):
                    os.kill(int(path.read_text()), signal.SIGTERM)

        cluster.call("mungekey", "-c", "-k", home / "munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        cluster.call("munged", f"--socket={home}/munge.socket", *files)
        cluster.call("slurmctld", "-c")
        for name in network.names:
            # MPICH names shared memory by the job, so it would meet that of an earlier cluster.
            daemon = f"mount -t tmpfs none /dev/shm && slurmd -c -N {name}"
            subprocess.run(
                network.on(name, "sh", "-c", daemon), env=cluster.environment, check=True
            )
        wait_for(
            lambda: (
                cluster.call("sinfo", "-h", "-p", "main", "-o", "%t %D", status=None).stdout.split()
                == ["idle", "2"]
            )
        )
        yield cluster
