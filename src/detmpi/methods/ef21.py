import numpy as np

from detmpi.methods.base import Method
from detmpi.methods.network import Network


class Ef21(Method):
    """x ← x − γg; m_i = C_i(∇f_i(x) − g_i); g_i ← g_i + a·m_i; g ← g + a·mean m_i.

    a is 1, or the 1/(1 + ω) that turns an unbiased compressor into a contraction.
    """

    needs_unbiased = False

    def start(self, net: Network) -> None:
        gradient_i = net.gradients(self.x)
        m_i = net.whole(gradient_i)
        self.g_i = np.zeros_like(gradient_i)
        m_i.add_to(self.g_i)
        self.g = net.average(m_i)

    def round(self, net: Network) -> None:
        self.x = net.step(self.x, self.g)
        m_i = net.compress(net.gradients(self.x) - self.g_i)
        m_i.add_to(self.g_i, self.momentum)
        self.g += self.momentum * net.average(m_i)
