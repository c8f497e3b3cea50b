"""A guest that runs wild harms only itself, and its status says what happened."""

import pytest

import lab
from sandboxes import COUNTER, count_of, counts_on

# Root in a guest can change its limit, and a lower one saves an emulated node some minutes.
FORK_BOMB = """
echo 60 >/sys/fs/cgroup/pids.max
timeout 5 setsid sh -c 'bomb() { bomb | bomb & }; bomb; sleep 9' 2>/dev/null
"""
EXCESSES = {
    "TooManyProcesses": FORK_BOMB,
    "OutOfMemory": "tail /dev/zero",
    "OutOfDisk": "cat /dev/zero >/filler",
    "ConsoleFlooded": "yes 'flood \x1b[2J' | head -c 40000 >/dev/console; false",
}


@pytest.fixture(scope="module")
def small(module_ramet):
    resources = {"memory": "128Mi", "disk": "64Mi"}
    return module_ramet.start(lab.BUSYBOX, resources=resources, command=COUNTER)


def incidents(sandbox):
    return [incident["reason"] for incident in sandbox.status().get("incidents", [])]


# Each byte on the console is an exit, so a flood takes an emulated node a minute.
@pytest.mark.parametrize(
    "reason",
    [
        pytest.param(name, marks=[pytest.mark.soak] if "Console" in name else [])
        for name in EXCESSES
    ],
)
def test_an_excess_is_named_and_stays_in_its_guest(small, reason):
    wild, counted = small.fork(), count_of(small)
    assert wild.exec("sh", "-c", EXCESSES[reason], check=False).returncode != 0
    lab.wait_for(lambda: reason in incidents(wild), f"the status to say {reason}")
    lab.wait_for(lambda: reason in [event["reason"] for event in wild.events()], "the Event")
    assert wild.condition()["reason"] == "Running"
    counts_on(small, counted)
    assert incidents(small) == [] and small.fork().sh("touch /file; echo fine") == "fine"
    wild.delete()


def test_a_panic_ends_only_its_guest_and_its_words_stay_text(small):
    wild, counted = small.fork(), count_of(small)
    wild.exec("sh", "-c", "echo c >/proc/sysrq-trigger", check=False)
    assert "Kernel panic" in wild.wait_reason("GuestExited")["message"]

    liar = small.fork()
    words = "Kernel panic \\033[2J\\377%2000s"
    liar.exec("sh", "-c", f"printf '{words}' >/dev/console; sleep 1; poweroff -f", check=False)
    message = liar.wait_reason("GuestExited")["message"]
    assert message.isascii() and message.isprintable() and len(message) < 1000
    counts_on(small, counted)


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_console_log_has_a_bound(small):
    wild = small.fork()
    wild.sh("yes flood | head -c 300000 >/dev/console", timeout=1500)
    sizes = lab.node("find", "/run/ramet/vmms", "-name", "log", "-printf", "%s\n").split()
    assert 32 << 10 <= max(map(int, sizes)) <= 256 << 10
