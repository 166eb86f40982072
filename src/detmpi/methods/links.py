"""Parts that carry a vector up or down as the compressed difference from what went before.

As a method converges the differences shrink, and so do their errors. Without a compressor, on a
wire of 32 bits or more, each part sends the vector itself and nothing else.
"""

from math import inf, isnan
from struct import Struct
from typing import Any

import numpy as np

from detmpi.comm.message import Message
from detmpi.compress import fixed_rate, packing
from detmpi.core.arrays import Floats
from detmpi.core.spec import RunValues
from detmpi.core.state import Parameter, State, Stateful
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample

_TINY = np.finfo(float).tiny
_POOR_FALL = 0.25  # of what the slope promised
_EASING = 1 / 8  # of the extra bits, or of one, that a good move gives back
_MOST_BITS, _MOST_EXTRA_BITS = 16, 12
_SHORT = 32  # values, below which headers outweigh them, so that a round should do more
_PRECISE = f"dither:{_MOST_BITS}"
_HEADER = Struct("<2eB")  # two weights in float16, and a byte of flags and extra bits
_LARGEST_WEIGHT = 6e4
_EXTRA_BITS, _ACCEPTED, _NOTE_SHIFT = 0x0F, 0x10, 5  # the parts of that byte


class LinkState(State):
    """A method that compresses only on request holds none of this until then."""


class Coding(Stateful):
    """What a method's links share: a scale for each coordinate, and the extra bits of a value.

    A quantiser spreads its noise evenly, which would swamp flat coordinates. So gradients are
    divided by `scale` before they are compressed, and moves multiplied.
    """

    scale = LinkState("shared")
    extra_bits = State("shared", vectors=0)
    wanted_bits = State("server", vectors=0)  # the next `extra_bits`, with a fraction

    def start(self, net: Network, diagonal: Floats | None = None) -> None:
        """The scales follow the server's `diagonal` of the Hessian, or else that of W⁻¹."""
        self.scale, self.extra_bits, self.wanted_bits = 1.0, 0, 0
        if (net.options.sketch, net.options.downlink) != ("none", "none"):
            if diagonal is None and net.is_server:
                diagonal = net.shape.inverse().diagonal()
            self.share_scale(net, diagonal)

    def share_scale(self, net: Network, diagonal: Any) -> None:
        """√diagonal over its largest, in powers of two, which travel in as few bits as fit."""
        halvings = np.zeros((1, dimension := net.layout.size), np.uint8)
        if net.is_server and (used := diagonal > 0).any():
            powers = np.log2(np.where(used, diagonal, np.median(diagonal[used]))) / 2
            halvings[:] = np.rint(powers.max() - powers).clip(0, 255)
        if bits := int(net.broadcast(np.array(int(halvings.max()).bit_length(), np.uint8))):
            halvings = packing.unpack(net.broadcast(packing.pack(halvings, bits)), bits, dimension)
        self.scale = np.ldexp(1.0, -halvings[0].astype(int))

    def adapt(self, fall: float) -> None:
        """On the server: a move delivered this share of its promised fall, or −∞ if it failed.

        The clients learn the new bits with the next move.
        """
        if not isnan(fall):
            easing = _EASING * max(self.wanted_bits, 1)
            change = 2 if fall == -inf else 1 if fall < _POOR_FALL else -easing
            self.wanted_bits = min(max(self.wanted_bits + change, 0), _MOST_EXTRA_BITS)

    def is_exact(self, net: Network, sketch: str) -> bool:
        return is_whole(net.options, sketch)

    def catching_up(
        self,
        net: Network,
        rows: Floats,
        known: Floats,
        sample: Sample | None,
        precise: bool = False,
    ) -> list[Message]:
        """Messages that bring what is `known` of the senders' rows nearer to them, in place.

        The server adds `share` of their means.
        """
        sketch, share = self._sketch(net, precise), self.share(net, precise)
        # Where there are no more bits to give, further messages carry what the first left out.
        count = 1 if sketch.startswith("dither:") or net.omega < 0.5 else 1 + self.extra_bits
        messages = []
        for _ in range(count):
            messages.append(net.compress(rows - known, sample, sketch=sketch))
            messages[-1].add_to(known, share)
        return messages

    def share(self, net: Network, precise: bool = False) -> float:
        return contraction(self._sketch(net, precise), net.omega)

    def _sketch(self, net: Network, precise: bool) -> str:
        # Averaging over four times the clients is worth one bit.
        few = (net.clients < 8) + (net.clients < 2)
        sketch = net.options.sketch
        return _finest(net, sketch) if precise else _finer(net, sketch, self.extra_bits + few)


