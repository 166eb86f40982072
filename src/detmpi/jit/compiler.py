"""Have build.py compile a kernel, in a process that stays for a while to take the next."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from detmpi.jit import machine
from detmpi.jit.signature import Signature

_IN_USE = threading.Lock()


def build(signature: Signature, symbol: str) -> bytes:
    """An object file that has the kernel's entry under that symbol."""
    with _IN_USE:
        for _ in range(2):  # the first may just have left for want of work
            process, answers, complaints = _process()
            assert process.stdin
            try:
                process.stdin.write(pickle.dumps((signature, symbol, not sys.flags.optimize)))
                process.stdin.flush()
                return pickle.load(answers)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                status = process.wait()
                complaints.seek(0)
                cause = complaints.read().decode(errors="replace").strip() or f"status {status}"
                _end()
            except BaseException:  # else the next request would get this one's answer
                _end()
                raise
            if status:
                break
    raise RuntimeError(f"Numba could not compile {signature.kernel.__name__}:\n{cause}")


@cache
def _process() -> tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]:
    """With its answers, on a pipe that nothing else writes to, and all that it prints."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("NUMBA_") or name in machine.SETTINGS
    }
    environment.pop("PYTHONOPTIMIZE", None)  # a kernel's asserts guard memory
    # A user's file in the working folder must not hide a module that Numba needs.
    ours = str(Path(__file__).parents[2])
    paths = [path for path in sys.path if path == ours or Path(path).resolve() != Path().resolve()]
    # build.py optimises once, after all functions are joined.
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(map(str, paths))}
    answers, its_end = os.pipe()
    command = [sys.executable, "-P", "-m", "detmpi.jit.build", str(its_end)]
    complaints = tempfile.TemporaryFile()  # noqa: SIM115
    # The child inherits this mask, so a signal that asks the job for a checkpoint spares it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=complaints,
            stderr=complaints,
            env=environment,
            pass_fds=[its_end],
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(its_end)
    return child, os.fdopen(answers, "rb"), complaints


@atexit.register
def _end() -> None:
    if _process.cache_info().currsize:
        process, answers, complaints = _process()
        _process.cache_clear()
        with suppress(OSError), answers, complaints, process:
            process.kill()
