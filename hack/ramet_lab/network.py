"""The lab's network: a bridge in a namespace that has no route out."""

import os
from pathlib import Path

from . import ipv6, layout
from .layout import STATE, LabError
from .processes import NAMESPACES, Daemon, inside, run


def start() -> None:
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise LabError("the lab needs /dev/net/tun, which is missing or closed to this user")
    NAMESPACES.start(["unshare", "--map-root-user", "--net", "--mount", "sleep", "infinity"])
    NAMESPACES.wait_until(lambda: _command_name(NAMESPACES.pid()) == "sleep")

    commands = [
        "link set lo up",
        "link add name lab type bridge",
        # Otherwise the bridge's MAC changes as taps join it.
        "link set lab address 02:00:00:77:00:01 up",
        f"address add {layout.HOST_ADDRESS}/24 dev lab",
    ]
    for cidr in (layout.OUTSIDE_CIDR, layout.CLUSTER_CIDR, layout.BLOCKED_CIDR):
        commands.append(f"route add local {cidr} dev lo")
    for node in layout.ALL_NODES:
        commands.append(f"tuntap add {node.name} mode tap")
        commands.append(f"link set {node.name} master lab up")
        commands.append(f"route add {node.pod_cidr} via {node.address}")
    if ipv6.FIRST:
        commands.append(f"address add {ipv6.HOST_ADDRESS}/64 dev lab nodad")
        for node in layout.ALL_NODES:
            commands.append(f"route add {ipv6.pod_cidr_of(node)} via {ipv6.address_of(node)}")
    run(*inside("ip", "-batch", "-"), stdin="\n".join(commands) + "\n")

    hosts = STATE / "hosts"
    registry_host = layout.REGISTRY.partition(":")[0]
    # The file server of a node in Bochs refuses a client whose name it can't look up.
    names = "".join(f"{node.address} {node.name}\n" for node in layout.ALL_NODES)
    hosts.write_text(f"127.0.0.1 localhost\n{layout.HOST_ADDRESS} {registry_host}\n{names}")
    run(*inside("mount", "--bind", hosts, "/etc/hosts"))


def _command_name(pid: int | None) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip() if pid else ""


def expose(socket: Path, address: str) -> None:
    """Leads a Unix socket, which the host can reach, to a TCP address in the lab."""
    Daemon(f"{socket.stem}-socket").start(
        inside(
            "socat", f"UNIX-LISTEN:{socket},fork,unlink-early,backlog=128", f"TCP:{address},nodelay"
        )
    )


def publish(socket: Path, port: int) -> None:
    """Leads a port on the host's loopback to a Unix socket."""
    listen = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128"
    Daemon(f"{socket.stem}-port").start(["socat", listen, f"UNIX-CONNECT:{socket}"])
