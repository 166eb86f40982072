"""A method whose clients hold 4 MB each. As a program: two rounds, then two more by a resume.

Rank 0 prints the most that it had allocated in each of the two jobs.
"""

import tracemalloc

import numpy as np

import detmpi

CLIENTS, WIDTH = 12, 2**19


class Hoarder(detmpi.Method, smoothness=False, compressed=False):
    """Its step depends on every number that every client holds."""

    rows, items = detmpi.State("client"), detmpi.State("client")

    def start(self, net):
        seeds = [abs(hash(row.sum())) for row in net.gradients(self.x)]
        draws = [np.random.default_rng(seed) for seed in seeds]
        self.rows = np.empty((len(draws), WIDTH), np.float32)
        for draw, row in zip(draws, self.rows, strict=True):
            draw.random(dtype=np.float32, out=row)
        self.items = [
            {"parts": [draw.random(WIDTH // 16) for _ in range(8)], "count": np.int64(0)}
            for draw in draws
        ]

    def round(self, net):
        weights = []
        for row, item in zip(self.rows, self.items, strict=True):
            assert row.dtype == np.float32
            item["count"] += 1
            weights.append(row.mean() + item["parts"][item["count"]].mean())
            weights[-1] += sum(part[0] * i for i, part in enumerate(item["parts"])) / 1000
        gradients = net.gradients(self.x) * np.array(weights)[:, None]
        self.x = net.move(self.x, -0.1 * net.average(net.whole(gradients)))


def train(out, rounds):
    options = {"data": "synthetic:48", "clients": CLIENTS, "keep_state": 1e4}
    detmpi.train(
        detmpi.Config(method="large_state:Hoarder", rounds=rounds, out=out, resume=True, **options)
    )


if __name__ == "__main__":
    from detmpi.comm.mpi import MPI

    detmpi.train(detmpi.Config(data="synthetic:48", method="gd", rounds=1, out="imports.h5"))
    for rounds in 2, 4:
        tracemalloc.start()
        train("r.h5", rounds)
        if MPI.COMM_WORLD.rank == 0:
            print(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
