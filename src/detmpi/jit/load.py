"""Turn a kernel's machine code into a function of this process."""

import ctypes
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from detmpi.jit.signature import Signature, leaves

_FASTCALL = 0x80  # CPython's METH_FASTCALL
_announcers: list[Callable[[], None]] = []
_fetching_seconds: list[float] = []  # of each kernel


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def compiled(kernel: Callable[..., Any], *bound: Any) -> Callable[..., Any]:
    """As `partial(kernel, *bound)`, in machine code. A call lets other threads run.

    `bound` may hold arrays, numbers, None, other kernels, and named tuples of arrays,
    numbers and None. The other arguments must be as they are annotated, or the call is a
    TypeError. So nothing is compiled later than here.
    """
    definition = _definition(Signature.of(kernel, bound))
    return _new_function(definition, (np.ndarray, *leaves(bound)), None)


def before_compiling(tell: Callable[[], None]) -> None:
    """Have `tell` called once, when a kernel is next found missing from the cache."""
    _announcers[:] = [tell]


def _announce() -> None:
    if _announcers:
        _announcers.pop()()


def compiling_seconds() -> float:
    """How long this process has waited for machine code, from a compiler or from the cache."""
    return sum(_fetching_seconds)


def describe() -> str:
    """Which CPU this process's kernels were compiled for."""
    if not _definition.cache_info().currsize:
        return "none"
    from detmpi.jit import machine

    return f"numba ({machine.cpu()[0]})"


@cache
def _definition(signature: Signature) -> _MethodDefinition:
    from llvmlite import binding as llvm  # a rank without kernels does without it

    from detmpi.jit import cache as stored

    started = perf_counter()
    symbol, code = stored.machine_code(signature, _announce)
    _fetching_seconds.append(perf_counter() - started)
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    address = _engine().get_function_address(symbol)
    return _MethodDefinition(signature.kernel.__name__.encode(), address, _FASTCALL)


@cache
def _engine() -> Any:
    from llvmlite import binding as llvm

    from detmpi.jit import machine

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.target())
