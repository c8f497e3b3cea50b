"""What the API server alone makes of a manifest. Nothing here starts a VM."""

import json

import pytest
import yaml

import lab
from ramet_lab import layout
from sandboxes import manifest

IMAGE = {"source": {"image": lab.BUSYBOX}}
FORK = {"source": {"fromSandbox": {"name": "absent"}}}
ABSENT = {"secretKeyRef": {"name": "absent", "key": "key"}}
# It stays Pending.
WAITING = {**IMAGE, "secretFiles": [{"path": "/key", **ABSENT}]}


def dry_run(ramet, spec, name="dry"):
    return ramet.kubectl(
        *("create", "--dry-run=server", "-o", "json", "-f", "-"),
        input=json.dumps(manifest(name, spec)),
        check=False,
    )


def volumes(*paths):
    return [{"name": f"v{i}", "mountPath": path} for i, path in enumerate(paths)]


def egress(**rule):
    return {"network": {"egress": [rule]}}


@pytest.mark.parametrize(
    "fields",
    [
        {"resources": {"cpu": "2", "memory": "1G", "disk": "1.5Gi"}},
        {"resources": {"cpu": "500m", "memory": 268435456, "disk": "1e10"}},
        {"ttl": "1h30m", "forkPointRetention": "Forever"},
        {"volumes": volumes("/data", "/data2", "/run/data", "/srv/.cache")},
        {"network": {"egress": [{"host": "*.Example.com."}, {"cidr": "0.0.0.0/0", "ports": [53]}]}},
        {"readiness": {"timeoutSeconds": 5}, "env": [{"name": "EMPTY"}]},
    ],
    ids=json.dumps,
)
def test_values_as_people_type_them_are_accepted(ramet, fields):
    assert dry_run(ramet, {**IMAGE, **fields}).stderr == ""


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({**IMAGE, "resources": {"cpu": 0}}, "from 1 to 8"),
        ({**IMAGE, "resources": {"memory": "512MB"}}, "a unit of Mi, Gi"),
        ({**IMAGE, "resources": {"memory": 512}}, "a unit of Mi, Gi"),
        ({**IMAGE, "ttl": "1d"}, "in h, m or s"),
        ({**IMAGE, "ttl": "0s"}, "from 1s"),
        ({**IMAGE, "ttl": "9999999h"}, "to 8760h"),
        ({**IMAGE, "volumes": volumes("/a", "/b", "/c", "/d", "/e")}, "at most 4"),
        ({**IMAGE, "volumes": volumes("/a", "/a/b")}, "inside it"),
        ({**IMAGE, "volumes": volumes("/a/../proc")}, "absolute path"),
        ({**IMAGE, "volumes": volumes("/dev/shm")}, "/dev"),
        ({**IMAGE, "env": [{"name": "A"}, {"name": "A"}]}, "Duplicate"),
        ({**IMAGE, "env": [{"name": "A", "value": "b", "valueFrom": ABSENT}]}, "not both"),
        ({**IMAGE, "secretFiles": [{"path": "key", **ABSENT}]}, "absolute path"),
        ({**IMAGE, **egress(host="https://example.com")}, "no scheme"),
        ({**IMAGE, **egress(host="192.0.2.1")}, "goes in cidr"),
        ({**IMAGE, **egress(cidr="192.0.2.1")}, "add /32"),
        ({**IMAGE, **egress(cidr="2001:db8::/32")}, "IPv4"),
        ({**IMAGE, **egress(ports=[443])}, "exactly one of host and cidr"),
        ({**IMAGE, "readiness": {"tcpSocket": {"port": 1}, "httpGet": {"port": 1}}}, "at most one"),
        ({**FORK, "volumes": volumes("/a")}, "source.image only"),
        ({**FORK, "hooks": [["true"]] * 9}, "at most 8"),
        ({**FORK, "forkPointRetention": "forever"}, "must be Forever"),
        ({"source": {"fromSandbox": {"name": "dry"}}}, "from itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(ramet, spec, message):
    assert message in dry_run(ramet, spec).stderr


def test_a_name_must_fit_a_label(ramet):
    assert dry_run(ramet, IMAGE, "a" * 63).returncode == 0
    assert "63 characters" in dry_run(ramet, IMAGE, "a" * 64).stderr


def test_a_new_object_has_defaults_and_is_not_healthy_yet(ramet):
    created = json.loads(dry_run(ramet, FORK).stdout)
    assert created["spec"] == {
        **FORK,
        "forkPointRetention": "10m",
        "identity": "unique",
        "secretInheritance": "deny",
        "signalOnFork": False,
    }
    assert created["status"] == {"observedGeneration": -1, "phase": "Pending"}


def test_only_some_fields_can_change(ramet):
    name = ramet.new_name("sandbox", "fixed")
    sandbox = ramet.sandbox(name, wait=False, command=["a"], resources={"cpu": 2}, **WAITING)
    changes = {
        "command": ["b"],
        "restartPolicy": "Always",
        "secretFiles": None,
        "env": [{"name": "A"}],
        "volumes": volumes("/a"),
        "imagePullSecrets": [{"name": "a"}],
        "hooks": [["true"]],
        "readiness": {},
        "identity": "preserve",
        "secretInheritance": "inherit",
        "signalOnFork": True,
    }
    for field, value in changes.items():
        with pytest.raises(AssertionError, match=f"{field} is immutable"):
            sandbox.patch(**{field: value})
    sandbox.patch(resources={"cpu": 3, "memory": "1G", "disk": "1Gi"})
    for field, less in {"cpu": "2", "memory": "900Mi", "disk": "1G"}.items():
        with pytest.raises(AssertionError, match=f"{field} can only grow"):
            sandbox.patch(resources={field: less})
    sandbox.patch(ttl="1h", forkPointRetention="1h", **egress(host="example.com"))
    sandbox.wait_reason("SecretNotFound")


def test_replicas_is_present_or_absent_for_life(ramet):
    single = ramet.sandbox(ramet.new_name("sandbox", "single"), wait=False, **FORK)
    group = ramet.sandbox(ramet.new_name("sandbox", "group"), wait=False, replicas=1, **FORK)
    with pytest.raises(AssertionError, match="replicas"):
        single.scale(2)
    with pytest.raises(AssertionError, match="can't be added or removed"):
        group.patch(replicas=None)
    group.scale(0)
    assert group.get()["spec"]["replicas"] == 0


def test_a_long_wait_is_stalled_and_not_failed(ramet):
    fork = ramet.sandbox(ramet.new_name("sandbox", "fork"), wait=False, **FORK)
    message = fork.wait_reason("SourceNotFound")["message"]
    assert fork.status()["waiting"]["until"] in message
    past = json.dumps({"status": {"waiting": {"until": "2001-01-01T00:00:00Z"}}})
    ramet.kubectl("patch", repr(fork), "--subresource=status", "--type=merge", "-p", past)
    stalled = lab.wait_for(lambda: fork.condition("Stalled"), "it to be overdue", timeout=30)
    assert (stalled["reason"], fork.status()["phase"]) == ("SourceNotFound", "Pending")


def test_every_field_has_a_description():
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if "description" not in field:
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")

    crd = yaml.safe_load((layout.CHECKOUT / "crds/sandboxes.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]
