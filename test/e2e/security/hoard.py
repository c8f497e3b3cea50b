"""hoard.py memory ADDRESS UID TOKEN
hoard.py calls ADDRESS PID UID:TOKEN...

Runs in the lab's network, and keeps what it takes until it is killed. The first holds unfinished
bodies until the gateway takes not even the smallest, and prints that refusal. The second opens all
the streams that each sandbox may have, and prints how many have been answered. Both print JSON.
"""

import contextlib
import http.client
import json
import resource
import signal
import struct
import sys
import time

STREAMS_PER_SANDBOX = 512
# What each unfinished body lacks. A byte of it is sent now and then, lest the request time out.
LACKING = 1000


def post(address, uid, token, method, body, lacking=0):
    connection = http.client.HTTPConnection(address, timeout=300)
    headers = {"E2b-Sandbox-Id": uid, "X-Access-Token": token}
    headers["Content-Length"] = len(body) + lacking
    connection.request("POST", f"/process.Process/{method}", body, headers)
    return connection


def hoard_memory(*target):
    held = []

    def fill():
        for size in 2 << 20, 128 << 10, 8 << 10, 512, 32, 2:
            body = b"{}".rjust(size)
            # The gateway may hang up on a body that it refuses.
            with contextlib.suppress(OSError):
                while post(*target, "List", body).getresponse().status == 200:
                    held.append((post(*target, "List", body, LACKING), size))
                    time.sleep(0.05)
        return post(*target, "List", b"{}").getresponse()

    while (refusal := fill()).status == 200:
        pass
    said = {"status": refusal.status, **json.load(refusal), "bytes": sum(size for _, size in held)}
    print(json.dumps(said), flush=True)
    while True:
        time.sleep(10)
        for connection, _ in held:
            with contextlib.suppress(OSError):
                connection.send(b" ")
        fill()


def hoard_calls(address, pid, *sandboxes):
    message = json.dumps({"process": {"pid": int(pid)}}).encode()
    body = struct.pack(">BI", 0, len(message)) + message
    held, errors = [], []
    for sandbox in sandboxes:
        who = sandbox.split(":")
        for connection in [
            post(address, *who, "Connect", body) for _ in range(STREAMS_PER_SANDBOX)
        ]:
            stream = connection.getresponse()
            first = json.loads(stream.read(struct.unpack(">BI", stream.read(5))[1]))
            held.append((connection, stream)) if "event" in first else errors.append(first)
    print(json.dumps({"streams": len(held), "errors": errors[:3]}), flush=True)
    signal.pause()


resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
{"memory": hoard_memory, "calls": hoard_calls}[sys.argv[1]](*sys.argv[2:])
