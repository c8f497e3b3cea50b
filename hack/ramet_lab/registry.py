"""The lab's registry, and the images that are converted ahead for the nodes."""

import hashlib
import json
import shutil
from pathlib import Path

from .layout import CACHE, CHECKOUT, HOST_ADDRESS, REGISTRY, STATE, build_directory
from .processes import Daemon, inside, listening, run

_LAYOUT = CACHE / "images/oci"
_MACHINE_LAYOUT = CACHE / "machine-image/oci"
_IMAGES = ("busybox", "pause", "python", "postgres")
# An emulated node takes minutes to unpack these. It pulls busybox itself.
_PRELOADED = ("python", "postgres")
_LARGE = ("machine", "jupyter")


def start() -> None:
    config = STATE / "registry.yaml"
    address = f"{HOST_ADDRESS}:{REGISTRY.partition(':')[2]}"
    settings = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "http": {"addr": address},
        "storage": {"filesystem": {"rootdirectory": str(STATE / "registry")}},
    }
    config.write_text(json.dumps(settings))
    registry = Daemon("registry")
    registry.start(inside(CACHE / "registry/usr/bin/docker-registry", "serve", config))
    registry.wait_until(lambda: listening(address))
    for image in _IMAGES:
        _push(_LAYOUT, image)


def _push(layout: Path, image: str) -> None:
    source, destination = f"oci:{layout}:{image}", f"docker://{REGISTRY}/{image}:latest"
    run(*inside("skopeo", "copy", "--dest-tls-verify=false", source, destination))


def _preload_directory(layout: Path) -> Path:
    key = hashlib.sha256()
    converter = ["image*.*", "images/conversion.cc", "saved/image_layer.*", "unpack/*"]
    sources = sorted(path for each in converter for path in CHECKOUT.glob(f"shim/store/{each}"))
    for path in [layout / "index.json", *sources]:
        key.update(path.read_bytes())
    return CACHE / "preloaded" / key.hexdigest()[:16]


def preloaded(image: str) -> Path | None:
    """Where that image is, if a lab has converted it."""
    directory = _preload_directory(_LAYOUT)
    if not directory.with_suffix(".complete").exists():
        return None
    manifests = json.loads((_LAYOUT / "index.json").read_text())["manifests"]
    digest: str = next(m["digest"] for m in manifests if image in m["annotations"].values())
    return directory / "images" / digest.replace(":", "-")


def preload(layout: Path = _LAYOUT, images: tuple[str, ...] = _PRELOADED) -> Path:
    """The directory of converted images, which is kept until they or the converter change."""
    directory = _preload_directory(layout)
    complete = directory.with_suffix(".complete")
    if complete.exists():
        return directory

    directory.mkdir(parents=True, exist_ok=True)
    husk = build_directory() / "bin/ramet-husk"
    for image in images:
        print(f"Converting the image {image} for the node", flush=True)
        options = [f"--preloaded-images={directory}", f"--insecure-registry={REGISTRY}"]
        run(*inside(husk, "preload", *options, f"{REGISTRY}/{image}:latest", as_host_root=True))
    run(*inside("chown", "-R", f"--reference={CACHE}", directory, as_host_root=True))
    complete.touch()
    if python := preloaded("python"):
        _link_whole(python)
    return directory


def _link_whole(image: Path) -> None:
    """For scripts that copy an image of one layer as one directory, which ramet-bench opens too."""
    whole = CACHE / "preloaded/whole"
    shutil.rmtree(whole, ignore_errors=True)
    (whole / image.name).mkdir(parents=True)
    (layer,) = (image / "layers").read_text().split()
    (whole / image.name / "config.json").hardlink_to(image / "config.json")
    (whole / image.name / "disk.ext4").hardlink_to(image.parents[1] / "layers" / layer / "disk")


def add_machine_image() -> Path:
    """Serves the large images, and returns the directory in which they are converted."""
    for image in _LARGE:
        _push(_MACHINE_LAYOUT, image)
    return preload(_MACHINE_LAYOUT, _LARGE)
