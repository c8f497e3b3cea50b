"""Ramet's own programs without a kubelet: the operator on the host, and a husk on each node."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from . import cluster, layout, nodes, pki, registry
from .layout import CACHE, HOST_ADDRESS, STATE, SYSTEM_NAMESPACE, LabError, Node, build_directory
from .processes import Daemon, inside, listening, run

_OPERATOR = Daemon("operator")
_GATEWAY_PORT = 8080
_TO_TLS_PORT = 8443 - 8080
OPERATOR_KUBECONFIG = STATE / "operator-kubeconfig"
OPERATOR_TOKEN = STATE / "operator-token"
_GUEST_KERNEL = CACHE / "guest/vmlinux"


def _version(*files: str) -> str:
    """Changes whenever one of these files of the build does."""
    paths = [build_directory() / file for file in files]
    for path in paths:
        if not path.exists():
            raise LabError(f"{path} is missing; run make build")
    return repr([(str(path), path.stat().st_mtime_ns) for path in paths])


def _husk_version() -> str:
    programs = (f"bin/ramet-{name}" for name in ("diff", "proxy", "resolve", "unpack"))
    later = (*programs, "guest/modules.ext4")
    present = [name for name in later if (build_directory() / name).exists()]
    return _version("bin/ramet-husk", "bin/ramet-vmm", "guest/initramfs.cpio", *present)


def _version_file(name: str) -> Path:
    return STATE / f"{name}.version"


def _is_current(name: str, version: str) -> bool:
    return _version_file(name).exists() and _version_file(name).read_text() == version


def _object(kind: str, **fields: Any) -> dict[str, Any]:
    metadata = {"name": "ramet-gateway", "namespace": SYSTEM_NAMESPACE}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def create_system_namespace() -> None:
    """The API server proxies only to a Pod's address, so one that never runs has the gateway's."""
    pod = {"kind": "Pod", "name": "ramet-gateway", "namespace": SYSTEM_NAMESPACE}
    subset = {
        "addresses": [{"ip": HOST_ADDRESS, "targetRef": pod}],
        "ports": [
            {"name": "http", "port": _GATEWAY_PORT},
            {"name": "https", "port": _GATEWAY_PORT + _TO_TLS_PORT},
        ],
    }
    ports = [{"name": "http", "port": 80}, {"name": "https", "port": 443}]
    cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}},
        _object("Pod", spec={"containers": [{"name": "stand-in", "image": "none"}]}),
        _object("Service", spec={"ports": ports}),
        _object("Endpoints", subsets=[subset]),
    )
    status = {"status": {"podIP": HOST_ADDRESS, "podIPs": [{"ip": HOST_ADDRESS}]}}
    cluster.kubectl(
        *("patch", "pod", "ramet-gateway", "-n", SYSTEM_NAMESPACE, "--subresource=status"),
        *("--type=merge", "-p", json.dumps(status)),
    )


def grant_operator_its_roles() -> None:
    """It has only the chart's, so every test shows that they are enough."""
    roles = cluster.helm(
        *("template", "ramet", layout.CHECKOUT / "charts/ramet", "--set=image.registry=none"),
        "--show-only=templates/rbac-operator.yaml",
    )
    cluster.kubectl("apply", "--server-side", "-f", "-", stdin=roles)
    token = cluster.kubectl(
        "create", "token", "ramet-operator", "-n", SYSTEM_NAMESPACE, "--duration=8760h"
    )
    OPERATOR_TOKEN.write_text(token)
    cluster.write_kubeconfig(OPERATOR_KUBECONFIG, {"tokenFile": str(OPERATOR_TOKEN)})


def operator_command(program: Path, port: int) -> list[str | Path]:
    # Release 0.1.0 serves no TLS.
    has_tls = "--gateway-tls-listen" in run(program, "--help")
    return [
        *(program, "--kubeconfig", OPERATOR_KUBECONFIG, "--tls-dir", pki.OPERATOR),
        *("--lease-namespace", SYSTEM_NAMESPACE, "--gateway-listen", f"{HOST_ADDRESS}:{port}"),
        # No kubelet runs the sentinels, but they hold up a drain all the same.
        *("--sentinel-image", "none", "--e2b"),
        *([f"--gateway-tls-listen={HOST_ADDRESS}:{port + _TO_TLS_PORT}"] if has_tls else []),
    ]


