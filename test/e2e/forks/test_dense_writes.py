"""Memory that is overwritten densely becomes the guest's own, in huge pages, while it runs."""

import lab

MIB = 1 << 20

# A process on each vCPU sweeps its own heap, and checks every page before it writes it again. A
# lost or stale page ends it. Its count of sweeps is in shared memory.
WRITERS = """
import mmap, os, time
PAGES = 4096
sweeps = memoryview(mmap.mmap(-1, 16)).cast("Q")

def write(cpu):
    os.sched_setaffinity(0, {cpu})
    heap = mmap.mmap(-1, PAGES * 4096, flags=mmap.MAP_PRIVATE)
    while heap[::4096] == heap[4095::4096] == bytes([sweeps[cpu] % 256]) * PAGES:
        heap[::4096] = heap[4095::4096] = bytes([(sweeps[cpu] + 1) % 256]) * PAGES
        sweeps[cpu] += 1
    os._exit(1)

def both_sweep_twice():
    goals = [count + 2 for count in sweeps]
    while any(count < goal for count, goal in zip(sweeps, goals)):
        if os.waitpid(-1, os.WNOHANG)[0]:
            return False
        time.sleep(0.05)
    return True

for cpu in 0, 1:
    os.fork() or write(cpu)
"""


def test_two_vcpus_that_write_nonstop_lose_nothing_and_leave_little_to_copy(ramet):
    source = ramet.start_interpreter(resources={"cpu": 2})
    assert source.evaluate(f"{WRITERS}\nboth_sweep_twice()")
    source.fork(replicas=0)
    assert source.evaluate("both_sweep_twice()")

    before = lab.metric("ramet_copied_bytes_total")
    child = source.fork()
    assert lab.metric("ramet_copied_bytes_total") - before < 24 * MIB
    assert source.evaluate("both_sweep_twice()")
    source.delete()
    assert child.evaluate("both_sweep_twice()")
