"""Suspending, idling and rolling back."""

import time

import pytest

import lab

# It counts its requests in memory alone.
SERVER = "mkfifo /ask /answer; n=0; while read _ </ask; do echo $((n += 1)) >/answer; done"
ASK = "echo >/ask; cat /answer"
IDENTITY = "cat /etc/machine-id /proc/sys/kernel/random/boot_id /run/ramet/*; hostname"


@pytest.fixture
def counter(ramet):
    readiness = {"exec": {"command": ["test", "-p", "/answer"]}}
    return ramet.start(lab.BUSYBOX, command=["sh", "-c", SERVER], readiness=readiness)


def test_a_suspended_sandbox_has_no_vm_and_comes_back_as_it_was(ramet, counter):
    assert counter.sh(ASK) == "1"
    identity, token, vms = counter.sh(IDENTITY), counter.token(), lab.running_vms()
    ramet.cli("suspend", counter.name)
    assert counter.condition()["status"] == "True" and counter.status()["phase"] == "Suspended"
    assert lab.running_vms() == vms - 1
    assert f'sandbox="{counter.name}"' not in lab.metrics()
    assert "suspended" in counter.exec("true", check=False).stderr

    fork = counter.fork()
    assert fork.sh(ASK) == "2"
    assert counter.status()["phase"] == "Suspended"

    ramet.cli("resume", counter.name)
    before = time.time()
    now, count = counter.sh(f"date +%s; {ASK}").split()
    assert before - 2 < int(now) < time.time() + 2 and count == "2"
    assert (counter.sh(IDENTITY), counter.token()) == (identity, token)
    assert counter.status()["identity"]["applied"][:2] == ["entropy", "clock"]
    assert counter.fork().sh(ASK) == "3"
    uid = counter.get()["metadata"]["uid"]
    assert lab.node("find", "/data/state", "-name", uid) == ""


def test_idleness_waits_for_commands_connections_and_jobs_and_a_request_wakes(counter):
    def stays_awake():
        with counter.versions(timeout=6) as versions:
            return {version["status"]["phase"] for version in versions} == {"Running"}

    pid = counter.exec("sleep", "1000", flags=["--detach"]).stdout.strip()
    counter.patch(idleTimeout="2s", network={"egress": [{"cidr": "198.51.100.1/32"}]})
    assert stays_awake()
    with lab.server("socat", "-u", "TCP-LISTEN:7104,bind=198.51.100.1,reuseaddr", "/dev/null"):
        connect = "(sleep 1000 | nc 198.51.100.1 7104) >/dev/null 2>&1 &"
        counter.sh(f"{connect} until netstat -tn | grep -q ESTAB; do sleep 0.2; done; kill {pid}")
        assert stays_awake()
        counter.sh("(while [ ! -e /run/done ]; do :; done) >/dev/null 2>&1 &")
    assert stays_awake()
    counter.sh("touch /run/done")
    assert "idle" in counter.wait_reason("Suspended")["message"]
    assert counter.sh(ASK) == "1"


@pytest.mark.soak
def test_the_first_request_after_each_of_20_rollbacks_is_answered(ramet, counter):
    assert counter.sh(ASK) == "1"
    branch, token, vms = counter.branch(), counter.token(), lab.running_vms()
    for _ in range(20):
        ramet.cli("rollback", counter.name, branch.name)
        assert counter.sh(f"{ASK}; hostname", timeout=15).split() == ["2", counter.name]
    assert counter.token() == token and counter.status()["branch"] == branch.name
    assert lab.running_vms() == vms

    # A request that can't be met is answered too, and changes nothing.
    ramet.kubectl("annotate", "--overwrite", repr(counter), "ramet.dev/rollback=absent/1")
    answer = lab.wait_for(lambda: counter.status()["rollback"].get("failure"), "the answer")
    assert answer["reason"] == "SourceNotFound"
    assert counter.wait_ready().sh(ASK) == "3"


def test_a_suspended_sandbox_can_be_branched_and_rolled_back(ramet, counter):
    assert counter.sh(ASK) == "1"
    early = counter.branch()
    assert counter.sh(ASK) == "2"
    ramet.cli("suspend", counter.name)
    late = counter.branch()
    ramet.cli("rollback", counter.name, early.name)
    ramet.cli("resume", counter.name)
    assert (counter.sh(ASK), late.start().sh(ASK)) == ("2", "3")