def restart_operator() -> None:
    version = _version("bin/ramet-operator")
    _OPERATOR.kill()
    # A copy, so that the linker is free to write the original.
    program = STATE / "ramet-operator"
    shutil.copy(build_directory() / "bin/ramet-operator", program)
    gateway = f"{HOST_ADDRESS}:{_GATEWAY_PORT}"
    crash_at = os.environ.get("RAMET_CRASH_AT")
    flags = os.environ.get("RAMET_OPERATOR_FLAGS", "")
    _OPERATOR.start(
        inside(*operator_command(program, _GATEWAY_PORT), *shlex.split(flags)),
        env={"RAMET_CRASH_AT": crash_at} if crash_at else None,
    )
    _version_file("operator").write_text(version + flags + (crash_at or ""))
    _OPERATOR.wait_until(lambda: listening(gateway) or bool(crash_at and not _OPERATOR.pid()))


def ensure_operator() -> None:
    if not (_OPERATOR.pid() and _is_current("operator", _version("bin/ramet-operator"))):
        restart_operator()


def lease_of(node: Node) -> str:
    return f"lease/ramet-husk-{node.name}"


def register(node: Node) -> None:
    """As a kubelet would."""
    metadata = {"name": node.name, "labels": {"kubernetes.io/hostname": node.name}}
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})


def await_check(node: Node) -> None:
    """Returns when its husk has announced the result of booting a first guest."""
    cluster.kubectl("wait", "--for=create", lease_of(node), "-n", SYSTEM_NAMESPACE, "--timeout=5m")
    problem = r"-ojsonpath={.metadata.annotations.ramet\.dev/problem}"
    Daemon(node.name).wait_until(
        lambda: (
            "is booting"
            not in cluster.kubectl("get", lease_of(node), "-n", SYSTEM_NAMESPACE, problem)
        ),
        nodes.patience(node),
    )


def _no_images() -> Path:
    directory = STATE / "no-images"
    directory.mkdir(exist_ok=True)
    return directory


def restart_husk(node: Node) -> None:
    version = _husk_version()
    # Bochs would take an hour to copy the images.
    images = _no_images() if nodes.is_bochs(node) else registry.preload()
    flags = " ".join(
        os.environ.get(f"RAMET_HUSK_FLAGS{end}", "") for end in ("", f"_{node.number}")
    )
    keeps_arguments = "--kernel-args" in flags or node.hardware.mitigations == "on"
    script, *files = map(
        nodes.uncached,
        [
            nodes.BOOT_SCRIPTS / "restart-husk",
            *(build_directory(), _GUEST_KERNEL, images),
            *(pki.HUSK, layout.INNER_KUBECONFIG),
        ],
    )
    nodes.output(
        node,
        *("bash", script, version + str(images), *files, node.address),
        *("--node-name", node.name, "--lease-namespace", SYSTEM_NAMESPACE),
        *("--insecure-registry", layout.REGISTRY, "--dns-server", layout.DNS_SERVER),
        *("--insecure-registry", layout.SPARE_REGISTRY),
        *("--cluster-cidr", layout.BRIDGE_CIDR, "--cluster-cidr", layout.CLUSTER_CIDR),
        *("--blocked-cidr", layout.BLOCKED_CIDR, *shlex.split(flags)),
        *([] if keeps_arguments else ["--kernel-args", "mitigations=off"]),
    )
    _version_file(f"husk-{node.name}").write_text(version + flags.strip())
    await_check(node)


def ensure_husk(node: Node) -> None:
    if not (
        listening(f"{node.address}:7443") and _is_current(f"husk-{node.name}", _husk_version())
    ):
        restart_husk(node)


def husk_log(node: Node) -> str:
    return nodes.output(node, "cat", "/data/husk.log")
