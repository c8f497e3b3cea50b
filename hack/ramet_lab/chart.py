"""The lab with --helm: a kubelet on each node, and Ramet from its packaged chart and its images."""

import json
import os
from pathlib import Path

from . import cluster, ipv6, layout, nodes, programs, registry
from .layout import CACHE, CHECKOUT, REGISTRY, STATE, SYSTEM_NAMESPACE, Node, build_directory
from .processes import inside, run

VALUES_FILE = STATE / "values.json"
_NO_MITIGATIONS = ["--kernel-args=mitigations=off"]


def start_kubelet(node: Node) -> None:
    """Does nothing if it is running."""
    script, *files = map(
        nodes.uncached,
        [
            nodes.BOOT_SCRIPTS / "start-kubelet",
            *(CACHE / "runtime", layout.TOOLS, registry.preload(), layout.INNER_KUBECONFIG),
        ],
    )
    addresses = ipv6.listed(ipv6.address_of(node), node.address)
    own_pods = ipv6.listed(ipv6.pod_cidr_of(node), node.pod_cidr)
    pods = ipv6.listed(ipv6.POD_CIDR, layout.POD_CIDR)
    nodes.output(node, "bash", script, *files, addresses, own_pods, pods, REGISTRY)


def _source() -> tuple[Path, Path]:
    """The checkout and the build to install. RAMET_LAB_CHART_FROM names a release's."""
    if other := os.environ.get("RAMET_LAB_CHART_FROM"):
        return Path(other), Path(other) / "build"
    return CHECKOUT, build_directory()


def package() -> Path:
    return next(_source()[1].glob("ramet-*.tgz"))


def push_images() -> str:
    """Returns their tag, which changes when they do."""
    checkout, build = _source()
    run("env", f"RAMET_BUILD={build}", f"RAMET_CACHE={CACHE}", checkout / "images/build")
    tag = "build-" + run("sha256sum", build / "images/index.json")[:12]
    for name in ("ramet-operator", "ramet-husk"):
        source, destination = f"oci:{build}/images:{name}", f"docker://{REGISTRY}/{name}:{tag}"
        run(*inside("skopeo", "copy", "--dest-tls-verify=false", source, destination))
    return tag


def install() -> None:
    """Upgrades it if it is there."""
    lax = all(node.hardware.mitigations == "off" for node in layout.nodes_in_use())
    husk = {
        "stateDirectory": "/data/state",
        "preloadedImages": "/data/images",
        "insecureRegistries": [REGISTRY],
        "blockedCIDRs": [layout.BLOCKED_CIDR],
        "extraArgs": [f"--dns-server={layout.DNS_SERVER}", *(_NO_MITIGATIONS if lax else [])],
    }
    values = {"image": {"registry": REGISTRY, "tag": push_images()}, "husk": husk}
    options = {"e2b": {"enabled": True}, "uninstall": {"nodes": "clean"}}
    VALUES_FILE.write_text(json.dumps(values | options, indent=2))
    cluster.helm(
        *(
            "upgrade",
            "--install",
            "ramet",
            package(),
            "--create-namespace",
            "--values",
            VALUES_FILE,
        ),
        *("--wait", "--timeout=9m"),
    )
    for node in layout.nodes_in_use():
        programs.await_check(node)


def restart(component: str) -> None:
    selector = f"--selector=ramet.dev/component={component}"
    cluster.kubectl("delete", "pods", "-n", SYSTEM_NAMESPACE, selector, "--grace-period=1")
    kind = "deployment" if component == "operator" else "daemonset"
    cluster.kubectl("rollout", "status", "-n", SYSTEM_NAMESPACE, f"{kind}/ramet-{component}")


def log(component: str) -> str:
    selector = f"--selector=ramet.dev/component={component}"
    return cluster.kubectl("logs", "-n", SYSTEM_NAMESPACE, selector, "--tail=-1")
