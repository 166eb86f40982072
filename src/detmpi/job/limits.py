"""Refuse at once what would fail late."""

import os

from detmpi.comm.channel import LARGEST_MESSAGE
from detmpi.comm.group import Group
from detmpi.errors import InputError
from detmpi.exchange import EXCHANGES
from detmpi.formatting import size
from detmpi.sketches.catalogue import message_bytes
from detmpi.spec import RunSpec

_VECTORS_A_CLIENT = 6  # a method's state, and what a round makes of it


def memory_per_rank(group: Group) -> int:
    """The smallest even share of a host's memory, or of SLURM's grant there."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(
        os.environ.get("SLURM_CPUS_ON_NODE", 0)
    )
    granted = (per_cpu or int(os.environ.get("SLURM_MEM_PER_NODE", 0))) * 2**20
    hosts = group.collect((group.host, min(total, granted or total)))
    names = [name for name, _ in hosts]
    return group.share(min((mem // names.count(name) for name, mem in set(hosts)), default=0))


def check_state(clients_a_rank: int, dimension: int, memory: int) -> None:
    if (needed := _VECTORS_A_CLIENT * 8 * clients_a_rank * dimension) > memory:
        raise InputError(
            f"{clients_a_rank:,} clients in {dimension:,} dimensions would not fit: they need "
            f"{size(needed)} of memory a rank, with {size(memory)} at hand. Use more nodes"
        )


def check_gather(clients: int, dimension: int) -> None:
    if (needed := 8 * clients * dimension) > LARGEST_MESSAGE:
        raise InputError(
            f"a round of {clients:,} clients gathers {size(needed)}, over the 2 GiB limit of a "
            "message; use fewer clients, or --exchange reduce with shorter messages"
        )


def check_messages(spec: RunSpec, dimension: int) -> None:
    if not EXCHANGES[spec.exchange].adds_on_the_way:
        check_gather(spec.clients, dimension)
    elif spec.sketch != "none":
        message = message_bytes(spec.build_sketch(spec.sketch, dimension))
        check_gather(spec.clients, -(-message // 8))
