"""L-BFGS's pairs, for a method whose first guess at H⁻¹g takes messages or a solve."""

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter
from detmpi.optim.lbfgs import InverseHessian


class Memory(InverseHessian):
    """It may keep no pairs, and has no W."""

    pairs = Parameter(20, low=0, high=1000)

    def remember(self, s: Floats, y: Floats, slope: float) -> None:
        if self.pairs:
            self.learn(s, y, y, slope)
