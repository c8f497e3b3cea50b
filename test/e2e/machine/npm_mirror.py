"""npm_mirror.py ADDRESS PORT NODE_MODULES

Runs in the lab's network, and serves the packages that are installed there as an npm registry.
"""

import http.server
import io
import json
import sys
import tarfile
import urllib.parse
from pathlib import Path

address, port, modules = sys.argv[1:]


def describe(name):
    package = json.loads((Path(modules) / name / "package.json").read_text())
    package["dist"] = {"tarball": f"http://{address}:{port}/{name}.tgz"}
    version = package["version"]
    return {"name": name, "dist-tags": {"latest": version}, "versions": {version: package}}


def pack(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(Path(modules) / name, "package")
    return packed.getvalue()


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(self.path)[1:]
        name = path.removesuffix(".tgz")
        if not (Path(modules) / name).is_dir():
            self.send_error(404)
            return
        body = pack(name) if name != path else json.dumps(describe(name)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer((address, int(port)), Registry).serve_forever()
