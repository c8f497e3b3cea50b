"""Past a limit, the refusal is quick and says which."""

import json
from pathlib import Path

import lab
from ramet_lab import layout


def test_requests_and_streams_have_limits(ramet):
    sandbox = ramet.start(lab.BUSYBOX)
    who = sandbox.get()["metadata"]["uid"], sandbox.token()
    crowd = Path(__file__).with_name("crowd.py")
    said = json.loads(lab.net("python3", crowd, f"{layout.HOST_ADDRESS}:8080", *who))

    assert said["large"]["status"] == 400 and "3 MiB" in said["large"]["message"]
    assert (said["command"], said["streams"], said["meanwhile"]) == (7, 512, 200)
    assert said["surplus"]["code"] == "resource_exhausted" and "512" in said["surplus"]["message"]
    lab.wait_for(lambda: sandbox.sh("echo free") == "free", "the streams to be let go")
