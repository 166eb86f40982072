"""This host's CPU, as LLVM sees it."""

import os
import platform
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

# Numba's own settings that kernels follow too. The first two choose another CPU to compile for.
SETTINGS = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_BOUNDSCHECK"


@cache
def cpu() -> tuple[str, str]:
    """Its name, and its instruction sets."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = "" if name else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features)


def context() -> tuple[str, ...]:
    """What two processes must have in common to share machine code."""
    libraries = sys.implementation.cache_tag, sys.abiflags, np.__version__, llvmlite.__version__
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "")
    return sys.platform, platform.machine(), *cpu(), *libraries, _numba(), checks_bounds


@cache
def _numba() -> str:
    """The file that has its version. Importing it, or looking up its metadata, takes far longer."""
    spec = find_spec("numba")
    folders = (spec and spec.submodule_search_locations) or []
    return "".join(file.read_text() for at in folders for file in Path(at).glob("_version.py"))


def target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation = "pic" if platform.machine().startswith("ppc") else "default"
    name, features = cpu()
    if platform.machine() == "x86_64":  # single loads are faster, on some CPUs by far
        features += ",+prefer-no-gather,+prefer-no-scatter"
    return llvm.Target.from_default_triple().create_target_machine(
        name, features.lstrip(","), opt=3, reloc=relocation, jit=True
    )