class UpLink(Stateful):
    """Carries a vector of each client to the server, as in EF21. It suits gradients."""

    known_i, known = LinkState("client"), LinkState("server")  # scaled; and their mean, unscaled

    def start(self, net: Network) -> None:
        self.known_i = self.known = None

    def send(
        self,
        net: Network,
        coding: Coding,
        rows: Floats,
        *along: Message,
        sample: Sample | None = None,
        moves: bool = False,
        keep: float = 1.0,
    ) -> Any:
        """The server's estimate of the mean row; with messages `along`, a tuple with theirs after.

        Say if the rows are `moves` of x, which are scaled the other way. The difference is from
        `keep` times the last message: 0 suits rows that vanish fast. Absent clients' last rows
        stay in the mean.
        """
        if coding.is_exact(net, net.options.sketch) and net.options.participation == 1:
            return net.average(net.whole(rows, sample), *along)
        if self.known_i is None:
            self.known_i = np.zeros((net.local_clients, net.layout.size))
            self.known = np.zeros(net.layout.size)
        unit = 1 / coding.scale if moves else coding.scale
        if keep != 1:
            self.known_i, self.known = keep * self.known_i, keep * self.known
        senders = slice(None) if sample is None else sample.clients
        known_i = self.known_i[senders]
        messages = *along, *coding.catching_up(net, rows / unit, known_i, sample)
        means = net.average(*messages) if len(messages) > 1 else [net.average(*messages)]
        others, change = means[: len(along)], coding.share(net) * sum(means[len(along) :])
        self.known_i[senders] = known_i
        self.known = self.known + (1.0 if sample is None else sample.share) * unit * change
        return (self.known.copy(), *others) if along else self.known.copy()


class DownLink(Stateful):
    """Carries a vector of the server's to every rank. What a message leaves out goes later."""

    arrived = LinkState("shared")

    def start(self, net: Network) -> None:
        self.arrived = np.zeros(net.layout.size)

    def send(
        self,
        net: Network,
        coding: Coding,
        vector: Floats,
        *,
        moves: bool = False,
        keep: float = 1.0,
    ) -> Floats:
        """What every rank now has of it. `moves` and `keep` are as for an `UpLink`."""
        unit = 1 / coding.scale if moves else coding.scale
        vector = vector if net.is_server else self.arrived
        self.arrived = caught_up(net, vector, keep * self.arrived, unit, coding.extra_bits)
        return self.arrived.copy()


