"""Branches on a node that stays up: starts, lineage, secrets, pruning and archives."""

import contextlib
import json
import re
import stat

import pytest

import lab
from archives import Archive
from sandboxes import Branch, Namespace, each

MIB = 1 << 20


@pytest.fixture(scope="module")
def source(module_ramet):
    source = module_ramet.start(lab.BUSYBOX, network={"egress": [{"cidr": "198.51.100.1/32"}]})
    source.sh("echo before >/synced; sync; echo before >/unsynced")
    return source


@pytest.fixture(scope="module")
def first(source):
    branch = source.branch()
    source.sh("echo after >/synced; echo after >/later; sync")
    return branch


@pytest.fixture(scope="module")
def exported(first, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "first.tar"
    first.namespace.cli("branch", "export", first.name, path)
    return path


def of(ramet, branch):
    """The same Branch, with what starts from it deleted after the test."""
    return Branch(ramet, branch.name)


def contents(sandbox):
    return sandbox.sh("cat /synced /unsynced; ls /later 2>/dev/null || true").split()


def test_a_group_from_a_branch_has_its_instant_and_identities_of_its_own(ramet, first):
    hooks = [["sh", "-c", "echo $RAMET_INDEX >/hooked"]]
    children = of(ramet, first).start(replicas=2, hooks=hooks).children()
    assert each(contents, children) == [["before", "before"]] * 2
    facts = each(lambda child: child.sh("cat /hooked /etc/machine-id; hostname").split(), children)
    assert [(hooked, name) for hooked, _, name in facts] == [
        (str(index), child.name) for index, child in enumerate(children)
    ]
    assert facts[0][1] != facts[1][1]
    assert children[0].get()["metadata"]["labels"]["ramet.dev/branch"] == first.name
    status = first.status()
    assert status["resources"] == {"cpu": "1", "memory": "512Mi", "disk": "4Gi"}
    assert status["nodes"] == ["node-1"] and status["guestKernel"].startswith("6.12")
    assert lab.node("find", first.folder(), "-perm", "/077") == ""


def test_lineage_diff_and_deleting_a_parent(ramet, first):
    parent = of(ramet, first).start().branch()
    copy = parent.start()
    copy.sh("head -c 3m /dev/urandom >/noise; sync")
    name = ramet.new_name("branch", "child")
    assert ramet.cli("branch", "create", copy.fork().name, "--name", name).stdout == f"{name}\n"
    child = Branch(ramet, name)
    assert child.status()["parentBranch"] == parent.name
    assert 3 * MIB < child.status()["addedBytes"] < child.status()["sizeBytes"] / 2

    def diff(a, b):
        return json.loads(ramet.cli("branch", "diff", a.name, b.name, "-o", "json").stdout)

    down = diff(parent, child)
    assert down["lineage"] == "parent"
    assert 3 * MIB <= down["diskBytes"] < 4 * MIB and 3 * MIB <= down["memoryBytes"] < 32 * MIB
    assert diff(first, child)["lineage"] == "unrelated"
    assert diff(copy.branch(), child)["lineage"] == "sibling"
    assert diff(child, child)["memoryBytes"] == 0
    assert "Lineage: child" in ramet.cli("branch", "diff", parent.name, first.name).stdout
    assert name in ramet.cli("branch", "list").stdout

    folder = parent.folder()
    parent.delete()
    assert lab.node("ls", folder, check=False) == ""
    assert child.start().sh("md5sum /noise") == copy.sh("md5sum /noise")


@contextlib.contextmanager
def undeletable(branch):
    rule = {"apiGroups": ["ramet.dev"], "apiVersions": ["*"], "resources": ["branches"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["DELETE"]}]},
        "validations": [{"expression": f"oldObject.metadata.name != '{branch.name}'"}],
    }
    binding = {"policyName": branch.name, "validationActions": ["Deny"]}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": branch.name}}
    items = [
        common | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})

    def refused():
        dry_run = branch.namespace.kubectl("delete", repr(branch), "--dry-run=server", check=False)
        return dry_run.returncode != 0

    lab.run("kubectl", "apply", "-f", "-", input=manifest)
    try:
        lab.wait_for(refused, "the policy to apply")
        yield
    finally:
        lab.run("kubectl", "delete", "-f", "-", input=manifest)
        lab.wait_for(lambda: not refused(), "the policy to end")


