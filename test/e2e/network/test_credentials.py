"""Headers that the node sets, and that the guest never has."""

import secrets
import tarfile
import time

import pytest

import lab
import sdks
from ramet_lab import layout
from sandboxes import GUEST_PROGRAMS

KEY = secrets.token_hex(16)
BEARER = f"Bearer {KEY}"


def rules(secret):
    header = {
        "name": "Authorization",
        "prefix": "Bearer ",
        "secretKeyRef": {"name": secret, "key": "key"},
    }
    keyed = [{"host": host, "headers": [header]} for host in ("api.test", "forged.test")]
    return {"egress": [*keyed, {"host": "other.test"}]}


@pytest.fixture(scope="module")
def source(module_ramet, web):
    source = module_ramet.start_interpreter(network=rules(module_ramet.secret(key=f"{KEY}\n")))
    source.evaluate((GUEST_PROGRAMS / "https.py").read_text())
    return source


def test_the_server_gets_the_key_and_only_for_its_own_host(source, web):
    first, second = source.evaluate("""
connection = dial()
get("/?first", connection, Authorization="mine"), get("/?second", connection, Host="other.test")
""")
    assert first == [200, "served"] and web.keys("/?first") == [BEARER]
    assert second[0] == 403 and "only for api.test" in second[1] and web.keys("/?second") == []

    status, text = source.evaluate("get('/?forged', dial('forged.test'))")
    assert status == 502 and "hostname mismatch" in text and web.keys("/?forged") == []
    source.evaluate("get('/?plain', http.client.HTTPConnection('api.test', 7131))")
    assert web.keys("/?plain") == [None]
    # A host with no such rule shows its own certificate, which the guest has no reason to trust.
    with pytest.raises(AssertionError, match="CERTIFICATE_VERIFY_FAILED"):
        source.evaluate("get('/', dial('other.test'))")


def test_bodies_events_and_websockets_stream(source, web):
    outcomes = source.evaluate("upload(4 << 20), events(), echo_over_websocket()")
    assert outcomes == [True, "data: first\ndata: second\n", "hi"]
    assert web.keys("/upload") == web.keys("/events") == web.keys("/socket") == [BEARER]


def test_a_fork_passes_the_gate_and_gets_the_key_only_if_it_asks(ramet, source, web):
    def fork(**spec):
        name = ramet.new_name("sandbox", "fork")
        return ramet.sandbox(name, source={"fromSandbox": {"name": source.name}}, **spec)

    plain = fork()
    grandchild = plain.fork(secretInheritance="inherit")
    for child in plain, grandchild:
        child.evaluate(
            "get('/?without', http.client.HTTPSConnection('api.test', 7130, "
            "context=ssl._create_unverified_context()))"
        )
    assert web.keys("/?without") == [None, None]
    assert "secretInheritance" in ramet.cli("network", plain.name).stdout

    heir = fork(secretInheritance="inherit")
    heir.evaluate("get('/?heir')")
    ramet.cli("suspend", heir.name)
    ramet.cli("resume", heir.name)
    heir.evaluate("get('/?heir')")
    assert web.keys("/?heir") == [BEARER, BEARER]

    secret = ramet.secret(key="one")
    plain.patch(network=rules(secret))
    plain.wait_ready().evaluate("connection = dial()\nget('/?rotated', connection)")
    ramet.kubectl("patch", "secret", secret, '-p={"stringData": {"key": "two"}}')

    def latest():
        plain.evaluate("get('/?rotated', connection)")
        return web.keys("/?rotated")[-1]

    lab.wait_for(lambda: latest() == "Bearer two", "the new value")
    assert web.keys("/?rotated")[0] == "Bearer one"
    ramet.kubectl("delete", "secret", secret)
    lab.wait_for(lambda: plain.condition("NetworkDegraded"), "the condition")
    status, text = plain.evaluate("get('/', connection)")
    assert status == 502 and f"no Secret {secret}" in text


