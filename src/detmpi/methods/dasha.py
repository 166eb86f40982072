import numpy as np

from detmpi.methods.base import Method
from detmpi.methods.network import Network


class Dasha(Method):
    """x⁺ = x − Dg; m_i = S_i(h_i⁺ − h_i − a(g_i − h_i)); g_i ← g_i + m_i; g ← g + mean m_i."""

    def start(self, net: Network) -> None:
        self.h_i = net.gradients(self.x)
        m_i = net.whole(self.h_i)
        # g stays the mean of the g_i even if the wire rounds the first message.
        self.g_i = np.zeros_like(self.h_i)
        m_i.add_to(self.g_i)
        self.g = net.average(m_i)

    def round(self, net: Network) -> None:
        self.x = net.step(self.x, self.g)
        h_i = net.gradients(self.x)
        m_i = net.compress(h_i - self.h_i - self.momentum * (self.g_i - self.h_i))
        m_i.add_to(self.g_i)
        self.h_i = h_i
        self.g += net.average(m_i)
