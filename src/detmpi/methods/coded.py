"""Local training whose moves travel in a few bits, entropy coded, with error feedback."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from detmpi.compress.blocktop import BLOCK, BlockTopCodec
from detmpi.compress.rowwise import RowCodec
from detmpi.core.arrays import Floats
from detmpi.core.errors import PluginError
from detmpi.core.state import Parameter, Part, State
from detmpi.core.tensors import Layout
from detmpi.methods.local_training import LocalTraining
from detmpi.methods.muon import short_run_muon
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample
from detmpi.optim.base import Optimiser
from detmpi.optim.momentum import MomentumSgd


class CodedTraining(LocalTraining, compressed=False, sends_moves=False, defaults={}):
    """e_i ← decay·e_i + x − y_i; a client sends e_i coded, and takes what arrives off it.

    Every rank learns the same Δ from that, and takes the outer step by itself.
    """

    bits = Parameter(2, low=1, high=8)  # of a value, before entropy coding
    bins = Parameter(False)  # the authors' bins, in place of even levels
    error_decay = Parameter(0.15, low=0, high=1)
    error_start = Parameter(0.7, low=0, high=1)  # a client's steps start at x − this·e_i
    down_error_decay = Parameter(0.4, low=0, high=1)  # the server's, for what it codes
    inner = Part(short_run_muon(), "client")
    outer: Part[Optimiser] = Part(MomentumSgd(lr=1.2, momentum=0.3), "shared", prefix="outer_")
    takes_wire = False

    e_i = State("client")
    e = State("server")

    def start(self, net: Network) -> None:
        super().start(net)
        self.outer.start(self.x)
        self.e_i = np.zeros((net.local_clients, len(self.x)), self.x.dtype)
        if net.is_server:
            self.e = np.zeros_like(self.x)

    def starting_points(self, net: Network, present: Sample) -> Floats:
        """Steps that start where the unsent part led need not find it again."""
        unsent = self.error_start * self.e_i[present.clients]
        if net.weighs_clients:  # as e_i is weighted
            unsent /= present.factors / present.mean_factor
        return np.subtract(self.x, unsent, out=unsent)

    def exchange(self, net: Network, present: Sample, delta_i: Floats) -> None:
        codec = self.codec(net.layout)
        strings = [
            _fed_back(codec, self.e_i[i], self.error_decay, delta)
            for i, delta in zip(present.clients, delta_i, strict=True)
        ]
        delta = self.combined(net, present, strings).astype(self.x.dtype, copy=False)
        self.x = self.x + self.outer.move(self.x, delta, 1.0, net.layout)

    @abstractmethod
    def codec(self, layout: Layout) -> Any:
        """It has `encode`, from a vector to bytes, and `decode`."""

    def combined(self, net: Network, present: Sample, strings: list[bytes]) -> Floats:
        """Δ on every rank, from the strings of this rank's participants."""
        return self.by_server(net, present, strings, self.codec(net.layout))

    def by_server(self, net: Network, present: Sample, strings: list[bytes], down: Any) -> Floats:
        """The server codes the mean again, with the codec `down` and an error of its own."""
        arrived, string = net.gather_bytes(strings, present), b""
        if net.is_server:
            string = _fed_back(down, self.e, self.down_error_decay, self.mean(net, arrived))
        return np.asarray(down.decode(net.broadcast_bytes(string)))

    def mean(self, net: Network, strings: list[bytes]) -> Floats:
        codec, total = self.codec(net.layout), np.zeros_like(self.x)
        for string in strings:
            total += codec.decode(string)
        return total / len(strings)


class MuLoCo(CodedTraining):
    """DiLoCo with Muon inside, rounded row by row each way. Thérien et al., arXiv 2505.23725."""

    def codec(self, layout: Layout) -> Any:
        return _codec(RowCodec, layout, self.bits, self.bins)


class SparseLoCo(CodedTraining):
    """Clients send the largest values of each block. Sarfi et al., arXiv 2508.15706."""

    local = Parameter(15, low=1, high=10_000)
    bits = Parameter(1, low=1, high=8)
    density = Parameter(0.1, low=1 / BLOCK, high=1)
    over_senders = Parameter(False)  # a coordinate's mean is over those who sent it
    merged = Parameter(2.5, low=0)  # the density of a merged message, in those of a client's
    # The rate makes up for what a sparse message leaves out.
    outer = Part(MomentumSgd(lr=1.7, momentum=0.3), "shared", prefix="outer_")

    def start(self, net: Network) -> None:
        if self.bins and self.bits == 1:  # the one cut is at −1.5σ, and the values lie near ±σ
            raise PluginError("sparseloco's bins lose the signs at 1 bit; add bits=2")
        super().start(net)

    def codec(self, layout: Layout, times: float = 1.0) -> Any:
        kept = min(max(round(times * self.density * BLOCK), 1), BLOCK)
        return _codec(BlockTopCodec, layout, self.bits, self.bins, kept=kept)

    def combined(self, net: Network, present: Sample, strings: list[bytes]) -> Floats:
        """All messages go to all, unless a merged one has fewer values than the others' have."""
        if 0 < self.merged < present.senders.total - 1:
            return self.by_server(net, present, strings, self.codec(net.layout, self.merged))
        return self.mean(net, net.gather_bytes(strings, present, to_all=True))

    def mean(self, net: Network, strings: list[bytes]) -> Floats:
        if not self.over_senders:
            return super().mean(net, strings)
        codec, total, senders = self.codec(net.layout), np.zeros_like(self.x), np.zeros_like(self.x)
        for places, values in map(codec.entries, strings):
            total[places] += values
            senders[places] += 1
        return total / np.maximum(senders, 1)


def _fed_back(codec: Any, error: Floats, decay: float, delta: Floats) -> bytes:
    """Codes Δ with the decayed `error`, and leaves in that what the code left out."""
    error *= decay
    error += delta
    string: bytes = codec.encode(error)
    error -= codec.decode(string)
    return string


@lru_cache(4)  # and not an attribute, which would be checkpointed
def _codec(kind: Callable[..., Any], layout: Layout, bits: int, bins: bool, **more: Any) -> Any:
    shapes = [tensor.shape for tensor in layout.tensors]
    return kind(shapes, bits=bits, levels="bins" if bins else "even", **more)
