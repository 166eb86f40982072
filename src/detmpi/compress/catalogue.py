"""Each named compressor is declared here once. Its validation, help and tests follow from that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from detmpi.compress.base import Draw, Sketch, Whole
from detmpi.compress.conformance import refuse_false_claims
from detmpi.compress.dither import Dither
from detmpi.compress.fixed_rate import FEWEST_BITS, MOST_BITS, FixedRate
from detmpi.compress.importance import Importance
from detmpi.compress.natural import Natural
from detmpi.compress.perm import Perm
from detmpi.compress.qsgd import Qsgd
from detmpi.compress.quantiser import Quantiser
from detmpi.compress.rand import Rand
from detmpi.compress.rounding import HALVES, TYPES, Nearest
from detmpi.compress.top import Top
from detmpi.compress.upper_bound import UpperBound
from detmpi.compress.user import UserSketch, defines
from detmpi.core import plugins
from detmpi.core.errors import InputError, PluginError


@dataclass(frozen=True)
class Compressor:
    name: str
    make: Callable[..., Sketch]
    takes: tuple[str, ...] = ()  # its arguments after d, among tau, clients, argument and wire
    argument: str = ""  # what the number in NAME:NUMBER means
    allowed: range = range(0)  # for that number

    @property
    def usage(self) -> str:
        return f"{self.name}:{self.argument}" if self.argument else self.name

    def accepts(self, text: str) -> bool:
        if not self.argument:
            return text == self.name
        number = re.fullmatch(rf"{self.name}:([1-9][0-9]{{0,17}})", text)
        return number is not None and int(number[1]) in self.allowed


COMPRESSORS = (
    Compressor("rand", Rand, ("tau",)),
    Compressor("perm", Perm, ("clients",)),
    Compressor("top", Top, ("tau", "wire")),
    Compressor("natural", Natural),
    Compressor("qsgd", Qsgd, ("argument", "wire"), "LEVELS", range(1, 10**9)),
    Compressor("dither", Dither, ("argument",), "BITS", range(2, 17)),
    Compressor("coded", FixedRate, ("argument",), "BITS", range(FEWEST_BITS, MOST_BITS + 1)),
    Compressor("importance", Importance, ("tau",)),
)
# Apart, since they have nothing to compile and draw nothing.
_ROUNDINGS = tuple(Compressor(kind, partial(Nearest, kind)) for kind in TYPES)
_INTERNAL = (
    Compressor("none", Whole),
    Compressor("upper-bound", UpperBound),
)  # no option takes them as a compressor

SKETCHES = ", ".join(
    f"{c.usage} ({c.allowed[0]} to {c.allowed[-1]:,})" if c.argument else c.usage
    for c in (*COMPRESSORS, *_ROUNDINGS)
) + " or MODULE:NAME"  # fmt: skip


def _declared(name: str) -> Compressor | None:
    return next((c for c in (*COMPRESSORS, *_ROUNDINGS, *_INTERNAL) if c.accepts(name)), None)


def is_users(name: str) -> bool:
    """Whether it is `module:name`, perhaps with `,key=value` for its parameters."""
    return bool(plugins.reference_in(name))


def reads_curvature(name: str) -> bool:
    """Whether set-up must fit it to L and W."""
    if declared := _declared(name):
        return getattr(declared.make, "reads_curvature", False)
    return defines(name, "fit")


def is_sketch(name: str) -> bool:
    return _declared(name) not in (None, *_INTERNAL) or is_users(name)


def takes_tau(name: str) -> bool:
    declared = _declared(name)
    return "tau" in declared.takes if declared else is_users(name)


def tau_of(name: str, sketch: Sketch) -> int | None:
    """The τ to record: the values in a message, or None if it holds codes."""
    return None if isinstance(sketch, Quantiser | FixedRate) else sketch.tau


def build(name: str, dimension: int, tau: int, clients: int, wire: str = "float64") -> Sketch:
    if declared := _declared(name):
        number = name.partition(":")[2]
        wire = "float64" if wire in HALVES else wire  # a run then has it `narrowed`
        tau, clients = int(tau), int(clients)  # kernels take no integers of NumPy's
        settings = {"tau": tau, "clients": clients, "wire": wire, "argument": int(number or 0)}
        return declared.make(int(dimension), *(settings[key] for key in declared.takes))
    if not is_users(name):
        raise InputError(f"{name!r} is no compressor; choose {SKETCHES}")
    try:
        return UserSketch(name, dimension, tau, clients)
    except PluginError as error:
        raise InputError(error) from None  # all ranks fail alike, so none need be aborted


def verified(name: str, dimension: int, tau: int, clients: int) -> Sketch:
    """As `build`, but a user's compressor is refused if what it claims is measurably false."""
    sketch = build(name, dimension, tau, clients)
    if isinstance(sketch, UserSketch) and not sketch.reads_curvature:  # set-up tests those
        try:
            refuse_false_claims(name, sketch)
        except PluginError as error:
            raise InputError(error) from None  # all ranks fail alike, so none need be aborted
    return sketch


def message_bytes(sketch: Sketch) -> int:
    if isinstance(sketch, Whole):  # without the trial below, which is large for a network
        return 8 * sketch.dimension
    if sketch.reads_curvature:  # it may not be able to encode yet
        return 8 * sketch.tau
    return sketch.encode(np.ones((1, sketch.dimension)), Draw(0, 0)).nbytes
