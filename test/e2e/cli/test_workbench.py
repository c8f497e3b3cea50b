"""run, cp, port-forward, logs, tree, top, keep and completion."""

import contextlib
import hashlib
import json
import os
import random
import socket
import stat
import subprocess

import pytest

import lab
from sandboxes import Sandbox, each

COMMAND = """
echo first; echo second >&2
echo 'on the console' >/dev/console
mkfifo /go
nc -ll -p 7000 -e sha256sum &
read _ </go; echo last
"""


@pytest.fixture(scope="module")
def started(module_ramet):
    name = module_ramet.new_name("sandbox", "run")
    flags = ["--image", lab.BUSYBOX, "--ready", "tcp:7000", "--env", "A=b"]
    assert module_ramet.cli("run", name, *flags, "--", "sh", "-c", COMMAND).stdout == f"{name}\n"
    return name


@pytest.fixture
def sandbox(ramet, started):
    return Sandbox(ramet, started)


@contextlib.contextmanager
def running(sandbox, command, *args):
    argv = ["kubectl", "ramet", command, "-n", sandbox.namespace.name, sandbox.name, *args]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ([], "--image, --pool, --build and --branch"),
        (["--pool", "absent"], 'no pool "absent"'),
        (["--branch", "absent"], 'no Branch "absent"'),
        (["--pool", "p", "--pull-secret", "s"], "go with --image"),
        (["--image", "i", "--memory", "1GB"], "--memory"),
    ],
)
def test_run_names_what_is_wrong(ramet, flags, named):
    result = ramet.cli("run", "never", *flags, check=False)
    assert result.returncode == 1 and named in result.stderr


def listing(root):
    def describe(path):
        found = path.lstat()
        contents = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return found.st_mode, found.st_nlink if path.is_file() else 0, contents

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


def test_a_tree_comes_back_as_it_went(ramet, sandbox, tmp_path):
    tree = tmp_path / "a tree"
    (tree / "vide é").mkdir(parents=True, mode=0o750)
    for name, mode in ("two\nlines", 0o640), ("-rf $(x)", 0o755), (os.fsdecode(b"\xff"), 0o400):
        (tree / name).write_bytes(random.Random(name.encode(errors="replace")).randbytes(700_000))
        (tree / name).chmod(mode)
    (tree / "empty").touch()
    (tree / "same").hardlink_to(tree / "two\nlines")
    (tree / "link").symlink_to("two\nlines")
    (tree / "dangling").symlink_to("/no/such")

    ramet.cli("cp", tree, f"{sandbox.name}:/tmp")
    assert (
        sandbox.sh('cd "/tmp/a tree"; stat -c "%a %h" same; readlink dangling') == "640 2\n/no/such"
    )
    ramet.cli("cp", f"{sandbox.name}:/tmp/a tree", tmp_path / "back")
    assert listing(tmp_path / "back") == listing(tree)

    ramet.cli("cp", f"{sandbox.name}:/tmp/a tree/two\nlines", tmp_path)
    assert (tmp_path / "two\nlines").stat().st_mtime_ns == (tree / "same").stat().st_mtime_ns
    for arguments, named in [
        ([f"{sandbox.name}:/absent", tmp_path], "/absent: No such file"),
        ([tree, f"{sandbox.name}:/root", "--user=nobody"], "Permission denied"),
        ([tree, tmp_path], "SANDBOX:PATH"),
    ]:
        assert named in ramet.cli("cp", *arguments, check=False).stderr


def test_a_guest_cannot_have_cp_write_outside_the_target(ramet, sandbox, tmp_path):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    sandbox.sh(
        'mkdir /trap; cd /trap; ln -s "$1" door; mknod disk b 8 0; touch suid; chmod 4755 suid',
        outside,
    )
    assert "leaving out" in ramet.cli("cp", f"{sandbox.name}:/trap", target).stderr
    assert stat.S_IMODE((target / "suid").stat().st_mode) == 0o755

    sandbox.sh("cd /trap; rm door; mkdir door; touch door/planted")
    assert "door" in ramet.cli("cp", f"{sandbox.name}:/trap/.", target, check=False).stderr
    assert list(outside.iterdir()) == []


