"""When a small gradient is no good answer. Stopping, tuning and ranking all ask here."""

import numpy as np

from detmpi.core.arrays import Floats

DEFAULT_TARGET = 1e-6  # by which runs are ranked if none was given
ROUNDING = 1e-12  # of a loss. Below that the gradient still falls, though the loss cannot show it


def has_risen(loss: float, first: float) -> bool:
    """Beyond rounding. A loss that is not a number has."""
    return not loss <= first + ROUNDING * abs(first)


def gradient_left(norms: Floats, first: Floats) -> Floats:
    """What a target is compared with: the largest share of its first value that a norm keeps.

    `norms` is [rounds, kinds of squared gradient norm]. It is NaN where they are.
    """
    with np.errstate(all="ignore"):
        return np.max(np.where(norms == 0, 0, norms / first), axis=1)


def is_clearly_worse(loss: float, least: float, first: float, share: float) -> bool:
    """Whether a loss has more of the fall to the least before it than this target explains.

    Where the loss is flat, sound runs meet a target with a few times its square root to go, so
    the fourth root is allowed. Local minima within 2% of the fall count as equally good.
    """
    explained, rounding = max(share**0.25, 0.02) * (first - least), 1e-6 * abs(least)
    return bool(loss - least > max(explained, rounding))
