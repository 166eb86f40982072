"""Local training that rounds each layer's move in the norm of its smoothness matrix."""

from collections.abc import Callable

import numpy as np

from detmpi.compress.budgeted import BudgetCodec, step_of_mean
from detmpi.compress.eigenbasis import Eigenbasis
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.core.state import Parameter, Part, State
from detmpi.core.tensors import Layout
from detmpi.methods.local_training import LocalTraining
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample
from detmpi.optim.base import Optimiser
from detmpi.optim.muon import Muon

# Of what a code left out: the shares that a client starts from and sends again, and the server's.
RESUMED, RESENT, KEPT = 0.6, 0.2, 0.5
_CHECKSUM = 4  # bytes
_DISAGREEMENT = (
    "det-local's ranks found different eigenvectors for the same model, so they cannot read each "
    "other's messages. Give all ranks the same kind of processor or GPU, the same libraries and "
    "the same number of threads, and the model only deterministic operations"
)


class Whitened(Optimiser):
    """A mixin for an optimiser, whose gradients first pass through `whiten`."""

    whiten: Callable[[Array], None]  # it has one only within a round

    def step(self, x: Array, g: Array, gamma: float, layout: Layout) -> None:
        self.whiten(g)
        super().step(x, g, gamma, layout)


class WhitenedMuon(Whitened, Muon):
    pass


class DetLocal(LocalTraining, compressed=False, sends_moves=False, defaults={}):
    """Every rank finds K-FAC's factors from x and made-up inputs. They whiten Muon's gradients,
    and moves travel in their eigenbasis. Outside, only flat directions get momentum. No proof.
    """

    bits = Parameter(1 / 3, low=0.001, high=16)  # for each weight, on the way up
    growth = Parameter(0.6, low=0, high=1, needs="steps")  # of the last round over the mean
    down_ratio = Parameter(2.5, low=0.01, high=100)  # the way down has up to so many times those
    outer_momentum = Parameter(0.4, low=0, high=0.999999)
    whitening = Parameter(0.5, low=0, high=1)  # the power of A by which gradients are divided
    inner = Part(WhitenedMuon(lr=0.03, momentum=0.85, adam_ratio=0.85, beta1=0.7), "client")
    takes_wire = False

    r_i = State("client", vectors=2)  # what a client's last code left out
    e = State("server")  # what the server has yet to send
    outer_v = State("shared", vectors=10)  # the momentum; a round adds the basis and its work space

    def start(self, net: Network) -> None:
        super().start(net)
        self.r_i = np.zeros((net.local_clients, len(self.x)), self.x.dtype)
        self.outer_v = np.zeros_like(self.x)
        if net.is_server:
            self.e = np.zeros_like(self.x)

    def starting_points(self, net: Network, present: Sample) -> Floats:
        self._basis = Eigenbasis(net.layout, net.layer_factors(self.x), self.x.dtype)
        self.inner.whiten = self._basis.whitener(self.whitening)
        return self.x - RESUMED * self.r_i[present.clients]

    def budget(self, net: Network) -> float:
        """The bytes of a client's code in this round.

        Under --steps they grow about their mean, since later rounds mend an early error for free.
        """
        rounds = -(-(net.options.steps or 0) // self.steps_a_round)
        along = (2 * net.round - 1 - rounds) / (rounds - 1) if rounds > 1 else 0  # from −1 to 1
        return float((1 + self.growth * along) * self.bits * len(self.x) / 8)

    def exchange(self, net: Network, present: Sample, delta_i: Floats) -> None:
        basis, classes = self._basis, self._basis.classes(self.outer_v)
        del self._basis, self.inner.whiten  # which are no state for a checkpoint
        codec, budget = BudgetCodec(basis.weights, classes), self.budget(net)
        checksum = basis.checksum(classes).to_bytes(_CHECKSUM)
        shares = np.ones(len(delta_i))  # by which the moves come weighted
        if net.weighs_clients:
            shares = (present.factors / present.mean_factor)[:, 0]

        strings = []
        for client, delta, share in zip(present.clients, delta_i, shares.tolist(), strict=True):
            wanted = basis.into(delta + RESENT * share * self.r_i[client])
            code, sent = codec.encode(wanted, budget)
            self.r_i[client] = basis.out_of(wanted - sent) / share
            strings.append(checksum + code)
        strings = net.gather_bytes(strings, present)

        def decoded(string: bytes) -> Floats:
            if not string.startswith(checksum):
                raise PluginError(_DISAGREEMENT)
            return codec.decode(string[_CHECKSUM:])

        answer = None
        if net.is_server:
            wanted = basis.into(self.e) + sum(map(decoded, strings)) / len(strings)
            finest = step_of_mean([string[_CHECKSUM:] for string in strings])
            code, sent = codec.encode(wanted, self.down_ratio * budget, finest)
            self.e, answer = KEPT * basis.out_of(wanted - sent), checksum + code
        move = basis.out_of(decoded(net.broadcast_bytes(answer)))
        self.outer_v = self.outer_momentum * self.outer_v + move
        self.x = self.x - move - self.outer_momentum * basis.flat_part(self.outer_v)
