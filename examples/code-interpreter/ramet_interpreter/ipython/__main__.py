"""IPython's kernel, with a step before and after each cell."""

import json
import os
import random
import sys
import warnings
from typing import Any

import zmq
from ipykernel.displayhook import ZMQDisplayHook
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from . import UNUSED
from .formats import Formatter
from .images import SavedImages


def _update_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _reseed() -> None:
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _open_outputs() -> None:
    sys.stdout, sys.stderr = (
        os.fdopen(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
        for fd in (1, 2)
    )


class Kernel(IPythonKernel):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.shell.display_formatter = Formatter(parent=self.shell)
        # IPython's would let the cell go on, and end the kernel later. Python's end the cell.
        self.shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
        warnings.filterwarnings("ignore", "To exit: use")
        self._saved_images = SavedImages()
        self._hidden: dict[str, str | None] = {}

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        preparation = json.loads(parent["metadata"]["preparation"])
        self._end_overrides()  # An interrupt may have cut the last call short.
        if preparation["reseed"]:
            _reseed()
        _update_environment(preparation["changes"])
        self._hidden = {name: os.environ.get(name) for name in preparation["overrides"]}
        _update_environment(preparation["overrides"])
        self._saved_images.begin_cell()
        try:
            await super().execute_request(stream, ident, parent)
        finally:
            self._end_overrides()
            # ipykernel can't finish a request if it can't flush them.
            if any(getattr(stream, "closed", not stream) for stream in (sys.stdout, sys.stderr)):
                _open_outputs()

    def _end_overrides(self) -> None:
        _update_environment(self._hidden)
        self._hidden = {}


class Application(IPKernelApp):
    def init_io(self) -> None:
        """The server reads the real outputs, so print and child processes keep their order."""
        _open_outputs()
        self.displayhook = ZMQDisplayHook(self.session, self.iopub_socket)


def main() -> None:
    for name in UNUSED:
        del sys.modules[name]
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    config.InteractiveShell.xmode = "Plain"
    config.InteractiveShell.display_page = True
    app = Application.instance(config=config, kernel_class=Kernel)
    app.initialize()
    # For a slow client, wait and don't drop results.
    app.iopub_thread.socket.setsockopt(zmq.XPUB_NODROP, 1)
    app.start()


if __name__ == "__main__":
    main()
