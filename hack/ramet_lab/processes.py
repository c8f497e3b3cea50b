"""Commands and daemons inside the lab's namespaces."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .layout import STATE, SYSTEM_PATH, LabError

Argv = Sequence[str | Path]

# The caller's proxy settings would lead nowhere in the lab.
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": str(STATE)}


def run(*argv: str | Path, stdin: str = "") -> str:
    result = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env=ENVIRONMENT, timeout=600, check=False
    )
    if result.returncode != 0:
        raise LabError(f"{' '.join(map(str, argv))} failed:\n{result.stderr.strip()}")
    return result.stdout


def succeeds(*argv: str | Path) -> bool:
    try:
        run(*argv)
    except LabError:
        return False
    return True


def _start_time(pid: int) -> str | None:
    """What tells a live process from a later one with the same PID."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else fields[18]


@dataclass(frozen=True)
class Daemon:
    """A process that outlives hack/lab, found again by its PID file."""

    name: str

    @property
    def log(self) -> Path:
        return STATE / f"{self.name}.log"

    @property
    def _pid_file(self) -> Path:
        return STATE / f"{self.name}.pid"

    def pid(self) -> int | None:
        if not self._pid_file.exists():
            return None
        pid, start_time = self._pid_file.read_text().split()
        return int(pid) if _start_time(int(pid)) == start_time else None

    def start(self, argv: Argv, env: Mapping[str, str] | None = None) -> None:
        """Does nothing if it is running."""
        if self.pid():
            return
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=STATE,
                env={**ENVIRONMENT, **(env or {})},
                start_new_session=True,
            )
        self._pid_file.write_text(f"{process.pid} {_start_time(process.pid) or 'ended'}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.pid() or time.monotonic() > deadline:
                problem = f"was not ready in {seconds} s" if self.pid() else "ended"
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
                raise LabError(f"{self.name} {problem}. The end of {self.log}:\n{tail}")
            time.sleep(0.2)

    def kill(self) -> None:
        if pid := self.pid():
            with os.fdopen(os.pidfd_open(pid)) as ended:
                os.killpg(pid, signal.SIGKILL)
                if not select.select([ended], [], [], 60)[0]:
                    raise LabError(f"{self.name} (PID {pid}) is still running after SIGKILL")


def all_daemons() -> list[Daemon]:
    return [Daemon(path.stem) for path in sorted(STATE.glob("*.pid"))]


# It does nothing but hold the lab's user, network and mount namespaces.
NAMESPACES = Daemon("namespaces")


def inside(*argv: str | Path, as_host_root: bool = False) -> list[str | Path]:
    """The command line that runs `argv` in the lab.

    The caller is root there without being root on the host. `as_host_root` is for work that gives
    files to other users.
    """
    pid = NAMESPACES.pid()
    if not pid:
        raise LabError("the lab is not running; start it with hack/lab up")
    enter = ["nsenter", f"--target={pid}", "--net", "--mount", f"--wdns={Path.cwd()}"]
    if not as_host_root:
        return [*enter, "--user", "--preserve-credentials", *argv]
    return [*enter, *argv] if os.geteuid() == 0 else ["sudo", *enter, *argv]


def listening(address: str) -> bool:
    return succeeds(*inside("socat", "-u", "/dev/null", f"TCP:{address},connect-timeout=1"))
