"""Methods that learn their matrix step while they train.

`lbfgs` is Nocedal's L-BFGS with backtracking. `det-qn` runs the same search from the Hessian of
the server's own client, on gradients that arrive through EF21 and moves that are rounded in that
Hessian's norm.
"""

from functools import partial
from math import inf, sqrt

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.coded_search import RULES, CodedSearch, Notice
from detmpi.methods.links import Coding, is_whole
from detmpi.methods.network import Network
from detmpi.optim.damping import FIRST_RATIO, DampingFit
from detmpi.optim.lbfgs import ShapedInverseHessian

# Of the server's solves. The error of the size ⟨y, H₀y⟩ is the square of its tolerance.
_GUESS_TOLERANCE, _STEP_TOLERANCE, _SIZE_TOLERANCE = 0.01, 0.1, 0.3

_PATIENCE = 64  # points. A check of W costs the bytes of about two
_FAR_TOO_LONG = 8  # a first move that must be cut by this factor disproves W at once
_MISJUDGED = 256  # the spread of diag W⁻¹ over diag L that is worth a new start
_DAMPED_SHARE = 0.25  # of diag L, which then takes the place of the usual damping


class Lbfgs(CodedSearch, compressed=False, on_request=("sketch", "shape"), rules=RULES):
    """Up: f_i(x) and ∇f_i(x). Down: the move. With W = I, the first move has length 1.

    With a sketch, a wire of 16 bits, absent clients or the safeguard, it sends what `det-qn` does.
    """

    planned = State("server")  # the next move of the plain search, beside `kept`

    def first_theta(self, net: Network, f: float, g_wg: float) -> float:
        return 1 / sqrt(g_wg) if net.shape.is_identity else super().first_theta(net, f, g_wg)

    def gives_up(self, net: Network, slope: float) -> bool:
        """A compressed move that goes downhill is only too long, as the next would be."""
        return slope >= 0 or net.options.downlink == "none" or not self._is_plain(net)

    def _is_plain(self, net: Network) -> bool:
        options = net.options
        return is_whole(options, options.sketch) and not (net.samples or self.safeguard)

    def start(self, net: Network) -> None:
        if not self._is_plain(net):
            super().start(net)
            return
        self.origin = self.x
        f, g = self._evaluate(net)
        if net.is_server:
            self.begin_search(net, f, g)
            self._plan(net)

    def round(self, net: Network) -> None:
        if not self._is_plain(net):
            super().round(net)
            return
        self._plain_down(net)
        f, g = self._evaluate(net)
        if net.is_server:
            self.judge(net, f, g)
            self._plan(net)

    def _plan(self, net: Network) -> None:
        """Straight after the average, where it is timed as the server's work."""
        self.planned = np.zeros(len(self.x)) if self.steps_back else self.direction(net)

    def _plain_down(self, net: Network) -> None:
        """Where the link would alter a step back, that travels as the one number `kept`."""
        move = self.planned if net.is_server else self.x
        if net.options.downlink == "none" and net.options.wire == "float64":
            if net.is_server and self.rejections:
                move = (self.kept - 1) * (self.x - self.x_a) + move
            self.x = net.move(self.x, move)
            return
        header = np.array([self.kept], "<f2")
        move = net.broadcast(move, sketch=net.options.downlink, header=header)
        if (kept := header.item()) == 1:
            self.origin = self.x
        self.x = self.origin + kept * (self.x - self.origin) + move

    def _evaluate(self, net: Network) -> tuple[float, Floats]:
        m_i = net.whole(net.gradients(self.x))
        return net.average(net.whole(net.values(), exact=True), m_i)


class _FullCoding(Coding):
    """Scales and predicted moves, even where nothing is compressed."""

    def start(self, net: Network, diagonal: Floats | None = None) -> None:
        self.extra_bits = self.wanted_bits = 0
        self.share_scale(net, diagonal)

    def is_exact(self, net: Network, sketch: str) -> bool:
        return False


