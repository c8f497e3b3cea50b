"""One install's life, from the packaged chart and the built images. The tests run in order."""

import contextlib
import os

import pytest
from chart_lab import SYSTEM, pods

import lab
import sdks
from outside import PORT, outside_world
from ramet_lab import chart, cluster, layout
from sandboxes import COUNTER, Namespace, Sandbox, count_of, counts_on

pytestmark = pytest.mark.timeout(1500)

EXAMPLES = layout.CHECKOUT / "examples"
DOMAIN = "sandboxes.example"
LEFT_ON_THE_NODE = """
pgrep -l ramet
ls -d /sys/class/net/ramet* /sys/fs/cgroup/ramet 2>/dev/null
nft list tables | grep ramet
find /data/state /run/ramet -mindepth 1
"""


@pytest.fixture(scope="module", autouse=True)
def installed():
    with lab.running("--helm", timeout=1200):
        yield


@pytest.fixture(scope="module")
def team():
    return Namespace("team")


@pytest.fixture(scope="module")
def counter(team):
    command = ["sh", "-c", 'echo served >/tmp/index.html; httpd -h /tmp; exec "$@"', "sh", *COUNTER]
    return team.start(lab.BUSYBOX, command=command, ports=[{"port": 80}])


@contextlib.contextmanager
def acting_as(role, namespace, directory):
    """Somebody with one of Kubernetes' own roles in one namespace, and no other right."""
    namespace.kubectl("create", "serviceaccount", role)
    subject = f"--serviceaccount={namespace.name}:{role}"
    namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", subject)
    token = namespace.kubectl("create", "token", role).stdout.strip()
    cluster.write_kubeconfig(directory / role, {"token": token}, cluster.public_address())
    os.environ["KUBECONFIG"] = str(directory / role)
    try:
        yield
    finally:
        lab.enter()


def may(*what):
    return lab.run("kubectl", "auth", "can-i", *what, check=False).returncode == 0


def test_the_doctor_finds_nothing_wrong():
    lines = lab.run("kubectl", "ramet", "doctor").stdout.splitlines()
    assert [line.split()[1] for line in lines[1:]] == ["ok"] * 4 and "node/node-1" in lines[-1]
    assert len(pods("operator")) == 2
    assert set(lab.node("ps", "-o", "uid=", "-C", "ramet-operator").split()) == {"65532"}


def test_helm_test_tries_a_guest_and_leaves_nothing():
    assert "all 8 steps passed" in cluster.helm("test", "ramet", "--logs", "--timeout=9m")
    kinds = "namespaces,clusterroles,clusterrolebindings,serviceaccounts,pods"
    lab.wait_for(
        lambda: "self-test" not in lab.run("kubectl", "get", kinds, *SYSTEM).stdout, "its objects"
    )


def test_a_user_with_no_bindings_may_do_nothing_more_than_before():
    listed = lab.run("kubectl", "auth", "can-i", "--list", *SYSTEM, "--as=stranger").stdout
    assert "selfsubjectaccessreviews" in listed and "ramet" not in listed


def test_the_examples_pass_for_somebody_who_may_edit_one_namespace(team, tmp_path):
    with acting_as("edit", team, tmp_path):
        team.kubectl("apply", "-f", EXAMPLES)
        source, group = Sandbox(team, "counter").wait_ready(), Sandbox(team, "try").wait_ready()
        group.scale(4)
        states = [each.sh("cat /run/state") for each in (source, *group.wait_ready().children())]
        assert len(set(states)) == 5 and all("counter" in state for state in states)
        Sandbox(team, "allowed").wait_ready()
        Sandbox(team, "refused").wait_reason("SecretInheritanceDenied")

        assert may("patch", "templatebuilds", "-n", team.name)
        assert not may("create", "sandboxes", "-n", "default")
        assert not may("update", "sandboxes", "--subresource=status", "-n", team.name)
        assert not may("get", "secrets", *SYSTEM)
        assert not may("get", "services/other", "--subresource=proxy", *SYSTEM)
        assert "unknown" in team.cli("doctor").stdout
        team.kubectl("delete", "--cascade=foreground", "-f", EXAMPLES)
    with acting_as("view", team, tmp_path):
        assert may("list", "sandboxpools", "-n", team.name)
        assert not may("create", "sandboxes", "-n", team.name)


