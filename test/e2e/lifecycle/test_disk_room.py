"""What a node does as its disk fills, before any guest has to stall."""

import contextlib
import hashlib
import os
import time

import pytest

import lab
from ramet_lab import layout

pytestmark = [pytest.mark.last, pytest.mark.soak, pytest.mark.timeout(1200)]

# By default a guest reserves this much disk, and caches go when the room is under 4% of the lab's.
RESERVED_MIB = 64
CACHES_GO_MIB = 2560
# The husk measures its disk every two seconds.
MEASURED_SECONDS = 5


def room_mib():
    time.sleep(MEASURED_SECONDS)
    return int(lab.metric("ramet_disk_room_bytes")) >> 20


@contextlib.contextmanager
def room_of(mebibytes):
    """Something else takes all of the first node's room on disk but that."""
    ballast = f"/data/ballast-{mebibytes}"
    try:
        lab.node("fallocate", "-l", f"{room_mib() - mebibytes}M", ballast)
        yield
    finally:
        lab.node("rm", "-f", ballast)


def test_a_sandbox_starts_or_resumes_only_when_the_disk_has_room_for_it(ramet):
    neighbour, sleeper = (ramet.start(lab.BUSYBOX) for _ in range(2))
    sleeper.sh("echo kept >/run/note")
    sleeper.patch(suspend=True)
    sleeper.wait_reason("Suspended")

    # In two steps, since the first evicts whatever earlier tests have left in the caches.
    with room_of(1024), room_of(RESERVED_MIB * 3 // 2):
        admitted = ramet.start(lab.BUSYBOX)
        surplus = ramet.start(lab.BUSYBOX, wait=False)
        assert "too little free disk" in surplus.wait_reason("NoCapacity")["message"]
        assert 0 < room_mib() < RESERVED_MIB and lab.running_vms() == 2
        assert neighbour.sh("head -c 1m /dev/zero >/file; sync; echo written") == "written"
        admitted.delete()
        assert surplus.wait_ready().sh("echo up") == "up"

        sleeper.patch(suspend=False)
        assert f"needs {RESERVED_MIB} MiB of disk" in sleeper.wait_reason("NoCapacity")["message"]
    sleeper.wait_reason("Running", past=["NoCapacity"])
    assert sleeper.sh("cat /run/note") == "kept"


def push_busybox_with(contents, name, work):
    """Returns its reference. No node has it ahead of need, as they do the lab's own images."""
    image, reference = f"{work}/oci:latest", f"{layout.REGISTRY}/{name}:latest"
    lab.net("skopeo", "copy", "--src-tls-verify=false", f"docker://{lab.BUSYBOX}", f"oci:{image}")
    (work / "payload").write_bytes(contents)
    lab.run("tar", "-C", work, "--owner=0", "--group=0", "-cf", work / "layer.tar", "payload")
    lab.run("umoci", "raw", "add-layer", "--image", image, work / "layer.tar")
    lab.net("skopeo", "copy", "--dest-tls-verify=false", f"oci:{image}", f"docker://{reference}")
    return reference


def cached_images():
    return set(lab.node("ls", "/data/state/pulled/images", check=False).split())


def test_caches_go_first_and_make_room_but_nothing_of_a_users_does(ramet, tmp_path):
    def start_from_new_image(name, contents):
        (tmp_path / name).mkdir()
        before = cached_images()
        sandbox = ramet.start(push_busybox_with(contents, name, tmp_path / name))
        (key,) = cached_images() - before
        return sandbox, key

    payload = os.urandom(48 << 20)
    sleeper, unused = start_from_new_image("unused", payload)
    running, in_use = start_from_new_image("in-use", os.urandom(16).hex().encode())
    branch = sleeper.branch()
    sleeper.patch(suspend=True)
    sleeper.wait_reason("Suspended")

    with room_of(CACHES_GO_MIB + 256):
        assert room_mib() > CACHES_GO_MIB and {unused, in_use} <= cached_images()
        with room_of(RESERVED_MIB - 24):
            assert running.fork().sh("wc -c </payload") == "32"
            assert unused not in cached_images() and in_use in cached_images()
            assert lab.metric("ramet_stalled_sandboxes") == 0
    with lab.killed("registry"):
        sleeper.patch(suspend=False)
        for sandbox in sleeper.wait_ready(), branch.start():
            assert sandbox.sh("md5sum </payload").split()[0] == hashlib.md5(payload).hexdigest()
