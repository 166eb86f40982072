"""The compiled `kernels`, or None. Each has a twin in NumPy or SciPy, which then takes its place.

`fault` says why they are not used, unless that was asked for with DETMPI_KERNEL=scipy.
"""

import importlib
import os
from typing import Any

from detmpi.native.selfcheck import is_sound


def _load() -> tuple[Any, str | None]:
    if os.environ.get("DETMPI_KERNEL") == "scipy":
        return None, None
    try:
        module = importlib.import_module("detmpi.native._kernels")
    except ModuleNotFoundError:
        return None, "the compiled kernels were not built; install with a C compiler on PATH"
    except ImportError as error:
        advice = "load the modules that they were built with, or install detmpi again"
        return None, f"the compiled kernels cannot be loaded ({error}); {advice}"
    if not is_sound(module):
        advice = "install detmpi again with another compiler, or without CFLAGS"
        return None, f"the compiled kernels compute wrong values; {advice}"
    return module, None


kernels, fault = _load()


def describe() -> str:
    return f"compiled ({kernels.instruction_sets()[-1]})" if kernels else "scipy"
