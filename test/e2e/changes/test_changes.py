"""kubectl ramet diff and merge, on real guests. test/unit/changes has the rules."""

import json
import subprocess

import pytest

import lab
import sdks
from ramet_lab import layout

SET_UP = """
mkdir -p /work/dir; cd /work
seq 9 >shared; echo bye >doomed; echo aaaa >sly; echo same >same; echo inside >dir/file
"""
# All that the tests below could disturb.
STATE = (
    "cd /work; ls -a / /etc; find . | sort | xargs stat -c '%N %a %u %s'; cat shared /etc/passwd"
)


def names(ramet, *args):
    return ramet.cli("diff", "--name-status", *args).stdout.splitlines()


def merge(ramet, target, *args):
    return ramet.cli("merge", "--into", target.name, *args, check=False)


def uid_of(sandbox):
    return sandbox.get()["metadata"]["uid"]


def undo_branches(target):
    found = target.namespace.items("branch", "labelSelector=ramet.dev/before-merge-into")
    own = [each for each in found if each["spec"]["source"]["fromSandbox"]["name"] == target.name]
    return [each["metadata"]["name"] for each in own]


@pytest.fixture
def parent(ramet):
    sandbox = ramet.start(lab.BUSYBOX)
    # Nothing syncs, so at the fork these are only in the guest's memory.
    sandbox.sh(SET_UP)
    yield sandbox
    for name in undo_branches(sandbox):
        ramet.kubectl("delete", "branch", name)


def test_two_forks_are_compared_and_merged_and_that_is_undone(ramet, parent, tmp_path):
    first, second = parent.fork(replicas=2).children()
    first.sh("sed -i s/1/one/ /work/shared")
    second.sh(
        """cd /work; sed -i s/9/nine/ shared; rm doomed; echo new >'naïve café'; echo same >same
        touch -r sly /run/then; printf b | dd of=sly conv=notrunc; touch -r /run/then sly"""
    )
    parent.sh("sed -i s/5/five/ /work/shared")
    before = parent.sh(STATE)

    changes = ["D\t/work/doomed", "A\t/work/naïve café", "M\t/work/shared", "M\t/work/sly"]
    assert names(ramet, second.name) == changes
    patch = ramet.cli("diff", first.name, "--exit-code", "--", "/work", check=False)
    assert patch.returncode == 1
    (tmp_path / "shared").write_text("".join(f"{n}\n" for n in range(1, 10)))
    lab.run("git", "-C", tmp_path, "apply", "-p2", input=patch.stdout)
    assert (tmp_path / "shared").read_text().startswith("one\n2\n")

    merged = merge(ramet, parent, first.name, second.name)
    assert (merged.returncode, merged.stdout.splitlines()) == (0, changes), merged.stderr
    assert "Memory was not merged" in merged.stderr
    look = "cd /work; cat shared sly na*; find * -prune; ls -a / | grep merge || :"
    assert parent.sh(look).split("\n") == [
        *["one", "2", "3", "4", "five", "6", "7", "8", "nine", "baaa", "new"],
        *["dir", "naïve café", "same", "shared", "sly"],
    ]
    (undo,) = undo_branches(parent)
    ramet.cli("rollback", parent.name, undo)
    assert parent.sh(STATE) == before


def test_a_merge_that_is_refused_leaves_the_target_as_it_was(ramet, parent):
    fork = parent.fork()
    fork.sh("cd /work; sed -i s/1/theirs/ shared; echo more >>sly; rm -r dir; ln -s /etc dir")
    parent.sh("cd /work; sed -i s/1/ours/ shared; echo x >dir/passwd; sleep 999 3>>sly &")
    before = parent.sh(STATE)

    refused = merge(ramet, parent, fork.name)
    assert refused.returncode == 1
    assert [line.split("\t")[:2] for line in refused.stdout.splitlines()] == [
        ["CONFLICT", "/work/dir"],
        ["CONFLICT", "/work/shared"],
    ]
    refused = merge(ramet, parent, fork.name, "--theirs")
    assert refused.returncode == 2
    assert "/work/sly: sleep (pid" in refused.stderr
    assert (parent.sh(STATE), undo_branches(parent)) == (before, [])


def test_a_forks_instant_outlives_its_source_and_a_suspension(ramet, parent):
    fork = parent.fork()
    fork.sh("chmod 600 /work/same; chown 7 /work/dir")
    parent.sh("rm -r /work")
    parent.delete()
    ramet.cli("suspend", fork.name)
    changes = json.loads(ramet.cli("diff", fork.name, "-o", "json").stdout)["changes"]
    assert [(each["path"], each["after"]["mode"], each["after"]["uid"]) for each in changes] == [
        ("/work/dir", "0755", 7),
        ("/work/same", "0600", 0),
    ]


def post(path, body, *headers):
    """The status and the body of the gateway's answer."""
    flags = ["-s", "--noproxy", "*", "-w", "\n%{http_code}", *(f"-H{each}" for each in headers)]
    url = f"http://{layout.HOST_ADDRESS}:8080{path}"
    reply = lab.net("curl", *flags, "--data-binary", "@-", url, input=body)
    text, _, status = reply.rpartition(b"\n")
    return int(status), text


