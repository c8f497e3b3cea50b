"""An exported Branch, taken apart and put together again with a fault."""

import hashlib
import io
import json
import struct
import tarfile

import lab


def _name(descriptor):
    return "blobs/" + descriptor["digest"].replace(":", "/")


class Archive:
    def __init__(self, path):
        with tarfile.open(path) as tar:
            self.members = {member.name: tar.extractfile(member).read() for member in tar}
        self._index = json.loads(self.members["index.json"])
        self._manifest = json.loads(self.members[_name(self._index["manifests"][0])])

    def write(self, path):
        self._replace(self._index["manifests"][0], lambda _: json.dumps(self._manifest).encode())
        self.members["index.json"] = json.dumps(self._index).encode()
        with tarfile.open(path, "w") as tar:
            for name, data in self.members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
        return path

    def layers(self):
        return [self.members[_name(layer)] for layer in self._manifest["layers"]]

    @staticmethod
    def expands(blob):
        return lab.run("zstd", "-t", input=blob, check=False).returncode == 0

    def _replace(self, descriptor, change):
        """The digest is made to match."""
        data = change(self.members.pop(_name(descriptor)))
        descriptor.update(digest=f"sha256:{hashlib.sha256(data).hexdigest()}", size=len(data))
        self.members[_name(descriptor)] = data

    def cut_a_layer(self):
        name = _name(self._manifest["layers"][1])
        self.members[name] = self.members[name][:-1]

    def flip_a_bit(self):
        # In a blob that the node doesn't have already.
        machine = self._manifest["layers"][0]
        self._replace(machine, lambda data: data + b"\0")
        self.members[_name(machine)] = self.members[_name(machine)][:-1] + b"\1"

    def raise_the_format_version(self):
        self._replace(self._manifest["config"], lambda data: b"\x08\x63" + data[2:])

    def edit_machine(self, edit):
        """`edit` is given the bytearray of its snapshot.Machine."""

        def change(blob):
            machine = bytearray(lab.run("zstd", "-d", input=blob).stdout)
            edit(machine)
            return lab.run("zstd", input=bytes(machine)).stdout

        self._replace(self._manifest["layers"][0], change)

    def ask_for_avx512pf(self):
        def edit(machine):
            # In the kvm_cpuid_entry2 of leaf 7, the last byte of ebx.
            machine[machine.index(struct.pack("<III", 7, 0, 1)) + 19] |= 4

        self.edit_machine(edit)
