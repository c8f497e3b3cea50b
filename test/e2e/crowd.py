"""crowd.py ADDRESS UID TOKEN PID

Runs in the lab's network. Takes the gateway to its limits, and prints what it says there, as JSON.
"""

import http.client
import json
import resource
import socket
import struct
import sys

address, uid, token, pid = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
PROCESS = json.dumps({"process": {"pid": int(pid)}}).encode()


def post(method, body):
    connection = http.client.HTTPConnection(address, timeout=120)
    headers = {"E2b-Sandbox-Id": uid, "X-Access-Token": token}
    connection.request("POST", f"/process.Process/{method}", body, headers)
    return connection


def attach():
    return post("Connect", struct.pack(">BI", 0, len(PROCESS)) + PROCESS)


def first_message(response):
    return json.loads(response.read(struct.unpack(">BI", response.read(5))[1]))


def unary(method, body):
    response = post(method, body).getresponse()
    return {"status": response.status, **json.load(response)}


said = {"large": unary("List", b" " * (3 << 20) + b"{}")}

streams = [connection.getresponse() for connection in [attach() for _ in range(512)]]
said["streams"] = sum("event" in first_message(stream) for stream in streams)
said["surplus"] = first_message(attach().getresponse())["error"]
said["meanwhile"] = unary("List", b"{}")["status"]

host, port = address.split(":")
idle = [socket.create_connection((host, int(port))) for _ in range(4096 - 512)]
said["crowded"] = unary("List", b"{}")
print(json.dumps(said))
