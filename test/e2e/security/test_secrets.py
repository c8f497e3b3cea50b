"""Secrets cross into a copy only by an opt-in, and a token opens one sandbox."""

import base64
import json
import secrets

import api
import lab

READ_BOTH = 'echo "$TOKEN $(cat /run/secrets/key)"'


def test_the_gate_refuses_and_the_opt_in_passes(ramet):
    value = secrets.token_hex(16)
    ref = {"secretKeyRef": {"name": ramet.secret(key=value), "key": "key"}}
    holder = ramet.start(
        lab.BUSYBOX,
        env=[{"name": "TOKEN", "valueFrom": ref}],
        secretFiles=[{"path": "/run/secrets/key", **ref}],
    )
    assert holder.sh(READ_BOTH) == f"{value} {value}"
    assert holder.status()["holdsSecrets"]

    def assert_refused(source):
        captures = lab.metric("ramet_captures_total")
        fork = source.fork(wait=False)
        assert "secretInheritance" in fork.wait_reason("SecretInheritanceDenied")["message"]
        assert fork.condition("Rejected")["status"] == "True"
        assert not fork.status().get("forkSnapshotTaken")
        assert lab.metric("ramet_captures_total") == captures

    assert_refused(holder)

    heir = holder.fork(secretInheritance="inherit")
    assert heir.sh(READ_BOTH) == f"{value} {value}"
    inherited = heir.condition("SecretsInherited")
    assert (inherited["status"], inherited["reason"]) == ("True", "ExplicitOptIn")
    recorded = {"SecretsInherited", "ExplicitOptIn"}
    lab.wait_for(lambda: recorded & {event["reason"] for event in heir.events()}, "the Event")
    assert_refused(heir)

    # The next sandbox comes from the holder's template.
    assert ramet.start(lab.BUSYBOX).sh('echo "[$TOKEN]"; test ! -e /run/secrets/key') == "[]"

    places = {
        "logs": lab.logs("husk", "operator", "node-1", "api-server"),
        "objects": json.dumps(ramet.get("sandboxes,events")),
        "the node's command lines": lab.node("ps", "axeww"),
        "the husk's files": lab.node(
            *("find", "/data/state", "/run/ramet", "-type", "f", "-size", "-1024k"),
            *("!", "-name", "netns", "-exec", "cat", "{}", "+"),
            input=b"",
        ).decode("latin-1"),
    }
    for secret in (value, base64.b64encode(value.encode()).decode(), holder.token()):
        assert [place for place, text in places.items() if secret in text] == []


def gateway_status(sandbox, token):
    """The HTTP status of a request to list the sandbox's processes."""
    gateway = "/api/v1/namespaces/ramet-system/services/ramet-gateway:http/proxy"
    headers = {"E2b-Sandbox-Id": sandbox.get()["metadata"]["uid"]}
    if token is not None:
        headers["X-Access-Token"] = token
    with api.request("POST", f"{gateway}/process.Process/List", {}, headers) as response:
        return response.status


def test_a_token_opens_no_other_sandbox(ramet):
    source = ramet.start(lab.BUSYBOX)
    family = [source, *source.fork(replicas=2).children()]
    tokens = [sandbox.token() for sandbox in family]
    statuses = [[gateway_status(sandbox, token) for token in tokens] for sandbox in family]
    assert statuses == [[200, 401, 401], [401, 200, 401], [401, 401, 200]]
    assert [gateway_status(source, token) for token in (None, "", tokens[0][:-1])] == [401] * 3
