"""How a method is written and declared. It never sees ranks, clocks or counters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, Option
from detmpi.methods.network import Network

if TYPE_CHECKING:
    from detmpi.methods.rule import Rule

Owner = Literal["server", "shared", "client"]


class Parameter:
    """A setting of a method, of the default's type: `beta = Parameter(0.9, low=0, high=1)`."""

    def __init__(
        self, default: float | str, *, low: float = -inf, high: float = inf, needs: str = ""
    ) -> None:
        """It has a meaning only where the option that it `needs` is given."""
        self.default, self.low, self.high, self.needs = default, low, high, needs
        bounds = [f"at least {low:g}"] * (low > -inf) + [f"at most {high:g}"] * (high < inf)
        within = (lambda value: low <= value <= high), " and ".join(bounds)
        kind = next((kind for kind in (bool, int, str) if isinstance(default, kind)), float)
        self.option = Option(kind, Affects.STEP, "", valid=within if bounds else None)

    def __get__(self, method: Method | None, _: type) -> Any:
        return self if method is None else self.default


class State:
    """Says whose an attribute is, so that a checkpoint keeps it and any ranks can resume it.

    The `server`'s is true on the server alone. A `shared` one is the same on every rank. A
    `client` one has a row or an item for each client of the rank.

    For the memory check, it holds `vectors` of x's length, for each client if it is theirs. That
    is a number, or a function of the method, such as `lambda self: 2 * self.pairs`.
    """

    def __init__(self, owner: Owner, vectors: float | Callable[[Any], float] = 1) -> None:
        if owner not in get_args(Owner):
            raise InputError(f"state is one of {', '.join(get_args(Owner))}, not {owner!r}")
        if not (callable(vectors) or (isinstance(vectors, Real) and float(vectors) >= 0)):
            raise InputError(f"vectors is a number from 0 up, or a function, not {vectors!r}")
        self.owner, self.vectors = owner, vectors

    def __get__(self, method: Method | None, cls: type) -> Any:
        """Python asks this only while the instance has no value of its own."""
        if method is None:
            return self
        raise AttributeError(f"{cls.__name__} reads state that it has not set")

    if TYPE_CHECKING:

        def __set__(self, method: Method, value: Any) -> None: ...


@dataclass(frozen=True)
class Declaration:
    """The keywords of a method's class statement. A subclass inherits them."""

    compressed: bool = True  # it calls net.compress, so --sketch and --tau apply
    smoothness: bool = True  # its γ needs L. If not, γ is the multiplier and costs no set-up
    samples: bool = False  # it calls net.sample, so --participation and --batch apply
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of the options' own
    tries_points: bool = False  # it takes bad moves back, so a high loss is no divergence
    keeps_anchor: bool = False  # it does so by moving from a point that every rank has kept
    # For built-in methods:
    name: str = ""
    rules: Mapping[str, Rule] = field(default_factory=dict)  # by --rule, and "whitened"
    tosses_coin: bool = True  # --p applies
    clients_apply_step: bool = False  # they multiply by D before they compress

    @property
    def sends_steps_back(self) -> bool:
        """Whether a step back travels like any move, so that the downlink must be exact."""
        return self.tries_points and not self.keeps_anchor


class Method(ABC):
    """Declarations are class keywords, `Parameter`s and `State`s, so any attribute name is free."""

    needs_unbiased: ClassVar[bool] = True
    matrix_step: ClassVar[bool] = False
    # γ from ℓ, ℓ̂, ω, n and p, for a method without `rules`.
    step_size: ClassVar[Callable[[float, float, float, int, float], float] | None] = None
    __declared = Declaration()

    # Set before `start`.
    x: Floats
    p: float
    omega: float

    def __init_subclass__(cls, **keywords: Any) -> None:
        ours = {key: keywords.pop(key) for key in vars(Method.__declared) if key in keywords}
        cls.__declared = replace(cls.__declared, name=ours.pop("name", ""), **ours)
        super().__init_subclass__(**keywords)

    def __init__(self, **parameters: Any) -> None:
        if unknown := parameters.keys() - declared(type(self), Parameter).keys():
            raise InputError(f"{type(self).__name__} declares no parameter {min(unknown)!r}")
        vars(self).update(parameters)
        super().__init__()

    @abstractmethod
    def start(self, net: Network) -> None:
        """Set up the state at `self.x` = x⁰."""

    @abstractmethod
    def round(self, net: Network) -> None:
        """Move `self.x` to the next iterate."""


def declaration_of(method: type[Method]) -> Declaration:
    return method._Method__declared  # type: ignore[attr-defined]


def declared(method: type[Method], kind: type) -> dict[str, Any]:
    """Its `Parameter`s or its `State`s, by name."""
    members = {name: item for base in reversed(method.__mro__) for name, item in vars(base).items()}
    return {name: item for name, item in members.items() if isinstance(item, kind)}
