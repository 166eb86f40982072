"""Data-parallel training on gradients of low rank."""

from detmpi.compress.powersgd import PowerSgd
from detmpi.core.state import Part
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.optim.adamw import AdamW


class PowerSgdAdamW(
    Method,
    smoothness=False,
    samples=True,
    tosses_coin=False,
    float32=True,
    compressed=False,
    sends_moves=False,
):
    """Every rank learns the same low-rank mean gradient, and takes AdamW's step by itself."""

    aggregator = Part(PowerSgd())
    optimiser = Part(AdamW(), "shared")

    def start(self, net: Network) -> None:
        self.aggregator.start(net, self.x)
        self.optimiser.start(self.x)

    def round(self, net: Network) -> None:
        some = net.sample()
        if not some.share:  # nobody takes part
            return
        g = self.aggregator.mean(net, net.gradients(self.x, some), some)
        g /= some.mean_factor
        self.x += self.optimiser.move(self.x, g, net.gamma, net.layout)
