"""Python: the server's end of a Jupyter kernel, which it reaches by Unix sockets."""

import asyncio
import dataclasses
import json
import secrets
import sys
import tempfile
from typing import Any

from jupyter_client.asynchronous import AsyncKernelClient

from .cell import Cell
from .kernel import Kernel, Preparation
from .results import to_result


class PythonKernel(Kernel):
    _cell: Cell | None = None
    _request_id = ""

    async def _start(self) -> None:
        directory = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="kernel-"))
        connection = f"{directory}/connection.json"
        self._client = AsyncKernelClient(
            connection_file=connection, transport="ipc", ip=f"{directory}/socket"
        )
        self._resources.callback(self._client.context.destroy, linger=0)
        self._client.session.key = secrets.token_hex().encode()
        self._client.write_connection_file()
        # -P, so that no file in the working directory stands in for one of the kernel's modules.
        argv = sys.executable, "-P", "-m", f"{__package__}.ipython", "-f", connection
        await self._spawn(*argv, stdin=asyncio.subprocess.DEVNULL)
        self._client.start_channels(stdin=False, hb=False, control=False)
        await self._while_alive(self._greet())

        self._idle = asyncio.Event()
        for reader in self._read_broadcasts(), self._drop_replies():
            self._resources.push_async_callback(_cancel, asyncio.create_task(reader))

    async def _greet(self) -> None:
        """Broadcasts are lost until the subscription has taken effect, so this asks until then."""
        while not await self._client.iopub_channel.msg_ready():
            self._client.kernel_info()
            await self._client.get_shell_msg()
            await self._client.iopub_channel.socket.poll(1000)

    async def _execute(self, cell: Cell, preparation: Preparation) -> None:
        content = {"code": cell.code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        # As ASCII, since a variable's value need not be valid UTF-8.
        metadata = {"preparation": json.dumps(dataclasses.asdict(preparation))}
        request = self._client.session.msg("execute_request", content, metadata=metadata)
        self._cell, self._request_id = cell, request["header"]["msg_id"]
        self._idle.clear()
        try:
            self._client.shell_channel.send(request)
            await self._idle.wait()
        finally:
            self._cell = None

    async def _drop_replies(self) -> None:
        """They repeat the broadcasts, and an interrupt can keep one from being sent."""
        while True:
            await self._client.shell_channel.socket.recv_multipart()

    async def _read_broadcasts(self) -> None:
        while True:
            try:
                message = await self._client.get_iopub_msg()
                cell = self._cell
                if cell and message["parent_header"].get("msg_id") == self._request_id:
                    self._relay(cell, message["msg_type"], message["content"])
                    await cell.wait_for_room()
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                if self._cell:
                    self._cell.print("stderr", f"Dropped a malformed message: {error!r}\n")
            # With a backlog nothing above yields, and the client would wait.
            await asyncio.sleep(0)

    def _relay(self, cell: Cell, kind: str, content: dict[str, Any]) -> None:
        if kind == "execute_input":
            cell.start(content["execution_count"])
            return
        # What was printed before a result comes before it.
        for output in self._outputs:
            output.read()
        if kind in ("execute_result", "display_data", "update_display_data"):
            main = kind == "execute_result"
            cell.send("result", is_main_result=main, **to_result(content["data"]))
        elif kind == "error":
            cell.fail(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        elif kind == "status" and content["execution_state"] == "idle":
            self._idle.set()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