def test_the_key_is_in_no_memory_disk_export_or_log(module_ramet, source, web, tmp_path):
    in_memory, on_disk = secrets.token_hex(16), secrets.token_hex(16)
    source.evaluate(f"marker = {in_memory!r}\nget('/?before-export')")
    source.sh("echo $1 >/marker; sync", on_disk)
    assert web.keys("/?before-export") == [BEARER]
    branch, archive = source.branch(), tmp_path / "branch.tar"
    module_ramet.cli("branch", "export", branch.name, archive)
    found = set()
    with tarfile.open(archive) as blobs:
        for blob in filter(tarfile.TarInfo.isfile, blobs):
            plain = lab.run("zstd", "-dcf", input=blobs.extractfile(blob).read()).stdout
            found |= {text for text in (KEY, in_memory, on_disk) if text.encode() in plain}
    assert found == {in_memory, on_disk}
    assert KEY not in lab.logs() + module_ramet.cli("network", source.name).stdout
    assert KEY not in module_ramet.kubectl("get", "ramet,events", "-oyaml").stdout
    journal = "/run/ramet/vms", "/run/ramet/vmms", "/data/state/network"
    assert lab.node("grep", "-rlsF", "-Dskip", KEY, *journal, check=False) == ""

    branch.start(secretInheritance="inherit").evaluate("get('/?from-branch')")
    assert web.keys("/?from-branch") == [BEARER]


def test_e2bs_sdk_opens_narrows_and_sets_headers(ramet, source, web):
    template = ramet.branch(source={"fromSandbox": {"name": source.name}})
    script = sdks.SCRIPTS / "e2b_network.py", template.name, web.address
    gateway = f"http://{layout.HOST_ADDRESS}:8080"
    try:
        assert (
            sdks.run(*sdks.command(gateway, sdks.make_key(ramet), "python", "-B", *script))
            == "passed\n"
        )
        assert "sdk-key" not in ramet.kubectl("get", "sandboxes", "-oyaml").stdout
    finally:
        ramet.kubectl("delete", "sandboxes", "-l", "ramet.dev/e2b")
    assert web.keys("/?sdk") == ["sdk-key"] * 3


def test_the_proxy_has_no_privilege_and_comes_back_with_its_keys(source, web):
    pid = lab.node("pgrep", "-x", "ramet-proxy").strip()
    status = dict(
        line.split(":", 1) for line in lab.node("cat", f"/proc/{pid}/status").splitlines()
    )
    assert set(status["Uid"].split()) == {"1899999998"}
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Prm", "Eff", "Bnd")} == {0}
    assert (int(status["Seccomp"]), int(status["NoNewPrivs"])) == (2, 1)
    assert lab.node("ls", f"/proc/{pid}/root") == ""
    lab.node("kill", "-KILL", pid)
    source.evaluate("get('/?again')")
    assert web.keys("/?again") == [BEARER]


@pytest.mark.last
@pytest.mark.soak
def test_a_program_in_a_branch_still_trusts_the_proxy_a_year_later(ramet, source, web):
    branch = ramet.branch(source={"fromSandbox": {"name": source.name}})
    next_year = time.time() + 366 * 24 * 3600
    try:
        lab.node("date", "--set", f"@{next_year}")
        lab.restart("husk")
        later = branch.start(secretInheritance="inherit")
        assert later.evaluate("import time\ntime.time()") > next_year
        assert later.evaluate("get('/?next-year')") == [200, "served"]
        later.delete()
    finally:
        lab.node("date", "--set", f"@{time.time()}")
        lab.restart("husk")
    assert web.keys("/?next-year") == [BEARER]


@pytest.mark.last
@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_the_key_and_the_trust_outlast_the_husk_and_a_move(source, web):
    lab.restart("husk")
    lab.wait_for(lambda: source.evaluate("get('/?new-husk')"), "the new husk")
    with lab.second_node(), lab.cordon("node-1"):
        lab.run("kubectl", "drain", "node-1", "--ignore-daemonsets", "--timeout=600s", timeout=660)
        assert source.wait_ready().status()["nodeName"] == "node-2"
        source.evaluate("get('/?moved')")
        source.delete()
    assert web.keys("/?new-husk") == web.keys("/?moved") == [BEARER]


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_curl_git_pip_node_and_go_trust_the_proxy(ramet, web, machine_image):
    sandbox = ramet.start(
        machine_image, resources={"memory": "1Gi"}, network=rules(ramet.secret(key=KEY))
    )
    url = "https://api.test:7130"
    for path, script in {
        "/?curl": f"curl -fsS {url}/?curl",
        "/git": f"! git ls-remote {url}/git",
        "/pip": f"! pip download --index-url {url}/pip absent",
        "/?node": f"node -e \"require('https').get('{url}/?node', r => r.resume())\"",
        "/v2": "! podman search api.test:7130/absent",
    }.items():
        output = sandbox.sh(f"{{ {script}; }} 2>&1", timeout=1500)
        assert set(web.keys(path)) == {BEARER}, output
