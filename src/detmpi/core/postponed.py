"""Spare a command the parts of NumPy that it will not use."""

import sys
from importlib.util import LazyLoader, find_spec, module_from_spec

# SciPy's `from numpy import *` loads these, which takes as long as NumPy itself.
_UNUSED = "f2py", "ma", "polynomial", "testing"


def postpone_unused_numpy() -> None:
    """They load when something first looks into them. Call it before SciPy is imported."""
    import numpy as np

    for part in _UNUSED:
        name = f"numpy.{part}"
        if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            vars(np)[part] = sys.modules[name] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
