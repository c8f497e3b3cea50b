"""One lab and one namespace serve all tests, so that each template boots once."""

import base64
import json
import signal

import pytest

import lab
from ramet_lab import layout
from sandboxes import Namespace

SHARED_NAMESPACE = "e2e"
# Of the password "open sesame".
HTPASSWD = "ramet:$2b$04$7C8DfNFC03NbewNUz4XHx.JYmG8wOaJutbjA/mPINMU4HFAHYsiUe\n"


def pytest_configure(config):
    # A shell's background jobs ignore it, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "last: it costs the node its templates, so it runs late")
    config.addinivalue_line("markers", "soak: it is slow, so only `make soak` runs it")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and layout.KUBECONFIG.exists():
        kubectl = [layout.TOOLS / "kubectl", f"--kubeconfig={layout.KUBECONFIG}"]
        for title, argv in [
            ("sandboxes", [*kubectl, "get", "ramet", "-A", "-o", "wide"]),
            ("logs", [lab.HACK_LAB, "logs", "--tail=25", "operator", "node-1", "husk"]),
        ]:
            result = lab.run(*argv, check=False)
            report.sections.append((title, result.stdout + result.stderr))
    return report


@pytest.fixture(scope="session", autouse=True)
def running_lab():
    with lab.running(timeout=600):
        yield


def _shared_namespace():
    """What is made through it is deleted at the end of the fixture's scope."""
    namespace = Namespace(SHARED_NAMESPACE)
    yield namespace
    namespace.clean_up()


ramet = pytest.fixture(_shared_namespace, name="ramet")
module_ramet = pytest.fixture(_shared_namespace, name="module_ramet", scope="module")


@pytest.fixture
def private_registry_server(tmp_path):
    """Its process, and its log of requests."""
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    address = f"{layout.HOST_ADDRESS}:{layout.SPARE_REGISTRY.partition(':')[2]}"
    settings = {
        "version": "0.1",
        "log": {"level": "error"},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "lab", "path": str(tmp_path / "htpasswd")}},
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "data")}},
    }
    (tmp_path / "config").write_text(json.dumps(settings))
    program = layout.CACHE / "registry/usr/bin/docker-registry"
    log = tmp_path / "log"
    with (
        log.open("w") as out,
        lab.server(program, "serve", tmp_path / "config", stdout=out) as process,
    ):
        yield process, log


@pytest.fixture
def private_registry(ramet, private_registry_server):
    """The list of registrySecrets that opens it, and its log of requests."""
    auth = {layout.SPARE_REGISTRY: {"auth": base64.b64encode(b"ramet:open sesame").decode()}}
    secret = ramet.secret(**{".dockerconfigjson": json.dumps({"auths": auth})})
    return [{"name": secret}], private_registry_server[1]


@pytest.fixture(scope="session")
def machine_image():
    """Debian with Docker, Podman, Chromium, npm, g++ and systemd, and the account `user`."""
    lab.run(lab.HACK_LAB, "up", "--machine-image", timeout=1800)
    return f"{layout.REGISTRY}/machine:latest"
