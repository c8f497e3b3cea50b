"""Other people's clients, unmodified: E2B's SDKs and MCP's."""

import json
import os
import re
import shutil

import pytest

import lab
import sdks
from made_images import push_privately
from ramet_lab import layout
from sandboxes import Namespace, Pool, Sandbox
from sdks import CLIENTS, SCRIPTS, TEMPLATE, make_key

GATEWAY = f"http://{layout.HOST_ADDRESS}:8080"
CASES = re.findall(r"^def check_(\w+)", (SCRIPTS / "e2b_calls.py").read_text(), re.MULTILINE)
# CI runs the first two in test/helm, through an Ingress.
SLOW = {"ports", "templates", "renewals_put_off_a_pause", "keeps_only_the_disk_at_a_timeout"}


@pytest.fixture(scope="module")
def key(module_ramet):
    sdks.make_template(module_ramet)
    yield make_key(module_ramet)
    module_ramet.kubectl("delete", "sandboxpool", TEMPLATE, "--cascade=foreground")


@pytest.fixture
def client(ramet, key):
    yield lambda *argv: sdks.run(*sdks.command(GATEWAY, key, *argv))
    ramet.kubectl("delete", "sandboxes,branches,templatebuilds", "-l", "ramet.dev/e2b")
    ramet.kubectl("delete", "branches", "-l", "ramet.dev/build-step")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.soak if case in SLOW else ()) for case in CASES]
)
def test_python(client, case):
    assert client("python", "-B", SCRIPTS / "e2b_calls.py", case) == "passed\n"


@pytest.mark.usefixtures("private_registry_server")
def test_a_private_image_needs_its_login_and_keeps_its_path(client):
    image = f"{layout.SPARE_REGISTRY}/team/postgres"
    push_privately(image, lab.POSTGRES)
    shown = client("python", "-B", SCRIPTS / "e2b_private_image.py", image)
    refusal, found = shown.splitlines()
    assert "unauthorized" in refusal and "a guess" not in refusal
    assert found == "/usr/lib/postgresql/15/bin/initdb"


def test_javascript(client, tmp_path):
    (tmp_path / "node_modules").symlink_to(CLIENTS / "npm/node_modules")
    assert client("node", shutil.copy(SCRIPTS / "e2b_calls.mjs", tmp_path)) == "passed\n"


@pytest.mark.soak
@pytest.mark.timeout(2400)
@pytest.mark.usefixtures("machine_image")
def test_the_code_interpreter(ramet, client):
    example, base = (
        layout.CHECKOUT / "examples/code-interpreter",
        f"{layout.REGISTRY}/jupyter:latest",
    )
    build = ["build", "code-interpreter", example, "--memory=1Gi", f"--build-arg=BASE={base}"]
    try:
        ramet.cli(*build, timeout=1200)
        ramet.kubectl("apply", "-f", example / "pool.yaml")
        Pool(ramet, "code-interpreter-v1").wait_ready()
        assert client("python", "-B", SCRIPTS / "e2b_run_code.py") == "passed\n"
    finally:
        names = ["sandboxpool/code-interpreter-v1", "templatebuild/code-interpreter"]
        ramet.kubectl("delete", *names, "--ignore-not-found", "--cascade=foreground")


def call(key, method, path, body=None, **headers):
    flags = [
        f"-H{name.replace('_', '-')}: {value}"
        for name, value in {"X-API-Key": key, **headers}.items()
    ]
    flags += ["--json", json.dumps(body)] if body is not None else []
    reply = lab.net(
        "curl",
        "-s",
        "--noproxy",
        "*",
        f"-X{method}",
        *flags,
        "-w",
        "\n%{http_code}",
        GATEWAY + path,
    )
    text, _, status = reply.rpartition("\n")
    return int(status), json.loads(text or "null")


