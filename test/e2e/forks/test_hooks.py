"""Hooks, readiness probes and the fork signal."""

import pytest

import lab

WORKLOAD = """
mkdir /www
sh -c 'trap "echo USR2 >>/run/signals" USR2; touch /run/up; while :; do sleep 9999 & wait; done' &
exec sleep 9998
"""


def milliseconds(sandbox, phase):
    return float(sandbox.status()["timings"][phase].removesuffix("ms"))


@pytest.fixture(scope="module")
def source(module_ramet):
    return module_ramet.start(
        lab.BUSYBOX,
        command=["sh", "-c", WORKLOAD],
        readiness={"exec": {"command": ["test", "-e", "/run/up"]}},
        signalOnFork=True,
    )


def test_hooks_run_in_order_after_the_reset_and_before_the_thaw(source):
    look = "{ hostname; grep frozen /sys/fs/cgroup/cgroup.events; ls /www; } >/run/seen"
    child = source.fork(hooks=[["touch", "/www/$HOME; *"], ["sh", "-c", f"sleep 1; {look}"]])
    assert child.sh("cat /run/seen").splitlines() == [child.name, "frozen 1", "$HOME; *"]
    assert milliseconds(child, "hooks") >= 1000
    child.delete()


def test_what_a_hook_leaves_running_joins_the_workload(source):
    child = source.fork(hooks=[["sh", "-c", "sleep 9999 & echo $! >/run/left"]])
    assert child.sh("cat /proc/$(cat /run/left)/cgroup") == child.sh("cat /proc/self/cgroup")
    child.delete()


def test_a_failed_hook_shows_its_last_output_but_no_secret(source):
    ref = {"secretKeyRef": {"name": source.namespace.secret(key="swordfish"), "key": "key"}}
    child = source.fork(
        env=[{"name": "TOKEN", "valueFrom": ref}],
        hooks=[["sh", "-c", 'seq 2000; echo "refused $TOKEN" >&2; exit 3']],
        wait=False,
    )
    message = child.wait_reason("HookFailed")["message"]
    assert "exited with code 3" in message and "refused ${TOKEN}" in message
    assert "swordfish" not in str(child.get())


@pytest.mark.parametrize(
    "probe",
    [{"tcpSocket": {"port": 80}}, {"httpGet": {"port": 80, "path": "/up"}}],
    ids=["tcp", "http"],
)
def test_a_probe_waits_for_the_server(source, probe):
    serve = "(sleep 3; touch /www/up; httpd -h /www) &"
    child = source.fork(hooks=[["sh", "-c", serve]], readiness=probe)
    assert milliseconds(child, "hooks") + milliseconds(child, "readiness") >= 3000
    child.delete()


@pytest.mark.parametrize(
    ("hook", "probe", "cause"),
    [
        (["httpd", "-h", "/www"], {"httpGet": {"port": 80, "path": "/up"}}, "status 404"),
        (["sleep", "9999"], {"exec": {"command": ["true"]}}, "hook 1: sleep is still running"),
    ],
    ids=["probe", "hook"],
)
def test_the_timeout_covers_hooks_and_probe_and_names_the_cause(source, hook, probe, cause):
    child = source.fork(hooks=[hook], readiness={**probe, "timeoutSeconds": 6}, wait=False)
    assert cause in child.wait_reason("ReadinessTimeout")["message"]


def test_the_fork_signal_reaches_only_processes_that_handle_it(source):
    quiet, signalled = source.fork(), source.fork(signalOnFork=True)
    assert lab.wait_for(lambda: signalled.sh("cat /run/signals"), "the handler") == "USR2"
    assert "sleep 9998" in signalled.sh("ps")
    for sandbox in quiet, source:
        assert "signals" not in sandbox.sh("ls /run")
    quiet.delete()
    signalled.delete()
