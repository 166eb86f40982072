"""`net.local`: what a client can work out from its own rows, beyond a gradient."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from detmpi.comm.transport import Transport
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.core.phases import COMPRESS, GRADIENT, SERVER
from detmpi.methods.sampling import Sample
from detmpi.methods.solver import LocalSolver, is_direct
from detmpi.problems.base import Problem

Vectors = Floats | float  # one number, one vector, or a row for each client that works
_PASSES = 200  # of a solve, unless the method says otherwise


class LocalWork:
    """Each call gives a row for each of this rank's clients. With `server`, only the server's own
    client 0 works, and the server gets one vector; the other ranks get zeros. Where every rank
    serves it is sent to all, unless `share` is false because only client 0's solves need it.
    With a `sample`, only its clients work, on all their rows.

    f_i is here a client's own function, which `--weights rows` does not scale. Every pass over a
    client's rows is counted, and a solve ends after about `passes` of them.
    """

    def __init__(
        self,
        net: Any,
        problem: Problem,
        rows_per_client: Array,
        transport: Transport,
        untimed: Callable[..., Any],
    ) -> None:
        self._net, self._problem, self._transport = net, problem, transport
        self._untimed, self._all_rows = untimed, rows_per_client
        self._solvers: dict[bool, list[LocalSolver]] = {}
        # For methods. `net.gradients` gives those of factors·f_i.
        self.rows = rows_per_client[transport.first_client :][: problem.clients].copy()
        self.has_hessian = problem.has_hessian  # in closed form
        self.factors = np.ones((problem.clients, 1))
        if problem.factors is not None:
            self.factors[:, 0] = problem.factors

    def minimisers(
        self,
        x: Floats,
        linear: Vectors = 0.0,
        damping: Vectors = 0.0,
        *,
        server: bool = False,
        sample: Sample | None = None,
        tolerance: float = 1e-6,
        passes: int = _PASSES,
    ) -> Floats:
        """argmin f_i(z) + ⟨linear, z⟩ + ½Σ_j damping_j·(z_j − x_j)², by Newton's method from x."""
        solve = partial(LocalSolver.minimiser, tolerance=tolerance)
        return self._each(solve, server, sample, passes, x, linear, damping)

    def newton_steps(
        self,
        x: Floats,
        b: Vectors,
        damping: Vectors = 0.0,
        *,
        server: bool = False,
        sample: Sample | None = None,
        share: bool = True,
        tolerance: float = 1e-6,
        passes: int = _PASSES,
    ) -> Floats:
        """(∇²f_i(x) + diag(damping))⁻¹b."""
        solve = partial(LocalSolver.newton_step, tolerance=tolerance)
        limit = None if is_direct(self._problem) else passes
        return self._each(solve, server, sample, limit, x, b, damping, share=share)

    def hessian_products(
        self,
        x: Floats,
        v: Vectors,
        *,
        server: bool = False,
        sample: Sample | None = None,
        share: bool = True,
    ) -> Floats:
        """∇²f_i(x)·v."""
        return self._each(LocalSolver.product, server, sample, None, x, v, share=share)

    def hessian_diagonals(
        self, x: Floats, *, server: bool = False, sample: Sample | None = None, share: bool = True
    ) -> Floats:
        """Without a closed form, every entry is the curvature along the gradient."""
        return self._each(LocalSolver.diagonal, server, sample, None, x, share=share)

    def dampings(
        self, x: Floats, *, server: bool = False, sample: Sample | None = None, share: bool = True
    ) -> Floats:
        """A `damping` that keeps a client from trusting directions that it has hardly seen."""
        return self._each(LocalSolver.usual_damping, server, sample, None, x, share=share)

    def balanced_diagonal(self, x: Floats) -> Floats:
        """Client 0's, for `Coding.start`: between its Hessian's diagonal and its columns' units."""
        return self._each(LocalSolver.balanced_diagonal, True, None, None, x)

    def norm(self, x: Floats) -> Floats | None:
        """Client 0's damped Hessian as a matrix, on rank 0. None where solves are not direct."""
        if not is_direct(self._problem):
            return None
        solvers = self._solvers_of(server=True)
        self._transport.enter(SERVER)
        self._net.rows_read += int(self._all_rows[0])
        return solvers[0].norm(x) if solvers else None

    def evaluations(self, x: Floats, sample: Sample) -> tuple[Floats, Floats]:
        """The participants' losses and gradients, as `net.values` and `net.gradients` have them."""
        solvers = self._solvers_of(server=False)
        self._transport.enter(GRADIENT)
        count = len(sample.clients)
        values, rows = np.empty(count), np.empty((count, self._problem.dimension))
        for place, client in enumerate(sample.clients.tolist()):
            [values[place]], [rows[place]] = solvers[client].problem.evaluate(x)
        self._net.rows_read += sample.rows_read
        self._net.has_evaluated = True
        self._transport.enter(COMPRESS)
        return values, rows

    def _solvers_of(self, server: bool) -> list[LocalSolver]:
        if server not in self._solvers:
            if why := self._problem.why_not_fixed:
                raise PluginError(f"net.local needs a fixed f, but {why}")
            self._solvers[server] = self._untimed(self._make_solvers, server)
        return self._solvers[server]

    def _each(
        self,
        work: Callable[..., Floats],
        server: bool,
        sample: Sample | None,
        passes: float | None,
        *given: Vectors,
        share: bool = True,
    ) -> Floats:
        net, transport = self._net, self._transport
        solvers, count = self._solvers_of(server), 1 if server else self._problem.clients
        if sample is not None:
            if server:
                raise PluginError("net.local takes server=True or a sample, not both")
            solvers, count = [solvers[i] for i in sample.clients.tolist()], len(sample.clients)
        arguments = [self._as_rows(vectors, count) for vectors in given]
        budget = (net.options.passes or inf) * max(self._all_rows.sum(), 1)
        transport.enter(SERVER if server else GRADIENT)
        results, read = np.zeros((count, self._problem.dimension)), 0
        for i, solver in enumerate(solvers):
            # A solve is cut only once this rank alone has overrun --passes, which voids the round.
            left = (budget + 1 - read) / max(solver.rows, 1)
            solver.passes, solver.limit = 0, min(passes or 1, left)
            results[i] = work(solver, *(argument[i] for argument in arguments))
            read += solver.passes * solver.rows
        # A sample with batches does not tell how many rows its clients have.
        if passes is not None or (sample is not None and sample.rows is not None):
            net.rows_read += transport.tally(read)
        else:  # no search, so every rank knows the count
            rows = int(self._all_rows[0] if server else self._all_rows.sum())
            rows = rows if sample is None else sample.rows_read
            net.rows_read += rows * (1 if self._problem.has_hessian else 2)
        net.has_evaluated = True
        net.involves_all |= not server and sample is None
        if server and share and not net.sends_down:  # every rank serves, but only one has client 0
            transport.broadcast(results)
        transport.enter(SERVER if server else COMPRESS)
        return results[0] if server else results

    def _make_solvers(self, server: bool) -> list[LocalSolver]:
        count = int(self._transport.is_server) if server else self._problem.clients
        solvers = [
            LocalSolver(self._problem.of(i), int(self.rows[i]), server) for i in range(count)
        ]
        for solver in solvers:
            solver.prepare()
        return solvers

    def _as_rows(self, vectors: Vectors, count: int) -> Floats:
        shape = count, self._problem.dimension
        if np.shape(vectors) not in ((), shape[1:], (count, 1), shape):
            raise PluginError(
                f"net.local takes a number, a vector of shape {shape[1:]} or one for each client "
                f"that works, {shape}, not the shape {np.shape(vectors)}"
            )
        return np.array(np.broadcast_to(vectors, shape), float, order="C")
