"""A two-way method with absent clients:

detmpi run --method tracking:Tracking,beta=0.5 --participation 0.5 --downlink natural --clients 16
"""

import detmpi


class Tracking(detmpi.Method, samples=True):
    """Clients report how their gradients differ from g_i; the server steps with momentum."""

    beta = detmpi.Parameter(0.7, low=0, high=1)
    g_i = detmpi.State("client")
    g = velocity = detmpi.State("server")

    def start(self, net):
        self.g_i = net.gradients(self.x)
        self.g = self.velocity = net.average(net.whole(self.g_i))

    def round(self, net):
        self.x = net.step(self.x, self.velocity)  # --downlink compresses this
        some, shrink = net.sample(), 1 / (1 + self.omega)
        m_i = net.compress(net.gradients(self.x, some) - self.g_i[some.clients], some)
        m_i.add_to(self.g_i, shrink)
        self.g = self.g + shrink * some.share * net.average(m_i)
        self.velocity = self.beta * self.velocity + (1 - self.beta) * self.g
