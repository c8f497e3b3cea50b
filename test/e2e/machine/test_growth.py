"""Memory and disk grow while a guest runs."""

import lab
from sandboxes import COUNTER, count_of, counts_on

MIB = 1 << 20
SMALL = {"memory": "256Mi", "disk": "256Mi"}
# Each MiB differs. A checksum of it all would take an emulated guest minutes.
FILL = """
import mmap, os
block, heap = os.urandom(1 << 20), mmap.mmap(-1, 800 << 20, flags=mmap.MAP_PRIVATE)
heap.madvise(mmap.MADV_HUGEPAGE)
def chunk(index): return block[index:] + block[:index]
for index in range(800): heap[index << 20 : (index + 1) << 20] = chunk(index)
def whole(): return all(heap[at << 20 : (at + 1) << 20] == chunk(at) for at in range(800))
"""


def sizes(sandbox):
    """Of its memory and its root, as the guest sees them, in MiB."""
    memory = int(sandbox.sh("awk '/MemTotal/ {print $2}' /proc/meminfo")) >> 10
    return memory, int(sandbox.sh("stat -fc %b /")) * 4096 // MIB


def grow(sandbox, **resources):
    sandbox.patch(resources=resources)

    def grown():
        status = sandbox.wait_ready().status()
        return not sandbox.condition("ResizePending") and status["resources"]

    return lab.wait_for(grown, "it to grow")


def test_a_guest_grows_uses_it_and_its_fork_finds_all_of_it(ramet):
    source = ramet.start_interpreter(resources={"memory": "256Mi"})
    address = source.status()["address"]
    assert grow(source, memory="1Gi")["memory"] == "1Gi"
    assert sizes(source)[0] > 940 and source.status()["address"] == address
    source.evaluate(FILL)
    child = source.fork()
    assert child.evaluate("whole()") and sizes(child) == sizes(source)


def test_copies_may_ask_for_more_and_keep_it_through_a_suspension_and_a_rollback(ramet):
    source = ramet.start(lab.BUSYBOX, command=COUNTER, resources=SMALL)
    before, branch = sizes(source), source.branch()
    more = {"memory": "600Mi", "disk": "1Gi"}
    hook = [["sh", "-c", "fallocate -l 400M /large"]]
    fork, copy = source.fork(resources=more, hooks=hook), branch.start(resources=more)
    ramet.cli("suspend", fork.name)
    ramet.cli("resume", fork.name)
    ramet.cli("rollback", copy.name, branch.name)
    for sandbox in fork, copy:
        assert sandbox.status()["resources"] == {"cpu": "1", "memory": "640Mi", "disk": "1Gi"}
        memory, disk = sizes(sandbox)
        assert memory > before[0] + 370 and disk > 900
        counts_on(sandbox, 1)
    assert sizes(source) == before

    counted = count_of(source)
    assert grow(source, disk="2Gi")["disk"] == "2Gi" and sizes(source)[1] > 1900
    counts_on(source, counted)
    smaller = source.fork(wait=False, resources={"disk": "1Gi"})
    assert "can't shrink" in smaller.wait_reason("InvalidRequest")["message"]


def test_a_claim_may_ask_for_more_than_its_pool_has(ramet):
    claim = ramet.pool(resources=SMALL).claim(resources={"memory": "512Mi"})
    assert claim.status()["timings"]["restore"] == "0.000ms"
    assert sizes(claim)[0] > 440
