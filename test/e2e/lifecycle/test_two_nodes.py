"""Spreading a group, draining a node, and losing one with or without a checkpoint."""

import contextlib
import time
from pathlib import Path

import pytest

import api
import lab
from ramet_lab import layout, programs
from sandboxes import COUNTER, count_of, counts_on, each
from services import endpoint, fetch

pytestmark = [pytest.mark.last, pytest.mark.soak, pytest.mark.timeout(1800)]

IDENTITY = "hostname; cat /proc/sys/kernel/random/boot_id /run/key"
WITNESS = "198.51.100.12", 7104
# It answers on a port, and may reach the witness.
SERVER = {
    "command": ["sh", "-c", "mkdir /www; ln -s /run/ramet/name /www; httpd -f -h /www"],
    "ports": [{"port": 80}],
    "readiness": {"tcpSocket": {"port": 80}},
    "network": {"egress": [{"cidr": f"{WITNESS[0]}/32", "ports": [WITNESS[1]]}]},
}
# Counts aloud, over one connection.
BEACON = "mkfifo /run/idle; while :; do read -t 0.5 <>/run/idle; echo $((n += 1)); done | nc $1 $2"


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    with lab.second_node():
        yield


def start_on_first(ramet, **spec):
    key = {"secretKeyRef": {"name": ramet.secret(key="moves along"), "key": "key"}}
    with lab.cordon("node-2"):
        return ramet.start(lab.BUSYBOX, secretFiles=[{"path": "/run/key", **key}], **spec)


def node_of(sandbox):
    return sandbox.status()["nodeName"]


def saved_on(node):
    found = lab.node("-n", node, "find", "/data/state/saved", "-name", "record", check=False)
    return len(found.split())


def drain(node, timeout):
    argv = ["kubectl", "drain", node, "--ignore-daemonsets", f"--timeout={timeout}s"]
    return lab.run(*argv, timeout=timeout + 60, check=False)


def test_a_group_larger_than_a_node_spreads_from_one_instant(ramet):
    with lab.husk_flags(lab.flags_for_room(1900)):
        source = start_on_first(ramet)
        source.sh("head -c 16 /dev/urandom | md5sum >/run/instant; cp /run/instant /on-disk")
        instant = source.sh("cat /run/instant")
        group = source.fork(wait=False, replicas=5, secretInheritance="inherit")
        lab.wait_for(lambda: group.status().get("forkSnapshotTaken"), "the capture")
        source.sh("echo later | tee /run/instant /on-disk")
        children = group.wait_ready().children()

        assert sorted(each(node_of, children)) == ["node-1"] * 2 + ["node-2"] * 3
        assert lab.metric("ramet_captures_total") == 1
        for child in children:
            assert child.sh("cat /run/instant /on-disk /run/key").splitlines() == [
                *[instant] * 2,
                "moves along",
            ]
        assert len(set(each(lambda child: child.sh(IDENTITY).split()[1], children))) == 5
        group.patch(forkPointRetention="0s")
        lab.wait_for(lambda: saved_on("node-1") + saved_on("node-2") == 0, "its copies to go")


def test_a_drain_moves_sandboxes_branches_and_fork_points(ramet):
    counter = start_on_first(ramet, command=COUNTER)
    inherit = {"secretInheritance": "inherit"}
    sleeper, branch = counter.fork(**inherit), counter.branch(**inherit)
    group = counter.fork(replicas=0, forkPointRetention="Forever", **inherit)
    ramet.cli("suspend", sleeper.name)
    identity, token, counted = counter.sh(IDENTITY), counter.token(), count_of(counter)

    with lab.cordon("node-1"):
        with lab.cordon("node-2"):
            assert drain("node-1", 10).returncode != 0
            assert "being drained" in counter.condition()["message"]
            counts_on(counter, counted)
        result = drain("node-1", 900)
        assert result.returncode == 0, result.stderr
        assert lab.running_vms() == 0
        assert node_of(counter.wait_ready()) == node_of(sleeper) == "node-2"
        assert sleeper.wait_reason("Suspended") and "node-2" in branch.status()["nodes"]
        assert (counter.sh(IDENTITY), counter.token()) == (identity, token)
        counts_on(counter, counted)
        assert "Moved" in [event["reason"] for event in counter.events()]

        lab.kill("node-1")
        try:
            lab.wait_for(lambda: branch.status()["nodes"] == ["node-2"], "the node to be missed")
            ramet.cli("resume", sleeper.name)
            group.scale(1)
            for sandbox in sleeper, branch.start(**inherit), *group.wait_ready().children():
                counts_on(sandbox, 1)
        finally:
            lab.run(lab.HACK_LAB, "up", timeout=900)


