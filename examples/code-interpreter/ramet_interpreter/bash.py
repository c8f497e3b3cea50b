"""Bash: one shell that sources each cell. driver.bash is the shell's end.

The shell is interactive, because only then does an interrupt or an error end the cell and keep the
shell. It reads fixed commands from its input, and the user's code and variables from files.
"""

import asyncio
import os
from pathlib import Path

from .cell import Cell
from .kernel import Kernel, Preparation

_ARGV = "/bin/bash", "--norc", "--noediting", "+o", "history", "+H", "-i", "-s"
_DRIVER = Path(__file__).with_name("driver.bash")
# Not in a function, where what the cell declares would be local.
_RUN = 'builtin source "$__ramet_code" </dev/null >&"$__ramet_stdout" 2>&"$__ramet_stderr"'


class BashKernel(Kernel):
    # Bash forgets an interrupt that comes as a child starts or exits.
    interrupt_interval = 0.5
    _count = 0

    async def _start(self) -> None:
        # The shell opens these through /proc, so a cell can't delete or close them.
        self._code, self._steps = os.memfd_create("code"), os.memfd_create("steps")
        reader, writer = os.pipe()
        stdin, self._input = os.pipe()
        files = self._code, self._steps, writer
        for file in *files, stdin, self._input:
            self._resources.callback(os.close, file)
        self._reports = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self._reports), os.fdopen(reader, "rb")
        )
        self._resources.callback(transport.close)

        paths = [f"/proc/{os.getpid()}/fd/{file}" for file in files]
        await self._spawn(*_ARGV, str(_DRIVER), *paths, stdin=stdin)
        await self._while_alive(self._greet())

    async def _greet(self) -> None:
        self._type('source "$1"; set --')
        self._ask_for_status()
        await self._report("ended")

    async def _execute(self, cell: Cell, preparation: Preparation) -> None:
        self._count += 1
        _replace(self._code, cell.code)
        _replace(self._steps, "".join(f"{word}\0" for word in _steps(preparation)))
        self._type(f"__ramet_begin {self._count}; {_RUN}")
        self._ask_for_status()
        await self._report("began")
        cell.start(self._count)
        status = await self._report("ended")
        for output in self._outputs:
            output.read()
        if status != "0":
            cell.fail("ExitStatus", status)

    def interrupt(self) -> None:
        super().interrupt()
        # If the cell had just ended, the signal broke off the first request.
        self._ask_for_status()

    def _ask_for_status(self) -> None:
        self._type(f"\n__ramet_end {self._count}")

    def _type(self, line: str) -> None:
        os.write(self._input, f"{line}\n".encode())

    async def _report(self, kind: str) -> str:
        """The value in the shell's next report of that kind on this cell."""
        prefix = f"{kind} {self._count} ".encode()
        while not (line := await self._reports.readline()).startswith(prefix):
            pass
        return line.removeprefix(prefix).decode().strip()


def _steps(preparation: Preparation) -> list[str]:
    """Three words for each: what to do, a name and a value."""
    words = ["reseed", "", ""] if preparation.reseed else []
    for name, value in preparation.changes.items():
        if is_variable_name(name):
            words += ["unset", name, ""] if value is None else ["set", name, value]
    for name, value in preparation.overrides.items():
        words += ["override", name, value]
    return words


def is_variable_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _replace(file: int, text: str) -> None:
    os.ftruncate(file, 0)
    os.pwrite(file, os.fsencode(text), 0)
