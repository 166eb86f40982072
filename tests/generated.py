"""Made-up costs of many ranks, written as a real job would write them."""

import numpy as np

import detmpi
from detmpi.core.phases import GRADIENT
from detmpi.store.options import OutputOptions
from detmpi.store.output import Output
from detmpi.store.run_result import RunResult, SetupCosts
from detmpi.store.schema import COSTS, SECONDS, VALUES, Node
from detmpi.store.series import new_series


def lockstep(busy):
    """Costs for `busy` [rounds, ranks] seconds, where ranks wait for the slowest a round later."""
    costs = np.zeros((*busy.shape, len(COSTS)))
    costs[:, :, GRADIENT] = busy
    waits = busy.max(axis=1, keepdims=True) - busy
    costs[1:, :, COSTS.index("seconds/uplink")] = waits[:-1]
    costs[-1, :, COSTS.index("seconds/uplink")] += waits[-1]
    costs[:, :, SECONDS.stop :] = 72
    return costs


def write(path, template, costs, summarised=False, block=17):
    """The first run of the result `template`, with these costs."""
    rounds, ranks = costs.shape[0] - 1, costs.shape[1]
    output = Output(OutputOptions(out=path))
    series = new_series(output.spool, ranks, summarised, rounds)
    for start in range(0, len(costs), block):
        piece = costs[start : start + block]
        series.append(np.ones((len(piece), len(VALUES))), piece)
    with detmpi.read(template) as result:
        name, run = next(iter(result.runs.items()))
        arrays = {path: run[path] for path in ("x", "x_sampled", "rows_per_client")}
    nothing = np.zeros(ranks)
    facts = run.attributes | {"rounds": rounds, "max_rounds": rounds, "status": "finished"}
    output.runs[name] = RunResult(
        facts,
        series,
        **arrays,
        scores={},
        setup=SetupCosts(nothing, nothing, nothing, 0.0, None),
        loop_seconds=1.25 * costs[:, :, SECONDS].sum(axis=(0, 2)),
        observation_bytes=nothing,
        allocations=[[0, ranks, 0]],
        checkpoint=None,
        extras={},
    )
    hosts = [f"n{rank // 2}" for rank in range(ranks)]
    return _publish(output, result, "finished", {"host": hosts})


def republish(source, path, meanwhile=lambda: None):
    """What a job that resumed `source` would publish at once."""
    output, result = Output(OutputOptions(out=path, force=True)), detmpi.read(source)
    output.load(result)
    meanwhile()
    return _publish(output, result, result.status, result.allocations()[0].arrays)


def _publish(output, like, status, by_rank):
    system = Node(like.allocations()[0].attributes, by_rank)
    return output.publish(status, like.config, system, Node(like.data, {}))
