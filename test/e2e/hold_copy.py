"""Runs on the node. Stops the VMM of that PID as soon as the husk has a new layer to be copied."""

import contextlib
import fcntl
import os
import pathlib
import signal
import sys
import time

HUSK = f"/proc/{pathlib.Path('/run/husk.pid').read_text().strip()}/fd"


def layers():
    found = {}
    for name in os.listdir(HUSK):
        with contextlib.suppress(FileNotFoundError):
            if "ramet-runs" in os.readlink(f"{HUSK}/{name}"):
                fd = os.open(f"{HUSK}/{name}", os.O_RDONLY)
                found[os.fstat(fd).st_ino] = fd
    return found


os.nice(-20)
known = layers()
print("watching", flush=True)
deadline = time.monotonic() + 120
while not (new := [fd for inode, fd in layers().items() if inode not in known]):
    assert time.monotonic() < deadline, "no layer was left for later"
    time.sleep(0.001)
os.kill(int(sys.argv[1]), signal.SIGSTOP)
time.sleep(0.5)
print("complete" if fcntl.fcntl(new[0], fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE else "unfinished")
