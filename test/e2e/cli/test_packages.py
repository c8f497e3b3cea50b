"""The plugin as people install it, away from the checkout."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

import lab
from outside import outside_world
from ramet_lab import layout, pki

URL = "https://files.example/v"
# Where some systems have their roots. OpenSSL as Debian builds it looks in none of these.
ALPINE, RED_HAT = "etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt"


def make_packages(architectures):
    settings = f"RELEASE_URL={URL}", f"ARCHITECTURES={architectures}"
    lab.run("make", "-C", layout.CHECKOUT, "packages", *settings, timeout=3000)
    return layout.build_directory() / "packages"


@pytest.fixture(scope="module")
def packages():
    return make_packages("amd64")


@pytest.fixture(scope="module")
def source(module_ramet):
    sandbox = module_ramet.start(lab.BUSYBOX)
    sandbox.sh("echo inherited >/note")
    return sandbox


def unpack_as_krew_does(packages, architecture, directory):
    platforms = yaml.safe_load((packages / "ramet.yaml").read_text())["spec"]["platforms"]
    labels = {"os": "linux", "arch": architecture}
    (platform,) = [each for each in platforms if each["selector"]["matchLabels"] == labels]
    archive = packages / platform["uri"].removeprefix(f"{URL}/")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
    (directory / "store").mkdir(parents=True)
    lab.run("tar", "-xf", archive, "-C", directory / "store")
    assert (directory / "store/licences/libssl-dev").stat().st_size > 0
    (directory / "bin").mkdir()
    (directory / "bin/kubectl-ramet").symlink_to(f"../store/{platform['bin']}")


def forks_from(root, source, bundle=ALPINE, emulator=()):
    """`root` has bin/kubectl-ramet. It gets BusyBox and a few settings, but no C library.

    The API server's name is only in DNS, its authority only among the system's roots, and the
    user's certificate comes from a credential plugin.
    """
    shutil.copy("/usr/bin/busybox", root / "bin")
    config = json.loads(layout.INNER_KUBECONFIG.read_text())
    server = config["clusters"][0]["cluster"]["server"].replace(layout.HOST_ADDRESS, "api.test")
    config["clusters"][0]["cluster"] = {"server": server, "tls-server-name": layout.HOST_ADDRESS}
    config["users"][0]["user"] = {"exec": {"command": "busybox", "args": ["cat", "/credential"]}}
    status = {
        "clientCertificateData": (pki.ADMIN / "tls.crt").read_text(),
        "clientKeyData": (pki.ADMIN / "tls.key").read_text(),
    }
    files = {
        ".kube/config": json.dumps(config),
        "credential": json.dumps({"status": status}),
        bundle: (pki.ADMIN / "ca.crt").read_text(),
        "etc/resolv.conf": f"nameserver {layout.DNS_SERVER.partition(':')[0]}\n",
        # It finds no name unless it does without the system's modules.
        "etc/nsswitch.conf": "hosts: resolve [UNAVAIL=return] dns\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    jail = ["bwrap", "--bind", root, "/", "--dev", "/dev", "--chdir", "/", "--clearenv"]
    jail += ["--setenv", "PATH", "/bin", "--setenv", "HOME", "/", *emulator]

    def plugin(*args):
        return lab.net(*jail, "/bin/kubectl-ramet", "-n", source.namespace.name, *args)

    child = source.namespace.new_name("sandbox", "travelled")
    with outside_world({layout.DNS_SERVER: {"api.test": layout.HOST_ADDRESS}}, root / "dns.log"):
        assert plugin("fork", source.name, "--name", child) == f"{child}\n"
        assert plugin("exec", child, "--", "hostname") == f"{child}\n"
        plugin("cp", f"{child}:/note", "/note")
    assert (root / "note").read_text() == "inherited\n"


def test_the_deb_and_make_install_give_the_same_working_plugin(packages, source, tmp_path):
    (deb,) = packages.glob("*_amd64.deb")
    lab.run("dpkg-deb", "-x", deb, tmp_path / "deb")
    assert lab.run("dpkg-deb", "-f", deb, "Depends").stdout.strip() == ""
    lab.run("make", "-C", layout.CHECKOUT, "install", f"DESTDIR={tmp_path}/made", "PREFIX=/usr")
    assert lab.run("diff", "-r", tmp_path / "deb", tmp_path / "made").stdout == ""
    assert os.access(tmp_path / "deb/usr/bin/kubectl_complete-ramet", os.X_OK)

    def plugin(*args):
        env = {"PATH": f"{tmp_path}/deb/usr/bin:{layout.TOOLS}:/usr/bin:/bin"}
        return lab.run("env", "-C", tmp_path, "kubectl", "ramet", *args, env=env).stdout

    commands = re.findall(r"^  ([a-z-]+) {2,}", plugin("--help"), re.MULTILINE)
    assert {"run", "exec", "cp", "mcp", "branch"} < set(commands)
    for command in set(commands) - {"branch"}:
        assert "Examples:" in plugin(command, "--help")
    said = plugin("exec", "-n", source.namespace.name, source.name, "--", "hostname")
    assert said == f"{source.name}\n"


def test_the_archive_for_krew_forks_from_a_root_with_no_libraries(packages, source, tmp_path):
    unpack_as_krew_does(packages, "amd64", tmp_path)
    forks_from(tmp_path, source)


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_so_does_the_one_for_arm64(source, tmp_path):
    packages = make_packages("amd64 arm64")
    (deb,) = packages.glob("*_arm64.deb")
    assert lab.run("dpkg-deb", "-f", deb, "Architecture").stdout == "arm64\n"
    unpack_as_krew_does(packages, "arm64", tmp_path)
    emulator = []
    for path in "/usr/bin/qemu-aarch64", "/lib/x86_64-linux-gnu", "/lib64":
        emulator += ["--ro-bind", path, path]
    forks_from(tmp_path, source, RED_HAT, [*emulator, "/usr/bin/qemu-aarch64"])


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_so_does_one_that_is_installed_from_a_git_url(source, tmp_path):
    clone, root = tmp_path / "clone", tmp_path / "root"
    lab.run("git", "clone", "--depth=1", layout.CHECKOUT.as_uri(), clone)
    settings = f"PREFIX={root}", f"RAMET_BUILD={clone}/build"
    lab.run("make", "-C", clone, "install", *settings, timeout=3000)
    shutil.rmtree(clone)
    forks_from(root, source, RED_HAT)


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_it_compiles_for_macos(tmp_path):
    # Only the libraries' headers, so that none of Linux's can stand in for one of macOS's.
    include, build = tmp_path / "include", tmp_path / "build"
    libraries = "absl archive.h archive_entry.h CLI google nlohmann openssl yaml-cpp zconf.h zlib.h"
    include.mkdir()
    for name in [*libraries.split(), "zstd.h", "zstd_errors.h"]:
        (include / name).symlink_to(Path("/usr/include", name))
    shutil.copytree("/usr/include/x86_64-linux-gnu/openssl", include / "configured/openssl")
    settings = {
        "RAMET_CACHE": layout.CACHE,
        "RAMET_PLUGIN_ONLY": "ON",
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_CXX_COMPILER": f"{layout.CACHE}/zig/ziglang/zig;c++;-target;aarch64-macos",
        "CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES": f"{include};{include}/configured",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CMAKE_CXX_FLAGS": "-c",  # Or CMake links a probe, for which zig builds libc++.
        "CMAKE_INSTALL_NAME_TOOL": "false",
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    env = {"ZIG_GLOBAL_CACHE_DIR": str(tmp_path / "zig"), "CCACHE_DISABLE": "1"}
    env["CCC_OVERRIDE_OPTIONS"] = "# O0"  # Nothing runs it, and this halves the time.
    lab.run("cmake", "-S", layout.CHECKOUT, "-B", build, "-G", "Ninja", *flags, env=env)
    objects = [
        line.partition(": ")[0]
        for line in lab.run("ninja", "-C", build, "-t", "targets", "all").stdout.splitlines()
        if ".o: CXX_COMPILER" in line
    ]
    assert any("kubectl-ramet" in name for name in objects)
    lab.run("ninja", "-C", build, "-j2", *objects, env=env, timeout=3000)
    for name in objects:
        assert (build / name).read_bytes()[:4] == b"\xcf\xfa\xed\xfe", f"{name} isn't Mach-O"