def test_each_side_needs_its_own_token(parent):
    fork = parent.fork()
    own = [f"E2b-Sandbox-Id: {uid_of(parent)}", f"X-Access-Token: {parent.token()}"]

    def call(method, body):
        message = json.dumps(body).encode()
        envelope = b"\0" + len(message).to_bytes(4, "big") + message
        return post(f"/ramet.Changes/{method}", envelope, *own)

    stolen = {"sandbox": uid_of(fork), "token": parent.token()}
    assert call("Diff", {"before": stolen})[0] == 401
    assert call("Merge", {"sources": [stolen], "dryRun": True})[0] == 401
    status, text = call("Merge", {"sources": [stolen | {"token": fork.token()}]})
    assert status == 400 and b"undoBranch" in text


@pytest.mark.soak
def test_an_api_key_compares_and_merges(ramet, parent):
    key, fork = sdks.make_key(ramet), parent.fork()
    fork.sh("sed -i s/1/theirs/ /work/shared")
    parent.sh("sed -i s/1/ours/ /work/shared")

    def call(sandbox, verb, **body):
        path = f"/sandboxes/{uid_of(sandbox)}/{verb}"
        status, text = post(path, json.dumps(body).encode(), f"X-API-Key: {key}")
        return status, json.loads(text)

    assert "\n-1\n+theirs\n" in call(fork, "diff", detail="patch")[1]["patch"]
    assert "\n-ours\n" in call(fork, "diff", detail="patch", before=uid_of(parent))[1]["patch"]
    sources = [uid_of(fork)]
    assert call(parent, "merge", sources=sources, dryRun="yes")[0] == 400
    status, answer = call(parent, "merge", sources=sources)
    assert (status, answer["conflicts"][0]["kind"]) == (409, "lines")
    status, answer = call(parent, "merge", sources=sources, resolution="markers")
    assert (status, answer["merged"]) == (200, True)
    assert parent.sh("head -5 /work/shared").split("\n") == [
        *[f"<<<<<<< {parent.name}", "ours", "======="],
        *["theirs", f">>>>>>> {fork.name}"],
    ]
    ramet.kubectl("delete", "branch", answer["undoSnapshot"]["snapshotID"])


@pytest.mark.soak
def test_the_instant_outlives_a_resumption_a_husk_a_reboot_and_a_rollback(ramet, parent):
    fork = parent.fork()
    fork.sh("echo new >/work/new")
    saved = fork.branch()
    for disturb in [
        lambda: lab.restart("husk"),
        lambda: [ramet.cli(verb, fork.name) for verb in ("suspend", "resume")],
        lambda: lab.restart("husk"),
        lambda: ramet.cli("restart", fork.name),
        lambda: ramet.cli("rollback", fork.name, saved.name),
    ]:
        disturb()
        lab.wait_for(lambda: fork.sh("echo up"), "the fork to answer")
        assert names(ramet, fork.name, "--", "/work") == ["A\t/work/new"]
    assert names(ramet, parent.name, f"branch/{saved.name}") == ["A\t/work/new"]
    listing = ramet.cli("branch", "diff", saved.name, parent.branch().name).stdout
    assert listing.endswith("Files that differ:\nD\t/work/new\n")


@pytest.mark.soak
def test_volumes_are_merged_and_a_full_one_leaves_the_target_as_it_was(ramet):
    volumes = [
        {"name": "data", "mountPath": "/data", "size": "64Mi"},
        {"name": "scratch", "mountPath": "/scratch", "size": "64Mi", "forkPolicy": "Fresh"},
    ]
    parent = ramet.start(lab.BUSYBOX, volumes=volumes)
    parent.sh(f"{SET_UP} echo mine >/scratch/own")
    fork = parent.fork()
    fork.sh(
        """echo more >>/work/shared; head -c 4000000 /dev/urandom >/data/big
        dd if=/data/big of=/data/sparse bs=1M seek=100000 count=1; ln /data/big /data/twin"""
    )
    parent.sh("fallocate -l 1G /data/ballast || :; cat /dev/zero >/data/rest || :")
    before = parent.sh(f"{STATE}; ls -a /data")
    refused = merge(ramet, parent, fork.name)
    assert refused.returncode == 2 and "No space left" in refused.stderr, refused.stderr
    assert (parent.sh(f"{STATE}; ls -a /data"), undo_branches(parent)) == (before, [])

    parent.sh("rm /data/ballast /data/rest")
    assert merge(ramet, parent, fork.name).returncode == 0
    look = "cd /data; md5sum big; stat -c '%n %s %h' *; dd if=sparse bs=1M skip=100000 | md5sum"
    assert parent.sh(look) == fork.sh(look)
    assert parent.sh("cat /scratch/own") == "mine"
    assert names(ramet, parent.name, fork.name) == []
    ramet.kubectl("delete", "branch", *undo_branches(parent))


