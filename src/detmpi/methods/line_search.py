"""A line search on the clients' losses alone, which waits for absent clients."""

from abc import abstractmethod
from math import log2

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample
from detmpi.methods.waiting import Wait, evaluations, places
from detmpi.optim.acceptance import TriedMove

# The server's answer to the losses at a trial point. A larger byte shortens the step.
_FAIR, _SHORT, _FAILED = range(3)
_NOTCHES = 4  # of those bytes, that halve the step
_MOST_TRIALS = 30
_POOR_FALL, _RICH_FALL = 0.35, 0.7  # of what the slope promised. Newton's step delivers half
_RUNGS, _LADDER_ARMIJO = 10, 0.01


class LineSearch(
    Method, smoothness=False, samples=True, tosses_coin=False, tries_points=True, keeps_anchor=True
):
    """An iteration is a chain of questions to all clients: the last answer to one prompts the next.

    If all take part, it is one round. Otherwise each question takes rounds of its own, so all that
    one leaves to the next is state.
    """

    ladder = Parameter(False)  # the search tries ten steps at once
    takes_batches = False

    wait = Part(Wait())
    iteration = State("shared", vectors=0)
    f, gradient_i = State("server", vectors=0), State("client")  # at x
    # The point on trial is x + share·move.
    move, share, trials = State("shared"), State("shared", vectors=0), State("shared", vectors=0)
    slope = State("server", vectors=0)  # along the move, or None if that is not known
    tried_i = State("client", vectors=0)  # the gradients there, which go up only if it is accepted

    @abstractmethod
    def begin(self, net: Network) -> None:
        """An iteration's first step: ask a question, or `search`."""

    @abstractmethod
    def searched(self, net: Network, was_short: bool) -> None:
        """x has gone `share` of the move. The iteration ends, unless this asks a question."""

    def start(self, net: Network) -> None:
        self.iteration, self.share, self.tried_i = 0, 0.0, None
        self.wait.ask(net, "first loss")
        self._listen(net)

    def round(self, net: Network) -> None:
        if net.options.participation == 1:
            self.iteration = net.round
            self.begin(net)
        elif self.wait.are_in:
            self.iteration += 1
            self.begin(net)
        self._listen(net)

    def _listen(self, net: Network) -> None:
        for sample in self.wait.turns(net):
            self.hear(net, self.wait.wanted, sample)

    def hear(self, net: Network, question: str, sample: Sample | None) -> None:
        """These clients answer. A subclass takes its own questions, and passes on the others."""
        hear = {"first loss": self._first_loss, "loss": self._cut, "ladder": self._ladder}
        hear[question](net, sample)

    def search(self, net: Network, move: Floats, g: Floats | None) -> None:
        """Go as far along the move as Armijo's rule allows.

        Without the gradient g, any loss that is no higher will do.
        """
        self.move, self.slope = move, None if g is None else g.dot(move)
        self.share, self.trials = 1.0, 0
        self.wait.ask(net, "ladder" if self.ladder else "loss")

    def gradients(self, net: Network, sample: Sample | None) -> Floats:
        """These clients' ∇f_i(x). Ask each once in an iteration."""
        if sample is not None and self.ladder and self.share:  # they were away when x moved
            self.gradient_i[sample.clients] = evaluations(net, self.x, sample)[1]
        return self.gradient_i[places(sample)]

    def _try(self, net: Network, x: Floats, sample: Sample | None) -> None:
        values, rows = evaluations(net, x, sample)
        if sample is None:
            self.tried_i = rows
        else:
            if self.tried_i is None:
                self.tried_i = np.zeros((net.local_clients, len(x)))
            self.tried_i[sample.clients] = rows
        self.wait.send(net, sample, loss=[net.whole(values, sample, exact=True)])

    def _first_loss(self, net: Network, sample: Sample | None) -> None:
        self._try(net, self.x, sample)
        if self.wait.are_in:
            self.f, self.gradient_i, self.tried_i = self.wait.means["loss"], self.tried_i, None

    def _cut(self, net: Network, sample: Sample | None) -> None:
        """One loss at a time, each at the bottom of a parabola through the last."""
        self._try(net, point := self.x + self.share * self.move, sample)
        if not self.wait.are_in:
            return
        f, is_blind = self.wait.means["loss"], self.slope is None
        tried = TriedMove(self.f, f, self.share * (self.slope or 0.0))
        verdict = _told(net, _verdict(tried, is_blind, self.share == 1) if net.is_server else 0)
        self.trials += 1
        if verdict > _FAILED and self.trials < _MOST_TRIALS:
            self.share *= 2 ** ((_FAILED - verdict) / _NOTCHES)
            self.wait.ask(net, "loss")
            return
        if verdict < _FAILED:
            self.x, self.f, self.gradient_i = point, f, self.tried_i
        else:
            self.share = 0.0
        self.tried_i = None
        self.searched(net, was_short=verdict == _SHORT)

    def _ladder(self, net: Network, sample: Sample | None) -> None:
        """The losses at the shares 4⁰ to 4⁻⁹ in one message, as GIANT's authors search."""
        shares = 0.25 ** np.arange(_RUNGS)
        losses_i = [evaluations(net, self.x + share * self.move, sample)[0] for share in shares]
        self.wait.send(net, sample, losses=[net.whole(np.transpose(losses_i), sample, exact=True)])
        if not self.wait.are_in:
            return
        losses = self.wait.means["losses"]
        passes = losses <= self.f + _LADDER_ARMIJO * shares * min(self.slope or 0.0, 0.0)
        rung = _told(net, int(passes.argmax()) if passes.any() else _RUNGS)
        self.share = 0.0 if rung == _RUNGS else shares[rung]
        if self.share:
            self.x, self.f = self.x + self.share * self.move, losses[rung]
            if sample is None:
                self.gradient_i = net.gradients(self.x)
        self.searched(net, was_short=False)


def _told(net: Network, byte: int) -> int:
    return int(net.broadcast(np.array(byte, np.uint8)))


def _verdict(move: TriedMove, is_blind: bool, is_whole: bool) -> int:
    if move.is_acceptable():
        fall = move.delivered()
        if not (is_whole and fall < _POOR_FALL):
            return _SHORT if fall > _RICH_FALL else _FAIR
        share = 0.5 / (1 - fall)  # one more loss is far cheaper than one more round
    elif is_blind:
        share = 0.25
    elif move.slope < 0:
        share = move.share_to_keep()
    else:
        return _FAILED
    return _FAILED + round(-_NOTCHES * log2(share))
