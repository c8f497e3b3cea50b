"""Images that tests make on the spot, of any size, and push to the lab's registries."""

import gzip
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

import lab
from ramet_lab import layout

OCI = "application/vnd.oci.image"
# An emulated node takes many minutes to pull a GiB.
PULL_SECONDS = 3600


class Layout:
    """An OCI layout, whose layers are never on disk uncompressed."""

    def __init__(self, directory):
        self.directory = Path(directory)
        (self.directory / "blobs/sha256").mkdir(parents=True)
        (self.directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        self._draft = self.directory / "draft"

    def _keep(self, media_type):
        with self._draft.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        size = self._draft.rename(self.directory / "blobs/sha256" / digest).stat().st_size
        return {"mediaType": f"{OCI}.{media_type}", "digest": f"sha256:{digest}", "size": size}

    def _document(self, media_type, document):
        self._draft.write_text(json.dumps(document))
        return self._keep(media_type)

    def layer(self, members):
        with tarfile.open(self._draft, "w:gz", compresslevel=1) as tar:
            for info, data in members:
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
                tar.members.clear()
        with gzip.open(self._draft) as file:
            diff_id = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        return self._keep("layer.v1.tar+gzip"), diff_id

    def push(self, name, layers):
        descriptors, diff_ids = zip(*layers, strict=True)
        config = {"os": "linux", "architecture": "amd64", "config": {"Env": ["PATH=/bin"]}}
        config["rootfs"] = {"type": "layers", "diff_ids": diff_ids}
        manifest = {"schemaVersion": 2, "config": self._document("config.v1+json", config)}
        manifest = self._document("manifest.v1+json", manifest | {"layers": descriptors})
        index = {"schemaVersion": 2, "manifests": [manifest]}
        (self.directory / "index.json").write_text(json.dumps(index))
        reference = f"{layout.REGISTRY}/{name}:latest"
        copy = ["skopeo", "copy", "--dest-tls-verify=false"]
        lab.net(*copy, f"oci:{self.directory}", f"docker://{reference}", timeout=PULL_SECONDS)
        return reference


def shell():
    for name in "busybox", "sh":
        info = tarfile.TarInfo(f"bin/{name}")
        info.mode = 0o755
        yield info, Path("/bin/busybox").read_bytes()


def files(folder, count, total_bytes):
    """Each repeats itself, so as to compress. They are new each time, so that no node has them."""
    for i in range(count):
        data = os.urandom(total_bytes // count // 4) * 4
        yield tarfile.TarInfo(f"{folder}/{i // 10_000}/{i // 100}/file-{i}"), data


def push_privately(image, original=lab.BUSYBOX):
    """With the login of the fixture `private_registry_server`."""
    copy = ["skopeo", "copy", "--src-tls-verify=false", "--dest-tls-verify=false"]
    copy += ["--dest-creds=ramet:open sesame", f"docker://{original}", f"docker://{image}"]
    lab.wait_for(lambda: lab.net(*copy), "the registry")
