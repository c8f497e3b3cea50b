"""A sandbox's Service."""

import hashlib

import pytest

import lab
from sandboxes import Namespace, each
from services import add_pod, endpoint, fetch, slices

SERVER = [
    *("sh", "-c"),
    "mkdir /www; head -c 2m /dev/urandom >/www/big; ln -s /run/ramet/name /www; httpd -f -h /www",
]
WEB = {"ports": [{"name": "web", "port": 80}], "readiness": {"tcpSocket": {"port": 80}}}


@pytest.fixture
def server(ramet):
    return ramet.start(lab.BUSYBOX, command=SERVER, **WEB)


def test_a_service_leads_to_the_guest_and_to_no_other(ramet, server):
    (port,) = ramet.get("service", server.name)["spec"]["ports"]
    assert (port["name"], port["port"]) == ("web", 80)
    big = fetch(endpoint(server), "big", input=b"")
    assert hashlib.md5(big).hexdigest() == server.sh("md5sum /www/big").split()[0]
    for child in server.fork(replicas=2, ports=WEB["ports"]).children():
        assert fetch(endpoint(child)).strip() == child.name
    assert not slices(server.fork())

    direct = f"TCP:{server.status()['address']}:80,connect-timeout=2"
    assert lab.run(lab.HACK_LAB, "node", "socat", "-u", "/dev/null", direct, check=False).returncode

    address = endpoint(server)
    ramet.kubectl("delete", "service", server.name)
    lab.wait_for(lambda: ramet.get("service", server.name), "the Service to come back")
    server.patch(ports=None)
    server.wait_ready()
    assert not slices(server) and fetch(address, check=False) == ""
    assert ramet.kubectl("get", "service", server.name, check=False).returncode != 0


def test_a_port_is_open_only_to_its_namespace_or_to_those_that_it_names(ramet, server):
    own, other, stranger = "10.78.0.21", "10.78.0.22", "10.78.0.23"
    add_pod(ramet, ramet.new_name("pod", "own"), own)
    add_pod(Namespace("clients"), "other", other)

    def served():
        def asks(client):
            target = f"TCP:{address},bind={client}"
            request = "GET /name HTTP/1.0\r\n\r\n"
            return server.name in lab.net("socat", "-t30", "-", target, input=request, check=False)

        clients = [own, other, stranger]
        return [client for client, yes in zip(clients, each(asks, clients), strict=True) if yes]

    address = endpoint(server)
    assert served() == [own]
    assert f"from: [{{cidr: {stranger}/32}}]" in ramet.cli("network", server.name).stdout
    named = [{"namespace": "clients"}, {"cidr": f"{stranger}/32"}]
    server.patch(ports=[WEB["ports"][0] | {"from": named}])
    server.wait_ready()
    assert served() == [other, stranger]


def test_a_connection_wakes_an_idle_sandbox(server):
    address = endpoint(server)
    server.patch(idleTimeout="1s")
    server.wait_reason("Suspended")
    assert fetch(address).strip() == server.name
    assert endpoint(server) == address
