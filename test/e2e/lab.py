"""The lab as tests see it: its node, its network and its logs."""

import contextlib
import os
import re
import signal
import subprocess
import time

from ramet_lab import layout
from ramet_lab.processes import Daemon, inside

HACK_LAB = layout.CHECKOUT / "hack/lab"
BUSYBOX, PYTHON, POSTGRES = (
    f"{layout.REGISTRY}/{name}:latest" for name in ("busybox", "python", "postgres")
)


def run(*argv, input="", check=True, timeout=300, env=None):
    """Runs a program on the host. Its output is bytes if `input` is, and otherwise text."""
    result = subprocess.run(
        [str(arg) for arg in argv],
        input=input,
        text=isinstance(input, str),
        capture_output=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        check=False,
    )
    assert not check or result.returncode == 0, (
        f"{result.args} exited with {result.returncode}:\n{result.stdout[-2000:]}\n{result.stderr}"
    )
    return result


def enter():
    """Points this process's kubectl at the lab."""
    os.environ["KUBECONFIG"] = str(layout.KUBECONFIG)
    os.environ["PATH"] = f"{layout.STATE / 'bin'}:{os.environ['PATH']}"


@contextlib.contextmanager
def running(*flags, timeout):
    """Brings the lab up and enters it. Afterwards it is down again, unless it was up before."""
    was_up = run(HACK_LAB, "env", check=False).returncode == 0
    try:
        run(HACK_LAB, "up", *flags, timeout=timeout)
        enter()
        yield
    finally:
        if not was_up:
            run(HACK_LAB, "down")


def wait_for(condition, what, timeout=120):
    """Returns the first true value of `condition()`. Its failed assertions count as not yet."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        try:
            if value := condition():
                return value
            problem = None
        except AssertionError as error:
            problem = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}") from problem
        time.sleep(pause)
        pause = min(1.5 * pause, 0.3)


def node(*argv, **options):
    """Runs a command as root on the node, and returns its output."""
    return run(HACK_LAB, "node", *argv, **options).stdout


def net(*argv, **options):
    """Runs a command in the lab's network namespace, and returns its output."""
    return run(*inside(*argv), **options).stdout


@contextlib.contextmanager
def server(*argv, **popen_options):
    """Keeps a program running in the lab's network namespace.

    It can listen on any address in layout.OUTSIDE_CIDR, CLUSTER_CIDR or BLOCKED_CIDR. The husk
    sends its DNS queries to layout.DNS_SERVER.
    """
    with subprocess.Popen(inside(*argv), text=True, **popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


def restart(part, **env):
    run(HACK_LAB, "restart", part, env=env)


def kill(part):
    run(HACK_LAB, "kill", part)


@contextlib.contextmanager
def killed(daemon):
    try:
        kill(daemon)
        yield
    finally:
        run(HACK_LAB, "up", timeout=900)


@contextlib.contextmanager
def stopped(daemon):
    """One of the lab's own, such as "operator", "api-server" or "node-1"."""
    pid = Daemon(daemon).pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def husk_flags(flags):
    """Of the first node's husk."""
    try:
        restart("husk", RAMET_HUSK_FLAGS_1=flags)
        yield
    finally:
        restart("husk")


def flags_for_room(mebibytes):
    """Husk flags that leave about that much room, and promise each guest all of its size."""
    available = int(node("awk", "/MemAvailable/ {print $2}", "/proc/meminfo")) >> 10
    return f"--overcommit=1 --reserved-memory={available - mebibytes}Mi"


@contextlib.contextmanager
def full_disk(free_percent=0):
    """Something else fills the first node's data disk. At 0 not even root has a block left."""
    total, free, block = map(int, node("stat", "-fc", "%b %a %S", "/data").split())
    blocks = free - total * free_percent // 100 if free_percent else total
    try:
        # Asked for too much, it fails and keeps what it got.
        node("fallocate", "-l", blocks * block, "/data/ballast", check=bool(free_percent))
        assert int(node("stat", "-fc", "%a", "/data")) * 100 <= total * free_percent * 1.01
        yield
    finally:
        node("rm", "-f", "/data/ballast")


# MemAvailable is an estimate, so it takes a few steps. Huge pages make them quick.
_FILL_MEMORY = """
mkdir -p /run/ballast
mount -t tmpfs -o size=100%,huge=always ballast /run/ballast
for step in 1 2 3 4 5 6 7 8; do
  surplus=$(($(awk '/MemAvailable/ {print $2}' /proc/meminfo) / 1024 - $1))
  [ $surplus -gt 8 ] || exit 0
  fallocate -l $((surplus > 1024 ? surplus - 512 : surplus))M /run/ballast/$step
done
exit 1
"""


@contextlib.contextmanager
def full_memory(free_mebibytes=400):
    """Something else fills the first node's memory. The husk's floor is a little over 512 MiB."""
    try:
        node("sh", "-ec", _FILL_MEMORY, "sh", free_mebibytes)
        yield
    finally:
        node("umount", "/run/ballast")


@contextlib.contextmanager
def second_node(**env):
    def connections():
        return logs("operator").count("node-2: connected")

    before = connections()
    try:
        run(HACK_LAB, "up", "--nodes", "2", timeout=900, env=env)
        wait_for(lambda: connections() > before, "the operator to reach the second node")
        yield
    finally:
        run(HACK_LAB, "up", "--nodes", "1", timeout=600)


@contextlib.contextmanager
def cordon(name):
    try:
        run("kubectl", "cordon", name)
        yield
    finally:
        run("kubectl", "uncordon", name, check=False)


def logs(*args):
    return run(HACK_LAB, "logs", *args).stdout


def operator_is_running():
    return Daemon("operator").pid() is not None


def metrics():
    return net(
        "busybox", "wget", "-qO-", "-Yoff", f"http://{layout.ALL_NODES[0].address}:9464/metrics"
    )


def metric(name, **labels):
    """The sum of the husk's series that have that name and those labels."""
    series = [line for line in metrics().splitlines() if line.startswith((f"{name} ", f"{name}{{"))]
    series = [line for line in series if all(f'{k}="{v}"' in line for k, v in labels.items())]
    assert series, f"the husk has no metric {name} with {labels}"
    return sum(float(line.split()[-1]) for line in series)


def vmm_pids():
    """Of the VMMs on the node that have a guest."""
    # pgrep reads far more of /proc, which takes an emulated node most of a second.
    script = "grep -slx ramet-vmm /proc/[0-9]*/comm"
    return set(re.findall(r"\d+", node("busybox", "sh", "-c", script, check=False)))


def keeper_pid():
    return node("cat", "/sys/fs/cgroup/ramet/keeper/cgroup.procs").strip()


def running_vms():
    return len(vmm_pids())
