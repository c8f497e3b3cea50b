"""What a released Ramet left on a node or in an archive, and its programs, beside this one's."""

import pytest

import lab
from outside import PORT, outside_world
from ramet_lab import layout
from releases import RELEASES, build_release
from sandboxes import COUNTER, Branch, count_of, counts_on
from services import endpoint, fetch

SERVER = "198.51.100.11"
RULES = [{"cidr": f"{SERVER}/32"}, {"host": "echo.test"}]
# One connection that lasts: what is written to /run/say comes back in /run/heard.
CHAT = f"mkfifo /run/say; setsid nc {SERVER} {PORT} <>/run/say >/run/heard 2>&1 &"
NEED_MODULES = [
    "mkdir -p /a /b; mount -t overlay -o lowerdir=/a:/b none /a",
    "ip link add br0 type bridge",
    "ip link add type veth",
    "tunctl -t tap0",
    "truncate -s 1M /loop; losetup -f /loop",
    "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc",
    "modprobe nf_tables",
]


def run_husk_of(build):
    lab.restart("husk", RAMET_BUILD=str(build))
    lab.node("sh", "-c", 'cmp "/proc/$(cat /run/husk.pid)/exe" "/host$0"', build / "bin/ramet-husk")


@pytest.fixture
def echo(tmp_path):
    with outside_world({layout.DNS_SERVER: {"echo.test": SERVER}}, tmp_path / "log"):
        yield


@pytest.mark.usefixtures("echo")
@pytest.mark.last
@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_releases_guests_archives_and_programs_work_through_an_upgrade(ramet, commit, tmp_path):
    released, present = build_release(commit), layout.build_directory()
    archive = tmp_path / "released.tar"

    def released_cli(*args):
        return lab.run(released / "bin/kubectl-ramet", "-n", ramet.name, *args).stdout

    def fork_suspend_and_resume(sandbox):
        fork = sandbox.fork()
        released_cli("suspend", fork.name)
        released_cli("resume", fork.name)
        return fork

    try:
        run_husk_of(released)
        running = ramet.start(lab.BUSYBOX, command=COUNTER, network={"egress": RULES})
        running.sh(CHAT)
        running.sh("echo kept >/file; seq 100000 >/long; httpd -h /")
        counted = count_of(running)
        under_an_old_husk = fork_suspend_and_resume(running)

        lab.restart("operator", RAMET_BUILD=str(released))
        branch, sleeper = running.branch(), running.fork()
        released_cli("suspend", sleeper.name)
        released_cli("branch", "export", branch.name, archive)

        run_husk_of(present)
        under_an_old_operator = fork_suspend_and_resume(running)
        group = running.fork(replicas=0)
        run_husk_of(present)
    except BaseException:
        run_husk_of(present)
        raise
    finally:
        lab.restart("operator", RAMET_BUILD=str(present))

    ramet.cli("resume", sleeper.name)
    imported = Branch(ramet, ramet.new_name("branch", "imported"))
    ramet.cli("branch", "import", archive, "--name", imported.name)
    group.scale(1)
    copies = [branch.start(), imported.start(), running.fork(), *group.wait_ready().children()]
    for sandbox in running, sleeper, under_an_old_husk, under_an_old_operator, *copies:
        counts_on(sandbox, counted)
        assert released_cli("exec", sandbox.name, "--", "cat", "/file") == "kept\n"
    running.sh("echo still >/run/say")
    lab.wait_for(lambda: running.sh("cat /run/heard") == "still", "its old connection")
    for sandbox in running, sleeper, copies[0]:
        for host in SERVER, "echo.test":
            assert sandbox.sh(f"echo hello | nc {host} {PORT}") == "hello"
        assert "refused" in sandbox.sh(f"! nc 198.51.100.12 {PORT} 2>&1")
    for sandbox in running, copies[0]:
        sandbox.patch(resources={"memory": "1Gi"})
        assert sandbox.wait_ready().condition("ResizePending")["reason"] == "GuestTooOld"
        assert "release 0.1.0" in ramet.cli("restart", sandbox.name, check=False).stderr
        for script in NEED_MODULES:
            failed = sandbox.exec("sh", "-c", script, check=False)
            assert failed.returncode and "kernel has no modules" in failed.stderr, failed.stderr
        assert sandbox.exec("false", check=False).stderr == ""
        counts_on(sandbox, counted)
    # Their drivers have agreed on the network device of the release.
    for sandbox in running, sleeper, *copies[:3]:
        sandbox.patch(ports=[{"name": "web", "port": 80}])
        lines = fetch(endpoint(sandbox.wait_ready()), "long").split()
        assert lines == [str(number) for number in range(1, 100001)]
