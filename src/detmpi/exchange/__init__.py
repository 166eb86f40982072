"""How a round's messages travel.

A method talks to a `Network` (network.py), which draws, compresses and times. An *exchange*
carries the result over MPI in both directions: *up* from the clients, and *down* to all of them.
A *tally* is what a round cost one client, as if it had a link of its own.
"""

from detmpi.exchange.base import Exchange
from detmpi.exchange.central import Gather, Reduce, Relay
from detmpi.exchange.peers import Peers

EXCHANGES: dict[str, type[Exchange]] = {
    "gather": Gather,
    "reduce": Reduce,
    "relay": Relay,
    "peers": Peers,
}
