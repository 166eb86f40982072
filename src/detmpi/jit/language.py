"""What a kernel is written with.

A kernel is a function of arrays and numbers in the subset of Python that Numba compiles. It may
call other such functions, and it also runs as it is, slowly. It allocates nothing but `stack`s, so
it has loops where NumPy would make a temporary, it has `copy` for slices, and returns no array.
Indices are not checked, so it `assert`s the sizes of what it is given, and a failure is a
ValueError. Its arithmetic is exactly as written, unless it is `fused` or `in_any_order`.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from detmpi.core.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])


class ArrayType(NamedTuple):
    """Of a contiguous array in C's order."""

    dtype: str
    ndim: int
    writable: bool = False


# The types that a kernel's arguments may be annotated with, beside int, float and bool.
Key = Annotated[Any, np.uint64]  # of a stream of random numbers
Vector = Annotated[Array, ArrayType("f8", 1)]
Matrix = Annotated[Array, ArrayType("f8", 2)]
IntVector = Annotated[Array, ArrayType("i8", 1)]
IntMatrix = Annotated[Array, ArrayType("i8", 2)]
ByteVector = Annotated[Array, ArrayType("u1", 1)]
ByteMatrix = Annotated[Array, ArrayType("u1", 2)]
OutVector = Annotated[Array, ArrayType("f8", 1, writable=True)]
OutMatrix = Annotated[Array, ArrayType("f8", 2, writable=True)]
OutIntVector = Annotated[Array, ArrayType("i8", 1, writable=True)]
OutIntMatrix = Annotated[Array, ArrayType("i8", 2, writable=True)]
OutByteMatrix = Annotated[Array, ArrayType("u1", 2, writable=True)]


def stack(length: int, dtype: type) -> Array:
    """A small vector, not cleared, that lasts until the function which asks for it returns.

    `length` is a literal or a global.
    """
    return np.empty(length, dtype)


def copy(source: Array, out: Array) -> None:
    """Fill `out` from the start of another vector of its type."""
    out[:] = source[: len(out)]


def bits_of(value: float) -> Any:
    return np.float64(value).view(np.int64)


def from_bits(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


def fused(function: F) -> F:
    """Let a·b + c be rounded once, where the CPU can."""
    vars(function)["fastmath"] = ("contract",)
    return function


def in_any_order(function: F) -> F:
    """As `fused`, and let sums be regrouped for vector instructions, always in the same way.

    A loop that also stores is the exception: if its arrays lie near each other, LLVM falls back
    on another order.
    """
    vars(function)["fastmath"] = ("contract", "reassoc")
    return function
