"""Archives that say that they were saved on another processor than the node's."""

import struct

import pytest

import lab
from archives import Archive
from sandboxes import Branch


@pytest.fixture(scope="module")
def exported(module_ramet, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "branch.tar"
    module_ramet.cli("branch", "export", module_ramet.start(lab.BUSYBOX).branch().name, path)
    return path


def start_edited(ramet, exported, edit):
    archive = Archive(exported)
    archive.edit_machine(edit)
    branch = Branch(ramet, ramet.new_name("branch", "edited"))
    path = archive.write(exported.with_name("edited.tar"))
    ramet.cli("branch", "import", path, "--name", branch.name)
    return branch.start(wait=False)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


@pytest.mark.parametrize("factor", [1.1, pytest.param(0.9, marks=pytest.mark.soak)])
def test_another_tsc_rate_needs_scaling(ramet, exported, factor):
    cpuinfo = lab.node("cat", "/proc/cpuinfo")
    khz = int(float(cpuinfo.partition("cpu MHz")[2].split()[1]) * 1000 * factor)
    # Field 4, again. The last value of a field counts.
    copy = start_edited(ramet, exported, lambda machine: machine.extend(b"\x20" + varint(khz)))
    if {"tsc_scale", "tsc_scaling"} & set(cpuinfo.split()):
        assert copy.wait_ready().sh("echo runs") == "runs"
    else:
        message = copy.wait_reason("SnapshotIncompatible")["message"]
        assert "lacks TSC scaling" in message and f"{khz} kHz" in message


@pytest.mark.soak
def test_automatic_ibrs_is_named(ramet, exported):
    def edit(machine):
        # The kvm_cpuid_entry2 of the brand's first part becomes that of leaf 0x80000021.
        at = machine.index(struct.pack("<III", 0x80000002, 0, 0))
        struct.pack_into("<7I", machine, at, 0x80000021, 0, 0, 1 << 8, 0, 0, 0)

    copy = start_edited(ramet, exported, edit)
    assert "lacks autoibrs" in copy.wait_reason("SnapshotIncompatible")["message"]
