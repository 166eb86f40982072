"""Methods whose clients take several steps of their own between two messages."""

import numpy as np

from detmpi.comm.message import Message
from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.base import Method
from detmpi.methods.links import caught_up, contraction, sent_down
from detmpi.methods.local_training import descend
from detmpi.methods.network import Network
from detmpi.methods.rules import Case, Guarantee, Rate, rule
from detmpi.methods.sampling import Sample
from detmpi.optim.base import Sgd
from detmpi.optim.schedule import Schedule


@rule(Guarantee.NONE)
def local_step(c: Case) -> Rate:
    """η = 1/max ℓ_i, with which each client descends on its own f_i. Nothing is proven for f."""
    return Rate(1 / c.curvature.unweighted_ells().max())


class LocalSteps(Method, rules={"theorem": local_step}, samples=True, tosses_coin=False):
    """Under weights by rows the steps are on f_i itself, and means are weighted by rows."""

    optimiser = Part(Sgd(), "client")

    def start(self, net: Network) -> None:
        self.optimiser.start(np.broadcast_to(self.x, (net.local_clients, len(self.x))))

    def moved(
        self, net: Network, present: Sample, factors: list[float], correction_i: Floats | None
    ) -> Floats:
        """y_i − x after a step along ∇f_i plus the correction for each of the rate's `factors`.

        The correction and the result are times n·w_i, as the gradients are.
        """
        y_i = self.x[None].repeat(len(present.clients), axis=0)
        descend(net, present, self.optimiser, y_i, factors, correction_i)
        y_i -= self.x
        return y_i * present.factors if net.weighs_clients else y_i


class FedAvg(LocalSteps, defaults={"sketch": "none"}):
    """Each participant takes H steps from x to y_i; x ← x + mean C(y_i − x).

    McMahan et al., arXiv 1602.05629. Where clients differ, it comes to rest away from a minimum.
    """

    local = Parameter(5, low=1, high=10_000)  # H
    lr_schedule = Part(Schedule())

    @property
    def steps_a_round(self) -> int:
        return int(self.local)

    def round(self, net: Network) -> None:
        present = net.sample()
        factors = self.lr_schedule.factors(net.options.steps, net.round, self.local)
        moved_i = self.moved(net, present, factors, None)
        move = net.average(net.compress(moved_i, present))
        self.x = net.move(self.x, move / present.mean_factor)


class Scaffold(FedAvg, needs_unbiased=False):
    """FedAvg along ∇f_i − c_i + c; then c_i ← c_i − c + (x − y_i)/(Hη), and c stays their mean.

    Karimireddy et al., arXiv 1910.06378. c_i learns client i's gradient, so that the correction
    takes out its drift. Two vectors go each way, and --downlink compresses the change of c too.

    The move and the change of c_i follow from each other, so `once` sends only the latter.
    """

    once = Parameter(False)  # whether one vector goes each way
    c = State("shared")
    mean_c_i = State("server")  # c before the way down alters it
    # Times n·w_i, so that their plain mean is Σ w_i c_i. A round makes three more of its size.
    c_i = State("client", vectors=4)

    def start(self, net: Network) -> None:
        super().start(net)
        self.c, self.mean_c_i = np.zeros((2, len(self.x)))
        self.c_i = np.zeros((net.local_clients, len(self.x)))

    def round(self, net: Network) -> None:
        present = net.sample()
        c = present.factors * self.c
        factors = self.lr_schedule.factors(net.options.steps, net.round, self.local)
        moved_i = self.moved(net, present, factors, c - self.c_i[present.clients])
        length = sum(factors) * net.gamma  # Hη
        m_i = net.compress(-moved_i / length - c, present)
        if self.once:
            self._exchange_once(net, present, m_i, length)
            return
        move, m = net.average(net.compress(moved_i, present), m_i)
        shrink = 1 / (1 + self.omega)  # as in DIANA, so that the compressor's error dies out
        m_i.add_to(self.c_i, shrink)
        self.mean_c_i += shrink * present.share * m
        self.x = net.move(self.x, move / present.mean_factor)
        self.c = caught_up(net, self.mean_c_i, self.c)

    def _exchange_once(self, net: Network, present: Sample, m_i: Message, length: float) -> None:
        """x ← x − Hη(c + mean m_i). What the way down leaves out of that mean goes later."""
        shrink = contraction(net.options.sketch, net.omega)
        m_i.add_to(self.c_i, shrink)
        self.mean_c_i += shrink * present.share * net.average(m_i)
        if present.share:
            m = sent_down(net, (self.mean_c_i - self.c) / present.share)
            self.x = self.x - length * (self.c + m / present.mean_factor)
            self.c = self.c + present.share * m
