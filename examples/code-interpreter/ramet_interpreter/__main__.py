"""The command: it warms the default Python context, and then serves until it is signalled."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from . import server
from .contexts import Contexts
from .errors import KernelError
from .sandbox import Sandbox


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ramet_interpreter", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--port", type=int, default=49999, help="on 127.0.0.1; 0 picks one")
    parser.add_argument(
        "--sandbox-directory",
        type=Path,
        default=Path("/run/ramet"),
        help="has the sandbox's name, generation and variables",
    )
    parser.add_argument(
        "--interrupt-timeout",
        type=float,
        default=60,
        help="seconds that an interrupted cell has to end, before its kernel is killed",
    )
    return parser.parse_args()


async def serve(arguments: argparse.Namespace) -> None:
    stopping = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    contexts = Contexts(Sandbox(arguments.sandbox_directory), arguments.interrupt_timeout)
    try:
        await contexts.default("python").start()
        port = server.listen(contexts, arguments.port)
        print(f"Listening on 127.0.0.1:{port}", flush=True)
        await stopping.wait()
    finally:
        await contexts.close()


if __name__ == "__main__":
    try:
        asyncio.run(serve(parse_arguments()))
    except (KernelError, OSError) as error:
        sys.exit(f"ramet_interpreter: {error}")
