"""crowd.py ADDRESS UID TOKEN

Runs in the lab's network. Takes the gateway to its limits, and prints what it says there, as JSON.
"""

import http.client
import json
import resource
import struct
import sys

address, uid, token = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))


def post(method, body):
    connection = http.client.HTTPConnection(address, timeout=120)
    headers = {"E2b-Sandbox-Id": uid, "X-Access-Token": token}
    connection.request("POST", f"/process.Process/{method}", body, headers)
    return connection


def stream(method, message):
    body = json.dumps(message).encode()
    return post(method, struct.pack(">BI", 0, len(body)) + body)


def attach(count):
    connections = [stream("Connect", {"process": {"pid": pid}}) for _ in range(count)]
    return [connection.getresponse() for connection in connections]


def next_message(response):
    return json.loads(response.read(struct.unpack(">BI", response.read(5))[1]))


def unary(method, body):
    response = post(method, body).getresponse()
    return {"status": response.status, **json.load(response)}


said = {"large": unary("List", b" " * (3 << 20) + b"{}")}

# This stream stays, as one of the crowd: one that is dropped keeps its place until that is noticed.
sleeper = stream("Start", {"process": {"cmd": "sleep", "args": ["1000"]}}).getresponse()
pid = next_message(sleeper)["event"]["start"]["pid"]

streams = attach(199)
command = stream("Start", {"process": {"cmd": "sh", "args": ["-c", "exit 7"]}}).getresponse()
said["command"] = [next_message(command) for _ in range(2)][-1]["event"]["end"]["exitCode"]
command.read()
streams += attach(312)
said["streams"] = 1 + sum("event" in next_message(each) for each in streams)
said["surplus"] = next_message(*attach(1))["error"]
said["meanwhile"] = unary("List", b"{}")["status"]
print(json.dumps(said))
