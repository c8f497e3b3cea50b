"""The measurements that go through the API server, the operator and the gateway."""

import base64
import http.client
import json
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
import sdks
from ramet_lab import layout, pki
from sandboxes import Namespace, Sandbox, manifest

GATEWAY = f"/api/v1/namespaces/{layout.SYSTEM_NAMESPACE}/services/ramet-gateway:http/proxy"
MARK = "the source was here"
DORMANT_VMMS = 16

SPAWN = """
import os, time
def spawn():
    start = time.monotonic()
    os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], {}), 0)
    return 1000 * (time.monotonic() - start)
[spawn() for _ in range(10)]
"""


def millis_since(start):
    return 1000 * (time.monotonic() - start)


class Api:
    """Keeps its connections, as a program that uses Ramet would."""

    def __init__(self, namespace):
        self.sandboxes = f"/apis/ramet.dev/v1/namespaces/{namespace}/sandboxes"
        self.secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._tls = ssl.create_default_context(cafile=pki.ADMIN / "ca.crt")
        self._tls.load_cert_chain(pki.ADMIN / "tls.crt", pki.ADMIN / "tls.key")
        server = json.loads(layout.KUBECONFIG.read_text())["clusters"][0]["cluster"]["server"]
        self._address = server.removeprefix("https://")
        self._idle = []

    def _open(self, method, path, body=None, headers=None):
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = http.client.HTTPSConnection(self._address, context=self._tls, timeout=600)
        connection.request(method, path, body, headers or {"Content-Type": "application/json"})
        response = connection.getresponse()
        assert response.status < 300, response.read()
        return connection, response

    def call(self, *request):
        connection, response = self._open(*request)
        body = response.read()
        self._idle.append(connection)
        return body

    def watch(self):
        """Yields each version of each Sandbox from now on."""
        version = json.loads(self.call("GET", self.sandboxes))["metadata"]["resourceVersion"]
        _, response = self._open("GET", f"{self.sandboxes}?watch=1&resourceVersion={version}")
        return (json.loads(line)["object"] for line in response)

    def credentials(self, sandbox):
        path = f"{self.secrets}/{sandbox['status']['tokenSecretName']}"
        token = base64.b64decode(json.loads(self.call("GET", path))["data"]["token"])
        return {"E2b-Sandbox-Id": sandbox["metadata"]["uid"], "X-Access-Token": token}

    @staticmethod
    def _streaming(credentials, method, message):
        request = json.dumps(message).encode()
        chunks = iter([struct.pack(">BI", 0, len(request)) + request])
        headers = {"Content-Type": "application/connect+json", **credentials}
        return "POST", f"{GATEWAY}/process.Process/{method}", chunks, headers

    def attach(self, credentials, pid):
        """A connection that waits for the output of that process."""
        request = self._streaming(credentials, "Connect", {"process": {"pid": pid}})
        connection, response = self._open(*request)
        assert b"event" in response.read(struct.unpack(">BI", response.read(5))[1])
        return connection

    def run(self, credentials, program, *args):
        message = {"process": {"cmd": program, "args": args}, "stdin": False}
        stream = self.call(*self._streaming(credentials, "Start", message))
        events = []
        while stream:
            end = 5 + struct.unpack_from(">BI", stream)[1]
            events.append(json.loads(stream[5:end]).get("event", {}))
            stream = stream[end:]
        assert events[-2]["end"]["exitCode"] == 0, events
        return b"".join(base64.b64decode(e.get("data", {}).get("stdout", "")) for e in events)


def ready_versions(versions, names):
    """Yields each of the named Sandboxes as it becomes Running."""
    waiting = set(names)
    for sandbox in versions:
        name, status = sandbox["metadata"]["name"], sandbox["status"]
        assert status["phase"] != "Failed", status
        if name in waiting and status["phase"] == "Running":
            waiting.remove(name)
            yield sandbox
        if not waiting:
            return


def await_rest():
    lab.wait_for(lambda: lab.metric("ramet_dormant_vmms") == DORMANT_VMMS, "dormant VMMs")
    time.sleep(1)


def new_fork(source, count):
    """Its name and manifest, once the node is at rest."""
    await_rest()
    name = source.namespace.new_name("sandbox", "fork")
    spec = {"source": {"fromSandbox": {"name": source.name}}}
    return name, manifest(name, spec if count == 1 else {**spec, "replicas": count})


def apply_to_commands(api, source, count):
    """The time until every child is Ready, and until each has answered a command."""

    def check(child):
        assert api.run(api.credentials(child), "/usr/bin/cat", "/run/mark").decode() == MARK

    name, fork = new_fork(source, count)
    names = [name] if count == 1 else [f"{name}-{index}" for index in range(count)]
    versions = api.watch()
    start = time.monotonic()
    with ThreadPoolExecutor(9) as pool:
        applied = pool.submit(source.namespace.apply, fork)
        checks = pool.map(check, ready_versions(versions, names))
        ready = millis_since(start)
        list(checks)
        answered = millis_since(start)
        applied.result()
    Sandbox(source.namespace, name).delete()
    return ready, answered


