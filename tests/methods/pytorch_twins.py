"""On two ranks: train with detmpi, and with PyTorch's DistributedDataParallel, AdamW and hook."""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as hook

import detmpi

ROUNDS, RANK, WARM_UP = 25, 2, 3
SETTINGS = {"lr": 0.01, "weight_decay": 0.1}
ENTRY = "lr=0.01,weight_decay=0.1,beta2=0.95"
METHODS = {"adamw": f"adamw,{ENTRY}", "powersgd": f"powersgd,{ENTRY},rank={RANK},warm_up={WARM_UP}"}


def data():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(96, 36))
    return rows, np.argsort(rows[:, :3] + rng.normal(size=(96, 3)))[:, 0]


def mlp():
    return nn.Sequential(
        nn.Linear(36, 20), nn.ReLU(), nn.Linear(20, 14), nn.ReLU(), nn.Linear(14, 3)
    )


def cnn():
    convolve = nn.Unflatten(1, (4, 3, 3)), nn.Conv2d(4, 12, 2), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*convolve, nn.Linear(48, 11), nn.Tanh(), nn.Linear(11, 3))


PROBLEMS = {
    "mlp": {"problem": "mlp", "widths": [20, 14]},
    "cnn": {"problem": "torch", "model": "pytorch_twins:cnn"},
}
CASES = [("mlp", "float64"), ("cnn", "float64"), ("cnn", "float32")]


def job(network, precision, **more):
    common = {"data": data(), "partition": "contiguous", "precision": precision, "clients": 2}
    return detmpi.Config(**common | PROBLEMS[network] | {"rounds": ROUNDS} | more)


def first_q(*shape):
    return np.random.default_rng(shape[-2:]).normal(size=shape)  # the hook's has a batch axis


def tensors_as_in_x(model, network):
    """Our mlp keeps its weights as [inputs, outputs]."""
    return [
        own.data.T if network == "mlp" and own.ndim == 2 else own.data for own in model.parameters()
    ]


@patch("torch.randn", lambda *shape, dtype, **_: torch.tensor(first_q(*shape), dtype=dtype))
def trained_by_pytorch(network, precision, method, start, rank):
    dtype = getattr(torch, precision)
    model = globals()[network]().to(dtype)
    tensors = tensors_as_in_x(model, network)
    pieces = torch.tensor(start).split([own.numel() for own in tensors])
    for own, piece in zip(tensors, pieces, strict=True):
        own.copy_(piece.view(own.shape))
    parallel = nn.parallel.DistributedDataParallel(model)
    if method == "powersgd":
        state = hook.PowerSGDState(None, RANK, start_powerSGD_iter=WARM_UP)
        parallel.register_comm_hook(state, hook.powerSGD_hook)
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), **SETTINGS)
    rows, labels = (torch.tensor(np.split(part, 2)[rank]) for part in data())
    for _ in range(ROUNDS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(parallel(rows.to(dtype)), labels).backward()
        optimiser.step()
    return torch.cat([own.reshape(-1) for own in tensors_as_in_x(model, network)]).numpy()


def main():
    from mpi4py import MPI

    rank, os.environ["GLOO_SOCKET_IFNAME"] = MPI.COMM_WORLD.rank, "lo"
    distributed.init_process_group("gloo", Path("store").absolute().as_uri(), None, 2, rank)
    for network, precision in CASES:  # to be resumed on other ranks
        batches = {"method": [*METHODS.values()], "clients": 5, "batch": 8, "participation": 0.6}
        batches["observe_every"] = 2
        detmpi.train(
            job(network, precision, **batches, rounds=9, out=f"{network}-{precision}-9.h5")
        )

    detmpi.Network.normals = staticmethod(first_q)
    for network, precision in CASES:
        methods, out = ["adamw,lr=0", *METHODS.values()], f"{network}-{precision}"
        detmpi.train(job(network, precision, method=methods, exchange="peers", out=f"{out}.h5"))
        start = detmpi.read(f"{out}.h5").runs["adamw,lr=0"]["x"]
        ends = {name: trained_by_pytorch(network, precision, name, start, rank) for name in METHODS}
        if rank == 0:
            np.savez(out, start=start, **ends)
    distributed.barrier()
    MPI.Finalize()
    os._exit(0)  # gloo's threads now and then abort an ordinary exit


if __name__ == "__main__":
    main()
