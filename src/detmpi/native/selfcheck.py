"""Check the compiled arithmetic on a few rows, since a compiler's flags can spoil it."""

from typing import Any

import numpy as np

_MARGINS = 0.0, 1e-9, 0.3, -0.5, 1.7, -4.2, 11.0, -37.0, 250.0


def is_sound(kernels: Any) -> bool:
    """One client has a row for each margin, with a feature of its own, so each slope shows."""
    x, size = np.array(_MARGINS), len(_MARGINS)
    ones, numbers, rows = np.ones(size), np.arange(size + 1), np.eye(size)
    block = 0, 1, 0, size, True, rows, None
    layout = 1, size, np.array([0, size]), numbers, numbers.astype(np.int32), None, ones, (block,)
    kernel, no_penalty = kernels.Gradient(layout, 0, 1), (0.0, False)
    whole, sampled = np.empty((2, size))
    loss = kernel.gradients(no_penalty, x, whole, np.empty(1))
    kernel.sample(no_penalty, x, numbers[:1], None, sampled)
    slopes = -1 / (1 + np.exp(x)) / size
    ratios = *(whole / slopes), *(sampled / slopes), loss / np.logaddexp(0, -x).mean()
    # Divergence is found by its NaN.
    diverged = kernel.gradients(no_penalty, x * np.nan, whole, np.empty(1))
    return all(abs(ratio - 1) < 1e-14 for ratio in ratios) and all(np.isnan([diverged, *whole]))
