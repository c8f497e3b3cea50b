"""The life of a process that runs cells, whatever its language."""

import abc
import asyncio
import contextlib
import os
import signal
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from .cell import Cell
from .errors import KernelError
from .output import Output
from .sandbox import State

# A guest under emulation can be a hundred times slower than its host.
START_SECONDS = 600


@dataclass(frozen=True)
class Preparation:
    """What a kernel does before a cell."""

    reseed: bool
    changes: dict[str, str | None]  # To the environment, for good. None unsets.
    overrides: dict[str, str]  # For this cell only.


class Kernel(abc.ABC):
    # Seconds for a cell to clean up, before it is interrupted again.
    interrupt_interval = 10.0

    def __init__(self, cwd: str, state: State) -> None:
        self.ending = ""  # Why it ended, once it has.
        self._cwd = cwd
        self._state = state
        self._process: asyncio.subprocess.Process | None = None
        self._outputs = Output("stdout"), Output("stderr")
        self._resources = contextlib.AsyncExitStack()
        for output in self._outputs:
            self._resources.push_async_callback(output.close)

    @abc.abstractmethod
    async def _start(self) -> None:
        """Calls _spawn, and returns once the process can run a cell."""

    @abc.abstractmethod
    async def _execute(self, cell: Cell, preparation: Preparation) -> None:
        """Returns once the cell has ended."""

    async def start(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._start()
        except TimeoutError:
            self.kill(f"was not ready after {START_SECONDS} s")
        except (KernelError, OSError) as error:
            self.kill(str(error))
        if self.ending:
            errors = self._outputs[1]
            errors.read()
            message = f"The interpreter could not start: {self.ending}\n{errors.last_dropped}"
            raise KernelError(message.strip())

    async def run(self, cell: Cell, state: State) -> None:
        """Raises KernelError if the process ends first."""
        reseed = state.identity != self._state.identity
        preparation = Preparation(reseed, state.changes_since(self._state), cell.variables)
        self._state = state
        for output in self._outputs:
            output.attach(cell)
        try:
            await self._while_alive(self._execute(cell, preparation))
        finally:
            for output in self._outputs:
                output.attach(None)

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self, reason: str) -> None:
        self._signal(signal.SIGKILL)
        self.ending = self.ending or reason

    async def close(self) -> None:
        self.kill("was stopped")
        if self._process:
            await self._exit
        await self._resources.aclose()

    async def _spawn(self, *argv: str, stdin: int) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=self._cwd,
            env=self._state.environment | {"PWD": self._cwd},
            stdin=stdin,
            stdout=self._outputs[0].writer,
            stderr=self._outputs[1].writer,
            start_new_session=True,
        )
        self._exit = asyncio.create_task(self._watch(self._process))
        if self.ending:
            self._process.kill()

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        status = await process.wait()
        if status == -signal.SIGKILL:
            self.kill("was killed, perhaps for lack of memory")
        elif status < 0:
            self.kill(f"died of signal {-status} ({signal.strsignal(-status)})")
        else:
            self.kill(f"exited with status {status}")

    async def _while_alive(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, self._exit], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise KernelError(self.ending)
            task.result()
        finally:
            task.cancel()

    def _signal(self, number: signal.Signals) -> None:
        """To the kernel and its children, as a terminal would."""
        if self._process and not self.ending:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)
