"""A node that runs out of disk or of memory, and rate limits."""

import contextlib
import time

import pytest

import lab

STALLS = ["DiskFull", "NodeMemoryFull", "NoCapacity", "FreezeTimeout", "SourceNotReady"]

# Syncs new files until /run/stop appears or there are $1, and keeps their sums in memory.
WRITER = """
mkdir /files
head -c 1m /dev/urandom >/run/noise
until [ -e /run/stop ] || [ "$n" = "$1" ]; do
  echo $((n += 1)) 1<>/run/noise
  dd if=/run/noise of=/files/$n bs=1M conv=fsync
  md5sum </run/noise | sed "s,-,/files/$n," >>/run/sums
done
touch /run/stopped
"""


def start_writing(sandbox, files):
    sandbox.exec("sh", "-ec", WRITER, "sh", files, flags=["--detach"])


def assert_files_are_whole(writer):
    writer.wait_reason("Running", past=STALLS)
    writer.sh("touch /run/stop")
    lab.wait_for(lambda: writer.sh("ls /run/stopped"), "the writer to finish")
    checked = writer.sh("sync; echo 3 >/proc/sys/vm/drop_caches; md5sum -c /run/sums")
    assert checked.count(": OK") == len(writer.sh("ls /files").split()) > 0
    assert "I/O error" not in writer.sh("dmesg")


def assert_stalls(sandbox, reason):
    sandbox.wait_reason(reason, timeout=120)
    lab.wait_for(lambda: reason in [each["reason"] for each in sandbox.events()], "an Event")


@pytest.mark.last
@pytest.mark.parametrize("seconds", [0, pytest.param(25, marks=pytest.mark.soak)])
def test_a_full_disk_stalls_a_writer_and_its_files_are_whole(ramet, seconds):
    writer = ramet.start(lab.BUSYBOX)
    start_writing(writer, 1000)
    lab.wait_for(lambda: writer.sh("sed -n 2p /run/sums"), "its first files")
    with lab.full_disk():
        assert_stalls(writer, "DiskFull")
        assert lab.metric("ramet_disk_room_bytes") < 0 < lab.metric("ramet_stalled_sandboxes")
        time.sleep(seconds)
    assert_files_are_whole(writer)


@pytest.mark.last
@pytest.mark.soak
@pytest.mark.parametrize("free_percent", [0, 19])
def test_a_guest_that_waits_for_disk_can_be_forked_suspended_or_deleted(ramet, free_percent):
    source, sleeper, doomed, idle = (ramet.start(lab.BUSYBOX) for _ in range(4))
    with lab.full_disk(free_percent):
        for writer in source, sleeper, doomed:
            start_writing(writer, 24)
        for writer in source, sleeper, doomed:
            assert_stalls(writer, "DiskFull")
        child = source.fork(wait=False)
        sleeper.patch(suspend=True)
        doomed.delete()
        assert idle.sh("echo runs") == "runs"
        if free_percent:
            sleeper.wait_reason("Suspended", past=STALLS)
            # Where a kubelet begins to evict.
            total, free = map(int, lab.node("stat", "-fc", "%b %a", "/data").split())
            assert free > 0.15 * total
        else:
            tried = sleeper.wait_reason("FreezeTimeout", timeout=120, past=STALLS)
            assert "the node's disk is full" in tried["message"]
        assert child.condition()["status"] == "False"
    sleeper.wait_reason("Suspended", past=STALLS)
    sleeper.patch(suspend=False)
    for writer in source, sleeper, child:
        assert_files_are_whole(writer)


@pytest.mark.last
@pytest.mark.soak
@pytest.mark.parametrize(("count", "mebibytes"), [(1, 48), (4, 160)])
def test_children_that_write_to_shared_pages_stall_and_nobody_is_killed(ramet, count, mebibytes):
    fill = "dd if=/dev/zero of=/dev/shm/heap bs=1M count=$1 conv=notrunc"
    source = ramet.start(lab.BUSYBOX)
    source.sh(fill, mebibytes)
    children = source.fork(replicas=count).children()
    kills = lab.node("grep", "oom_kill", "/proc/vmstat")

    with contextlib.ExitStack() as stack:
        with lab.full_memory():
            argv = "sh", "-ec", f"{fill} 2>/dev/null; echo filled", "sh", str(mebibytes)
            writers = [stack.enter_context(child.stream(*argv)) for child in children]
            for child in children:
                assert_stalls(child, "NodeMemoryFull")
            assert source.sh("echo runs") == "runs"
            if count > 1:
                children.pop().delete()
                writers.pop()
                children[0].patch(suspend=True)
                children[0].wait_reason("Suspended", past=STALLS)
                writers.pop(0)
        assert [writer.stdout.read() for writer in writers] == ["filled\n"] * len(writers)
    children[0].patch(suspend=False)
    for child in children:
        child.wait_reason("Running", past=STALLS)
        assert child.sh("stat -c %s /dev/shm/heap") == str(mebibytes << 20)
    assert lab.node("grep", "oom_kill", "/proc/vmstat") == kills


def seconds_for(sandbox, script):
    """By the guest's clock, which leaves out the way there."""
    start, end = sandbox.sh(
        f"cut -d' ' -f1 /proc/uptime; {script}; cut -d' ' -f1 /proc/uptime"
    ).split()
    return float(end) - float(start)


# A bucket begins with a second's worth, and the last request isn't waited for.
WRITE_FOUR_MEBIBYTES = "dd if=/dev/zero of=/file bs=128k count=32 oflag=direct"


def test_a_sandbox_keeps_to_its_rates(ramet, tmp_path):
    address = "198.51.100.11"
    (tmp_path / "file").write_bytes(bytes(512 << 10))
    limits = {"diskBytesPerSecond": "1Mi", "networkBytesPerSecond": "128Ki"}
    with lab.server("busybox", "httpd", "-f", "-p", f"{address}:7103", "-h", tmp_path):
        egress = [{"cidr": f"{address}/32", "ports": [7103]}]
        sandbox = ramet.start(lab.BUSYBOX, rateLimits=limits, network={"egress": egress})
        assert seconds_for(sandbox, f"wget -qO /run/file http://{address}:7103/file") > 2.8
    assert sandbox.sh("stat -c %s /run/file") == str(512 << 10)
    assert seconds_for(sandbox, WRITE_FOUR_MEBIBYTES) > 2.8


@pytest.mark.last
@pytest.mark.soak
def test_a_nodes_rate_holds_for_a_running_sandbox_that_asks_for_more(ramet):
    sandbox = ramet.start(lab.BUSYBOX, rateLimits={"diskOperationsPerSecond": 100_000})
    with lab.husk_flags("--max-disk-operations=8"):
        lab.wait_for(lambda: seconds_for(sandbox, WRITE_FOUR_MEBIBYTES) > 2.8, "the limit", 60)
        # Its child must not be left waiting for a write that the limit had deferred.
        sandbox.exec(
            "dd",
            "if=/dev/zero",
            "of=/more",
            "bs=4k",
            "count=80",
            "oflag=direct",
            flags=["--detach"],
        )
        child = sandbox.fork()
    for each in sandbox, child:
        lab.wait_for(lambda e=each: e.sh("stat -c %s /more") == str(80 << 12), "the writes")
