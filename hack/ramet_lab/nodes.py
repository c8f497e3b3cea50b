"""A node: a virtual machine that runs Debian's kernel, with real KVM, over the host's own files."""

import dataclasses
import json
import lzma
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import bochs, network, remote
from .layout import CHECKOUT, HOST_ADDRESS, NODE_KERNELS, STATE, Hardware, LabError, Node
from .processes import Daemon, inside, listening, run

BOOT_SCRIPTS = CHECKOUT / "hack/ramet_lab/boot"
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
    # Self-tests, which are slow to emulate.
    "cryptomgr.notests",
]
_NO_MITIGATIONS = "mitigations=off init_on_alloc=0 randomize_kstack_offset=off"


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


def is_bochs(node: Node) -> bool:
    return node.hardware.processor in bochs.MODELS


def describe(node: Node) -> str:
    if is_bochs(node):
        how = f"KVM on a {node.hardware.processor.title()} in Bochs"
    else:
        how = "nested KVM" if has_nested_kvm() else "KVM on an emulated processor"
    return f"{how}, Linux {node.hardware.kernel}"


def patience(node: Node) -> int:
    """The seconds that it may take to boot, and its husk to boot a guest."""
    return 1800 if is_bochs(node) else 300


def set_hardware(node: Node, hardware: Hardware) -> None:
    """A node whose hardware changes loses its power, and with another processor its disk too."""
    if not (NODE_KERNELS[hardware.kernel] / ".recipe").exists():
        raise LabError(f"Linux {hardware.kernel} is missing; run hack/setup --soak")
    if hardware.processor != node.hardware.processor:
        remove(node)
    elif hardware != node.hardware:
        cut_power(node)
    node.hardware_file.write_text(json.dumps(dataclasses.asdict(hardware)))


def power_on(node: Node) -> None:
    """Starts the node unless it is running, with the disk that it had or else an empty one."""
    if not Daemon(node.name).pid():
        package = NODE_KERNELS[node.hardware.kernel]
        release = next((package / "lib/modules").iterdir()).name
        kernel, initramfs = package / f"boot/vmlinuz-{release}", _initramfs(node, package, release)
        own = [_NO_MITIGATIONS] if node.hardware.mitigations == "off" else []
        own += ["noxsave"] if node.hardware.processor == "no-xsave" else []
        start, size = (bochs.start, bochs.DISK_SIZE) if is_bochs(node) else (_start_qemu, _DISK)
        if not _disk(node).exists():
            run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_journal_init", _disk(node), size)
        start(node, kernel, initramfs, " ".join(_KERNEL_ARGUMENTS + own), _disk(node))
    network.expose(node.socket, f"{node.address}:{remote.PORT}")


def cut_power(node: Node) -> None:
    Daemon(node.name).kill()
    bochs.clock_setter(node).kill()


def remove(node: Node) -> None:
    cut_power(node)
    _disk(node).unlink(missing_ok=True)
    node.hardware_file.unlink(missing_ok=True)


def _disk(node: Node) -> Path:
    return STATE / f"{node.name}.disk"


def wait_for_boot(node: Node) -> None:
    Daemon(node.name).wait_until(lambda: listening(f"{node.address}:{remote.PORT}"), patience(node))
    if is_bochs(node):
        bochs.keep_time(node)


def output(node: Node, *argv: str | Path) -> str:
    """Runs a command on the node that must succeed."""
    stdout, stderr = bytearray(), bytearray()
    if remote.call(node, [str(arg) for arg in argv], None, stdout.extend, stderr.extend) != 0:
        raise LabError(f"{argv[0]} failed on {node.name}:\n{stderr.decode(errors='replace')}")
    return stdout.decode(errors="replace")


def uncached(path: Path) -> str:
    """Where a node sees a host's file as it is now. At its own path it may see an older version."""
    return f"/host{path}"


def _start_qemu(node: Node, kernel: Path, initramfs: Path, arguments: str, disk: Path) -> None:
    accelerator, cpu = ("kvm", "host") if has_nested_kvm() else ("tcg", EMULATED_CPU)
    host_files = "local,path=/,security_model=none,readonly=on,multidevs=remap"
    command = inside(
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-M", "q35", "-accel", accelerator, "-cpu", cpu, "-smp", str(_CPUS), "-m", _MEMORY),
        *("-kernel", kernel, "-initrd", initramfs, "-append", arguments),
        *("-serial", "stdio", "-device", "virtio-rng-pci"),
        *("-virtfs", f"{host_files},mount_tag=root", "-virtfs", f"{host_files},mount_tag=host"),
        *("-drive", f"file={disk},if=virtio,format=raw,cache=unsafe,discard=unmap"),
        *("-netdev", f"tap,id=lab,ifname={node.name},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=lab,romfile=,mac={node.mac}"),
    )
    Daemon(node.name).start(command)


def _initramfs(node: Node, package: Path, release: str) -> Path:
    settings = {
        "name": node.name,
        "address": node.address,
        "gateway": HOST_ADDRESS,
        "checkout": str(CHECKOUT),
        "modules": str(package / "lib/modules"),
        "emulator": "bochs" if is_bochs(node) else "qemu",
    }
    drivers = bochs.DRIVERS if is_bochs(node) else ("virtio_pci", "9pnet_virtio")
    plan = run(
        *("modprobe", "-d", package, "-S", release, "--show-depends"),
        *("-a", "9p", "overlay", *drivers),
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
            file = Path(module.strip())
            unpack = lzma.decompress if file.suffix == ".xz" else bytes
            (root / f"{order:02}.ko").write_bytes(unpack(file.read_bytes()))
        names = "\n".join(os.listdir(root)).encode()
        cpio = ["cpio", "--quiet", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names, stdout=packed, cwd=root, check=True)
    return archive
