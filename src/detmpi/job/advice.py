"""What a user should know before the first run."""

from collections.abc import Iterator
from math import floor, log10

from detmpi import native
from detmpi.job.plan import RunSpec
from detmpi.job.steps import Step
from detmpi.methods.catalogue import METHODS

_TUNE = "; consider --tune 12"


def on_job(smoothness: str, tuned: bool) -> Iterator[str]:
    if not native.kernels:
        yield (
            "running on the SciPy twin of the compiled kernel, which is several times "
            "slower; install with a C compiler on PATH for timings that show the network"
        )
    if smoothness == "estimate" and not tuned:
        yield f"L is estimated from gradients at the start, so no step has a guarantee{_TUNE}"


def on_run(name: str, spec: RunSpec, step: Step, dimension: int, tuned: bool) -> Iterator[str]:
    if step.over_proven > 1 + 1e-9:
        digits = max(2, 1 - floor(log10(step.over_proven - 1)))
        yield (
            f"{name}: the printed step is {step.over_proven:.{digits}f} times what its theorem "
            "allows, so it has no guarantee"
        )
    if tuned:
        return
    if spec.method not in METHODS and spec.recipe.recursion.step_size is None:
        yield f"{spec.method} has no step_size, so no proven step exists for it{_TUNE}"
    if not spec.build_sketch(dimension).proven:
        yield f"{spec.sketch} states no omega, so no proven step exists with it{_TUNE}"
