"""Load time and peak memory at 1, 10 and 100 times a9a: python bench/loading.py"""

import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import common

REPEATS = 3
CLIENT_FILES = 100


def measure(reader: str, path: str) -> None:
    """On every rank: seconds until it holds its shard, and its peak memory above idle."""
    from detmpi.comm.group import Group
    from detmpi.config import Config
    from detmpi.data import load  # noqa: F401  (imports are part of the idle process)
    from detmpi.job.distribute import Data, Split

    if reader == "scikit-learn":
        from sklearn.datasets import load_svmlight_file
    group = Group()
    group.barrier()
    idle, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    if reader == "scikit-learn":
        matrix, labels = load_svmlight_file(path)
    else:
        data = Data(Config(data=path), group)
        split = Split(data.clients or group.size, data.partition or "shuffle", 0)
        shards, _ = data.deal([split])[split]
        matrix, labels = shards.matrix, shards.labels
    seconds = time.perf_counter() - started
    peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle)
    held = sum(part.nbytes for part in (matrix.data, matrix.indices, matrix.indptr, labels))
    if ranks := group.collect([seconds, peak, held]):
        print(json.dumps(ranks))


def main() -> None:
    from detmpi.data.known import locate
    from detmpi.formatting import size, table

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        text, ready, clients = (Path(folder, name) for name in ("text", "ready", "clients"))
        clients.mkdir()
        for times in 1, 10, 100:
            text.write_bytes(locate("a9a").read_bytes() * times)
            lines = text.read_bytes().splitlines(keepends=True)
            for client in range(CLIENT_FILES):
                (clients / str(client)).write_bytes(b"".join(lines[client::CLIENT_FILES]))
            del lines
            common.timed(1, "-m", "detmpi", "data", "prepare", text, "--out", ready, "--force")
            cases = [("scikit-learn", text, 1), ("text", text, 2), ("prepared", ready, 2)]
            cases.append(("folder", clients, 2))
            runs = [
                [
                    json.loads(common.timed(n, __file__, reader, path)[1])
                    for reader, path, n in cases
                ]
                for _ in range(REPEATS if times < 100 else 1)
            ]
            for (reader, _, _), repeats in zip(cases, zip(*runs, strict=True), strict=True):
                seconds = statistics.median(max(rank[0] for rank in run) for run in repeats)
                peaks = ", ".join(size(rank[1]) for rank in repeats[0])
                rows.append([reader, f"{times}", f"{seconds:.2f}", peaks, size(repeats[0][0][2])])
    print(common.hardware())
    print(table(["reader", "times a9a", "seconds", "peak above idle, by rank", "shard"], rows))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
