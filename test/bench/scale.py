"""The operator with thousands of Sandboxes, on the real API server and stand-in husks.

`run` starts it with a number of rounds and a RAMET_LAB_DIR of its own, and reads its samples from
standard output.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
from cluster import Api, ready_versions
from ramet_lab import layout, pki
from ramet_lab.processes import Daemon
from sandboxes import manifest

REST_SECONDS = 30
# As many as a stand-in takes.
ON_EACH_NODE = 50
SIZES = 1000, 10000


def operator_cpu_ms():
    fields = Path(f"/proc/{Daemon('operator').pid()}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) * 1000 / os.sysconf("SC_CLK_TCK")


def operator_peak_mib():
    status = Path(f"/proc/{Daemon('operator').pid()}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def requests(api, verbs):
    """Of anything that the operator can write but its Lease, by anybody."""
    kinds = ("sandboxes", "branches", "sandboxpools", "secrets", "events", "services", "pods")
    return sum(
        float(line.split()[-1])
        for line in api.call("GET", "/metrics").decode().splitlines()
        if line.startswith("apiserver_request_total")
        and any(f'resource="{kind}"' in line for kind in kinds)
        and any(f'verb="{verb}"' in line for verb in verbs)
    )


def writes(api):
    return requests(api, ("POST", "PUT", "PATCH", "APPLY", "DELETE"))


def all_requests(api):
    return writes(api) + requests(api, ("GET", "LIST"))


def add(api, numbers):
    """Returns the milliseconds for each: on the clock, and of the operator's processor time."""
    names = [f"sandbox-{number}" for number in numbers]
    bodies = [json.dumps(manifest(name, {"source": {"image": "none"}})) for name in names]
    versions = api.watch()
    start, cpu = time.monotonic(), operator_cpu_ms()
    with ThreadPoolExecutor(4) as pool:
        created = pool.map(lambda body: api.call("POST", api.sandboxes, body), bodies)
        assert sum(1 for _ in ready_versions(versions, names)) == len(list(created))
    return 1000 * (time.monotonic() - start) / len(names), (operator_cpu_ms() - cpu) / len(names)


def settle(api):
    """Events follow the objects that they are about."""
    last = None
    while last != (last := writes(api)):
        time.sleep(2)
    return last


@contextlib.contextmanager
def stand_ins(api, first, end):
    for number in range(first, end):
        status = {"addresses": [{"type": "InternalIP", "address": f"10.78.0.{number + 1}"}]}
        node = {"metadata": {"name": f"stand-in-{number}"}, "status": status}
        api.call("POST", "/api/v1/nodes", json.dumps(node))
    program = layout.build_directory() / "bin/ramet-stand-in"
    arguments = [layout.INNER_KUBECONFIG, pki.HUSK, layout.HOST_ADDRESS, str(first), str(end)]
    with lab.server(program, *arguments, stderr=subprocess.DEVNULL):
        last = f"stand-in-{end - 1}: connected"
        lab.wait_for(lambda: last in lab.logs("operator"), "the stand-ins", 600)
        yield


def restart_and_rest(api):
    """A new leader lists all objects, and looks at each."""
    before, asked = settle(api), all_requests(api)
    elections = lab.logs("operator").count("this replica leads")
    lab.restart("operator")
    lab.wait_for(lambda: lab.logs("operator").count("this replica leads") > elections, "a leader")
    # Until it takes under a twentieth of a processor.
    spent = -1000
    while spent + 100 < (spent := operator_cpu_ms()):
        time.sleep(2)
    yield "start_cpu_ms", spent
    yield "start_requests", all_requests(api) - asked
    time.sleep(REST_SECONDS)
    yield "rest_cpu_ms", operator_cpu_ms() - spent
    yield "operator_mib", operator_peak_mib()
    yield "writes_at_rest", writes(api) - before


def measure():
    api, made = Api("default"), 0
    with contextlib.ExitStack() as nodes:
        for size in SIZES:
            nodes.enter_context(stand_ins(api, made // ON_EACH_NODE, size // ON_EACH_NODE))
            add(api, range(made, size - 500))
            settle(api)
            asked, made = all_requests(api), size
            millis, cpu = add(api, range(size - 500, size))
            settle(api)
            figures = [("each_ms", millis), ("cpu_ms", cpu), ("operator_mib", operator_peak_mib())]
            # Less the one that made it.
            figures.append(("requests", (all_requests(api) - asked) / 500 - 1))
            for name, value in [*figures, *restart_and_rest(api)]:
                yield f"objects_{size}.{name}", value


def run_round():
    try:
        lab.run(lab.HACK_LAB, "up", "--only=cluster")
        lab.restart("operator")
        for name, value in measure():
            print(name, value, sep="\t", flush=True)
    finally:
        lab.run(lab.HACK_LAB, "down")


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        run_round()
