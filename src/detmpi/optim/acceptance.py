"""Whether a move did what its slope promised, and how far to go back if it did not."""

from math import nan

_ARMIJO = 1e-4  # the share of the promised fall that a move must deliver
_ROUNDING = 1e-14  # of a loss
_WILD_RISE = 100  # times the promised fall


class TriedMove:
    """A move s from a point with the loss `before` and the gradient g. `slope` is ⟨g, s⟩."""

    def __init__(self, before: float, after: float, slope: float) -> None:
        self.slope, self._rise, self._rounding = slope, after - before, _ROUNDING * abs(before)

    def is_acceptable(self) -> bool:
        return self._rise <= _ARMIJO * min(self.slope, 0) + self._rounding

    def is_near(self) -> bool:
        """Whether f's curvature where it ended says anything of where it began."""
        return self._rise <= _WILD_RISE * abs(self.slope) + self._rounding

    def delivered(self) -> float:
        """The share of the promised fall: ½ for an exact Newton step, NaN if rounding hides it."""
        return self._rise / self.slope if self.slope < -self._rounding else nan

    def share_to_keep(self) -> float:
        """The bottom of the parabola through both losses and the slope, within 0.1 and 0.5."""
        bottom = -self.slope / (2 * (self._rise - self.slope))
        return min(bottom, 0.5) if bottom > 0.1 else 0.1
