"""The control plane: etcd, the API server, and the controllers that delete things."""

import base64
import json
import socket
from pathlib import Path
from typing import Any

from . import network, pki
from .layout import CHECKOUT, HOST_ADDRESS, INNER_KUBECONFIG, KUBECONFIG, STATE, TOOLS
from .processes import Daemon, inside, run, succeeds

API_ADDRESS = f"{HOST_ADDRESS}:6443"
_PORT_FILE = STATE / "api.port"
KUBECTL: list[str | Path] = [TOOLS / "kubectl", "--kubeconfig", KUBECONFIG, "--request-timeout=60s"]


def kubectl(*args: str | Path, stdin: str = "") -> str:
    return run(*KUBECTL, *args, stdin=stdin)


def apply(*objects: dict[str, Any]) -> None:
    manifest = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(manifest))


def write_kubeconfigs() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    _PORT_FILE.write_text(str(port))
    _write_kubeconfig(KUBECONFIG, f"127.0.0.1:{port}")
    _write_kubeconfig(INNER_KUBECONFIG, API_ADDRESS)


def _write_kubeconfig(path: Path, address: str) -> None:
    def data(name: str) -> str:
        return base64.b64encode((pki.ADMIN / name).read_bytes()).decode()

    cluster = {"server": f"https://{address}", "certificate-authority-data": data("ca.crt")}
    user = {"client-certificate-data": data("tls.crt"), "client-key-data": data("tls.key")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    path.write_text(json.dumps(config, indent=2))


def start() -> None:
    Daemon("etcd").start(
        inside(TOOLS / "etcd", "--data-dir", STATE / "etcd", "--logger=zap", "--log-level=warn")
    )
    api_server = Daemon("api-server")
    api_server.start(inside(TOOLS / "kube-apiserver", *_api_server_flags()))
    network.expose(STATE / "api.sock", API_ADDRESS)
    network.publish(STATE / "api.sock", int(_PORT_FILE.read_text()))
    api_server.wait_until(lambda: succeeds(*KUBECTL, "get", "--raw", "/readyz"))

    # The garbage collector looks for new kinds only every 30 s, so they come first.
    for crd in sorted(CHECKOUT.glob("crds/*.yaml")):
        kubectl("apply", "--server-side", "--force-conflicts", "-f", crd)
        kubectl("wait", "--for=condition=Established", "-f", crd)
    Daemon("controller-manager").start(
        inside(
            TOOLS / "kube-controller-manager",
            f"--kubeconfig={INNER_KUBECONFIG}",
            "--controllers=garbage-collector-controller,namespace-controller",
            "--leader-elect=false",
            "--secure-port=0",
        )
    )


def _api_server_flags() -> list[str]:
    return [
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={HOST_ADDRESS}",
        f"--advertise-address={HOST_ADDRESS}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount",
        f"--client-ca-file={pki.API_SERVER}/ca.crt",
        f"--tls-cert-file={pki.API_SERVER}/tls.crt",
        f"--tls-private-key-file={pki.API_SERVER}/tls.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki.API_SERVER}/tls.crt",
        f"--service-account-signing-key-file={pki.API_SERVER}/tls.key",
    ]
