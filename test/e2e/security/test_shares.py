"""One namespace takes its whole share of something, and another's commands still finish."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

import lab
from ramet_lab import layout, programs
from sandboxes import Namespace

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]


@pytest.fixture
def greedy():
    namespace = Namespace("greedy")
    yield namespace
    namespace.clean_up()


def hoarding(*args):
    return lab.server(
        "python3", Path(__file__).with_name("hoard.py"), *args, stdout=subprocess.PIPE
    )


def credentials(sandbox):
    return sandbox.get()["metadata"]["uid"], sandbox.token()


def assert_commands_finish(sandbox):
    """Two at once, since a namespace that holds nothing is never refused."""
    script = "mkfifo /run/pipe; echo waiting; wc -c </run/pipe"
    with sandbox.stream("sh", "-c", script) as reader:
        assert reader.stdout.readline() == "waiting\n"
        sandbox.exec("sh", "-c", "cat >/run/pipe", input=os.urandom(256 << 10))
        assert reader.stdout.read() == f"{256 << 10}\n"


def await_refusal(sandbox, words):
    lab.wait_for(lambda: words in sandbox.exec("true", check=False).stderr, "a refusal", 60)


def test_a_namespace_with_its_share_of_the_gateways_memory_holds_up_no_other(ramet, greedy):
    other, hog = ramet.start(lab.BUSYBOX), greedy.start(lab.BUSYBOX)
    with hoarding("memory", f"{layout.HOST_ADDRESS}:8080", *credentials(hog)) as hoarder:
        said = json.loads(hoarder.stdout.readline())
        assert said["status"] == 429 and "share of the gateway's memory" in said["message"]
        # Of the share's 256 MiB, a body counts twice and up to a quarter more.
        assert said["bytes"] > 100 << 20
        assert_commands_finish(other)
        await_refusal(hog, "share of the gateway's memory")
    lab.wait_for(lambda: hog.sh("echo free") == "free", "its memory to be let go")


@contextlib.contextmanager
def another_gateway(port):
    command = programs.operator_command(layout.build_directory() / "bin/ramet-operator", port)
    address = f"{layout.HOST_ADDRESS}:{port}"
    with lab.server(*command, stderr=subprocess.DEVNULL):
        probe = ["busybox", "wget", "-qO-", "-Yoff", f"http://{address}/livez"]
        lab.wait_for(lambda: lab.net(*probe) is not None, "another replica of the operator")
        yield address


def test_a_namespace_with_its_share_of_a_husks_calls_holds_up_no_other(ramet, greedy):
    """That is 8,192 calls, of which one gateway passes 4,096, and one sandbox takes 512."""
    other, hog = ramet.start(lab.BUSYBOX), greedy.start(lab.BUSYBOX)
    pid = hog.exec("sleep", "10000", flags=["--detach"]).stdout.strip()
    children = [":".join(credentials(child)) for child in hog.fork(replicas=16).children()]

    with contextlib.ExitStack() as stack:
        for port, half in (8081, children[:8]), (8082, children[8:]):
            assert hog.sh("echo free") == "free"
            address = stack.enter_context(another_gateway(port))
            hoarder = stack.enter_context(hoarding("calls", address, pid, *half))
            assert json.loads(hoarder.stdout.readline()) == {"streams": 4096, "errors": []}
        await_refusal(hog, "share of the node's calls")
        assert_commands_finish(other)
        assert other.fork().sh("echo forked") == "forked"
        await_refusal(hog, "share of the node's calls")
    lab.wait_for(lambda: hog.sh("echo free") == "free", "its calls to be let go", 300)
