"""Reaching a sandbox's Service. This lab has no kube-proxy, so tests follow its EndpointSlice."""

import api
import lab
from ramet_lab import layout


def slices(sandbox):
    selector = f"--selector=kubernetes.io/service-name={sandbox.name}"
    return sandbox.namespace.get("endpointslices", selector)["items"]


def add_pod(namespace, name, address):
    """One that never runs, so that what comes from that address is a client in that namespace."""
    pods = api.collection(namespace.name, "pod")
    spec = {"containers": [{"name": "stand-in", "image": "none"}]}
    api.call("POST", pods, {"metadata": {"name": name}, "spec": spec}, allow=409)
    api.call("PATCH", f"{pods}/{name}/status", {"status": {"podIPs": [{"ip": address}]}})


def endpoint(sandbox):
    add_pod(sandbox.namespace, "lab", layout.HOST_ADDRESS)
    (found,) = slices(sandbox)
    return f"{found['endpoints'][0]['addresses'][0]}:{found['ports'][0]['port']}"


def fetch(address, path="name", **options):
    return lab.net("busybox", "wget", "-qO-", "-Yoff", f"http://{address}/{path}", **options)
