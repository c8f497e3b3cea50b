"""Overwritten memory is copied after the pause, while the source and its children run."""

import subprocess
from pathlib import Path

import pytest

import lab
from sandboxes import each

MIB = 1 << 20
HOLD_COPY = Path(__file__).with_name("hold_copy.py").read_text()

# Memory that is written densely is collapsed, and a fork then has nothing of it to copy. So these
# heaps are allocated whole, but less than half of each 2 MiB is used, and not in order.
SPARSE = """
import mmap
def sparse_heap(count):
    heap = mmap.mmap(-1, count // 192 * 2 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    return heap, [run + page for page in range(96) for run in range(0, len(heap) // 4096, 256)]
"""

# Each sweep writes its number at both ends of every page. `at` is the next page to be written.
REWRITER = """
import socket, threading
PAGES = 3072
heap, pages = sparse_heap(PAGES)
words, firsts = memoryview(heap).cast("Q"), [512 * page for page in pages]
sweep, at = 1, 0

def rewrite(source=socket.gethostname()):
    global sweep, at
    while socket.gethostname() == source:
        for _ in range(64):
            words[firsts[at]] = words[firsts[at] + 511] = sweep
            at += 1
        if at == PAGES:
            sweep, at = sweep + 1, 0

def check():
    writer.join()
    expected = [sweep] * at + [sweep - 1] * (PAGES - at)
    ends = [[words[first + offset] for first in firsts] for offset in (0, 511)]
    return [sweep * PAGES + at, ends == [expected] * 2]

writer = threading.Thread(target=rewrite)
writer.start()
"""

HEAP = """
heap, pages = sparse_heap(24576)
def fill(value):
    for page in pages:
        heap[4096 * page] = value
def values():
    return list({heap[4096 * page] for page in pages})
fill(1)
"""


def copied_later():
    return lab.metric("ramet_copied_bytes_total", when="later")


@pytest.mark.soak
def test_a_heap_that_is_rewritten_nonstop_is_consistent_in_50_children(ramet):
    source = ramet.start_interpreter()
    source.evaluate(SPARSE + REWRITER)
    before = copied_later()
    instants = []
    for _ in range(25):
        # Two at a time, so that their copies overlap. The writer may not run between those.
        children = [source.fork(wait=False) for _ in range(2)]
        results = each(lambda child: child.wait_ready().evaluate("check()"), children)
        assert [consistent for _, consistent in results] == [True] * 2
        instants += [instant for instant, _ in results]
        ramet.kubectl("delete", "--wait=false", *map(repr, children))
        lab.wait_for(
            lambda i=instants: source.evaluate("sweep * PAGES + at") > max(i), "the writer"
        )
    assert len(set(instants)) >= 25
    assert copied_later() - before > 50 * MIB


def mappers():
    """The VMMs that map a layer of long runs. One that waits for it may not count as running."""
    script = "for pid in $(pgrep ^ramet-); do grep -q ramet-runs /proc/$pid/maps && echo $pid; done"
    return set(lab.node("sh", "-c", script, check=False).split())


@pytest.fixture
def held_copy(ramet):
    """A source whose VMM is stopped with a layer unfinished, its PID, and a group that needs it."""
    others = lab.vmm_pids()
    source = ramet.start_interpreter()
    (pid,) = lab.vmm_pids() - others
    source.evaluate(SPARSE + HEAP)
    source.fork(replicas=0).delete()
    source.evaluate("fill(2)")

    argv = [lab.HACK_LAB, "node", "python3", "-c", HOLD_COPY, pid]
    try:
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as holder:
            assert holder.stdout.readline() == "watching\n"
            group = source.fork(replicas=2, wait=False)
            assert holder.stdout.readline() == "unfinished\n"
        lab.wait_for(lambda: len(mappers() - others) == 3, "the children to map the layer")
        yield source, pid, group
    finally:
        if pid in lab.vmm_pids():
            lab.node("kill", "-CONT", pid, check=False)


@pytest.mark.soak
def test_killing_the_source_in_mid_copy_fails_its_children_loudly(held_copy):
    source, pid, group = held_copy
    lab.node("kill", "-KILL", pid)
    assert "died before its memory had been copied" in group.wait_reason("GuestExited")["message"]
    source.wait_reason("GuestExited")
    lab.wait_for(lambda: group.status()["readyReplicas"] == 0, "no child to be left running")


@pytest.mark.soak
def test_deleting_the_source_in_mid_copy_harms_no_child(held_copy):
    source, pid, group = held_copy
    source.delete(wait=False)
    lab.node("sh", "-c", 'sleep 1; kill -CONT "$1"', "sh", pid)
    lab.wait_for(lambda: pid not in lab.vmm_pids(), "the source's VMM to end")
    children = group.wait_ready().children()
    assert each(lambda child: child.evaluate("values()"), children) == [[2], [2]]


@pytest.mark.last
@pytest.mark.soak
def test_without_userfaultfd_it_copies_in_the_pause_and_says_so(ramet):
    lab.node("mv", "/dev/userfaultfd", "/dev/hidden")
    try:
        lab.restart("husk")
        source = ramet.start_interpreter()
        source.evaluate(SPARSE + HEAP.replace("24576", "3072"))
        source.fork(replicas=0)
        source.evaluate("fill(2)")
        child = source.fork()
        assert child.status()["forkPoint"]["copiedInPause"]
        assert child.evaluate("values()") == [2]
        assert copied_later() == 0
    finally:
        lab.node("mv", "/dev/hidden", "/dev/userfaultfd")
        lab.restart("husk")
