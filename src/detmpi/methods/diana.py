import numpy as np

from detmpi.methods.base import Method
from detmpi.methods.network import Network


class Diana(Method):
    """m_i = C_i(∇f_i(x) − h_i); x ← x − γ(h + mean m_i); h_i ← h_i + a·m_i; h ← h + a·mean m_i."""

    def start(self, net: Network) -> None:
        self.gradient_i = net.gradients(self.x)
        m_i = net.whole(self.gradient_i)
        self.h_i = np.zeros_like(self.gradient_i)
        m_i.add_to(self.h_i)
        self.h = net.average(m_i)

    def round(self, net: Network) -> None:
        m_i = net.compress(self.gradient_i - self.h_i)
        m_i.add_to(self.h_i, self.momentum)
        m = net.average(m_i)
        self.x = net.step(self.x, self.h + m)
        self.h += self.momentum * m
        self.gradient_i = net.gradients(self.x)
