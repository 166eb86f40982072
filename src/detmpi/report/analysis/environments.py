"""What a run was timed on, without what merely names its job. Times pool only within one."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from detmpi.store.reader import Result

UNSET = "unset"
_NO_KERNEL = "none"  # what a rank records that needed none
# Where the ranks lie. These change along a scaling curve.
PLACEMENT = "ranks", "layout", "bound", "SLURM_CPU_BIND", "SLURM_DISTRIBUTION"
_ORDER = "tag", "ranks", "mpi", "cpu", "kernel", "threads", "layout", "bound"  # then the variables
_YIELDING = "OMPI_MCA_mpi_yield_when_idle", "MPIR_CVAR_ENABLE_HEAVY_YIELD"
# Launchers set these to describe a job, and `threads` stands for the first.
_NOT_A_SETTING = re.compile(
    "^OMP_NUM_THREADS$|^OMPI_MCA_(PREFIXES|cpu_type|initial_wdir|mpi_oversubscribe|shmem_RUNTIME)"
    "|^I_MPI_(INFO_|PIN_INFO|PIN_MAPPING|PIN_UNIT|HYDRA_(BOOTSTRAP|TOPOLIB))"
    "|^PRTE_MCA_(ess|plm|prte|schizo)|oversubscribe$"
    "|num_procs|host_?(name|file)|node_?list|job_?id|tmp_?dir|session_?dir",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Environment:
    """Settings by name, as text. One that was not set or not recorded is left out."""

    settings: tuple[tuple[str, str], ...]
    may_yield_by_itself: bool = False  # detmpi sets the `_YIELDING` variables if ranks share cores

    @classmethod
    def of(cls, result: Result, allocation: int) -> Environment:
        machine = result.machine(allocation)
        hosts, variables = machine["host"], dict(_variables(machine))
        kernels = machine.get("kernel", "").split(", ")
        settings = {
            "tag": result.config.get("tag"),
            "ranks": len(hosts),
            "mpi": machine.get("mpi_library"),
            "cpu": machine.get("cpu_model"),
            "kernel": ", ".join(kernel for kernel in kernels if kernel != _NO_KERNEL),
            "threads": "/".join(map(str, sorted(set(machine.get("threads", ()))))),
            "layout": _layout(hosts),
            "bound": _binding(hosts, machine.get("affinity", ())),
            **variables,
        }
        yields = machine.get("oversubscribed") or all(name in variables for name in _YIELDING)
        return cls(_frozen(settings), bool(yields))

    def __getitem__(self, name: str) -> str:
        return dict(self.settings).get(name, UNSET)

    def without(self, names: Collection[str]) -> Environment:
        return Environment(tuple(pair for pair in self.settings if pair[0] not in names))

    def with_kernel_of(self, others: Iterable[Environment]) -> Environment:
        """A job that needed no kernel could have had that of any other on its CPU."""
        kernels = (other["kernel"] for other in (self, *others) if other["cpu"] == self["cpu"])
        kernel = next((kernel for kernel in kernels if kernel != UNSET), None)
        settings = _frozen(dict(self.settings) | {"kernel": kernel})
        return Environment(settings, self.may_yield_by_itself)

    def as_chosen(self) -> list[Environment]:
        """What its user may have chosen for jobs of any size, the likeliest first."""
        own = [name for name in _YIELDING if self.may_yield_by_itself and self[name] == "1"]
        return [self.without([*PLACEMENT, *some]) for some in (own, own[:1], own[1:], [])]

    def text(self, names: Iterable[str]) -> str:
        return " ".join(f"{name}={self[name]}" for name in names)


def _frozen(settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((name, str(value)) for name, value in settings.items() if value))


def _variables(machine: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    hosts, job = set(machine["host"]), machine.get("slurm_job")
    for name, value in json.loads(machine.get("mpi_variables", "{}")).items():
        is_folder_of_job = value.startswith("/") and job in re.findall(r"\d+", value)
        if _NOT_A_SETTING.search(name) or value in hosts or is_folder_of_job:
            continue
        if name == "SLURM_CPU_BIND":  # it lists the cores that this job happened to get
            value = re.sub("(quiet|verbose),?|:.*", "", value)
        yield name, value


def _layout(hosts: Sequence[str]) -> str:
    """Hosts by ranks on each, as in 2x32+1x16."""
    alike = Counter(Counter(hosts).values())
    text = "+".join(f"{alike[ranks]}x{ranks}" for ranks in sorted(alike, reverse=True))
    return text if len(list(groupby(hosts))) == alike.total() else f"{text},cyclic"


def _binding(hosts: Sequence[str], cores: Sequence[str]) -> str | None:
    """Whether ranks of one host have different cores. None if no host has several ranks."""
    if len(set(hosts)) == len(hosts) or len(cores) != len(hosts):
        return None
    return "yes" if len(set(zip(hosts, cores, strict=True))) > len(set(hosts)) else "no"


def differing(some: Collection[Environment]) -> list[str]:
    """The settings that are not the same in all."""
    names = {name for one in some for name, _ in one.settings}
    ordered = [*(name for name in _ORDER if name in names), *sorted(names.difference(_ORDER))]
    return [name for name in ordered if len({one[name] for one in some}) > 1]


def telling(some: Collection[Environment]) -> list[str]:
    """As few of those as tell these apart, for a label. What follows from the ranks is left out."""
    chosen = {one: one.as_chosen()[0] for one in some}

    def needed(names: list[str], view: Callable[[Environment], Environment]) -> list[str]:
        def kinds(*more: str) -> int:
            return len({tuple(view(one)[name] for name in (*names, *more)) for one in some})

        for name in differing(some):
            if kinds(name) > kinds():
                names.append(name)
        return names

    return needed(needed([], chosen.__getitem__), lambda one: one)


def told_apart(some: Collection[Environment]) -> dict[Environment, str]:
    """For each, the settings that tell it from the others."""
    names = telling(some)
    return {one: one.text(names) for one in some}
