"""The routes that the SDKs call, and the checks on what they send."""

import asyncio
import contextlib
import json
from http import HTTPStatus
from typing import Any

from tornado import httpserver, iostream, netutil, web

from .bash import is_variable_name
from .cell import Cell
from .contexts import Context, Contexts
from .errors import KernelError, RequestError

MAX_BODY_BYTES = 16 << 20


def listen(contexts: Contexts, port: int) -> int:
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    application = web.Application(
        list(routes.items()),
        default_handler_class=Unserved,
        log_function=lambda _: None,
        contexts=contexts,
    )
    sockets = netutil.bind_sockets(port, "127.0.0.1")
    # Past its own limit Tornado hangs up without saying why, so that one is higher.
    httpserver.HTTPServer(application, max_body_size=4 * MAX_BODY_BYTES).add_sockets(sockets)
    return int(sockets[0].getsockname()[1])


def _bad_request(message: str) -> RequestError:
    return RequestError(HTTPStatus.BAD_REQUEST, message)


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise _bad_request(f"{what} must be a string")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _bad_request(f"{what} is not valid Unicode") from None
    if "\0" in value:
        raise _bad_request(f"{what} has a NUL character")
    return value


def _optional(body: dict[str, Any], field: str) -> str:
    return "" if body.get(field) is None else _text(body[field], field)


def _language(body: dict[str, Any]) -> str:
    return _optional(body, "language").lower() or "python"


def _variables(given: object, language: str) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise _bad_request("env_vars must be an object")
    for name, value in given.items():
        _text(name, "A name in env_vars")
        if not name or "=" in name or (language == "bash" and not is_variable_name(name)):
            raise _bad_request(f"{name!r} can't be the name of a variable in {language}")
        _text(value, f"The value of {name}")
    return given


def _describe(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


class Handler(web.RequestHandler):
    def initialize(self) -> None:
        self.contexts: Contexts = self.settings["contexts"]

    def body(self) -> dict[str, Any]:
        if len(self.request.body) > MAX_BODY_BYTES:
            message = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB"
            raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        try:
            body = json.loads(self.request.body or b"{}")
        except (ValueError, RecursionError) as error:
            raise _bad_request(f"The body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise _bad_request("The body must be a JSON object")
        return body

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def write_error(self, status_code: int, **details: Any) -> None:
        _, error, _ = details.get("exc_info", (None, HTTPStatus(status_code).phrase, None))
        if isinstance(error, RequestError):
            self.set_status(error.status.value)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error))

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, RequestError | KernelError):
            super().log_exception(kind, error, traceback)


class Unserved(Handler):
    def prepare(self) -> None:
        message = f"{self.request.method} {self.request.path} is not served"
        raise RequestError(HTTPStatus.NOT_IMPLEMENTED, message)


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class Execute(Handler):
    def initialize(self) -> None:
        super().initialize()
        self._hung_up = asyncio.Event()

    def on_connection_close(self) -> None:
        self._hung_up.set()

    async def post(self) -> None:
        body = self.body()
        code = _text(body.get("code"), "code")
        if context_id := _optional(body, "context_id"):
            if _optional(body, "language"):
                raise _bad_request("Give context_id or language, not both")
            context = self.contexts.find(context_id)
        else:
            context = self.contexts.default(_language(body))
        cell = Cell(code, _variables(body.get("env_vars"), context.language))
        context.submit(cell)

        # Tornado never completes a flush that a hang-up cuts short, so this waits for either.
        tasks = asyncio.create_task(self._stream(cell)), asyncio.create_task(self._hung_up.wait())
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        cell.abandon()

    async def _stream(self, cell: Cell) -> None:
        self.set_header("Content-Type", "application/x-ndjson")
        with contextlib.suppress(iostream.StreamClosedError):
            await self.flush()
            async for chunk in cell.chunks():
                self.write(chunk)
                await self.flush()


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([_describe(context) for context in self.contexts.all()])

    async def post(self) -> None:
        body = self.body()
        self.reply(_describe(await self.contexts.create(_language(body), _optional(body, "cwd"))))


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.contexts.find(context_id))
        self.set_status(HTTPStatus.NO_CONTENT.value)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()
        self.set_status(HTTPStatus.NO_CONTENT.value)
