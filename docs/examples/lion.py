"""An optimiser, in a built-in method: detmpi run --problem mlp --batch 32 --method lion:Server"""

import numpy as np

import detmpi


class Lion(detmpi.Optimiser):
    """Moves by the sign of a blend of momentum and gradient (Chen et al., 2023)."""

    lr = detmpi.Parameter(1e-3, low=0)
    m = detmpi.State()  # whose it is, the method says

    def start(self, x):
        self.m = np.zeros(x.shape, x.dtype)

    def move(self, x, g, gamma, layout):
        signs = np.sign(0.9 * self.m + 0.1 * g)
        self.m += 0.01 * (g - self.m)
        return -gamma * self.lr * signs


class Server(detmpi.method_class("adamw")):
    optimiser = detmpi.Part(Lion(), "server")


class Local(detmpi.method_class("fedavg"), smoothness=False):
    optimiser = detmpi.Part(Lion(), "client")
