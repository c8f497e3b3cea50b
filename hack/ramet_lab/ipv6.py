"""With RAMET_LAB_IPV6_FIRST set, a lab with --helm is dual-stack, and prefers IPv6."""

import os

from .layout import Node

FIRST = bool(os.environ.get("RAMET_LAB_IPV6_FIRST"))
HOST_ADDRESS = "fd77::1"
POD_CIDR = "fd79::/48"
SERVICE_CIDR = "fd96::/112"
API_SERVICE = "fd96::1"


def address_of(node: Node) -> str:
    return f"fd77::{10 + node.number}"


def pod_cidr_of(node: Node) -> str:
    return f"fd79:0:0:{node.number}::/64"


def listed(ipv6: str, ipv4: str) -> str:
    """As Kubernetes' flags take one of each family."""
    return f"{ipv6},{ipv4}" if FIRST else ipv4
