"""Runs commands on a node: the client for the host, and the server for the node.

A frame is a channel, a length and that many bytes. The client sends the command and then its input,
which an empty frame ends. The server sends the output and then the exit code.
"""

import contextlib
import json
import os
import select
import signal
import socket
import socketserver
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase
from typing import IO

from .layout import LabError, Node

PORT = 7000
_STDIN, _STDOUT, _STDERR, _COMMAND, _EXIT = range(5)
_HEADER = struct.Struct("<BI")
_CHUNK = 1 << 16

Sink = Callable[[bytes], object]


def _send(connection: socket.socket, channel: int, data: bytes) -> None:
    connection.sendall(_HEADER.pack(channel, len(data)) + data)


def _frames(stream: BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    while len(header := stream.read(_HEADER.size)) == _HEADER.size:
        channel, length = _HEADER.unpack(header)
        yield channel, stream.read(length)


def call(node: Node, argv: Sequence[str], stdin: int | None, stdout: Sink, stderr: Sink) -> int:
    """Returns the exit code. `stdin` is a descriptor, or None for no input."""

    def send_input() -> None:
        with contextlib.suppress(OSError):
            while stdin is not None and (data := os.read(stdin, _CHUNK)):
                _send(connection, _STDIN, data)
            _send(connection, _STDIN, b"")

    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(ConnectionError):
        if connection.connect_ex(str(node.socket)) == 0:
            _send(connection, _COMMAND, json.dumps(list(argv)).encode())
            threading.Thread(target=send_input, daemon=True).start()
            for channel, data in _frames(connection.makefile("rb")):
                if channel == _EXIT:
                    return int(data)
                (stdout if channel == _STDOUT else stderr)(data)
    raise LabError(f"{node.name} does not answer; see hack/lab logs {node.name}, and hack/lab up")


class _Session(socketserver.StreamRequestHandler):
    """Reads until the client closes: closing with unread input would reset the connection."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        for _, command in _frames(self.rfile):
            with contextlib.suppress(ConnectionError):
                self._run(json.loads(command))
            return

    def _run(self, argv: list[str]) -> None:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            _send(self.connection, _STDERR, f"{argv[0]}: {error.strerror}\n".encode())
            _send(self.connection, _EXIT, b"127")
            for _ in _frames(self.rfile):
                pass
            return
        assert process.stdin and process.stdout and process.stderr
        feeder = threading.Thread(target=self._feed, args=(process, process.stdin))
        feeder.start()
        with contextlib.suppress(ConnectionError):
            self._drain({process.stdout: _STDOUT, process.stderr: _STDERR})
        code = process.wait()
        _send(self.connection, _EXIT, b"%d" % (code if code >= 0 else 128 - code))
        feeder.join()

    def _feed(self, process: subprocess.Popen[bytes], stdin: IO[bytes]) -> None:
        """Passes on the input, and kills the command if the client leaves first."""
        with stdin, contextlib.suppress(ConnectionError):
            for _, data in _frames(self.rfile):
                with contextlib.suppress(BrokenPipeError):
                    stdin.write(data) if data else stdin.close()
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    def _drain(self, channels: dict[IO[bytes], int]) -> None:
        while channels:
            for pipe in select.select(channels, [], [])[0]:
                if data := pipe.read(_CHUNK):
                    _send(self.connection, channels[pipe], data)
                else:
                    pipe.close()
                    del channels[pipe]


class _Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def server_bind(self) -> None:
        # Guests arrive through taps, so they can't reach this even if the firewall is wrong.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        super().server_bind()


if __name__ == "__main__":
    _Server(("", PORT), _Session).serve_forever()