def test_a_long_save_shows_how_far_it_is(ramet):
    source = ramet.start(lab.BUSYBOX)
    source.sh("head -c 1m /dev/urandom >/run/a; for _ in $(seq 48); do cat /run/a; done >/run/b")
    name = ramet.new_name("branch", "long")
    shown = ramet.cli("branch", "create", source.name, "--name", name).stderr
    steps = re.findall(rf"^{name}: Saving: .*: (\d+) of (\d+) MiB", shown, re.MULTILINE)
    assert steps and all(int(done) <= int(total) >= 48 for done, total in steps), shown


def test_prune_is_a_dry_run_until_yes_and_goes_on_after_a_failure(ramet, first):
    source = of(ramet, first).start()
    labels = [{"ramet.dev/keep": keep} for keep in ("", "", "true", "")]
    old, stuck, kept, _ = (source.branch(labels=given) for given in labels)

    def prune(*flags):
        limits = ["--source", source.name, "--keep-last=1", *flags]
        result = ramet.cli("branch", "prune", *limits, "-o", "json", check=False)
        entries = json.loads(result.stdout)["branches"]
        assert [entry["name"] for entry in entries] in ([], [kept.name, stuck.name, old.name])
        return result.returncode, [entry["action"] for entry in entries]

    assert prune() == (0, ["protected", "would delete", "would delete"])
    assert prune("--older-than=1h", "--yes") == (0, [])
    with undeletable(stuck):
        assert prune("--yes") == (1, ["protected", "failed", "deleted"])
    assert "Pruned" in [event["reason"] for event in old.events()]
    ramet.kubectl("wait", "--for=delete", repr(old))


def test_an_archive_carries_a_branch_to_another_namespace(ramet, source, first, exported):
    assert stat.S_IMODE(exported.stat().st_mode) == 0o600
    assert "exists" in ramet.cli("branch", "export", first.name, exported, check=False).stderr
    taken = ramet.cli("branch", "import", exported, "--name", first.name, check=False)
    assert taken.returncode == 1 and "exists already" in taken.stderr

    other = Namespace("e2e-other")
    try:
        name = other.new_name("branch", "imported")
        other.cli("branch", "import", exported, "--name", name)
        imported = Branch(other, name)
        status = imported.status()
        assert status["digest"] == first.status()["digest"] and "parentBranch" not in status
        # Nothing came from the copy that the node has in another namespace.
        assert status["addedBytes"] == status["sizeBytes"]
        copy = imported.start()
        assert contents(copy) == contents(copy.fork()) == ["before", "before"]
        # An archive's egress rules count for nothing.
        argv = ["socat", "TCP-LISTEN:7103,bind=198.51.100.1,fork,reuseaddr", "EXEC:echo open"]
        with lab.server(*argv):
            reach = "nc -w3 198.51.100.1 7103 || true"
            lab.wait_for(lambda: source.sh(reach) == "open", "the server")
            assert copy.sh(reach) == ""
    finally:
        other.clean_up()


