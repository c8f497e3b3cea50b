"""Stops the guest's agent and answers in its place, as badly as each request asks.

A word in a Resume, which a test puts there as a variable's value, picks the answer. The command
`step-aside` makes it leave the next connection unanswered for a while, and then to the real agent.
"""

import contextlib
import ctypes
import os
import select
import socket
import struct
import time

PIDFD_GETFD, PTRACE_SEIZE, PTRACE_INTERRUPT = 438, 0x4206, 0x4207
# The first bytes of these requests, and two whole responses.
FREEZE, RESUME = b"\x12", b"\x22"
DONE, REFUSAL = b"\x12\x00", b"\x0a\x10\x12\x0eout of service"
# Longer than the host waits for the answer to a Freeze.
STALL_SECONDS = 20

libc = ctypes.CDLL(None)


def frame(payload):
    return struct.pack("<I", len(payload)) + payload


RESUME_ANSWERS = {
    b"say-nothing": b"",
    b"say-rubbish": frame(b"\xff" * 64),
    b"say-too-much": b"\xff" * 64,
    b"say-done": frame(DONE),
    b"confirm-nothing": frame(b"\x1a\x00") + frame(b"\x22\x00"),
}


def agents_listener():
    agent = os.pidfd_open(1)
    for number in os.listdir("/proc/1/fd"):
        with contextlib.suppress(OSError, ValueError):
            candidate = socket.socket(fileno=libc.syscall(PIDFD_GETFD, agent, int(number), 0))
            if candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return candidate
    raise SystemExit("the agent has no listener")


listener = agents_listener()
for operation in PTRACE_SEIZE, PTRACE_INTERRUPT:
    assert libc.ptrace(operation, 1, None, None) == 0
os.waitpid(1, 0)
with open("/dev/console", "w") as console:
    print("the agent has stopped", file=console)

connections = []
request = b""
while b"step-aside" not in request:
    select.select([listener], [], [])
    with contextlib.suppress(OSError, struct.error):
        connection, _ = listener.accept()
        connections.append(connection)
        (length,) = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
        request = connection.recv(length, socket.MSG_WAITALL)
        if request.startswith(RESUME):
            connection.sendall(next(v for word, v in RESUME_ANSWERS.items() if word in request))
        else:
            connection.sendall(frame(DONE if request.startswith(FREEZE) else REFUSAL))

select.select([listener], [], [])
time.sleep(STALL_SECONDS)
