"""What a diff and a merge of ten files cost, among few unchanged files and among many."""

import shutil
import tarfile
import tempfile
import time

import images
from ramet_lab import layout
from sandboxes import Namespace

COUNTS = 2_000, 200_000


def tree(count):
    for i in range(count):
        yield tarfile.TarInfo(f"src/{i // 10_000}/{i // 100}/file-{i}"), b""


def timed(sample, name, namespace, *args):
    began = time.monotonic()
    lines = namespace.cli(*args).stdout.splitlines()
    sample(name, 1000 * (time.monotonic() - began))
    assert len(lines) == 10, lines


def measure_round(sample, namespace, source, count, number):
    fork = source.fork()
    # In place, so that no directory changes, and spread over the whole tree.
    chosen = range(number, count, count // 10)
    paths = [f"/src/{i // 10_000}/{i // 100}/file-{i}" for i in chosen]
    fork.sh('for path; do echo changed >>"$path"; done', *paths)
    # The first also flushes the fork point.
    for figure in "first_diff_ms", "diff_ms":
        timed(sample, f"among_{count}.{figure}", namespace, "diff", fork.name, "--name-only")
    timed(sample, f"among_{count}.merge_ms", namespace, "merge", fork.name, "--into", source.name)
    fork.delete()
    namespace.kubectl("delete", "branches", "-l", "ramet.dev/before-merge-into")


def measure(sample, rounds):
    namespace = Namespace("bench")
    made = images.Layout(tempfile.mkdtemp(dir=layout.STATE))
    try:
        shell = made.layer(images.shell())
        sources = {
            count: images.start(
                namespace, made.push(f"among-{count}", [shell, made.layer(tree(count))])
            )
            for count in COUNTS
        }
        # In turns, so that a busy machine slows both alike.
        for number in range(rounds):
            for count, source in sources.items():
                measure_round(sample, namespace, source, count, number)
    finally:
        shutil.rmtree(made.directory)
        namespace.clean_up()
