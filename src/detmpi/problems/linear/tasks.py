"""The kernel that goes through a rank's blocks, and the penalty with which each gradient begins.

A task is consecutive blocks that one thread takes. How a client is cut into blocks and tasks
depends on its own rows alone, and its tasks are added up in order. So a result has the same bits
however the clients are dealt to ranks, and on any number of threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from detmpi.core.arrays import Array, Floats
from detmpi.jit.language import IntVector, OutVector, Vector, copy, in_any_order
from detmpi.problems import penalty
from detmpi.problems.linear.links import Link


class RowBlock(NamedTuple):
    """Consecutive rows: some of one client's, or all those of several small clients."""

    number: int
    client: int
    clients: int
    is_shared: int
    opens_task: int
    rows: int
    first: int  # its place in the arrays that have an entry for each row
    task: int
    spare: int  # the row of `Work.spare` to which it adds; −1 in a client's first task


class Work(NamedTuple):
    """One thread's memory."""

    width: int  # the weights of each output
    penalised: int  # of those: all but an intercept
    base: Floats  # the penalty's gradient
    point: Floats  # one output's weights, and a zero for padding to point at
    scores: Floats  # [outputs, rows]
    patterns: Floats
    spare: Floats  # a gradient and then a value in each row; the threads share it


def add_blocks(
    add_block: Callable[..., None],
    link: Link,
    data: Any,
    blocks: Array,
    work: Work,
    thread: int,
    threads: int,
    weight: float,
    is_l2: bool,
    x: Vector,
    clients: IntVector,
    takes_shared: bool,
    out: OutVector,
    values: OutVector,
) -> None:
    """Run this thread's tasks of these clients. x is one point, or one for each client."""
    dimension = len(work.base)
    check(clients, len(data.weights), len(x), dimension)
    assert len(out) == len(clients) * dimension and len(values) == len(clients)
    assert not takes_shared or (len(clients) == len(data.weights) and len(x) == dimension)
    place, last_start, of_penalty = 0, -1, 0.0
    for row in blocks:
        block = RowBlock(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8])
        while place < len(clients) and clients[place] < block.client:
            place += 1
        is_asked = place < len(clients) and clients[place] == block.client
        if not is_asked or (block.is_shared and not takes_shared) or block.task % threads != thread:
            continue
        start = place * dimension if len(x) > dimension else 0
        is_new_point, last_start = start != last_start, start
        if is_new_point:
            of_penalty = penalise(work, weight, is_l2, x[start:])

        if block.spare < 0:
            gradients, losses = out[place * dimension :], values[place:]
        else:
            gradients, losses = work.spare[block.spare], work.spare[block.spare, dimension:]
        if block.opens_task:
            losses[: block.clients] = of_penalty if block.spare < 0 else 0.0
        add_block(link, data, block, work, x[start:], is_new_point, gradients, losses)


def begin(block: RowBlock, work: Work, output: int, gradients: Floats) -> None:
    """Start one output's part of a task's gradients. That also brings it into the cache."""
    start = output * work.width
    for client in range(block.clients * block.opens_task):
        own = gradients[client * len(work.base) + start :][: work.width]
        if block.spare < 0:
            copy(work.base[start:], own)
        else:
            own[:] = 0


def check(clients: Array, of_rank: int, length: int, dimension: int) -> None:
    """The clients and points come from methods, which users write."""
    assert length == dimension or length == len(clients) * dimension
    for place in range(len(clients)):
        assert (clients[place - 1] if place else -1) < clients[place] < of_rank


def penalise(work: Work, weight: float, is_l2: bool, x: Floats) -> float:
    """Write the penalty's gradient to `work.base`, and give its value."""
    total = 0.0
    for output in range(len(work.scores)):
        own, base = x[output * work.width :], work.base[output * work.width :]
        total += _penalty_of(own[: work.penalised], weight, is_l2)
        for t in range(work.penalised):
            base[t] = penalty.slope(own[t], weight, is_l2, penalty.FLAT)
    return total


@in_any_order
def _penalty_of(x: Floats, weight: float, is_l2: bool) -> float:
    total = 0.0
    for t in range(len(x)):
        total += penalty.term(x[t], weight, is_l2, penalty.FLAT)
    return total
