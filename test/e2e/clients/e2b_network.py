"""e2b_network.py TEMPLATE ADDRESS: the template has guest/https.py loaded. ADDRESS serves it."""

import sys

from e2b import Sandbox

TEMPLATE, ADDRESS = sys.argv[1:]
HOSTS = ["api.test", "other.test", ADDRESS]


def reached(sandbox):
    script = f"for to in {' '.join(HOSTS)}; do ! (: >/dev/tcp/$to/7131) || echo $to; done"
    return sandbox.commands.run(script).stdout.split()


def ask_server(sandbox):
    ask = "printf %s \"get('/?sdk')\" >/run/requests; cat /run/replies"
    assert "served" in sandbox.commands.run(ask).stdout


sandbox = Sandbox.create(TEMPLATE, allow_internet_access=True)
assert reached(sandbox) == HOSTS
for network, expected in [
    ({"allow_internet_access": False}, []),
    ({"deny_out": [ADDRESS]}, []),
    ({"allow_out": ["other.test"], "deny_out": ["0.0.0.0/0"]}, ["other.test"]),
    ({}, HOSTS),
]:
    sandbox.update_network(network)
    assert reached(sandbox) == expected, network
sandbox.kill()

rules = {"api.test": [{"transform": {"headers": {"Authorization": "sdk-key"}}}]}
inherit = {"ramet.dev/secret-inheritance": "inherit"}
sandbox = Sandbox.create(TEMPLATE, network={"rules": rules}, metadata=inherit)
ask_server(sandbox)
forks = sandbox.fork(count=2)
sandbox.kill()
for fork in forks:
    ask_server(fork)
print("passed")