def test_a_service_leads_to_a_guest(team, counter):
    address = team.get("service", counter.name)["spec"]["clusterIP"]
    fetch = ["busybox", "wget", "-qO-", "-Yoff", f"http://{address}/"]
    script = 'until "$@" | grep served; do sleep 1; done'
    team.kubectl(
        "run",
        "client",
        f"--image={lab.BUSYBOX}",
        "--restart=Never",
        "--command",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        *fetch,
    )
    team.kubectl("wait", "pod/client", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=280s")
    team.kubectl("delete", "pod", "client")
    assert lab.node(*fetch, check=False) == ""


def test_the_widest_rules_open_nothing_of_the_cluster(team, counter, tmp_path):
    closed = {
        "api": (layout.HOST_ADDRESS, 6443),
        "service": (layout.API_SERVICE, 443),
        "node": (layout.ALL_NODES[0].address, 10250),
        "pod": (next(iter(pods("operator").values()))["status"]["podIP"], 8080),
        "sibling": (counter.status()["address"], 80),
    }
    targets = closed | {"outside": ("198.51.100.11", PORT)}
    names = {f"{name}.test": address for name, (address, _) in targets.items()}
    script = (
        "for to; do if nc -w 10 ${to%:*} ${to#*:} </dev/null 2>/dev/null; then echo $to; fi; done"
    )
    words = [
        f"{host}:{port}" for name, (to, port) in targets.items() for host in (to, f"{name}.test")
    ]
    with outside_world({layout.DNS_SERVER: names}, tmp_path / "log"):
        child = counter.fork(network={"egress": [{"host": "*"}, {"cidr": "0.0.0.0/0"}]})
        assert child.sh(script, *words).split() == words[-2:]
    child.delete()


def test_a_sandbox_with_no_room_has_a_pending_pod_that_only_a_new_node_would_suit(team, counter):
    def verdict():
        (pod,) = pods("placeholder").values() or [{}]
        return pod and [each["message"] for each in pod["status"].get("conditions", [])]

    lab.wait_for(lambda: pods("sentinel"), "the sentinel")
    with lab.full_disk(free_percent=18):
        waiting = team.start(lab.BUSYBOX, wait=False)
        (message,) = lab.wait_for(verdict, "the scheduler's verdict")
        assert "1 node(s) didn't match pod anti-affinity rules" in message
    waiting.wait_ready().delete()
    lab.wait_for(lambda: not pods("placeholder"), "the placeholder to go")


def test_a_sentinel_holds_up_a_drain_while_there_is_nowhere_to_go(counter):
    def running():
        return [
            name for name, pod in pods("sentinel").items() if pod["status"]["phase"] == "Running"
        ]

    (sentinel,) = lab.wait_for(running, "the sentinel to run")
    drain = ["kubectl", "drain", "node-1", "--pod-selector=ramet.dev/component=sentinel"]
    with lab.cordon("node-1"):
        assert sentinel in lab.run(*drain, "--timeout=8s", check=False).stderr
        assert running() == [sentinel] and "being drained" in counter.condition()["message"]
    lab.run("kubectl", "delete", "pod", *SYSTEM, sentinel, "--force")
    lab.wait_for(lambda: "drained" not in counter.condition()["message"], "the drain to be over")


def test_a_guest_runs_on_through_an_upgrade(team, counter):
    namespace = (
        lab.node("stat", "-fc%T", "/run/ramet/netns"),
        lab.node("stat", "-c%i", "/run/ramet/netns"),
    )
    counted, before = count_of(counter), pods("operator") | pods("husk")
    crd = ["crd/sandboxpools.ramet.dev"]
    edit = '{"spec": {"names": {"shortNames": ["old"]}}}'
    lab.run("kubectl", "patch", *crd, "--type=merge", "--field-manager=helm", "-p", edit)
    cluster.helm(
        *(
            "upgrade",
            "ramet",
            chart.package(),
            "--reset-then-reuse-values",
            "--wait",
            "--timeout=9m",
        ),
        *("--force-conflicts", "--set=husk.dormantVMMs=4,limits.sandboxes=2"),
        f"--set=e2b.domain={DOMAIN},e2b.ingress.enabled=true,e2b.ingress.tlsSecretName=wildcard",
    )
    lab.wait_for(
        lambda: not before.keys() & (pods("operator") | pods("husk")), "the old pods to go"
    )
    assert "sbp" in lab.run("kubectl", "get", *crd, "-ojsonpath={.spec.names.shortNames}").stdout

    assert namespace == ("nsfs\n", lab.node("stat", "-c%i", "/run/ramet/netns"))
    counts_on(counter, counted)
    fork = counter.fork()
    counts_on(fork, counted)
    surplus = counter.fork(wait=False)
    surplus.wait_reason("QuotaExceeded")
    lab.run("kubectl", "annotate", "namespace", team.name, "ramet.dev/max-sandboxes=unlimited")
    surplus.wait_ready()


def test_e2bs_sdk_works_over_tls_through_the_ingress(team, tmp_path):
    certificate, key, hosts = tmp_path / "certificate", tmp_path / "key", tmp_path / "hosts"
    lab.run(
        *("openssl", "req", "-x509", "-newkey=rsa:2048", "-noenc", f"-subj=/CN=*.{DOMAIN}"),
        *(f"-addext=subjectAltName=DNS:*.{DOMAIN}", "-addext=basicConstraints=CA:FALSE"),
        *(f"-out={certificate}", f"-keyout={key}"),
    )
    secret = ["secret", "tls", "wildcard", f"--cert={certificate}", f"--key={key}"]
    lab.run("kubectl", "create", *SYSTEM, *secret)
    hosts.write_text(f"127.0.0.1 api.{DOMAIN}\n")
    client = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", hosts, "/etc/hosts"]
    client += ["--setenv", "SSL_CERT_FILE", certificate]
    url, api_key = f"https://api.{DOMAIN}:8443", sdks.make_key(team)
    with lab.server(
        *("env", "-i", f"KUBECONFIG={layout.INNER_KUBECONFIG}", sdks.CLIENTS / "bin/traefik"),
        *("--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"),
        *("--providers.kubernetesIngress", "--entryPoints.tls.address=127.0.0.1:8443"),
        "--entryPoints.tls.http.tls",
    ):
        sdks.make_template(team)
        # The Ingress sends each request to the other replica.
        for case in "ports", "templates":
            check = sdks.command(url, api_key, "python", "-B", sdks.SCRIPTS / "e2b_calls.py", case)
            assert sdks.run(*client, *check) == "passed\n"
    team.kubectl("delete", "sandboxes,templatebuilds", "-l", "ramet.dev/e2b")
    team.kubectl("delete", "branches", "-l", "ramet.dev/build-step")
    team.kubectl("delete", "sandboxpool", sdks.TEMPLATE)
    lab.run("kubectl", "delete", *SYSTEM, "secret", "wildcard")


def test_a_running_husk_takes_up_new_certificates(counter):
    husks = pods("husk")
    lab.run("kubectl", "delete", "secret", *SYSTEM, "ramet-authority")
    lab.restart("operator")
    lab.wait_for(lambda: counter.sh("echo reached"), "the new authority to reach the husk", 300)
    (husk,) = pods("husk").values()
    assert husk["metadata"]["name"] in husks
    assert husk["status"]["containerStatuses"][0]["restartCount"] == 0


def test_an_uninstall_leaves_a_clean_node_and_nothing_stuck(team, counter):
    earlier = Namespace("earlier")
    earlier.start(lab.BUSYBOX)
    lab.run("kubectl", "delete", "namespace", earlier.name, "--timeout=120s")
    pool = team.pool()
    assert lab.node("sh", "-c", LEFT_ON_THE_NODE).count("ramet") > 4

    cluster.helm("uninstall", "ramet", "--wait", "--timeout=9m")
    lab.wait_for(lambda: lab.node("sh", "-c", LEFT_ON_THE_NODE) == "", "a clean node")
    for thing in counter, pool:
        ready = thing.condition()
        assert (ready["status"], ready["reason"]) == ("False", "Uninstalled")
    assert lab.run("kubectl", "get", "pods,secrets,leases", *SYSTEM, "-oname").stdout == ""
    lab.run("kubectl", "delete", "namespace", team.name, layout.SYSTEM_NAMESPACE, "--timeout=120s")
    assert lab.run("kubectl", "get", "crds", "-oname").stdout.count(".ramet.dev") == 4
