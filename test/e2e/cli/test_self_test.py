"""`kubectl ramet doctor --self-test`, on a sound node and on broken ones."""

import contextlib
import json
import signal
import subprocess

import pytest

import lab
from sandboxes import Namespace

STEPS = ["start", "fork", "randomness", "memory", "disk", "clock", "default deny"]
STEPS += ["suspend and resume"]
IN_GUESTS_NETWORK = ["nsenter", "--net=/run/ramet/netns"]


@pytest.fixture
def place():
    namespace = Namespace("self-test")
    yield namespace
    lab.wait_for(lambda: not namespace.items("secret"), "the tokens to go")
    assert namespace.items("sandbox") == []


def self_test(place, *flags):
    result = place.cli("doctor", "--self-test", "-o", "json", *flags, check=False, timeout=900)
    checks = {each["check"]: each for each in json.loads(result.stdout)["checks"]}
    assert result.returncode == any(each["result"] == "problem" for each in checks.values())
    return checks


def test_it_passes_gives_the_times_and_leaves_nothing(place):
    vmms = lab.vmm_pids()
    report = self_test(place, "--node", "node-1")["self-test/node-1"]
    assert (report["result"], report["passed"]) == ("ok", STEPS), report
    assert 0 < report["pauseSeconds"] < report["forkSeconds"] < report["firstCommandSeconds"]
    assert "paused its source for" in report["detail"]
    assert lab.vmm_pids() <= vmms
    assert lab.node("find", f"/data/state/saved/{place.name}", "-type", "f", check=False) == ""
    assert "none named node-9" in self_test(place, "--node", "node-9")["nodes"]["detail"]


@contextlib.contextmanager
def under_way(place, *flags):
    argv = ["kubectl-ramet", "doctor", "-n", place.name, "--self-test", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        lab.wait_for(lambda: place.items("sandbox"), "its first sandbox")
        yield process


def test_an_interrupt_leaves_nothing(place):
    with under_way(place) as process:
        process.send_signal(signal.SIGINT)
        assert (process.wait(120), process.stdout.read()) == (130, "")


@pytest.mark.soak
def test_nor_does_a_kill_for_long(place):
    with under_way(place, "--timeout=10s") as process:
        process.kill()
    lab.wait_for(lambda: not place.items("sandbox"), "the operator to delete it")


@contextlib.contextmanager
def full_disk():
    with lab.full_disk(free_percent=10):
        lab.wait_for(lambda: lab.metric("ramet_disk_room_bytes") < 0, "the husk to notice")
        yield


@contextlib.contextmanager
def clock_ahead():
    try:
        lab.node("date", "-s", "+90 seconds")
        yield
    finally:
        lab.node("date", "-s", "-90 seconds")


@contextlib.contextmanager
def no_firewall():
    try:
        lab.node(*IN_GUESTS_NETWORK, "nft", "add", "table", "inet", "ramet", "{ flags dormant; }")
        yield
    finally:
        lab.node(*IN_GUESTS_NETWORK, "nft", "add", "table", "inet", "ramet")


@pytest.mark.soak
@pytest.mark.last
@pytest.mark.parametrize(
    ("fault", "step", "cause", "fix"),
    [
        (full_disk, "start", "too little free disk", "free its"),
        (lambda: lab.cordon("node-1"), "start", "cordoned", "Uncordon"),
        (clock_ahead, "clock", "ahead of the API server's", "NTP"),
        (no_firewall, "default deny", "with no rules reached", "nftables"),
    ],
    ids=["disk", "cordon", "clock", "firewall"],
)
def test_it_names_what_is_wrong_with_a_node_and_the_fix(place, fault, step, cause, fix):
    with fault():
        report = self_test(place)["self-test/node-1"]
    assert report["passed"] == STEPS[: STEPS.index(step)], report
    assert report["failure"]["step"] == step
    assert cause in report["failure"]["cause"] and fix in report["failure"]["fix"]


@pytest.mark.soak
@pytest.mark.last
def test_it_starts_no_guest_on_a_node_with_no_kvm(place):
    lab.node("mv", "/dev/kvm", "/dev/kvm.hidden")
    try:
        lab.restart("husk")
        checks = self_test(place)
    finally:
        lab.node("mv", "/dev/kvm.hidden", "/dev/kvm")
        lab.restart("husk")
    assert "load kvm_intel or kvm_amd" in checks["node/node-1"]["detail"]
    assert "self-test/node-1" not in checks
