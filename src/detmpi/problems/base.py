"""What a problem is built from, and what it offers."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from detmpi.core import buffers
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.core.options import Values
from detmpi.core.tensors import Factors, Layout
from detmpi.data.shards import Shards

T = TypeVar("T")
Subset = Array | None  # the numbers of some clients, or of some rows; None stands for all
Evaluation = tuple[Any, Floats]  # values, which a sample may leave as None, and gradients
DISAGREEMENT = (
    "all clients must have the same dimension, start and layers, and all or none a smoothness. "
    "All or none declare state. A PyTorch model needs the same frozen weights too. It starts alike "
    "on all ranks if --model is its class, or a function that makes it, and any generator of its "
    "own has a seed"
)


@dataclass(frozen=True)
class ProblemSpec:
    """All that a problem is built from, on one rank."""

    options: Values  # the job's, with one value for each that affects the objective
    own: range  # the numbers of this rank's clients
    shards: Any  # their `Shards`; None for a generated problem
    facts: Mapping[str, Any]  # about the data, as the result's /data holds them
    cache: list[Any] = field(default_factory=list)  # for `once`; the same list for the same shards
    dataset: Any = None  # the `TorchData` of --dataset, of which the shards hold row numbers

    @property
    def classes(self) -> int:
        """How many there are, if the targets are classes."""
        return 1 + max(json.loads(self.facts["label_mapping"]).values())

    @property
    def keeps_labels(self) -> bool:
        """Whether the targets are the numbers in the file, rather than classes or signs."""
        return not json.loads(self.facts["label_mapping"])

    def once(self, make: Callable[[], T]) -> T:
        """Convert the shards only once for all the problems of a sweep of --reg."""
        if not self.cache:
            self.cache.append(make())
        return self.cache[0]


class LocalHessian(Protocol):
    """∇²f_i at a point, made positive semidefinite where the penalty is concave."""

    rows: Any  # the client's, as a sparse matrix

    @property
    def of_loss(self) -> Floats: ...  # the diagonal without the penalty
    def diagonal(self) -> Floats: ...
    def times(self, v: Floats) -> Floats: ...
    def dense(self) -> Floats: ...
    def prepare_dense(self) -> None: ...  # off the clock


class Problem(ABC):
    """The functions f_i of one rank's clients. Only `evaluate` and `of` have no default."""

    layout: Layout  # the tensors of x
    clients: int
    factors: Floats | None = None  # n·w_i of each client; None if all weigh alike
    takes_batches = False  # whether `evaluate` takes `rows`
    why_not_fixed = ""  # why a `training` call may give another f than others, if it may
    scores_any_rows = False  # whether `test_metrics` takes validation rows too, and gives a loss

    # Building

    @classmethod
    def dimension_of(cls, spec: ProblemSpec) -> int | None:
        """Before `build`, so that what cannot fit is refused. None if a user's code decides it."""
        return None

    @classmethod
    def working_bytes(cls, spec: ProblemSpec) -> int:
        """What one gradient holds for its rows at once, if that can be far more than the data."""
        return 0

    @classmethod
    def build(cls, spec: ProblemSpec) -> Self:
        return cls(spec)  # type: ignore[call-arg]

    # The rounds

    @cached_property
    def dimension(self) -> int:
        return self.layout.size

    @property
    def layers(self) -> tuple[int, ...]:
        """The sizes of consecutive blocks of x."""
        return self.layout.layers

    def start(self) -> Floats:
        return np.zeros(self.dimension)

    def start_in(self, precision: str) -> Floats:
        """`start` as a new, aligned array of that type."""
        return buffers.copy(self.start(), precision)

    @abstractmethod
    def evaluate(
        self, x: Floats, clients: Subset = None, rows: Subset = None, *, training: bool = False
    ) -> Evaluation:
        """Each client's f_i(x), and ∇f_i(x) in row i: new arrays, with the same bits on any rank.

        `clients` are k ascending numbers. x is one point, or a point for each of them. `rows` is
        [k, B]: the numbers, within its shard, of the rows that each client averages over. The
        values may be None unless `clients` and `rows` are None and x is one point. Only a
        `training` call may change the clients' own state.
        """

    def sampled_pair(
        self, x: Floats, y: Floats, clients: Array, rows: Subset = None
    ) -> tuple[Floats, Floats]:
        """A method's gradients at two points, which a kernel may find in one pass over the rows."""
        _, at_x = self.evaluate(x, clients, rows, training=True)
        _, at_y = self.evaluate(y, clients, rows, training=True)
        return at_x, at_y

    def begin_run(self, key: int, clock: Callable[[], int]) -> None:  # noqa: B027
        """`key` is for the run's draws, and `clock` tells its round."""

    def prepare_samples(self) -> None:  # noqa: B027
        """Called off the clock, if a run may evaluate anything but all rows at one x."""

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        """What the result records as test_NAME. The names never change; there may be none."""
        return {}

    has_sample = False

    def sampled_losses(self, x: Floats) -> Floats:
        """If `has_sample`: each client's f_i(x) on a few fixed rows. It changes no state."""
        raise NotImplementedError(f"{type(self).__name__} has no sample of its rows")

    # What local solves are made from, for a problem with one client

    has_hessian = False

    def hessian(self, x: Floats) -> LocalHessian:
        """If `has_hessian`. Weights by rows do not scale it."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form for its Hessian")

    # What step sizes are made from

    lower_bound = -np.inf  # of every f_i
    has_smoothness = True
    bounds_rows = False

    def smoothness(self, client: int) -> Operator:
        """L_i, if `has_smoothness`."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form for L")

    def row_top(self, client: int, norm: Operator) -> float:
        """ρ_i, if `bounds_rows`: the largest top(norm · H) that one row's Hessian H can have."""
        raise NotImplementedError(f"{type(self).__name__} has no bound on a row's Hessian")

    @abstractmethod
    def of(self, client: int) -> Problem:
        """One client by itself."""

    def local_minimum(self) -> float | None:
        """min f_i of a problem with one client, if it has a closed form."""
        return None

    def thinned(self) -> Problem:
        """The problem from which L is estimated, perhaps on fewer rows."""
        return self

    def layer_factors(self, x: Floats, key: int) -> list[Factors]:
        """Of each tensor, or None. They follow from x and the key, and from no client's rows."""
        return [None] * len(self.layout.tensors)

    # What the result stores, and what it says of badly scaled data

    data_arrays: Mapping[str, Array] = {}  # in /data
    run_attributes: Mapping[str, Any] = {}  # in each run, so that its model can be made again
    run_arrays: Mapping[str, Array] = {}

    def input_sizes(self, peaks: Floats) -> Floats | None:
        """For each weight, the largest entry of the column that it multiplies. None if unknown."""
        copies, rest = divmod(self.dimension, len(peaks))
        return None if rest or not self.reads_data else np.tile(peaks, copies)

    # A user's objective may have data and state of its own

    reads_data = True  # False if it never looked at its shard
    row_counts: Array | None = None  # of its clients, if they are not those of the shards
    may_hold_state = False  # whether `renew` has anything to do

    def renew(self) -> None:  # noqa: B027
        """Undo what earlier calls did to its state, so that all runs start alike."""

    def remembers(self) -> bool:
        """Whether its answers depend on state that it has not declared, which no checkpoint has."""
        return False

    def client_state(self) -> list[dict[str, Any]] | None:
        """A copy of each client's declared state, for a checkpoint. None if they have none."""
        return None

    def restore_client_state(self, items: list[dict[str, Any]]) -> None:
        raise NotImplementedError(f"{type(self).__name__}'s clients have no state")
