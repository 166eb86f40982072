"""Methods whose steps come from the curvature of the clients' own rows. No rate is proven here."""

from abc import abstractmethod
from math import inf

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.line_search import LineSearch
from detmpi.methods.links import Coding, DownLink, MoveLink, UpLink
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample
from detmpi.methods.waiting import places
from detmpi.optim.memory import Memory

_LEAST_CAUTION, _MOST_CAUTION = 2.0**-10, 2.0**20
_FAR_TOO_LONG = 16  # a step that must be cut by this factor shows that columns were misjudged
_PATIENCE = 24  # iterations, after which they are checked anyway
_UNSEEN = 8  # f's curvature along a coordinate over a client's, from which it is misjudged
_CODED = {"sketch": "coded:3", "downlink": "coded:3"}


class LocalNewton(LineSearch, needs_unbiased=False):
    """Gradients go up, local solves turn their mean into a move, and the search cuts it.

    The proximal weight is μ/γ, so the step's multiplier tunes it. Under `mu=tune` it is μ, so that
    the search finds the multiplier idle and spends its trials on μ.
    """

    mu = Parameter(1.0, low=0)
    adapt = Parameter(True)  # μ is in units of each client's own, and follows how the steps fare
    warm = Parameter(True)  # the first move goes to the clients' own minimisers
    tolerance = Parameter(0.01, low=1e-12, high=0.5)  # of the local solves
    memory = Part(Memory(), "server")

    coding, moves_down = Part(Coding()), Part(MoveLink())
    gradients_up = Part(UpLink(), prefix="g_")
    steps_up, gradient_down = Part(UpLink(), prefix="p_"), Part(DownLink(), prefix="q_")
    # At x. The count includes the room for coding it and for solves.
    gradient_i = State("client", vectors=lambda self: 1 if self.on_server else 9)
    g, last_move = State("server"), State("server")  # at the last point, and the move from there
    caution = State("shared", vectors=0)  # multiplies μ
    diagonal = State("shared")  # of f's Hessian, roughly, once the clients have been asked

    @property
    def on_server(self) -> bool:
        """Whether client 0 solves alone."""
        return False

    @property
    def waits_a_point(self) -> int:
        """For gradients, for any steps, and for the losses."""
        return 2 if self.on_server else 3

    @abstractmethod
    def local_moves(
        self, net: Network, g: Floats, damping: Floats, sample: Sample | None
    ) -> Floats:
        """Each solver's guess at −∇²f(x)⁻¹g."""

    def start(self, net: Network) -> None:
        is_scaled = (net.options.sketch, net.options.downlink) != ("none", "none")
        self.coding.start(net, net.local.balanced_diagonal(self.x) if is_scaled else None)
        for link in self.moves_down, self.gradients_up, self.steps_up, self.gradient_down:
            link.start(net)
        self.memory.start(len(self.x), 1.0)
        self.caution, self.diagonal = 1.0, None
        self.g, self.last_move = np.zeros((2, len(self.x)))
        super().start(net)

    @property
    def _is_blind(self) -> bool:
        """Whether this iteration does without a gradient."""
        return self.warm and self.iteration == 1

    def begin(self, net: Network) -> None:
        if self._is_blind:
            self._solve(net, self.g)
        else:
            self.wait.ask(net, "gradient")

    def hear(self, net: Network, question: str, sample: Sample | None) -> None:
        if question == "gradient":
            self._hear_gradients(net, sample)
        elif question == "step":
            self._hear_steps(net, sample)
        elif question == "diagonal":
            self._hear_diagonals(net, sample)
        else:
            super().hear(net, question, sample)

    def _hear_gradients(self, net: Network, sample: Sample | None) -> None:
        g = self.gradients_up.send(net, self.coding, self.gradients(net, sample), sample=sample)
        if not self.wait.are_in:
            return
        if net.is_server and self.iteration > 1 + self.warm:
            self.memory.remember(self.last_move, g - self.g, self.g.dot(self.last_move))
        self.g = g
        self._solve(net, self.memory.unexplained(g) if net.is_server else g)

    def _solve(self, net: Network, rest: Floats) -> None:
        """For the `rest` of the gradient, which the pairs do not explain."""
        if self.on_server:
            self._send_move(net, self._moves(net, rest, None))
            return
        if not self._is_blind:
            self.gradient_down.send(net, self.coding, rest, keep=0.0)
        self.steps_up.start(net)  # steps vanish fast, so the last ones predict nothing
        self.wait.ask(net, "step")

    def _hear_steps(self, net: Network, sample: Sample | None) -> None:
        moves = self._moves(net, self.gradient_down.arrived, sample)
        weighted = net.local.factors[places(sample)] * moves
        mean = self.steps_up.send(net, self.coding, weighted, sample=sample, moves=True)
        if self.wait.are_in:
            self._send_move(net, mean)

    def _moves(self, net: Network, rest: Floats, sample: Sample | None) -> Floats:
        damping = self._damping(net, sample)
        if self._is_blind:
            return self.to_minimisers(net, 0.0, damping, sample)
        return self.local_moves(net, rest, damping, sample)

    def to_minimisers(
        self, net: Network, linear: Floats | float, damping: Floats, sample: Sample | None
    ) -> Floats:
        z = net.local.minimisers(
            self.x, linear, damping, server=self.on_server, sample=sample, tolerance=self.tolerance
        )
        return z - self.x

    def _damping(self, net: Network, sample: Sample | None) -> Floats:
        is_searched = "mu" in net.options.tuned.split()
        mu, server = self.mu if is_searched else self.mu / net.gamma, self.on_server
        if not self.adapt:
            return np.array(mu)
        usual = net.local.dampings(self.x, server=server, sample=sample, share=False)
        damping = mu * self.caution * usual
        if self.diagonal is not None:
            own = self._diagonals(net, sample, server)
            damping += np.where(self.diagonal > _UNSEEN * own, self.diagonal, 0.0)
        return damping

    def _diagonals(self, net: Network, sample: Sample | None, server: bool) -> Floats:
        """A linear model's are at 0, since the columns of well-fitted rows would seem to vanish."""
        x = np.zeros(len(self.x)) if net.local.has_hessian else self.x
        return net.local.hessian_diagonals(x, server=server, sample=sample, share=False)

    def _send_move(self, net: Network, planned: Floats) -> None:
        g = None if self._is_blind else self.g
        if g is not None:
            planned = -self.memory.corrected(-planned, g) if net.is_server else g
        planned = planned if np.isfinite(planned).all() else np.zeros(len(self.x))
        at = self.x + planned if g is None else self.x
        self.search(net, self.moves_down.send(net, self.coding, planned, at=at), g)

    def searched(self, net: Network, was_short: bool) -> None:
        share = self.share
        self.last_move = share * self.move
        if self._is_blind:
            return
        self.coding.adapt(0.5 if share > 0.5 else 0.0 if share else -inf)
        change = 4 if share <= 0.5 else 2 if share < 1 else 0.5 if was_short else 1
        self.caution = min(max(self.caution * change, _LEAST_CAUTION), _MOST_CAUTION)
        was_far = share < 1 / _FAR_TOO_LONG
        if was_far and net.is_server:  # the pairs misled, and so short a move would add only noise
            self.memory.start(len(self.x), 1.0)
            self.last_move = np.zeros(len(self.x))
        is_doubted = was_far or self.iteration == _PATIENCE
        if self.adapt and is_doubted and self.diagonal is None:
            self.wait.ask(net, "diagonal")

    def _hear_diagonals(self, net: Network, sample: Sample | None) -> None:
        """A client may lack a column, or have only its small values. All others tell it so."""
        own = net.local.factors[places(sample)] * self._diagonals(net, sample, server=False)
        # `natural` keeps each number within a factor of two, whatever the size of the others.
        self.wait.send(net, sample, diagonal=[net.compress(own, sample, sketch="natural")])
        if not self.wait.are_in:
            return
        mean = self.wait.means["diagonal"]
        self.coding.share_scale(net, mean)
        self.diagonal = net.broadcast(np.array(mean.max())) * self.coding.scale**2
        self.caution = 1.0
        for link in self.moves_down, self.gradients_up:  # what they remember is in the old units
            link.start(net)


class Dane(LocalNewton, defaults=_CODED):
    """x⁺ = argmin f_i(z) + ⟨∇f(x) − ∇f_i(x), z⟩ + (μ/2)‖z − x‖², for client 0 or averaged over all.

    Shamir, Srebro and Zhang, arXiv 1312.7853.
    """

    everyone = Parameter(False)  # solves, as in the original

    @property
    def on_server(self) -> bool:
        return not self.everyone

    def local_moves(
        self, net: Network, g: Floats, damping: Floats, sample: Sample | None
    ) -> Floats:
        own = self.gradient_i[places(sample)] / net.local.factors[places(sample)]
        return self.to_minimisers(net, g - (own[0] if self.on_server else own), damping, sample)


class Giant(LocalNewton, defaults=_CODED):
    """x⁺ = x − the mean of (∇²f_i(x) + μ)⁻¹∇f(x).

    Wang, Roosta-Khorasani, Xu and Mahoney, arXiv 1709.03528.
    """

    def local_moves(
        self, net: Network, g: Floats, damping: Floats, sample: Sample | None
    ) -> Floats:
        return -net.local.newton_steps(self.x, g, damping, sample=sample, tolerance=self.tolerance)
