"""Bad manifests, missing things, expiry and deletion."""

import collections
import re

import pytest

import lab
from ramet_lab import layout
from sandboxes import Namespace, manifest

IMAGE = {"source": {"image": lab.BUSYBOX}}
FORK = {"source": {"fromSandbox": {"name": "other"}}}


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({}, "source"),
        ({"source": {**IMAGE["source"], **FORK["source"]}}, "exactly one"),
        ({**IMAGE, "resources": {"cpu": 9}}, "cpu"),
        ({**IMAGE, "resources": {"memory": "512m"}}, "memory"),
        ({**IMAGE, "replicas": 2}, "replicas"),
        ({**IMAGE, "ttl": "soon"}, "ttl"),
        ({**IMAGE, "comand": ["sh"]}, "comand"),
        ({**FORK, "replicas": 1001}, "replicas"),
        ({**FORK, "command": ["sh"]}, "command"),
        ({**FORK, "secretInheritance": "yes"}, "secretInheritance"),
    ],
)
def test_apply_refuses_a_bad_manifest(ramet, spec, named):
    result = ramet.apply(manifest(ramet.new_name("sandbox", "bad"), spec), check=False)
    assert result.returncode != 0
    assert named in result.stderr


def test_apply_refuses_a_change_of_source(ramet):
    sandbox = ramet.sandbox(ramet.new_name("sandbox", "fork"), wait=False, **FORK)
    result = ramet.apply(manifest(sandbox.name, IMAGE), check=False)
    assert result.returncode != 0
    assert "immutable" in result.stderr


def test_a_missing_image_is_named(ramet):
    image = f"{layout.REGISTRY}/no-such-image:latest"
    assert image in ramet.start(image, wait=False).wait_reason("ImagePullFailed")["message"]


def test_ttl_ends_the_vm_and_keeps_the_object(ramet):
    sandbox = ramet.start(lab.BUSYBOX, ttl="1h")
    child = sandbox.fork()
    vms = lab.running_vms()
    sandbox.patch(ttl="1s")
    sandbox.wait_reason("Expired")
    assert sandbox.status()["phase"] == "Terminated"
    lab.wait_for(lambda: lab.running_vms() == vms - 1, "the VM to end")
    assert sandbox.exec("true", check=False).returncode == 125
    assert child.sh("hostname") == child.name
    sandbox.fork(wait=False).wait_reason("SourceTerminated")


INVENTORY = """
ps -N --ppid 2 -o comm= | grep -E 'ramet|skopeo' | sed 's/^/process /'
find /proc/$(cat /run/husk.pid)/fd -type l -printf 'descriptor %l\n'
find /proc/$(cat /sys/fs/cgroup/ramet/keeper/cgroup.procs)/fd -type l -printf 'kept %l\n'
find /data/state /run/ramet -printf 'file %p\n'
find /sys/fs/cgroup/ramet -type d -printf 'cgroup %p\n'
find /sys/class/net -printf 'interface %f\n'
"""


def inventory():
    """What the node holds, counted without the numbers that tell one of a kind from another."""
    lines = lab.node("sh", "-c", INVENTORY).splitlines()
    return collections.Counter(re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "N", line) for line in lines)


@pytest.mark.last
def test_deleting_a_namespace_leaves_nothing_on_the_node(ramet):
    ramet.kubectl("delete", "namespace", ramet.name)
    others = ramet.get("sandboxes", "--all-namespaces")["items"]
    vms = sum(s["status"]["phase"] == "Running" and "replicas" not in s["spec"] for s in others)
    lab.wait_for(lambda: lab.running_vms() == vms, "the VMs of earlier tests to be gone")
    before = inventory()

    namespace = Namespace("e2e-doomed")
    source = namespace.start(lab.BUSYBOX)
    source.sh("echo data >/file; sync")
    grandchild = source.fork(replicas=2).children()[0].fork()
    assert lab.running_vms() == vms + 4
    with grandchild.stream("sh", "-c", "echo started; sleep 1000") as stream:
        assert stream.stdout.readline() == "started\n"
        namespace.kubectl("delete", "namespace", namespace.name)
        assert stream.wait(timeout=60) != 0

    def nothing_is_left():
        assert inventory() - before == {}
        return True

    lab.wait_for(nothing_is_left, "the node to be as it was", timeout=60)
