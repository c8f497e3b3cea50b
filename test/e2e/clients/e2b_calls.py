"""e2b_calls.py CASE: runs check_CASE, through E2B's own Python packages."""

import asyncio
import contextlib
import datetime
import http.client
import http.server
import io
import os
import random
import shutil
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import e2b
import httpx
from e2b import PtySize, Sandbox, SandboxQuery, SandboxState, Template
from websockets.sync.client import connect

TEMPLATE = "plain"
GATEWAY = os.environ["E2B_SANDBOX_URL"]

# Answers any request with that request, and echoes one short WebSocket message.
SERVER = r"""
import base64, hashlib, re, socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
while True:
    client = server.accept()[0]
    with client, client.makefile("rb") as stream:
        head = b"".join(iter(stream.readline, b"\r\n"))
        if key := re.search(rb"(?i)sec-websocket-key: (\S+)", head):
            digest = hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
            client.sendall(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                           b"Sec-WebSocket-Accept: " + base64.b64encode(digest) + b"\r\n\r\n")
            size, mask = stream.read(2)[1] & 127, stream.read(4)
            text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(stream.read(size)))
            client.sendall(bytes([0x81, size]) + text.upper() + b"\x88\0")
        else:
            length = re.search(rb"(?i)content-length: (\d+)", head)
            body = stream.read(int(length[1]) if length else 0)
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + head + body)
"""


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


