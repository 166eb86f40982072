"""Gradient descent that goes wrong in its tenth round, in the way that the file `mishap` says."""

import os
import signal
import time
from pathlib import Path

import detmpi
from detmpi.comm.mpi import MPI


def interrupt_twice():
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)


def refuse():
    raise detmpi.InputError("planted")


def stall_after_ctrl_c():
    signal.raise_signal(signal.SIGINT)
    deadline = time.monotonic() + 60
    while not Path("r.h5").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)  # as mpirun does at a second Ctrl-C


MISHAPS = {
    "exception": lambda: 1 / 0,
    "memory": lambda: bytearray(2**60),
    "interrupt": interrupt_twice,
    "refusal": refuse,
    "stall": stall_after_ctrl_c,
}


class Unlucky(detmpi.Method):
    step_size = staticmethod(lambda ell, *_: 1 / ell)

    def start(self, net):
        self.done = 0

    def round(self, net):
        self.done += 1
        if self.done == 10 and Path("mishap").exists():
            kind, *ranks = Path("mishap").read_text().split()
            if str(MPI.COMM_WORLD.rank) in ranks:
                MISHAPS[kind]()
        self.x = net.step(self.x, net.average(net.whole(net.gradients(self.x))))
