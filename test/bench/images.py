"""What images cost: many on one base, a checkpoint of a large one, and one of many files."""

import contextlib
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import lab
from made_images import PULL_SECONDS, Layout, files, shell
from ramet_lab import layout
from ramet_lab.processes import inside
from sandboxes import Namespace

MIB = 1 << 20


def start(namespace, image):
    sandbox = namespace.start(image, wait=False)
    sandbox.wait_reason("Running", timeout=PULL_SECONDS, past=["NoCapacity"])
    return sandbox


def used_mib(path, run=lab.node):
    """Hard links count once."""
    return int(run("du", "-sB1", path).split()[0]) / MIB


def received_mib():
    lines = lab.node("cat", "/proc/net/dev").splitlines()[2:]
    return max(int(line.split(":")[1].split()[0]) for line in lines if " lo:" not in line) / MIB


def husk_read_mib():
    return int(lab.node("sh", "-c", "head -1 /proc/$(cat /run/husk.pid)/io").split()[1]) / MIB


@contextlib.contextmanager
def growth(sample, name, **gauges):
    before = {figure: gauge() for figure, gauge in gauges.items()}
    yield
    for figure, gauge in gauges.items():
        sample(f"{name}.{figure}", gauge() - before[figure])


def measure_tasks(sample, namespace, images):
    base = [images.layer(shell()), images.layer(files("base", 5000, 128 * MIB))]
    # Each changes a directory of the base, and is in a repository of its own.
    tasks = [
        images.push(f"task-{i}", [*base, images.layer(files(f"base/task-{i}", 100, MIB))])
        for i in range(10)
    ]
    gauges = {"disk_mib": lambda: used_mib("/data/state/pulled"), "download_mib": received_mib}
    with growth(sample, "images_10", **gauges):
        with growth(sample, "images_1", **gauges):
            start(namespace, tasks[0]).delete()
        for task in tasks[1:]:
            start(namespace, task).delete()


def measure_checkpoints(sample, namespace, images):
    image = images.push("large", [images.layer(shell()), images.layer(files("a", 1024, 1 << 30))])
    sandbox = start(namespace, image)
    sample("checkpoint.image_mib", 1024)
    gauges = {
        "read_mib": husk_read_mib,
        "disk_mib": lambda: used_mib("/data/state"),
        "push_mib": lambda: used_mib(layout.STATE / "registry", lab.net),
    }
    for name in "first", "second":
        sandbox.sh('busybox head -c 8388608 /dev/urandom >"/$1"; busybox sync', name)
        with growth(sample, f"checkpoint.{name}", **gauges):
            branch = sandbox.branch(wait=False, publish=f"{layout.REGISTRY}/checkpoints:{name}")
            branch.wait_reason(branch.READY, timeout=PULL_SECONDS)


def peak_mib(pid):
    """The sum of the peaks of a process and its descendants. `wait` is not told of a jail's."""
    try:
        own = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        children = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    return sum(map(int, own)) / 1024 + sum(map(peak_mib, " ".join(children).split()))


def measure_conversion(sample, image, count, directory):
    """On this machine, by the code and in the jails that a node uses."""
    husk = layout.build_directory() / "bin/ramet-husk"
    flags = [f"--preloaded-images={directory}", f"--insecure-registry={layout.REGISTRY}"]
    began, peak = time.monotonic(), 0
    try:
        with subprocess.Popen(inside(husk, "preload", *flags, image, as_host_root=True)) as process:
            while process.poll() is None:
                peak = max(peak, peak_mib(process.pid))
                time.sleep(0.05)
        assert process.returncode == 0, f"{image} could not be converted"
        sample(f"files_{count}.each_ms", 1000 * (time.monotonic() - began) / count)
        sample(f"files_{count}.peak_mib", peak)
    finally:
        lab.run(*inside("rm", "-rf", directory, as_host_root=True))


def measure(sample):
    namespace = Namespace("bench")
    images = Layout(tempfile.mkdtemp(dir=layout.STATE))
    try:
        measure_tasks(sample, namespace, images)
        measure_checkpoints(sample, namespace, images)
        for count in 50_000, 500_000:
            image = images.push(f"files-{count}", [images.layer(files("a", count, count * 10_740))])
            measure_conversion(sample, image, count, images.directory / "converted")
    finally:
        shutil.rmtree(images.directory)
        namespace.clean_up()
