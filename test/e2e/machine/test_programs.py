"""Other people's programs, as an ordinary user, forked in the middle of their work."""

from pathlib import Path

import pytest

import lab
from ramet_lab import layout

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]
AS_USER = ["-u", "user"]
MIRROR = "198.51.100.14", 7120
LARGE = {"memory": "1Gi"}


def as_user(sandbox, script, *args):
    return sandbox.sh(f"cd; {script}", *args, flags=AS_USER, timeout=1500)


def begin(sandbox, job, *, until):
    """Starts a job that leaves its exit code in `status`, and returns when `until` holds."""
    as_user(
        sandbox,
        '(sh -ec "$1" && echo 0 || echo $? ) >status 2>errors </dev/null &',
        f"{{ {job}; }} >&2",
    )
    as_user(sandbox, f"until {until}; do test ! -s status || cat errors >&2 nothing; sleep 1; done")


def fork_in_mid_job(source):
    """Only the child goes on, as the lab has few processors."""
    child = source.fork()
    assert as_user(source, "cat status") == ""
    source.delete()
    return child


def finish(sandbox):
    status = as_user(sandbox, "until test -s status; do sleep 2; done; cat status")
    assert status == "0", as_user(sandbox, "tail -n 30 errors")


def test_a_user_writes_through_fuse_and_within_bubblewrap_as_it_forks(ramet, machine_image):
    source = ramet.start(machine_image, resources=LARGE)
    source.sh(
        """
        cd; mkdir real view; bindfs --no-allow-other real view
        write='while echo $((n += 1)); do :; done'
        bwrap --unshare-all --bind / / --proc /proc bash -c "$write" >view/count 2>errors &
        until test -s real/count; do sleep 0.2; done
        """,
        flags=AS_USER,
    )
    check = """
        cd; before=$(wc -l <real/count)
        until test "$(wc -l <real/count)" -gt "$before"; do sleep 0.2; done
        head -n "$before" real/count >start; seq "$before" | cmp - start; cat errors
    """
    for sandbox in [source.fork() for _ in range(3)] + [source]:
        assert sandbox.sh(check, flags=AS_USER) == ""
        sandbox.delete()


def test_a_cpp_build(ramet, machine_image):
    source = ramet.start(machine_image, resources=LARGE)
    build = """
        cp /usr/src/googletest/googletest/samples/sample[124].* .
        echo '#include "sample1.h"
              extern "C" int printf(const char*, ...);
              int main() { printf("%d", Factorial(5)); }' >main.cc
        make -j2 sample1.o sample2.o sample4.o main.o; g++ *.o -o factorial"""
    begin(source, build, until="pgrep cc1plus")
    child = fork_in_mid_job(source)
    finish(child)
    assert as_user(child, "./factorial") == "120"


def test_npm_installs_under_a_file_watcher(ramet, machine_image):
    network = {"egress": [{"cidr": f"{MIRROR[0]}/32", "ports": [MIRROR[1]]}]}
    mirror = Path(__file__).with_name("npm_mirror.py"), *map(str, MIRROR)
    source = ramet.start(machine_image, resources=LARGE, network=network)
    registry = f"--registry=http://{MIRROR[0]}:{MIRROR[1]}"
    install = f"""
        mkdir app; inotifywait -qmr -e create --format %w%f app >seen &
        cd app; echo {{}} >package.json; npm install --no-audit {registry} glob tar chalk"""
    with lab.server("python3", *mirror, layout.CACHE / "clients/npm/node_modules"):
        begin(source, install, until="grep -qs node_modules/ seen")
        child = fork_in_mid_job(source)
        finish(child)
    version = "require('minimatch').minimatch('a.js', '*.js')"
    assert as_user(child, 'cd app; node -p "$1"', version) == "true"
    as_user(child, "touch app/node_modules/later; until grep -q /later seen; do sleep 1; done")


def test_rootless_podman(ramet, machine_image):
    source = ramet.start(machine_image, resources=LARGE)
    run = """
        tar -C / -c bin/busybox | podman import - box
        podman run --name box -v "$HOME:/home" box /bin/busybox sh -c '
          /bin/busybox id -u >/home/up; until test -e /home/stop; do /bin/busybox sleep 1; done'"""
    begin(source, run, until="test -s up")
    child = fork_in_mid_job(source)
    assert as_user(child, "podman exec box /bin/busybox cat /home/up") == "0"
    assert "tap0" in as_user(child, "podman exec box /bin/busybox ip link; touch stop")
    finish(child)


def test_a_headless_chromium(ramet, machine_image):
    source = ramet.start(machine_image, resources=LARGE)
    page = """<p id=answer></p><script>
        const request = new XMLHttpRequest();
        request.open("GET", "/cgi-bin/wait", false);
        request.send();
        answer.textContent = "I am " + request.responseText;</script>"""
    wait = """#!/bin/sh
        touch ../asked; until test -e ../go; do sleep 1; done; echo; cat /run/ramet/name"""
    as_user(
        source,
        'mkdir -p www/cgi-bin; echo "$1" >www/index.html; echo "$2" >www/cgi-bin/wait\n'
        "chmod +x www/cgi-bin/wait; busybox httpd -p 8000 -h www",
        page,
        wait,
    )
    browse = "chromium --headless --disable-gpu --dump-dom http://localhost:8000/ >dom"
    begin(source, browse, until="test -e www/asked")
    child = fork_in_mid_job(source)
    as_user(child, "touch www/go")
    finish(child)
    assert f'"answer">I am {child.name}' in as_user(child, "cat dom")


def test_systemds_services(ramet, machine_image):
    def systemctl(sandbox, *args):
        script = 'nsenter -a -t "$(pgrep -xo systemd)" "$@"'
        return sandbox.sh(script, *args, timeout=600)

    init = "unshare --pid --fork --mount-proc --cgroup env container=ramet /lib/systemd/systemd"
    source = ramet.start(
        machine_image, resources=LARGE, command=[*init.split(), "--unit=basic.target"]
    )
    lab.wait_for(lambda: systemctl(source, "systemctl", "is-active", "basic.target"), "it", 900)
    options = ["--unit=tick", "--uid=user", "-pRestart=always", "-pPrivateTmp=yes"]
    systemctl(source, "systemd-run", *options, "sh", "-c", "while sleep 1; do echo >>~/ticks; done")
    show = "systemctl", "show", "--value", "-pMainPID", "tick"
    pid = lab.wait_for(
        lambda: as_user(source, "test -s ticks") or systemctl(source, *show), "a tick"
    )

    stands_still = 'a=$(wc -l </home/user/ticks); sleep 3; test "$(wc -l </home/user/ticks)" = "$a"'
    child = source.fork(hooks=[["sh", "-c", stands_still]])
    source.delete()
    lab.wait_for(lambda: child.exec("sh", "-c", stands_still, check=False).returncode, "ticks")
    assert systemctl(child, *show) == pid
    systemctl(child, "kill", "-KILL", pid)
    lab.wait_for(lambda: systemctl(child, *show) not in (pid, "0"), "systemd to restart it")
