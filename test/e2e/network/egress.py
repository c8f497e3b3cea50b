"""The servers and names that the tests of egress share, and the rules of their `source`."""

from outside import PORT
from ramet_lab import layout

LISTED, NAMED, UNLISTED = "198.51.100.11", "198.51.100.12", "198.51.100.13"
IN_CLUSTER, BLOCKED = "10.78.0.11", "203.0.113.11"
NODE, NODE_PORT = layout.ALL_NODES[0].address, 9464
CLUSTER_DNS, SERVICE, SERVICE_NAME = "10.78.0.53", "10.96.0.77", "db.e2e.svc.cluster.local"
NAMES = {
    "api.test": NAMED,
    "a.wild.test": NAMED,
    "wild.test": NAMED,
    "unlisted.test": UNLISTED,
    "alias.wild.test": "middle.test",
    "middle.test": "wild.test",
    "sly.wild.test": "cluster.wild.test",
    "node.wild.test": NODE,
    "cluster.wild.test": IN_CLUSTER,
    "blocked.wild.test": BLOCKED,
}
RULES = [
    {"cidr": f"{LISTED}/32", "ports": [PORT]},
    {"host": "api.test", "ports": [PORT]},
    {"host": "*.wild.test", "ports": [PORT]},
]
AMONG_GUESTS = "nsenter", "--net=/run/ramet/netns"
OK, REFUSED, RESET, NO_NAME = "ok", "ECONNREFUSED", "ECONNRESET", "no such name"


def assert_reaches(sandbox, expected):
    outcomes = sandbox.evaluate(f"[reach(*target) for target in {list(expected)}]")
    assert dict(zip(expected, outcomes, strict=True)) == expected
