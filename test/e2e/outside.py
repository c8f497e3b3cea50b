"""The world outside the node, in the lab's network namespace."""

import contextlib
import json
import sys
from pathlib import Path

import lab

# On which network/servers.py echoes. On the last it speaks first.
PORT, OTHER_PORT, GREETING_PORT = 7101, 7102, 7109


@contextlib.contextmanager
def running(script, log, *arguments):
    """One of the servers in network/, from when it has printed its first line to `log`."""
    argv = sys.executable, Path(__file__).parent / "network" / script, *map(str, arguments)
    with log.open("w") as output, lab.server(*argv, stdout=output):
        lab.wait_for(log.read_text, f"{script} to start")
        yield


def outside_world(zones, log):
    """`zones` has the names that each DNS server knows, by its address."""
    return running("servers.py", log, json.dumps(zones))