def test_a_key_opens_only_its_own_namespace(ramet, key):
    path = f"/sandboxes/{ramet.start(lab.BUSYBOX).get()['metadata']['uid']}"
    other = Namespace("other")
    foreign = make_key(other)
    assert lab.wait_for(lambda: call(foreign, "GET", "/v2/sandboxes") == (200, []), "the new key")
    assert call(key, "GET", path)[0] == 200
    for method, route in (
        ("GET", path),
        ("DELETE", path),
        ("POST", f"{path}/diff"),
        ("POST", f"{path}/fork"),
        ("POST", f"{path}/merge"),
        ("POST", f"{path}/connect"),
    ):
        assert call(foreign, method, route)[0] == 404
    assert call(foreign, "POST", "/sandboxes", {"templateID": TEMPLATE})[0] == 404
    build = call(key, "POST", "/v3/templates", {"name": "mine"})[1]
    route = f"/templates/{build['templateID']}"
    assert call(foreign, "GET", f"{route}/builds/{build['buildID']}/status")[0] == 404
    url = call(key, "GET", f"{route}/files/hash")[1]["url"].removeprefix(GATEWAY)
    assert call("", "PUT", url.replace("/hash?", "/other?"), "files")[0] == 401
    assert call("", "PUT", url, "files")[0] == 200
    assert call(key, "GET", f"{route}/files/hash")[1]["present"]
    assert call(foreign, "POST", "/v3/templates", {"name": "mine"})[0] == 202
    assert not call(foreign, "GET", f"{route}/files/hash")[1]["present"]
    assert call(key, "DELETE", route)[0] == call(foreign, "DELETE", route)[0] == 204
    assert call(key[:-1], "GET", path)[0] == 401
    other.clean_up()
    lab.wait_for(lambda: call(foreign, "GET", "/v2/sandboxes")[0] == 401, "its key to be revoked")


@pytest.mark.parametrize("count", [1, 2])
def test_a_retried_request_forks_once(ramet, key, client, count):
    path = f"/sandboxes/{ramet.start(lab.BUSYBOX).get()['metadata']['uid']}/fork"
    captures = lab.metric("ramet_captures_total")
    first = call(key, "POST", path, {"count": count}, Idempotency_Key="once")
    lab.restart("operator")
    assert call(key, "POST", path, {"count": count}, Idempotency_Key="once") == first
    assert first[0] == 201 and len({fork["sandbox"]["sandboxID"] for fork in first[1]}) == count
    assert lab.metric("ramet_captures_total") == captures + 1
    assert call(key, "POST", path, {"count": 3}, Idempotency_Key="once")[0] == 409


def test_the_secret_gate_and_the_limits_hold(ramet, key, client):
    reference = {"secretKeyRef": {"name": ramet.secret(key="private"), "key": "key"}}
    holder = ramet.start(lab.BUSYBOX, env=[{"name": "KEY", "valueFrom": reference}])
    path = f"/sandboxes/{holder.get()['metadata']['uid']}"
    for route in "fork", "snapshots":
        status, refusal = call(key, "POST", f"{path}/{route}", {})
        assert status == 403 and "ramet.dev/secret-inheritance=inherit" in refusal["message"]
    opt_in = json.dumps({"ramet.dev/secret-inheritance": "inherit"})
    ramet.kubectl("annotate", repr(holder), f"ramet.dev/metadata={opt_in}")
    (fork,) = call(key, "POST", f"{path}/fork", {})[1]
    assert Sandbox(ramet, fork["sandbox"]["alias"]).sh("echo $KEY") == "private"

    try:
        lab.run("kubectl", "annotate", "namespace", ramet.name, "ramet.dev/max-sandboxes=2")
        status, refusal = call(key, "POST", "/sandboxes", {"templateID": TEMPLATE})
        assert status == 429 and "QuotaExceeded" in refusal["message"]
        assert "maximum number of concurrent" in refusal["message"]
    finally:
        lab.run("kubectl", "annotate", "namespace", ramet.name, "ramet.dev/max-sandboxes-")
    lab.wait_for(
        lambda: len(ramet.get("sandboxes,branches", "-l", "ramet.dev/e2b")["items"]) == 1,
        "refusals to go",
    )


def test_mcp(ramet):
    names = [ramet.new_name(kind, "mcp") for kind in ("sandbox", "sandbox", "branch")]
    script = [
        CLIENTS / "bin/python",
        "-B",
        SCRIPTS / "mcp_calls.py",
        ramet.name,
        lab.BUSYBOX,
        *names,
    ]
    assert lab.run(*script, env={"KUBECONFIG": os.environ["KUBECONFIG"]}).stdout == "passed\n"