def test_port_forward_carries_any_bytes_and_a_half_close(sandbox):
    def digest(seed):
        data = random.Random(seed).randbytes(1 << 20)
        with socket.create_connection(("127.0.0.1", open_port), timeout=120) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile().read().split()[0] == hashlib.sha256(data).hexdigest()

    with running(sandbox, "port-forward", ":7000", ":7001") as process:
        open_port, closed_port = (
            int(process.stdout.readline().split()[2].split(":")[1]) for _ in "ab"
        )
        with (
            socket.create_connection(("127.0.0.1", closed_port), 60) as refused,
            pytest.raises(ConnectionResetError),
        ):
            refused.recv(1)
        assert "nothing in the sandbox listens on port 7001" in process.stderr.readline()
        assert each(digest, range(3)) == [True] * 3
        taken = sandbox.namespace.cli("port-forward", sandbox.name, f"{open_port}:80", check=False)
        assert "already in use" in taken.stderr


def test_logs_can_be_read_again_and_followed(ramet, sandbox):
    fork = sandbox.fork()
    for _ in range(2):
        result = ramet.cli("logs", fork.name)
        assert (result.stdout, result.stderr) == ("first\n", "second\n")
    assert "on the console" in ramet.cli("logs", "--console", sandbox.name).stdout

    with running(fork, "logs", "-f") as output, running(fork, "logs", "-f", "--console") as console:
        assert output.stdout.readline() == "first\n"
        fork.sh("echo later >/dev/console; echo >/go")
        assert output.stdout.read() == "last\n" and output.wait() == 0
        assert console.stdout.readline() == "later\n"


def test_tree_top_and_keep(ramet, sandbox):
    group = sandbox.fork(replicas=2)
    first, second = group.children()
    grandchild = second.fork()
    assert ramet.cli("tree", sandbox.name).stdout.splitlines() == [
        f"{sandbox}  Running",
        f"└── {group}  Running",
        f"    ├── {first}  Running",
        f"    └── {second}  Running",
        f"        └── {grandchild}  Running",
    ]

    first.sh("head -c 16m /dev/zero >/run/noise")
    top = ["top", "-l", f"ramet.dev/group={group.name}"]
    busy, idle = json.loads(ramet.cli(*top, "-ojson").stdout)["items"]
    assert busy["uniqueBytes"] - idle["uniqueBytes"] > 8 << 20 and idle["sharedBytes"] > 16 << 20
    assert [line.split()[:2] for line in ramet.cli(*top).stdout.splitlines()[1:]] == [
        [child.name, "Running"] for child in (first, second)
    ]

    try:
        ramet.cli("keep", first.name)
        ramet.kubectl("wait", "--for=delete", repr(group), repr(second))
        assert first.sh("wc -c </run/noise") == str(16 << 20)
        assert f"{second}  gone\n└── {grandchild}" in ramet.cli("tree").stdout
        assert "no group" in ramet.cli("keep", first.name, check=False).stderr
    finally:
        first.delete()


def test_kubectl_completes_commands_flags_and_names(ramet, sandbox, tmp_path):
    completer = tmp_path / "kubectl_complete-ramet"
    completer.write_text(ramet.cli("completion").stdout)
    completer.chmod(0o755)

    def offered(*words):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return lab.run("kubectl", "__complete", "ramet", *words, env=env).stdout.split()[:-1]

    assert offered("r") == ["restart", "resume", "rollback", "run"]
    assert offered("branch", "p") == ["prune"]
    assert offered("logs", "--co") == ["--console", "--context"]
    assert offered("exec", "-n", ramet.name, "run-") == [sandbox.name]
