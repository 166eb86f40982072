"""Made-up costs of many ranks, written as a real job would write them."""

import json

import numpy as np

import detmpi
from detmpi.core.phases import GRADIENT
from detmpi.store.options import OutputOptions
from detmpi.store.output import Output
from detmpi.store.schema import COSTS, SECONDS, VALUES, Node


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
    series = output.spool.series(ranks, summarised, rounds)
    for start in range(0, len(costs), block):
        piece = costs[start : start + block]
        series.append(np.ones((len(piece), len(VALUES))), piece)
    with detmpi.read(template) as result:
        name, run = next(iter(result.runs.items()))
        arrays = {path: run[path] for path in ("x", "x_sampled", "rows_per_client")}
    arrays |= {f"setup/{way}": np.zeros(ranks) for way in ("seconds", "uplink", "downlink")}
    arrays["loop_seconds"] = 1.25 * costs[:, :, SECONDS].sum(axis=(0, 2))
    facts = run.attributes | {"rounds": rounds, "max_rounds": rounds, "status": "finished"}
    output.runs[name] = Node(facts, arrays, series)
    hosts = [f"n{rank // 2}" for rank in range(ranks)]
    return _publish(output, result, "finished", {"host": hosts})


def republish(source, path, meanwhile=lambda: None):
    """What a job that took over `source` would publish at once."""
    output, result = Output(OutputOptions(out=path, force=True)), detmpi.read(source)
    output.take_over(result, 1)
    meanwhile()
    return _publish(output, result, result.status, result.allocations()[0].arrays)


def _publish(output, like, status, by_rank):
    root = {"status": status, "config": json.dumps(like.config)}
    return output.publish(
        root, Node(like.allocations()[0].attributes, by_rank), Node(like.data, {})
    )
