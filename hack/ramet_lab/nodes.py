"""A node: a QEMU machine that runs Debian's kernel, with real KVM, over the host's own files."""

import lzma
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import network, remote
from .layout import CACHE, CHECKOUT, HOST_ADDRESS, STATE, LabError, Node
from .processes import Daemon, inside, listening, run

BOOT_SCRIPTS = CHECKOUT / "hack/ramet_lab/boot"
_KERNEL = CACHE / "node-kernel"
# Programs run only on the last two; see boot/start.
_CPUS = 3
_MEMORY = "12G"
_DISK = "64G"
# An AMD with SVM and nested paging. Four levels of page tables are cheaper to walk than five. With
# ERMS or FSRM, Linux and glibc copy memory with `rep movsb`, which QEMU does a byte at a time.
EMULATED_CPU = "max,la57=off,erms=off,fsrm=off"
_KERNEL_ARGUMENTS = [
    "console=ttyS0 loglevel=3 panic=-1 tsc=reliable",
    # boot/start brings up the others, and says why.
    "maxcpus=1",
    # Hardening and self-tests, which are slow to emulate.
    "mitigations=off init_on_alloc=0 randomize_kstack_offset=off cryptomgr.notests",
]


def has_hardware_kvm() -> bool:
    """/dev/kvm alone proves nothing: some hosts offer one with no hardware support behind it."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return bool(flags & {"vmx", "svm"}) and Path("/dev/kvm").exists()


def has_nested_kvm() -> bool:
    nested = [
        path.read_text().strip() for path in Path("/sys/module").glob("kvm_*/parameters/nested")
    ]
    return (
        has_hardware_kvm()
        and bool({"Y", "1"}.intersection(nested))
        and os.access("/dev/kvm", os.R_OK | os.W_OK)
    )


def power_on(node: Node) -> None:
    """Starts the node unless it is running, with the disk that it had or else an empty one."""
    machine = Daemon(node.name)
    if not machine.pid():
        release = next((_KERNEL / "lib/modules").iterdir()).name
        disk = _disk(node)
        if not disk.exists():
            run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_journal_init", disk, _DISK)
        machine.start(inside(*_qemu(node, release, _initramfs(node, release), disk)))
    network.expose(node.socket, f"{node.address}:{remote.PORT}")


def cut_power(node: Node) -> None:
    Daemon(node.name).kill()


def remove(node: Node) -> None:
    cut_power(node)
    _disk(node).unlink(missing_ok=True)


def _disk(node: Node) -> Path:
    return STATE / f"{node.name}.disk"


def wait_for_boot(node: Node) -> None:
    Daemon(node.name).wait_until(lambda: listening(f"{node.address}:{remote.PORT}"), seconds=300)


def output(node: Node, *argv: str | Path) -> str:
    """Runs a command on the node that must succeed."""
    stdout, stderr = bytearray(), bytearray()
    if remote.call(node, [str(arg) for arg in argv], None, stdout.extend, stderr.extend) != 0:
        raise LabError(f"{argv[0]} failed on {node.name}:\n{stderr.decode(errors='replace')}")
    return stdout.decode(errors="replace")


def uncached(path: Path) -> str:
    """Where a node sees a host's file as it is now. At its own path it may see an older version."""
    return f"/host{path}"


def _qemu(node: Node, release: str, initramfs: Path, disk: Path) -> list[str | Path]:
    accelerator, cpu = ("kvm", "host") if has_nested_kvm() else ("tcg", EMULATED_CPU)
    host_files = "local,path=/,security_model=none,readonly=on,multidevs=remap"
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-M", "q35", "-accel", accelerator, "-cpu", cpu, "-smp", str(_CPUS), "-m", _MEMORY),
        *("-kernel", _KERNEL / f"boot/vmlinuz-{release}", "-initrd", initramfs),
        *("-append", " ".join(_KERNEL_ARGUMENTS)),
        *("-serial", "stdio", "-device", "virtio-rng-pci"),
        *("-virtfs", f"{host_files},mount_tag=root", "-virtfs", f"{host_files},mount_tag=host"),
        *("-drive", f"file={disk},if=virtio,format=raw,cache=unsafe,discard=unmap"),
        *("-netdev", f"tap,id=lab,ifname={node.name},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=lab,romfile=,mac=02:00:00:77:01:{node.number:02x}"),
    ]


def _initramfs(node: Node, release: str) -> Path:
    settings = {
        "name": node.name,
        "address": node.address,
        "gateway": HOST_ADDRESS,
        "checkout": str(CHECKOUT),
        "modules": str(_KERNEL / "lib/modules"),
    }
    plan = run(
        *("modprobe", "-d", _KERNEL, "-S", release, "--show-depends"),
        *("-a", "9p", "9pnet_virtio", "overlay"),
    )
    modules = [line.split(maxsplit=1)[1] for line in plan.splitlines() if line.startswith("insmod")]

    archive = STATE / f"{node.name}.cpio"
    with tempfile.TemporaryDirectory() as directory, archive.open("wb") as packed:
        root = Path(directory)
        shutil.copy("/bin/busybox", root)
        shutil.copy(BOOT_SCRIPTS / "init", root)
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in settings.items()]
        (root / "settings").write_text("".join(exports))
        for order, module in enumerate(dict.fromkeys(modules)):
            (root / f"{order:02}.ko").write_bytes(
                lzma.decompress(Path(module.strip()).read_bytes())
            )
        names = "\n".join(os.listdir(root)).encode()
        cpio = ["cpio", "--quiet", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names, stdout=packed, cwd=root, check=True)
    return archive
