"""The programs of each release, built from its commit."""

import os

import lab
from ramet_lab import layout

RELEASES = {"0.1.0": "9a29c5249be6f1087d9bf031519d7596096f15c1"}
PROGRAMS = ["ramet-husk", "ramet-vmm", "initramfs", "ramet-operator", "kubectl-ramet"]


def build_release(commit):
    source = layout.CACHE / "releases" / commit
    build = source / "build"
    if not source.exists():
        source.mkdir(parents=True)
        archive = lab.run("git", "-C", layout.CHECKOUT, "archive", commit, input=b"").stdout
        lab.run("tar", "-x", "-C", source, input=archive)
    env = {"CCACHE_BASEDIR": str(source), "CCACHE_NOHASHDIR": "1"}
    lab.run("cmake", "-S", source, "-B", build, "-GNinja", f"-DRAMET_CACHE={layout.CACHE}")
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    lab.run("ninja", "-C", build, jobs, *PROGRAMS, env=env, timeout=3000)
    return build
