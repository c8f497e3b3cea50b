"""`helm upgrade` from each released chart and its images."""

import pytest
from chart_lab import pods

import lab
from ramet_lab import chart, cluster, layout
from releases import RELEASES, build_release
from sandboxes import COUNTER, Namespace, count_of, counts_on

pytestmark = [pytest.mark.soak, pytest.mark.timeout(5400)]

IDENTITY = "cat /proc/sys/kernel/random/boot_id /run/noise /noise | md5sum"


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_an_upgrade_loses_nothing_and_restarts_no_guest(commit, monkeypatch):
    released, present = build_release(commit), layout.build_directory()
    monkeypatch.setenv("RAMET_LAB_CHART_FROM", str(released.parent))
    with lab.running("--helm", timeout=1800):
        team = Namespace("team")

        def released_sh(sandbox, script):
            argv = ["exec", "-n", team.name, sandbox.name, "--", "sh", "-ec", script]
            return lab.run(released / "bin/kubectl-ramet", *argv).stdout.strip()

        running = team.start(lab.BUSYBOX, command=COUNTER)
        released_sh(running, "head -c 1m /dev/urandom | tee /run/noise >/noise")
        counted = int(lab.wait_for(lambda: released_sh(running, "cat /run/now"), "the counter"))
        sleeper, branch = running.fork(), running.branch()
        pool = team.pool(command=COUNTER)
        claimed = pool.claim()
        pool.wait_members(1)
        identities = {each: released_sh(each, IDENTITY) for each in (running, sleeper)}
        identities[claimed] = released_sh(claimed, "touch /run/noise /noise; " + IDENTITY)
        sleeper.patch(suspend=True)
        sleeper.wait_reason("Suspended")
        vmms, before = lab.vmm_pids(), pods("operator") | pods("husk")

        monkeypatch.delenv("RAMET_LAB_CHART_FROM")
        upgrade = [
            "upgrade",
            "ramet",
            "--wait",
            "--timeout=9m",
            f"--set=image.tag={chart.push_images()}",
        ]
        upgrade.insert(2, next(present.glob("ramet-*.tgz")))
        with pytest.raises(layout.LabError, match="--reset-then-reuse-values"):
            cluster.helm(*upgrade, "--reuse-values")
        cluster.helm(*upgrade, "--reset-then-reuse-values")
        lab.wait_for(lambda: not before.keys() & (pods("operator") | pods("husk")), "new pods", 300)

        for each in running, claimed:
            each.wait_reason("Running", past=["NodeLost"])
        # The pool's member alone is made again.
        assert len(vmms & lab.vmm_pids()) >= len(vmms) - 1 == 2
        sleeper.patch(suspend=False)
        sleeper.wait_ready()
        assert {each: each.sh(IDENTITY) for each in identities} == identities
        for each in running, sleeper, branch.start(), running.fork():
            counts_on(each, counted)
        pool.wait_members(1)
        assert count_of(pool.claim()) > 0
