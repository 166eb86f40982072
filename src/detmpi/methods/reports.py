"""What the clients tell the server about the point that a search is trying."""

import numpy as np

from detmpi.comm.message import Message
from detmpi.core.arrays import Floats
from detmpi.methods.links import Coding, LinkState
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample
from detmpi.methods.waiting import Wait, evaluations


class Reports(Wait):
    """Each client reports once on a point, in the first round in which it is there.

    It sends its loss, and m_i = C(∇f_i − g_i). If the point is accepted, g_i ← g_i + m_i. When all
    take part, m_i waits for the next round, since a run that ends here has no use for it.

    What is `wanted` beside the loss: "gradient", and with it "precise", "error" and "diagonal". The
    `means` go by those names and "loss". The gradient's is that of the m_i.
    """

    g_i = g_i_at_x = LinkState("client")  # over the coding's scale
    gradient_i = LinkState("client")  # until it is sent

    def start(self, net: Network) -> None:
        self.g_i, self.g_i_at_x = np.zeros((2, net.local_clients, net.layout.size))

    def accept(self) -> None:
        self.g_i, self.g_i_at_x = self.g_i_at_x, self.g_i

    def hear(self, net: Network, coding: Coding, x: Floats) -> None:
        """A round's reports."""
        for sample in self.turns(net):
            values, rows = evaluations(net, x, sample)
            losses = [net.whole(values, sample, exact=True)]
            if sample is None:
                self.gradient_i = rows
                self.send(net, None, loss=losses)
            else:
                self.send(net, sample, loss=losses, **self._beside(net, coding, rows, sample))

    def finish(self, net: Network, coding: Coding) -> None:
        """Once they are in, in the next round."""
        if net.options.participation == 1 and self.wanted:
            with net.same_trip():
                self.send(net, None, **self._beside(net, coding, self.gradient_i, None))

    def _beside(
        self, net: Network, coding: Coding, rows: Floats, sample: Sample | None
    ) -> dict[str, list[Message]]:
        if not self.wanted:
            return {}
        senders = np.arange(net.local_clients) if sample is None else sample.clients
        rows, known = rows / coding.scale, self.g_i[senders]
        sent = {"gradient": coding.catching_up(net, rows, known, sample, "precise" in self.wanted)}
        self.g_i_at_x[senders] = known
        if "error" in self.wanted:
            errors = np.linalg.norm((rows - known) * coding.scale, axis=1)
            sent["error"] = [net.compress(errors, sample, sketch="upper-bound")]
        if "diagonal" in self.wanted:
            # `natural` keeps each number within a factor of two, whatever the size of the others.
            own = net.smoothness_diagonals(senders)
            sent["diagonal"] = [net.compress(own, sample, sketch="natural")]
        return sent

    def change(self, net: Network, coding: Coding) -> Floats:
        """On the server: the mean gradient, less that of the last accepted point."""
        share = coding.share(net, "precise" in self.wanted)
        return share * coding.scale * self.means["gradient"]
