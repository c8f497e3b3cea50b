"""A command that exits is started again, and a guest that stops boots again from its disk."""

import lab
from sandboxes import COUNTER, counts_on

IDENTITY = "hostname; cat /etc/machine-id"
PANIC = "echo c >/proc/sysrq-trigger"
VOLUMES = [
    {"name": "kept", "mountPath": "/kept", "size": "32Mi"},
    {"name": "fresh", "mountPath": "/fresh", "size": "32Mi", "forkPolicy": "Fresh"},
]


def await_reboot(sandbox, count):
    def rebooted():
        return sandbox.status().get("reboot", {}).get("count") == count

    lab.wait_for(rebooted, "it to boot again", 300)
    return sandbox.wait_ready()


def test_a_command_is_restarted_and_counted(ramet):
    command = ["sh", "-c", "echo >>/runs; echo run; test $(wc -l </runs) -ge 3"]
    sandbox = ramet.start(lab.BUSYBOX, command=command, restartPolicy="OnFailure")
    lab.wait_for(lambda: sandbox.status().get("exitCode") == 0, "it to succeed")
    assert sandbox.status()["restartCount"] == 2
    assert ramet.cli("logs", sandbox.name).stdout == "run\n" * 3


def test_a_fork_that_panics_or_loses_its_vmm_comes_back_with_its_synced_files(ramet):
    plain = [{"name": "PLAIN", "value": "inherited"}]
    others = lab.vmm_pids()
    source = ramet.start(
        lab.BUSYBOX, command=COUNTER, restartPolicy="Always", env=plain, volumes=VOLUMES
    )
    source.sh("echo before | tee /old /kept/old /fresh/old; sync")
    key = {
        "name": "KEY",
        "valueFrom": {"secretKeyRef": {"name": ramet.secret(key="hunter2"), "key": "key"}},
    }
    sandbox = source.fork(env=[key])
    source.delete()
    identity, boot = sandbox.sh(IDENTITY), sandbox.sh("cat /proc/sys/kernel/random/boot_id")
    # Only these files are synced, and the rest is left for the check of the disk.
    digest = sandbox.sh("""
        mkdir /work; for n in $(seq 50); do echo $n >/work/$n; done; rm /work/1*
        head -c 2m /dev/urandom | tee /work/new /kept/new /fresh/new | md5sum
        sync /work/new /kept/new /fresh/new /work /kept /fresh /
    """)

    def check():
        assert (
            sandbox.sh("for at in work kept fresh; do md5sum </$at/new; done").splitlines()
            == [digest] * 3
        )
        assert sandbox.sh("cat /old /kept/old; ls /fresh").split() == ["before", "before", "new"]
        assert sandbox.sh(IDENTITY) == identity
        assert sandbox.sh("echo $PLAIN $KEY; grep -c hunter2 /.ramet-profile || :").split() == [
            "inherited",
            "hunter2",
            "0",
        ]
        counts_on(sandbox, 1)

    sandbox.exec("sh", "-c", PANIC, check=False)
    assert "Kernel panic" in await_reboot(sandbox, 1).condition("Rebooted")["message"]
    check()
    assert sandbox.sh("cat /proc/sys/kernel/random/boot_id") != boot

    sandbox.fork(secretInheritance="inherit").delete()
    sandbox.sh("head -c 2m /dev/zero >/since; sync")
    lab.node("kill", "-KILL", *(lab.vmm_pids() - others))
    await_reboot(sandbox, 2)
    check()
    assert sandbox.sh("wc -c </since") == str(2 << 20)


def test_with_no_policy_the_disk_is_kept_for_a_branch_and_for_a_restart_with_more_cpus(ramet):
    sandbox = ramet.start(lab.BUSYBOX, command=COUNTER)
    sandbox.exec("sh", "-c", f"echo work >/file; sync; {PANIC}", check=False)
    assert "disk is kept" in sandbox.wait_reason("GuestExited")["message"]
    branch = ramet.new_name("branch", "remains")
    ramet.cli("branch", "create", sandbox.name, "--name", branch)
    copy = ramet.sandbox(ramet.new_name("sandbox", "copy"), source={"fromBranch": {"name": branch}})
    assert copy.sh("cat /file") == "work"

    ramet.cli("restart", sandbox.name)
    sandbox.sh(
        "(trap 'echo goodbye >>/file; exit' TERM; while :; do sleep 1; done) >/dev/null 2>&1 &"
    )
    sandbox.patch(resources={"cpu": 2})
    assert sandbox.wait_ready().condition("ResizePending")["reason"] == "RestartRequired"
    ramet.cli("restart", sandbox.name)
    assert sandbox.sh("cat /file; nproc").split() == ["work", "goodbye", "2"]
    assert sandbox.status()["reboot"]["count"] == 2 and not sandbox.condition("ResizePending")
    counts_on(sandbox, 1)
