"""Contexts. Each runs one cell at a time, in a kernel that is replaced when it ends."""

import asyncio
import contextlib
import os
import uuid
from http import HTTPStatus

from .bash import BashKernel
from .cell import Cell
from .errors import KernelError, RequestError
from .kernel import Kernel
from .python import PythonKernel
from .sandbox import Sandbox

KERNELS: dict[str, type[Kernel]] = {"python": PythonKernel, "bash": BashKernel}
MAX_CONTEXTS = 64
MAX_CELLS = 64  # Running or waiting, in one context.


class Context:
    def __init__(self, language: str, cwd: str, sandbox: Sandbox, interrupt_timeout: float) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._sandbox = sandbox
        self._interrupt_timeout = interrupt_timeout
        self._kernel: Kernel | None = None
        self._turn = asyncio.Lock()
        self._cells: set[asyncio.Task[None]] = set()
        self._closed = False
        self._loss_is_known = False  # Whether a client has heard that the kernel ended.

    async def start(self) -> None:
        async with self._turn:
            await self._live_kernel()

    async def restart(self) -> None:
        if self._kernel:
            self._kernel.kill("was restarted")
            self._loss_is_known = True
        await self.start()

    async def close(self) -> None:
        self._closed = True
        if self._kernel:
            self._kernel.kill("was removed with its context")
        async with self._turn:
            await self._discard_kernel()

    def submit(self, cell: Cell) -> None:
        if len(self._cells) >= MAX_CELLS:
            message = f"This context already has {MAX_CELLS} cells that run or wait"
            raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, message)
        task = asyncio.create_task(self._run_in_turn(cell))
        self._cells.add(task)
        task.add_done_callback(self._cells.discard)

    async def _run_in_turn(self, cell: Cell) -> None:
        try:
            async with self._turn:
                if not cell.abandoned.is_set():
                    await self._run(cell)
        except (KernelError, OSError) as error:
            cell.fail("InterpreterError", str(error))
        finally:
            cell.finish()

    async def _run(self, cell: Cell) -> None:
        previous = self._kernel
        untold = previous and previous.ending and not self._loss_is_known
        kernel = await self._live_kernel()
        if previous and untold:
            cell.print("stderr", _loss(previous) + "\n")
        if cell.abandoned.is_set():
            return
        watcher = asyncio.create_task(self._stop_if_abandoned(cell, kernel))
        try:
            await kernel.run(cell, self._sandbox.state())
        except KernelError:
            self._loss_is_known |= not cell.abandoned.is_set()
            cell.fail("StateLost", _loss(kernel))
        finally:
            watcher.cancel()

    async def _stop_if_abandoned(self, cell: Cell, kernel: Kernel) -> None:
        await cell.abandoned.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._interrupt_timeout):
                await cell.started.wait()
                while True:
                    kernel.interrupt()
                    await asyncio.sleep(kernel.interrupt_interval)
        kernel.kill(f"was killed, as a cell ignored interrupts for {self._interrupt_timeout:g} s")

    async def _live_kernel(self) -> Kernel:
        if self._kernel and not self._kernel.ending:
            return self._kernel
        await self._discard_kernel()
        if self._closed:
            raise KernelError("The context was removed")
        kernel = self._kernel = KERNELS[self.language](self.cwd, self._sandbox.state())
        try:
            await kernel.start()
        except KernelError:
            await self._discard_kernel()
            raise
        self._loss_is_known = False
        return kernel

    async def _discard_kernel(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            await kernel.close()


def _loss(kernel: Kernel) -> str:
    return f"The interpreter {kernel.ending}. Its state was lost: variables, imports and functions."


class Contexts:
    def __init__(self, sandbox: Sandbox, interrupt_timeout: float) -> None:
        self._sandbox = sandbox
        self._interrupt_timeout = interrupt_timeout
        self._home = os.getcwd()
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, str] = {}

    def all(self) -> list[Context]:
        return list(self._all.values())

    def find(self, context_id: str) -> Context:
        if context_id not in self._all:
            raise RequestError(HTTPStatus.NOT_FOUND, f"There is no context {context_id!r}")
        return self._all[context_id]

    def default(self, language: str) -> Context:
        """For cells that name no context."""
        if self._defaults.get(language) not in self._all:
            self._defaults[language] = self._add(language, self._home).id
        return self._all[self._defaults[language]]

    async def create(self, language: str, cwd: str) -> Context:
        cwd = os.path.normpath(os.path.join(self._home, cwd))
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            message = f"cwd {cwd!r} is not a directory that this user can enter"
            raise RequestError(HTTPStatus.BAD_REQUEST, message)
        context = self._add(language, cwd)
        try:
            await context.start()
        except (KernelError, OSError):
            await self.remove(context)
            raise
        return context

    async def remove(self, context: Context) -> None:
        self._all.pop(context.id, None)
        await context.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.remove, self.all()))

    def _add(self, language: str, cwd: str) -> Context:
        if language not in KERNELS:
            message = f"The language {language!r} is not served, only {' and '.join(KERNELS)}"
            raise RequestError(HTTPStatus.NOT_IMPLEMENTED, message)
        if len(self._all) >= MAX_CONTEXTS:
            message = f"There are already {MAX_CONTEXTS} contexts; remove one"
            raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, message)
        context = Context(language, cwd, self._sandbox, self._interrupt_timeout)
        self._all[context.id] = context
        return context