def listed(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [each.sandbox_id for each in pages.next_items()]
    return found


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def check_life():
    metadata = {"job name": "50% & é=1"}
    sandbox = Sandbox.create(
        TEMPLATE, timeout=600, metadata=metadata, envs={"MODE": "a b"}, idempotency_key="k"
    )
    again = Sandbox.create(
        TEMPLATE, timeout=600, metadata=metadata, envs={"MODE": "a b"}, idempotency_key="k"
    )
    other = Sandbox.create(TEMPLATE, allow_internet_access=False)
    info = sandbox.get_info()
    assert again.sandbox_id == sandbox.sandbox_id and sandbox.is_running()
    assert (info.template_id, info.metadata, info.cpu_count, info.memory_mb) == (
        TEMPLATE,
        metadata,
        1,
        512,
    )
    assert sorted(listed(template=TEMPLATE)) == sorted([sandbox.sandbox_id, other.sandbox_id])
    assert listed(metadata=metadata) == [sandbox.sandbox_id] and 500 < seconds_left(sandbox) <= 600

    counter = sandbox.commands.run("sleep 1000", background=True)
    assert sandbox.pause() and not sandbox.pause() and not sandbox.is_running()
    assert listed(state=[SandboxState.PAUSED]) == [sandbox.sandbox_id]
    woken = Sandbox.connect(sandbox.sandbox_id, timeout=900)
    assert counter.pid in [each.pid for each in woken.commands.list()] and seconds_left(woken) > 600
    assert sandbox.commands.run("echo $MODE").stdout == "a b\n"

    other.set_timeout(2)
    eventually(lambda: not other.is_running())
    assert sandbox.kill() and not sandbox.kill() and not sandbox.is_running()
    with raises(e2b.NotFoundException):
        sandbox.get_info()
    with raises(e2b.SandboxException, "does not exist"):
        Sandbox.create()
    with raises(e2b.SandboxException, "Failed to start MCP gateway"):
        Sandbox.create(TEMPLATE, mcp={"absent": {}})


def time_out(*sandboxes):
    for each in sandboxes:
        each.set_timeout(1)
    eventually(lambda: all(each.get_info().state == SandboxState.PAUSED for each in sandboxes))


def check_pauses_at_a_timeout():
    waking = Sandbox.create(TEMPLATE, lifecycle={"on_timeout": "pause"})
    source = Sandbox.create(TEMPLATE, lifecycle={"on_timeout": "pause", "auto_resume": False})
    source.files.write("/dev/shm/in-memory", "kept")
    (fork,) = source.fork(count=1)
    time_out(waking, source, fork)
    assert waking.is_running() and not source.is_running() and not fork.is_running()
    assert waking.commands.run("echo woken").stdout == "woken\n" and waking.kill()
    with raises(e2b.TimeoutException, "Suspended"):
        source.commands.run("true")
    assert source.connect().get_info().state == SandboxState.RUNNING
    time.sleep(3)  # Longer than the timeout from before.
    assert source.files.read("/dev/shm/in-memory") == "kept"


def check_renewals_put_off_a_pause():
    sandbox = Sandbox.create(TEMPLATE, lifecycle={"on_timeout": "pause", "auto_resume": False})
    for renew in (sandbox.set_timeout, sandbox.connect):
        for _ in range(20):
            renew(timeout=8)
            time.sleep(1)
            assert sandbox.get_info().state == SandboxState.RUNNING


def check_keeps_only_the_disk_at_a_timeout():
    on_timeout = {"action": "pause", "keep_memory": False}
    sandbox = Sandbox.create(TEMPLATE, lifecycle={"on_timeout": on_timeout})
    for name in ("first", "second"):
        sandbox.commands.run(f"touch /{name} /dev/shm/{name}", user="root")
        assert sandbox.connect().files.exists(f"/dev/shm/{name}")
        time_out(sandbox)
        assert not sandbox.is_running()
        sandbox.connect(request_timeout=600)
        assert sandbox.files.exists(f"/{name}") and not sandbox.files.exists(f"/dev/shm/{name}")


def check_sizes_and_metrics():
    sandbox = Sandbox.create(TEMPLATE, cpu_count=2, memory_mb=768)
    info, (sample,) = sandbox.get_info(), sandbox.get_metrics()
    assert (info.cpu_count, info.memory_mb, sample.cpu_count) == (2, 768, 2)
    assert 0 < sample.mem_used < 600 << 20 < sample.mem_total and 0 < sample.cpu_used_pct <= 100
    assert 0 < sample.disk_used < sample.disk_total <= 4 << 30
    assert sandbox.get_metrics(end=sample.timestamp - datetime.timedelta(minutes=1)) == []

    sandbox.commands.run("touch /on-disk /dev/shm/in-memory", user="root")
    assert sandbox.pause(keep_memory=False) and not sandbox.is_running()
    sandbox.connect(request_timeout=600)
    assert sandbox.files.exists("/on-disk") and not sandbox.files.exists("/dev/shm/in-memory")


def check_forks_and_snapshots():
    sandbox = Sandbox.create(TEMPLATE)
    sandbox.files.write("/run/state", "before")
    snapshot, forks = (
        sandbox.create_snapshot(name="My_first"),
        [*sandbox.fork(), *sandbox.fork(count=2, timeout=1000)],
    )
    sandbox.files.write("/run/state", "after")
    assert [each.snapshot_id for each in sandbox.list_snapshots().next_items()] == [
        snapshot.snapshot_id
    ]
    assert sandbox.kill()
    copies = [*forks, Sandbox.create("My_first")]
    assert snapshot.names == ["My_first"]
    assert [each.files.read("/run/state") for each in copies] == ["before"] * 4
    assert len({each.files.read("/etc/machine-id") for each in copies}) == 4
    assert forks[1].kill() and forks[2].is_running() and seconds_left(forks[2]) > 900
    assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot(
        snapshot.snapshot_id
    )


def failing_proxy(loses):
    """Its URL, and the paths asked of it. It drops the first request's "connection" or "reply"."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            upstream = http.client.HTTPConnection(GATEWAY.removeprefix("http://"), timeout=60)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            upstream.request("POST", self.path, body, dict(self.headers))
            if len(asked) > 1 or loses == "reply":
                response = upstream.getresponse()
                status, body = response.status, response.read()
            upstream.close()
            if len(asked) == 1:
                status, body = 502, b""
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}", asked


def check_retries():
    source = Sandbox.create(TEMPLATE, metadata={"case": "retries"})
    for loses, headers in ("connection", {}), ("reply", {"Idempotency-Key": "once"}):
        url, asked = failing_proxy(loses)
        (fork,) = source.fork(api_url=url, api_headers=headers)
        assert len(asked) == 2
        both = {source.sandbox_id, fork.sandbox_id}
        eventually(lambda both=both: set(listed(metadata={"case": "retries"})) == both)
        assert Sandbox.kill(fork.sandbox_id)


def check_commands():
    commands = Sandbox.create(TEMPLATE).commands
    result = commands.run(
        "echo $A $PWD $(id -un); echo err >&2", envs={"A": "b"}, cwd="/tmp", user="nobody"
    )
    assert (result.stdout, result.stderr, result.exit_code) == ("b /tmp nobody\n", "err\n", 0)
    with raises(e2b.CommandExitException, "code 3"):
        commands.run("exit 3")
    path = commands.run("echo $PATH", envs={"PATH": "/mine:/usr/bin"}).stdout
    assert path == "/mine:/usr/bin\n"
    text = "é$x'" * 100_000
    assert commands.run(f"cat <<'END'\n{text}\nEND\necho $#").stdout == f"{text}\n0\n"
    with raises(e2b.TimeoutException):
        commands.run("sleep 777 & wait", timeout=4)
    eventually(lambda: commands.run("pgrep -cxf 'sleep 777' || true").stdout == "0\n")

    def slowly():
        yield "in "
        yield b"parts" * 300_000

    counter = commands.run("wc -c", background=True, stdin=True)
    commands.stream_input(counter.pid, slowly())
    commands.close_stdin(counter.pid)
    assert counter.wait().stdout == "1500003\n"
    with raises(e2b.NotFoundException):
        commands.stream_input(counter.pid, ["late"])

    reader = commands.run("tr a-z A-Z", background=True, stdin=True)
    reader.disconnect()
    again = commands.connect(reader.pid)
    commands.send_stdin(reader.pid, "typed\n")
    commands.close_stdin(reader.pid)
    assert again.wait().stdout == "TYPED\n"
    sleeper = commands.run("sleep 1000", background=True)
    assert sleeper.kill() and not commands.kill(99999)
    eventually(lambda: sleeper.pid not in [each.pid for each in commands.list()])


def check_results_wait_for_their_client():
    commands, pids = Sandbox.create(TEMPLATE).commands, []
    for number in range(24):
        started = commands.run(f"echo {number}", background=True, shell=["/bin/sh", "-c"])
        started.disconnect()
        pids.append(started.pid)
    eventually(lambda: not {each.pid for each in commands.list()} & set(pids))
    assert [int(commands.connect(pid).wait().stdout) for pid in pids] == list(range(24))


def check_a_terminal_through_a_fork():
    def finish(sandbox, handle, keys):
        shown = []
        sandbox.pty.send_stdin(handle.pid, keys + b"; exit\n")
        handle.wait(on_pty=shown.append)
        return b"".join(shown)

    sandbox = Sandbox.create(TEMPLATE)
    shell = sandbox.pty.create(PtySize(rows=30, cols=90), timeout=0)
    sandbox.pty.send_stdin(shell.pid, b"kept=41; touch /set\n")
    eventually(lambda: sandbox.files.exists("/set"))
    (fork,) = sandbox.fork()
    copy = fork.pty.connect(shell.pid)
    fork.pty.resize(shell.pid, PtySize(rows=50, cols=100))
    assert b"42 50 100" in finish(fork, copy, b"echo $((kept += 1)) $(stty size)")
    assert b"43 30 90" in finish(sandbox, shell, b"echo $((kept += 2)) $(stty size)")


def check_files():
    files = Sandbox.create(TEMPLATE).files
    data = random.Random(1).randbytes(5 << 20)
    assert files.write("/w/a b/é", io.BytesIO(data)).path == "/w/a b/é"
    assert files.read("/w/a b/é", format="bytes") == data
    assert (
        len(files.write_files([{"path": f"/w/{name}", "data": name} for name in ("one", "two")]))
        == 2
    )
    assert files.write("/w/one", "").name == "one" and files.read("/w/one") == ""
    assert files.make_dir("/w/new/deep") and not files.make_dir("/w/new")
    assert files.rename("/w/two", "/w/new/three").name == "three" and not files.exists("/w/two")
    assert [each.name for each in files.list("/w")] == ["a b", "new", "one"]
    assert "/w/new/three" in [each.path for each in files.list("/w", depth=2)]
    info = files.get_info("/w/new/three")
    assert (info.size, info.mode, info.permissions, info.owner) == (3, 0o644, "-rw-r--r--", "root")
    files.write("/tmp/own", "x", user="nobody")
    assert files.get_info("/tmp/own").owner == "nobody"
    with raises(e2b.InvalidArgumentException, "Permission denied"):
        files.write("/w/one", "x", user="nobody")
    with raises(e2b.NotFoundException):
        files.read("/w/absent")

    watch, seen = files.watch_dir("/w", recursive=True), set()
    files.write("/w/fresh/file", "x")
    files.remove("/w/new")

    def all_seen():
        seen.update((event.name, event.type.value) for event in watch.get_new_events())
        return {("fresh/file", "create"), ("new/three", "remove"), ("new", "remove")} <= seen

    eventually(all_seen)
    watch.stop()


def check_signed_urls_gzip_and_metadata():
    sandbox, other = Sandbox.create(TEMPLATE), Sandbox.create(TEMPLATE)
    upload = sandbox.upload_url("/a b", use_signature_expiration=600)
    assert httpx.post(upload, files={"file": ("elsewhere", b"sent")}, timeout=60).is_success
    download = sandbox.download_url("/a b")
    assert httpx.get(download, timeout=60).text == "sent" and not other.files.exists("/a b")
    for refused in (
        httpx.get(upload),
        httpx.get(download.replace("a%20b", "etc")),
        httpx.get(download, headers={"X-Ramet-User": "nobody"}),
        httpx.get(download, headers={"E2b-Sandbox-Id": other.sandbox_id}),
        httpx.get(sandbox.download_url("/a b", use_signature_expiration=-5)),
    ):
        assert refused.status_code == refused.json()["code"] == 401

    files, text = sandbox.files, "packed" * 100_000
    watch = files.watch_dir("/tmp", include_entry=True)
    assert files.write("/tmp/z", text, gzip=True, metadata={"by": "me"}).metadata == {"by": "me"}
    assert files.read("/tmp/z", gzip=True) == text and files.list("/tmp")[0].metadata == {
        "by": "me"
    }
    events = watch.get_new_events()
    assert [each.type.value for each in events[:2]] == ["create", "chmod"]
    assert events[0].entry.path == "/tmp/z"
    sandbox.commands.run("ln -s tmp /link")
    link = files.get_info("/link")
    assert (link.type, link.symlink_target) == (e2b.FileType.DIR, "/tmp")
    files.write("/tmp/z", "")
    assert files.get_info("/tmp/z").metadata is None


def check_templates():
    context = Path(tempfile.mkdtemp())
    (context / "site").mkdir()
    (context / "site/index.html").write_text("hello")
    base = (
        Template(file_context_path=context)
        .from_image("registry.lab:5000/python:latest")
        .set_envs({"PATH": "/opt/mine:$PATH"})
        .copy("site", "site")
        .run_cmd("echo made by $USER | tee site/made; cat /proc/sys/kernel/random/uuid >once")
    )
    served = base.set_start_cmd("exec sleep 1000", "pgrep -x sleep")
    name, logs = "Team/My_site", []
    assert not Template.exists(name)
    first = Template.build(
        served, f"{name}:v1", on_build_logs=lambda each: logs.append(each.message)
    )
    assert "made by user" in logs and Template.exists(name)
    with raises(e2b.SandboxException, "does not exist"):
        Sandbox.create(name)
    sandbox = Sandbox.create(f"{name}:v1")
    shown = sandbox.commands.run(
        "echo $USER $PWD ${PATH%%:*} $(cat site/*) $(pgrep -c sleep)"
    ).stdout
    assert shown == "user /home/user /opt/mine hellomade by user 1\n"

    sandbox.files.write("/etc/new/file", "")
    assert sandbox.files.get_info("/etc/new").owner == "user"
    with raises(e2b.CommandExitException, "Permission denied"):
        sandbox.commands.run("touch /etc/other")

    logs.clear()
    second = Template.build(served, name, on_build_logs=lambda each: logs.append(each.message))
    assert "All of it is in the cache" in logs and "made by user" not in logs
    assert Sandbox.create(f"{name}:{second.build_id}").files.read("once") == sandbox.files.read(
        "once"
    )
    Template.assign_tags(f"{name}:v1", ["default", "gone"])
    Template.remove_tags(name, "gone")
    tags = {each.tag: each.build_id for each in Template.get_tags(name)}
    assert tags == {"default": first.build_id, "v1": first.build_id}
    assert Template.get_info(name).template_id == first.template_id
    assert len(Template.list_builds(name).next_items()) == 2

    broken = Template().from_template(name).set_workdir("/w").run_cmd("cat ~/site/made; exit 3")
    with raises(e2b.BuildException, "Step 2 of 2, RUN cat ~/site/made; exit 3, failed"):
        Template.build(broken, "broken", on_build_logs=lambda each: logs.append(each.message))
    assert logs.count("made by user") == 1 and not Template.exists("broken")
    assert Template.delete(name) and not Template.exists(name) and sandbox.is_running()
    shutil.rmtree(context)


def check_the_async_client():
    async def main():
        sandbox, events = await e2b.AsyncSandbox.create(TEMPLATE), asyncio.Queue()
        watch = await sandbox.files.watch_dir("/tmp", events.put_nowait)
        assert (await sandbox.commands.run("echo hi | tee /tmp/made")).stdout == "hi\n"
        event = await asyncio.wait_for(events.get(), 60)
        assert (event.name, event.type.value) == ("made", "create")
        await watch.stop()
        assert await sandbox.kill()

    asyncio.run(main())


def check_ports():
    sandbox = Sandbox.create(TEMPLATE)
    public = Sandbox.create(TEMPLATE, network={"allow_public_traffic": True})
    sandbox.files.write("/server.py", SERVER)
    assert "listening" in next(iter(sandbox.commands.run("python3 /server.py", background=True)))[0]
    token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    host = {"Host": sandbox.get_host(8000)}
    echoed = httpx.put(
        f"{GATEWAY}/a%20b?c", headers=host | token, content=b"x" * 300_000, timeout=60
    ).text
    assert echoed.startswith("PUT /a%20b?c HTTP/1.1") and echoed.endswith("\n" + "x" * 300_000)
    assert sandbox.traffic_access_token not in echoed
    assert httpx.get(GATEWAY, headers=host).status_code == 401
    interpreter = httpx.get(GATEWAY, headers={"Host": public.get_host(49999)}, timeout=60)
    assert "Python" in interpreter.headers["Server"]
    for each in sandbox, public:
        agent = {"Host": each.get_host(49983), "X-Access-Token": each.traffic_access_token, **token}
        assert httpx.get(f"{GATEWAY}/files?path=/server.py", headers=agent).status_code == 401
    closed = httpx.get(GATEWAY, headers={"Host": sandbox.get_host(8001), **token}, timeout=60)
    assert closed.status_code == 502 and "port 8001" in closed.text

    url = httpx.URL(GATEWAY)
    line = socket.create_connection((url.host, url.port))
    address = f"{url.scheme.replace('http', 'ws')}://{sandbox.get_host(8000)}/"
    with connect(address, sock=line, additional_headers=token) as websocket:
        websocket.send("hello")
        assert websocket.recv(60) == "HELLO"


globals()[f"check_{sys.argv[1]}"]()
print("passed")
