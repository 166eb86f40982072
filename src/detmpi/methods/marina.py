from detmpi.methods.base import Method
from detmpi.methods.network import Network


class Marina(Method):
    """x⁺ = x − Dg. With probability p, g ← ∇f(x⁺); else g ← g + mean S_i(∇f_i(x⁺) − ∇f_i(x))."""

    def start(self, net: Network) -> None:
        self.h_i = net.gradients(self.x)
        self.g = net.average(net.whole(self.h_i))

    def round(self, net: Network) -> None:
        self.x = net.step(self.x, self.g)
        h_i = net.gradients(self.x)
        if net.coin(self.p):
            self.g = net.average(net.whole(h_i))
        else:
            self.g += net.average(net.compress(h_i - self.h_i))
        self.h_i = h_i
