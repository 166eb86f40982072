"""K-FAC's factors of a layer's smoothness matrix B ⊗ A, and the made-up inputs that give them.

Martens and Grosse, ICML 2015. A is the mean of aaᵀ over a layer's inputs, and B the sum of
ggᵀ over its outputs' gradients, divided by the number of predictions. No client's row is read.
"""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import child, normals, uniforms

SAMPLES = 1024  # made-up tokens, or rows of a table
IMAGES, MOST_PIXELS = 64, 2**19  # large images are fewer
SCALES = 5  # of an image's noise
# A factor keeps only blocks on its diagonal, which bounds its memory and its eigenvectors' cost.
WIDEST_BLOCK, NARROWEST_BLOCK, MOST_ENTRIES = 640, 32, 2**22


def second_moments(samples: Any) -> list[Any]:
    """The diagonal blocks of Σ ssᵀ over the rows s of an array or a tensor.

    Of very long rows, it is one vector: the diagonal.
    """
    length = samples.shape[1]
    width = min(WIDEST_BLOCK, MOST_ENTRIES // length)
    if width < NARROWEST_BLOCK:
        return [(samples * samples).sum(0)]
    count = -(-length // width)
    edges = [length * k // count for k in range(count + 1)]
    return [samples[:, start:stop].T @ samples[:, start:stop] for start, stop in pairwise(edges)]


def made_up_table(key: int, shape: tuple[int, ...]) -> Floats:
    count = min(SAMPLES, max(2, 8 * MOST_PIXELS // prod(shape)))
    return normals(key, count * prod(shape)).reshape(count, *shape)


def made_up_tokens(key: int, shape: tuple[int, ...], vocabulary: int) -> Array:
    count = max(2, SAMPLES // prod(shape))
    return (vocabulary * uniforms(key, count * prod(shape))).astype(np.int64).reshape(count, *shape)


def gumbel_noise(key: int, shape: tuple[int, ...]) -> Array:
    """With this added, the largest of some class scores is a draw from their softmax."""
    chances = uniforms(key, prod(shape)).clip(1e-300).reshape(shape)
    return (-np.log(-np.log(chances))).astype(np.float32)


def made_up_images(key: int, shape: tuple[int, ...]) -> Floats:
    """Noise of variance 1, in which neighbours along every axis are alike, at several scales."""
    count, images = min(IMAGES, max(2, MOST_PIXELS // prod(shape))), np.zeros(())
    for scale in range(SCALES):
        coarse = [-(-length // 2**scale) for length in shape]
        noise = normals(child(key, scale), count * prod(coarse)).reshape(count, *coarse)
        for axis, length in enumerate(shape if scale else (), 1):
            noise = _stretched(noise, axis, length)
        images = images + noise / np.sqrt(np.mean(noise**2))
    return images / np.sqrt(SCALES)


def _stretched(values: Floats, axis: int, length: int) -> Floats:
    """By linear interpolation."""
    places = np.linspace(0, values.shape[axis] - 1, length)
    below, above = (values.take(end(places).astype(int), axis) for end in (np.floor, np.ceil))
    return below + (places % 1).reshape(-1, *[1] * (values.ndim - 1 - axis)) * (above - below)


def made_up_slopes(key: int, outputs: Array, are_scores: bool) -> Array:
    """The loss's gradients in the outputs, a row for each prediction.

    For class scores, their covariance is diag(p) − ppᵀ, as it is under labels drawn from the
    prediction p. Unlike such labels, they reach every class. For other outputs it is I.
    """
    signs = np.where(uniforms(key, outputs.size) < 0.5, -1, 1).astype(outputs.dtype)
    signs = signs.reshape(outputs.shape)
    if not are_scores:
        return signs
    p = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    signs *= np.sqrt(p)
    return signs - p * signs.sum(axis=1, keepdims=True)
