"""An image's layers and configuration become the guest's."""

import io
import tarfile
from pathlib import Path

import pytest

import lab
from made_images import push_privately
from ramet_lab import layout
from sandboxes import Namespace

IMAGE = f"{layout.REGISTRY}/layered:latest"


def entry(name, data=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info, data


def directory(name, **attributes):
    return entry(name, type=tarfile.DIRTYPE, mode=0o755, **attributes)


def layers():
    programs = ("sh", "cat", "find", "id", "sort", "stat")
    yield [
        *map(directory, ["bin", "etc", "tree", "tree/opaque", "tree/removed-directory"]),
        entry("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755),
        *(entry(f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox") for name in programs),
        entry("etc/passwd", b"root:x:0:0::/:/bin/sh\napp:x:1000:2000::/home:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\napp:x:2000:\n"),
        entry("tree/kept", b"lower"),
        entry("tree/replaced", b"lower"),
        entry("tree/removed"),
        entry("tree/removed-directory/file"),
        entry("tree/opaque/hidden"),
    ]
    yield [
        directory("home", uid=1000, gid=2000),
        entry("tree/replaced", b"upper"),
        entry("tree/.wh.removed"),
        entry("tree/.wh.removed-directory"),
        entry("tree/opaque/.wh..wh..opq"),
        entry("tree/opaque/visible"),
        entry("tree/owned", b"linked", uid=1000, gid=2000, mode=0o640),
        entry("tree/link", type=tarfile.LNKTYPE, linkname="tree/owned"),
    ]


def add_layer(image, entries, work):
    with tarfile.open(work / "layer.tar", "w") as layer:
        for info, data in entries:
            layer.addfile(info, io.BytesIO(data))
    lab.run("umoci", "raw", "add-layer", "--image", image, work / "layer.tar")


@pytest.fixture(scope="module")
def sandbox(module_ramet, tmp_path_factory):
    work = tmp_path_factory.mktemp("image")
    image = f"{work}/oci:latest"
    lab.run("umoci", "init", "--layout", work / "oci")
    lab.run("umoci", "new", "--image", image)
    for entries in layers():
        add_layer(image, entries, work)
    lab.run(
        *("umoci", "config", "--image", image, "--config.user=app", "--config.workingdir=/home"),
        *("--config.env=PATH=/bin", "--config.env=FROM_IMAGE=a=b"),
        *("--config.entrypoint=sh", "--config.entrypoint=-c"),
        '--config.cmd=echo "$(id -u):$(id -g) $PWD $FROM_IMAGE" >started',
    )
    lab.net("skopeo", "copy", "--dest-tls-verify=false", f"oci:{image}", f"docker://{IMAGE}")
    return module_ramet.start(IMAGE)


def test_layers_give_the_right_tree(sandbox):
    tree = sandbox.sh("cd /tree; find * | sort").split()
    assert tree == ["kept", "link", "opaque", "opaque/visible", "owned", "replaced"]
    assert sandbox.sh("cd /tree; cat kept replaced link") == "lowerupperlinked"
    owned, link = sandbox.sh("stat -c '%u:%g %a %h %i' /tree/owned /tree/link").splitlines()
    assert owned == link
    assert owned.startswith("1000:2000 640 2 ")


def test_commands_get_the_images_user_environment_and_directory(sandbox):
    lab.wait_for(lambda: sandbox.status().get("exitCode") == 0, "the image's command")
    assert sandbox.sh("cat started") == "1000:2000 /home a=b"
    assert sandbox.sh('echo "$(id -u):$(id -g) $PWD $FROM_IMAGE"') == "1000:2000 /home a=b"
    flags = ["--user", "root", "--workdir", "/tree", "--env", "FROM_IMAGE=no"]
    assert sandbox.sh('echo "$(id -u) $PWD $FROM_IMAGE"', flags=flags) == "0 /tree no"


def test_an_image_and_a_branch_share_the_layers_that_the_node_has(ramet, sandbox, tmp_path):
    def layer_files(name):
        """The inodes of that file in each of the node's layers."""
        find = ["find", "/data/state/pulled/layers", "-name", name, "-printf", "%i "]
        return set(lab.node(*find).split())

    image, task = f"{tmp_path}/oci:latest", f"{layout.REGISTRY}/task:latest"
    lab.net("skopeo", "copy", "--src-tls-verify=false", f"docker://{IMAGE}", f"oci:{image}")
    # More than the base's one group of blocks holds.
    add_layer(image, [entry("tree/large", b"x" * (130 << 20)), entry("tree/.wh.kept")], tmp_path)
    lab.net("skopeo", "copy", "--dest-tls-verify=false", f"oci:{image}", f"docker://{task}")
    before = layer_files("blob")
    source = ramet.start(task)
    (added,) = layer_files("blob") - before

    source.sh("busybox seq 100000 >numbers; busybox sync")
    branch = source.branch()
    linked = set(lab.node("find", branch.folder(), "-type", "f", "-printf", "%i ").split())
    assert added in linked and linked & before
    script = "cat /tree/replaced; busybox tail -c 3 /tree/large; busybox wc -l <numbers"
    copy = branch.start()
    assert copy.sh(f"test ! -e /tree/kept && {{ {script}; }}") == "upperxxx100000"


@pytest.mark.parametrize("new_husk", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_a_private_image_is_only_its_namespaces_and_outlasts_its_registry(
    ramet, private_registry, private_registry_server, new_husk
):
    pull_secrets, _ = private_registry
    image = f"{layout.SPARE_REGISTRY}/team/private"
    push_privately(image)
    digest = ramet.start(image, imagePullSecrets=pull_secrets).status()["imageDigest"]

    other = Namespace("other")
    for reference in image, f"{image}@{digest}":
        refused = other.start(reference, wait=False).wait_reason("ImagePullFailed")
        assert "authentication required" in refused["message"]

    private_registry_server[0].kill()
    if new_husk:
        lab.restart("husk")
    waiting = other.start(f"{image}@{digest}", wait=False)
    assert ramet.start(f"{image}@{digest}", imagePullSecrets=pull_secrets).sh("echo up") == "up"
    assert "connection refused" in waiting.wait_reason("RegistryFailed")["message"]
    other.clean_up()
