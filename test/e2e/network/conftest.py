import json
from types import SimpleNamespace

import pytest

from egress import CLUSTER_DNS, NAMES, RULES, SERVICE, SERVICE_NAME
from outside import outside_world, running
from ramet_lab import layout, pki
from sandboxes import GUEST_PROGRAMS


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """A server of `files`: HTTPS on 7130 and HTTP on 7131. Its certificate omits forged.test."""
    folder, address = tmp_path_factory.mktemp("web"), "198.51.100.15"
    names = "api.test", "other.test", "mirror.test"
    pki.issue_to_server(folder / "tls", *names)
    files, log = folder / "files", folder / "web.log"
    files.mkdir()
    (files / "index.html").write_text("served")

    def requests():
        return [json.loads(line) for line in log.read_text().splitlines()[1:]]

    def keys(path):
        return [request["key"] for request in requests() if request["path"].startswith(path)]

    zone = dict.fromkeys([*names, "forged.test"], address)
    with (
        outside_world({layout.DNS_SERVER: zone}, folder / "dns.log"),
        running("web.py", log, address, 7130, folder / "tls", files),
    ):
        yield SimpleNamespace(address=address, files=files, keys=keys)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "servers.log"
    with outside_world({layout.DNS_SERVER: NAMES, CLUSTER_DNS: {SERVICE_NAME: SERVICE}}, path):
        yield path


@pytest.fixture
def seen(log):
    """Lists the events of one kind that the servers have had during this test."""
    start = log.stat().st_size

    def events(kind):
        lines = log.read_text()[start:].split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    return events


@pytest.fixture(scope="module")
def source(module_ramet, log):
    source = module_ramet.start_interpreter(network={"egress": RULES})
    source.evaluate((GUEST_PROGRAMS / "network.py").read_text())
    return source


@pytest.fixture
def fork(ramet, source):
    """Forks the source for the length of one test."""

    def make(**spec):
        name = ramet.new_name("sandbox", "fork")
        return ramet.sandbox(name, source={"fromSandbox": {"name": source.name}}, **spec)

    return make
