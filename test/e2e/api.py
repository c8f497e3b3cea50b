"""The API server without kubectl, which takes about as long to start as a sandbox takes to fork.

The fixtures make, watch and delete objects this way. What a test is about goes through kubectl.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import ssl
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Any

from ramet_lab import pki

_COLLECTIONS = {
    "branch": "/apis/ramet.dev/v1/namespaces/{}/branches",
    "event": "/api/v1/namespaces/{}/events",
    "pod": "/api/v1/namespaces/{}/pods",
    "sandbox": "/apis/ramet.dev/v1/namespaces/{}/sandboxes",
    "templatebuild": "/apis/ramet.dev/v1/namespaces/{}/templatebuilds",
    "sandboxpool": "/apis/ramet.dev/v1/namespaces/{}/sandboxpools",
    "secret": "/api/v1/namespaces/{}/secrets",
}
_CONTENT_TYPES = {"PATCH": "application/merge-patch+json"}


def collection(namespace: str, kind: str) -> str:
    return _COLLECTIONS[kind.lower()].format(namespace)


@functools.cache
def _tls(authority: str, as_admin: bool) -> ssl.SSLContext:
    """One run can start several labs in turn, and each has its own authority."""
    context = ssl.create_default_context(cadata=authority)
    if as_admin:
        context.load_cert_chain(pki.ADMIN / "tls.crt", pki.ADMIN / "tls.key")
    return context


@contextlib.contextmanager
def request(
    method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
) -> Iterator[http.client.HTTPResponse]:
    """As the user of $KUBECONFIG, who is the lab's administrator or else has a token."""
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    address = config["clusters"][0]["cluster"]["server"].removeprefix("https://")
    token = config["users"][0]["user"].get("token")
    sent = {"Content-Type": _CONTENT_TYPES.get(method, "application/json"), **(headers or {})}
    if token:
        sent["Authorization"] = f"Bearer {token}"
    context = _tls((pki.ADMIN / "ca.crt").read_text(), not token)
    connection = http.client.HTTPSConnection(address, context=context, timeout=3600)
    with contextlib.closing(connection):
        connection.request(method, path, None if body is None else json.dumps(body), sent)
        yield connection.getresponse()


def call(method: str, path: str, body: Any = None, allow: int | None = None) -> Any:
    """The reply, or None if its status is `allow`. Any other refusal fails the test."""
    query = "?fieldValidation=Strict" if body is not None else ""
    with request(method, path + query, body) as response:
        reply = response.read().decode()
    if response.status == allow:
        return None
    assert response.status < 300, f"{method} {path}: {reply}"
    return json.loads(reply)


@contextlib.contextmanager
def watch(path: str, name: str, seconds: float) -> Iterator[Iterator[Any]]:
    """One object of a collection as it is, and then after each change for that long."""
    selected = f"{path}?fieldSelector=metadata.name={name}"
    now = call("GET", selected)
    since = f"resourceVersion={now['metadata']['resourceVersion']}"
    with request("GET", f"{selected}&watch=1&{since}&timeoutSeconds={ceil(seconds)}") as response:
        assert response.status == 200, response.read()
        yield itertools.chain(now["items"], (json.loads(line)["object"] for line in response))
