"""What holds a VMM in, and who may give a husk orders."""

import collections
import json
import re
from pathlib import Path

import pytest

import lab
from ramet_lab import layout, pki

HANDED = re.compile(
    r"/dev/(null|kvm|net/tun)|/run/ramet/vmms/\w+/log|/proc/\d+/pagemap|socket:\[\d+\]"
    r"|anon_inode:(kvm-vm|kvm-vcpu:0|\[(eventfd|eventpoll|timerfd|userfaultfd)\])"
    r"|/proc/meminfo|/sys/fs/cgroup/ramet/(cgroup|\w+/memory)\.stat"
    r"|(/memfd:ramet-\w+|/data/state/#\d+|/data/state/scratch/.*/disk.ext4) \(deleted\)"
    r"|/data/state/pulled/layers/\w+/disk"
)


def jails(pids):
    script = Path(__file__).with_name("read_jails.py").read_text()
    return json.loads(lab.node("python3", "-c", script, *pids))


def test_each_vmm_is_jailed_by_itself(ramet):
    others = lab.vmm_pids()
    source = ramet.start(lab.BUSYBOX)
    source.sh("echo shared >/file; sync")
    for child in source.fork(replicas=2).children():
        assert child.sh("cat /file") == "shared"
    found = jails(lab.vmm_pids() - others)
    assert len(found) == 3

    users = set()
    for jail in found:
        (user,) = {id for thread in jail["threads"] for id in thread["Uid"] + thread["Gid"]}
        users.add(int(user))
        for thread in jail["threads"]:
            assert (thread["Seccomp"], thread["NoNewPrivs"], thread["Groups"]) == (["2"], ["1"], [])
            assert {value[0] for name, value in thread.items() if "Cap" in name} == {"0" * 16}
        assert jail["threads"][0]["NStgid"][1:] == ["1"]
        assert (jail["root"], jail["interfaces"]) == ([], ["lo:"])
        assert [mount.split()[3][:2] for mount in jail["mounts"]] == ["ro"]
        assert [d["target"] for d in jail["descriptors"] if not HANDED.fullmatch(d["target"])] == []
        assert (jail["cgroup"]["cpu.max"], jail["cgroup"]["pids.max"]) == ("200000 100000", "256")
        assert 512 << 20 < int(jail["cgroup"]["memory.max"]) < 2 << 30
    assert len(users) == 3 and min(users) >= 1_900_000_000
    nodes_own = lab.node("sh", "-c", "readlink /proc/1/ns/*").split()
    assert len({name for jail in found for name in jail["namespaces"]} - set(nodes_own)) == 9

    holders, writable = collections.defaultdict(set), set()
    for index, jail in enumerate(found):
        for held in (d for d in jail["descriptors"] if re.search("deleted|ext4", d["target"])):
            holders[tuple(held["file"])].add(index)
            writable |= {tuple(held["file"])} if held["writable"] else set()
    shared = {file for file, indexes in holders.items() if len(indexes) > 1}
    assert len(shared) > 3 and writable and not shared & writable


def test_the_keeper_is_jailed_too(ramet):
    ramet.start(lab.BUSYBOX).fork(replicas=0)
    (jail,) = jails([lab.keeper_pid()])
    for thread in jail["threads"]:
        assert set(thread["Uid"] + thread["Gid"]) == {"1899999999"}
        assert (thread["Seccomp"], thread["CapBnd"]) == (["2"], ["0" * 16])
    assert (jail["root"], jail["interfaces"]) == ([], ["lo:"])
    held = [each["target"] for each in jail["descriptors"]]
    assert any("memfd" in target for target in held)
    assert [target for target in held if "kvm" in target or not HANDED.fullmatch(target)] == []


def call_husk(*credentials):
    """The gRPC status of dropping the templates of no namespace, or None if there was no reply."""
    resolve = f"--resolve=ramet-husk:7443:{layout.ALL_NODES[0].address}"
    result = lab.run(
        *(lab.HACK_LAB, "net", "curl", "-si", "--http2", "--noproxy", "*", *resolve.split("=")),
        *("--cacert", pki.HUSK / "ca.crt", *credentials, "--data-binary", "@-"),
        *("-H", "content-type: application/grpc", "-H", "te: trailers", "--max-time", "60"),
        "https://ramet-husk:7443/ramet.husk.Husk/DropTemplates",
        input="\0" * 5,
        check=False,
    )
    status = re.search(r"grpc-status: (\d+)", result.stdout)
    return status and int(status[1])


def test_a_husk_serves_only_the_operators_certificate(tmp_path):
    def presenting(directory):
        return "--cert", directory / "tls.crt", "--key", directory / "tls.key"

    lab.run(
        *("openssl", "req", "-x509", "-noenc", "-newkey", "ed25519", "-subj", "/CN=ramet-operator"),
        *("-addext", "subjectAltName=DNS:ramet-operator"),
        *("-keyout", tmp_path / "tls.key", "-out", tmp_path / "tls.crt"),
    )
    ok, permission_denied = 0, 7
    assert call_husk(*presenting(pki.OPERATOR)) == ok
    assert call_husk(*presenting(pki.HUSK)) == permission_denied
    assert call_husk(*presenting(tmp_path)) is None
    assert call_husk() is None


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_ten_retained_forks_of_a_source_that_rewrites_its_memory_kill_nobody(ramet):
    others = lab.vmm_pids()
    source = ramet.start_interpreter(resources={"memory": "256Mi"})
    (vmm,) = lab.vmm_pids() - others
    first_limit = int(jails([vmm])[0]["cgroup"]["memory.max"])
    source.evaluate("heap = bytearray(160 << 20); pages = len(heap) // 4096")
    forks = []
    for turn in range(10):
        source.evaluate(f"heap[::4096] = bytes([{turn}]) * pages")
        forks.append(source.fork())

    assert int(jails([vmm])[0]["cgroup"]["memory.current"]) > first_limit
    for turn, fork in enumerate([*forks, source]):
        assert fork.evaluate("list(set(heap[::4096]))") == [min(turn, 9)]
        assert "incidents" not in fork.status()
