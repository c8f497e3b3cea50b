import json
from types import SimpleNamespace

import pytest

from outside import outside_world, running
from ramet_lab import layout, pki


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """A server of `files`: HTTPS on 7130 and HTTP on 7131. Its certificate omits forged.test."""
    folder, address = tmp_path_factory.mktemp("web"), "198.51.100.15"
    names = "api.test", "other.test", "mirror.test"
    pki.issue_to_server(folder / "tls", *names)
    files, log = folder / "files", folder / "web.log"
    files.mkdir()
    (files / "index.html").write_text("served")

    def requests():
        return [json.loads(line) for line in log.read_text().splitlines()[1:]]

    def keys(path):
        return [request["key"] for request in requests() if request["path"].startswith(path)]

    zone = dict.fromkeys([*names, "forged.test"], address)
    with (
        outside_world({layout.DNS_SERVER: zone}, folder / "dns.log"),
        running("web.py", log, address, 7130, folder / "tls", files),
    ):
        yield SimpleNamespace(address=address, files=files, keys=keys)
