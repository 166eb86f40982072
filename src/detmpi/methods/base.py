"""How a method is written, built in or not. It never sees ranks, clocks or counters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from detmpi.core.arrays import Floats
from detmpi.core.state import Stateful
from detmpi.methods.network import Network
from detmpi.methods.traits import Declaration

_ALSO_ATTRIBUTES = "matrix_step", "needs_unbiased"  # traits that an instance may set too


class Method(Stateful, ABC):
    """Its traits are class keywords, as in `class Mine(Method, samples=True)`.

    That leaves attribute names free for its `Parameter`s, `State`s and `Part`s.
    """

    # Do not rename __declared or Declaration: stored fingerprints of plug-ins contain them.
    __declared = Declaration()
    matrix_step: ClassVar[bool] = Declaration.matrix_step
    needs_unbiased: ClassVar[bool] = Declaration.needs_unbiased
    # The short way to write a rule: γ from ℓ, ℓ̂, ω, n and p.
    step_size: Callable[[float, float, float, int, float], float] | None = None

    # Set before `start`.
    x: Floats
    p: float
    omega: float

    def __init_subclass__(cls, **keywords: Any) -> None:
        stated = {name: keywords.pop(name) for name in vars(Declaration()) if name in keywords}
        cls.__declared = replace(cls.__declared, **stated)
        for name in stated.keys() & _ALSO_ATTRIBUTES:
            setattr(cls, name, stated[name])
        super().__init_subclass__(**keywords)

    @abstractmethod
    def start(self, net: Network) -> None:
        """Set up the state at `self.x` = x⁰."""

    @abstractmethod
    def round(self, net: Network) -> None:
        """Move `self.x` to the next iterate."""


def traits_of(method: Method | type[Method]) -> Declaration:
    stated: Declaration = method._Method__declared  # type: ignore[union-attr]
    return replace(stated, **{name: getattr(method, name) for name in _ALSO_ATTRIBUTES})
