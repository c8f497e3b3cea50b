"""Where everything in the lab is: its files and its addresses."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("RAMET_CACHE") or Path.home() / ".cache/ramet")
TOOLS = CACHE / "tools/bin"

# Each checkout has a lab of its own. The name is short because it holds Unix sockets.
STATE = Path(
    os.environ.get("RAMET_LAB_DIR") or CACHE / f"labs/{zlib.crc32(bytes(CHECKOUT)):08x}"
).resolve()
KUBECONFIG = STATE / "kubeconfig"
# The same credentials, with the API server's address inside the lab.
INNER_KUBECONFIG = STATE / "inner-kubeconfig"
SYSTEM_NAMESPACE = "ramet-system"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# The bridge, on which the control plane, the registry and the operator listen.
BRIDGE_CIDR = "10.77.0.0/24"
HOST_ADDRESS = "10.77.0.1"
REGISTRY = "registry.lab:5000"
# Husks also speak plain HTTP to this one, which a test can start.
SPARE_REGISTRY = "registry.lab:5001"

# Every address in these ranges is local to the lab's network namespace, for tests' servers.
OUTSIDE_CIDR = "198.51.100.0/24"
CLUSTER_CIDR = "10.78.0.0/24"
BLOCKED_CIDR = "203.0.113.0/24"
# With --helm.
POD_CIDR = "10.79.0.0/16"
SERVICE_CIDR = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
DNS_SERVER = "198.51.100.53:53"


# The unpacked packages of the nodes' kernels, by version.
NODE_KERNELS = {"6.12": CACHE / "node-kernel", "6.1": CACHE / "node-kernel-6.1"}


@dataclass(frozen=True)
class Hardware:
    """What kind of machine a node is."""

    # One of bochs.MODELS, or "default": the host's with nested KVM, or else an AMD in QEMU.
    processor: str = "default"
    kernel: str = "6.12"
    # Of the node's kernel and its guests'. The chart leaves them on, but they are slow to emulate.
    mitigations: str = "off"


@dataclass(frozen=True)
class Node:
    number: int

    @property
    def name(self) -> str:
        return f"node-{self.number}"

    @property
    def address(self) -> str:
        return f"10.77.0.{10 + self.number}"

    @property
    def mac(self) -> str:
        return f"02:00:00:77:01:{self.number:02x}"

    @property
    def pod_cidr(self) -> str:
        return f"10.79.{self.number}.0/24"

    @property
    def socket(self) -> Path:
        return STATE / f"{self.name}.sock"

    @property
    def hardware_file(self) -> Path:
        return STATE / f"{self.name}.hardware"

    @property
    def hardware(self) -> Hardware:
        file = self.hardware_file
        return Hardware(**json.loads(file.read_text())) if file.exists() else Hardware()


ALL_NODES = [Node(1), Node(2)]
NODE_COUNT_FILE = STATE / "node-count"


def nodes_in_use() -> list[Node]:
    return ALL_NODES[: int(NODE_COUNT_FILE.read_text()) if NODE_COUNT_FILE.exists() else 1]


HELM_MARK = STATE / "helm"


def uses_helm() -> bool:
    return HELM_MARK.exists()


class LabError(Exception):
    """A failure whose message is all that the user needs."""


def build_directory() -> Path:
    """$RAMET_BUILD, or else the directory that the running lab was started from."""
    return Path(os.environ.get("RAMET_BUILD") or _last_build()).resolve()


def _last_build() -> Path:
    link = STATE / "build"
    return link if link.is_symlink() else CHECKOUT / "build"
