"""What the network model adds to a report, and its options."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from detmpi.core.errors import InputError
from detmpi.report.analysis import prediction as model
from detmpi.report.analysis.comparison import Contest
from detmpi.report.analysis.prediction import MOST_CLIENTS
from detmpi.report.part import Facts, Note, Part, View
from detmpi.store.calibration import Link, read_link

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_BYTES = {
    f"{prefix}{unit}{per}": factor * share
    for prefix, factor in {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}.items()
    for unit, share in {"B": 1, "bit": 1 / 8}.items()
    for per in ("", "/s")
}


def _quantity(text: str, units: dict[str, float], example: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*(?:e[+-]?\d\d?)?) ?(\D+)", text)
    if not found or found[2] not in units:
        raise argparse.ArgumentTypeError(f"{text!r} is no number with a unit, as in {example}")
    return float(found[1]) * units[found[2]]


class WhatIf(Part):
    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("what if").add_argument
        add(
            "--calibration",
            type=Path,
            metavar="FILE",
            help="a network that `detmpi calibrate` measured",
        )
        add(
            "--latency",
            type=lambda text: _quantity(text, _SECONDS, "50us or 2ms"),
            metavar="TIME",
            help="of one hop, as in 50us",
        )
        add(
            "--bandwidth",
            type=lambda text: _quantity(text, _BYTES, "100Mbit or 12MB"),
            metavar="RATE",
            help="of the server's link, as in 100Mbit or 12MB",
        )
        add(
            "--clients",
            type=float,
            metavar="N",
            help=f"each on a rank of its own; up to {MOST_CLIENTS:,}",
        )

    def __init__(self, chosen: argparse.Namespace | None = None) -> None:
        clients = chosen.clients if chosen else None
        if clients is not None and not (1 <= clients <= MOST_CLIENTS and clients.is_integer()):
            raise InputError(f"--clients must be a whole number between 1 and {MOST_CLIENTS:,}")
        self.clients = None if clients is None else int(clients)
        self.link = _link(chosen) if chosen else None

    def of_contest(self, contest: Contest) -> Facts:
        return {"modelled": model.what_if(contest, self.link, self.clients) if self.link else []}

    def of_report(self, contests: list[Contest]) -> Facts:
        return {"network": self.link and vars(self.link) | {"clients": self.clients}}

    @staticmethod
    def contest_views(contest: Contest, facts: Facts, found: Facts) -> Iterator[View]:
        if found["network"]:
            yield model.table(facts["modelled"], found["network"])
            if chart := model.chart(contest, facts["modelled"], found["network"]):
                yield chart
        else:
            hint = "What if the network were another? Add --bandwidth 100Mbit --latency 5ms."
            yield Note(hint, page_only=True)


def _link(chosen: argparse.Namespace) -> Link | None:
    """Given values win over calibrated ones."""
    known = read_link(chosen.calibration) if chosen.calibration else None
    latency = known.latency if known and chosen.latency is None else chosen.latency
    if chosen.bandwidth is not None and latency is not None:
        if chosen.bandwidth == 0:
            raise InputError("--bandwidth must be above 0")
        return Link(latency, chosen.bandwidth, chosen.bandwidth)
    if known:
        return Link(latency, known.uplink, known.downlink)
    if (latency, chosen.bandwidth, chosen.clients) != (None, None, None):
        raise InputError("a prediction needs --latency and --bandwidth, or --calibration")
    return None
