"""Methods whose steps come from the curvature of the clients' own rows. No rate is proven here."""

from abc import abstractmethod
from math import inf, log2

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.base import Method
from detmpi.methods.links import Coding, DownLink, MoveLink, UpLink
from detmpi.methods.network import Network
from detmpi.optim.acceptance import TriedMove
from detmpi.optim.memory import Memory

# The server's answer to the losses at a trial point. A larger byte shortens the step.
_FAIR, _SHORT, _FAILED = range(3)
_NOTCHES = 4  # of those bytes, that halve the step
_MOST_TRIALS = 30
_POOR_FALL, _RICH_FALL = 0.35, 0.7  # of what the slope promised. Newton's step delivers half
_LEAST_CAUTION, _MOST_CAUTION = 2.0**-10, 2.0**20
_RUNGS, _LADDER_ARMIJO = 10, 0.01
_FAR_TOO_LONG = 16  # a step that must be cut by this factor shows that columns were misjudged
_PATIENCE = 24  # rounds, after which they are checked anyway
_UNSEEN = 8  # f's curvature along a coordinate over a client's, from which it is misjudged
_CODED = {"sketch": "coded:3", "downlink": "coded:3"}
_Found = tuple[float, int, float, Floats]  # a share of the move, its verdict, f and the ∇f_i there