def sdk_fork_to_commands(source, key, count):
    await_rest()
    script, uid = Path(__file__).with_name("sdk_fork.py"), source.get()["metadata"]["uid"]
    url = f"http://{layout.HOST_ADDRESS}:8080"
    *answers, millis = sdks.run(
        *sdks.command(url, key, "python", "-B", script, uid, str(count))
    ).splitlines()
    assert answers == [MARK] * count
    source.namespace.kubectl("delete", "sandboxes", "-l", "ramet.dev/e2b")
    return float(millis)


def create_to_ready(api, source):
    """The time that a client sees, and the node's own."""
    name, fork = new_fork(source, 1)
    versions = api.watch()
    api.call("POST", api.sandboxes, json.dumps(fork))
    start = time.monotonic()
    timings = next(ready_versions(versions, [name]))["status"]["timings"]
    millis = millis_since(start)
    Sandbox(source.namespace, name).delete()
    return millis, sum(float(timings[part].removesuffix("ms")) for part in ("capture", "total"))


def commands_beside_streams(api, source, count):
    """Yields the time of each of some commands, while that many streams are open and idle."""
    credentials = api.credentials(source.get())
    pid = int(source.exec("sleep", "infinity", flags=["--detach"]).stdout)
    streams = [api.attach(credentials, pid) for _ in range(count)]
    for _ in range(20):
        start = time.monotonic()
        api.run(credentials, "/usr/bin/true")
        yield millis_since(start)
    source.sh('kill "$1"', str(pid))
    for stream in streams:
        stream.close()


def measure(sample, rounds):
    namespace = Namespace("bench")
    try:
        api = Api(namespace.name)
        source = namespace.start_interpreter()
        source.sh('printf %s "$1" >/run/mark; cat /run/mark', MARK)
        source.evaluate("heap = b'ramet-01' * (32 << 20)")

        credentials = api.credentials(source.get())
        as_json = {"Content-Type": "application/json", **credentials}
        listing = f"{GATEWAY}/process.Process/List"
        # Each goes one step further: to the operator, to the agent, and to a new process.
        requests = {
            "operator": lambda: api.call("GET", f"{GATEWAY}/health", None, credentials),
            "agent": lambda: api.call("POST", listing, iter([b"{}"]), as_json),
            "gateway": lambda: api.run(credentials, "/usr/bin/true"),
        }
        for _ in range(rounds):
            for millis in source.evaluate(SPAWN):
                sample("command.spawn_ms", millis)
            for name, request in requests.items():
                for _ in range(10):
                    start = time.monotonic()
                    request()
                    sample(f"command.{name}_ms", millis_since(start))

        for _ in range(2 * rounds):
            seen, node = create_to_ready(api, source)
            sample("ready.seen_ms", seen)
            sample("ready.node_ms", node)
        key = sdks.make_key(namespace)
        for count, repeats in [(1, 2 * rounds), (10, (rounds + 1) // 2), (16, 1), (100, 1)]:
            for _ in range(repeats):
                ready, answered = apply_to_commands(api, source, count)
                sample(f"apply_{count}.ready_ms", ready)
                sample(f"apply_{count}.fork_ms", answered)
                sample(f"sdk_{count}.fork_ms", sdk_fork_to_commands(source, key, count))
        # The API server has closed the connections that were idle for that long.
        api = Api(namespace.name)
        for count in 0, 200:
            for millis in commands_beside_streams(api, source, count):
                sample(f"streams_{count}.command_ms", millis)
    finally:
        namespace.clean_up()


def claim_to_command(api, pool):
    """Samples of one claim: until its first command has run, and of the parts that it stands on."""
    pool.wait_members(1)
    await_rest()
    name = pool.namespace.new_name("sandbox", "claim")
    body = json.dumps(manifest(name, {"source": {"fromPool": {"name": pool.name}}}))
    versions = api.watch()
    start = time.monotonic()
    api.call("POST", api.sandboxes, body)
    yield "write", millis_since(start)
    claim = next(ready_versions(versions, [name]))
    yield "ready", millis_since(start)
    credentials = api.credentials(claim)
    assert api.run(credentials, "/usr/bin/cat", "/mark").decode() == MARK
    yield "first_command", millis_since(start)
    yield "node", float(claim["status"]["timings"]["total"].removesuffix("ms"))

    pool.wait_members(1)
    time.sleep(2)
    for _ in range(3):
        start = time.monotonic()
        api.run(credentials, "/usr/bin/cat", "/mark")
        yield "later_command", millis_since(start)
    Sandbox(pool.namespace, name).delete()


def measure_claims(sample, rounds):
    namespace = Namespace("bench")
    try:
        api = Api(namespace.name)
        mark = ["sh", "-c", 'printf %s "$1" >/mark; cat /mark', "sh", MARK]
        pool = namespace.pool(image=lab.PYTHON, init=[mark], command=["sleep", "infinity"])
        for _ in range(3 * rounds):
            for name, millis in list(claim_to_command(api, pool)):
                sample(f"claim.{name}_ms", millis)
    finally:
        namespace.clean_up()
