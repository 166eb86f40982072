from detmpi.methods.base import Method
from detmpi.methods.network import Network


class Cgd(Method):
    """x ← x − D · mean S_i ∇f_i(x)."""

    def start(self, net: Network) -> None:
        self.h_i = net.gradients(self.x)

    def round(self, net: Network) -> None:
        self.x = net.step(self.x, net.average(net.compress(self.h_i)))
        self.h_i = net.gradients(self.x)
