"""Images come as pods' do. The unit tests of images have the cases."""

import json
import re

import pytest

import api
import lab
from made_images import push_privately
from ramet_lab import layout, pki
from sandboxes import Namespace


@pytest.fixture
def give_account(ramet):
    """Gives the namespace's default ServiceAccount a pull secret for each password."""
    path = f"/api/v1/namespaces/{ramet.name}/serviceaccounts"

    def give(*passwords):
        names = []
        for password in passwords:
            auths = {layout.SPARE_REGISTRY: {"username": "ramet", "password": password}}
            secret = ramet.secret(**{".dockerconfigjson": json.dumps({"auths": auths})})
            names.append({"name": secret})
        api.call("PATCH", f"{path}/default", {"imagePullSecrets": names})

    api.call("POST", path, {"metadata": {"name": "default"}}, allow=409)
    yield give
    give()


def test_the_accounts_logins_serve_only_its_namespace(ramet, private_registry_server, give_account):
    image, log = f"{layout.SPARE_REGISTRY}/team/account", private_registry_server[1]
    push_privately(image)
    give_account("stale", "open sesame")
    ramet.start(image)

    other = Namespace("other")
    other.start(image, wait=False).wait_reason("ImagePullFailed")
    other.clean_up()

    # With other logins the node asks again.
    before = len(log.read_text())
    give_account("open sesame")
    ramet.start(image)
    answered = re.findall(r'"(\w+) \S+/manifests/\S+ HTTP/1.1" 200', log.read_text()[before:])
    assert answered == ["HEAD"]


@pytest.mark.soak
def test_a_mirror_with_its_own_authority_takes_the_nodes_login(
    ramet, private_registry_server, tmp_path
):
    mirror = "registry.lab:5002"
    pki.issue_to_server(tmp_path / "tls", "registry.lab")
    settings = json.loads((tmp_path / "config").read_text())
    keys = {"certificate": f"{tmp_path}/tls/tls.crt", "key": f"{tmp_path}/tls/tls.key"}
    settings["http"] = {"addr": f"{layout.HOST_ADDRESS}:5002", "tls": keys}
    (tmp_path / "mirror").write_text(json.dumps(settings))

    login = {mirror: {"username": "ramet", "password": "open sesame"}}
    reply = {"kind": "CredentialProviderResponse", "cacheKeyType": "Registry", "auth": login}
    provider = {"name": "echo", "args": [json.dumps(reply)], "matchImages": ["*.lab:5002"]}
    provider |= {"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "defaultCacheDuration": "1m"}
    config = {"kind": "CredentialProviderConfig", "providers": [provider]}
    lab.node("tee", "/run/providers.json", input=json.dumps(config))
    lab.node("tee", "/run/registry-ca.crt", input=(tmp_path / "tls/ca.crt").read_text())
    flags = [
        f"--registry-mirror=origin.invalid={mirror}/cache",
        "--registry-ca=/run/registry-ca.crt",
        "--image-credential-provider-config=/run/providers.json",
        "--image-credential-provider-bin-dir=/usr/bin",
        "--node-root=/proc/1/root",
    ]
    program = layout.CACHE / "registry/usr/bin/docker-registry"
    with lab.server(program, "serve", tmp_path / "mirror"), lab.husk_flags(" ".join(flags)):
        push_privately(f"{mirror}/cache/team/app")
        assert ramet.start("origin.invalid/team/app").sh("echo up") == "up"
