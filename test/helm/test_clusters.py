"""The chart on clusters that differ from the lab's usual one, and through a rollout."""

import json
import subprocess
import threading

import pytest
from chart_lab import SYSTEM, pods

import api
import lab
from ramet_lab import chart, cluster, pki
from sandboxes import Namespace

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

OPERATOR = [*SYSTEM, "deployment/ramet-operator"]
GATEWAY_NAME = "ramet-gateway.ramet-system.svc"
FIRST_UID = 1000660000
# As OpenShift's restricted-v2, which the husk alone is excused from.
IN_RANGE = (
    f"object.spec.serviceAccountName == 'ramet-husk' || object.spec.containers.all(c, "
    f"c.?securityContext.?runAsUser.orValue({FIRST_UID}) >= {FIRST_UID})"
)


@pytest.fixture(scope="module", autouse=True)
def installed():
    """Dual-stack, with IPv6 first."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAMET_LAB_IPV6_FIRST", "1")
        with lab.running("--helm", timeout=1200):
            yield


@pytest.fixture(scope="module")
def team():
    return Namespace("team")


@pytest.fixture(scope="module")
def server(team):
    command = ["sh", "-c", "echo served >/tmp/index.html; httpd -f -h /tmp"]
    clients = [{"cidr": "0.0.0.0/0"}]
    return team.start(lab.BUSYBOX, command=command, ports=[{"port": 80, "from": clients}])


def gateway_addresses():
    service = api.call("GET", "/api/v1/namespaces/ramet-system/services/ramet-gateway")
    return [f"[{each}]" if ":" in each else each for each in service["spec"]["clusterIPs"]]


def test_all_works_where_ipv6_comes_first(team, server):
    (husk,) = pods("husk").values()
    assert ":" in husk["status"]["hostIP"]
    assert all(":" in pod["status"]["podIP"] for pod in pods("operator").values())
    assert server.fork().sh("cat /tmp/index.html") == "served"
    fetch = ["busybox", "wget", "-qO-", "-Yoff"]
    assert [lab.node(*fetch, f"http://{each}/livez") for each in gateway_addresses()] == [
        "ok\n"
    ] * 2
    assert "ramet_node_usable 1" in lab.net(
        *fetch, f"http://[{husk['status']['hostIP']}]:9464/metrics"
    )

    address = team.get("service", server.name)["spec"]["clusterIP"]
    assert ":" not in address
    lab.wait_for(lambda: lab.node(*fetch, f"http://{address}/") == "served\n", "its Service")


def test_a_rollout_to_a_certificate_of_ones_own_cuts_no_command(server, tmp_path):
    pki.issue_to_server(tmp_path / "tls", GATEWAY_NAME)
    files = [f"--cert={tmp_path}/tls/tls.crt", f"--key={tmp_path}/tls/tls.key"]
    lab.run("kubectl", "create", *SYSTEM, "secret", "tls", "own", *files)
    old, results, over = set(pods("operator")), [], threading.Event()

    def keep_running_commands():
        while not over.is_set():
            results.append(server.exec("echo", "whole", check=False))

    loop = threading.Thread(target=keep_running_commands)
    with server.stream("cat", flags=["-i"], stdin=subprocess.PIPE) as long:
        loop.start()
        try:
            cluster.helm(
                *("upgrade", "ramet", chart.package(), "--reset-then-reuse-values", "--wait"),
                *("--timeout=9m", "--set=gateway.tlsSecretName=own,gateway.http=false"),
            )
            lab.wait_for(lambda: len(old & set(pods("operator"))) == 1, "the idle replica to go")
            assert long.communicate("heard\n", timeout=120)[0] == "heard\n"
            lab.wait_for(lambda: not old & set(pods("operator")), "the other to go")
        finally:
            over.set()
            loop.join()
    assert long.returncode == 0 and len(results) > 5
    assert [each.stderr for each in results if each.stdout != "whole\n"] == []

    to = f"{GATEWAY_NAME}:443:{gateway_addresses()[0]}"
    curl = ["curl", "-sS", "--noproxy", "*", "--max-time", "20", "--resolve", to]
    trust = ["--cacert", f"/host{tmp_path}/tls/ca.crt"]
    assert lab.node(*curl, *trust, f"https://{GATEWAY_NAME}/livez") == "ok\n"
    for pod in pods("operator").values():
        plain = f"http://[{pod['status']['podIP']}]:8080/livez"
        assert lab.node(*curl, plain, check=False) == ""


def test_its_pods_take_the_user_that_a_cluster_gives_them(team, server):
    group = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]},
        "validations": [{"expression": IN_RANGE}],
    }
    binding = {"policyName": "range", "validationActions": ["Deny"]}
    cluster.apply(
        *(
            {"apiVersion": group, "kind": kind, "metadata": {"name": "range"}, "spec": spec}
            for kind, spec in [
                ("ValidatingAdmissionPolicy", policy),
                ("ValidatingAdmissionPolicyBinding", binding),
            ]
        )
    )
    fixed = {
        "spec": {"containers": [{"name": "a", "image": "a", "securityContext": {"runAsUser": 1}}]}
    }
    probe = [
        "run",
        *SYSTEM,
        "a",
        "--image=a",
        "--dry-run=server",
        f"--overrides={json.dumps(fixed)}",
    ]
    lab.wait_for(lambda: "denied" in lab.run("kubectl", *probe, check=False).stderr, "the policy")

    # What OpenShift's admission would write into each pod.
    given = {"securityContext": {"runAsUser": FIRST_UID, "runAsGroup": 0, "fsGroup": FIRST_UID}}
    lab.run(
        "kubectl", "patch", *OPERATOR, "-p", json.dumps({"spec": {"template": {"spec": given}}})
    )
    lab.wait_for(
        lambda: (
            set(lab.node("ps", "-o", "uid=", "-C", "ramet-operator").split()) == {str(FIRST_UID)}
        ),
        "operators of that user",
        600,
    )
    assert server.fork().sh("echo forked") == "forked"
    (sentinel,) = pods("sentinel")
    lab.run("kubectl", "delete", "pod", *SYSTEM, sentinel, "--force")
    lab.wait_for(lambda: set(pods("sentinel")) - {sentinel}, "a sentinel to be admitted")