class DetQn(
    CodedSearch,
    defaults={"sketch": "coded:3", "downlink": "coded:3", "shape": "local-scaled"},
    matrix_step=True,
    rules=RULES,
):
    """The coded search, from the damped Hessian of client 0, or else from a mix of W and I.

    Client 0 knows its own columns alone. Once the server doubts them, the clients send diag L_i.
    If W is far from that, the search starts again from the anchor, with rescaled columns.
    """

    safeguard = Parameter(True)
    hessian = Parameter(True)  # takes the place of the default shape, if the problem has one
    warm = Parameter(True)  # the first move then goes to client 0's own minimiser

    h = Part(ShapedInverseHessian(), "server")
    fit = Part(DampingFit(), "server")
    coding = Part(_FullCoding())
    patience = State("server", vectors=0)  # points until it doubts its columns
    columns = State("server")  # diag L, once it has disproved the server's own
    stretch = State("server")  # of W's rows and columns, to that diagonal

    def _has_hessian(self, net: Network) -> bool:
        return bool(self.hessian and net.options.shape == "local-scaled" and net.local.has_hessian)

    def start(self, net: Network) -> None:
        is_local = net.options.shape.startswith("local")
        self.patience = _PATIENCE if is_local and net.options.smoothness != "estimate" else inf
        self.columns, self.stretch = None, 1.0
        super().start(net)

    def diagonal(self, net: Network) -> Floats | None:
        if self._has_hessian(net):
            own = net.local.balanced_diagonal(self.origin)
            return own if self.columns is None else self.columns
        return net.shape.inverse().diagonal() / self.stretch**2 if net.is_server else None

    # The planner

    def starts_blind(self, net: Network) -> bool:
        return self.warm and self._has_hessian(net)

    def first_guess(self, net: Network) -> Floats:
        damping = FIRST_RATIO / 2 / net.gamma * net.local.dampings(self.x, server=True, share=False)
        z = net.local.minimisers(self.x, 0.0, damping, server=True, tolerance=_GUESS_TOLERANCE)
        return z - self.x

    def w_times(self, net: Network, g: Floats) -> Floats:
        return g if self._has_hessian(net) else self.stretch * net.shape.apply(self.stretch * g)

    def direction(self, net: Network) -> Floats:
        if not self._has_hessian(net):
            return super().direction(net)
        # Every rank makes each call, with zeros where it has nothing to ask.
        has_gradient, zeros = net.is_server and self.has_begun, np.zeros(len(self.x))
        x, rest = self.x_a if has_gradient else self.x, zeros
        s, y = self.h.newest() if has_gradient and self.h.learned else (zeros, zeros)
        damping = self._damping(net, x, s, y)
        if plans := has_gradient and not self.steps_back:
            rest = self.h.unexplained(self.g_a)
        solve = partial(net.local.newton_steps, x, damping=damping, server=True)
        size = y.dot(solve(y if plans else zeros, share=False, tolerance=_SIZE_TOLERANCE))
        if 0 < size < inf:
            self.fit.scaled(size)
            rest = rest / size
        guess = solve(rest, tolerance=_STEP_TOLERANCE)
        return -self.h.corrected(guess, self.g_a) if plans else zeros

    def _damping(self, net: Network, x: Floats, s: Floats, y: Floats) -> Floats:
        """Fitted to the newest pair too. The step's multiplier divides it, for --tune."""
        usual = net.local.dampings(x, server=True, share=False)
        if net.is_server and self.columns is not None:
            usual = _DAMPED_SHARE * self.columns
        own = net.local.hessian_diagonals(x, server=True, share=False)
        image = net.local.hessian_products(x, s, server=True, share=False)
        if not y.any():
            return FIRST_RATIO / net.gamma * usual
        self.fit.learn(image, usual * s, y, own + usual)
        return self.fit.ratio / net.gamma * usual

    def fared(self, net: Network, fall: float) -> None:
        super().fared(net, fall)
        if self.rejections > 2:
            self._doubt()

    # The check of its columns

    def begin_search(self, net: Network, f: float, g: Floats) -> None:
        super().begin_search(net, f, g)
        self.fit.start()
        if self._has_hessian(net):
            self.h.drop_w()
        elif self.h.theta[0] < net.gamma / _FAR_TOO_LONG:
            self._doubt()

    def _doubt(self) -> None:
        if self.patience < inf:
            self.patience = 0

    def next_note(self, net: Network) -> Notice:
        if self.note == Notice.CHECK:
            self.patience = inf
            is_far = self._mend_columns(net, self.reports.means["diagonal"])
            return Notice.RESCALE if is_far else Notice.NONE
        self.patience -= 1
        return Notice.CHECK if self.patience < 0 else Notice.NONE

    def _mend_columns(self, net: Network, true: Floats) -> bool:
        """Adopt that diagonal of L, if W⁻¹ is far from it. Tells whether it was."""
        if not (used := true > 0).any():
            return False
        own = net.shape.inverse().diagonal()
        excess = own[used] / true[used]
        if is_far := bool(excess.max() > _MISJUDGED * excess.min()):
            self.columns = np.where(used, true, own)
            self.stretch = np.sqrt(own / self.columns)
        return is_far
