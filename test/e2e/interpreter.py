"""examples/code-interpreter on the host, with a directory in place of the guest's /run/ramet."""

import contextlib
import http.client
import json
import subprocess
from dataclasses import dataclass

from ramet_lab import layout

EXAMPLE = layout.CHECKOUT / "examples/code-interpreter"


@dataclass
class Execution:
    events: list

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def stdout(self):
        return "".join(event["text"] for event in self.of("stdout"))

    @property
    def stderr(self):
        return "".join(event["text"] for event in self.of("stderr"))

    @property
    def error(self):
        return next(iter(self.of("error")), None)

    @property
    def text(self):
        assert not self.error
        return next((r["text"] for r in self.of("result") if r["is_main_result"]), None)


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON, and JavaScript's SDK would fail on it")


def read_events(response):
    return Execution([json.loads(line, parse_constant=_not_json) for line in response])


class Interpreter:
    def __init__(self, port, home, sandbox):
        self.port, self.home, self.sandbox = port, home, sandbox
        self.generation = 0

    @contextlib.contextmanager
    def open(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as server:
            server.request(
                method, path, body if isinstance(body, bytes) else json.dumps(body or {})
            )
            with server.getresponse() as response:
                yield response

    def call(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return response.status, response.read().decode()

    def run(self, code, **fields):
        with self.open("POST", "/execute", {"code": code, **fields}) as response:
            assert response.status == 200, response.read()
            return read_events(response)

    @contextlib.contextmanager
    def running(self, code, **fields):
        """From the cell's first output. Leaving hangs up, as an SDK does at its timeout."""
        with self.open("POST", "/execute", {"code": code, **fields}) as response:
            while json.loads(response.readline())["type"] != "stdout":
                pass
            yield response

    def context(self, **fields):
        status, text = self.call("POST", "/contexts", fields)
        assert status == 200, text
        return json.loads(text)["id"]

    def become_another_sandbox(self, **variables):
        self.generation += 1
        (self.sandbox / "name").write_text(f"box-{self.generation}\n")
        (self.sandbox / "generation").write_text(f"{self.generation}\n")
        (self.sandbox / "env").unlink(missing_ok=True)
        if variables:
            (self.sandbox / "env").write_text("".join(f"{k}={v}\0" for k, v in variables.items()))


@contextlib.contextmanager
def serve(directory, *flags, **variables):
    """With Debian's Python, which has the image's packages. The variables are the sandbox's."""
    interpreter = Interpreter(0, directory / "home", directory / "sandbox")
    interpreter.home.mkdir()
    interpreter.sandbox.mkdir()
    interpreter.become_another_sandbox(**variables)
    argv = ["/usr/bin/python3", "-P", "-m", "ramet_interpreter", "--port=0", *flags]
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(interpreter.home)}
    with subprocess.Popen(
        [*argv, f"--sandbox-directory={interpreter.sandbox}"],
        cwd=interpreter.home,
        env={**environment, "PYTHONPATH": str(EXAMPLE), **variables},
        stdout=subprocess.PIPE,
        stderr=(log := (directory / "log").open("w")),
        text=True,
    ) as process:
        log.close()
        try:
            announcement = process.stdout.readline()
            assert announcement, (directory / "log").read_text()
            interpreter.port = int(announcement.rpartition(":")[2])
            yield interpreter
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
    assert (process.returncode, (directory / "log").read_text()) == (0, "")