class LocalNewton(
    Method,
    smoothness=False,
    needs_unbiased=False,
    tosses_coin=False,
    tries_points=True,
    keeps_anchor=True,
):
    """A round: gradients go up, local solves turn their mean into a move, and a search cuts it.

    The proximal weight is μ/γ, so the step's multiplier tunes it. Under `mu=tune` it is μ, so that
    the search finds the multiplier idle and spends its trials on μ.
    """

    mu = Parameter(1.0, low=0)
    adapt = Parameter(True)  # μ is in units of each client's own, and follows how the steps fare
    warm = Parameter(True)  # the first round goes to the clients' own minimisers
    ladder = Parameter(False)  # the search tries ten steps at once
    tolerance = Parameter(0.01, low=1e-12, high=0.5)  # of the local solves
    memory = Part(Memory(), "server")

    coding, moves_down = Part(Coding()), Part(MoveLink())
    gradients_up = Part(UpLink(), prefix="g_")
    steps_up, gradient_down = Part(UpLink(), prefix="p_"), Part(DownLink(), prefix="q_")
    # At x. The count includes the room for coding it and for solves.
    gradient_i = State("client", vectors=lambda self: 1 if self.on_server else 9)
    f = State("server", vectors=0)
    g, last_move = State("server"), State("server")  # at the last point, and the move from there
    caution = State("shared", vectors=0)  # multiplies μ
    diagonal = State("shared")  # of f's Hessian, roughly, once the clients have been asked

    @property
    def on_server(self) -> bool:
        """Whether client 0 solves alone."""
        return False

    @abstractmethod
    def local_moves(self, net: Network, g: Floats, damping: Floats) -> Floats:
        """Each solver's guess at −∇²f(x)⁻¹g."""

    def start(self, net: Network) -> None:
        is_scaled = (net.options.sketch, net.options.downlink) != ("none", "none")
        self.coding.start(net, net.local.balanced_diagonal(self.x) if is_scaled else None)
        for link in self.moves_down, self.gradients_up, self.steps_up, self.gradient_down:
            link.start(net)
        self.memory.start(len(self.x), 1.0)
        self.caution, self.diagonal = 1.0, None
        self.g, self.last_move = np.zeros((2, len(self.x)))
        self.f, self.gradient_i = self._evaluate(net, self.x)

    def round(self, net: Network) -> None:
        damping = self._damping(net)
        if self.warm and net.round == 1:
            z = net.local.minimisers(
                self.x, 0.0, damping, server=self.on_server, tolerance=self.tolerance
            )
            self._search(net, self._mean(net, z - self.x), None)
            return
        g = self.gradients_up.send(net, self.coding, self.gradient_i)
        if net.is_server and net.round > 1 + self.warm:
            self.memory.remember(self.last_move, g - self.g, self.g.dot(self.last_move))
        self.g, rest = g, self.memory.unexplained(g) if net.is_server else g
        if not self.on_server:
            rest = self.gradient_down.send(net, self.coding, rest, keep=0.0)
        move = self._mean(net, self.local_moves(net, rest, damping))
        share = self._search(net, -self.memory.corrected(-move, g) if net.is_server else g, g)
        is_doubted = share < 1 / _FAR_TOO_LONG or net.round == _PATIENCE
        if self.adapt and is_doubted and self.diagonal is None:
            self._share_diagonal(net)

    def _damping(self, net: Network) -> Floats:
        is_searched = "mu" in net.options.tuned.split()
        mu, server = self.mu if is_searched else self.mu / net.gamma, self.on_server
        if not self.adapt:
            return np.array(mu)
        damping = mu * self.caution * net.local.dampings(self.x, server=server, share=False)
        if self.diagonal is not None:
            own = net.local.hessian_diagonals(self.x, server=server, share=False)
            damping += np.where(self.diagonal > _UNSEEN * own, self.diagonal, 0.0)
        return damping

    def _mean(self, net: Network, moves: Floats) -> Floats:
        if self.on_server:
            return moves
        return self.steps_up.send(net, self.coding, net.local.factors * moves, moves=True, keep=0.0)

    def _evaluate(self, net: Network, x: Floats) -> tuple[float, Floats]:
        """The loss goes up at once. The gradients wait until the point is accepted."""
        gradient_i = net.gradients(x)
        return net.average(net.whole(net.values(), exact=True)), gradient_i

    def _search(self, net: Network, planned: Floats, g: Floats | None) -> float:
        """Go as far along the move as Armijo's rule allows. Gives that share of it.

        Without the gradient g, any loss that is no higher will do.
        """
        is_finite = np.isfinite(planned).all()
        planned = planned if is_finite else np.zeros(len(self.x))
        at = self.x + planned if g is None else self.x
        move = self.moves_down.send(net, self.coding, planned, at=at)
        slope = None if g is None else g.dot(move)
        share, verdict, f, gradient_i = (self._ladder if self.ladder else self._cut)(
            net, move, slope
        )
        if verdict < _FAILED:
            self.x, self.f, self.gradient_i = self.x + share * move, f, gradient_i
        else:
            share = 0.0
        self.last_move = share * move
        if g is not None:
            self.coding.adapt(0.5 if share > 0.5 else 0.0 if share else -inf)
            change = 4 if share <= 0.5 else 2 if share < 1 else 0.5 if verdict == _SHORT else 1
            self.caution = min(max(self.caution * change, _LEAST_CAUTION), _MOST_CAUTION)
        return share

    def _cut(self, net: Network, move: Floats, slope: float | None) -> _Found:
        """One loss at a time, each at the bottom of a parabola through the last."""
        share = 1.0
        for _ in range(_MOST_TRIALS):
            f, gradient_i = self._evaluate(net, self.x + share * move)
            tried = TriedMove(self.f, f, share * (slope or 0.0))
            verdict = _told(net, _verdict(tried, slope is None, share == 1) if net.is_server else 0)
            if verdict <= _FAILED:
                break
            share *= 2 ** ((_FAILED - verdict) / _NOTCHES)
        return share, verdict, f, gradient_i

    def _ladder(self, net: Network, move: Floats, slope: float | None) -> _Found:
        """The losses at the shares 4⁰ to 4⁻⁹ in one message, as GIANT's authors search."""
        shares, losses_i = 0.25 ** np.arange(_RUNGS), []
        for share in shares:
            net.gradients(self.x + share * move)
            losses_i.append(net.values())
        losses = net.average(net.whole(np.transpose(losses_i), exact=True))
        passes = losses <= self.f + _LADDER_ARMIJO * shares * min(slope or 0.0, 0.0)
        rung = _told(net, int(passes.argmax()) if passes.any() else _RUNGS)
        if rung == _RUNGS:
            return 0.0, _FAILED, self.f, self.gradient_i
        return shares[rung], _FAIR, losses[rung], net.gradients(self.x + shares[rung] * move)

    def _share_diagonal(self, net: Network) -> None:
        """A client may lack a column, or have only its small values. All others tell it so."""
        own = net.local.factors * net.local.hessian_diagonals(self.x)
        # `natural` keeps each number within a factor of two, whatever the size of the others.
        mean = net.average(net.compress(own, sketch="natural"))
        self.coding.share_scale(net, mean)
        self.diagonal = net.broadcast(np.array(mean.max())) * self.coding.scale**2
        self.caution = 1.0
        for link in self.moves_down, self.gradients_up:  # what they remember is in the old units
            link.start(net)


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


class Dane(LocalNewton, defaults=_CODED):
    """x⁺ = argmin f_i(z) + ⟨∇f(x) − ∇f_i(x), z⟩ + (μ/2)‖z − x‖², for client 0 or averaged over all.

    Shamir, Srebro and Zhang, arXiv 1312.7853.
    """

    everyone = Parameter(False)  # solves, as in the original

    @property
    def on_server(self) -> bool:
        return not self.everyone

    def local_moves(self, net: Network, g: Floats, damping: Floats) -> Floats:
        own = self.gradient_i / net.local.factors
        linear = g - (own[0] if self.on_server else own)
        z = net.local.minimisers(
            self.x, linear, damping, server=self.on_server, tolerance=self.tolerance
        )
        return z - self.x


class Giant(LocalNewton, defaults=_CODED):
    """x⁺ = x − the mean of (∇²f_i(x) + μ)⁻¹∇f(x).

    Wang, Roosta-Khorasani, Xu and Mahoney, arXiv 1709.03528.
    """

    def local_moves(self, net: Network, g: Floats, damping: Floats) -> Floats:
        return -net.local.newton_steps(self.x, g, damping, tolerance=self.tolerance)
