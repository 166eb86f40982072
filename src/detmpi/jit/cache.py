"""Keep machine code on disk, so that a kernel is compiled once for each kind of host.

A file's name holds all that its code depends on, and it appears by rename. So jobs, users and
nodes of different kinds can share a folder, and any file may be deleted at any time.
"""

import fcntl
import hashlib
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detmpi.core.errors import WriteError
from detmpi.core.paths import kernel_folder
from detmpi.jit import compiler, machine
from detmpi.jit.signature import Signature

PATIENCE_SECONDS = 120  # with another process that compiles, since it may have been suspended
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def machine_code(
    signature: Signature, before_compiling: Callable[[], None] = lambda: None
) -> tuple[str, bytes]:
    """The name of the kernel's entry, and an object file that has it."""
    symbol = f"{signature.kernel.__name__}_{signature.digest(*machine.context())}"
    if code := _read(shared := kernel_folder() / f"{symbol}.o"):
        return symbol, code
    try:
        local = _folder_of_host() / shared.name  # for when the shared folder cannot be written
    except OSError:
        with suppress(OSError):
            shared.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(shared.parent, os.W_OK):
            raise
        local = shared
    if code := _read(local):
        _write(shared, code)  # it may be another folder by now, or writable
        return symbol, code
    before_compiling()
    with _one_at_a_time(local.with_suffix(".lock"), shared):
        code = _read(shared) or _read(local)
        if not code:
            code = compiler.build(signature, symbol)
            if not _write(shared, code):
                _write(local, code)
    return symbol, code


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return code
    return None


def _write(path: Path, code: bytes) -> bool:
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def _folder_of_host() -> Path:
    """What lies there gets run, so nobody else may write to it."""
    path = Path(tempfile.gettempdir(), f"detmpi-{os.getuid()}")
    path.mkdir(0o700, exist_ok=True)
    if (found := path.lstat()).st_uid != os.getuid() or found.st_mode & 0o022:
        raise WriteError(
            path, OSError("others may write there too. Set TMPDIR or DETMPI_KERNEL_CACHE")
        )
    return path


@contextmanager
def _one_at_a_time(lock: Path, wanted: Path) -> Iterator[None]:
    """Among the processes of this host, since locks fail on Lustre and NFS."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with lock.open("w") as file:
        while time.monotonic() < deadline and not _read(wanted):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.05)
            except OSError:  # no locks here either, so each compiles for itself
                break
        yield
