"""Bochs, which unlike QEMU emulates Intel's VMX with EPT.

It has one CPU, at most 2 GiB and no virtio, so the node gets the host's files over its network.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from .layout import CHECKOUT, HOST_ADDRESS, STATE, SYSTEM_PATH, LabError, Node
from .processes import Daemon, inside, listening, run

# Bochs' names for the processors. As later ones it has no XSAVE, and gets signatures wrong.
MODELS = {"haswell": "corei7_haswell_4770"}
# The most that 16,384 cylinders hold.
DISK_SIZE = "8064M"
DRIVERS = ("9pnet_fd", "e1000", "ata_piix", "sd_mod")
_FILE_SERVER = f"{HOST_ADDRESS}:5640"
# The node's clock counts instructions, and `sync=slowdown` keeps it from running ahead of the
# host's. This is a little under what Bochs achieves with a core to itself.
_INSTRUCTIONS_PER_SECOND = 25_000_000
_SET_CLOCK = """
import sys, time
for line in sys.stdin:
    time.clock_settime(time.CLOCK_REALTIME, float(line))
"""

_CONFIG = """\
cpu: model={model}, count=1, ips={rate}, ignore_bad_msrs=1
memory: guest=2048, host=2048
clock: sync=slowdown, time0=utc
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
pci: enabled=1, chipset=i440fx, slot1=e1000
e1000: enabled=1, mac={node.mac}, ethmod=tuntap, ethdev=/dev/net/tun:{node.name}, script=none
ata0-master: type=disk, path={disk}, mode=flat, cylinders=16384, heads=16, spt=63
ata1-master: type=cdrom, path={cdrom}, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=/dev/stdout
display_library: term
log: /dev/null
info: action=ignore
error: action=ignore
panic: action=fatal
speaker: enabled=0
sound: driver=dummy
"""


def start(node: Node, kernel: Path, initramfs: Path, arguments: str, disk: Path) -> None:
    if not shutil.which("bochs", path=SYSTEM_PATH):
        raise LabError("Bochs is missing; run hack/setup --soak")
    _serve_host_files()
    _renew_tap(node)
    clock_setter(node).kill()
    # A power cut leaves it.
    Path(f"{disk}.lock").unlink(missing_ok=True)
    config, commands = STATE / f"{node.name}.bochsrc", STATE / "bochs-commands"
    config.write_text(
        _CONFIG.format(
            model=MODELS[node.hardware.processor],
            rate=_INSTRUCTIONS_PER_SECOND,
            node=node,
            disk=disk,
            cdrom=_boot_cdrom(node, kernel, initramfs, arguments),
        )
    )
    # Debian builds it with the debugger, which waits for a command.
    commands.write_text("continue\n")
    Daemon(node.name).start(inside("bochs", "-q", "-f", config, "-rc", commands), {"TERM": "vt100"})


def keep_time(node: Node) -> None:
    """Sets its wall clock each second, as that falls behind whenever Bochs is short of the host."""
    script = 'while sleep 1 && date +%s.%N; do :; done | "$@"'
    command = [sys.executable, str(CHECKOUT / "hack/lab"), "node", "-n", node.name]
    clock_setter(node).start(
        ["sh", "-c", script, "sh", *command, "python3", "-c", _SET_CLOCK],
        {"RAMET_LAB_DIR": str(STATE)},
    )


def clock_setter(node: Node) -> Daemon:
    return Daemon(f"{node.name}-clock")


def _serve_host_files() -> None:
    server = Daemon("host-files")
    server.start(
        inside(
            # As root it would set its groups, which the lab's user namespace forbids.
            *("unshare", "--map-user=nobody", "--map-group=nogroup"),
            *("diod", "--foreground", "--config-file", os.devnull, "--listen", _FILE_SERVER),
            *("--export", "/", "--export-opts", "ro", "--no-auth", "--allsquash"),
        )
    )
    server.wait_until(lambda: listening(_FILE_SERVER))


def _renew_tap(node: Node) -> None:
    """One that QEMU has used goes on leaving checksums to its reader."""
    commands = [
        f"link delete {node.name}",
        f"tuntap add {node.name} mode tap",
        f"link set {node.name} master lab up",
    ]
    run(*inside("ip", "-batch", "-"), stdin="\n".join(commands) + "\n")


def _boot_cdrom(node: Node, kernel: Path, initramfs: Path, arguments: str) -> Path:
    """Bochs can't load a kernel by itself."""
    cdrom = STATE / f"{node.name}.iso"
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", root)
        shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", root)
        shutil.copy(kernel, root / "linux")
        shutil.copy(initramfs, root / "initrd")
        (root / "isolinux.cfg").write_text(f"default linux initrd=initrd {arguments}\n")
        run(
            *("genisoimage", "-quiet", "-o", cdrom, "-b", "isolinux.bin", "-no-emul-boot"),
            *("-boot-load-size", "4", "-boot-info-table", root),
        )
    return cdrom
