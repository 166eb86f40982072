"""Set-up on given smoothness matrices, in this process."""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.operators.gram import Gram
from detmpi.core.tensors import Layout
from detmpi.problems.base import Problem

N = 3


class Bounds(Problem):
    """A problem that is nothing but its L_i."""

    evaluate = of = None

    def __init__(self, matrices):
        self.matrices, self.clients = matrices, len(matrices)
        self.layout = Layout.of_shapes((matrices[0].dimension,))

    def smoothness(self, client):
        return self.matrices[client]


def curvature_of(matrices, smoothness):
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport
    from detmpi.curvature.smoothness import curvature_for

    return curvature_for(smoothness, Bounds(matrices), Transport(Group(), "test", len(matrices)))


def grams(seed, d=6, m=5):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(N, m, d)) * np.exp(rng.normal(size=d)) * (rng.random((N, m, d)) < 0.7)
    return [Gram(csr_array(own), 0.25 / m, 0.02) for own in rows]
