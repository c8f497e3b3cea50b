"""An operator that is told to end, as in a rollout."""

import os
import signal
import subprocess

import lab
from ramet_lab.processes import Daemon


def test_an_operator_resigns_at_once_and_ends_only_after_its_commands(ramet):
    def leader():
        lease = ["lease/ramet-operator", "-nramet-system", "-ojsonpath={.spec.holderIdentity}"]
        return lab.run("kubectl", "get", *lease).stdout

    sandbox = ramet.start(lab.BUSYBOX)
    script = "echo begun; read -r word; sleep 7; echo $word"
    try:
        with sandbox.stream("sh", "-c", script, flags=["-i"], stdin=subprocess.PIPE) as command:
            assert command.stdout.readline() == "begun\n"
            os.kill(Daemon("operator").pid(), signal.SIGTERM)
            lab.wait_for(lambda: leader() == "", "it to resign")
            assert sandbox.sh("echo late") == "late"
            assert command.communicate("whole\n", timeout=120)[0] == "whole\n"
            assert command.returncode == 0
        lab.wait_for(lambda: not lab.operator_is_running(), "it to end", 30)
    finally:
        lab.restart("operator")
