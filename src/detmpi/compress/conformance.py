"""What every compressor must do, tested by sampling."""

import numpy as np

from detmpi.compress import catalogue
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.claims import error_above_omega, is_biased
from detmpi.core.arrays import Floats

DIMENSION, TAU, CLIENTS = 17, 4, 5
DRAWS = 1500
STANDARD_ERRORS = 5
BOUNDED, UNBIASED = CLAIMS = "has an error of at most omega", "is unbiased"  # a run tests these too


def check_sketch(name: str) -> dict[str, bool]:
    sketch, receiver = (catalogue.build(name, DIMENSION, TAU, CLIENTS) for _ in range(2))
    vectors = (Draw(1, 0).uniforms(CLIENTS, DIMENSION) - 0.4) * np.geomspace(0.2, 3, DIMENSION)

    def received(rows: Floats, key: int, first: int = 0, by: Sketch = receiver) -> Floats:
        return by.decode(sketch.encode(rows, Draw(key, first)), Draw(key, first))

    whole = received(vectors, 7)
    alone = [received(vectors[i : i + 1], 7, i)[0] for i in range(CLIENTS)]
    errors = np.array([received(vectors, key) for key in range(DRAWS)]) - vectors
    squares = np.sum(vectors**2, axis=1)
    with np.errstate(all="ignore"):
        extremes = [received(vectors * scale, 7) / scale for scale in (1e-30, 1e30)]
    results = {
        "takes its randomness from the draw alone": np.array_equal(
            whole, received(vectors, 7, by=sketch)
        ),
        "treats a client the same whoever shares its rank": np.allclose(whole, alone, 1e-12, 0),
        "turns zeros into zeros": not received(0 * vectors, 7).any(),
        "stays finite on tiny and huge values": np.isfinite(extremes).all(),
        BOUNDED: not (sketch.proven and error_above_omega(sketch)),
    }
    if sketch.unbiased:
        results[UNBIASED] = not is_biased(sketch)
        pooled = np.sum(errors.mean(axis=1) ** 2, axis=1)
        results["has errors that average out over clients"] = (
            _at_most(pooled, sketch.omega / CLIENTS * squares.mean()) or not sketch.proven
        )
    return {check: bool(passed) for check, passed in results.items()}


def _at_most(samples: Floats, bound: float) -> bool:
    """Whether their mean is, as far as sampling can tell. A rare outcome may not have shown."""
    unseen = np.ptp(samples) / len(samples)
    doubt = STANDARD_ERRORS * (samples.std(axis=0) / np.sqrt(len(samples)) + unseen)
    return bool(np.all(samples.mean(axis=0) <= bound + doubt + 1e-12))
