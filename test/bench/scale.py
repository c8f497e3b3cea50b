"""The operator with thousands of Sandboxes, on the real API server and a stand-in husk.

`run` starts it with a number of rounds and a RAMET_LAB_DIR of its own, and reads its samples from
standard output.
"""

import json
import os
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


def operator_cpu_ms():
    fields = Path(f"/proc/{Daemon('operator').pid()}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) * 1000 / os.sysconf("SC_CLK_TCK")


def operator_peak_mib():
    status = Path(f"/proc/{Daemon('operator').pid()}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def writes(api):
    """Of anything that the operator can write but its Lease, by anybody."""
    kinds = ("sandboxes", "branches", "sandboxpools", "secrets", "events", "services", "pods")
    return sum(
        float(line.split()[-1])
        for line in api.call("GET", "/metrics").decode().splitlines()
        if line.startswith("apiserver_request_total")
        and any(f'resource="{kind}"' in line for kind in kinds)
        and not any(f'verb="{verb}"' in line for verb in ("GET", "LIST", "WATCH"))
    )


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


def measure():
    api = Api("default")
    for first, last in (0, 500), (500, 4500), (4500, 5000):
        millis, cpu = add(api, range(first, last))
        settle(api)
        if last - first == 500:
            yield from [(f"objects_{last}.each_ms", millis), (f"objects_{last}.cpu_ms", cpu)]
    before = settle(api)
    time.sleep(REST_SECONDS)
    yield "objects_5000.operator_mib", operator_peak_mib()

    # A new leader lists them all, and looks at each.
    elections = lab.logs("operator").count("this replica leads")
    lab.restart("operator")
    lab.wait_for(lambda: lab.logs("operator").count("this replica leads") > elections, "a leader")
    time.sleep(REST_SECONDS / 3)
    yield "objects_5000.operator_mib", operator_peak_mib()
    yield "objects_5000.writes_at_rest", writes(api) - before


def run_round():
    try:
        lab.run(lab.HACK_LAB, "up", "--only=cluster")
        lab.restart("operator")
        program = layout.build_directory() / "bin/ramet-stand-in"
        with lab.server(program, layout.INNER_KUBECONFIG, pki.HUSK, f"{layout.HOST_ADDRESS}:7443"):
            lab.wait_for(lambda: "stand-in: connected" in lab.logs("operator"), "the stand-in")
            for name, value in measure():
                print(name, value, sep="\t", flush=True)
    finally:
        lab.run(lab.HACK_LAB, "down")


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        run_round()
