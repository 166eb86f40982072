"""Data-parallel training with Muon."""

from detmpi.core.state import Part
from detmpi.methods.adamw import ServerAdamW
from detmpi.optim.muon import Muon


def short_run_muon() -> Muon:
    """With the settings that served the packaged models best, in runs of 240 steps."""
    return Muon(lr=0.025, momentum=0.8, adam_ratio=0.85, beta1=0.7)


class ServerMuon(ServerAdamW):
    """The server takes Muon's step along the participants' mean gradient, and sends the move."""

    optimiser = Part(short_run_muon(), "server")