@pytest.mark.parametrize(
    "victim",
    [
        "client",
        *(pytest.param(each, marks=pytest.mark.soak) for each in ("helper", "operator", "husk")),
    ],
)
def test_a_merge_that_is_killed_leaves_the_target_as_it_was(ramet, parent, victim):
    fork = parent.fork()
    fork.sh("cd /work; echo more >>shared; rm doomed; dd if=/dev/zero of=zz bs=1M count=12")
    before = parent.sh(STATE)
    # Holds the helper still once it has a part of the last file, for as long as the kill takes.
    watcher = parent.stream(
        "sh",
        "-c",
        """mkfifo /run/idle; until [ -s /.ramet-merge/2.new ]; do read -t 0.02 <>/run/idle; done
        for fd in /proc/[0-9]*/fd/*; do [ $fd -ef /.ramet-merge/2.new ] && break; done
        pid=${fd#/proc/}; kill -STOP ${pid%%/*}; echo ${pid%%/*}""",
    )
    argv = ["kubectl-ramet", "-n", ramet.name, "merge", fork.name, "--into", parent.name]
    with watcher, subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as merging:
        helper = str(int(watcher.stdout.readline()))
        if victim == "client":
            merging.kill()
        elif victim != "helper":
            lab.restart(victim)
        signal = "KILL" if victim == "helper" else "CONT"
        lab.wait_for(lambda: parent.sh('kill -s "$1" "$2"; echo sent', signal, helper), "the guest")
        assert merging.wait(120) != 0
    lab.wait_for(lambda: parent.sh(f"[ -e /proc/{helper} ] || echo gone"), "the helper to end")
    # A helper that is killed leaves its folder to the next merge.
    assert parent.sh(STATE).replace(".ramet-merge\n", "") == before
    assert merge(ramet, parent, fork.name, "--", "/work/shared").returncode == 0
    assert parent.sh("tail -1 /work/shared; ls -a / | grep merge || :") == "more"


@pytest.mark.soak
def test_a_corrupt_fork_harms_neither_the_target_nor_the_node(ramet):
    # On a volume, which is small enough to search.
    parent = ramet.start(lab.BUSYBOX, volumes=[{"name": "w", "mountPath": "/work", "size": "64Mi"}])
    parent.sh(SET_UP)
    fork = parent.fork()
    # A name with a slash, which would lead to /etc, put there behind the kernel's back.
    fork.sh(
        """echo evil >/work/dir/sixteen-byte-one; sync
        disk=$(awk '$2 == "/work" {print $1}' /proc/mounts)
        at=$(strings -t d -n 16 $disk | awk '/sixteen-byte-one/ {print $1; exit}')
        printf ../../etc/passwd | dd of=$disk bs=1 seek=$at conv=notrunc,fsync"""
    )
    before = parent.sh(STATE)
    for result in ramet.cli("diff", fork.name, check=False), merge(ramet, parent, fork.name):
        assert result.returncode == 2
        assert f"the file system of {fork.name} at /work is corrupt" in result.stderr
    assert parent.sh(STATE) == before
    assert names(ramet, parent.fork().name) == []


@pytest.mark.soak
def test_secrets_flow_only_with_the_opt_in_and_mark_the_target(ramet, parent):
    key = {"name": ramet.secret(key="hunter2"), "key": "key"}
    fork = parent.fork(secretFiles=[{"path": "/work/key", "secretKeyRef": key}])
    fork.sh("cp /work/key /work/copy")
    assert names(ramet, fork.name) == ["A\t/work/copy"]
    assert "--inherit-secrets" in merge(ramet, parent, fork.name).stderr
    assert merge(ramet, parent, fork.name, "--inherit-secrets").returncode == 0
    lab.wait_for(lambda: parent.status().get("holdsSecrets"), "the target to hold secrets")
    parent.fork(wait=False).wait_reason("SecretInheritanceDenied")


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_fork_on_another_node_is_merged_and_keeps_its_instant_when_it_moves(ramet, parent):
    near = parent.fork()
    near.sh("rm /work/doomed")
    with lab.second_node():
        with lab.cordon("node-1"):
            far = parent.fork()
        assert far.status()["nodeName"] == "node-2"
        far.sh("sed -i s/1/one/ /work/shared")
        assert names(ramet, near.name, far.name) == ["A\t/work/doomed", "M\t/work/shared"]
        assert merge(ramet, parent, far.name).returncode == 0
        assert parent.sh("head -1 /work/shared") == "one"
        lab.wait_for(
            lambda: "loan-" not in lab.node("-n", "node-2", "ls", "-R", "/data/state/saved"),
            "the loans to go",
        )

        lab.run("kubectl", "drain", "node-2", "--ignore-daemonsets", "--timeout=900s", timeout=1000)
        assert far.wait_ready().status()["nodeName"] == "node-1"
        assert names(ramet, far.name) == ["M\t/work/shared"]
