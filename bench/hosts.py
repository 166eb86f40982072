"""Several hosts on one machine, as network namespaces on a bridge. Needs root."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

# Without these, MPI finds shared memory between the namespaces and skips the link.
OVER_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}


def _call(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


@dataclass(frozen=True)
class Hosts:
    names: list[str]
    switch: str
    shell: Path  # stands in for ssh: shell HOST WORDS...

    def on(self, host: str, *command: object) -> list[str]:
        return [str(self.shell), host, shlex.join(map(str, command))]

    def shape(self, rate: str, packet: int = 1500, packets: int = 1) -> None:
        """Limit the first host's link, in both directions. So many `packets` pass at once."""
        for name in self.names:
            _call("ip", "-n", name, "link", "set", "eth0", "mtu", packet)
        limit = "root", "tbf", "rate", rate, "burst", packets * (packet + 20), "limit", "4mb"
        _call("tc", "-n", self.switch, "qdisc", "replace", "dev", "port0", *limit)
        _call("tc", "-n", self.names[0], "qdisc", "replace", "dev", "eth0", *limit)

    @contextmanager
    def delayed(self, milliseconds: float) -> Iterator[None]:
        """Delay the first host's link each way, through Debian's vde-switch and vde-wirefilter.

        The kernel's own netem is often missing from containers.
        """
        ip, hub = ("ip", "-n", self.switch), self.shell.with_name("hub")
        _call(*ip, "link", "add", "bridge1", "up", "type", "bridge")
        for tap, bridge in ("near", "bridge1"), ("far", "bridge0"):
            _call(*ip, "tuntap", "add", tap, "mode", "tap")
            _call(*ip, "link", "set", tap, "master", bridge, "up")
        _call(*ip, "link", "set", "port0", "master", "bridge1")
        with ExitStack() as running:

            def start(*command: object) -> None:
                words = list(map(str, ("ip", "netns", "exec", self.switch, *command)))
                words = ["nice", "-n", "-10", *words]  # spinning ranks would hold packets up
                # Both end when their input does, so they cannot outlive this process.
                process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
                running.enter_context(process)
                running.callback(process.terminate)
                time.sleep(1)
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} ended at once; is it installed?")

            start("vde_switch", "--hub", "--tap", "near", "--sock", hub)
            start("wirefilter", "-v", f"{hub}:tap://far", "-d", milliseconds)
            yield

    def counted(self) -> tuple[int, int]:
        """Bytes that the first host's interface has received and sent."""
        [link] = json.loads(_call("ip", "-n", self.names[0], "-s", "-j", "link", "show", "eth0"))
        return link["stats64"]["rx"]["bytes"], link["stats64"]["tx"]["bytes"]


@contextmanager
def hosts(folder: Path, count: int = 2) -> Iterator[Hosts]:
    """Nothing is added to the machine's own namespace."""
    *names, switch = (f"dm{os.getpid()}{suffix}" for suffix in [*"abcdefgh"[:count], "sw"])
    with ExitStack() as cleanup:
        for name in switch, *names:
            _call("ip", "netns", "add", name)
            cleanup.callback(_call, "ip", "netns", "delete", name)
        _call("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        addresses = ["127.0.0.1 localhost"]
        for number, name in enumerate(names):
            port, address = f"port{number}", f"10.77.0.{number + 1}"
            cable = "type", "veth", "peer", "eth0", "netns", name
            _call("ip", "-n", switch, "link", "add", port, *cable)
            _call("ip", "-n", switch, "link", "set", port, "master", "bridge0", "up")
            _call("ip", "-n", name, "link", "set", "eth0", "addrgenmode", "none")
            _call("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for device in "lo", "eth0":
                _call("ip", "-n", name, "link", "set", device, "up")
            addresses.append(f"{address} {name}")
        (folder / "hosts").write_text("\n".join(addresses) + "\n")
        shell = folder / "on"
        shell.write_text(
            "#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nhost=$1\nshift\n"
            'exec ip netns exec "$host" unshare --uts bash -c '
            f'"hostname $host; mount --bind {folder / "hosts"} /etc/hosts; exec $*"\n'
        )
        shell.chmod(0o755)
        yield Hosts(names, switch, shell)