class MoveLink(Stateful):
    """Carries moves of x to every rank: weights c for the last two moves M, and C↓(move − cM).

    Everyone moves by what arrived, so the server knows the move exactly. The link also tells the
    clients the extra bits, whether the last move was `accepted`, and a `note` from 0 to 7.
    """

    in_norm = Parameter(True)  # `coded` rounds in the norm of client 0's Hessian
    moves = LinkState("shared", vectors=2)  # scaled
    # They hold until the next message, and slots keep them out of checkpoints.
    __slots__ = ("accepted", "note")

    def start(self, net: Network) -> None:
        self.moves = np.zeros((2, net.layout.size))

    def send(
        self,
        net: Network,
        coding: Coding,
        move: Floats,
        *,
        accepted: bool | None = None,
        back: float = 0.0,
        note: int = 0,
        at: Floats | None = None,
        precise: bool = False,
    ) -> Floats:
        """The move as it arrives. All ranks pass the same keywords, and the server's values count.

        A method that tries points passes `accepted`, and adds the move to the last accepted point.
        `back` adds that share of the last move, which the compressor leaves alone. `at` is where to
        take the Hessian. A move that all know to be `precise` has 16 bits or more, unscaled.
        """
        flags, norm = 0, None
        header: Any
        if at is not None and self.in_norm and net.options.downlink.startswith("coded:"):
            norm = net.local.norm(at)
        if net.is_server:
            flags = _ACCEPTED * (accepted is None or bool(accepted)) | note << _NOTE_SHIFT
            flags |= int(coding.wanted_bits)
        move = move * coding.scale if net.is_server else self.moves[0]
        if precise:
            header, sketch = np.array([flags], np.uint8), _finest(net, net.options.downlink)
            whole = (move + back * self.moves[0]) / coding.scale
            move = coding.scale * net.broadcast(whole, sketch=sketch, header=header)
            flags = header.item()
        elif not coding.is_exact(net, net.options.downlink):
            norm = None if norm is None else norm / np.outer(coding.scale, coding.scale)
            move, flags = self._predicted(net, coding, move, back, flags, norm)
        else:
            has_flags = accepted is not None or net.options.sketch != "none"
            header = np.array([flags], np.uint8) if has_flags else None
            move = net.broadcast(move + back * self.moves[0], sketch="none", header=header)
            flags = _ACCEPTED if header is None else header.item()
        self.accepted, self.note = bool(flags & _ACCEPTED), flags >> _NOTE_SHIFT
        if self.accepted:
            self.moves[1] = self.moves[0]
        self.moves[0], coding.extra_bits = move, flags & _EXTRA_BITS
        return move / coding.scale

    def _predicted(
        self,
        net: Network,
        coding: Coding,
        rest: Floats,
        back: float,
        flags: int,
        norm: Floats | None,
    ) -> tuple[Floats, int]:
        header = bytearray(_HEADER.size)
        if net.is_server:
            weights = (back, 0) if back else _fit(self.moves, rest, norm)
            _HEADER.pack_into(header, 0, *weights, flags)
            mix = self._mix(header)
            rest = rest if back else rest - mix
        sketch = _finer(net, net.options.downlink, coding.extra_bits)
        rest = net.broadcast(rest, sketch=sketch, header=np.frombuffer(header, np.uint8), norm=norm)
        return (mix if net.is_server else self._mix(header)) + rest, header[-1]

    def _mix(self, header: bytearray) -> Floats:
        """cM, and not by BLAS, whose rounding may differ between hosts."""
        last, before, _ = _HEADER.unpack(header)
        return last * self.moves[0] + before * self.moves[1]


def is_whole(options: RunValues, sketch: str) -> bool:
    """Whether what goes through that compressor arrives too well to gain from differences."""
    return sketch == "none" and options.wire in ("float64", "float32")


def caught_up(
    net: Network, vector: Floats, known: Floats, unit: Floats | float = 1.0, extra_bits: int = 0
) -> Floats:
    """What every rank has `known` of the server's vector, after one more message."""
    if is_whole(net.options, net.options.downlink):
        return net.broadcast(vector)
    return known + unit * sent_down(net, (vector - known) / unit, extra_bits)


def sent_down(net: Network, vector: Floats, extra_bits: int = 0) -> Floats:
    """What arrives through --downlink, shrunk if need be so that its error can be fed back."""
    sketch = _finer(net, net.options.downlink, extra_bits)
    return contraction(sketch, net.downlink_omega) * net.broadcast(vector, sketch=sketch)


def contraction(sketch: str, omega: float) -> float:
    """The share of a message that leaves less error than there was.

    The ω of `dither` is a worst case, and it always contracts.
    """
    return 1.0 if omega < 1 or sketch.startswith("dither:") else 1 / (1 + omega)


def _fit(moves: Floats, planned: Floats, norm: Floats | None) -> list[float]:
    """Least squares, with a ridge that keeps the weights of two parallel moves from cancelling."""
    last, before = moves[0], moves[1]
    of_last, of_before = moves if norm is None else moves @ norm
    a, b, c = of_last.dot(last), of_last.dot(before), of_before.dot(before)
    a, c = a + (1e-4 * a + _TINY), c + (1e-4 * c + _TINY)
    p, q = of_last.dot(planned), of_before.dot(planned)
    second = (q - b / a * p) / (c - b / a * b)  # [[a, b], [b, c]] times the weights is (p, q)
    first = (p - b * second) / a
    return [min(max(weight, -_LARGEST_WEIGHT), _LARGEST_WEIGHT) for weight in (first, second)]


def _finest(net: Network, sketch: str) -> str:
    return sketch if is_whole(net.options, sketch) else _PRECISE


def _finer(net: Network, sketch: str, extra_bits: int) -> str:
    kind, _, bits = sketch.partition(":")
    if kind not in ("dither", "coded"):
        return sketch
    is_short = kind == "coded" and net.layout.size < _SHORT
    wanted = min(int(bits) + extra_bits + is_short, _MOST_BITS)
    return f"{'dither' if wanted > fixed_rate.MOST_BITS else kind}:{wanted}"