def import_changed(ramet, exported, change):
    archive = Archive(exported)
    change(archive)
    path = archive.write(exported.with_name("changed.tar"))
    name = ramet.new_name("branch", "changed")
    return Branch(ramet, name), ramet.cli("branch", "import", path, "--name", name, check=False)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda archive: archive.members.update({"../../etc/passwd": b""}), "../../etc/passwd"),
        (Archive.cut_a_layer, "bytes"),
        (Archive.flip_a_bit, "match its digest"),
        (Archive.raise_the_format_version, "format version 99"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(ramet, exported, change, named):
    branch, result = import_changed(ramet, exported, change)
    assert result.returncode == 1 and named in result.stderr
    ramet.kubectl("wait", "--for=delete", repr(branch))


def test_a_missing_cpu_feature_is_named(ramet, exported):
    branch, result = import_changed(ramet, exported, Archive.ask_for_avx512pf)
    assert result.returncode == 0, result.stderr
    message = branch.start(wait=False).wait_reason("SnapshotIncompatible")["message"]
    assert "lacks avx512pf" in message and "--cpu-baseline" in message


@pytest.mark.soak
@pytest.mark.last
def test_the_flags_for_a_baseline_and_for_overriding_the_gate(ramet, tmp_path):
    try:
        lab.restart("husk", RAMET_HUSK_FLAGS="--cpu-baseline x86-64-v2 --unsafe-skip-load-gate")
        source = ramet.start(lab.BUSYBOX)
        ramet.cli("branch", "export", source.branch().name, tmp_path / "plain.tar")
        branch, _ = import_changed(ramet, tmp_path / "plain.tar", Archive.ask_for_avx512pf)
        copy = branch.start()
        message = copy.condition()["message"]
        assert "WARNING" in message and "avx512pf" in message
        flags = copy.sh("grep -m1 ^flags /proc/cpuinfo").split()
        assert "sse4_2" in flags and "avx" not in flags
    finally:
        lab.restart("husk")


@pytest.mark.last
def test_a_full_disk_harms_neither_the_source_nor_a_branch(ramet, source, first):
    with lab.full_disk(free_percent=15):
        failed = ramet.branch(wait=False, source={"fromSandbox": {"name": source.name}})
        assert "MiB free" in failed.wait_reason("DiskFull")["message"]
        assert lab.node("find", f"{failed.folder()}/blobs", "-type", "f") == ""
        assert "DiskFull" in ramet.cli("suspend", source.name, check=False).stderr
        source.patch(suspend=None)
        assert source.wait_ready().sh("echo on >/written; sync; cat /written") == "on"
    assert contents(of(ramet, first).start()) == ["before", "before"]


def test_the_secret_gate_covers_branches_and_archives(ramet, tmp_path):
    secret = ramet.secret(key="a-value-that-must-stay-hidden")
    env = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": secret, "key": "key"}}}]
    holder = ramet.start(lab.BUSYBOX, env=env)
    captures = lab.metric("ramet_captures_total")
    holder.branch(wait=False).wait_reason("SecretInheritanceDenied")
    assert lab.metric("ramet_captures_total") == captures

    branch = holder.branch(secretInheritance="inherit")
    assert branch.condition("SecretsInherited")["reason"] == "ExplicitOptIn"
    branch.start(wait=False).wait_reason("SecretInheritanceDenied")
    ramet.cli("branch", "export", branch.name, tmp_path / "holder.tar")
    assert not any(map(Archive.expands, Archive(tmp_path / "holder.tar").layers()))
    branch.delete()

    name = ramet.new_name("branch", "imported")
    ramet.cli("branch", "import", tmp_path / "holder.tar", "--name", name)
    imported = Branch(ramet, name)
    imported.start(wait=False).wait_reason("SecretInheritanceDenied")
    copy = imported.start(secretInheritance="inherit")
    assert copy.sh("echo $KEY") == "a-value-that-must-stay-hidden"
    assert copy.status()["holdsSecrets"]
    imported.patch(publish=f"{lab.BUSYBOX}-never")
    imported.wait_reason("SecretInheritanceDenied")

    refused = ramet.cli("rollback", ramet.start(lab.BUSYBOX).name, name, check=False)
    assert refused.returncode == 1 and "SecretInheritanceDenied" in refused.stderr

    holder.patch(suspend=True)
    holder.wait_reason("Suspended")
    blobs = f"/data/state/saved/{ramet.name}/{holder.get()['metadata']['uid']}/blobs"
    magic = lab.node("find", blobs, "-type", "f", "-exec", "od", "-An", "-tx4", "-N4", "{}", ";")
    assert len(magic.split()) > 4 and "fd2fb528" not in magic
    ramet.cli("resume", holder.name)
    assert holder.sh("echo $KEY") == "a-value-that-must-stay-hidden"