def test_guests_leave_a_node_that_karpenter_takes(ramet):
    def sentinels_there():
        selectors = ["-lramet.dev/component=sentinel", "--field-selector=spec.nodeName=node-1"]
        return lab.run("kubectl", "get", "pods", "-nramet-system", *selectors, "-oname").stdout

    counter = start_on_first(ramet, command=COUNTER)
    guests = [counter, *counter.fork(replicas=2, secretInheritance="inherit").children()]
    noise = "head -c 1m /dev/urandom >/run/noise; md5sum /run/noise"
    sums, counted = [each.sh(noise) for each in guests], count_of(counter)
    assert {node_of(each) for each in guests} == {"node-1"} and sentinels_there()

    node = "/api/v1/nodes/node-1"
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    held = {"metadata": {"finalizers": ["karpenter.sh/termination"]}, "spec": {"taints": [taint]}}
    api.call("PATCH", node, held)
    try:
        api.call("DELETE", node)
        lab.wait_for(lambda: not sentinels_there(), "Karpenter to be free to go on", 600)
        lab.kill("node-1")
    finally:
        api.call("PATCH", node, {"metadata": {"finalizers": None}})
    try:
        assert [each.wait_ready().sh("md5sum /run/noise") for each in guests] == sums
        assert {node_of(each) for each in guests} == {"node-2"}
        counts_on(counter, counted)
    finally:
        lab.run(lab.HACK_LAB, "up", timeout=900)


@pytest.mark.parametrize("loss", ["killed", "frozen"])
def test_a_sandbox_outlives_its_node_and_only_one_copy_runs_when_that_returns(ramet, loss):
    sandbox = start_on_first(ramet, command=COUNTER)
    noise = sandbox.sh("head -c 1m /dev/urandom | tee /run/noise /noise | md5sum")
    identity, token, counted = sandbox.sh(IDENTITY), sandbox.token(), count_of(sandbox)
    sandbox.patch(checkpoint={"interval": "1h", "failoverAfter": "40s"})
    lab.wait_for(lambda: sandbox.condition("Checkpointed").get("status") == "True", "one", 300)
    instant = sandbox.status()["checkpoint"]["time"]
    drawn = sandbox.sh("touch /run/later; head -c 16 /dev/urandom | md5sum")

    with lab.killed("node-1") if loss == "killed" else lab.stopped("node-1"):
        lab.wait_for(lambda: sandbox.condition("Restored"), "the failover", 300)
        assert instant in sandbox.wait_ready().condition("Restored")["message"]
        assert node_of(sandbox) == "node-2"
        assert sandbox.sh("md5sum </run/noise; md5sum </noise").splitlines() == [noise] * 2
        assert (sandbox.sh(IDENTITY), sandbox.token()) == (identity, token)
        assert sandbox.sh("test ! -e /run/later; head -c 16 /dev/urandom | md5sum") != drawn
        assert "entropy" in sandbox.status()["identity"]["applied"]
        counts_on(sandbox, counted)
        sandbox.sh("touch /run/since")

    lab.wait_for(lambda: sandbox.condition("Checkpointed")["status"] == "True", "a copy", 300)
    lab.wait_for(lambda: lab.running_vms() == 0, "the first node to have no VM")
    assert sandbox.sh("ls /run/since") and node_of(sandbox) == "node-2"


def protect(sandbox):
    sandbox.patch(checkpoint={"interval": "1h", "failoverAfter": "40s"})
    lab.wait_for(lambda: sandbox.condition("Checkpointed").get("status") == "True", "one", 300)


class Witness:
    """What the world outside has seen of a SERVER, by default on the first node."""

    def __init__(self, log):
        self._log = log

    def count(self, outcome):
        return self._log.read_text().splitlines().count(outcome)

    def heard(self, node=layout.ALL_NODES[0]):
        lines = map(str.split, self._log.read_text().splitlines())
        return [int(words[1]) for words in lines if words[:-1] == [node.address]]

    def served(self):
        return self.count("answered"), len(self.heard())

    def await_more(self, outcome, requests):
        goal = self.count(outcome) + requests
        lab.wait_for(lambda: self.count(outcome) >= goal, f"{requests} requests to be {outcome}")


@contextlib.contextmanager
def listening(directory, *url):
    (log := directory / "witness").touch()
    script = Path(__file__).with_name("witness.py")
    with lab.server("python3", script, *map(str, WITNESS), log, *url):
        yield Witness(log)


@contextlib.contextmanager
def witnessed(sandbox, directory):
    with listening(directory, f"http://{endpoint(sandbox)}/name") as witness:
        witness.await_more("answered", 1)
        sandbox.exec("sh", "-c", BEACON, "sh", *WITNESS, flags=["--detach"])
        lab.wait_for(witness.heard, "the guest's beacon")
        yield witness


@contextlib.contextmanager
def cut_off(node):
    try:
        lab.net("ip", "link", "set", node, "nomaster")
        yield
    finally:
        lab.net("ip", "link", "set", node, "master", "lab")


def await_renewal(node):
    def renewed():
        lease = ["-n", layout.SYSTEM_NAMESPACE, f"lease/ramet-husk-{node}"]
        return lab.run("kubectl", "get", *lease, "-ojsonpath={.spec.renewTime}").stdout

    before = renewed()
    lab.wait_for(lambda: renewed() != before, "its husk to renew its Lease")


