"""What keeps a sandbox off a node, on one node: selectors, cordons, limits, room and KVM."""

import contextlib
import json

import pytest

import lab
from ramet_lab import layout
from sandboxes import Namespace


@contextlib.contextmanager
def limit(namespace, **limits):
    given = [f"ramet.dev/max-{name}={value}" for name, value in limits.items()]
    try:
        lab.run("kubectl", "annotate", "--overwrite", "namespace", namespace.name, *given)
        yield
    finally:
        removed = [f"ramet.dev/max-{name}-" for name in limits]
        lab.run("kubectl", "annotate", "namespace", namespace.name, *removed)


def doctor():
    result = lab.run("kubectl", "ramet", "doctor", "-o", "json", check=False)
    checks = {check.pop("check"): check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == any(check["result"] == "problem" for check in checks.values())
    return checks


def test_a_cordon_only_stops_new_sandboxes(ramet):
    running = ramet.start(lab.BUSYBOX)
    with lab.cordon("node-1"):
        fork = running.fork(wait=False)
        assert "cordoned" in fork.wait_reason("NoCapacity")["message"]
        running.sh("touch /later")
        assert running.condition()["reason"] == "Running"
    assert fork.wait_ready().sh("ls /later 2>/dev/null || echo absent") == "absent"


def test_a_namespace_has_limits(ramet):
    source = ramet.start(lab.BUSYBOX)
    captures = lab.metric("ramet_captures_total")
    with limit(ramet, sandboxes=1):
        fork = source.fork(wait=False)
        message = fork.wait_reason("QuotaExceeded")["message"]
        assert "1 sandboxes" in message and "ramet.dev/max-sandboxes" in message
        assert lab.metric("ramet_captures_total") == captures
    fork.wait_ready()


@pytest.mark.last
def test_growth_waits_for_its_quota_and_its_node_while_the_sandbox_runs_on(ramet):
    sandbox = ramet.start(lab.BUSYBOX, resources={"memory": "256Mi"})

    def waits_for(reason):
        lab.wait_for(lambda: sandbox.condition("ResizePending").get("reason") == reason, reason)
        assert sandbox.condition()["status"] == "True" and sandbox.sh("echo runs") == "runs"

    with lab.full_memory():
        with limit(ramet, memory="500Mi"):
            sandbox.patch(resources={"memory": "512Mi"})
            waits_for("QuotaExceeded")
        waits_for("NoCapacity")
    lab.wait_for(lambda: sandbox.status()["resources"]["memory"] == "512Mi", "it to grow")


def test_a_dead_node_whose_address_was_reused_costs_the_live_one_nothing(ramet):
    sandbox = ramet.start(lab.BUSYBOX)
    sandbox.sh("echo kept >/run/value")
    system = Namespace(layout.SYSTEM_NAMESPACE)
    lease = system.get("lease", "ramet-husk-node-1")
    kept = {key: lease["metadata"][key] for key in ("labels", "annotations")}
    lease["metadata"] = {"name": "ramet-husk-dead", **kept}
    lease["spec"] |= {"holderIdentity": "dead", "renewTime": "2020-01-01T00:00:00.000000Z"}
    try:
        system.apply(lease)
        lab.wait_for(
            lambda: "is that of node node-1" in lab.logs("operator"), "the husk to refuse the name"
        )
        assert sandbox.fork().sh("cat /run/value") == sandbox.sh("cat /run/value") == "kept"
    finally:
        system.kubectl("delete", "lease", "ramet-husk-dead")


@pytest.mark.last
def test_a_full_node_evicts_what_is_unused_and_then_refuses(ramet):
    with lab.husk_flags(lab.flags_for_room(1300)):
        ramet.start(lab.BUSYBOX, resources={"memory": "128Mi"}).delete()
        source = ramet.start(lab.BUSYBOX)
        fork, surplus = source.fork(), source.fork(wait=False)
        assert "too little free memory" in surplus.wait_reason("NoCapacity")["message"]
        assert surplus.status()["waiting"]["until"]
        fork.delete()
        surplus.wait_ready()

        def evictions():
            return lab.logs("husk").count("evicted a template")

        # Something else on the node takes the rest of its memory.
        before, mebibytes = evictions(), int(lab.metric("ramet_room_bytes")) >> 20
        try:
            lab.node("fallocate", "-l", f"{mebibytes + 128}M", "/dev/shm/ballast")
            lab.wait_for(lambda: evictions() > before, "the unused template to be evicted")
        finally:
            lab.node("rm", "/dev/shm/ballast")
        assert evictions() == before + 1 and source.sh("echo runs") == "runs"


@pytest.mark.last
def test_a_node_that_cannot_run_guests_says_why(ramet):
    assert {check["result"] for check in doctor().values()} == {"ok"}
    with lab.husk_flags("--kernel-args=rdinit=/nothing"):
        assert "a guest did not boot" in doctor()["node/node-1"]["detail"]
        sandbox = ramet.start(lab.BUSYBOX, wait=False)
        sandbox.wait_reason("NoCapacity")
        lab.wait_for(lambda: "did not boot" in sandbox.condition()["message"], "the reason", 10)
        assert lab.metric("ramet_node_usable") == 0
        try:
            lab.node("mv", "/dev/kvm", "/dev/kvm.away")
            lab.restart("husk")
            lab.wait_for(lambda: "has no KVM" in doctor()["node/node-1"]["detail"], "the news")
        finally:
            lab.node("mv", "/dev/kvm.away", "/dev/kvm")
    sandbox.wait_ready()
