"""When a small gradient is no good answer. Stopping, tuning and ranking all ask here."""

import numpy as np

from detmpi.arrays import Floats


def gradient_left(norms: Floats, first: Floats) -> Floats:
    """What a target is compared with: the largest share of its first value that a norm keeps.

    `norms` is [rounds, kinds of squared gradient norm]. It is NaN where they are.
    """
    with np.errstate(all="ignore"):
        return np.max(np.where(norms == 0, 0, norms / first), axis=1)


def is_clearly_worse(loss: float, least: float, first: float, share: float) -> bool:
    """Whether a loss is visibly above the least, by more than a target of that share explains.

    Near a minimum the gap falls as the squared gradient norm does, so the share's root is generous.
    """
    fall = first - least
    explained, visible = max(share**0.5, 1e-3) * fall, min(0.01 * abs(least), 0.02 * fall)
    return bool(loss - least > max(explained, visible))
