"""The control plane: etcd, the API server, and the controllers that the lab needs."""

import base64
import json
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import ipv6, layout, network, pki
from .layout import CHECKOUT, HOST_ADDRESS, INNER_KUBECONFIG, KUBECONFIG, STATE, TOOLS
from .processes import Daemon, inside, run, succeeds

API_ADDRESS = f"{HOST_ADDRESS}:6443"
API_SERVER = Daemon("api-server")
AUDIT_LOG = STATE / "audit.jsonl"
_PORT_FILE = STATE / "api.port"
KUBECTL: list[str | Path] = [TOOLS / "kubectl", "--kubeconfig", KUBECONFIG, "--request-timeout=60s"]


_CONTROLLERS = ["garbage-collector", "namespace"]
_POD_CONTROLLERS = [
    *("clusterrole-aggregation", "daemonset", "deployment", "disruption", "endpoints"),
    *("endpointslice", "job", "node-lifecycle", "replicaset", "root-ca-certificate-publisher"),
    "serviceaccount",
]


def helm(*args: str | Path) -> str:
    return run(TOOLS / "helm", "--kubeconfig", KUBECONFIG, "-n", layout.SYSTEM_NAMESPACE, *args)


def kubectl(*args: str | Path, stdin: str = "") -> str:
    return run(*KUBECTL, *args, stdin=stdin)


def apply(*objects: dict[str, Any]) -> None:
    manifest = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(manifest))


def write_kubeconfigs() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    _PORT_FILE.write_text(str(port))
    admin = {"client-certificate-data": _data("tls.crt"), "client-key-data": _data("tls.key")}
    write_kubeconfig(KUBECONFIG, admin, public_address())
    write_kubeconfig(INNER_KUBECONFIG, admin)


def public_address() -> str:
    return f"127.0.0.1:{_PORT_FILE.read_text()}"


def _data(name: str) -> str:
    return base64.b64encode((pki.ADMIN / name).read_bytes()).decode()


def write_kubeconfig(path: Path, user: Mapping[str, str], address: str = API_ADDRESS) -> None:
    cluster = {"server": f"https://{address}", "certificate-authority-data": _data("ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        "current-context": "lab",
    }
    path.write_text(json.dumps(config, indent=2))


def start() -> None:
    Daemon("etcd").start(
        inside(TOOLS / "etcd", "--data-dir", STATE / "etcd", "--logger=zap", "--log-level=warn")
    )
    start_api_server()

    # The garbage collector looks for new kinds only every 30 s, so they come first.
    if not layout.uses_helm():
        kubectl("apply", "--server-side", "--force-conflicts", "-f", CHECKOUT / "crds")
        kubectl("wait", "--for=condition=Established", "-f", CHECKOUT / "crds")

    controllers = _CONTROLLERS + (_POD_CONTROLLERS if layout.uses_helm() else [])
    common = [f"--kubeconfig={INNER_KUBECONFIG}", "--leader-elect=false", "--secure-port=0"]
    Daemon("controller-manager").start(
        inside(
            TOOLS / "kube-controller-manager",
            *common,
            "--controllers=" + ",".join(f"{name}-controller" for name in controllers),
            f"--root-ca-file={pki.API_SERVER}/ca.crt",
            # An emulated node can be too busy to report for a while.
            "--node-monitor-grace-period=5m",
        )
    )
    if layout.uses_helm():
        Daemon("scheduler").start(inside(TOOLS / "kube-scheduler", *common))


def start_api_server() -> None:
    API_SERVER.start(inside(TOOLS / "kube-apiserver", *_api_server_flags()))
    network.expose(STATE / "api.sock", API_ADDRESS)
    network.publish(STATE / "api.sock", int(_PORT_FILE.read_text()))
    API_SERVER.wait_until(lambda: succeeds(*KUBECTL, "get", "--raw", "/readyz"))


def _api_server_flags() -> list[str]:
    return [
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={'::' if ipv6.FIRST else HOST_ADDRESS}",
        f"--advertise-address={ipv6.HOST_ADDRESS if ipv6.FIRST else HOST_ADDRESS}",
        f"--service-cluster-ip-range={ipv6.listed(ipv6.SERVICE_CIDR, layout.SERVICE_CIDR)}",
        "--allow-privileged",
        "--kubelet-preferred-address-types=InternalIP",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--authorization-mode=RBAC",
        f"--audit-policy-file={CHECKOUT}/examples/audit/policy.yaml",
        f"--audit-log-path={AUDIT_LOG}",
        "--audit-log-maxsize=20",
        "--audit-log-maxbackup=1",
        *([] if layout.uses_helm() else ["--disable-admission-plugins=ServiceAccount"]),
        f"--client-ca-file={pki.API_SERVER}/ca.crt",
        f"--tls-cert-file={pki.API_SERVER}/tls.crt",
        f"--tls-private-key-file={pki.API_SERVER}/tls.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki.API_SERVER}/tls.crt",
        f"--service-account-signing-key-file={pki.API_SERVER}/tls.key",
    ]
