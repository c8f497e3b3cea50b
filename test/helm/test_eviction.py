"""A node's disk fills under a kubelet that has the default thresholds for eviction."""

import time

import pytest
from chart_lab import pods

import api
import lab
from sandboxes import COUNTER, Namespace, count_of, counts_on

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

# A kubelet looks at its disks every ten seconds.
KUBELET_NOTICES_SECONDS = 35


@pytest.fixture(scope="module", autouse=True)
def installed():
    with lab.running("--helm", timeout=1200):
        # A kubelet that can't measure its disk evicts nothing.
        assert "ephemeral-storage" in api.call("GET", "/api/v1/nodes/node-1")["status"]["capacity"]
        yield


@pytest.fixture
def team():
    namespace = Namespace("eviction")
    yield namespace
    namespace.clean_up()


def disk_pressure():
    conditions = api.call("GET", "/api/v1/nodes/node-1")["status"]["conditions"]
    return next(each for each in conditions if each["type"] == "DiskPressure")


def runs_of(component):
    """The container of each of its pods that is running. A restart makes another."""
    running = [
        pod["status"] for pod in pods(component).values() if pod["status"]["phase"] == "Running"
    ]
    return [status["containerStatuses"][0]["containerID"] for status in running]


def free_percent():
    total, free = map(int, lab.node("stat", "-fc", "%b %a", "/data").split())
    return 100 * free / total


def test_a_guest_that_fills_the_disk_stalls_before_the_kubelet_evicts(team):
    # Its disk could take the node from 21% free to under 10%.
    writer = team.start(lab.BUSYBOX, resources={"disk": "16Gi"})
    pressure, running = disk_pressure(), (runs_of("husk"), runs_of("operator"))
    assert pressure["status"] == "False" and all(running)

    with lab.full_disk(free_percent=21):
        fill = ["dd", "if=/dev/zero", "of=/fill", "bs=4M", "oflag=direct"]
        pid = writer.exec(*fill, flags=["--detach"]).stdout.strip()
        writer.wait_reason("DiskFull", timeout=900)
        time.sleep(KUBELET_NOTICES_SECONDS)
        assert 19.5 < free_percent() < 20.1
        assert writer.condition()["reason"] == "DiskFull"
        assert disk_pressure()["lastTransitionTime"] == pressure["lastTransitionTime"]
        assert (runs_of("husk"), runs_of("operator")) == running
    writer.wait_reason("Running", past=["DiskFull"])
    assert int(writer.sh("kill $1; stat -c %s /fill", pid)) > 512 << 20
    assert "I/O error" not in writer.sh("dmesg")


def test_a_sandbox_and_its_files_outlast_disk_pressure_that_something_else_causes(team):
    sandbox = team.start(lab.BUSYBOX, command=COUNTER)
    sandbox.sh("head -c 4m /dev/urandom >/noise; sync; md5sum /noise >/run/sums")
    sleeper = sandbox.fork()
    sleeper.patch(suspend=True)
    sleeper.wait_reason("Suspended")
    counted, vmms = count_of(sandbox), lab.vmm_pids()
    critical = runs_of("husk"), lab.wait_for(lambda: runs_of("sentinel"), "the sentinel to run")

    with lab.full_disk(free_percent=9):
        lab.wait_for(lambda: disk_pressure()["status"] == "True", "DiskPressure", 180)
        # It evicts one pod at a time, for as long as it has any that it may.
        lab.wait_for(lambda: not runs_of("operator"), "the kubelet to evict what it may", 400)
        time.sleep(KUBELET_NOTICES_SECONDS)
        assert (runs_of("husk"), runs_of("sentinel")) == critical and lab.vmm_pids() == vmms
    lab.wait_for(lambda: disk_pressure()["status"] == "False", "the pressure to pass", 180)

    lab.wait_for(lambda: sandbox.sh("echo reached"), "an operator to come back", 600)
    sleeper.patch(suspend=False)
    for each in sandbox, sleeper.wait_ready():
        assert each.sh("echo 3 >/proc/sys/vm/drop_caches; md5sum -c /run/sums") == "/noise: OK"
    counts_on(sandbox, counted)
    assert (runs_of("husk"), runs_of("sentinel")) == critical
