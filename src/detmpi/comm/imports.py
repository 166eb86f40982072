"""Read Python modules once, on the server, and broadcast them.

NumPy and SciPy are hundreds of files. If thousands of ranks each look them up, starting takes
minutes on a shared file system, and slows it for everyone else.
"""

from __future__ import annotations

import gc
import importlib
import marshal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from time import perf_counter
from types import CodeType

from detmpi.comm.group import Group
from detmpi.core.postponed import postpone_unused_numpy

FEWEST_RANKS = 5  # fewer are no burden to a file system, and start sooner each by itself
SLOW_LINK, PROBE_BYTES = 3e6, 2**16  # bytes a second, at which the modules would take 3 s
# For each module's name: its file, its folders if it is a package, and its marshalled code.
Modules = dict[str, tuple[str, list[str] | None, bytes]]


def import_together(group: Group, *names: str) -> None:
    """Import these on all ranks."""
    _importer(group)(names)


def _send(group: Group, names: Sequence[str]) -> None:
    """The server imports them first. Compiled extensions still come from the disk."""
    before, modules = set(sys.modules), {}
    try:
        if group.is_server:
            _import(names)
            modules = _pack(sys.modules.keys() - before) if group.size > 1 else {}
    finally:  # if the server's import fails, the others must not wait: they fail in their own
        group.barrier()
        installation, modules = group.share((_installation(), modules))
    finder = _Finder(modules if installation == _installation() else {})
    sys.meta_path.insert(0, finder)
    try:
        _import(names)
    finally:
        sys.meta_path.remove(finder)


def start_together(shared: Sequence[str], on_server: Sequence[str]) -> None:
    """Start MPI, import NumPy and `shared` on all ranks, and then `on_server` on the server alone.

    One module is sent at a time, so that the server reads the next while the others load the last.
    """
    group = Group()
    with group.ending_together():
        load = _importer(group)
        load(["numpy"])
        postpone_unused_numpy()
        for name in shared:
            load([name])
        _import(on_server if group.is_server else ())
        group.barrier()


def _importer(group: Group) -> Callable[[Sequence[str]], None]:
    return partial(_send, group) if _is_worth_sending(group) else _import


def _is_worth_sending(group: Group) -> bool:
    """Not over a slow link, where megabytes of modules take longer than any file system does."""
    if group.size < FEWEST_RANKS:
        return False
    if not any(group.host_numbers()):
        return True
    # A first trip opens connections, and any one may be held up.
    short, long = (min(_broadcast_seconds(group, n) for _ in range(2)) for n in (1, PROBE_BYTES))
    return group.share(long - short < PROBE_BYTES / SLOW_LINK)


def _broadcast_seconds(group: Group, size: int) -> float:
    started = perf_counter()
    group.bare_share(bytes(size))
    group.bare_barrier()
    return perf_counter() - started


def _import(names: Sequence[str]) -> None:
    was_collecting = gc.isenabled()
    gc.disable()  # modules are no garbage, and looking for it among them takes a fifth of the time
    try:
        for name in names:
            importlib.import_module(name)
    finally:
        if was_collecting:
            gc.enable()


def _installation() -> tuple[object, ...]:
    """A rank with another Python or other paths keeps to its own files."""
    return sys.version, sys.flags.optimize, sys.path, EXTENSION_SUFFIXES


def _pack(names: set[str]) -> Modules:
    specs = (getattr(sys.modules[name], "__spec__", None) for name in names)
    return {
        spec.name: (
            spec.origin,
            spec.submodule_search_locations,
            marshal.dumps(spec.loader.get_code(spec.name)),
        )
        for spec in specs
        if spec and type(spec.loader) is SourceFileLoader
    }


class _Finder:
    def __init__(self, modules: Modules) -> None:
        self._shipment = modules

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name not in self._shipment:
            return None
        path, folders, code = self._shipment.pop(name)
        loader = _Loader(name, path)
        loader.code = code
        return spec_from_file_location(
            name, path, loader=loader, submodule_search_locations=folders
        )


class _Loader(SourceFileLoader):
    """Source lines and data files are still read from the disk, if anything asks for them."""

    code: bytes

    def get_code(self, fullname: str) -> CodeType:
        return marshal.loads(vars(self).pop("code"))
