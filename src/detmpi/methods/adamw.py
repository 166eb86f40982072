"""Data-parallel training: the mean gradient, then AdamW. Its rate is its own, so it needs no L."""

from detmpi.core.state import Part
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.optim.adamw import AdamW


class ServerAdamW(
    Method,
    smoothness=False,
    samples=True,
    tosses_coin=False,
    float32=True,
    defaults={"sketch": "none"},
):
    """The server takes AdamW's step along the participants' mean gradient, and sends the move."""

    optimiser = Part(AdamW(), "server")

    def start(self, net: Network) -> None:
        if net.is_server:
            self.optimiser.start(self.x)

    def round(self, net: Network) -> None:
        some = net.sample()
        if not some.share:  # nobody takes part
            return
        g = net.average(net.compress(net.gradients(self.x, some), some))
        g /= some.mean_factor
        move = self.optimiser.move(self.x, g, net.gamma, net.layout) if net.is_server else g
        self.x = net.move(self.x, move)
