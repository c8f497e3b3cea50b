"""Running E2B's SDKs in the lab's network, from which their vendor is out of reach."""

import secrets
from pathlib import Path

import lab
from ramet_lab import layout
from sandboxes import Pool, manifest

CLIENTS = layout.CACHE / "clients"
SCRIPTS = Path(__file__).with_name("clients")
TEMPLATE = "plain"


def make_key(namespace):
    key = f"e2b_{secrets.token_hex(20)}"
    # As an editor would have saved it.
    name = namespace.secret(key=f"\ufeff{key}\r\n")
    namespace.kubectl("label", "secret", name, "ramet.dev/component=api-key")
    return key


def make_template(namespace):
    template = {
        "image": lab.PYTHON,
        "command": ["python3", "-m", "http.server", "--bind=127.0.0.1", "49999"],
        "readiness": {"tcpSocket": {"port": 49999}},
    }
    namespace.apply(
        manifest(TEMPLATE, {"replicas": 2, "template": template}) | {"kind": "SandboxPool"}
    )
    Pool(namespace, TEMPLATE).wait_ready()


def command(url, key, program, *args):
    settings = [f"E2B_API_URL={url}", f"E2B_SANDBOX_URL={url}", f"E2B_API_KEY={key}"]
    return ["env", *settings, CLIENTS / "bin" / program, *args]


def run(*argv):
    """With none of this machine's settings."""
    return lab.net("env", "-i", "PATH=/usr/bin:/bin", *argv)
