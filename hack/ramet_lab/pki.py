"""Certificates, as directories with ca.crt, tls.crt and tls.key."""

import shutil
from pathlib import Path

from . import ipv6
from .layout import API_SERVICE, HOST_ADDRESS, STATE
from .processes import run

API_SERVER = STATE / "tls/api-server"
ADMIN = STATE / "tls/admin"
OPERATOR = STATE / "tls/operator"
HUSK = STATE / "tls/husk"
_RAMET_CA = STATE / "tls/ramet-ca"


def _certificate(directory: Path, subject: str, *options: str | Path) -> None:
    directory.mkdir(parents=True)
    run(
        *("openssl", "req", "-x509", "-days", "3650", "-subj", subject, "-noenc"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-keyout", directory / "tls.key", "-out", directory / "tls.crt", *options),
    )


def _issue(authority: Path, directory: Path, subject: str, names: str) -> None:
    _certificate(
        directory,
        subject,
        *("-CA", authority / "tls.crt", "-CAkey", authority / "tls.key"),
        *("-addext", "basicConstraints=critical,CA:FALSE", "-addext", f"subjectAltName={names}"),
    )
    shutil.copy(authority / "tls.crt", directory / "ca.crt")


def issue_to_server(directory: Path, *hosts: str) -> None:
    """Husks' proxies trust it, and guests don't."""
    _issue(_RAMET_CA, directory, "/CN=server", ",".join(f"DNS:{host}" for host in hosts))


def create() -> None:
    cluster, ramet = STATE / "tls/cluster-ca", _RAMET_CA
    _certificate(cluster, "/CN=cluster-ca")
    _issue(
        cluster,
        API_SERVER,
        "/CN=kube-apiserver",
        f"IP:127.0.0.1,IP:{HOST_ADDRESS},IP:{API_SERVICE},IP:{ipv6.API_SERVICE}",
    )
    _issue(cluster, ADMIN, "/O=system:masters/CN=admin", "DNS:admin")
    _certificate(ramet, "/CN=ramet-ca")
    _issue(ramet, OPERATOR, "/CN=ramet-operator", "DNS:ramet-operator")
    _issue(ramet, HUSK, "/CN=ramet-husk", "DNS:ramet-husk")
