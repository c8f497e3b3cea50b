"""A second node with Intel's VMX, Debian 12's own kernel, and the chart's mitigations."""

import contextlib
import json

import pytest

import lab
from sandboxes import COUNTER, count_of, counts_on

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]

NODE = "node-2"
THERE = {"nodeSelector": {"kubernetes.io/hostname": NODE}}
SMALL = {"resources": {"memory": "128Mi"}}
# Bochs runs some tens of millions of instructions in a second.
PATIENCE = 1500


@contextlib.contextmanager
def second_node(*hardware, **env):
    try:
        lab.run(lab.HACK_LAB, "up", "--nodes=2", *hardware, timeout=3000, env=env)
        yield
    finally:
        lab.run(lab.HACK_LAB, "up", "--nodes=1", timeout=600)


def on_node(script):
    return lab.node("-n", NODE, "sh", "-ec", script).strip()


def running(sandbox):
    sandbox.wait_reason("Running", timeout=PATIENCE)
    return sandbox


class TestHaswell:
    @pytest.fixture(scope="class", autouse=True)
    def haswell(self):
        hardware = ["--processor=haswell", "--kernel=6.1", "--mitigations=on"]
        with second_node(*hardware, RAMET_HUSK_FLAGS_2="--cpu-baseline=x86-64-v3"):
            assert on_node("test -d /sys/module/kvm_intel; uname -r").startswith("6.1.")
            assert "mitigations" not in on_node("cat /proc/cmdline")
            yield

    def test_the_self_test_passes(self, ramet):
        flags = ["--self-test", f"--node={NODE}", f"--timeout={PATIENCE}s", "-o", "json"]
        doctor = ramet.cli("doctor", *flags, timeout=2 * PATIENCE)
        checks = {check["check"]: check for check in json.loads(doctor.stdout)["checks"]}
        assert {"fork", "clock", "suspend and resume"} <= set(checks[f"self-test/{NODE}"]["passed"])

    def test_a_fork_has_its_mitigations_and_what_makes_them_cheap(self, ramet):
        source = running(ramet.start(lab.BUSYBOX, wait=False, command=COUNTER, **SMALL, **THERE))
        counted = count_of(source)
        child = running(source.fork(wait=False))
        counts_on(child, counted)

        assert "mitigations" not in child.sh("cat /proc/cmdline")
        system = "/sys/devices/system"
        assert child.sh(f"cat {system}/cpu/vulnerabilities/meltdown") == "Mitigation: PTI"
        assert child.sh(f"cat {system}/clocksource/*/current_clocksource") == "tsc"
        flags = set(child.sh("grep -m1 ^flags /proc/cpuinfo").split())
        assert {"avx2", "pcid", "invpcid", "arch_capabilities"} <= flags
        assert "tsc_adjust" not in flags

    def test_a_branch_from_another_cpu_waits_for_a_node_that_can_run_it(self, ramet):
        with lab.cordon(NODE):
            branch = ramet.start(lab.BUSYBOX).branch()
        with lab.cordon("node-1"):
            copy = branch.start(wait=False)
            assert "On 1 node: its CPU " in copy.wait_reason("NoCapacity")["message"]
        assert copy.wait_ready().status()["nodeName"] == "node-1"
        assert branch.status()["nodes"] == ["node-1"]


def test_a_node_without_xsave_takes_no_sandboxes_and_says_why(ramet):
    with second_node("--processor=no-xsave"):
        assert "xsave" not in on_node("grep -m1 ^flags /proc/cpuinfo").split()
        doctor = ramet.cli("doctor", check=False)
        assert doctor.returncode == 1 and "KVM_CAP_XCRS; use a CPU with xsave" in doctor.stdout
        sandbox = ramet.start(lab.BUSYBOX, wait=False, **THERE)
        assert "KVM_CAP_XCRS" in sandbox.wait_reason("NoCapacity")["message"]
