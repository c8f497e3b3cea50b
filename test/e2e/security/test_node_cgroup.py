"""What the cgroup of all VMMs gives them, beside the node's other work."""

import pytest

import lab

CGROUPS = "/sys/fs/cgroup"


def read(file):
    return lab.node("cat", f"{CGROUPS}/{file}").strip()


@pytest.mark.soak
def test_a_guests_memory_stays_out_of_swap(ramet):
    def swapped_by_reclaim():
        lab.node("sh", "-c", f"echo 256M >{CGROUPS}/ramet/memory.reclaim", check=False)
        return int(read("ramet/memory.swap.current"))

    guest = ramet.start(lab.BUSYBOX)
    digest = guest.sh("head -c 1000000 /dev/urandom | tee /dev/shm/kept | md5sum")
    try:
        lab.node("sh", "-ec", "fallocate -l 512M $0; mkswap $0; swapon $0", "/data/swap")
        assert swapped_by_reclaim() == 0
        lab.node("sh", "-c", f"echo max >{CGROUPS}/ramet/memory.swap.max")
        assert swapped_by_reclaim() > 0
    finally:
        lab.node(
            "sh", "-c", f"swapoff $0; rm $0; echo 0 >{CGROUPS}/ramet/memory.swap.max", "/data/swap"
        )
    assert guest.sh("md5sum </dev/shm/kept") == digest


@pytest.mark.soak
@pytest.mark.last
def test_guests_together_weigh_as_much_as_pods():
    pods = f"{CGROUPS}/kubepods.slice"
    try:
        lab.node("sh", "-ec", "mkdir $0; echo 2500 >$0/cpu.weight", pods)
        lab.restart("husk")
        assert read("ramet/cpu.weight") == "2500"
    finally:
        lab.node("rmdir", pods)
        lab.restart("husk")
    assert read("ramet/cpu.weight") == "100"
