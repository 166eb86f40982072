"""The search over compressed links, with absent clients and a safeguard."""

from enum import IntEnum
from math import inf, isfinite

import numpy as np
from numpy.linalg import norm

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, Part, State
from detmpi.methods.links import Coding, LinkState, MoveLink
from detmpi.methods.network import Network
from detmpi.methods.reports import Reports
from detmpi.methods.rules import Case, Guarantee, Rate, rule
from detmpi.methods.search import Search
from detmpi.optim.safeguard import Safeguard

_LONGEST = 1e30  # of a move's entries, so that no wire or link overflows


class Notice(IntEnum):
    """What the server tells the clients with a move."""

    NONE = 0
    PRECISE = 1  # their reports, and the next move, have 16 bits a value
    CHECK = 2  # they report diag L_i too
    RESCALE = 3  # new scales follow, and the search starts again


@rule(Guarantee.SAFEGUARD, covers=("downlink", "participation"))
def _safeguarded(c: Case) -> Rate:
    """Any step will do, since the safeguard takes its own where the planned moves fail."""
    return Rate(1.0)


RULES = {"theorem": _safeguarded}


class CodedSearch(Search, samples=True, needs_unbiased=False):
    """Up: the `Reports` on a point. Down: the move from the anchor, so a step back is one number.

    x becomes that point once all have reported on it. Messages get more bits while moves fail.
    """

    safeguard = Parameter(False)
    takes_batches = False

    coding, link, reports = Part(Coding()), Part(MoveLink()), Part(Reports())
    guard = Part(Safeguard(), "server")
    trial = LinkState("shared")
    note = State("shared", vectors=0)  # that came with it
    has_begun = State("server", vectors=0)  # whether there is a gradient at the anchor

    def first_guess(self, net: Network) -> Floats:
        """On all ranks: a first move that needs no gradient, if `starts_blind`."""
        raise NotImplementedError

    def starts_blind(self, net: Network) -> bool:
        return False

    def next_note(self, net: Network) -> Notice:
        """On the server, when the safeguard has none."""
        return Notice.NONE

    def diagonal(self, net: Network) -> Floats | None:
        """On all ranks: what the coding's scales follow, if not the diagonal of W⁻¹."""
        return None

    def start(self, net: Network) -> None:
        self.origin = self.trial = self.x
        self.note = int(Notice.NONE)
        self.guard.start()
        self._forget(net)
        self.reports.ask(net, "" if self.starts_blind(net) else self._wanted())
        self.reports.hear(net, self.coding, self.trial)

    def _forget(self, net: Network) -> None:
        """All that is in the units of the scales."""
        self.coding.start(net, self.diagonal(net))
        self.link.start(net)
        self.reports.start(net)
        if net.is_server:
            self.has_begun, self.f_a, self.g_a = False, inf, np.zeros(len(self.x))
            self.x_a, self.rejections, self.kept = self.origin, 0, 1.0

    def round(self, net: Network) -> None:
        if self.reports.are_in:
            self.reports.finish(net, self.coding)
            self._down(net, *self._decide(net))
            self.reports.ask(net, self._wanted())
        self.reports.hear(net, self.coding, self.trial)
        if self.reports.are_in:
            self.x = self.trial

    def _wanted(self) -> str:
        by_note = {Notice.PRECISE: " precise", Notice.CHECK: " diagonal"}
        return "gradient" + " error" * self.safeguard + by_note.get(self.note, "")

    def _decide(self, net: Network) -> tuple[Floats, Notice]:
        """The next move from the anchor, and its note. Only the server's count."""
        if not self.reports.wanted:
            if net.is_server:
                self.f_a = self.reports.means["loss"]
            return self.first_guess(net), Notice.NONE
        if net.is_server:
            self._weigh(net)
        move, stay = self.direction(net), np.zeros(len(self.x))
        if not net.is_server:
            return stay, Notice.NONE
        if (note := self.next_note(net)) == Notice.RESCALE:
            self.kept = 0.0
            return stay, note
        if self.guard.is_acting:
            self.kept = 0.0
            return self.guard.safe_move(self.g_a, self.note == Notice.PRECISE), Notice.PRECISE
        if self.steps_back or not self.has_begun or not np.abs(move).max() < _LONGEST:
            return stay, note
        if self.rejections > 2:
            # Pairs from an inexact gradient can make each new direction longer than the last.
            tried, planned = norm(self.link.moves[0]), norm(move * self.coding.scale)
            move = move * (tried / planned if planned > tried else 1)
        return move, note

    def _weigh(self, net: Network) -> None:
        """On the server: accept the point or not, and learn from it."""
        f, error = self.reports.means["loss"], self.reports.means.get("error", 0.0)
        s, y = self.x - self.x_a, self.reports.change(net, self.coding)
        if not self.has_begun:
            if s.any() and not (f <= self.f_a and isfinite(y.dot(y))):  # a poor first guess
                self.rejections, self.kept = 1, 0.0
                return
            self.has_begun = True
            self.begin_search(net, f, y)
        elif s.any():
            if self.safeguard:
                self.guard.compare(s, y, error)
            self.fared(net, self.judge(net, f, self.g_a + y))
        else:
            self.accept(net, f, self.g_a + y)
        if self.safeguard:
            self.guard.see(self.f_a, self.g_a, None if self.rejections else error)

    def fared(self, net: Network, fall: float) -> None:
        """On the server: a move delivered this share of its promised fall, or −∞."""
        self.coding.adapt(fall)

    def _down(self, net: Network, move: Floats, note: Notice) -> None:
        is_server, is_blind = net.is_server, not self.reports.wanted
        move = self.link.send(
            net,
            self.coding,
            move,
            accepted=not (is_server and self.rejections),
            back=self.kept if is_server and self.steps_back else 0.0,
            note=note,
            at=(self.x_a + is_blind * move) if is_server else move,
            precise=self.note == Notice.PRECISE,
        )
        if self.link.accepted:
            self.origin = self.x
            self.reports.accept()
        self.trial, self.note = self.origin + move, self.link.note
        if self.note == Notice.RESCALE:
            self.trial = self.origin
            self._forget(net)
