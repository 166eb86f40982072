"""How a method is written and declared. It never sees ranks, clocks or counters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from detmpi.core.arrays import Floats
from detmpi.core.state import Stateful
from detmpi.methods.network import Network

if TYPE_CHECKING:
    from detmpi.methods.rule import Rule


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


class Method(Stateful, ABC):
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

    @abstractmethod
    def start(self, net: Network) -> None:
        """Set up the state at `self.x` = x⁰."""

    @abstractmethod
    def round(self, net: Network) -> None:
        """Move `self.x` to the next iterate."""


def declaration_of(method: type[Method]) -> Declaration:
    return method._Method__declared  # type: ignore[attr-defined]
