"""What the rest of the package needs from an objective."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.core.options import Values
from detmpi.core.tensors import Layout
from detmpi.data.labels import Targets
from detmpi.data.shards import Shards
from detmpi.problems.catalogue import DEFAULT_REG

T = TypeVar("T")
Evaluation = tuple[Any, Floats]  # values, which a sample may leave as None, and gradients
DISAGREEMENT = (
    "all clients must have the same dimension, start and layers, and all or none a smoothness. "
    "All or none declare state. A PyTorch model needs the same frozen weights too. It starts alike "
    "on all ranks if --model is its class, or a function that makes it, and any generator of its "
    "own has a seed"
)


@dataclass(frozen=True)
class Task:
    """All that a problem is built from, on one rank."""

    options: Values  # the job's, with one value for each that affects the objective
    own: range  # this rank's clients
    shards: Any  # their `Shards`; None for a generated problem
    rows_per_client: Array  # of all clients
    facts: Mapping[str, Any]  # about the data, as the result's /data holds them
    kept: list[Any] = field(default_factory=list)  # common to all tasks on these shards

    @property
    def classes(self) -> int:
        """Their number, for a problem whose targets are classes."""
        return 1 + max(json.loads(self.facts["label_mapping"]).values())

    @property
    def keeps_labels(self) -> bool:
        """Whether the targets are the numbers in the file, and so no classes."""
        return not json.loads(self.facts["label_mapping"])

    def once(self, make: Callable[[], T]) -> T:
        """The one large thing that a problem makes of its shards, shared by a sweep of --reg."""
        if not self.kept:
            self.kept.append(make())
        return self.kept[0]


class Problem(ABC):
    """The functions f_i of one rank's clients, handled as a batch."""

    # The declaration, from which the rest of the package learns what this problem needs.
    options: ClassVar[tuple[str, ...]] = ("reg",)  # the `ProblemOptions` that it reads
    defaults: ClassVar[Mapping[str, Any]] = {"reg": DEFAULT_REG}  # for those that are not given
    least_loss: ClassVar[float | None] = None  # f*, if it is known
    fixed: ClassVar[Mapping[str, Any]] = {}  # swept options that have no meaning for it
    may_have_layers: ClassVar[bool] = False  # more than one
    targets: ClassVar[Targets | None] = "signs or numbers"  # None if it reads no data

    layout: Layout  # the tensors of x
    clients: int
    factors: Floats | None = None  # n·w_i of each; None if all clients weigh alike
    lower_bound = -np.inf
    has_smoothness = True
    may_hold_state = False  # whether `renew` has anything to do
    takes_batches = False  # whether `evaluate` takes `rows`
    bounds_rows = False  # whether `row_top` exists
    reads_data = True  # False for a user's objective that never looked at its rows or labels
    row_counts: Array | None = None  # of its clients, if they are not those of the shards
    # What each run stores beside x, so that its model can be had again.
    run_attributes: Mapping[str, Any] = {}
    run_arrays: Mapping[str, Array] = {}

    @classmethod
    def build(cls, task: Task) -> Problem:
        raise NotImplementedError(f"{cls.__name__} cannot be built from options")

    @classmethod
    def dimension_of(cls, task: Task) -> int | None:
        """If it is known before `build`, so that what cannot fit is refused, not allocated."""
        return None

    @classmethod
    def working_bytes(cls, task: Task) -> int:
        """What one gradient holds for its rows at once, if that can be far more than the data."""
        return 0

    @classmethod
    def generated_facts(cls, config: Any) -> dict[str, Any]:
        """What stands in the result's /data, for a problem that reads none."""
        raise NotImplementedError(f"{cls.__name__} reads data")

    def renew(self) -> None:  # noqa: B027
        """Undo what earlier calls did to its state, so that all runs start alike."""

    def client_state(self) -> list[dict[str, Any]] | None:
        """What each client of this rank keeps from one training call to the next, if anything."""
        return None

    def restore_client_state(self, items: list[dict[str, Any]]) -> None:
        raise NotImplementedError(f"{type(self).__name__}'s clients have no state")

    def remembers(self) -> bool:
        """Whether its answers depend on state that it has not declared, which no checkpoint has."""
        return False

    def known_arrays(self) -> dict[str, Array]:
        """What else the result's /data should hold."""
        return {}

    @cached_property
    def dimension(self) -> int:
        return self.layout.size

    @property
    def layers(self) -> tuple[int, ...]:
        """The sizes of consecutive blocks of x."""
        return self.layout.layers

    def input_sizes(self, peaks: Floats) -> Floats | None:
        """For each weight, the size of the column that it multiplies; None if that is unknown."""
        copies, rest = divmod(self.dimension, len(peaks))
        return None if rest or not self.reads_data else np.tile(peaks, copies)

    def local_minimum(self) -> float | None:
        """Of a problem with one client, if it has a closed form."""
        return None

    def start(self) -> Floats:
        return np.zeros(self.dimension)

    @abstractmethod
    def evaluate(
        self,
        x: Floats,
        clients: Array | None = None,
        rows: Array | None = None,
        *,
        training: bool = False,
    ) -> Evaluation:
        """Each client's f_i(x), and ∇f_i(x) in row i: new arrays, with the same bits on any rank.

        `clients` are k ascending numbers; None stands for all. x is one point, or a point for each
        of them. `rows` is [k, B]: the numbers, within its shard, of the rows that each client
        averages over; None stands for all. The values may be None unless all clients evaluate
        one point on all rows. Only a `training` call may change the clients' own state.
        """

    def sampled_pair(
        self, x: Floats, y: Floats, clients: Array, rows: Array | None = None
    ) -> tuple[Floats, Floats]:
        """A method's gradients at two points, which a kernel may find in one pass over the rows."""
        _, at_x = self.evaluate(x, clients, rows, training=True)
        _, at_y = self.evaluate(y, clients, rows, training=True)
        return at_x, at_y

    def row_top(self, client: int, norm: Operator) -> float:
        """ρ_i, if `bounds_rows`: the largest top(norm · H) that one row's Hessian H can have."""
        raise NotImplementedError(f"{type(self).__name__} has no bound on a row's Hessian")

    def smoothness(self, client: int) -> Operator:
        """L_i, if `has_smoothness`."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form for L")

    @abstractmethod
    def of(self, client: int) -> Problem:
        """One client by itself."""

    def thinned(self) -> Problem:
        """The problem from which L is estimated, perhaps on fewer rows."""
        return self

    def accuracy(self, test: Shards, x: Floats) -> float:
        """The share of test rows that x classifies rightly."""
        raise NotImplementedError(f"{type(self).__name__} scores no accuracy")

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        """What the result records as test_NAME. The names never change; there may be none."""
        return {} if test is None else {"accuracy": self.accuracy(test, x)}