@pytest.mark.parametrize("loss", ["frozen", "cut-off"])
def test_a_node_that_returns_serves_nothing_from_a_copy_that_was_replaced(ramet, loss, tmp_path):
    sandbox = start_on_first(ramet, **SERVER)
    protect(sandbox)
    old_vmms = lab.vmm_pids()

    with witnessed(sandbox, tmp_path) as witness:
        with contextlib.ExitStack() as no_sweep:
            with lab.stopped("node-1") if loss == "frozen" else cut_off("node-1"):
                lab.wait_for(lambda: sandbox.condition("Restored"), "the failover", 300)
                assert fetch(endpoint(sandbox.wait_ready())).strip() == sandbox.name
                assert node_of(sandbox) == "node-2"
                served = witness.served()
                no_sweep.enter_context(lab.stopped("operator"))
            await_renewal("node-1")
            witness.await_more("unanswered", 40)
            if loss == "cut-off":
                lab.restart("husk")
                witness.await_more("unanswered", 20)
            assert len(old_vmms) == 1 and lab.vmm_pids() == old_vmms
        lab.wait_for(lambda: lab.running_vms() == 0, "the old copy to be deleted")
        assert witness.served() == served
    lab.wait_for(lambda: fetch(endpoint(sandbox)), "the new copy to answer")


def test_a_first_vm_that_the_operator_never_recorded_sends_nothing(ramet, tmp_path):
    def started():
        return lab.metric("ramet_phase_seconds_count", phase="start")

    calls = "while sleep 0.5; do echo 1 | nc -w1 $0 $1; done"
    spec = {"command": ["sh", "-c", calls, *map(str, WITNESS)], "network": SERVER["network"]}
    start_on_first(ramet).delete()
    before = started()
    with listening(tmp_path) as witness:
        with lab.cordon("node-2"):
            lab.restart("operator", RAMET_CRASH_AT="after-start")
            sandbox = ramet.start(lab.BUSYBOX, wait=False, checkpoint={"interval": "1h"}, **spec)
            lab.wait_for(lambda: not lab.operator_is_running(), "the operator to die")
        lab.wait_for(lambda: started() > before, "the VM to run")
        time.sleep(10)
        with lab.stopped("node-1"):
            lab.restart("operator")
            assert node_of(sandbox.wait_ready()) == "node-2"
            lab.wait_for(lambda: witness.heard(layout.ALL_NODES[1]), "the second VM to call")
        lab.wait_for(lambda: lab.running_vms() == 0, "the first VM to be deleted")
        assert not witness.heard()


def test_an_outage_of_the_api_server_fences_only_for_a_policy_and_loses_nothing(ramet, tmp_path):
    sandbox, plain = (start_on_first(ramet, **SERVER) for _ in range(2))
    protect(sandbox)
    sandbox.sh("touch /run/since-the-checkpoint")
    plain_port = endpoint(plain)

    with witnessed(sandbox, tmp_path) as witness:
        with lab.stopped("api-server"):
            witness.await_more("answered", 20)
            witness.await_more("unanswered", 14)
            served = witness.served()
            witness.await_more("unanswered", 20)
            assert witness.served() == served
            assert fetch(plain_port).strip() == plain.name
        witness.await_more("answered", 1)
        lab.wait_for(lambda: len(witness.heard()) > served[1] + 40, "its connection to go on")
        heard = witness.heard()
    assert heard == list(range(1, len(heard) + 1))
    sandbox.wait_reason("Running", past=["NodeLost"])
    assert sandbox.sh("ls /run/since-the-checkpoint") and "failover" not in sandbox.status()


def test_with_no_policy_a_silent_node_is_waited_for_until_its_node_is_deleted(ramet):
    sandbox = start_on_first(ramet, command=COUNTER)
    identity, counted = sandbox.sh(IDENTITY), count_of(sandbox)
    with lab.stopped("node-1"):
        sandbox.wait_reason("NodeLost", timeout=120)
        # Well past when a policy would by default have given the node up.
        time.sleep(45)
        assert (sandbox.condition()["reason"], node_of(sandbox)) == ("NodeLost", "node-1")
        assert sandbox.status()["phase"] == "Running"
    sandbox.wait_reason("Running", past=["NodeLost"])
    assert (sandbox.sh(IDENTITY), node_of(sandbox)) == (identity, "node-1")
    counts_on(sandbox, counted)

    with lab.stopped("node-1"):
        sandbox.wait_reason("NodeLost", timeout=120)
        lab.run("kubectl", "delete", "node", "node-1")
        try:
            lost = sandbox.wait_reason("VMLost", timeout=60, past=["NodeLost"])
        finally:
            programs.register(layout.ALL_NODES[0])
        assert "node-1 has been deleted" in lost["message"]
    lab.wait_for(lambda: lab.running_vms() == 0, "the node that returns to end its VM")
    assert (sandbox.status()["phase"], sandbox.condition()["reason"]) == ("Failed", "VMLost")


def test_a_killed_nodes_sandboxes_stop_being_ready_and_can_be_deleted(ramet):
    sandbox = ramet.start(lab.BUSYBOX, nodeSelector={"kubernetes.io/hostname": "node-2"})
    lab.kill("node-2")
    assert sandbox.wait_reason("NodeLost", timeout=120)["status"] == "False"
    sandbox.delete()
