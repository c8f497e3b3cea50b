"""One piece of code, and the events that wait for its client, as lines of JSON."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator

# With this much unsent, the kernel's output is left unread, which holds the cell up.
MAX_UNSENT_BYTES = 1 << 20
# Proxies close a connection that is silent for long. The SDKs skip events that they don't know.
KEEPALIVE_SECONDS = 20


class Cell:
    def __init__(self, code: str, variables: dict[str, str]) -> None:
        self.code = code
        self.variables = variables
        self.started = asyncio.Event()
        self.abandoned = asyncio.Event()
        self._finished = False
        self._unsent = bytearray()
        self._news = asyncio.Event()
        self._room = asyncio.Event()

    def start(self, count: int) -> None:
        """The kernel has reached the user's code, so it can be interrupted."""
        self.started.set()
        self.send("number_of_executions", execution_count=count)

    def send(self, kind: str, **fields: object) -> None:
        if not self.abandoned.is_set():
            self._unsent += json.dumps({"type": kind, **fields}).encode() + b"\n"
            self._news.set()

    def print(self, stream: str, text: str) -> None:
        self.send(stream, text=text, timestamp=time.time_ns())

    def fail(self, name: str, value: str, traceback: str = "") -> None:
        self.send("error", name=name, value=value, traceback=traceback or f"{name}: {value}")

    def finish(self) -> None:
        self._finished = True
        self._news.set()
        self._room.set()

    def abandon(self) -> None:
        """The client has hung up."""
        self.abandoned.set()
        self._unsent.clear()
        self._room.set()

    async def wait_for_room(self) -> None:
        while len(self._unsent) > MAX_UNSENT_BYTES and not self._finished:
            self._room.clear()
            await self._room.wait()

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._unsent or not self._finished:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(KEEPALIVE_SECONDS):
                    await self._news.wait()
            if not self._unsent and not self._finished:
                self.send("keepalive")
            chunk, self._unsent = bytes(self._unsent), bytearray()
            self._news.clear()
            self._room.set()
            yield chunk
            if self._finished:
                self._news.set()
