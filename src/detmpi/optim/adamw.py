"""Adam with decoupled weight decay (Loshchilov and Hutter), with the defaults of PyTorch's."""

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.state import Parameter, State
from detmpi.core.tensors import Layout
from detmpi.optim.base import Optimiser


class AdamW(Optimiser):
    """m ← β₁m + (1 − β₁)g; v ← β₂v + (1 − β₂)g²; x ← x − lr·(m̂/(√v̂ + ε) + decay·x).

    m̂ = m/(1 − β₁ᵗ) and v̂ = v/(1 − β₂ᵗ) make up for the start at zero.
    """

    lr = Parameter(1e-3, low=0)
    beta1 = Parameter(0.9, low=0, high=0.999999)
    beta2 = Parameter(0.999, low=0, high=0.999999)
    eps = Parameter(1e-8, low=1e-30)
    weight_decay = Parameter(0.01, low=0)

    m = v = State()
    t = State(vectors=0)  # steps so far; a column, since clients may be absent

    def start(self, x: Array) -> None:
        self.m, self.v = np.zeros((2, *x.shape), x.dtype)
        self.t = np.zeros((*x.shape[:-1], 1))

    def move(self, x: Array, g: Array, gamma: float, layout: Layout) -> Array:
        self.t += 1
        self.m += (1 - self.beta1) * (g - self.m)
        self.v += (1 - self.beta2) * (g * g - self.v)
        m_hat = self.m / (1 - self.beta1**self.t).astype(x.dtype)
        v_hat = self.v / (1 - self.beta2**self.t).astype(x.dtype)
        return -gamma * self.lr * (m_hat / (np.sqrt(v_hat) + self.eps) + self.weight_decay * x)
