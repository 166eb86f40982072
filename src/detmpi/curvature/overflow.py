"""One refusal for all the ways in which set-up's arithmetic can leave the range of float64."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError

NUMERICAL_ERRORS = np.linalg.LinAlgError, ArithmeticError


def finite(numbers: Floats) -> Floats:
    if not np.isfinite(numbers).all():
        raise FloatingPointError("not a finite number")
    return numbers


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """For the server, between questions. Within one, clients answer NaN instead."""
    try:
        with np.errstate(all="ignore"):
            yield
    except NUMERICAL_ERRORS as error:
        raise InputError(
            "its step size cannot be computed in float64: the numbers overflow or lose all their "
            "digits. Look for an extreme --reg, --p or --participation, or rescale the features "
            "with --scale"
        ) from error
