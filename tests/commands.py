"""Call `detmpi COMMAND` without starting Python anew: in this process, or on ranks that stay up.

Starting ranks takes longer than most tests' jobs do. Run as a script, this file is such a rank.
"""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from detmpi.cli.main import main

SECONDS = 120  # after which a command counts as hung
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1


@contextmanager
def leaving_no_trace(cwd, env):
    """Undo what a command does to its process, since it expects to be the only one there."""
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    path, modules = sys.path.copy(), set(sys.modules)
    importlib.invalidate_caches()  # the test may just have written a plug-in
    try:
        with chdir(cwd), mock.patch.dict(os.environ, env):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        gc.unfreeze()
        sys.path[:] = path
        for name in sys.modules.keys() - modules:  # the next test's plug-in may have this name
            file = vars(sys.modules[name]).get("__file__")
            if file and Path(file).parent == Path(cwd):
                del sys.modules[name]


@contextmanager
def pretending(hosts=None, piece_bytes=None):
    """Put rank i on the host named `hosts[i]`, and cut messages into pieces of that size."""
    with ExitStack() as patches:
        if hosts:
            from detmpi.comm.group import Group

            def placed(group, comm=None, start=Group.__init__):
                start(group, comm)
                group.host = hosts[group.rank]

            patches.enter_context(mock.patch.object(Group, "__init__", placed))
        if piece_bytes:
            patches.enter_context(mock.patch("detmpi.comm.pieces.PIECE_BYTES", piece_bytes))
        yield


def call(arguments, cwd, env, logs, **pretence):
    """Give the exit status, and add the output to the files `stdout` and `stderr` in `logs`."""
    with (
        Path(logs, "stdout").open("a", buffering=1) as stdout,
        Path(logs, "stderr").open("a", buffering=1) as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        leaving_no_trace(cwd, env),
        pretending(**pretence),
    ):
        try:
            return main(arguments)
        except SystemExit as end:  # after --help
            return end.code


def serve(address):
    """Wait on a socket, since a rank that waits in MPI keeps a core busy."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        for line in connection.makefile():
            connection.sendall(f"{call(**json.loads(line))}\n".encode())


class Ranks:
    """Real ranks under one mpirun, which call one command after another."""

    def __init__(self, installation, environment, count, folder):
        address = str(folder / f"{count}.socket")
        self.connections = []
        with socket.create_server(address, family=socket.AF_UNIX) as server:
            server.settimeout(SECONDS)
            self.launcher = subprocess.Popen(
                installation.command(count, __file__, address),
                env=environment,
                stdin=subprocess.DEVNULL,
            )
            self.connections = [server.accept()[0] for _ in range(count)]
        Path(address).unlink()

    @property
    def are_up(self):
        return self.launcher.poll() is None

    def call(self, **request):
        try:
            for connection in self.connections:
                connection.settimeout(SECONDS)
                connection.sendall(f"{json.dumps(request)}\n".encode())
            statuses = {connection.makefile().readline() for connection in self.connections}
        except BaseException:
            self.launcher.terminate()
            self.close()
            raise
        if "" in statuses:  # the job was aborted
            return self.close()
        assert len(statuses) == 1, f"the ranks ended differently: {statuses}"
        return int(statuses.pop())

    def close(self):
        for connection in self.connections:
            connection.close()
        try:
            return self.launcher.wait(10)
        finally:
            self.launcher.kill()  # if it hangs; its ranks end with it


class Commands(ExitStack):
    """The `cli` fixture."""

    def __init__(self, installation, environment):
        super().__init__()
        self.installation, self.environment, self.ranks = installation, environment, {}
        # Not under pytest's own folder, whose path may be too long for a socket.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def __call__(self, *arguments, ranks=1, status=0, cwd=".", env=None, **pretence):
        """`status` is the one expected, or None for any.

        Other ranks see `env` and the keywords of `pretending`, but no patches.
        """
        from support import printed  # the ranks do without pytest

        arguments = [str(argument) for argument in arguments]
        logs = tempfile.mkdtemp(dir=self.folder)
        caller = call if ranks == 1 else self._running(ranks).call
        cwd = str(Path(cwd).resolve())
        code = caller(arguments=arguments, cwd=cwd, env=env or {}, logs=logs, **pretence)
        stdout, stderr = (Path(logs, name).read_text() for name in ("stdout", "stderr"))
        assert status is None or code == status, stdout + stderr
        return printed(subprocess.CompletedProcess(arguments, code, stdout, stderr))

    def _running(self, count):
        if count not in self.ranks or not self.ranks[count].are_up:
            self.ranks[count] = Ranks(self.installation, self.environment, count, self.folder)
            self.callback(self.ranks[count].close)
        return self.ranks[count]


if __name__ == "__main__":
    serve(sys.argv[1])
