"""What the tests of an installed chart share."""

import api
from ramet_lab import layout

SYSTEM = ["-n", layout.SYSTEM_NAMESPACE]


def pods(component):
    path = f"/api/v1/namespaces/{layout.SYSTEM_NAMESPACE}/pods"
    found = api.call("GET", f"{path}?labelSelector=ramet.dev/component={component}")
    return {pod["metadata"]["name"]: pod for pod in found["items"]}
