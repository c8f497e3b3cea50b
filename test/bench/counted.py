"""Runs ramet-bench on a node whose clock counts instructions. It needs no lab.

The node is QEMU with one emulated CPU. Its clock advances a nanosecond for each instruction, the
node's and its guests' together, so a sample in milliseconds is in millions of instructions.
"""

import contextlib
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ramet_lab import layout, nodes
from ramet_lab.processes import run

KERNEL = layout.CACHE / "node-kernel"
MODULES = """
    kvm_amd virtio_pci virtio_blk tun crc32c_generic ext4 nf_tables nft_ct nft_masq nft_chain_nat
    nft_redir nft_reject_inet nft_limit nft_connlimit nft_fib_inet nft_socket nf_conntrack_netlink
"""
# The last line of a run that went to its end.
FINISHED = "ramet-bench finished"

INIT = """#!/busybox sh
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do /busybox insmod $module 2>/dev/null; done
until [ -b /dev/vda ]; do /busybox sleep 0.05; done
/busybox mount -t ext4 -o noinit_itable /dev/vda /root
exec /busybox switch_root /root /start
"""

START = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t debugfs debugfs /sys/kernel/debug
mount -t tracefs tracefs /sys/kernel/tracing
mkdir /sys/fs/cgroup/bench
echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled
ulimit -n 1048576
{environment} /bench/ramet-bench /bench /tmp /sys/fs/cgroup/bench {arguments} &&
  echo {finished}
poweroff -f
"""


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def make_disk(work, image, firecracker, start):
    root, build = work / "root", layout.build_directory()
    for name in "bin", "usr/bin", "proc", "sys", "dev", "tmp", "bench/images", "bench/layers":
        (root / name).mkdir(parents=True)
    bench = root / "bench"
    for file in "bin/ramet-bench", "bin/ramet-vmm", "guest/initramfs.cpio", "guest/modules.ext4":
        shutil.copy(build / file, bench)
    shutil.copy(layout.CACHE / "guest/vmlinux", bench)
    shutil.copy("/bin/busybox", root / "bin")
    linked = [bench / "ramet-bench"]
    if firecracker:
        linked.append(shutil.copy(firecracker, bench / "firecracker"))
    # It fails for a static program, and still lists the others' libraries.
    listing = subprocess.run(["ldd", *linked], capture_output=True, text=True, check=False).stdout
    run("cp", "-L", "--parents", "-t", root, *set(re.findall(r"/\S*\.so\S*", listing)))
    run("cp", "-r", image, bench / "images")
    for key in (image / "layers").read_text().split():
        run("cp", "-r", "--sparse=always", image.parents[1] / "layers" / key, bench / "layers")
    (bench / "image").symlink_to(f"images/{image.name}")
    write_script(root / "start", start)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, work / "disk", "8G")
    shutil.rmtree(root)
    return work / "disk"


def make_initramfs(work, release):
    root = work / "initramfs"
    root.mkdir()
    shutil.copy("/bin/busybox", root)
    write_script(root / "init", INIT)
    plan = run("modprobe", "-d", KERNEL, "-S", release, "--show-depends", "-a", *MODULES.split())
    modules = [line.split()[1] for line in plan.splitlines() if line.startswith("insmod")]
    for order, module in enumerate(dict.fromkeys(modules)):
        (root / f"{order:02}.ko").write_bytes(lzma.decompress(Path(module).read_bytes()))
    with (work / "initramfs.cpio").open("wb") as packed:
        names = "\n".join(os.listdir(root)).encode()
        cpio = ["cpio", "--quiet", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names, stdout=packed, cwd=root, check=True)
    return work / "initramfs.cpio"


@contextlib.contextmanager
def node_command(image, firecracker, arguments, mitigations):
    """Gives a command that prints the samples, and then FINISHED if all went well."""
    release = next((KERNEL / "lib/modules").iterdir()).name
    start = START.format(
        environment="RAMET_BENCH_MITIGATIONS=1" if mitigations else "",
        arguments=" ".join(arguments),
        finished=FINISHED,
    )
    kernel_arguments = (
        "console=ttyS0 loglevel=3 panic=-1 tsc=reliable cryptomgr.notests sysrq_always_enabled"
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="ramet-bench.") as directory:
        work = Path(directory)
        disk = make_disk(work, image, firecracker, start)
        yield [
            *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-M", "q35"),
            *("-accel", "tcg", "-icount", "shift=0,sleep=on", "-cpu", nodes.EMULATED_CPU),
            *("-m", "8G", "-kernel", KERNEL / f"boot/vmlinuz-{release}"),
            *("-initrd", make_initramfs(work, release)),
            *("-append", kernel_arguments + ("" if mitigations else " mitigations=off")),
            *("-serial", "stdio"),
            *("-drive", f"file={disk},if=virtio,format=raw,cache=unsafe"),
        ]
