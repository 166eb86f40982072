"""The losses of linear models, each as a link from a row's products ⟨a, x⟩ to its loss.

A link takes the products, [rows, outputs], and the labels, [rows]. It gives the slopes, which are
the derivatives of each row's loss by its products, and the losses.
"""

from collections.abc import Callable

import numpy as np

from detmpi.core.arrays import Floats

Link = Callable[[Floats, Floats], tuple[Floats, Floats]]


def logistic(products: Floats, labels: Floats) -> tuple[Floats, Floats]:
    margins = labels * products[:, 0]
    tails = np.exp(-np.abs(margins))
    slopes = -labels * np.where(margins > 0, tails, 1) / (1 + tails)
    return slopes[:, None], np.maximum(-margins, 0) + np.log1p(tails)


def square(products: Floats, labels: Floats) -> tuple[Floats, Floats]:
    residuals = products[:, 0] - labels
    return residuals[:, None], residuals**2 / 2


def softmax(products: Floats, labels: Floats) -> tuple[Floats, Floats]:
    scores = np.array(products.T, order="C")  # NumPy reduces short rows slowly
    right = labels.astype(np.intp), np.arange(len(labels))
    scores -= scores.max(axis=0)
    shortfalls = -scores[right]
    shares = np.exp(scores, out=scores)
    totals = shares.sum(axis=0)
    shares /= totals
    shares[right] -= 1
    return shares.T, np.log(totals) + shortfalls
