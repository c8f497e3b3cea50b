"""The plugin behind a proxy, which alone knows the API server's name."""

import contextlib
import json
import select
import socket
import socketserver
import subprocess
import threading
from types import SimpleNamespace

import pytest

import lab
from ramet_lab import cluster, layout

SERVER = "api.invalid:6443"


@pytest.fixture
def proxy():
    host, port = cluster.public_address().split(":")
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode().split()[1])
            while self.rfile.readline().strip():
                pass
            with socket.create_connection((host, port)) as server, contextlib.suppress(OSError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {server: self.request, self.request: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_address[1]}", asked=asked)
        server.shutdown()


def kubeconfig(path, **fields):
    config = json.loads(layout.KUBECONFIG.read_text())
    config["clusters"][0]["cluster"] |= {"tls-server-name": "127.0.0.1", **fields}
    path.write_text(json.dumps(config))
    return f"--kubeconfig={path}"


def test_watches_streams_and_forwarded_ports_take_the_proxy(ramet, proxy, tmp_path):
    flag = kubeconfig(tmp_path / "config", server=f"https://{SERVER}")
    env = {"HTTPS_PROXY": proxy.url, "NO_PROXY": "other.invalid"}
    name = ramet.new_name("sandbox", "proxied")
    command = "--", "nc", "-ll", "-p", "7000", "-e", "cat"
    ramet.cli("run", flag, name, "--image", lab.BUSYBOX, "--ready", "tcp:7000", *command, env=env)
    text = "0123456789" * 30_000
    assert ramet.cli("exec", flag, "-i", name, "--", "cat", input=text, env=env).stdout == text

    forward = ["env", *map("=".join, env.items()), "kubectl", "ramet", "port-forward", flag]
    with subprocess.Popen(
        [*forward, "-n", ramet.name, name, ":7000"], stdout=subprocess.PIPE
    ) as it:
        try:
            port = int(it.stdout.readline().split()[2].split(b":")[1])
            with socket.create_connection(("127.0.0.1", port), 60) as connection:
                connection.sendall(b"there and back\n")
                assert connection.makefile().readline() == "there and back\n"
        finally:
            it.kill()
    assert set(proxy.asked) == {SERVER}


@pytest.mark.parametrize(
    ("in_kubeconfig", "variables", "taken"),
    [
        (False, {"https_proxy": "{}"}, True),
        (False, {"HTTPS_PROXY": "{}", "NO_PROXY": "a.invalid, 0.0.0.0/8"}, False),
        (False, {"HTTP_PROXY": "{}"}, False),
        (True, {"HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "*"}, True),
    ],
)
def test_it_chooses_as_kubectl_does(ramet, proxy, tmp_path, in_kubeconfig, variables, taken):
    # Linux takes this address for loopback, but proxies' clients don't.
    server = "https://" + cluster.public_address().replace("127.0.0.1", "0.0.0.0")
    fields = {"proxy-url": proxy.url} if in_kubeconfig else {}
    flag = kubeconfig(tmp_path / "config", server=server, **fields)
    names = "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"
    env = dict.fromkeys(names, "") | {name: it.format(proxy.url) for name, it in variables.items()}
    for argv in ["get", "--raw=/version"], ["ramet", "tree", "-n", ramet.name]:
        proxy.asked.clear()
        lab.run("kubectl", *argv, flag, env=env)
        assert bool(proxy.asked) == taken, argv
