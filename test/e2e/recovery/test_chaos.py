"""Seeded rounds of work, while the operator, the husk and VMMs are killed at random."""

import collections
import json
import os
import random
import re
import time

import pytest

import lab
from sandboxes import Branch, Namespace, Sandbox

pytestmark = pytest.mark.last

MOST_SANDBOXES, MOST_BRANCHES = 6, 3
HOLDINGS = r"""
husk=/proc/$(cat /run/husk.pid)
count() { name=$1; shift; echo "$name $("$@" | wc -l)"; }
count vmms pgrep -x 'ramet-(vmm|dormant)'
count children pgrep -P "$(cat /run/husk.pid)" -r Z
count descriptors find $husk/fd -type l ! -lname 'anon_inode:[[]event*' ! -lname 'socket:*'
count sockets find $husk/fd -type l -lname 'socket:*'
count taps find /sys/class/net -name 'ramet*'
count rules nsenter --net=/run/ramet/netns nft list ruleset
count cgroups find /sys/fs/cgroup/ramet -type d
count run_files find /run/ramet
count state_files find /data/state -type f
awk '/^Shmem:/ {print "guest_KiB", $2}' /proc/meminfo
awk '/^RssAnon:/ {print "husk_KiB", $2}' $husk/status
df -k --output=used /data | awk 'NR == 2 {print "disk_KiB", $1}'
"""
# The husk's log grows, its heap warms up, and the API server's connections come and go.
SLACK = {"disk_KiB": 2048, "guest_KiB": 512, "husk_KiB": 20480, "sockets": 2}


def holdings():
    lines = lab.node("sh", "-c", HOLDINGS).splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def conditions(found):
    return {each["type"]: each for each in found["status"].get("conditions", [])}


def is_settled(found):
    current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
    return current and "Reconciling" not in conditions(found)


def is_ready(found):
    return is_settled(found) and conditions(found)["Ready"]["status"] == "True"


class Chaos:
    def __init__(self, namespace, seed):
        self.namespace, self.random = namespace, random.Random(seed)
        self.done = collections.Counter()
        self.saved = set()
        self.look()

    def look(self):
        found = self.namespace.get("sandboxes,branches")["items"]
        self.all = [each for each in found if "deletionTimestamp" not in each["metadata"]]
        for each in self.of("Branch"):
            name = each["metadata"]["name"]
            assert name not in self.saved or "failed" not in each["status"], each
            self.saved |= {name} if is_ready(each) else set()

    def of(self, kind):
        return [each for each in self.all if each["kind"] == kind]

    def pick(self, kind, test=is_ready):
        names = [each["metadata"]["name"] for each in self.of(kind) if test(each)]
        make = Sandbox if kind == "Sandbox" else Branch
        return make(self.namespace, self.random.choice(names)) if names else None

    def is_source(self, found):
        """Of something that is still on its way, and would wait minutes for it."""
        waiting = [each["spec"]["source"] for each in self.all if not is_settled(each)]
        return json.dumps(found["metadata"]["name"]) in json.dumps(waiting)

    def work(self):
        """Starts one thing, and returns what, or None if it can't yet."""
        action = self.random.choice(["create", "fork", "fork", "branch", "restore", "suspend"])
        kind, most = (
            ("Branch", MOST_BRANCHES) if action == "branch" else ("Sandbox", MOST_SANDBOXES)
        )
        if action != "suspend" and len(self.of(kind)) >= most:
            victim = self.pick(
                kind, lambda each: "Stalled" in conditions(each) and not self.is_source(each)
            )
            victim = victim or self.pick(kind, lambda each: not self.is_source(each))
            if victim and victim.name in self.saved:
                victim.wait_reason("Saved", past=["BranchLost"])
            return victim and (victim.delete(wait=False) or "delete")
        if action == "create":
            return self.namespace.start(lab.BUSYBOX, wait=False) and action
        source = self.pick("Branch" if action == "restore" else "Sandbox")
        if source and action == "suspend":
            source.patch(suspend=not source.get()["spec"].get("suspend"))
        elif source:
            getattr(source, "start" if action == "restore" else action)(wait=False)
        return source and action

    def kill(self, victims):
        time.sleep(self.random.random() / 2)
        victim = self.random.choice(victims)
        if victim != "VMM":
            lab.restart(victim)
        elif pids := sorted(lab.vmm_pids()):
            lab.node("kill", "-KILL", self.random.choice(pids), check=False)
        self.done[f"kill {victim}"] += 1

    def round(self, kill_among):
        def tried():
            self.look()
            # Otherwise the node would fall ever further behind, and most objects would never start.
            return sum(not is_settled(each) for each in self.all) < 3 and self.work()

        self.done[lab.wait_for(tried, "the work to go on", 300)] += 1
        if kill_among:
            self.kill(kill_among)

    def settle(self):
        def settled():
            self.look()
            assert [each for each in self.all if not is_settled(each)] == []
            return True

        lab.wait_for(settled, "every object to be Ready or to fail", 300)


@pytest.mark.parametrize(
    "rounds", [24, pytest.param(500, marks=[pytest.mark.soak, pytest.mark.timeout(7200)])]
)
def test_chaos(rounds):
    seed = int(os.environ.get("RAMET_CHAOS_SEED", "1"))
    lab.restart("husk")
    lab.wait_for(lambda: lab.metric("ramet_dormant_vmms") == 16, "the node to be at rest")
    before, logged = holdings(), len(lab.logs("husk"))

    chaos = Chaos(Namespace("chaos"), seed)
    try:
        chaos.namespace.start(lab.BUSYBOX)
        for number in range(1, rounds + 1):
            # A new husk hides the last one's leaks, so the final third has only one.
            victims = ["VMM", "operator", *(["husk"] if number < rounds * 2 / 3 else [])]
            chaos.round(victims if chaos.random.random() < 0.15 else None)
            if number == rounds // 2:
                for victim in victims:
                    chaos.kill([victim])
        chaos.settle()
        print(f"seed {seed}: {dict(chaos.done)}")

        for found in chaos.all:
            ready = conditions(found)["Ready"]
            assert ready["reason"] and ready["message"]
            assert ready["status"] == "True" or "Stalled" in conditions(found)
            name = found["metadata"]["name"]
            if name in chaos.saved:
                assert Branch(chaos.namespace, name).start().sh("echo whole") == "whole"
            elif ready["reason"] == "Running":
                assert Sandbox(chaos.namespace, name).sh("hostname") == name
        captures = re.findall(r"captured \S+ for (chaos_\S+)", lab.logs("husk")[logged:])
        assert captures and len(captures) == len(set(captures))
    finally:
        lab.run("kubectl", "delete", "namespace", "chaos", "--timeout=240s")

    def leaks_nothing():
        now = holdings()
        grown = {name: now[name] - before[name] for name in now}
        assert {name: by for name, by in grown.items() if by > SLACK.get(name, 0)} == {}
        return lab.metric("ramet_dormant_vmms") == 16 and now

    print(f"before: {before}\nafter:  {lab.wait_for(leaks_nothing, 'the node to be as it was')}")
