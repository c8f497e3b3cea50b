"""A guest that doesn't cooperate fails or holds up its own fork, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from sandboxes import GUEST_PROGRAMS

# What docs/fork-correctness.md states, and what the operator and a slow node may add.
FREEZE_SECONDS, RESUME_SECONDS, SLACK_SECONDS = 15, 30, 20

# A process that writes to a frozen file system sleeps where the cgroup freezer can't stop it.
GET_STUCK = """
import fcntl, os, threading, time

FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
root = os.open("/", os.O_RDONLY)
fcntl.ioctl(root, FIFREEZE, 0)
writer = threading.Thread(target=os.mkdir, args=["/written"])
writer.start()
while ") D " not in open(f"/proc/self/task/{writer.native_id}/stat").read():
    time.sleep(0.1)
"""


@pytest.fixture
def source(ramet):
    """Its agent is broken."""
    source = ramet.start()
    program = (GUEST_PROGRAMS / "broken_agent.py").read_text()
    source.exec("python3", "-c", program, flags=["--detach"])
    # A command sent now could be taken by the real agent just as it stops, and never be answered.
    lab.wait_for(
        lambda: "has stopped" in ramet.cli("logs", source.name, "--console").stdout,
        "the agent to break",
    )
    assert "out of service" in source.exec("true", check=False).stderr
    return source


def fork_that_will(source, answer):
    return source.fork(env=[{"name": "ANSWER", "value": answer}], wait=False)


def assert_a_stalled_agent_delays_the_capture_and_recovers(source):
    source.exec("step-aside", check=False)
    captures = lab.metric("ramet_captures_total")
    fork = source.fork(wait=False)
    fork.wait_reason("FreezeTimeout", timeout=FREEZE_SECONDS + SLACK_SECONDS)
    assert fork.wait_ready().sh("hostname") == fork.name
    assert lab.metric("ramet_captures_total") == captures + 1
    fork.delete()
    # The agent has found the Freeze that the host gave up on, and must not stay frozen.
    assert source.sh("hostname", timeout=60) == source.name


def test_an_agent_that_is_silent_stalls_or_answers_rubbish_fails_only_its_fork(ramet, source):
    """One test, so that the two timeouts are waited out together."""
    healthy = ramet.start(lab.BUSYBOX)
    vms = lab.running_vms()
    for answer in "say-rubbish", "say-too-much", "say-done", "confirm-nothing":
        fork_that_will(source, answer).wait_reason("IdentityResetFailed", timeout=SLACK_SECONDS)

    silent = fork_that_will(source, "say-nothing")
    with ThreadPoolExecutor() as pool:
        failed = pool.submit(
            silent.wait_reason, "IdentityResetFailed", timeout=RESUME_SECONDS + SLACK_SECONDS
        )
        silent.wait_reason("Starting")
        child = healthy.fork()
        assert child.sh("hostname") == child.name
        assert silent.condition()["reason"] == "Starting"
        assert_a_stalled_agent_delays_the_capture_and_recovers(source)
        assert "in time" in failed.result()["message"]
    assert silent.status()["phase"] != "Failed"
    silent.delete()
    lab.wait_for(lambda: lab.running_vms() <= vms + 1, "the failed children's VMs to go")


def test_a_thread_that_is_stuck_in_the_kernel_is_forked_as_it_is(ramet):
    source = ramet.start_interpreter()
    source.evaluate(GET_STUCK)
    for sandbox in source.fork(), source:
        assert sandbox.evaluate("writer.is_alive(), os.path.exists('/written')") == [True, False]
        sandbox.evaluate("fcntl.ioctl(root, FITHAW, 0); writer.join()")
        assert sandbox.sh("ls -d /written") == "/written"
