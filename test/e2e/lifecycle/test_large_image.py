"""An image as large as the largest that benchmarks bring, on a node that has never seen it."""

import hashlib
import re
import shutil
import subprocess

import pytest

import lab
from made_images import PULL_SECONDS, Layout, files, shell
from sandboxes import Sandbox

FILES, BYTES = 500_000, 500_000 * 10_740
# Of each of the programs that convert it. The layer's page cache isn't theirs.
PEAKS = "grep -hs VmHWM $(pgrep -x 'ramet-husk|ramet-unpack|skopeo' | sed 's|.*|/proc/&/status|')"


@pytest.fixture
def image(tmp_path):
    """Its reference, and the hashes of some of its files by their paths."""
    hashes = {}

    def noted(members):
        for number, (info, data) in enumerate(members):
            if number % 9973 == 0 or number == FILES - 1:
                hashes[info.name] = hashlib.md5(data).hexdigest()
            yield info, data

    images = Layout(tmp_path / "oci")
    layers = [images.layer(shell()), images.layer(noted(files("a", FILES, BYTES)))]
    reference = images.push("huge", layers)
    shutil.rmtree(images.directory)
    return reference, hashes


@pytest.mark.soak
@pytest.mark.timeout(2 * PULL_SECONDS)
def test_5_gib_in_500000_files_come_with_progress_and_in_little_memory(ramet, image):
    reference, hashes = image
    name, shown, peaks = ramet.new_name("sandbox", "huge"), [], []
    argv = ["kubectl-ramet", "run", "-n", ramet.name, name, "--image", reference]
    argv += ["--disk=8Gi", "--timeout=0"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            shown.append(line)
            if len(shown) % 4 == 0:
                peaks.append(sum(map(int, re.findall(r"\d+", lab.node("sh", "-c", PEAKS)))))
    assert run.returncode == 0, shown[-1]
    for phase in "downloading", "unpacking", "compressing a layer":
        done = [int(each) for each in re.findall(rf"{phase}, (\d+) of \d{{4}} MiB", "".join(shown))]
        assert len(set(done)) > 1 and done == sorted(done), phase
    print(f"The peak was {max(peaks) >> 10} MiB")
    assert max(peaks) < 256 << 10

    fork = Sandbox(ramet, name).fork()
    listed = fork.sh('busybox md5sum "$@"', *hashes).splitlines()
    assert {line.split()[1]: line.split()[0] for line in listed} == hashes
    assert fork.sh("busybox find /a -type f | busybox wc -l", timeout=PULL_SECONDS) == str(FILES)
