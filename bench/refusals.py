"""How small a false claim of a user's compressor is refused: python bench/refusals.py

The compressor is the manual's Rand-τ, as it is and after a random rotation. Each cell counts the
refusals of a claim that the true error exceeds by that share. A true claim must never be refused.
"""

import sys
from collections.abc import Callable

import common
import numpy as np
from kernels import shuffled

from detmpi import InputError
from detmpi.compress import catalogue
from detmpi.compress.conformance import refuse_false_claims, refuse_false_variances
from detmpi.compress.stated import NormBound
from detmpi.core.formatting import table
from detmpi.core.plugins import reference_to

sys.path.insert(0, str(common.BENCH.parent / "docs" / "examples"))
from kept import Kept

D, TAU, CLIENTS = 123, 10, 16
EXCESSES = common.sized([0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5], [0, 0.5])
DIRECTIONS = common.sized(8, 1)
RNG = np.random.default_rng(0)
TURN = np.linalg.qr(RNG.normal(size=(D, D)))[0]


class Turned(Kept):
    def variance(self, A):
        return TURN.T @ super().variance(TURN @ A @ TURN.T) @ TURN

    def encode(self, vectors, draw):
        return super().encode(vectors @ TURN.T, draw)

    def decode(self, messages, draw):
        return super().decode(messages, draw) @ TURN


def refusals(check: Callable[..., None], *arguments: object) -> int:
    try:
        check("sketch", *arguments)
    except InputError:
        return 1
    return 0


def lines(kind: type[Kept], w: np.ndarray) -> dict[str, list[int]]:
    sketch = catalogue.build(reference_to(kind), D, TAU, CLIENTS)
    true, omega = kind(D, TAU, CLIENTS).variance(w), sketch.omega
    units = (v / np.linalg.norm(v) for v in RNG.normal(size=(DIRECTIONS, D)))
    parts = [np.outer(v, v) for v in (np.linalg.cholesky(true) @ unit for unit in units)]

    def of_variance(part: np.ndarray, excess: float) -> int:
        claim = NormBound("variance", w, true - part * excess / (1 + excess))
        return refusals(refuse_false_variances, sketch, [claim])

    def of_omega(excess: float) -> int:
        sketch.omega = omega / (1 + excess)
        return refusals(refuse_false_claims, sketch)

    return {
        "V(W) in every direction": [of_variance(true, excess) for excess in EXCESSES],
        f"V(W) in one direction, of {DIRECTIONS}": [
            sum(of_variance(part, excess) for part in parts) for excess in EXCESSES
        ],
        "omega": [of_omega(excess) for excess in EXCESSES],
    }


def main() -> None:
    common.need_data("a1a")
    rows = shuffled("a1a", 1).matrix
    w = np.linalg.inv((rows.T @ rows).toarray() / (4 * rows.shape[0]) + 0.2 * np.eye(D))
    for kind in Kept, Turned:
        found = lines(kind, w)
        cells = [[claim, *map(str, counts)] for claim, counts in found.items()]
        print(table([kind.__name__, *(f"{excess:.1%}" for excess in EXCESSES)], cells), "\n")
        if any(counts[0] for counts in found.values()):
            sys.exit("a true claim was refused")


if __name__ == "__main__":
    main()
