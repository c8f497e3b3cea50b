"""A kernel's standard output or error, which its child processes share."""

import asyncio
import codecs
import os

from .cell import Cell

# The most that a pipe can hold by default, even when enlarged. So one read empties it.
PIPE_BYTES = 1 << 20
KEPT_CHARACTERS = 2000


class Output:
    """Passes text to the running cell. Between cells it drops it, so that no writer blocks."""

    def __init__(self, stream: str) -> None:
        self.last_dropped = ""  # It says why a kernel could not start.
        self._stream = stream
        self._cell: Cell | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._pump = asyncio.create_task(self._keep_reading())

    def attach(self, cell: Cell | None) -> None:
        """What has been written so far goes to the previous cell, and the rest to this one."""
        self.read(final=True)
        self._cell = cell

    def read(self, final: bool = False) -> None:
        try:
            data = os.read(self._reader, PIPE_BYTES)
        except BlockingIOError:
            data = b""
        text = self._decoder.decode(data, final)
        if text and self._cell:
            self._cell.print(self._stream, text)
        elif text:
            self.last_dropped = (self.last_dropped + text)[-KEPT_CHARACTERS:]

    async def close(self) -> None:
        self._pump.cancel()
        await asyncio.wait([self._pump])
        os.close(self._reader)
        os.close(self.writer)

    async def _keep_reading(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        while True:
            readable.clear()
            loop.add_reader(self._reader, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(self._reader)
            self.read()
            if self._cell:
                await self._cell.wait_for_room()
